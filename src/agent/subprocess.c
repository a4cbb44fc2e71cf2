#include "agent/subprocess.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/interrupt.h"
#include "base/units.h"

struct policy policy_for_checks(const struct policy *policy)
{
	struct policy narrow = *policy;
	narrow.model = (struct model_policy){ PROVIDER_NONE };
	narrow.services = (service_list){ 0 };
	narrow.network = (struct network_policy){ 0 };
	narrow.home = NULL;
	narrow.commands.rules = (command_rule_list){ 0 };
	narrow.commands.fallback = VERDICT_ALLOW;
	narrow.approvals.enabled = false;
	return narrow;
}

static _Noreturn void supervise(struct arena *arena, const struct store *store,
				const struct run_spec *request, int report)
{
	struct buf line = { 0 };
	int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
	if (dup2(null, STDIN_FILENO) < 0 || prctl(PR_SET_PDEATHSIG, SIGTERM) < 0)
		_exit(EXIT_REFUSED);
	struct sandbox *sandbox = sandbox_run(arena, store, request);
	json_add_line(&line, result_to_json(sandbox_result(sandbox), request->redactor));
	sandbox_close(sandbox);
	_exit(write_all(report, line.data, line.len) < 0);
}

/* After a run of its own, this process still blocks the signals that end one. They are passed on.
 */
static void await_child(pid_t child)
{
	const int endings[] = { SIGINT, SIGTERM, SIGHUP, STOP_SIGNAL };
	sigset_t blocked, awaited;
	sigemptyset(&awaited);
	sigprocmask(SIG_BLOCK, NULL, &blocked);
	array_each(number, endings)
		if (sigismember(&blocked, *number))
			sigaddset(&awaited, *number);
	while (waitpid(child, NULL, sigisemptyset(&awaited) ? 0 : WNOHANG) == 0) {
		int number = sigtimedwait(&awaited, NULL, &(struct timespec){ 0, 10000000 });
		interrupt_note(number);
		if (number > 0)
			kill(child, SIGTERM);
	}
}

json_t *sandbox_run_subprocess(struct arena *arena, const struct store *store,
			       const struct run_spec *request, struct error *err)
{
	auto_buf struct buf text = { 0 };
	auto_close int report = memfd_create("result", MFD_CLOEXEC);
	fflush(stdout);
	pid_t child = report < 0 ? -1 : fork();
	if (child == 0)
		supervise(arena, store, request, report);
	if (child < 0) {
		error_format(err, errno, "cannot start a supervisor");
		return NULL;
	}
	await_child(child);
	json_t *result = lseek(report, 0, SEEK_SET) < 0 || read_all(report, 2 * GIB, &text) < 0
				 ? NULL
				 : json_parse(slice_of(&text));
	if (!result)
		error_format(err, 0, "its supervisor died");
	return result;
}
