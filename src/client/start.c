#include "client/start.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/text.h"
#include "runtime/runtime.h"

enum {
	STDERR_TIMEOUT_MS = 2000
};

struct readiness {
	int socket;
	bool is_detached, is_told;
};

void report_ending(struct arena *arena, const struct run_spec *request, const struct result *result,
		   string_list notices)
{
	/* With 2>&1, a reader that has stopped would hold these lines too. */
	if ((!notices.len && !result->reason) ||
	    poll(&(struct pollfd){ STDERR_FILENO, POLLOUT, 0 }, 1, STDERR_TIMEOUT_MS) <= 0)
		return;
	vec_each(notice, &notices)
		say("%s", *notice);
	if (result->reason)
		say("%s", redact_text(arena, request->redactor, result->reason));
}

static bool notify_parent(const char *id, void *listener)
{
	struct readiness *readiness = listener;
	if (readiness->is_detached && redirect_to_null(STDERR_FILENO) < 0)
		_exit(EXIT_REFUSED);
	readiness->is_told = true;
	bool is_received = send(readiness->socket, id, RUN_ID_LEN, MSG_NOSIGNAL) == RUN_ID_LEN;
	close_fd(&readiness->socket);
	return is_received;
}

/* Whoever waits for the end of a pipe that cordon was given must not wait for the sandbox's. */
static void close_inherited(int store, int socket)
{
	int low = MIN(store, socket), high = store + socket - low;
	close_range(STDERR_FILENO + 1, (unsigned)low - 1, 0);
	close_range((unsigned)low + 1, (unsigned)high - 1, 0);
	close_range((unsigned)high + 1, ~0U, 0);
}

static _Noreturn void become_supervisor(struct arena *arena, const struct store *store,
					struct run_spec *spec, int socket, int lifeline,
					int other_end)
{
	struct readiness readiness = { .socket = socket, .is_detached = !spec->is_attached };
	if (readiness.is_detached
		    ? setsid() < 0 || redirect_to_null(STDIN_FILENO) < 0 ||
			      redirect_to_null(STDOUT_FILENO) < 0
		    : dup2(lifeline, STDIN_FILENO) < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
		_exit(EXIT_REFUSED);
	/* A build lends mounts. Its supervisor ends before it does. */
	if (spec->setup && spec->setup->root)
		close(other_end);
	else
		close_inherited(store->fd, socket);
	spec->announce = notify_parent;
	spec->listener = &readiness;
	struct sandbox *sandbox = sandbox_run(arena, store, spec);
	const struct result *result = sandbox_result(sandbox);
	const char *reason = result->reason ? result->reason : "it ended at once";
	int status = result_exit_status(result);
	if (readiness.is_told)
		report_ending(arena, spec, result, sandbox_notices(sandbox));
	else
		dprintf(socket, "!%s", redact_text(arena, spec->redactor, reason));
	fflush(stdout);
	sandbox_close(sandbox);
	_exit(status);
}

int start_sandbox(struct arena *arena, const struct store *store, struct run_spec spec,
		  struct started *started, struct error *err)
{
	auto_buf struct buf received = { 0 };
	int lifeline[2] = { -1, -1 }, ends[2];
	if (spec.is_attached && pipe2(lifeline, O_CLOEXEC) < 0)
		return fail_errno(err, "cannot make a pipe");
	auto_close int supervisors_end = lifeline[0];
	started->lifeline = lifeline[1];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(err, "cannot make a socket pair");
	auto_close int own_end = ends[0];
	pid_t pid = fork();
	if (pid == 0)
		become_supervisor(arena, store, &spec, ends[1], supervisors_end, lifeline[1]);
	close(ends[1]);
	if (pid < 0)
		return fail_errno(err, "cannot start the supervisor");
	started->supervisor = pid;
	/* It sends the run's id, or a "!" and why it was refused. */
	read_all(own_end, sizeof err->text, &received);
	if (received.len == RUN_ID_LEN && run_open(store, received.data, &started->run) == 0)
		return 0;
	close_fd(&started->lifeline);
	started_wait(started);
	return fail(err, "%s",
		    received.len ? received.data + 1 : "the supervisor died as it started");
}

int started_wait(struct started *started)
{
	int status = -1;
	if (started->supervisor)
		waitpid(started->supervisor, &status, 0);
	started->supervisor = 0;
	return status;
}

void started_finish(struct started *started)
{
	if (started->lifeline >= 0) {
		close_fd(&started->lifeline);
		started_wait(started);
	}
}

void started_close(struct started *started)
{
	started_finish(started);
	run_close(&started->run);
}
