/*
 * When a view follows the host, and when its changes are applied. Both happen in rounds, which are
 * coroutines that give the loop a turn now and then. Nothing is watched while no process runs.
 */
#include <fcntl.h>

#include "base/text.h"
#include "workspace/mode.h"
#include "workspace/private/private.h"

enum {
	/* Most commands that end sooner would spend longer on closing the watches. */
	WATCH_AFTER_MS = 25,
	FOLLOW_AFTER_MS = 50, /* an editor's save is several events */
	RETRY_MS = 200,
	QUIET_MS = 1000,
	OVERDUE_MS = 30000, /* a log that never rests must not keep all else waiting */
	DRAIN_MS = 100,
	PULL_MS = 500,
	SLICE_MS = 10,
	REST_FACTOR = 3, /* so that rounds take at most a quarter of a processor */
	LOCK_TIMEOUT_MS = 10000
};

static bool is_running(const struct workspace *workspace)
{
	return workspace->context->processes && workspace->context->phase < PHASE_ENDING &&
	       !context_is_over(workspace->context);
}

static bool pause_round(void *user)
{
	struct workspace *workspace = user;
	struct private_views *views = workspace->views;
	if (steady_clock_ms() >= views->pause_at) {
		views->is_pausing = true;
		coroutine_yield(&workspace->scheduler);
		views->is_pausing = false;
		views->pause_at = steady_clock_ms() + SLICE_MS;
	}
	return workspace->context->phase < PHASE_ENDING;
}

static void fail_run(struct private_view *view, struct error *err)
{
	struct context *context = view->workspace->context;
	error_prefix(err, "cannot follow the changes on the host in %s", view->stage.workspace);
	if (context->phase < PHASE_ENDING)
		context_conclude(context, OUTCOME_ERROR, err->text);
}

static void on_noticed(void *user, const char *path)
{
	struct private_view *view = user;
	struct error err;
	view_notice(view, path);
	if (view->hider && follow_hide(view->hider, path, &err) < 0)
		fail_run(view, &err);
}

static bool never_open(void *user, const char *path)
{
	return false;
}

/* A new secret is hidden here and now, and not in the round that follows. */
static void drain_host(void *user, short events)
{
	struct private_view *view = user;
	struct follower hider = view_follower(view);
	struct stage live = view->stage;
	struct error err;
	bool is_dirty = false;
	live.tree = view->tree;
	hider.stage = &live;
	view->hider = view->stage.is_layer ? &hider : NULL;
	if (tracker_update(view->host_tracker, &is_dirty, &err) < 0)
		view_notice(view, "");
	view->hider = NULL;
	writer_end(&hider.writer);
	crossing_close(&hider.crossing);
	if (view->noticed.len && !view->follow_at)
		view->follow_at = MAX(steady_clock_ms() + FOLLOW_AFTER_MS, view->follow_rest_until);
}

static void note_dirty(struct private_view *view, int64_t apply_at)
{
	view->dirty_since = view->dirty_since ? view->dirty_since : steady_clock_ms();
	view->apply_at = MAX(view->apply_at, apply_at);
}

/* The tracker itself takes a folder's new mode for no change. */
static void on_written(void *user, const char *path)
{
	((struct private_view *)user)->is_written = true;
}

/* Without events, a round finds out by the files' own times whether the view is quiet. */
static void drain_view(void *user, short events)
{
	struct private_view *view = user;
	struct error err;
	bool is_dirty = false, is_blind = tracker_event_fd(view->view_tracker) < 0;
	int64_t now = steady_clock_ms();
	tracker_update(view->view_tracker, &is_dirty, &err);
	is_dirty |= view->is_written;
	view->is_written = false;
	if (is_dirty)
		note_dirty(view, is_blind && view->apply_at ? 0 : now + QUIET_MS);
	view->drain_at =
		!is_dirty ? 0
			  : now + (is_blind ? QUIET_MS + REST_FACTOR * (steady_clock_ms() - now)
					    : DRAIN_MS);
}

static int open_host_tracker(struct private_view *view, struct error *err)
{
	struct tracker_settings settings = { view, .may_open = never_open, .noticed = on_noticed };
	view->host_tracker =
		tracker_open(fcntl(view->stage.host, F_DUPFD_CLOEXEC, 0), &settings, err);
	if (!view->host_tracker)
		return -1;
	if (view->stage.is_layer && tracker_event_fd(view->host_tracker) < 0)
		context_add_notice(view->workspace->context,
				   "no inotify watch was left, so the host's edits and new secrets "
				   "were seen only about once a second; raise "
				   "fs.inotify.max_user_watches and max_user_instances");
	/* No tracker saw what has changed since the launch's own scan. */
	view_notice(view, "");
	view->stage.unfollowed = &view->noticed;
	return 0;
}

static int open_view_tracker(struct private_view *view, struct error *err)
{
	int top = fcntl(view->stage.is_layer ? view->overlay.own : view->stage.tree,
			F_DUPFD_CLOEXEC, 0);
	view->view_tracker =
		tracker_open(top, &(struct tracker_settings){ view, .noticed = on_written }, err);
	return view->view_tracker ? 0 : -1;
}

/* A `diff` or an export may have it, and may need this supervisor's loop meanwhile. */
static bool lock(struct private_view *view, struct arena *arena, int timeout_ms)
{
	struct workspace *workspace = view->workspace;
	struct stage *stage = &view->stage;
	struct error err;
	for (int64_t end = steady_clock_ms() + timeout_ms;
	     view->is_kept && stage_relock(stage, 0, &err) < 0;
	     coroutine_yield(&workspace->scheduler))
		if (err.code != EWOULDBLOCK || steady_clock_ms() >= end ||
		    context_is_over(workspace->context))
			return false;
	stage->arena = arena;
	stage->is_in_use = workspace->context->processes;
	stage->pause = pause_round;
	stage->user = workspace;
	workspace->views->pause_at = steady_clock_ms() + SLICE_MS;
	return true;
}

static void unlock(struct private_view *view)
{
	view->stage.arena = view->stage.lasting;
	view->stage.pause = NULL;
	stage_unlock(&view->stage);
}

static void follow(struct private_view *view, int timeout_ms)
{
	auto_arena struct arena arena = { 0 };
	struct error err;
	int64_t began = steady_clock_ms();
	if (!view->host_tracker && open_host_tracker(view, &err) < 0) {
		fail_run(view, &err);
		return;
	}
	drain_host(view, 0);
	if (view->view_tracker && view->noticed.len)
		drain_view(view, 0);
	if (view->noticed.len && lock(view, &arena, timeout_ms)) {
		if (view_follow(view, &err) < 0)
			fail_run(view, &err);
		unlock(view);
		/* What the host has done may have ended a conflict, or given up a lock. */
		if (view->has_conflicts)
			note_dirty(view, steady_clock_ms() + RETRY_MS);
	}
	int64_t now = steady_clock_ms();
	view->follow_rest_until = now + MIN(REST_FACTOR * (now - began), QUIET_MS / 2);
	view->follow_at = tracker_event_fd(view->host_tracker) < 0
				  ? now + QUIET_MS / 2 + REST_FACTOR * (now - began)
			  : view->noticed.len ? MAX(now + RETRY_MS, view->follow_rest_until)
					      : 0;
}

static void add_untold(struct private_views *views, struct arena *arena, const string_list *texts,
		       string_list *list)
{
	views->told = views->told ? views->told : must_have(json_object());
	vec_each(text, texts)
		if (!json_object_get(views->told, *text) &&
		    json_object_set_new_nocheck(views->told, *text, json_null()) == 0)
			vec_push(arena, list, arena_strdup(arena, *text));
}

/* A request's caller hears of each held file and each conflict once. */
static void tell(struct private_view *view, const struct comparison *comparison,
		 const char *failure, const struct refresh_report *report)
{
	string_list held = { 0 }, notices = { 0 };
	if (!report || !report->held)
		return;
	if (comparison)
		view_describe_waiting(
			view, comparison,
			&(struct refresh_report){ view->stage.arena, &held, &notices });
	if (failure)
		vec_push(view->stage.arena, &notices, failure);
	add_untold(view->workspace->views, report->arena, &held, report->held);
	add_untold(view->workspace->views, report->arena, &notices, report->notices);
}

/* What fails here is tried again, and at the end it is an error. */
static void apply(struct private_view *view, enum occasion occasion,
		  const struct refresh_report *report)
{
	auto_arena struct arena arena = { 0 };
	struct comparison comparison;
	struct error err;
	int64_t began = steady_clock_ms(), dirty_since = view->dirty_since;
	if ((!view->view_tracker && open_view_tracker(view, &err) < 0) ||
	    !lock(view, &arena, report ? LOCK_TIMEOUT_MS : 0)) {
		view->apply_at = began + QUIET_MS;
		return;
	}
	view->apply_at = view->dirty_since = 0;
	if (view->host_tracker)
		drain_host(view, 0);
	bool is_compared = view_digest_indexes(view, &err) == 0 &&
			   stage_compare(&view->stage, &comparison, &err) == 0;
	int status = !is_compared ? -1
		     : comparison.bytes > view->growth.allowed
			     ? 0
			     : view_apply(view, &comparison, occasion, &err);
	view->has_waiting = !is_compared ||
			    vec_any(change, &comparison.changes, !change->done && !change->held);
	view->has_conflicts = is_compared && vec_any(change, &comparison.changes,
						     !change->done && change->conflict);
	tell(view, is_compared ? &comparison : NULL, status < 0 ? err.text : NULL, report);
	unlock(view);
	int64_t now = steady_clock_ms();
	if (status != 0)
		note_dirty(view, now + MAX(REST_FACTOR * (now - began),
					   status < 0 ? 5 * QUIET_MS : RETRY_MS));
	if (status > 0 && occasion == WHEN_QUIET && dirty_since)
		view->dirty_since = dirty_since;
}

static bool has_come(int64_t at)
{
	return at && steady_clock_ms() >= at;
}

/* A guest's changes are whole only once a later pull has brought nothing more. */
static int64_t overdue_at(const struct private_view *view)
{
	return view->dirty_since && !view->workspace->boundary->needs_sync
		       ? view->dirty_since + OVERDUE_MS
		       : 0;
}

static void take_round(void *user)
{
	struct workspace *workspace = user;
	struct private_views *views = workspace->views;
	int64_t began = steady_clock_ms();
	bool follows = vec_any(view, &views->all, (*view)->follows);
	if (workspace->boundary->needs_sync && !is_running(workspace))
		return;
	if (!follows)
		sync_pull_ahead(workspace);
	else if (workspace->boundary->needs_sync && !sync_pull(workspace, false))
		return;
	if (workspace->boundary->needs_sync)
		views->pull_at =
			steady_clock_ms() + MAX(PULL_MS, REST_FACTOR * (steady_clock_ms() - began));
	each_view(view, workspace)
	{
		if (is_running(workspace) && has_come(view->follow_at))
			follow(view, 0);
		if (is_running(workspace) && view->view_tracker &&
		    tracker_event_fd(view->view_tracker) >= 0)
			drain_view(view, 0);
		bool is_overdue = has_come(overdue_at(view));
		if (is_running(workspace) && view->applies &&
		    (is_overdue || has_come(view->apply_at)))
			apply(view, is_overdue ? WHEN_OVERDUE : WHEN_QUIET, NULL);
	}
}

static void end_round(void *user)
{
	((struct workspace *)user)->views->is_round_due = false;
}

int synced_attach(struct workspace *workspace, struct error *err)
{
	struct private_views *views = workspace->views;
	int64_t now = steady_clock_ms();
	/* A link can be cut at any time, so even staged changes come back as they are made. */
	if (!views || !(vec_any(view, &views->all, (*view)->follows) ||
			(views->all.len && workspace->context->policy->host)))
		return 0;
	each_view(view, workspace)
	{
		view->follow_at = view->follows ? now + WATCH_AFTER_MS : 0;
		if (view->applies)
			note_dirty(view, now + QUIET_MS);
	}
	views->pull_at = workspace->boundary->needs_sync ? now + PULL_MS : 0;
	views->is_synced = true;
	return workspace->scheduler.stack ? 0 : scheduler_open(&workspace->scheduler, err);
}

void synced_tick(struct workspace *workspace, struct loop *loop)
{
	struct private_views *views = workspace->views;
	if (!views || !views->is_synced || !is_running(workspace))
		return;
	bool is_due = has_come(views->pull_at);
	each_view(view, workspace)
	{
		if (view->view_tracker && has_come(view->drain_at))
			drain_view(view, 0);
		is_due |= has_come(view->follow_at) || has_come(view->apply_at) ||
			  has_come(overdue_at(view));
	}
	if (views->is_round_due || !is_due)
		return;
	views->is_round_due = true;
	views->round = (struct coroutine){ take_round, end_round, workspace };
	coroutine_start(&workspace->scheduler, &views->round);
}

static void wake_at(struct loop *loop, int64_t at)
{
	if (at)
		loop_wake_at(loop, at);
}

void synced_watch(struct workspace *workspace, struct loop *loop)
{
	struct private_views *views = workspace->views;
	if (views && views->is_pausing)
		loop_wake_in(loop, 0);
	if (!views || !views->is_synced || !is_running(workspace))
		return;
	each_view(view, workspace)
	{
		if (view->host_tracker)
			loop_watch(loop, (struct watcher){ tracker_event_fd(view->host_tracker),
							   POLLIN, drain_host, view });
		if (view->view_tracker && !view->drain_at)
			loop_watch(loop, (struct watcher){ tracker_event_fd(view->view_tracker),
							   POLLIN, drain_view, view });
		wake_at(loop, view->drain_at);
		if (views->is_round_due)
			continue;
		wake_at(loop, view->follow_at);
		wake_at(loop, view->apply_at);
		wake_at(loop, overdue_at(view));
		wake_at(loop, views->pull_at);
	}
}

void synced_catch_up(struct workspace *workspace)
{
	if (!workspace->views || !workspace->views->is_synced || !workspace->refresh)
		return;
	each_view(view, workspace)
	{
		/* A guest that is at work must be pulled from first, which the next round does. */
		if (view->follows &&
		    !(workspace->boundary->needs_sync && workspace->context->processes))
			follow(view, LOCK_TIMEOUT_MS);
		if (view->dirty_since && !workspace->context->processes)
			view->apply_at = (view->dirty_since = steady_clock_ms()) + QUIET_MS;
	}
}

void synced_apply(struct workspace *workspace, const struct refresh_report *report)
{
	bool is_idle = !workspace->context->processes;
	each_view(view, workspace)
	{
		if (!view->applies || context_is_over(workspace->context))
			continue;
		if (view->view_tracker)
			drain_view(view, 0);
		if (view->dirty_since || view->has_conflicts)
			apply(view, is_idle ? WHEN_IDLE : WHEN_COMMAND_ENDS, report);
	}
}
