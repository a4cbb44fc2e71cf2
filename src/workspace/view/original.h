/* What is known of one path: the version that a view and the host last had in common. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/units.h"
#include "workspace/view/entry.h"

/* For a baseline, and again for a list of changes. */
#define STAGE_MOST_ENTRIES 5000000
#define STAGE_MOST_PATH_BYTES GIB

/* An original's flags. These values are stored. */
enum {
	HAS_DIGEST = 1 << 0,
	LEFT_OUT = 1 << 1, /* it is hidden, so its absence from the view is no deletion */
	SETTLED = 1 << 2,  /* it is unchanged for good, whatever the view has there */
	OF_INDEX = 1 << 3, /* the digest is that of git_index_digest */
	IN_LOWER = 1 << 4, /* the overlay shows the host's own file, so the tree has none */
	BY_MTIME = 1 << 5, /* on the host, a new link to it is no change */
	ALTERED =
		1 << 6, /* the view has other content than the host, and the digest is the view's */
	APPLIED = 1 << 7,  /* the host has this version from the run */
	USED = 1 << 8,     /* the sandbox has handled the view's file, so no other may get it */
	UNSURE = 1 << 9,   /* in_copy may miss a write through a mapping */
	SUSPECT = 1 << 10, /* it has a secret's name, and its content lets it cross */
	HAS_SETTINGS = 1 << 11,
	HAS_OWNER = 1 << 12,
};

struct original {
	const char *path;
	mode_t mode;
	unsigned flags;
	off_t size;
	int64_t modified;
	union {
		uint64_t cost;     /* as growth.h counts it */
		uint64_t old_mode; /* in the undo journal: of what this version replaced */
	};
	union {
		struct stamp in_copy;
		struct {
			uint64_t uid, gid;
		} old_owner; /* in the undo journal: of a folder that it replaced, with HAS_OWNER */
	};
	struct stamp on_host;
	uint8_t digest[DIGEST_LEN];
	const char *settings;             /* of a git config: its text in the view, for merging */
	bool seen, differs, is_rewritten; /* in the last comparison */
	bool is_untouched;                /* it, and all below it, still had its in_copy then */
};
typedef VEC(struct original) original_list;

/* Of a file on the host. The path is not copied. */
struct original original_of(const char *path, const struct stat *st);
/* Whether the host's entry, given as original_of gives it, is certainly still this version. */
bool original_is_on_host(const struct original *original, const struct original *entry);

/* For elements that start with their path: a folder comes directly before all that it holds. */
int compare_paths(const void *left, const void *right);
/* These take lists in that order. */
struct original *originals_find(const original_list *list, const char *path);
/* The path itself and all below it, as a part of the list. */
original_list originals_within(const original_list *list, const char *path);
/* The same for one of its elements. */
original_list originals_from(const original_list *list, struct original *first);
/* Adds or replaces each. One with neither mode nor flags is removed. The paths are copied. */
void originals_update(struct arena *arena, original_list *list, original_list *updates);

/* Appends the stored form, in that version of the format. */
void original_encode(const struct original *original, int version, struct buf *out);
/* Reads a whole stored list. */
int originals_decode(struct arena *arena, struct slice text, int version, original_list *list,
		     struct error *err);
#define ORIGINALS_END "end"

/* Counts one more path against the limits. */
int stage_check_size(size_t count, size_t *bytes, const char *path, struct error *err);
