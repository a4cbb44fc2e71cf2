/*
 * git's index, which tells whether a file's content is already in the repository. A missing or
 * damaged index is no failure here: -1 means that cordon-parser failed, or descriptors ran out.
 */
#pragma once

#include "base/arena.h"
#include "base/units.h"
#include "workspace/view/entry.h"

#define GIT_LARGEST_INDEX (256 * MIB)
enum {
	GIT_LONGEST_PATH = 4096,
	/* An entry starts with stat data. These are the offsets of its fields, and its length. */
	GIT_MODIFIED_AT = 8,
	GIT_MODE_AT = 24,
	GIT_SIZE_AT = 36,
	GIT_STAT_LEN = 40,
};

struct git_entry {
	const char *path;
	const char *object; /* in hex */
	uint32_t mode;
	uint32_t modified, size; /* of the file, when git last read it */
	uint32_t offset;         /* in the index, if that is not split */
};

struct git_index {
	VEC(struct git_entry) entries; /* regular files with content, in git's order */
	size_t hash_len;
	bool is_whole, can_be_rewritten;
	const char *shared; /* for a split index, the hash that names the rest; otherwise "" */
	time_t modified;    /* of the index's own file */
};

/* hash_len is 20 or 32. shared may be empty. A damaged index gives no entries. */
int git_index_parse(struct arena *arena, struct slice own, struct slice shared, size_t hash_len,
		    struct git_index *index, struct error *err);
/* Leaves out the stat data and caches that `git status` refreshes. Returns whether it has one. */
int git_index_digest(struct slice bytes, uint8_t digest[DIGEST_LEN], struct error *err);
/* The same for a handle to the file at path. 0 if that is no index. */
int git_index_digest_at(const char *path, int handle, uint8_t digest[DIGEST_LEN],
			struct error *err);
/*
 * False only if the index certainly has nothing at or below the path. This search spares most
 * starts the wait for cordon-parser, since most secrets are not tracked.
 */
bool git_index_may_mention(const char *git_folder, const char *path);
int git_index_read(struct arena *arena, const char *git_folder, struct git_index *index,
		   struct error *err);
const struct git_entry *git_index_find(const struct git_index *index, const char *path);
bool git_index_has_below(const struct git_index *index, const char *folder);
/* git sets the size of a racily clean entry to 0. */
bool git_entry_lacks_size(const struct git_entry *entry);
/* Whether git would read the file even if its size and time were those in the entry. */
bool git_entry_is_racy(const struct git_index *index, const struct git_entry *entry);
/*
 * Writes these entries' size and time into the index in that folder, under git's own lock. Those
 * only tell git when to read a file again. Does nothing to a locked or split index.
 */
int git_index_set_stats(int git_folder, const struct git_index *wanted, struct error *err);
/* Compares by hash: the index's times and sizes are the workload's to forge, a hash is not. */
bool git_entry_matches(const struct git_entry *entry, int dir, const char *name);
bool git_entry_has_content(const struct git_entry *entry, struct slice content);
