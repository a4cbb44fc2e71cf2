/* A list of changes: its counts, and its forms for people and programs. */
#include <string.h>

#include "base/path.h"
#include "workspace/apply/configs.h"
#include "workspace/scan/changes.h"

struct staged_change *comparison_find(const struct comparison *comparison, const char *path)
{
	return comparison->changes.len
		       ? bsearch(&path, comparison->changes.at, comparison->changes.len,
				 sizeof *comparison->changes.at, compare_paths)
		       : NULL;
}

/* The old content may have gone to a name that never arrived, so the host's is the only one. */
void hold_unsure(const struct stage *stage, struct comparison *comparison)
{
	comparison->is_incomplete = stage_is_incomplete(stage);
	vec_each(change, &comparison->changes) {
		change->is_unsure = comparison->is_incomplete && change->before &&
				    !(S_ISDIR(change->before->mode) && S_ISDIR(change->mode));
		if (change->is_unsure && !change->held)
			change->held = "it may be half of a rename";
	}
	comparison_count(comparison);
}

void comparison_count(struct comparison *comparison)
{
	comparison->listed = comparison->held = comparison->stuck = comparison->spared = 0;
	comparison->unsure = 0;
	vec_each(change, &comparison->changes) {
		bool waits = !change->implied && !change->done;
		comparison->listed += waits;
		bool is_stuck = change->conflict || (change->chosen && change->problem);
		comparison->spared += waits && change->replaces_hidden;
		comparison->unsure += waits && change->is_unsure;
		comparison->stuck += waits && is_stuck;
		comparison->held += waits && change->held && !is_stuck;
	}
}

const char *change_kind(const struct staged_change *change)
{
	return !change->before ? "added" : change->mode ? "modified" : "deleted";
}

json_t *staged_change_to_json(const struct staged_change *change)
{
	json_t *item = change_to_json(&(struct change){ change->path, change_kind(change),
							change->held && !change->done });
	if (change->conflict)
		json_put(item, "conflict", json_true());
	return item;
}

json_t *comparison_to_json(const struct comparison *comparison)
{
	json_t *list = json_array();
	vec_each(change, &comparison->changes)
		if (!change->implied)
			json_push(list, staged_change_to_json(change));
	return list;
}

const char *change_conflict(const struct staged_change *change)
{
	static const char *const reasons[] = {
		[CONFLICT_IN_FILE] = "it was also changed on the host",
		[CONFLICT_IN_REPOSITORY] = "its repository was also changed on the host",
		[CONFLICT_IN_DATABASE] = "the host has its database open, or has changed it too",
		[CONFLICT_LOCKED] = "git on the host has a lock in its repository",
	};
	return change->conflict && change->shortage ? strerror(change->shortage)
						    : reasons[change->conflict];
}

const char *change_describe(struct arena *arena, const struct staged_change *change)
{
	mode_t mode = change->mode ? change->mode : change->before->mode;
	bool stays =
		change->held && (!change->chosen || (change->config && !change->config->takes_all));
	const char *why = change->held ? change->held : change_conflict(change);
	/* The mark comes first, where no file's name can imitate it. */
	return arena_printf(arena, "%-8s %-4s %s%s%s%s%s", change_kind(change),
			    stays              ? "held"
			    : change->conflict ? "conflict"
					       : "",
			    change->path, S_ISDIR(mode) ? "/" : "", why ? "  (" : "",
			    why ? why : "", why ? ")" : "");
}
