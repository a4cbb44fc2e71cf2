#include "client/supervisor.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/interrupt.h"
#include "base/units.h"

pid_t supervisor_fork(struct supervisor *supervisor)
{
	pid_t parent = getpid();
	auto_close int report = memfd_create("result", MFD_CLOEXEC);
	fflush(stdout);
	pid_t pid = report < 0 ? -1 : fork();
	if (pid >= 0)
		*supervisor = (struct supervisor){ .pid = pid,
						   .parent = parent,
						   .report = take_fd(&report) };
	return pid;
}

void supervisor_stand_apart(const struct supervisor *supervisor)
{
	sigset_t blocked = SIGNAL_SET(STOP_SIGNAL);
	if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, STOP_SIGNAL) < 0 ||
	    getppid() != supervisor->parent || redirect_to_null(STDIN_FILENO) < 0 ||
	    redirect_to_null(STDOUT_FILENO) < 0 || sigprocmask(SIG_SETMASK, &blocked, NULL) < 0)
		_exit(EXIT_REFUSED);
}

void supervisor_report(const struct supervisor *supervisor, const json_t *result)
{
	auto_buf struct buf line = { 0 };
	json_add_line(&line, result);
	if (write_all(supervisor->report, line.data, line.len) < 0)
		_exit(EXIT_REFUSED);
}

json_t *supervisor_collect(struct supervisor *supervisor)
{
	auto_buf struct buf text = { 0 };
	auto_close int report = take_fd(&supervisor->report);
	supervisor->pid = 0;
	return lseek(report, 0, SEEK_SET) < 0 || read_all(report, 2 * GIB, &text) < 0
		       ? NULL
		       : json_parse(slice_of(&text));
}

json_t *supervise_here(struct arena *arena, const struct store *store, const struct run_spec *spec)
{
	struct sandbox *sandbox = sandbox_run(arena, store, spec);
	json_t *result = result_to_json(sandbox_result(sandbox), spec->redactor);
	sandbox_close(sandbox);
	return result;
}

/* After a run of its own, this process still blocks the signals that end one. It passes them on. */
static void await_child(pid_t child)
{
	sigset_t awaited = SIGNAL_SET(SIGINT, SIGTERM, SIGHUP, STOP_SIGNAL), blocked;
	sigprocmask(SIG_BLOCK, NULL, &blocked);
	sigandset(&awaited, &awaited, &blocked);
	while (waitpid(child, NULL, sigisemptyset(&awaited) ? 0 : WNOHANG) == 0) {
		int number =
			sigtimedwait(&awaited, NULL, &(struct timespec){ .tv_nsec = 10000000 });
		interrupt_note(number);
		if (number > 0)
			kill(child, SIGTERM);
	}
}

json_t *supervise_in_child(struct arena *arena, const struct store *store,
			   const struct run_spec *spec, struct slice input, struct error *err)
{
	struct supervisor child;
	pid_t pid = supervisor_fork(&child);
	if (pid < 0)
		return fail_null_errno(err, "cannot start a supervisor");
	if (pid == 0) {
		if ((input.ptr ? dup2(memory_file(input), STDIN_FILENO)
			       : redirect_to_null(STDIN_FILENO)) < 0 ||
		    prctl(PR_SET_PDEATHSIG, SIGTERM) < 0)
			_exit(EXIT_REFUSED);
		supervisor_report(&child, supervise_here(arena, store, spec));
		_exit(0);
	}
	await_child(pid);
	json_t *result = supervisor_collect(&child);
	if (!result)
		error_format(err, 0, "its supervisor died");
	return result;
}
