/* The sandbox's files, as a decision sees them from outside. */
#pragma once

#include "confine/view.h"

struct inside {
	const share_list *shares;
	int root; /* of a live sandbox; with -1, the shares and the system folders stand for it */
	const tree_list
		*image; /* the unpacked image that then stands for the system folders, or NULL */
	/* Where root is only a synced copy of the sandbox: called before a path that it can change
	 * is used. */
	void (*refresh)(void *user, const char *path, uint64_t most_content);
	void *user;
	bool is_writable;       /* all of its root */
	bool is_scratch_filled; /* an earlier decision had fills_scratch */
};

/*
 * The path, made absolute against cwd, with every link followed as it would be inside. What does
 * not exist is kept as it is written. NULL, with errno set, when links loop.
 */
const char *inside_resolve(struct arena *arena, const struct inside *inside, const char *cwd,
			   const char *path);

/* Where a path leads, and through which links. */
struct destination {
	const char *path;  /* as inside_resolve gives it */
	string_list names; /* of the links that led to the file itself, and its own */
	struct stat st;    /* zeroed unless it exists */
	bool changeable;   /* the sandbox could change the file, or a link on the way */
	size_t lookups;    /* what it cost */
};
struct destination inside_follow(struct arena *arena, const struct inside *inside, const char *cwd,
				 const char *path);
/* Opens a regular file by its resolved path, for reading. It never opens any other kind. */
int inside_open_regular(const struct inside *inside, const char *path, uint64_t most_read);
