/* The submitter's side of a task on a cluster: it stands in for the run's supervisor. */
#include <sys/mman.h>

#include "base/interrupt.h"
#include "base/text.h"
#include "programs/batch/cluster.h"
#include "workspace/view/stage.h"

#define PART (4 * MIB)
#define INCOMING_FILE "incoming"
enum {
	FIRST_PAUSE_MS = 100,
	LONGEST_PAUSE_MS = 2000,
	SILENCE_TIMEOUT_MS = 60000,
	QUEUE_TIMEOUT_MS = 3600000,
	OVERTIME_MS = 1800000,
	FETCH_TRIES = 3
};

struct remote {
	struct arena *arena;
	const struct run_spec *request;
	struct run run;
	struct ingest ingest;
	struct placement placed;
	struct cargo cargo;
	bool is_listening;  /* the node has begun its record */
	bool may_have_gone; /* GO_SIGNAL was sent, or at least tried */
	bool has_gone, is_halting, is_halted;
	int64_t received_at, deadline;
	enum outcome outcome; /* if the node gives no result */
	struct error err;
};

/* Without the signal to go nothing ran, and the task can be tried again. Returns -1. */
static int give_up(struct remote *remote, enum outcome outcome)
{
	remote->outcome = remote->may_have_gone ? outcome : OUTCOME_REFUSED;
	if (remote->placed.node)
		error_prefix(&remote->err, "node %s", remote->placed.node);
	return -1;
}

/* Returns how many bytes came, which is 0 also if the node is silent, or -1. */
static ssize_t listen_to_node(struct remote *remote)
{
	auto_buf struct buf part = { 0 };
	auto_close int file = memfd_create("record", MFD_CLOEXEC);
	uint64_t offset = remote->ingest.received, size;
	if (nomad_size(remote->placed.allocation, ANSWER_RECORD, &size, &remote->err) < 0)
		return 0;
	size = size < offset ? 0 : MIN(size - offset, PART);
	if (nomad_read(remote->placed.allocation, ANSWER_RECORD, offset, size, file, &remote->err) <
		    0 ||
	    read_all(file, PART, &part) < 0)
		return 0;
	remote->received_at = steady_clock_ms();
	remote->is_listening = true;
	return ingest_take_record(&remote->ingest, slice_of(&part), &remote->err) < 0
		       ? give_up(remote, OUTCOME_ERROR)
		       : (ssize_t)part.len;
}

static void send_signals(struct remote *remote)
{
	/* The agent and its judge each have a time limit. */
	const struct policy *policy = remote->request->policy;
	uint64_t own = policy->limits.timeout.value;
	int64_t span = (int64_t)(own + MAX(own, policy->agent.judge.timeout.value)) + OVERTIME_MS;
	struct error ignored;
	if (remote->is_halting && !remote->is_halted) {
		remote->is_halted =
			nomad_signal(remote->placed.allocation, HALT_SIGNAL, &ignored) == 0;
	} else if (remote->ingest.is_ready && !remote->has_gone && !remote->is_halting) {
		remote->deadline =
			remote->may_have_gone ? remote->deadline : steady_clock_ms() + span;
		remote->may_have_gone = true;
		remote->has_gone =
			nomad_signal(remote->placed.allocation, GO_SIGNAL, &remote->err) == 0;
		if (!remote->has_gone)
			remote->deadline =
				MIN(remote->deadline, remote->received_at + SILENCE_TIMEOUT_MS);
	}
}

/* Returns how many bytes came, or -1 once there is no hope. */
static ssize_t take_turn(struct remote *remote)
{
	auto_arena struct arena arena = { 0 };
	struct error *err = &remote->err;
	json_auto_t *all = nomad_allocations(remote->run.id, err);
	const char *state = all ? nomad_state(&arena, all, &remote->placed) : NULL;
	bool waits = state && (!*state || text_starts(state, "pending"));
	ssize_t got = remote->placed.allocation && !waits ? listen_to_node(remote) : 0;
	int64_t now = steady_clock_ms();
	if (got < 0 || remote->ingest.has_ended)
		return got;
	if (waits)
		remote->received_at = now;
	if (!got && state && !waits && !text_starts(state, "running"))
		error_format(err, 0, "no result came back, and Nomad gives the job's state as %s",
			     state);
	else if (now - remote->received_at > SILENCE_TIMEOUT_MS)
		error_prefix(err, "nothing was heard for a minute");
	else if (now > remote->deadline)
		error_format(err, 0,
			     remote->placed.allocation ? "it did not answer in time"
						       : "no node had room for it within an hour");
	else if (remote->is_halting && !remote->may_have_gone)
		error_format(err, 0, "it was stopped before it started");
	else
		return got;
	return give_up(remote, OUTCOME_LOST);
}

static int follow(struct remote *remote, const sigset_t *stopping)
{
	remote->received_at = steady_clock_ms();
	remote->deadline = remote->received_at + QUEUE_TIMEOUT_MS;
	for (long pause_ms = FIRST_PAUSE_MS;;) {
		struct timespec pause = timespec_of(pause_ms);
		if (sigtimedwait(stopping, NULL, &pause) > 0 && !remote->is_halting) {
			remote->is_halting = true;
			remote->deadline = steady_clock_ms() + SILENCE_TIMEOUT_MS;
			pause_ms = 0;
		}
		ssize_t got = take_turn(remote);
		if (got < 0 || remote->ingest.has_ended)
			return got < 0 ? -1 : 0;
		if (remote->is_listening && payload_send_parts(&remote->cargo, remote->run.id,
							       &remote->placed, &remote->err) < 0)
			return give_up(remote, OUTCOME_ERROR);
		bool had_gone = remote->has_gone;
		send_signals(remote);
		pause_ms = got == PART ? 0
			   : had_gone != remote->has_gone || remote->cargo.sent_at
				   ? FIRST_PAUSE_MS
				   : pause_ms + FIRST_PAUSE_MS;
		pause_ms = MIN(pause_ms, LONGEST_PAUSE_MS);
	}
}

/* Into a file with no name, so that nothing unchecked is left behind. */
static int fetch(struct remote *remote, const char *name, uint64_t most)
{
	uint64_t size;
	for (int tries = 0; tries < FETCH_TRIES; tries++) {
		auto_close int file = openat(remote->run.dir, INCOMING_FILE,
					     O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
		unlinkat(remote->run.dir, INCOMING_FILE, 0);
		sleep((unsigned)tries);
		if (nomad_size(remote->placed.allocation, name, &size, &remote->err) < 0)
			continue;
		if (size > most) {
			error_format(&remote->err, 0, "its %s came to more than %s", name,
				     format_size(most).text);
			return give_up(remote, OUTCOME_ERROR);
		}
		if (nomad_read(remote->placed.allocation, name, 0, size, file, &remote->err) == 0)
			return take_fd(&file);
	}
	error_prefix(&remote->err, "cannot fetch its %s", name);
	return give_up(remote, OUTCOME_LOST);
}

static int take_changes(struct remote *remote, const json_t *paths, json_t *result)
{
	const struct policy *policy = remote->request->policy;
	if (!policy->workspace.path)
		json_put(result, "changes", json_null());
	if (!policy->workspace.path || remote->request->disposal == DISPOSAL_DISCARD ||
	    text_equal(json_get_text(result, "outcome"), "refused"))
		return stage_drop(&remote->run, STAGE_FOLDER, &remote->err) < 0
			       ? give_up(remote, OUTCOME_ERROR)
			       : 0;
	auto_close int bundle = -1;
	if (json_array_size(paths) &&
	    (bundle = fetch(remote, ANSWER_CHANGES,
			    policy->limits.disk.value + LARGEST_PAYLOAD +
				    remote->cargo.bundles[CARGO_WORKSPACE].len)) < 0)
		return -1;
	json_t *changes = ingest_take_changes(&remote->ingest, paths, bundle, &remote->err);
	if (!changes)
		return give_up(remote, OUTCOME_ERROR);
	redact_json(remote->request->redactor, changes);
	json_put(result, "changes", changes);
	return 0;
}

static int take_ending(struct remote *remote, json_t **taken)
{
	struct error *err = &remote->err;
	auto_close int file = fetch(remote, ANSWER_ENDING,
				    64 * MIB + 16 * (uint64_t)remote->request->capture_size);
	if (file < 0)
		return -1;
	json_auto_t *ending = json_read_file(AT_FDCWD, fd_path(file).text);
	json_t *result = json_object_get(ending, "result");
	if (*json_get_text(ending, "fault")) {
		error_format(err, 0, "%s", json_get_text(ending, "fault"));
		/* Even with no log, since a node that could not send one may have run the task. */
		return give_up(remote, OUTCOME_ERROR);
	}
	if (ingest_check_result(&remote->ingest, result, err) < 0)
		return give_up(remote, OUTCOME_ERROR);
	if (take_changes(remote, json_object_get(ending, "changed"), result) < 0)
		return -1;
	json_put(result, "held", json_array());
	json_put(result, "node", json_text(remote->placed.node));
	if (json_write_file(remote->run.dir, RESULT_FILE, result) < 0) {
		error_format(err, errno, "cannot write the result");
		return give_up(remote, OUTCOME_ERROR);
	}
	*taken = json_incref(result);
	return 0;
}

static json_t *record_failure(struct remote *remote)
{
	struct result result = { .id = remote->run.id,
				 .outcome = remote->outcome,
				 .reason = remote->err.text,
				 .exit_code = -1,
				 .duration_ms = -1 };
	struct error err;
	if (stage_drop(&remote->run, STAGE_FOLDER, &err) < 0 ||
	    (remote->ingest.audit.fd >= 0 &&
	     result_record(&result, &remote->run, &remote->ingest.audit, &err) < 0))
		say("%s", err.text);
	return result_to_json(&result, remote->request->redactor);
}

json_t *remote_perform(struct arena *arena, const struct batch *batch,
		       const struct batch_task *task, const struct policy *derived,
		       struct run_spec request)
{
	struct remote remote = { .arena = arena,
				 .request = &request,
				 .placed.arena = arena,
				 .outcome = OUTCOME_REFUSED };
	struct error *err = &remote.err;
	json_t *result = NULL;
	sigset_t stopping = SIGNAL_SET(SIGINT, SIGTERM, SIGHUP, STOP_SIGNAL);
	sigprocmask(SIG_BLOCK, &stopping, NULL);
	remote.ingest = (struct ingest){ .arena = arena,
					 .run = &remote.run,
					 .audit = NO_AUDIT,
					 .transcript = -1,
					 .room = 8 * request.policy->limits.output.value + GIB };
	if (run_create(&batch->store, NULL, request.policy->workspace.path, &remote.run, err) < 0)
		return result_without_run(OUTCOME_REFUSED, CAUSE_ENVIRONMENT, err->text);
	request.id = remote.run.id;
	error_format(err, 0, "its start could not be recorded, so nothing was run");
	if (request.created(request.id, request.listener) &&
	    audit_open(&remote.ingest.audit, &remote.run, request.redactor, err) == 0) {
		if (payload_send(arena, batch, task, derived, &request, &remote.run, &remote.cargo,
				 err) == 0 &&
		    follow(&remote, &stopping) == 0)
			take_ending(&remote, &result);
		nomad_withdraw(request.id);
		if (remote.cargo.sent_at)
			nomad_withdraw_part(request.id);
	}
	result = result ? result : record_failure(&remote);
	live_release(&batch->store, &remote.run);
	return result;
}
