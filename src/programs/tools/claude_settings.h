#pragma once

#include "base/json.h"

/* The sandbox-runtime settings that a settings.json with a `sandbox` object amounts to. */
json_t *srt_settings_of_claude(struct arena *arena, const json_t *settings, const char *file,
			       const char *current);
