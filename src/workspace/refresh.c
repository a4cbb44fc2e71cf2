/*
 * What appears in the host's folders while nothing runs inside is the operator's, and is guarded
 * before the next request. What appears at any other time is the workload's, and is swept.
 */
#include "workspace/refresh.h"

#include "base/text.h"

enum {
	ATTEMPTS = 3, /* a folder can move under a walk */
	MOST_NOTICES = 1000
};

static void add_notice(struct refresh *refresh, const char *notice)
{
	if (json_object_size(refresh->notices) < MOST_NOTICES)
		json_add_once(refresh->notices, notice);
	if (json_object_size(refresh->told) < MOST_NOTICES && json_add_once(refresh->told, notice))
		vec_push(&refresh->untold, &refresh->untold_notices,
			 arena_strdup(&refresh->untold, notice));
}

static void hand_over_news(struct refresh *refresh, const struct refresh_report *report)
{
	struct sweep_report news = { 0 };
	if (!report || !report->held)
		return;
	struct arena *arena = report->arena;
	vec_each(path, &refresh->untold_held) {
		vec_push(arena, report->held, arena_strdup(arena, *path));
		vec_push(arena, &news.held, *path);
	}
	vec_each(notice, &refresh->untold_notices)
		vec_push(arena, &news.notices, arena_strdup(arena, *notice));
	describe_sweep(arena, refresh->workspace->context->run.id, &news, report->notices);
	arena_free(&refresh->untold);
	refresh->untold_held = (string_list){ 0 };
	refresh->untold_notices = (string_list){ 0 };
}

/* A tracker that fails marks its folder dirty, so only the list of changes suffers. */
static void poll_trackers(struct refresh *refresh, bool host_folders_only)
{
	vec_each(folder, &refresh->folders) {
		struct error err;
		bool is_dirty = false;
		if (host_folders_only && !folder->host_path)
			continue;
		int status = tracker_update(folder->tracker, &is_dirty, &err);
		if (folder->is_workspace)
			refresh->has_gaps = status < 0;
		if (!is_dirty || !folder->host_path)
			continue;
		refresh->is_plan_dirty = refresh->is_plan_dirty_idle = true;
		if (!refresh->is_idle)
			refresh->is_sweep_dirty = refresh->is_sweep_dirty_idle = true;
	}
}

static int sweep_once(struct refresh *refresh, struct error *err)
{
	struct workspace *workspace = refresh->workspace;
	auto_arena struct arena arena = { 0 };
	struct sweep_report report = { 0 };
	/* A sweep uses up its plan: it closes the descriptors, and may add to the awaited paths.
	 */
	struct sweep_plan sweep_plan = workspace->plan.sweep;
	memset(&sweep_plan.root_fds, 0, sizeof sweep_plan.root_fds);
	sweep_plan.awaited = (string_list){ 0 };
	vec_extend(&arena, &sweep_plan.awaited, &workspace->plan.sweep.awaited);
	vec_each(fd, &workspace->plan.sweep.root_fds) {
		int copy = fcntl(*fd, F_DUPFD_CLOEXEC, 0);
		if (copy < 0) {
			sweep_plan_close(&sweep_plan);
			return fail_errno(err,
					  "cannot check for files that the host could execute");
		}
		vec_push(&arena, &sweep_plan.root_fds, copy);
	}
	int status = sweep(&arena, &sweep_plan, &workspace->context->run, NULL, &report, err);
	vec_each(notice, &report.notices)
		add_notice(refresh, *notice);
	/* The trackers must see the files go before they are listed as held. */
	if (report.held.len)
		poll_trackers(refresh, true);
	vec_each(path, &report.held) {
		if (json_add_once(refresh->held, *path))
			vec_push(workspace->context->arena, &workspace->context->result.held,
				 arena_strdup(workspace->context->arena, *path));
		vec_push(&refresh->untold, &refresh->untold_held,
			 arena_strdup(&refresh->untold, *path));
		if (**path != '/')
			unreported_note_held(refresh, *path);
	}
	return status;
}

/* What appears in an idle sandbox is taken for the operator's, so idleness must be more than a
 * claim. */
static int freeze(struct refresh *refresh, bool on, struct error *err)
{
	struct workspace *workspace = refresh->workspace;
	if (!workspace->runtime->freeze || !workspace->plan.sweep.roots.len ||
	    workspace->boundary->is_frozen == on)
		return 0;
	return workspace->runtime->freeze(workspace->boundary, on, err);
}

static int note_idleness(struct refresh *refresh, bool is_idle, struct error *err)
{
	struct workspace *workspace = refresh->workspace;
	if (is_idle != refresh->is_idle && workspace->plan.sweep.roots.len &&
	    live_note(&workspace->context->run, json_pack("{sb}", "idle", is_idle), err) < 0)
		return -1;
	refresh->is_idle = is_idle;
	return freeze(refresh, is_idle, err);
}

/* A running process can dodge a sweep, so one more is owed until there is none. */
static int settle(struct refresh *refresh, bool is_idle, struct error *err)
{
	if (is_idle && freeze(refresh, true, err) < 0)
		return -1;
	poll_trackers(refresh, false);
	if (is_idle ? refresh->is_sweep_dirty_idle : refresh->is_sweep_dirty) {
		int status = -1;
		refresh->is_sweep_dirty = false;
		for (int attempt = 0; status < 0 && attempt < ATTEMPTS; attempt++)
			status = sweep_once(refresh, err);
		if (status < 0)
			return -1;
	}
	if (is_idle)
		refresh->is_sweep_dirty = refresh->is_sweep_dirty_idle = false;
	return note_idleness(refresh, is_idle, err);
}

static int guard_anew(struct refresh *refresh, struct error *err)
{
	bool is_idle = refresh->is_idle;
	int status = -1;
	if (!(is_idle ? refresh->is_plan_dirty_idle : refresh->is_plan_dirty))
		return 0;
	for (int attempt = 0; status < 0 && attempt < ATTEMPTS; attempt++)
		status = renew_plan(refresh, is_idle, err);
	if (status < 0)
		return fail_within(err, "cannot guard the files as they are now");
	refresh->is_plan_dirty = false;
	refresh->is_plan_dirty_idle = !is_idle;
	vec_each(notice, &(is_idle ? refresh->adopted : refresh->newest)->plan.notices)
		if (!json_object_get(refresh->notices, *notice) &&
		    !list_has(&refresh->workspace->plan.notices, *notice))
			add_notice(refresh, *notice);
	return 0;
}

static bool may_open(void *user, const char *path)
{
	const struct refreshed_folder *folder = user;
	return !folder->host_path ||
	       (folder->write && !is_hidden_in(folder->refresh, folder->at, path));
}

static void choose_folders(struct refresh *refresh)
{
	struct workspace *workspace = refresh->workspace;
	const struct policy *policy = workspace->context->policy;
	if (policy_has_view(policy) || policy_has_blank_workspace(policy))
		vec_push(workspace->context->arena, &refresh->folders,
			 (struct refreshed_folder){ refresh, policy->workspace.at,
						    .is_workspace = true, .write = true });
	vec_each(root, &workspace->plan.sweep.rules.roots)
		if (is_refreshed(workspace, root))
			vec_push(workspace->context->arena, &refresh->folders,
				 (struct refreshed_folder){ refresh, root->at, root->path,
							    .is_workspace = root->is_workspace,
							    .write = root->write });
}

static int track(struct workspace *workspace, struct refreshed_folder *folder, struct error *err)
{
	struct tracker_settings settings = {
		.user = folder,
		.report = folder->is_workspace ? unreported_note : NULL,
		.may_open = may_open,
		.stays_on_device = folder->is_workspace && workspace->mode->is_scratch
	};
	int top = folder->is_workspace ? workspace->mode->open_top(workspace)
				       : open(folder->host_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	folder->tracker = tracker_open(top, &settings, err);
	return folder->tracker ? 0
			       : fail_within(err, "cannot follow the changes in %s", folder->at);
}

int refresh_begin(struct workspace *workspace, struct error *err)
{
	struct refresh *refresh = workspace->refresh =
		arena_alloc(workspace->context->arena, sizeof *refresh);
	*refresh = (struct refresh){
		.workspace = workspace,
		.reguard = { &workspace->boundary->process, &workspace->view,
			     workspace->plan.identity, workspace->inside.root,
			     workspace->boundary->landlock, .store = -1 },
		.unreported = must_have(json_object()),
		.held = must_have(json_object()),
		.notices = must_have(json_object()),
		.told = must_have(json_object()),
		.launch_excludes = workspace->plan.git_excludes,
	};
	if (note_idleness(refresh, true, err) < 0)
		return -1;
	choose_folders(refresh);
	vec_each(folder, &refresh->folders) {
		if (track(workspace, folder, err) < 0)
			return -1;
		/* No tracker saw what has changed since the launch's own scan. */
		refresh->is_plan_dirty_idle |= folder->host_path != NULL;
	}
	if (!refresh->is_plan_dirty_idle)
		return 0;
	return reguard_open(&refresh->reguard, err) < 0 ? -1 : guard_anew(refresh, err);
}

int refresh_before(struct refresh *refresh, bool was_idle, const struct refresh_report *report,
		   struct error *err)
{
	if (was_idle && refresh->is_idle) {
		refresh->is_muted = true;
		poll_trackers(refresh, true);
		refresh->is_muted = false;
	} else if (note_idleness(refresh, false, err) < 0 || settle(refresh, was_idle, err) < 0) {
		return -1;
	}
	int status = guard_anew(refresh, err);
	hand_over_news(refresh, report);
	return status < 0 ? -1 : note_idleness(refresh, false, err);
}

int refresh_after(struct refresh *refresh, bool is_idle, const struct refresh_report *report,
		  struct error *err)
{
	/* If no request got past refresh_before, all that is new is the operator's. */
	int status = refresh->is_idle && is_idle ? 0 : settle(refresh, is_idle, err);
	hand_over_news(refresh, report);
	return status;
}

void refresh_pass_over(struct refresh *refresh, string_list *paths)
{
	struct error err;
	bool is_dirty = false;
	vec_sort(paths, compare_folded);
	refresh->passed_over = paths;
	refresh->has_gaps = tracker_update(refresh->folders.at[0].tracker, &is_dirty, &err) < 0;
	refresh->passed_over = NULL;
}

void refresh_finish(struct refresh *refresh)
{
	struct workspace *workspace = refresh->workspace;
	json_each_member(notice, unused, refresh->notices)
		vec_push(workspace->context->arena, &workspace->plan.notices,
			 arena_strdup(workspace->context->arena, notice));
	if (!refresh->is_idle)
		return;
	/* The last request has been swept, and what came after it is the operator's. */
	sweep_plan_close(&workspace->plan.sweep);
	workspace->plan.sweep.roots.len = workspace->plan.sweep.hidden.len = 0;
	workspace->plan.changes = NULL;
}

void refresh_close(struct refresh *refresh)
{
	vec_each(folder, &refresh->folders)
		tracker_close(folder->tracker);
	reguard_close(&refresh->reguard);
	later_plan_free(refresh->adopted);
	later_plan_free(refresh->newest);
	arena_free(&refresh->untold);
	json_decref(refresh->unreported);
	json_decref(refresh->held);
	json_decref(refresh->notices);
	json_decref(refresh->told);
	json_decref(refresh->saved_sweep_plan);
}
