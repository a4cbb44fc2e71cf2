/* Reads git's configuration files, since the host's git must never run on a workspace. */
#pragma once

#include "base/arena.h"
#include "base/buf.h"
#include "base/error.h"

enum {
	GIT_LONGEST_PASSED = 1024 /* of a condition, and of a value from a repository's include */
};

/* Why a file is included: it counts only where this holds, and each outer one. */
struct git_condition {
	const char *text;   /* an includeIf's, or NULL for "in the repository of that git folder" */
	const char *folder; /* of the file that has the include */
	const struct git_condition *outer;
	bool has_worktrees; /* that repository's linked worktrees count too */
};

struct git_setting {
	const char *key; /* section.name in lower case, with * for any subsection */
	const char *value;
	const char *subsection;      /* NULL for none */
	uint32_t header, start, end; /* where its section begins in the text, and where it lies */
	const struct git_condition *condition; /* set only by those who follow includes */
};
typedef VEC(struct git_setting) git_settings;

/*
 * config_syntax.c. Appends whether the file was read whole, and then each setting: section, name,
 * value, whether there is a subsection, if so that, and its three offsets. cordon-parser calls it
 * for every file but the operator's own, which no sandbox has written, and for which a start would
 * have to wait.
 */
void git_config_split(struct arena *arena, struct slice file, struct buf *out);

/*
 * Returns 1, or 0 for anything that git might read in another way; what came before is still
 * appended. It is -1 only if cordon-parser fails.
 */
int git_config_parse(struct arena *arena, struct slice text, git_settings *settings,
		     struct error *err);
/*
 * The same, and 0 with errno set for a file that cannot be read. `names` is NULL, or lists the
 * sections and settings that the caller looks for, up to a NULL: a file with none of them and no
 * include is then skipped, which spares most starts the wait for cordon-parser.
 */
int git_config_read(struct arena *arena, int dir, const char *path, const char *const *names,
		    git_settings *settings, struct error *err);
/* The last value of the key, or NULL. */
const char *git_config_get(const git_settings *settings, const char *key);
/* Whether the setting can make git run no program and write nowhere new. */
bool git_setting_is_inert(const struct git_setting *setting);
/* Whether a sandbox gets it from a file that it cannot see. The rest may name helpers or tokens. */
bool git_setting_is_passed(const struct git_setting *setting);
bool git_setting_is_include(const struct git_setting *setting);
/* That of the file which an include leads to. `file` has the include, and itself has `outer`. */
const struct git_condition *git_condition_of(struct arena *arena, const struct git_setting *include,
					     const char *file, const struct git_condition *outer);
/* Whether it is the command of a filter, such as that of LFS. */
bool git_setting_is_filter(const struct git_setting *setting);
/* A path as git reads it from a setting, made absolute but not cleaned. */
const char *git_config_path(struct arena *arena, const char *base, const char *value);
/*
 * The operator's own settings, from the system's file and the home folder. Each file that they come
 * from is given as an include.path that is absolute.
 */
int git_config_read_operator(struct arena *arena, git_settings *settings, struct error *err);
/* The target of a .git file, as it is written there, or NULL. */
const char *git_pointer_read(struct arena *arena, int dir, const char *path);
