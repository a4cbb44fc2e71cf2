#include "base/programs.h"
#include "cli/cli.h"

/* Its libraries take longer to load than a whole sandbox takes to start. */
static int hand_to_cordon_image(const struct command *command, const struct invocation *call,
				char **argv, struct error *err)
{
	struct program program;
	if (program_open(call->arena, "cordon-image", &program, err) < 0)
		return -1;
	execv(program.path, argv);
	return fail_errno(err, "cannot start %s", program.path);
}

int main(int argc, char **argv)
{
	return cli_main(argv, hand_to_cordon_image);
}
