#include "workspace/apply/programs.h"

#include <fcntl.h>

#include "base/path.h"
#include "base/text.h"
#include "workspace/git/folder.h"
#include "workspace/scan/scan.h"
#include "workspace/view/listing.h"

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
		if (below && !git_part(stage, below) && !paths_have(&stage->guarded, below) &&
		    !list_has(&stage->sweep_plan.awaited, *path))
			vec_push(stage->lasting, &stage->sweep_plan.awaited,
				 arena_strdup(stage->lasting, *path));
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

bool is_new_link(const struct stage *stage, const struct original *link)
{
	const struct original *known = stage_find(stage, link->path);
	return !known || known->on_host.ino != link->on_host.ino ||
	       link->on_host.changed >= stage->started;
}

static void add_sorted(struct arena *arena, string_list *sorted, string_list more)
{
	size_t known = sorted->len;
	vec_sort(&more, compare_folded);
	vec_each(path, &more)
		if ((path == more.at || !text_equal(*path, path[-1])) &&
		    !paths_have(&(string_list){ sorted->at, known }, *path))
			vec_push(arena, sorted, arena_strdup(arena, *path));
	vec_sort(sorted, compare_folded);
}

static void protect(struct arena *arena, struct stage *stage, const string_list *paths)
{
	string_list guarded = { 0 }, pinned = { 0 };
	vec_each(path, paths) {
		const char *below = path_within(stage->workspace, *path);
		if (!below)
			continue;
		vec_push(arena, &guarded, below);
		while (*(below = path_parent(arena, below)))
			vec_push(arena, &pinned, below);
	}
	add_sorted(stage->lasting, &stage->guarded, guarded);
	add_sorted(stage->lasting, &stage->pinned, pinned);
}

int learn_linked_programs(struct stage *stage, const original_list *links, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	string_list open = { 0 };
	vec_each(link, links)
		if (is_new_link(stage, link))
			vec_push(&arena, &open, link->path);
	/* What one link protects may be on the way to another. */
	for (size_t count = 0; count != open.len;) {
		string_list others = { 0 }, paths = { 0 };
		count = open.len;
		vec_each(link, &open) {
			stage_pause(stage);
			if (!is_protected_link(stage, *link))
				vec_push(&arena, &others, *link);
			else if (scan_protected_link(&arena, &stage->sweep_plan.rules,
						     path_join(&arena, stage->workspace, *link),
						     &paths, err) < 0)
				return -1;
		}
		if (paths.len)
			protect(&arena, stage, &paths);
		open = others;
	}
	return 0;
}

static bool pause_search(void *stage)
{
	stage_pause(stage);
	return true;
}

static int learn_from_links(struct stage *stage, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct lister lister = { &arena,       stage->host, &stage->baseline,
				 pause_search, stage,       .only_links = true };
	string_list tops = { 0 };
	const char *done = NULL;
	if (!stage->unfollowed)
		vec_push(&arena, &tops, "");
	else
		vec_each(path, stage->unfollowed)
			vec_push(&arena, &tops, arena_strdup(&arena, *path));
	vec_sort(&tops, compare_paths);
	vec_each(top, &tops) {
		if (done && path_within(done, *top))
			continue;
		stage_pause(stage);
		if (list_host(&lister, done = *top, err) < 0)
			return fail_within(err, "cannot look for new links in %s",
					   stage->workspace);
	}
	return learn_linked_programs(stage, &lister.entries, err);
}

int learn_new_programs(struct stage *stage, const struct comparison *comparison, struct error *err)
{
	if (stage->host < 0 || !comparison->changes.len)
		return 0;
	if (!stage->is_git_folder && learn_from_trees(stage, comparison, err) < 0)
		return -1;
	return learn_from_links(stage, err);
}
