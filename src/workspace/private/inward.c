/* Brings the host's edits into a running sandbox, whatever its runtime. */
#include <limits.h>

#include "base/path.h"
#include "base/text.h"
#include "workspace/git/index.h"
#include "workspace/private/private.h"
#include "workspace/refresh.h"

enum {
	MOST_NOTICED = 100000, /* with more, one walk is cheaper */
	MOST_WOKEN = 10000,
	MOST_NOTICES_OF_A_RUN = 20
};

struct follower view_follower(struct private_view *view)
{
	struct stage *stage = &view->stage;
	const struct plan *plan = &view->workspace->plan;
	return (struct follower){ stage,
				  writer_open(stage, stage->is_layer ? &view->overlay : NULL,
					      &plan->identity),
				  { plan, view->root, &stage->referrals },
				  view->covered,
				  .may_need_objects = view->has_waiting || view->dirty_since };
}

void view_notice(struct private_view *view, const char *path)
{
	string_list *noticed = &view->noticed;
	if (noticed->len <= MOST_NOTICED &&
	    !(noticed->len && text_equal(noticed->at[noticed->len - 1], path)))
		vec_push(&view->noticed_arena, noticed,
			 noticed->len < MOST_NOTICED ? arena_strdup(&view->noticed_arena, path)
						     : "");
}

int view_digest_indexes(struct private_view *view, struct error *err)
{
	const struct stage *stage = &view->stage;
	vec_each(index, &view->indexes) {
		struct original *original = index->fd < 0 ? NULL : stage_find(stage, index->path);
		struct stat st;
		auto_close int now = original ? entry_open(stage->host, index->path, &st) : -1;
		if (!original || same_open_file(now, index->fd))
			continue;
		auto_close int old = take_fd(&index->fd);
		if (original->flags & HAS_DIGEST || fstat(old, &st) < 0 ||
		    st.st_ino != original->on_host.ino)
			continue;
		int is_index = git_index_digest_at(index->path, old, original->digest, err);
		if (is_index < 0)
			return -1;
		original->flags |= is_index ? HAS_DIGEST | OF_INDEX : 0;
	}
	return 0;
}

static void wake_watchers(struct private_view *view, const struct follower *follower)
{
	struct workspace *workspace = view->workspace;
	for (size_t i = 0; i < MIN(follower->changes.len, MOST_WOKEN); i++) {
		const struct followed_change *change = &follower->changes.at[i];
		const char *path = path_join(view->stage.arena, view->root->at, change->path);
		/* A file that is only mimed must not look like an object or a ref to git. */
		if (!strstr(path, "/.git/") && !view->root->is_repository &&
		    strlen(path) < PATH_MAX)
			channel_post_message(&workspace->boundary->channel, MESSAGE_WAKE, 0,
					     (struct message){ { change->kind }, path }, -1);
	}
}

/* A guest keeps a file that it has changed meanwhile. That then comes back, and must conflict. */
static void push_to_guest(struct private_view *view, const struct follower *follower)
{
	struct stage *stage = &view->stage;
	string_list paths = { 0 };
	vec_each(change, &follower->changes)
		vec_push(stage->arena, &paths,
			 path_join(stage->arena, view->root->at, change->path));
	if (!sync_push(view->workspace, &paths) || !sync_pull(view->workspace, false))
		return;
	vec_each(change, &follower->changes) {
		struct original *original = stage_find(stage, change->path);
		if (original && !S_ISDIR(original->mode) && !original->settings &&
		    view_has_changed(stage, change->path, original))
			*original = (struct original){ original->path, original->mode, USED };
	}
}

static void tell_once(struct workspace *workspace, const char *notice)
{
	struct context *context = workspace->context;
	if (context->result.notices.len < MOST_NOTICES_OF_A_RUN &&
	    !list_has(&context->result.notices, notice))
		context_add_notice(context, arena_strdup(context->arena, notice));
}

/* The file may lie in another view, as a worktree's does that its repository includes. */
static void pass_on(struct workspace *workspace, struct referral referral)
{
	each_view(view, workspace)
	{
		struct stage *stage = &view->stage;
		const char *path = referrals_add(stage->lasting, &stage->referrals,
						 stage->workspace, referral);
		if (path && view->follows) {
			view_notice(view, path);
			view->follow_at = steady_clock_ms();
		}
	}
}

int view_follow(struct private_view *view, struct error *err)
{
	struct workspace *workspace = view->workspace;
	struct stage *stage = &view->stage;
	auto_arena struct arena taken = view->noticed_arena;
	string_list paths = view->noticed, changed = { 0 };
	view->noticed_arena = (struct arena){ 0 };
	view->noticed = (string_list){ 0 };
	bool is_listed = workspace->refresh && view->root->is_workspace;
	if (is_listed)
		refresh_pass_over(workspace->refresh, &changed);
	struct follower follower = view_follower(view);
	int status = view_digest_indexes(view, err) < 0 ? -1 : follow_paths(&follower, paths, err);
	/* The end of the run cuts a round short, and must still know where that has not looked. */
	if (status < 0)
		view_notice(view, "");
	vec_each(path, &follower.postponed)
		view_notice(view, *path);
	vec_each(referral, &follower.referrals)
		pass_on(workspace, *referral);
	vec_each(notice, &follower.notices)
		tell_once(workspace, *notice);
	growth_allow(&view->growth, follower.added_bytes);
	vec_each(change, &follower.changes)
		vec_push(stage->arena, &changed, change->path);
	if (is_listed)
		refresh_pass_over(workspace->refresh, &changed);
	if (changed.len && workspace->boundary->needs_sync)
		push_to_guest(view, &follower);
	else if (stage->is_in_use && workspace->runtime->has_own_watchers)
		wake_watchers(view, &follower);
	if (status < 0 || !view->is_kept || (!follower.updates.len && !follower.has_hidden_more))
		return status;
	/* On a full disk, a crash would at worst make conflicts of these. */
	if (stage_save_baseline(stage, false, err) < 0 ||
	    (follower.has_hidden_more && stage_save_header(stage, err) < 0))
		tell_once(workspace, err->text);
	return 0;
}
