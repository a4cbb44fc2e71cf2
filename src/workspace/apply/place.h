/*
 * Puts one change in place. A file gets a draft's name first and is then renamed, so no link of
 * either kind is written through, and the host has the old file or the new. Failures are -1 with
 * errno set, and EEXIST says that the host has changed the path since its stance was taken.
 */
#pragma once

#include "workspace/apply/apply.h"

#define TRACE_FILE "exporting"

struct applier {
	struct export_job *job;
	const struct stage *stage;
	struct export_site to;
	const char *draft;
	int trace;
	/* The folder being worked in. */
	const char *folder_path;
	int folder;
	mode_t folder_mode;
	bool is_forced;
	bool passes_on; /* a group or an access list, which only a file that is made there gets */
	bool is_other_disk;
};

const char *draft_name(const struct stage *stage);
/* Undoes what an export that was cut off left in the folder that it was working in. */
void tidy_up(const struct stage *stage, int trace);
int enter_folder(struct applier *applier, const char *path);
/* Folders that did not change may be missing too: with --to, or after `git gc` on the host. */
int enter_or_make(struct applier *applier, const char *path);
void leave_folder(struct applier *applier);
/* These work in the folder that was entered. */
int put_in_place(struct applier *applier, struct staged_change *change);
/* Renames a new folder there with its `count` entries, if that gives the same result as a copy. */
bool move_whole(struct applier *applier, struct staged_change *folder, size_t count);
