/* Patterns as people type them, in the syntax of other tools, which here would match nothing. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

/* Refuses such a pattern, with the spelling that was most likely meant. */
int pattern_check_spelling(struct arena *arena, const char *text, struct error *err);
/* The flag, ready for a shell, that puts just this path in workspace.KEY. */
const char *pattern_flag(struct arena *arena, const char *key, const char *path);
