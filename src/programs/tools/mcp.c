/* `cordon mcp`: a supervisor, and beside it the server that speaks for the client. */
#include <sys/wait.h>

#include "base/file.h"
#include "cli/launch.h"
#include "mcp/server.h"
#include "programs/tools/commands.h"
#include "programs/verify/dry_run.h"

int command_mcp(const struct invocation *call, struct error *err)
{
	AUTO(launching_close) struct launching launching = NO_LAUNCHING;
	AUTO(run_close) struct run run = NO_RUN;
	struct served served = { &launching.policy, &launching.redactor, &run,
				 MCP_DEFAULT_CAPTURE };
	int lifeline[2], ending;
	launching.request.is_gateway = true;
	if (parse_capture_size(call, MCP_MAX_CAPTURE, &served.capture_size, err) < 0 ||
	    launching_prepare(call, "24h", &launching, err) < 0 ||
	    require_verified(call->arena, &launching.store, &launching.policy, err) < 0)
		return -1;
	if (pipe2(lifeline, O_CLOEXEC) < 0)
		return fail_errno(err, "cannot make a pipe");
	pid_t supervisor = fork_supervisor(call, &launching, lifeline[0], &run, err);
	close(lifeline[0]);
	int status = supervisor < 0 ? -1 : mcp_serve(&served, err);
	close(lifeline[1]);
	if (supervisor < 0 || waitpid(supervisor, &ending, 0) < 0 || status < 0)
		return status < 0 ? -1 : fail_errno(err, "cannot wait for the supervisor");
	return WIFEXITED(ending) ? WEXITSTATUS(ending)
				 : fail(err, "the supervisor was killed; `cordon gc` cleans up");
}
