/* cordon's other programs, which are found relative to the running one. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

struct program {
	const char *path;
	int fd;
};

extern const char *const helper_names[7];

const char *own_program_path(struct arena *arena);
/* The running program, its helpers, and each place where a new file would be taken for one. */
void programs_add_places(struct arena *arena, string_list *paths);
int program_open(struct arena *arena, const char *name, struct program *program, struct error *err);
