/* Keeps the host's copies of a guest's files current. Every wait here is a coroutine's. */
#include "base/path.h"
#include "base/text.h"
#include "rules/evaluation.h"
#include "runtime/guest.h"
#include "workspace/mode.h"
#include "workspace/private/private.h"

enum {
	SILENCE_MS = 120000,
	LAST_SILENCE_MS = 30000
};

static void act_on_state(struct workspace *workspace)
{
	struct context *context = workspace->context;
	uint64_t state = workspace->boundary->sync.state;
	if (state & (GUEST_OUT_OF_MEMORY | GUEST_OVER_DISK))
		context_hit_limit(context, state & GUEST_OUT_OF_MEMORY ? "memory" : "disk");
	if (context->phase >= PHASE_ENDING)
		return;
	if (state & GUEST_INIT_DIED)
		context_conclude(context, OUTCOME_ERROR, "cordon-init crashed in the guest");
	if (state & GUEST_FOLDER_MOVED)
		context_conclude(
			context, OUTCOME_ERROR,
			"a folder above the workspace or a mount was renamed inside, so requests "
			"can no longer be judged");
}

void workspace_take_state(struct workspace *workspace, uint64_t state)
{
	workspace->boundary->sync.state |= state;
	act_on_state(workspace);
}

static int handle_frame(void *user, struct frame *frame, struct error *err)
{
	struct workspace *workspace = user;
	int status = guest_sync_handle(workspace->context->arena, &workspace->boundary->sync, frame,
				       err);
	act_on_state(workspace);
	return status;
}

/* With a NULL err, the channel has closed, and cordon-bridge is about to say why. */
static void lose(void *user, const struct error *err)
{
	struct workspace *workspace = user;
	channel_close(&workspace->boundary->sync.channel);
	workspace->sync.closed_at = steady_clock_ms();
	workspace->sync.fault = err ? arena_strdup(workspace->context->arena, err->text) : NULL;
}

void sync_tick(struct workspace *workspace, struct loop *loop)
{
	struct sync_state *sync = &workspace->sync;
	if (sync->closed_at && !sync->fault &&
	    (sync->cause || loop_is_due(loop, sync->closed_at + CAUSE_TIMEOUT_MS)))
		sync->fault = sync->cause ? sync->cause : "it has ended";
	if (sync->fault && workspace->context->phase < PHASE_ENDING)
		context_lose_runtime(workspace->context, sync->fault);
	scheduler_resume(&workspace->scheduler);
}

static int check_wanted(const struct workspace *workspace, struct error *err)
{
	if (workspace->sync.fault)
		return fail(err, "%s", workspace->sync.fault);
	if (!context_is_over(workspace->context))
		return 0;
	enum outcome outcome = workspace->context->result.outcome;
	bool is_stop = outcome == OUTCOME_STOPPED || outcome == OUTCOME_OK;
	if (!workspace->sync.is_last && !(workspace->sync.outlasts_stop && is_stop))
		return fail(err, "the sandbox is ending");
	if (workspace->sync.interrupts > 1)
		return fail(err, "the wait for them was interrupted");
	return workspace->is_over_disk ? fail(err, "they are over limits.disk") : 0;
}

/* Also waits for the answers to earlier requests whose wait was given up. */
static int ask(struct workspace *workspace, uint32_t type, struct message message,
	       struct error *err)
{
	struct sync *sync = &workspace->boundary->sync;
	int silence_ms = workspace->sync.is_last ? LAST_SILENCE_MS : SILENCE_MS;
	if (check_wanted(workspace, err) < 0)
		return -1;
	channel_post_message(&sync->channel, type, 0, message, -1);
	for (int64_t asked_at = guest_sync_expect(sync); sync->unanswered;) {
		if (guest_sync_check_time(sync, asked_at, silence_ms, err) < 0)
			lose(workspace, err);
		if (check_wanted(workspace, err) < 0)
			return -1;
		coroutine_yield(&workspace->scheduler);
	}
	return 0;
}

/*
 * The mark is stored first, since the supervisor too may die half-way. It stays while a process
 * runs, which can rename a file again before it is sent.
 */
static int pull(struct workspace *workspace, struct message message, struct error *err)
{
	struct sync_state *sync = &workspace->sync;
	bool is_idle = sync->is_last || !workspace->context->processes;
	sync->pulled_in = workspace->scheduler.serial;
	if (check_wanted(workspace, err) < 0 && !sync->is_last)
		return -1;
	if (views_mark_incomplete(workspace, true, err) < 0 ||
	    ask(workspace, SYNC_PULL, message, err) < 0 ||
	    (is_idle && views_mark_incomplete(workspace, false, err) < 0))
		return -1;
	sync->is_settled = is_idle;
	return 0;
}

/* A failure ends the run. */
static bool request(struct workspace *workspace, uint32_t type, struct message message)
{
	struct error err;
	if (!workspace->context->may_have_run ||
	    (type == SYNC_PULL ? pull(workspace, message, &err)
			       : ask(workspace, type, message, &err)) == 0)
		return true;
	/* The runtime's own end also ends the run, and must not pass for a stop. */
	if (workspace->sync.cause)
		context_lose_runtime(workspace->context, workspace->sync.cause);
	else if (!context_is_over(workspace->context))
		context_lose_runtime(workspace->context, err.text);
	return false;
}

bool sync_pull(struct workspace *workspace, bool outlasts_stop)
{
	struct sync_state *sync = &workspace->sync;
	bool is_after_stop = context_is_over(workspace->context);
	/* One pull serves all that were queued, or a guest could put the stop off for each. */
	if (outlasts_stop && sync->has_pulled_since_stop)
		return true;
	sync->outlasts_stop = outlasts_stop;
	bool is_whole = request(workspace, SYNC_PULL, (struct message){ 0 });
	sync->outlasts_stop = false;
	sync->has_pulled_since_stop |= is_after_stop && is_whole;
	return is_whole;
}

void sync_pull_ahead(struct workspace *workspace)
{
	if (workspace->context->processes)
		request(workspace, SYNC_PULL, (struct message){ .number[2] = true });
}

bool sync_push(struct workspace *workspace, const string_list *paths)
{
	struct channel *channel = &workspace->boundary->sync.channel;
	vec_each(path, paths)
		if (channel->fd >= 0)
			channel_post_message(channel, SYNC_OFFER, 0,
					     (struct message){ .text = *path }, -1);
	return request(workspace, SYNC_PUSH, (struct message){ 0 });
}

/* A search of the PATH passes the same folders many times. */
static bool is_first_look(struct workspace *workspace, const char *path)
{
	struct sync_state *sync = &workspace->sync;
	if (sync->looked_in != workspace->scheduler.serial || !sync->looked_at) {
		json_decref(sync->looked_at);
		sync->looked_at = json_object();
		sync->looked_in = workspace->scheduler.serial;
	}
	bool is_first = !json_object_get(sync->looked_at, path);
	json_object_set_new_nocheck(sync->looked_at, path, json_true());
	return is_first;
}

/* For struct inside: makes one path in the jail's view what it is in the guest now. */
static void sync_path(void *user, const char *path, uint64_t most_content)
{
	struct workspace *workspace = user;
	bool is_copied = false, leads_to_share = false, is_top = false;
	vec_each(share, &workspace->view.shares) {
		is_copied |= path_within(share->at, path) != NULL;
		leads_to_share |= path_within(path, share->at) != NULL;
	}
	array_each(folder, scratch_folders)
		is_top |= text_equal(path, *folder);
	bool is_fresh = workspace->sync.is_settled ||
			workspace->sync.pulled_in == workspace->scheduler.serial;
	/* Without a process there is no mapping, so a large program need not come back each time.
	 */
	uint64_t most = workspace->context->processes ? MAX_SCRIPT_BYTES : MIB;
	if (is_copied && most_content)
		request(workspace, SYNC_PULL, (struct message){ { false, most }, path });
	else if (!is_fresh && (is_copied || leads_to_share))
		request(workspace, SYNC_PULL, (struct message){ 0 });
	if (!is_copied && !leads_to_share && !is_top && strlen(path) < SYNC_LONGEST_PATH &&
	    (is_first_look(workspace, path) || most_content))
		request(workspace, SYNC_LOOK, (struct message){ { most_content }, path });
}

static void pull_last(void *user)
{
	struct workspace *workspace = user;
	struct context *context = workspace->context;
	struct error err, ignored;
	workspace->sync.is_last = true;
	if (pull(workspace, (struct message){ { true } }, &err) == 0)
		return;
	context_lose_runtime(context, err.text);
	/* Once cordon-bridge has gone, and all that it said is read, nothing more can arrive. */
	bool is_whole = context->policy->host && workspace->sync.cause &&
			workspace->sync.closed_at && workspace->boundary->sync.is_whole &&
			views_mark_incomplete(workspace, false, &ignored) == 0;
	if (is_whole && workspace->sync.is_settled && !context->processes)
		return;
	workspace->lost_changes =
		is_whole ? "the changes that had come back are kept, and any "
			   "later ones are lost"
			 : arena_printf(context->arena,
					"the last changes did not all come back from the guest: %s",
					err.text);
}

void sync_pull_last(struct workspace *workspace)
{
	struct coroutine *coroutine = arena_alloc(workspace->context->arena, sizeof *coroutine);
	*coroutine = (struct coroutine){ .work = pull_last, .user = workspace };
	coroutine_start(&workspace->scheduler, coroutine);
}

int sync_attach(struct workspace *workspace, struct error *err)
{
	workspace->sync.reader = (struct reader){ &workspace->boundary->sync.channel, handle_frame,
						  lose, workspace };
	workspace->inside.refresh = sync_path;
	workspace->inside.user = workspace;
	workspace->inside.is_writable = workspace->context->policy->image.writable;
	return scheduler_open(&workspace->scheduler, err);
}
