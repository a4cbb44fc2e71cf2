/*
 * What appears in the host's folders while nothing runs inside is the operator's, and is guarded
 * before the next request. What appears at any other time is the workload's, and is swept.
 */
#include "workspace/refresh.h"

#include "base/text.h"
#include "sandbox/recover.h"
#include "workspace/environment.h"
#include "workspace/refresh_state.h"

enum {
	ATTEMPTS = 3, /* a folder can move under a walk */
	MOST_NOTICES = 1000
};

static bool add_once(json_t *set, const char *text)
{
	return !json_object_get(set, text) &&
	       json_object_set_new_nocheck(set, text, json_null()) == 0;
}

static void tell(struct refresh *refresh, const char *notice)
{
	if (json_object_size(refresh->notices) < MOST_NOTICES)
		add_once(refresh->notices, notice);
	if (json_object_size(refresh->told) < MOST_NOTICES && add_once(refresh->told, notice))
		vec_push(&refresh->untold, &refresh->untold_notices,
			 arena_strdup(&refresh->untold, notice));
}

static void hand_over_news(struct refresh *refresh, struct arena *arena,
			   struct refresh_report *report)
{
	struct sweep_report news = { 0 };
	if (!report || report->defers_news)
		return;
	vec_each(path, &refresh->untold_held) {
		vec_push(arena, &report->held, arena_strdup(arena, *path));
		vec_push(arena, &news.held, *path);
	}
	vec_each(notice, &refresh->untold_notices)
		vec_push(arena, &news.notices, arena_strdup(arena, *notice));
	describe_sweep(arena, refresh->sandbox->run.id, &news, &report->notices);
	arena_free(&refresh->untold);
	refresh->untold_held = refresh->untold_notices = (string_list){ 0 };
}

/* A tracker that fails says that its folder changed, so only the list of changes suffers. */
static void handle_trackers(struct refresh *refresh, bool host_folders_only)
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
	struct sandbox *sandbox = refresh->sandbox;
	auto_arena struct arena arena = { 0 };
	struct sweep_report report = { 0 };
	/* A sweep uses up its watch: it closes the descriptors, and may add to the awaited paths.
	 */
	struct sweep_plan sweep_plan = sandbox->plan.sweep;
	memset(&sweep_plan.root_fds, 0, sizeof sweep_plan.root_fds);
	sweep_plan.awaited = (string_list){ 0 };
	vec_each(path, &sandbox->plan.sweep.awaited)
		vec_push(&arena, &sweep_plan.awaited, *path);
	vec_each(fd, &sandbox->plan.sweep.root_fds) {
		int copy = fcntl(*fd, F_DUPFD_CLOEXEC, 0);
		if (copy < 0) {
			sweep_plan_close(&sweep_plan);
			return fail_errno(err,
					  "cannot check for files that the host could execute");
		}
		vec_push(&arena, &sweep_plan.root_fds, copy);
	}
	int status = sweep(&arena, &sweep_plan, &sandbox->run, NULL, &report, err);
	vec_each(notice, &report.notices)
		tell(refresh, *notice);
	/* The trackers must see the files go before they are listed as held. */
	if (report.held.len)
		handle_trackers(refresh, true);
	vec_each(path, &report.held) {
		if (add_once(refresh->held, *path))
			vec_push(sandbox->arena, &sandbox->result.held,
				 arena_strdup(sandbox->arena, *path));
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
	struct sandbox *sandbox = refresh->sandbox;
	if (!sandbox->runtime->freeze || !sandbox->plan.sweep.roots.len ||
	    sandbox->boundary.is_frozen == on)
		return 0;
	return sandbox->runtime->freeze(&sandbox->boundary, on, err);
}

static int note_idleness(struct refresh *refresh, bool is_idle, struct error *err)
{
	struct sandbox *sandbox = refresh->sandbox;
	if (is_idle != refresh->is_idle && sandbox->plan.sweep.roots.len &&
	    live_note(&sandbox->run, json_pack("{sb}", "idle", is_idle), err) < 0)
		return -1;
	refresh->is_idle = is_idle;
	return freeze(refresh, is_idle, err);
}

/* A running process can dodge a sweep, so one more is owed until there is none. */
static int settle(struct refresh *refresh, bool is_idle, struct error *err)
{
	if (is_idle && freeze(refresh, true, err) < 0)
		return -1;
	handle_trackers(refresh, false);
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
		    !list_has(&refresh->sandbox->plan.notices, *notice))
			tell(refresh, *notice);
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
	struct sandbox *sandbox = refresh->sandbox;
	const struct policy *policy = sandbox->spec->policy;
	if (policy->workspace.mode != WORKSPACE_DIRECT)
		vec_push(sandbox->arena, &refresh->folders,
			 (struct refreshed_folder){ refresh, policy->workspace.at,
						    .is_workspace = true, .write = true });
	vec_each(root, &sandbox->plan.sweep.rules.roots)
		if (is_refreshed(sandbox, root))
			vec_push(sandbox->arena, &refresh->folders,
				 (struct refreshed_folder){ refresh, root->at, root->path,
							    .is_workspace = root->is_workspace,
							    .write = root->write });
}

static int track(struct sandbox *sandbox, struct refreshed_folder *folder, struct error *err)
{
	bool is_empty = !folder->host_path && staging_folder(sandbox) < 0;
	struct tracker_settings settings = { folder, folder->is_workspace ? unreported_note : NULL,
					     may_open, .stays_on_device = is_empty };
	int top = folder->host_path ? open(folder->host_path, O_PATH | O_DIRECTORY | O_CLOEXEC)
		  : is_empty ? open_beneath(sandbox->root, folder->at + 1, O_PATH | O_DIRECTORY)
			     : fcntl(staging_folder(sandbox), F_DUPFD_CLOEXEC, 0);
	folder->tracker = tracker_open(top, &settings, err);
	return folder->tracker ? 0
			       : fail_within(err, "cannot follow the changes in %s", folder->at);
}

int refresh_begin(struct sandbox *sandbox, struct error *err)
{
	struct refresh *refresh = sandbox->refresh = arena_alloc(sandbox->arena, sizeof *refresh);
	*refresh = (struct refresh){
		.sandbox = sandbox,
		.reguard = { &sandbox->boundary.process, &sandbox->view, sandbox->plan.identity,
			     sandbox->root, sandbox->boundary.landlock, .store = -1 },
		.unreported = must_have(json_object()),
		.held = must_have(json_object()),
		.notices = must_have(json_object()),
		.told = must_have(json_object()),
		.launch_excludes = sandbox->plan.git_excludes,
	};
	if (note_idleness(refresh, true, err) < 0)
		return -1;
	choose_folders(refresh);
	vec_each(folder, &refresh->folders) {
		if (track(sandbox, folder, err) < 0)
			return -1;
		/* No tracker saw what has changed since the launch's own scan. */
		refresh->is_plan_dirty_idle |= folder->host_path != NULL;
	}
	if (!refresh->is_plan_dirty_idle)
		return 0;
	if (reguard_open(&refresh->reguard, err) < 0 || guard_anew(refresh, err) < 0)
		return -1;
	/* Commands must be told of git's excludes even if the first secret is yet to come. */
	environment_for_command(sandbox->arena, &sandbox->plan, sandbox->run.id, &sandbox->spawn);
	return 0;
}

int refresh_before(struct sandbox *sandbox, bool was_idle, struct arena *arena,
		   struct refresh_report *report, struct error *err)
{
	struct refresh *refresh = sandbox->refresh;
	if (was_idle && refresh->is_idle) {
		refresh->is_muted = true;
		handle_trackers(refresh, true);
		refresh->is_muted = false;
	} else if (note_idleness(refresh, false, err) < 0 || settle(refresh, was_idle, err) < 0) {
		return -1;
	}
	int status = guard_anew(refresh, err);
	hand_over_news(refresh, arena, report);
	return status < 0 ? -1 : note_idleness(refresh, false, err);
}

int refresh_after(struct sandbox *sandbox, bool is_idle, struct arena *arena,
		  struct refresh_report *report, struct error *err)
{
	struct refresh *refresh = sandbox->refresh;
	/* If no request got past refresh_before, all that is new is the operator's. */
	int status = refresh->is_idle && is_idle ? 0 : settle(refresh, is_idle, err);
	hand_over_news(refresh, arena, report);
	if (report)
		note_own_secrets(refresh);
	if (report && !refresh->has_gaps)
		report->changes = unreported_take(refresh);
	return status;
}

void refresh_finish(struct sandbox *sandbox)
{
	struct refresh *refresh = sandbox->refresh;
	const char *notice;
	json_t *unused;
	if (!refresh)
		return;
	json_object_foreach(refresh->notices, notice, unused)
		vec_push(sandbox->arena, &sandbox->plan.notices,
			 arena_strdup(sandbox->arena, notice));
	if (!refresh->is_idle)
		return;
	/* The last request has been swept, and what came after it is the operator's. */
	sweep_plan_close(&sandbox->plan.sweep);
	sandbox->plan.sweep.roots.len = sandbox->plan.sweep.hidden.len = 0;
	sandbox->plan.changes = NULL;
}

void refresh_close(struct sandbox *sandbox)
{
	struct refresh *refresh = sandbox->refresh;
	if (!refresh)
		return;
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
	sandbox->refresh = NULL;
}
