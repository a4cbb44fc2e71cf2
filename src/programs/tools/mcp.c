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
	AUTO(started_close) struct started started = NO_STARTED;
	struct served served = { .policy = &launching.policy,
				 .redactor = &launching.redactor,
				 .run = &started.run,
				 .capture_size = MCP_DEFAULT_CAPTURE };
	launching.request.is_gateway = true;
	launching.request.is_attached = true;
	if (parse_capture_size(call, MCP_MAX_CAPTURE, &served.capture_size, err) < 0 ||
	    launching_prepare(call, "24h", &launching, err) < 0 ||
	    require_verified(call->arena, &launching.store, &launching.policy, err) < 0 ||
	    start_sandbox(call->arena, &launching.store, launching.request, &started, err) < 0 ||
	    mcp_serve(&served, err) < 0)
		return -1;
	close_fd(&started.lifeline);
	int ending = started_wait(&started);
	if (ending < 0)
		return fail_errno(err, "cannot wait for the supervisor");
	return WIFEXITED(ending) ? WEXITSTATUS(ending)
				 : fail(err, "the supervisor was killed; `cordon gc` cleans up");
}
