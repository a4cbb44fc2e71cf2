/* Patterns as people type them, in the syntax of other tools, which here would match nothing. */
#pragma once

#include "base/pattern.h"

/* Refuses such a pattern, with the spelling that was most likely meant. */
int pattern_check_spelling(struct arena *arena, const char *text, struct error *err);
/* The flag, ready for a shell, that adds these paths to the patterns that workspace.KEY has. */
const char *pattern_flag(struct arena *arena, const char *key, const pattern_list *patterns,
			 const char *const *paths, size_t count);
