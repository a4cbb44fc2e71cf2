/* Commands, sizes and times, as Compose spells them. */
#pragma once

#include "base/arena.h"
#include "base/units.h"

/* Splits at blanks, with a shell's quotes and backslashes, and with none of its expansions. */
int compose_split(struct arena *arena, const char *text, string_list *words, struct error *err);
/* Every unit is a power of 1024. These three take zero. */
int compose_size(const char *text, uint64_t *bytes, struct error *err);
int compose_duration(const char *text, uint64_t *ms, struct error *err);
int compose_number(const char *text, uint64_t scale, uint64_t *scaled, struct error *err);
