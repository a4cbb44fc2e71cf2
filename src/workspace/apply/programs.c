#include "workspace/apply/programs.h"

#include <fcntl.h>

#include "base/path.h"
#include "base/text.h"
#include "base/walk.h"
#include "workspace/git/folder.h"
#include "workspace/scan/scan.h"

static void await(struct stage *stage, const char *path)
{
	const char *below = path_within(stage->workspace, path);
	if (below && !paths_have(&stage->guarded, below) &&
	    !list_has(&stage->sweep_plan.awaited, path))
		vec_push(stage->lasting, &stage->sweep_plan.awaited,
			 arena_strdup(stage->lasting, path));
}

static int learn_from_tree(struct stage *stage, const char *folder, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	string_list paths = { 0 };
	if (faccessat(stage->host, path_join(&arena, folder, ".git"), F_OK, AT_SYMLINK_NOFOLLOW) <
	    0)
		return 0;
	if (scan_git_programs(&arena, &stage->sweep_plan.rules,
			      *folder ? path_join(&arena, stage->workspace, folder)
				      : stage->workspace,
			      &paths, err) < 0)
		return -1;
	vec_each(path, &paths) {
		const char *below = path_within(stage->workspace, *path);
		if (below && !git_part(stage, below))
			await(stage, *path);
	}
	return 0;
}

static int learn_from_trees(struct stage *stage, const struct comparison *comparison,
			    struct error *err)
{
	const char *previous = NULL;
	vec_each(change, &comparison->changes) {
		auto_arena struct arena arena = { 0 };
		for (const char *folder = change->path; *folder;) {
			folder = path_parent(&arena, folder);
			if (previous && path_within(folder, previous) &&
			    !text_equal(folder, previous))
				break;
			if (learn_from_tree(stage, folder, err) < 0)
				return -1;
		}
		previous = change->path;
	}
	return 0;
}

static bool was_scanned(const struct stage *stage, const struct original *link)
{
	const struct original *known = stage_find(stage, link->path);
	return known && known->on_host.ino == link->on_host.ino &&
	       link->on_host.changed < stage->started;
}

void learn_linked_programs(struct stage *stage, const struct original *link)
{
	auto_arena struct arena arena = { 0 };
	string_list paths = { 0 };
	if (was_scanned(stage, link) || !is_protected_link(stage, link->path))
		return;
	scan_protected_link(&arena, &stage->sweep_plan.rules,
			    path_join(&arena, stage->workspace, link->path), &paths);
	vec_each(path, &paths)
		await(stage, *path);
}

struct search {
	struct stage *stage;
	const char *top;
	original_list links;
};

static void note_link(struct search *search, const char *path, const struct stat *st)
{
	struct original link = original_of(path, st);
	if (S_ISLNK(st->st_mode) && !was_scanned(search->stage, &link))
		vec_push(search->stage->arena, &search->links, link);
}

static int visit(void *user, struct walk_entry *entry, struct error *err)
{
	struct search *search = user;
	struct stat st;
	if (entry->type == DT_DIR)
		stage_pause(search->stage);
	if (entry->type == DT_LNK &&
	    fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) == 0)
		note_link(search, path_join(search->stage->arena, search->top, entry->path), &st);
	return WALK_ON;
}

static int pass_over(void *user, struct walk_entry *entry, struct error *err)
{
	return WALK_ON;
}

static int find_links(struct search *search, struct error *err)
{
	struct walker walker = {
		.user = search, .restless = true, .visit = visit, .unreadable = pass_over
	};
	struct stat st;
	auto_close int top = open_beneath(search->stage->host, search->top, O_PATH | O_NOFOLLOW);
	if (top < 0 || fstat(top, &st) < 0)
		return is_shortage(errno) ? fail_errno(err, "cannot examine %s", search->top) : 0;
	note_link(search, search->top, &st);
	return !S_ISDIR(st.st_mode) || walk_tree(top, &walker, err) == 0 || err->code == EACCES
		       ? 0
		       : fail_within(err, "cannot look for new links in %s",
				     search->stage->workspace);
}

static int learn_from_links(struct stage *stage, struct error *err)
{
	struct search search = { stage };
	string_list tops = { 0 };
	if (!stage->unfollowed)
		vec_push(stage->arena, &tops, "");
	else
		vec_each(path, stage->unfollowed)
			vec_push(stage->arena, &tops, arena_strdup(stage->arena, *path));
	vec_sort(&tops, compare_paths);
	vec_each(top, &tops) {
		if (search.top && path_within(search.top, *top))
			continue;
		search.top = *top;
		stage_pause(stage);
		if (find_links(&search, err) < 0)
			return -1;
	}
	/* One link may protect the folder that holds another. */
	for (size_t known = SIZE_MAX; known != stage->sweep_plan.awaited.len;) {
		known = stage->sweep_plan.awaited.len;
		vec_each(link, &search.links) {
			stage_pause(stage);
			learn_linked_programs(stage, link);
		}
	}
	return 0;
}

int learn_new_programs(struct stage *stage, const struct comparison *comparison, struct error *err)
{
	if (stage->host < 0 || !comparison->changes.len)
		return 0;
	if (!stage->is_git_folder && learn_from_trees(stage, comparison, err) < 0)
		return -1;
	return learn_from_links(stage, err);
}
