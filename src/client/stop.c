#include "client/stop.h"

#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/pidfd.h>

#include "base/file.h"
#include "base/text.h"
#include "record/batches.h"
#include "sandbox/recover.h"
#include "sandbox/run.h"
#include "workspace/view/stage.h"

enum {
	SILENCE_MS = 500,
	LOOK_MS = 20
};

/* SIGCONT comes first, since the process may be suspended. */
static int send_stop(int pidfd)
{
	bool is_sent = pidfd_send_signal(pidfd, SIGCONT, NULL, 0) == 0 &&
		       pidfd_send_signal(pidfd, STOP_SIGNAL, NULL, 0) == 0;
	return is_sent || errno == ESRCH ? 0 : -1;
}

/* What is left of a run that waits for its verdict is its judge, which may be about to start. */
static const char *last_part_of(struct arena *arena, const struct store *store, const char *id)
{
	AUTO(run_close) struct run run = NO_RUN;
	const char *judge = NULL;
	if (run_open(store, id, &run) == 0)
		while (run_awaits_verdict(&run) && !(judge = run_live_judge(arena, store, id)))
			poll(NULL, 0, LOOK_MS);
	return judge ? judge : id;
}

int ask_to_stop(const struct store *store, const char *id, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	pid_t pid, again;
	id = last_part_of(&arena, store, id);
	if (!live_owner(store, id, &pid)) {
		say("run %s has already ended", id);
		return 0;
	}
	if (pid < 0)
		return fail_errno(err, "cannot find the supervisor of run %s", id);
	if (pid == 0)
		return fail(err, "run %s was started in another PID namespace; stop it from there",
			    id);
	/* The lock is asked again, in case the number passed to another process meanwhile. */
	auto_close int supervisor = pidfd_open(pid, 0);
	if (supervisor < 0 && errno == ESRCH)
		return 0;
	if (supervisor >= 0 && (!live_owner(store, id, &again) || (again >= 0 && again != pid)))
		return 0;
	if (supervisor < 0 || again < 0)
		return fail_errno(err, "cannot find the supervisor of run %s", id);
	if (send_stop(supervisor) < 0)
		return fail_errno(err, "cannot signal the supervisor of run %s", id);
	return 0;
}

/* Its workers hold the journal's lock too, and they end with it. */
static int stop_batch(const struct store *store, const char *reference, struct error *err)
{
	AUTO(batch_folder_close) struct batch_folder batch = NO_BATCH_FOLDER;
	pid_t pid, again;
	if (batch_find(store, reference, &batch, err) < 0)
		return -1;
	if (!batch_owner(&batch, &pid))
		say("%s has already ended", batch.id);
	else if (pid == 0)
		return fail(err, "%s was started in another PID namespace; stop it from there",
			    batch.id);
	auto_close int holder = pid ? pidfd_open(pid, 0) : -1;
	if (holder >= 0 && batch_owner(&batch, &again) && again == pid && send_stop(holder) < 0)
		return fail_errno(err, "cannot signal %s", batch.id);
	auto_close int journal = open_regular(batch.dir, BATCH_JOURNAL, 0);
	flock(journal, LOCK_SH);
	return 0;
}

static bool is_syncing(const struct store *store, const char *id)
{
	auto_arena struct arena arena = { 0 };
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(stage_close) struct stage stage = NO_STAGE;
	struct error ignored;
	return run_open(store, id, &run) == 0 &&
	       stage_open(&arena, &run, STAGE_FOLDER, &stage, &ignored) > 0 &&
	       stage_is_incomplete(&stage);
}

/* A guest's last changes can take long to come back, so a person is told what the wait is for. */
static void await_end(const struct store *store, const char *id)
{
	pid_t pid;
	for (int waited = 0; isatty(STDERR_FILENO) && live_owner(store, id, &pid);
	     waited += LOOK_MS) {
		if (waited && waited % SILENCE_MS == 0 && is_syncing(store, id)) {
			say("run %s is stopping; its last changes are still coming back from the "
			    "guest",
			    id);
			break;
		}
		poll(NULL, 0, LOOK_MS);
	}
	live_wait(store, id);
	AUTO(run_close) struct run run = NO_RUN;
	if (run_open(store, id, &run) == 0 && run_awaits_verdict(&run))
		flock(run.dir, LOCK_SH);
}

int stop_and_wait(struct arena *arena, const struct store *store, const string_list *references,
		  string_list *ids, struct error *err)
{
	string_list batches = { 0 };
	vec_each(reference, references) {
		AUTO(run_close) struct run run = NO_RUN;
		AUTO(batch_folder_close) struct batch_folder batch = NO_BATCH_FOLDER;
		int is_batch = batch_or_run_find(store, *reference, &batch, &run, err);
		if (is_batch < 0)
			return -1;
		vec_push(arena, is_batch ? &batches : ids,
			 arena_strdup(arena, is_batch ? batch.id : run.id));
	}
	vec_each(id, ids)
		if (ask_to_stop(store, *id, err) < 0)
			return -1;
	vec_each(id, &batches)
		if (stop_batch(store, *id, err) < 0)
			return -1;
	vec_each(id, ids)
		await_end(store, *id);
	recover_runs(arena, store, false);
	return 0;
}
