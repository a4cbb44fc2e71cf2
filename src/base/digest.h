#pragma once

#include "base/units.h"

/* A name for a file that stands for the text. Stored folders have such names. */
struct short_text short_digest(const char *text);
