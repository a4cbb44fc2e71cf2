/* `cordon start`: a sandbox that lives on, and takes requests. */
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/launch.h"

struct readiness {
	int socket;
	bool is_detached, is_told;
};

static void point_at_nothing(int fd)
{
	auto_close int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	if (null < 0 || dup2(null, fd) < 0)
		_exit(EXIT_REFUSED);
}

static bool notify_parent(const char *id, void *listener)
{
	struct readiness *readiness = listener;
	if (readiness->is_detached)
		point_at_nothing(STDERR_FILENO);
	readiness->is_told = true;
	bool is_received = send(readiness->socket, id, RUN_ID_LEN, MSG_NOSIGNAL) == RUN_ID_LEN;
	close_fd(&readiness->socket);
	return is_received;
}

/* Whoever waits for the end of a pipe that cordon was given must not wait for the sandbox's. */
static void close_inherited(struct launching *launching, struct readiness *readiness)
{
	int store = launching->store.fd,
	    low = store < readiness->socket ? store : readiness->socket;
	int high = store + readiness->socket - low;
	close_range(STDERR_FILENO + 1, (unsigned)low - 1, 0);
	close_range((unsigned)low + 1, (unsigned)high - 1, 0);
	close_range((unsigned)high + 1, ~0U, 0);
}

static _Noreturn void become_supervisor(const struct invocation *call, struct launching *launching,
					struct readiness readiness, int lifeline)
{
	if (readiness.is_detached) {
		setsid();
		point_at_nothing(STDIN_FILENO);
		point_at_nothing(STDOUT_FILENO);
	} else if (dup2(lifeline, STDIN_FILENO) < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) {
		_exit(EXIT_REFUSED);
	}
	close_inherited(launching, &readiness);
	launching->request.is_attached = !readiness.is_detached;
	launching->request.announce = notify_parent;
	launching->request.listener = &readiness;
	struct sandbox *sandbox = sandbox_run(call->arena, &launching->store, &launching->request);
	const char *reason = sandbox_result(sandbox)->reason ? sandbox_result(sandbox)->reason
							     : "it ended at once";
	int status = result_exit_status(sandbox_result(sandbox));
	if (readiness.is_told)
		report_ending(call->arena, &launching->request, sandbox_result(sandbox),
			      sandbox_notices(sandbox));
	else
		dprintf(readiness.socket, "!%s",
			redact_text(call->arena, &launching->redactor, reason));
	fflush(stdout);
	sandbox_close(sandbox);
	_exit(status);
}

pid_t fork_supervisor(const struct invocation *call, struct launching *launching, int lifeline,
		      struct run *run, struct error *err)
{
	auto_buf struct buf received = { 0 };
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(err, "cannot make a socket pair");
	auto_close int own_end = ends[0];
	pid_t pid = fork();
	if (pid == 0)
		become_supervisor(call, launching, (struct readiness){ ends[1], lifeline < 0 },
				  lifeline);
	close(ends[1]);
	if (pid < 0)
		return fail_errno(err, "cannot start the supervisor");
	read_all(own_end, sizeof err->text, &received);
	if (received.len == RUN_ID_LEN && run_open(&launching->store, received.data, run) == 0)
		return pid;
	waitpid(pid, NULL, 0);
	return fail(err, "%s",
		    received.len ? received.data + 1 : "the supervisor died as it started");
}

static bool print_id(const char *id, void *listener)
{
	const struct invocation *call = listener;
	json_auto_t *answer = json_pack("{siss}", "v", RECORD_VERSION, "id", id);
	if (call->values[OPTION_JSON])
		json_print(answer);
	else
		puts(id);
	return fflush(stdout) == 0;
}

static int stay_attached(const struct invocation *call, struct launching *launching,
			 struct error *err)
{
	launching->request.is_attached = true;
	launching->request.announce = print_id;
	launching->request.listener = (void *)call;
	struct sandbox *sandbox = sandbox_run(call->arena, &launching->store, &launching->request);
	int status = report_result(call, &launching->request, sandbox_result(sandbox),
				   sandbox_notices(sandbox));
	sandbox_close(sandbox);
	return status;
}

int command_start_sandbox(const struct invocation *call, struct error *err)
{
	AUTO(launching_close) struct launching launching = NO_LAUNCHING;
	AUTO(run_close) struct run run = NO_RUN;
	launching.request.is_gateway = true;
	if (launching_prepare(call, NULL, &launching, err) < 0)
		return -1;
	if (call->values[OPTION_ATTACHED])
		return stay_attached(call, &launching, err);
	pid_t supervisor = fork_supervisor(call, &launching, -1, &run, err);
	if (supervisor < 0)
		return -1;
	(void)signal(SIGPIPE, SIG_IGN);
	if (print_id(run.id, (void *)call))
		return 0;
	error_format(err, errno, "cannot write the sandbox's id, so it is stopped again");
	kill(supervisor, STOP_SIGNAL);
	return -1;
}
