/* What the opening scan and the closing sweep have in common, so that they agree on every file. */
#pragma once

#include "base/walk.h"
#include "policy/decide.h"

/* Flags on a folder. All but the last two pass down to what it holds. */
enum {
	IN_HIDDEN = 1 << 0,
	IN_STATED_HIDDEN = 1 << 1,
	IN_SHOWN = 1 << 2,
	IN_PROTECTED = 1 << 3,
	IN_UNPROTECTED = 1 << 4,
	IN_PACKAGES = 1 << 5,
	INHERITED_FLAGS = (1 << 6) - 1,
	IS_GIT_FOLDER = 1 << 6,
	IS_NEW_HOOKS = 1 << 7,
};

struct survey {
	const struct path_rules *rules;
	const struct granted_root *root;
	struct buf host_path; /* of the current entry */
	struct place place;
};

/* Sets the entry's inherited flags, and the survey's path and place. */
void survey_visit(struct survey *survey, struct walk_entry *entry);
void survey_enter(struct walk_folder *folder);
/* Whether the host may later execute the entry that was just visited. */
bool survey_is_executed(const struct survey *survey, const struct walk_entry *entry);
void survey_free(struct survey *survey);
