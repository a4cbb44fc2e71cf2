/* `cordon start`: a sandbox that lives on, and takes requests. */
#include <signal.h>

#include "cli/launch.h"

static bool announce(const char *id, void *call)
{
	return print_run_id(call, id);
}

int command_start_sandbox(const struct invocation *call, struct error *err)
{
	AUTO(launching_close) struct launching launching = NO_LAUNCHING;
	AUTO(started_close) struct started started = NO_STARTED;
	struct run_spec *spec = &launching.request;
	spec->is_gateway = true;
	if (launching_prepare(call, NULL, &launching, err) < 0)
		return -1;
	if (call->values[OPTION_ATTACHED]) {
		spec->is_attached = true;
		spec->announce = announce;
		spec->listener = (void *)call;
		return launching_run(call, &launching);
	}
	if (start_sandbox(call->arena, &launching.store, *spec, &started, err) < 0)
		return -1;
	(void)signal(SIGPIPE, SIG_IGN);
	if (print_run_id(call, started.run.id))
		return 0;
	error_format(err, errno, "cannot write the sandbox's id, so it is stopped again");
	kill(started.supervisor, STOP_SIGNAL);
	return -1;
}
