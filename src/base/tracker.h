/* Follows the changes below a folder: from inotify where it can, and by walking where it cannot. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct tracker;

enum change_kind {
	CHANGE_ADDED,
	CHANGE_MODIFIED,
	CHANGE_DELETED
};

struct tracker_settings {
	void *user;
	/* For each file or link that has changed. Without it, only folders are remembered. */
	void (*report)(void *user, const char *path, enum change_kind kind);
	/* Whether to look into a folder that its owner has closed. Without it, all are opened. */
	bool (*may_open)(void *user, const char *path);
	bool stays_on_device;
	/* For a copy, in place of report: each entry that may have changed, and its mode or 0. */
	void (*touched)(void *user, const char *path, mode_t mode);
	/* For a caller that compares by itself: each path at or below which it should look. */
	void (*noticed)(void *user, const char *path);
};

/* Takes over top, an O_PATH descriptor. What is there now is not reported. */
struct tracker *tracker_open(int top, const struct tracker_settings *settings, struct error *err);
/*
 * Reports what has changed since the last call. Sets *changed unless it is certain that nothing
 * happened. After a failure, the next call reports what this one missed.
 */
int tracker_update(struct tracker *tracker, bool *is_dirty, struct error *err);
/* The same, but it changes no mode, and so fails at a folder that its owner has closed. */
int tracker_update_gently(struct tracker *tracker, struct error *err);
/* Makes the next update walk, which finds a write through a name that has since been removed. */
void tracker_doubt_all(struct tracker *tracker);
/*
 * Makes the next update look at this file. With at most `most` bytes it is reported in any case,
 * since a write through a mapping leaves no sign.
 */
void tracker_doubt_file(struct tracker *tracker, const char *path, uint64_t most);
/* Readable when an update has something to do; -1 if every update has. */
int tracker_event_fd(const struct tracker *tracker);
/* inotify reports nothing that another machine does to such a file system. */
bool is_remote(int fd);
void tracker_close(struct tracker *tracker);
