/* The life of a sandbox's private views, and the limit on their growth. */
#include <fcntl.h>

#include "base/path.h"
#include "base/text.h"
#include "workspace/apply/configs.h"
#include "workspace/private/ancestor.h"
#include "workspace/private/private.h"
#include "workspace/view/resume.h"

enum {
	/* For the result twice over, as an export needs it, and for the baseline. */
	RESERVE = 4 << 20,
	RESERVE_AN_ENTRY = 256,
	RESERVE_A_CAPTURED_BYTE = 4,
	LOG_HEADROOM = 64 << 10,
	ANCESTOR_TIMEOUT_MS = 60000
};

/* The log goes on between the moment that the disk fills and the check that sees it. */
static void keep_room_for_log(struct workspace *workspace)
{
	off_t size = workspace->context->audit.size;
	if (size + LOG_HEADROOM / 2 < workspace->views->log_room_ends)
		return;
	(void)fallocate(workspace->context->audit.fd, FALLOC_FL_KEEP_SIZE, size, LOG_HEADROOM);
	workspace->views->log_room_ends = size + LOG_HEADROOM;
}

static int inherit(struct private_view *view, struct error *err)
{
	struct workspace *workspace = view->workspace;
	struct stage *stage = &view->stage, *source = &view->ancestor;
	enum inheritance kind = workspace->options.ancestor.kind;
	const struct run *ancestor = &workspace->views->ancestor;
	struct comparison changes;
	int found = stage_take(stage->lasting, ancestor, stage->folder, ANCESTOR_TIMEOUT_MS, source,
			       err);
	if (found < 0 || (kind <= INHERIT_FORK && check_not_resumed(ancestor, err) < 0))
		return -1;
	if (!found)
		return 0;
	if (!text_equal(source->workspace, stage->workspace))
		return fail(err, "the changes of run %s are to %s", ancestor->id,
			    source->workspace);
	if (stage_is_incomplete(source) && kind != INHERIT_FOR_LISTING)
		return fail(err,
			    "the changes of run %s are incomplete, or still coming back from its "
			    "guest; `cordon export %s` says how to get them",
			    ancestor->id, ancestor->id);
	struct view_writer writer = writer_open(stage, stage->is_layer ? &view->overlay : NULL,
						&workspace->plan.identity);
	if (stage_compare(source, &changes, err) < 0 ||
	    lay_changes(stage, &writer, source, &changes, kind, err) < 0)
		return -1;
	if (kind != INHERIT_RESUME)
		stage_close(source);
	vec_each(change, &changes.changes)
		view->growth.allowed += change->after.cost;
	view->has_waiting = true;
	return stage_save_baseline(stage, false, err);
}

static int add_view(struct workspace *workspace, const struct granted_root *root, struct error *err)
{
	struct context *context = workspace->context;
	struct arena *arena = context->arena;
	const struct policy *policy = context->policy;
	struct workspace_options options = workspace->options;
	const char *folder = root->is_workspace    ? STAGE_FOLDER
			     : root->is_repository ? GIT_STAGE_FOLDER
						   : arena_printf(arena, PRIVATE_FOLDER "/%zu",
								  workspace->views->all.len);
	struct private_view *view = arena_alloc(arena, sizeof *view);
	struct share *share = workspace->view.shares.at;
	uint64_t bytes = 0;
	*view = (struct private_view){ workspace,
				       root,
				       { arena, arena, &context->run, folder, -1, -1, -1 },
				       .overlay = NO_OVERLAY,
				       .ancestor = NO_STAGE,
				       .is_kept = root->write,
				       .follows = policy->workspace.mode != WORKSPACE_STAGED };
	view->applies = view->is_kept && view->follows && options.disposal != DISPOSAL_DISCARD &&
			options.ancestor.kind <= INHERIT_FORK;
	options.seeds.len = root->is_workspace ? options.seeds.len : 0;
	while (!text_equal(share->at, root->at))
		share++;
	if (!view->is_kept)
		mkdirat(context->run.dir, PRIVATE_FOLDER, 0700);
	if (view_open(view, &workspace->plan, share, &options, err) < 0)
		return -1;
	view->tree = view->stage.tree;
	view->follows &= S_ISDIR(share->st.st_mode);
	vec_push(arena, &workspace->views->all, view);
	if (view->is_kept && options.ancestor.kind && inherit(view, err) < 0)
		return -1;
	if (root->is_workspace && view->applies && !options.ancestor.kind &&
	    view_borrow_held(view, err) < 0)
		return -1;
	vec_each(original, &view->stage.baseline)
		bytes += original->flags & (IN_LOWER | LEFT_OUT) ? 0 : original->cost;
	bytes += view->growth.allowed + (S_ISREG(share->st.st_mode) ? growth_cost(&share->st) : 0);
	view->growth = (struct growth){ view->stage.tree, root->at, !policy_is_jail_only(policy) };
	growth_begin(&view->growth, bytes, view->stage.is_layer ? 0 : view->stage.baseline.len,
		     policy->limits.disk.value);
	return 0;
}

/* It slows a start, so an overlay on a disk with much room waits for the first check. */
static void take_reserve(struct workspace *workspace)
{
	struct private_view *first = workspace->views->all.at[0];
	size_t entries = first->stage.is_layer ? 0 : first->stage.baseline.len;
	workspace->views->has_reserve = true;
	growth_take_reserve(&first->growth, first->stage.dir,
			    RESERVE + RESERVE_AN_ENTRY * entries +
				    RESERVE_A_CAPTURED_BYTE * workspace->options.capture_size);
	keep_room_for_log(workspace);
}

int views_begin(struct workspace *workspace, struct error *err)
{
	struct context *context = workspace->context;
	const struct ancestor *ancestor = &workspace->options.ancestor;
	if (!vec_any(root, &workspace->plan.sweep.rules.roots, root->is_private))
		return 0;
	workspace->views = arena_alloc(context->arena, sizeof *workspace->views);
	workspace->views->ancestor = NO_RUN;
	if (ancestor->kind &&
	    run_open(context->store, ancestor->id, &workspace->views->ancestor) < 0)
		return fail_errno(err, "cannot open run %s", ancestor->id);
	vec_each(root, &workspace->plan.sweep.rules.roots) {
		if (!root->is_private || add_view(workspace, root, err) == 0)
			continue;
		if (err->code == ENOSPC || err->code == EDQUOT || err->code == EFBIG)
			error_append(
				err,
				"make room in %s (`cordon gc --older-than`), set CORDON_STATE to a "
				"larger disk, or leave folders out with workspace.hide",
				context->store->path);
		return fail_within(err, "cannot stage %s", root->path);
	}
	const struct private_view *first = workspace->views->all.at[0];
	if (!first->stage.is_layer || first->growth.free_bytes < 2 * first->growth.allowed)
		take_reserve(workspace);
	workspace->check_at = steady_clock_ms() + GROWTH_PERIOD_MS;
	return 0;
}

int views_take_over(struct workspace *workspace, struct error *err)
{
	struct private_views *views = workspace->views;
	if (workspace->options.ancestor.kind != INHERIT_RESUME || !views || views->has_taken_over ||
	    !vec_any(view, &views->all, (*view)->ancestor.tree >= 0))
		return 0;
	/* The earlier run's files go next, and a power cut must not take both. */
	if (syncfs(views->all.at[0]->stage.dir) < 0)
		return fail_errno(err, "cannot write the changes of run %s to the disk",
				  views->ancestor.id);
	views->has_taken_over = true;
	if (note_resumed(&views->ancestor, workspace->context->run.id, err) < 0)
		return -1;
	each_view(view, workspace)
	{
		if (view->ancestor.tree >= 0 &&
		    stage_drop(&views->ancestor, view->stage.folder, err) < 0)
			return -1;
		stage_close(&view->ancestor);
	}
	return 0;
}

int views_open_top(const struct workspace *workspace)
{
	const struct private_view *view = workspace->views->all.at[0];
	return fcntl(view->stage.is_layer ? view->overlay.own : view->stage.tree, F_DUPFD_CLOEXEC,
		     0);
}

uint64_t views_first_size(const struct workspace *workspace)
{
	uint64_t bytes = 0;
	each_view(view, workspace) bytes +=
		view->growth.allowed - workspace->context->policy->limits.disk.value;
	return bytes;
}

int views_mark_incomplete(struct workspace *workspace, bool is_incomplete, struct error *err)
{
	each_view(view, workspace) if (view->is_kept &&
				       stage_mark_incomplete(&view->stage, is_incomplete, err) <
					       0) return -1;
	return 0;
}

bool views_hold_back(const struct workspace *workspace, const char *path)
{
	const struct stage *stage = policy_has_view(workspace->context->policy)
					    ? &workspace->views->all.at[0]->stage
					    : NULL;
	const struct original *original = stage ? stage_find(stage, path) : NULL;
	if (!stage || !why_held(stage, workspace_of(stage), path))
		return false;
	/* A config's harmless keys are not held. */
	auto_arena struct arena arena = { 0 };
	struct stage judging = *stage;
	struct staged_change change = { path, original, entry_mode(stage->tree, path),
					why_held(stage, workspace_of(stage), path) };
	judging.arena = &arena;
	judge_config(&judging, &change);
	return change.held;
}

bool views_have_filled_disk(struct workspace *workspace)
{
	struct context *context = workspace->context;
	if (!workspace->views || !workspace->views->all.len ||
	    !growth_has_filled_disk(&workspace->views->all.at[0]->growth))
		return false;
	workspace->is_over_disk = true;
	workspace->views->has_filled_disk = true;
	result_conclude(
		context->arena, &context->result,
		(struct ending){
			RANK_CAUSE, OUTCOME_LIMIT,
			arena_printf(
				context->arena,
				"the disk of %s, which holds the staged copy, is full; export or "
				"drop staged changes, or set CORDON_STATE to a larger disk",
				context->store->path),
			"disk", CAUSE_ENVIRONMENT });
	return true;
}

/* Frees the room that was kept for the records. */
void views_release(struct workspace *workspace)
{
	const struct audit *audit = &workspace->context->audit;
	if (!workspace->views || !workspace->views->has_reserve)
		return;
	growth_release_reserve(workspace->views->all.at[0]->stage.dir,
			       views_have_filled_disk(workspace));
	/* This frees what was allocated past its end. */
	if (ftruncate(audit->fd, audit->size) == 0)
		workspace->views->log_room_ends = 0;
}

void views_note_written(struct workspace *workspace, const char *path)
{
	each_view(view, workspace)
	{
		if (view->root->is_workspace)
			growth_note_written(&view->growth, path);
	}
}

void views_check_growth(struct workspace *workspace, bool is_forced)
{
	int64_t now = steady_clock_ms();
	struct error err;
	if (!workspace->views || (!is_forced && now < workspace->check_at))
		return;
	if (!workspace->views->has_reserve)
		take_reserve(workspace);
	if (!views_have_filled_disk(workspace))
		keep_room_for_log(workspace);
	each_view(view, workspace)
	{
		view->growth.rest_until = is_forced ? 0 : view->growth.rest_until;
		int over = growth_check(&view->growth, workspace->boundary->process.pid, now, &err);
		workspace->is_over_disk |= over > 0;
		if (over > 0)
			context_hit_limit(workspace->context, "disk");
		if (over < 0)
			context_conclude(workspace->context, OUTCOME_ERROR, err.text);
	}
	workspace->check_at = now + GROWTH_PERIOD_MS;
}

void views_close(struct workspace *workspace)
{
	if (!workspace->views)
		return;
	each_view(view, workspace)
	{
		tracker_close(view->host_tracker);
		tracker_close(view->view_tracker);
		overlay_close(&view->overlay);
		stage_close(&view->stage);
		stage_close(&view->ancestor);
		arena_free(&view->noticed_arena);
		tally_clear(&view->applied);
		vec_each(index, &view->indexes)
			close_fd(&index->fd);
	}
	run_close(&workspace->views->ancestor);
	json_decref(workspace->views->told);
}
