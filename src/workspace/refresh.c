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

static void tell(struct tending *tending, const char *notice)
{
	if (json_object_size(tending->notices) < MOST_NOTICES)
		add_once(tending->notices, notice);
	if (json_object_size(tending->told) < MOST_NOTICES && add_once(tending->told, notice))
		vec_push(&tending->untold, &tending->untold_notices,
			 arena_strdup(&tending->untold, notice));
}

static void hand_over_news(struct tending *tending, struct arena *arena,
			   struct aftermath *aftermath)
{
	struct sweep_report news = { 0 };
	if (!aftermath || aftermath->defers_news)
		return;
	vec_each(path, &tending->untold_held) {
		vec_push(arena, &aftermath->held, arena_strdup(arena, *path));
		vec_push(arena, &news.held, *path);
	}
	vec_each(notice, &tending->untold_notices)
		vec_push(arena, &news.notices, arena_strdup(arena, *notice));
	describe_sweep(arena, tending->sandbox->run.id, &news, &aftermath->notices);
	arena_free(&tending->untold);
	tending->untold_held = tending->untold_notices = (string_list){ 0 };
}

/* A tracker that fails says that its folder stirred, so only the list of changes suffers. */
static void hear_trackers(struct tending *tending, bool host_folders_only)
{
	vec_each(folder, &tending->folders) {
		struct error err;
		bool stirred = false;
		if (host_folders_only && !folder->host_path)
			continue;
		int status = tracker_update(folder->tracker, &stirred, &err);
		if (folder->is_workspace)
			tending->has_gaps = status < 0;
		if (!stirred || !folder->host_path)
			continue;
		tending->owes_plan = tending->owes_firm_plan = true;
		if (!tending->is_idle)
			tending->owes_sweep = tending->owes_firm_sweep = true;
	}
}

static int sweep_once(struct tending *tending, struct error *err)
{
	struct sandbox *sandbox = tending->sandbox;
	auto_arena struct arena arena = { 0 };
	struct sweep_report report = { 0 };
	/* A sweep uses up its watch: it closes the descriptors, and may add to the awaited paths.
	 */
	struct watch watch = sandbox->plan.watch;
	memset(&watch.root_fds, 0, sizeof watch.root_fds);
	watch.awaited = (string_list){ 0 };
	vec_each(path, &sandbox->plan.watch.awaited)
		vec_push(&arena, &watch.awaited, *path);
	vec_each(fd, &sandbox->plan.watch.root_fds) {
		int copy = fcntl(*fd, F_DUPFD_CLOEXEC, 0);
		if (copy < 0) {
			watch_close(&watch);
			return fail_errno(err,
					  "cannot check for files that the host could execute");
		}
		vec_push(&arena, &watch.root_fds, copy);
	}
	int status = sweep(&arena, &watch, &sandbox->run, NULL, &report, err);
	vec_each(notice, &report.notices)
		tell(tending, *notice);
	/* The trackers must see the files go before they are listed as held. */
	if (report.held.len)
		hear_trackers(tending, true);
	vec_each(path, &report.held) {
		if (add_once(tending->held, *path))
			vec_push(sandbox->arena, &sandbox->result.held,
				 arena_strdup(sandbox->arena, *path));
		vec_push(&tending->untold, &tending->untold_held,
			 arena_strdup(&tending->untold, *path));
		if (**path != '/')
			unreported_note_held(tending, *path);
	}
	return status;
}

/* What appears in an idle sandbox is taken for the operator's, so idleness must be more than a
 * claim. */
static int hold_still(struct tending *tending, bool on, struct error *err)
{
	struct sandbox *sandbox = tending->sandbox;
	if (!sandbox->runtime->hold_still || !sandbox->plan.watch.roots.len ||
	    sandbox->boundary.is_still == on)
		return 0;
	return sandbox->runtime->hold_still(&sandbox->boundary, on, err);
}

static int note_idleness(struct tending *tending, bool is_idle, struct error *err)
{
	struct sandbox *sandbox = tending->sandbox;
	if (is_idle != tending->is_idle && sandbox->plan.watch.roots.len &&
	    live_note(&sandbox->run, json_pack("{sb}", "idle", is_idle), err) < 0)
		return -1;
	tending->is_idle = is_idle;
	return hold_still(tending, is_idle, err);
}

/* A running process can dodge a sweep, so one more is owed until there is none. */
static int settle(struct tending *tending, bool is_idle, struct error *err)
{
	if (is_idle && hold_still(tending, true, err) < 0)
		return -1;
	hear_trackers(tending, false);
	if (is_idle ? tending->owes_firm_sweep : tending->owes_sweep) {
		int status = -1;
		tending->owes_sweep = false;
		for (int attempt = 0; status < 0 && attempt < ATTEMPTS; attempt++)
			status = sweep_once(tending, err);
		if (status < 0)
			return -1;
	}
	if (is_idle)
		tending->owes_sweep = tending->owes_firm_sweep = false;
	return note_idleness(tending, is_idle, err);
}

static int guard_anew(struct tending *tending, struct error *err)
{
	bool is_idle = tending->is_idle;
	int status = -1;
	if (!(is_idle ? tending->owes_firm_plan : tending->owes_plan))
		return 0;
	for (int attempt = 0; status < 0 && attempt < ATTEMPTS; attempt++)
		status = renew_plan(tending, is_idle, err);
	if (status < 0)
		return fail_within(err, "cannot guard the files as they are now");
	tending->owes_plan = false;
	tending->owes_firm_plan = !is_idle;
	vec_each(notice, &(is_idle ? tending->adopted : tending->newest)->plan.notices)
		if (!json_object_get(tending->notices, *notice) &&
		    !list_has(&tending->sandbox->plan.notices, *notice))
			tell(tending, *notice);
	return 0;
}

static bool may_open(void *user, const char *path)
{
	const struct tended_folder *folder = user;
	return !folder->host_path ||
	       (folder->write && !is_hidden_in(folder->tending, folder->at, path));
}

static void choose_folders(struct tending *tending)
{
	struct sandbox *sandbox = tending->sandbox;
	const struct policy *policy = sandbox->request->policy;
	if (policy->workspace.mode != WORKSPACE_DIRECT)
		vec_push(sandbox->arena, &tending->folders,
			 (struct tended_folder){ tending, policy->workspace.at,
						 .is_workspace = true, .write = true });
	vec_each(root, &sandbox->plan.watch.rules.roots)
		if (is_tended(sandbox, root))
			vec_push(sandbox->arena, &tending->folders,
				 (struct tended_folder){ tending, root->at, root->path,
							 .is_workspace = root->is_workspace,
							 .write = root->write });
}

static int track(struct sandbox *sandbox, struct tended_folder *folder, struct error *err)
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

int tending_begin(struct sandbox *sandbox, struct error *err)
{
	struct tending *tending = sandbox->tending = arena_alloc(sandbox->arena, sizeof *tending);
	*tending = (struct tending){
		.sandbox = sandbox,
		.reguard = { &sandbox->boundary.process, &sandbox->view, sandbox->plan.identity,
			     sandbox->root, sandbox->boundary.landlock, .store = -1 },
		.unreported = must_have(json_object()),
		.held = must_have(json_object()),
		.notices = must_have(json_object()),
		.told = must_have(json_object()),
		.launch_excludes = sandbox->plan.git_excludes,
	};
	if (note_idleness(tending, true, err) < 0)
		return -1;
	choose_folders(tending);
	vec_each(folder, &tending->folders) {
		if (track(sandbox, folder, err) < 0)
			return -1;
		/* No tracker saw what has changed since the launch's own scan. */
		tending->owes_firm_plan |= folder->host_path != NULL;
	}
	if (!tending->owes_firm_plan)
		return 0;
	if (reguard_open(&tending->reguard, err) < 0 || guard_anew(tending, err) < 0)
		return -1;
	/* Commands must be told of git's excludes even if the first secret is yet to come. */
	furnish_command(sandbox->arena, &sandbox->plan, sandbox->run.id, &sandbox->spawn);
	return 0;
}

int tending_before(struct sandbox *sandbox, bool was_idle, struct arena *arena,
		   struct aftermath *aftermath, struct error *err)
{
	struct tending *tending = sandbox->tending;
	if (was_idle && tending->is_idle) {
		tending->is_muted = true;
		hear_trackers(tending, true);
		tending->is_muted = false;
	} else if (note_idleness(tending, false, err) < 0 || settle(tending, was_idle, err) < 0) {
		return -1;
	}
	int status = guard_anew(tending, err);
	hand_over_news(tending, arena, aftermath);
	return status < 0 ? -1 : note_idleness(tending, false, err);
}

int tending_after(struct sandbox *sandbox, bool is_idle, struct arena *arena,
		  struct aftermath *aftermath, struct error *err)
{
	struct tending *tending = sandbox->tending;
	/* If no request got past tending_before, all that is new is the operator's. */
	int status = tending->is_idle && is_idle ? 0 : settle(tending, is_idle, err);
	hand_over_news(tending, arena, aftermath);
	if (aftermath)
		note_own_secrets(tending);
	if (aftermath && !tending->has_gaps)
		aftermath->changes = unreported_take(tending);
	return status;
}

void tending_finish(struct sandbox *sandbox)
{
	struct tending *tending = sandbox->tending;
	const char *notice;
	json_t *unused;
	if (!tending)
		return;
	json_object_foreach(tending->notices, notice, unused)
		vec_push(sandbox->arena, &sandbox->plan.notices,
			 arena_strdup(sandbox->arena, notice));
	if (!tending->is_idle)
		return;
	/* The last request has been swept, and what came after it is the operator's. */
	watch_close(&sandbox->plan.watch);
	sandbox->plan.watch.roots.len = sandbox->plan.watch.hidden.len = 0;
	sandbox->plan.changes = NULL;
}

void tending_close(struct sandbox *sandbox)
{
	struct tending *tending = sandbox->tending;
	if (!tending)
		return;
	vec_each(folder, &tending->folders)
		tracker_close(folder->tracker);
	reguard_close(&tending->reguard);
	later_plan_free(tending->adopted);
	later_plan_free(tending->newest);
	arena_free(&tending->untold);
	json_decref(tending->unreported);
	json_decref(tending->held);
	json_decref(tending->notices);
	json_decref(tending->told);
	json_decref(tending->noted_watch);
	sandbox->tending = NULL;
}
