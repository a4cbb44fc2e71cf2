#include <limits.h>

#include "base/path.h"
#include "base/text.h"
#include "runtime/guest.h"
#include "workspace/lasting.h"
#include "workspace/private/private.h"
#include "workspace/refresh.h"

enum {
	BUSY_PERIOD_MS = 100
};

static int open_host_folder(const struct workspace *workspace)
{
	return open(workspace->plan.sweep.rules.roots.at[0].path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static int open_in_sandbox(const struct workspace *workspace)
{
	return open_beneath(workspace->inside.root, workspace->plan.policy->workspace.at + 1,
			    O_PATH | O_DIRECTORY);
}

static const struct workspace_ops *const modes[] = {
	[WORKSPACE_DIRECT] =
		&(const struct workspace_ops){ .is_shared = true, .open_top = open_host_folder },
	[WORKSPACE_STAGED] =
		&(const struct workspace_ops){ .stores_changes = true, .open_top = views_open_top },
	[WORKSPACE_SYNCED] = &(const struct workspace_ops){ .open_top = views_open_top },
	[WORKSPACE_EMPTY] =
		&(const struct workspace_ops){ .is_scratch = true, .open_top = open_in_sandbox },
};

void workspace_init(struct workspace *workspace, struct context *context, struct boundary *boundary,
		    const struct workspace_options *options)
{
	*workspace = (struct workspace){
		.context = context,
		.mode = modes[context->policy->workspace.mode],
		.options = *options,
		.plan = { .policy = context->policy,
			  .state_path = context->store->path,
			  .wants_listings = true },
		.boundary = boundary,
		.inside = { .shares = &workspace->view.shares, .root = -1 },
		.root_growth.tree = -1,
		.home_growth.tree = -1,
		.home = NO_SLOT,
		.cache = NO_SLOT,
	};
	if (options->capture_size && workspace->mode->is_shared)
		workspace->plan.changes = &workspace->changes;
}

int workspace_begin(struct workspace *workspace, struct error *err)
{
	if (views_begin(workspace, err) < 0)
		return -1;
	return live_note(&workspace->context->run,
			 json_pack("{so}", "watch", sweep_plan_to_json(&workspace->plan.sweep)),
			 err);
}

static int begin_root_growth(struct workspace *workspace, struct error *err)
{
	const struct context *context = workspace->context;
	const struct jailed *jail = &workspace->boundary->inner;
	workspace->root_growth.tree =
		open_beneath(context->run.dir, OWN_ROOT_FOLDER, O_RDONLY | O_DIRECTORY);
	return growth_begin_for_jail(&workspace->root_growth, jail->pid, &jail->pidfd,
				     context->policy->limits.disk.value, err);
}

int workspace_bound_cache(struct workspace *workspace, const struct share *cache, uint64_t most,
			  struct error *err)
{
	struct growth *growth = &workspace->root_growth;
	*growth = (struct growth){ open(cache->source, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
				   cache->at, .owner = &workspace->boundary->process.pidfd,
				   .since = wall_clock_ms() * 1000000 };
	growth_begin(growth, 0, 0, most);
	return growth->tree < 0 ? fail_errno(err, "cannot hold the build to limits.disk") : 0;
}

static void check_folder(struct workspace *workspace, struct growth *growth, const char *limit,
			 bool is_forced)
{
	struct error err;
	const struct boundary *boundary = workspace->boundary;
	pid_t init = boundary->has_own_root ? boundary->inner.pid : boundary->process.pid;
	if (growth->tree < 0 || !init)
		return;
	growth->rest_until = is_forced ? 0 : growth->rest_until;
	int over = growth_check(growth, init, steady_clock_ms(), &err);
	if (over > 0)
		context_hit_limit(workspace->context, limit);
	if (over < 0)
		context_conclude(workspace->context, OUTCOME_ERROR, err.text);
}

static void check_growth(struct workspace *workspace, bool is_forced)
{
	views_check_growth(workspace, is_forced);
	check_folder(workspace, &workspace->root_growth, workspace->cache.path ? "cache" : "disk",
		     is_forced);
	check_folder(workspace, &workspace->home_growth, "home", is_forced);
}

int workspace_attach(struct workspace *workspace, bool takes_requests, struct error *err)
{
	if (workspace->boundary->has_own_root && begin_root_growth(workspace, err) < 0)
		return -1;
	if (workspace->boundary->needs_sync && sync_attach(workspace, err) < 0)
		return -1;
	if (views_take_over(workspace, err) < 0 || synced_attach(workspace, err) < 0)
		return -1;
	return takes_requests ? refresh_begin(workspace, err) : 0;
}

int workspace_look_inside(struct workspace *workspace)
{
	if (workspace->inside.root < 0)
		workspace->inside.root = open_root_of(workspace->boundary->process.pid);
	return workspace->inside.root < 0 ? -1 : 0;
}

void workspace_catch_up(struct workspace *workspace)
{
	synced_catch_up(workspace);
}

json_t *workspace_describe_views(const struct workspace *workspace)
{
	json_t *list = json_array();
	each_view(view, workspace)
		json_push(list, json_pack("{sossso}", "path", json_text(view->root->path), "kind",
					  view->stage.is_layer ? "overlay" : "copy", "no_overlay",
					  json_text(view->no_overlay)));
	return list;
}

int workspace_prepare(struct workspace *workspace, const struct refresh_report *report,
		      struct error *err)
{
	workspace->sync.is_settled = false;
	return !workspace->refresh ? 0
				   : refresh_before(workspace->refresh,
						    !workspace->context->processes, report, err);
}

static int take_in_changes(struct workspace *workspace, bool is_idle,
			   const struct refresh_report *report, struct error *err)
{
	/* A shell beside the one command of a `run` is swept with that command. */
	if (!workspace->refresh)
		return 0;
	int status = refresh_after(workspace->refresh, is_idle, report, err);
	if (!report)
		return status;
	json_auto_t *changes = refresh_take_changes(workspace->refresh);
	tally_add(&workspace->untold, changes);
	if (!workspace->mode->stores_changes)
		tally_add(&workspace->all_changes, changes);
	return status;
}

static void pull_for_update(void *user)
{
	struct workspace_update *update = user;
	struct workspace *workspace = update->workspace;
	workspace->context->processes -= update->ended;
	update->is_whole =
		!workspace->boundary->needs_sync || sync_pull(workspace, update->outlasts_stop);
	if (update->is_whole)
		synced_apply(workspace, update->report);
}

static void end_update(void *user)
{
	struct workspace_update *update = user;
	struct workspace *workspace = update->workspace;
	bool is_idle = !workspace->context->processes;
	struct error err;
	if (take_in_changes(workspace, is_idle && update->is_whole, update->report, &err) < 0)
		context_conclude(workspace->context, OUTCOME_ERROR, err.text);
	if (!update->is_whole)
		tally_add(&workspace->untold, NULL);
	/* An idle sandbox is not polled, so what was written since the last check counts now. */
	check_growth(workspace, is_idle);
	if (update->done)
		update->done(update->user);
}

void workspace_update(struct workspace *workspace, struct workspace_update *update)
{
	update->workspace = workspace;
	update->outlasts_stop = !context_is_over(workspace->context);
	update->coroutine =
		(struct coroutine){ .work = pull_for_update, .done = end_update, .user = update };
	coroutine_start(&workspace->scheduler, &update->coroutine);
}

/* Whether anything can be writing to a copy. */
static bool is_polled(const struct workspace *workspace)
{
	const struct context *context = workspace->context;
	return ((workspace->views && workspace->views->all.len) ||
		workspace->root_growth.tree >= 0 || workspace->home_growth.tree >= 0) &&
	       (workspace_is_busy(workspace) ||
		(context->processes && context->phase < PHASE_ENDING));
}

void workspace_tick(struct workspace *workspace, struct loop *loop)
{
	if (is_polled(workspace))
		check_growth(workspace, false);
	sync_tick(workspace, loop);
	synced_tick(workspace, loop);
}

void workspace_watch(struct workspace *workspace, struct loop *loop)
{
	if (workspace->sync.reader.channel)
		reader_watch(&workspace->sync.reader, loop, true);
	synced_watch(workspace, loop);
	if (workspace_is_busy(workspace))
		loop_wake_in(loop, BUSY_PERIOD_MS);
	if (is_polled(workspace))
		loop_wake_at(loop,
			     workspace->views ? workspace->check_at : loop->now + GROWTH_PERIOD_MS);
}

void workspace_fetch_last(struct workspace *workspace)
{
	if (workspace->boundary->needs_sync && workspace->context->may_have_run &&
	    workspace->context->phase == PHASE_ENDING)
		sync_pull_last(workspace);
}

void workspace_give_up(struct workspace *workspace)
{
	workspace->sync.interrupts = UINT_MAX;
	scheduler_resume(&workspace->scheduler);
}

void workspace_release(struct workspace *workspace)
{
	views_release(workspace);
}

int workspace_sweep(struct workspace *workspace, struct error *err)
{
	struct context *context = workspace->context;
	struct arena *arena = context->arena;
	struct result *result = &context->result;
	struct plan *plan = &workspace->plan;
	struct sweep_report report = { 0 };
	bool was_launched = context->phase == PHASE_ENDING;
	/* A process that was killed at the end may have changed more than the trackers have seen.
	 */
	if (was_launched && workspace->refresh && !workspace->mode->stores_changes &&
	    !context->processes) {
		take_in_changes(workspace, true, &(struct refresh_report){ arena }, err);
		result->changes = workspace_all_changes(workspace);
	}
	if (workspace->refresh)
		refresh_finish(workspace->refresh);
	int status = context->may_have_run ? sweep(arena, &plan->sweep, &context->run,
						   plan->changes, &report, err)
					   : 0;
	if (was_launched && status == 0 && plan->changes && !result->changes)
		result->changes = changes_to_json(arena, plan->changes);
	vec_extend(arena, &result->held, &report.held);
	vec_extend(arena, &result->notices, &plan->notices);
	vec_extend(arena, &result->notices, &report.notices);
	describe_sweep(arena, context->run.id, &report, &context->notices);
	return status;
}

int workspace_finish(struct workspace *workspace, struct error *err)
{
	lasting_finish(workspace);
	return views_finish(workspace, err);
}

void workspace_close(struct workspace *workspace)
{
	if (workspace->refresh)
		refresh_close(workspace->refresh);
	views_close(workspace);
	sweep_plan_close(&workspace->plan.sweep);
	scheduler_close(&workspace->scheduler);
	tally_clear(&workspace->untold);
	tally_clear(&workspace->all_changes);
	json_decref(workspace->sync.looked_at);
	lasting_finish(workspace);
	close_fd(&workspace->root_growth.tree);
	close_fd(&workspace->home_growth.tree);
	close_fd(&workspace->inside.root);
}

uint64_t workspace_first_size(const struct workspace *workspace)
{
	return views_first_size(workspace);
}

bool workspace_has_filled_disk(struct workspace *workspace)
{
	return views_have_filled_disk(workspace);
}

json_t *workspace_take_changes(struct workspace *workspace)
{
	json_t *changes = tally_to_json(&workspace->untold);
	tally_clear(&workspace->untold);
	return changes;
}

json_t *workspace_all_changes(const struct workspace *workspace)
{
	return tally_to_json(&workspace->all_changes);
}
