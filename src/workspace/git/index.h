/* Reads git's index, to tell whether a file's content is already in the repository. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"
#include "base/buf.h"
#include "workspace/view/entry.h"

struct git_entry {
	const char *path;
	char object[65]; /* in hex */
	mode_t mode;
	uint32_t flags;           /* the stage, and marks such as skip-worktree */
	uint32_t modified, size;  /* of the file, when git last read it */
	const uint8_t *stat_data; /* in the bytes that were parsed, while those last */
};

struct git_index {
	VEC(struct git_entry) entries; /* regular files with content, in git's order */
	size_t hash_len;
	time_t modified; /* of the index's own file */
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
/* git marks an entry that it doubts with a size of 0. */
bool git_entry_lacks_size(const struct git_entry *entry);
/* Whether git would read the file even if its size and time were those in the entry. */
bool git_entry_is_racy(const struct git_index *index, const struct git_entry *entry);
/*
 * Writes these entries' size and time into the index in that folder, under git's own lock. Those
 * only tell git when to read a file again. Does nothing to a locked or split index.
 */
void git_index_set_stats(int git_folder, const struct git_index *wanted);
/* Compares by hash: the index's times and sizes are the workload's to forge, a hash is not. */
bool git_entry_matches(const struct git_entry *entry, int dir, const char *name);
