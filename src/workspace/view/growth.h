/* Tells cheaply whether a staged copy has grown by more than it may. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/error.h"

enum {
	GROWTH_PERIOD_MS = 25
};

/* Room for the journal of an export from a full disk. */
#define UNDO_RESERVE_FILE "reserve-undo"

struct growth {
	int tree;
	const char *at;        /* the copy's path inside */
	bool has_other_mounts; /* a runtime reaches the copy through mounts of its own */
	const int *owner;      /* a pidfd of the jail whose users own the files, or NULL */
	int64_t since;         /* with a time, in nanoseconds, only what has changed since counts */
	uint64_t allowed;      /* its size at the start, and the limit */
	uint64_t at_most; /* its size at the last walk, and all that it may have gained since */
	uint64_t free_bytes, free_files;
	int64_t rest_until, cheap_from, walk_by; /* on the steady clock */
	uint64_t least_bytes, least_files;       /* with less than this free, the disk is full */
	unsigned failures;                       /* of walks, in a row */
};

/* What one name counts for. Even an empty file uses something up. */
uint64_t growth_cost(const struct stat *st);
void growth_begin(struct growth *growth, uint64_t bytes, size_t entries, uint64_t limit);
/* The same for a tree that holds all that a jail can write, which it measures first. */
int growth_begin_for_jail(struct growth *growth, pid_t init, const int *pidfd, uint64_t limit,
			  struct error *err);
/* What the host's own edits add does not count. */
void growth_allow(struct growth *growth, int64_t bytes);
/* Counts a file as if all of it were new: space that others free can hide its growth. */
void growth_note_written(struct growth *growth, const char *path);
/* Asks the file system, and walks only if that leaves doubt. Returns 1 when over, 0, or -1. */
int growth_check(struct growth *growth, pid_t init, int64_t now, struct error *err);

/*
 * One write can fill the disk between two checks, so room for the run's records is taken first, as
 * files in the stage's folder. Where that fails, the run goes on without.
 */
void growth_take_reserve(struct growth *growth, int stage_dir, uint64_t bytes);
bool growth_has_filled_disk(const struct growth *growth);
/* Once nothing runs. A little stays with the changes, for the record of their export. */
void growth_release_reserve(int stage_dir, bool is_disk_full);
