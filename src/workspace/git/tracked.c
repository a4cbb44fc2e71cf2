/*
 * git fails on a tracked file that it cannot read. But it does not try if the file has the size
 * and time that are in its index, so the mask of such a file is given those.
 */
#include "base/path.h"
#include "base/text.h"
#include "policy/pattern_spelling.h"
#include "workspace/scan/scan.h"

enum {
	MOST_NAMED = 5,
	LONG_AGO = 1 /* no file on the host has this time, so git there goes on reading it */
};

static void want_entry(struct scan *scan, const struct repository *repository,
		       struct git_entry entry)
{
	struct plan *plan = scan->plan;
	size_t count = plan->index_updates.len;
	if (!count || plan->index_updates.at[count - 1].git_folder != repository->git_folder)
		vec_push(scan->arena, &plan->index_updates,
			 (struct index_update){ repository->git_folder,
						{ .hash_len = repository->index.hash_len } });
	vec_push(scan->arena, &plan->index_updates.at[plan->index_updates.len - 1].wanted.entries,
		 entry);
}

void name_edited_files(struct scan *scan)
{
	struct plan *plan = scan->plan;
	const struct path_rules *rules = &plan->sweep.rules;
	auto_buf struct buf names = { 0 };
	string_list relative = { 0 };
	vec_each(path, &scan->edited) {
		struct place place =
			place_of(rules, root_holding(rules, *path, false), *path, false);
		/* Without the slash, a name would show its namesakes at every depth. */
		list_printf(scan->arena, &relative, "/%s", place.relative.path);
		buf_printf(&names, "%s%s", names.len ? ", " : "", *path);
	}
	if (relative.len)
		list_printf(scan->arena, &plan->notices,
			    "%s cannot be read inside, since %s may be a secret and git does "
			    "not have its latest content; if the work may read %s, add %s",
			    names.data, relative.len > 1 ? "each" : "it",
			    relative.len > 1 ? "them" : "it",
			    pattern_flag(scan->arena, "show", &plan->policy->workspace.show,
					 relative.at, relative.len));
	if (plan->edited_count > MOST_NAMED)
		vec_push(scan->arena, &plan->notices,
			 "nor can more such files; `git status` on the host lists them");
}

void hide_edited_file(struct scan *scan, const char *path, const struct repository *repository,
		      const struct git_entry *entry)
{
	struct git_entry shown = *entry;
	struct stat st;
	if (git_entry_is_racy(&repository->index, entry)) {
		shown.modified = LONG_AGO;
		/* git mostly drops a size that the file has kept. */
		if (git_entry_lacks_size(entry))
			shown.size = lstat(path, &st) == 0 && (uint32_t)st.st_size
					     ? (uint32_t)st.st_size
					     : 1;
		want_entry(scan, repository, shown);
	}
	size_t count = scan->guards.len;
	guard_add(scan, path, GUARD_COMMITTED, true);
	if (scan->guards.len > count) {
		struct guard *guard = &scan->guards.at[count];
		guard->size = shown.size;
		guard->modified = shown.modified;
		guard->is_executable = shown.mode & S_IXUSR;
	}
	if (scan->plan->edited_count++ < MOST_NAMED)
		vec_push(scan->arena, &scan->edited, arena_strdup(scan->arena, path));
}

/* Where an index cannot be written, git tries to read the mask, and refuses to add it. */
int plan_update_indexes(const struct plan *plan, const struct granted_root *viewed, int tree,
			struct error *err)
{
	const struct path_rules *rules = &plan->sweep.rules;
	auto_close int slash = plan->index_updates.len ? open("/", O_PATH | O_CLOEXEC) : -1;
	vec_each(update, &plan->index_updates) {
		const struct granted_root *root =
			viewed ? viewed : root_holding(rules, update->git_folder, true);
		const char *below =
			root && (viewed || !root->is_private)
				? path_within(viewed ? root->path : "/", update->git_folder)
				: NULL;
		auto_close int folder =
			below ? open_beneath(viewed ? tree : slash, below, O_PATH | O_DIRECTORY)
			      : -1;
		if (folder >= 0 && git_index_set_stats(folder, &update->wanted, err) < 0)
			return -1;
	}
	return 0;
}
