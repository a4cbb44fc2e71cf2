/* A staged workspace in a sandbox's life. Without one, each of these does nothing. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/json.h"

struct run_spec;
struct sandbox;
struct staging;

/* Makes the copy in the run's folder, and puts it in the view in place of the real folder. */
int staging_begin(struct sandbox *sandbox, struct error *err);
/* The copy's top folder, which stays the staging's own; -1 without one. */
int staging_folder(const struct sandbox *sandbox);
/* Its size as it was made, and whether it has since been seen to be over limits.disk. */
uint64_t staging_first_size(const struct sandbox *sandbox);
bool staging_is_over(const struct sandbox *sandbox);
/* Whether an export would hold back the change at this path below the workspace. */
bool staging_holds(struct sandbox *sandbox, const char *path);
/*
 * Holds the copy to limits.disk. Call it on each turn of the loop while anything runs inside.
 * Returns when it is next due on the steady clock, or 0.
 */
int64_t staging_keep_limit(struct sandbox *sandbox, int64_t now);
/* Ends the run as `limit` if the disk under the copy is full, and returns whether it is. */
bool staging_check_disk(struct sandbox *sandbox);
/* As soon as nothing runs: frees the room that was kept for the records. */
void staging_release_reserve(struct sandbox *sandbox);
/* The next staging_keep_limit checks, however lately the last one did. */
void staging_make_due(struct sandbox *sandbox);
/* Once nothing runs, and before the result is recorded: lists, exports or discards the changes. */
int staging_finish(struct sandbox *sandbox, struct error *err);
void staging_close(struct sandbox *sandbox);
/* Stores whether a guest's changes may have come back only in part. */
int staging_mark_incomplete(struct sandbox *sandbox, bool is_incomplete, struct error *err);
/* tree is a staged copy, which belongs to owner and group. */
int staging_plant_seeds(struct arena *arena, const struct run_spec *request, int tree, uid_t owner,
			gid_t group, struct error *err);
