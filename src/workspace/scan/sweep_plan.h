/* What the closing sweep must know of the start. It is saved, so that it outlives a crash. */
#pragma once

#include "base/file.h"
#include "policy/decide.h"

struct known_file {
	const char *path; /* on the host */
	ino_t ino;        /* 0 where a replacement is of no concern */
	int64_t changed;  /* ctime in nanoseconds, since inode numbers are reused; 0 for a folder */
};
typedef VEC(struct known_file) known_files;

struct sweep_plan {
	struct path_rules rules;
	known_files roots;   /* the writable folders */
	VEC(int) root_fds;   /* one for each root, to follow it if it moves; none after a crash */
	known_files guarded; /* protected or hidden from the start, so not the run's work */
	known_files hidden;  /* secrets, which a replacement would uncover */
	string_list awaited; /* missing paths that a protected link or setting leads to */
	string_list tree_programs; /* what the operator's git runs, relative to any working tree */
};

struct known_file known_file_of(struct arena *arena, const char *path, const struct stat *st);
bool known_file_differs(const struct known_file *known, const struct stat *st);

void sweep_plan_close(struct sweep_plan *sweep_plan);
json_t *sweep_plan_to_json(const struct sweep_plan *sweep_plan);
int sweep_plan_from_json(struct arena *arena, const json_t *saved, struct sweep_plan *sweep_plan,
			 struct error *err);
