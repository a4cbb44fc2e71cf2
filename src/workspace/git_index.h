/* Reads git's index, to tell whether a file's content is already in the repository. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"
#include "base/buf.h"
#include "workspace/entry.h"

struct git_entry {
	const char *path;
	char object[65]; /* in hex */
	mode_t mode;
	uint32_t flags; /* the stage, and marks such as skip-worktree */
};

struct git_index {
	VEC(struct git_entry) entries; /* regular files with content, in git's order */
};

/* Versions 2 to 4. hash_len is 20 or 32. A damaged index gives no entries. */
bool git_index_parse(struct arena *arena, struct slice bytes, size_t hash_len,
		     struct git_index *index);
/* Of what an index says, without the stat data and caches that `git status` refreshes. */
bool git_index_digest(struct slice bytes, uint8_t digest[DIGEST_LEN]);
/* The same for a handle to the file at path. False if that is no repository's index. */
bool git_index_digest_at(const char *path, int handle, uint8_t digest[DIGEST_LEN]);
void git_index_read(struct arena *arena, const char *git_folder, struct git_index *index);
const struct git_entry *git_index_find(const struct git_index *index, const char *path);
bool git_index_has_below(const struct git_index *index, const char *folder);
/* Compares by hash: the index's times and sizes are the workload's to forge, a hash is not. */
bool git_entry_matches(const struct git_entry *entry, int dir, const char *name);
