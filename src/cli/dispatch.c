/* From the words on the command line to a command, and from its outcome to an exit status. */
#include <fcntl.h>
#include <signal.h>
#include <sodium.h>

#include "base/interrupt.h"
#include "base/programs.h"
#include "base/text.h"
#include "cli/cli.h"
#include "client/supervisor.h"
#include "sandbox/run.h"

/* With one of these closed, the next file to be opened would take its place. */
static void open_missing_stdio(void)
{
	for (int fd = 0; fd < 3; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			_exit(EXIT_REFUSED);
}

static bool is_help(const char *word)
{
	return text_equal(word, "help") || text_equal(word, "--help") || text_equal(word, "-h");
}

/* A word like "image", which a second word turns into a command. */
static bool is_group(const char *word)
{
	for (size_t i = 0; i < command_count; i++)
		if (text_starts(commands[i].name, word) && commands[i].name[strlen(word)] == ' ')
			return true;
	return false;
}

static const struct command *find_command(char **words, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	const char *name = is_group(words[0]) && words[1]
				   ? arena_printf(&arena, "%s %s", words[0], words[1])
				   : words[0];
	struct spelling spelling = { .word = name };
	for (size_t i = 0; i < command_count; i++) {
		if (text_equal(name, commands[i].name) && !strchr(words[0], ' '))
			return &commands[i];
		spelling_consider(&spelling, commands[i].name);
	}
	if (name[0] == '-')
		error_format(err, 0, "options follow the command, as in `cordon run %s ...`", name);
	else if (text_starts(name, "image") && (!spelling.nearest || !words[1]))
		error_format(err, 0, "there is no command '%s'; `cordon image --help` lists some",
			     name);
	else if (spelling.nearest)
		error_format(err, 0, "there is no command '%s'; did you mean '%s'?", name,
			     spelling.nearest);
	else
		error_format(err, 0, "there is no command '%s'; `cordon --help` lists them", name);
	return NULL;
}

static int help(char **topic, struct error *err)
{
	const struct command *command = NULL;
	if (!topic[0])
		print_overview(stdout);
	else if (text_equal(topic[0], "--markdown"))
		print_reference();
	else if (text_equal(topic[0], "--complete"))
		print_completions(topic + 1);
	else if (is_group(topic[0]) && (!topic[1] || is_help(topic[1])))
		print_group(stdout, topic[0]);
	else if ((command = find_command(topic, err)))
		print_command_help(command);
	else
		return -1;
	return 0;
}

static int dispatch(char **argv, command_runner *run_handed_over, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct invocation call = { .arena = &arena };
	char **words = argv + 1;
	if (is_help(words[0]))
		return help(words + 1, err);
	if (text_equal(words[0], "--version"))
		return puts("cordon " CORDON_VERSION) < 0;
	if (is_group(words[0]) && !words[1]) {
		print_group(stderr, words[0]);
		return EXIT_REFUSED;
	}
	if (is_group(words[0]) && is_help(words[1]))
		return help(words, err);
	const struct command *command = find_command(words, err);
	if (!command)
		return -1;
	call.command = command->name;
	int status = parse_arguments(command, words + 1 + is_group(words[0]), &call, err);
	if (status == 0)
		status = call.values[OPTION_HELP] ? help(words, err)
			 : run_handed_over        ? run_handed_over(&call, err)
			 : command->program ? program_hand_over(&arena, command->program, argv, err)
					    : command->run(&call, err);
	if (status < 0 && command->has_result && call.values[OPTION_JSON]) {
		json_auto_t *result =
			result_without_run(OUTCOME_REFUSED, CAUSE_OPERATOR, err->text);
		json_print(result);
	}
	return status;
}

int cli_main(char **argv, command_runner *run_handed_over)
{
	struct error err;
	open_missing_stdio();
	if (run_handed_over && program_take_over(argv, &err) < 0) {
		say("%s", err.text);
		return EXIT_REFUSED;
	}
	if (!argv[0] || !argv[1]) {
		print_overview(stderr);
		return EXIT_REFUSED;
	}
	/* A parent may have left these set so that children vanish, or a full log kills. */
	(void)signal(SIGCHLD, SIG_DFL);
	(void)signal(SIGXFSZ, SIG_IGN);
	int status = sodium_init() < 0                ? fail(&err, "cannot start libsodium")
		     : text_equal(argv[1], PEER_WORD) ? peer_supervise(&err)
						      : dispatch(argv, run_handed_over, &err);
	if ((fflush(stdout) != 0 || ferror(stdout)) && status >= 0)
		status = fail_errno(&err, "cannot write to stdout");
	if (status < 0)
		say("%s", err.text);
	interrupt_raise(status);
	return status < 0 ? EXIT_REFUSED : status;
}
