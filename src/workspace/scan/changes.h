/* Which files a run added, modified or deleted, from what two walks saw. */
#pragma once

#include <sys/stat.h>

#include "base/json.h"

struct file_state {
	const char *path;
	ino_t ino;
	mode_t mode;
	off_t size;
	struct timespec modified, changed;
	bool seen_again;
};

struct change {
	const char *path, *kind;
	bool held;
};

struct changes {
	VEC(struct file_state) before;
	bool sorted;
	VEC(struct change) found;
};

void changes_note_before(struct arena *arena, struct changes *changes, const char *path,
			 const struct stat *st);
void changes_note_after(struct arena *arena, struct changes *changes, const char *path,
			const struct stat *st);
void changes_note_held(struct arena *arena, struct changes *changes, const char *path);
/* One item of a result's `changes`. */
json_t *change_to_json(const struct change *change);
/* Ends the comparison. */
json_t *changes_to_json(struct arena *arena, struct changes *changes);
