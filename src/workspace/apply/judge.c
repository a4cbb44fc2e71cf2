#include "workspace/apply/judge.h"

#include "base/path.h"
#include "workspace/apply/configs.h"
#include "workspace/apply/database.h"
#include "workspace/apply/programs.h"

static bool makes_folder(const struct staged_change *change)
{
	return S_ISDIR(change->mode) && !(change->before && S_ISDIR(change->before->mode));
}

static bool replaces_hidden(const struct stage *stage, const struct staged_change *change)
{
	struct stat st;
	auto_close int handle = paths_have(&stage->hidden, change->path)
					? entry_open(stage->host, change->path, &st)
					: -1;
	return handle >= 0 && !(S_ISDIR(st.st_mode) && S_ISDIR(change->mode));
}

int judge_changes(struct stage *stage, struct comparison *comparison, struct error *err)
{
	if (learn_new_programs(stage, comparison, err) < 0)
		return -1;
	const struct staged_change *held_folder = NULL, *gone_folder = NULL;
	vec_each(change, &comparison->changes) {
		/* A zeroed element follows the last. */
		const char *next = change[1].path;
		bool is_folder = S_ISDIR(change->mode ? change->mode : change->before->mode);
		stage_pause(stage);
		change->implied = is_folder && (!change->mode || !change->before) && next &&
				  path_within(change->path, next);
		comparison->has_database_journal |= is_database_journal(change->path);
		change->replaces_hidden = replaces_hidden(stage, change);
		if (held_folder && path_within(held_folder->path, change->path)) {
			change->held = held_folder->held;
			continue;
		}
		/* A protected file guards only the folder that it is in, so it may go with that. */
		if (gone_folder && path_within(gone_folder->path, change->path) &&
		    !change->removes_history && !paths_have(&stage->hidden, change->path))
			continue;
		change->held = change->removes_history
				       ? "it would remove a repository's history"
				       : why_held(stage, workspace_of(stage), change->path);
		judge_config(stage, change);
		held_folder = change->held && makes_folder(change) ? change : NULL;
		if (stage->is_synced && is_folder && !change->mode && !change->held)
			gone_folder = change;
	}
	return 0;
}
