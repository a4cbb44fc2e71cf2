/* cordon-tools: the commands whose code the supervisor of `run` or `start` has no use for. */
#include <sys/prctl.h>

#include "base/text.h"
#include "programs/batch/command.h"
#include "programs/code/command.h"
#include "programs/doctor/command.h"
#include "programs/review/command.h"
#include "programs/serve/command.h"
#include "programs/spec/command.h"
#include "programs/tools/commands.h"
#include "programs/verify/command.h"
#include "programs/watch/command.h"

static int run_command(const struct invocation *call, struct error *err)
{
	static const struct {
		const char *name;
		command_runner *run;
	} runners[] = {
		{ "agent", command_agent },   { "batch", command_batch },
		{ "check", command_check },   { "code", command_code },
		{ "doctor", command_doctor }, { "explain", command_explain },
		{ "gc", command_gc },         { "init", command_init },
		{ "mcp", command_mcp },       { "review", command_review },
		{ "spec", command_spec },     { "verify", command_verify },
		{ "watch", command_watch },   { "keep", command_keep },
		{ "serve", command_serve },   { "attest", command_attest },
	};
	array_each(runner, runners)
		if (text_equal(runner->name, call->command))
			return runner->run(call, err);
	return fail(err, "cordon-tools has no '%s'; build or install cordon again", call->command);
}

int main(int argc, char **argv)
{
	/* ps and pkill then find a batch or an agent under the name that was typed. */
	prctl(PR_SET_NAME, "cordon");
	return cli_main(argv, run_command);
}
