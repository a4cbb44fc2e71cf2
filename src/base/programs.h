/* cordon's other programs, which are found relative to `cordon` itself. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

struct program {
	const char *path;
	int fd;
};

extern const char *const helper_names[10];

/* The path of `cordon`, also in a program to which it has handed a command. */
const char *cordon_program_path(struct arena *arena);
/* Hands the command line to a helper, with the path of `cordon` as argv[0]. Returns only -1. */
int program_hand_over(struct arena *arena, const char *name, char **argv, struct error *err);
/* The helper's half of that. It fails if the helper was started in any other way. */
int program_take_over(char **argv, struct error *err);
/* `cordon`, its helpers, and each place where a new file would be taken for one. */
void programs_add_places(struct arena *arena, string_list *paths);
int program_open(struct arena *arena, const char *name, struct program *program, struct error *err);

/* The dynamic loader that a program names, or "" for a static one. NULL unless it is valid ELF. */
const char *program_loader(struct arena *arena, int fd);
