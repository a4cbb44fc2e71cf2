/* Says why a command did not start, and which mount would bring it in. */
#pragma once

#include "wire/message.h"
#include "workspace/scan/plan.h"

const char *explain_not_started(struct arena *arena, const struct plan *plan,
				const struct spawn *spawn, int code, enum spawn_step step);
/* For a workspace that is only part of a repository, or NULL. */
const char *explain_missing_repository(struct arena *arena, const struct plan *plan);
