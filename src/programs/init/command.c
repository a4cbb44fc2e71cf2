#include "programs/init/command.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "programs/init/user.h"

enum {
	CHILD_STACK = 256 << 10
};

static struct rlimit operators_file_limit;

int command_widen_file_limit(void)
{
	return raise_file_limit(&operators_file_limit);
}

/* execvp reports ENOENT also for a file that is there, when its interpreter is not. */
static bool program_exists(const char *name)
{
	auto_arena struct arena arena = { 0 };
	const char *search = getenv("PATH");
	if (strchr(name, '/') || !search)
		return access(name, F_OK) == 0;
	char *rest = arena_strdup(&arena, search);
	for (const char *folder; *name && (folder = strsep(&rest, ":"));)
		if (access(path_join(&arena, folder, name), F_OK) == 0)
			return true;
	return false;
}

static struct spawn_failure become_command(const struct spawn *spawn, const int stdio[3],
					   const struct account *account)
{
	static const char *const no_variables[] = { NULL };
	for (int fd = 0; fd < 3; fd++)
		if (dup2(stdio[fd], fd) < 0)
			return (struct spawn_failure){ errno, SPAWN_PREPARE };
	if (setrlimit(RLIMIT_NOFILE, &operators_file_limit) < 0 || setpgid(0, 0) < 0 ||
	    (spawn->terminal_fds & 1 && tcsetpgrp(STDIN_FILENO, getpid()) < 0))
		return (struct spawn_failure){ errno, SPAWN_PREPARE };
	if (chdir(spawn->cwd) < 0)
		return (struct spawn_failure){ errno, SPAWN_ENTER_FOLDER };
	if (user_become(spawn, account) < 0)
		return (struct spawn_failure){ errno, SPAWN_PREPARE };

	sigset_t none;
	sigemptyset(&none);
	for (int number = 1; number < SIGRTMIN; number++)
		(void)signal(number, SIG_DFL);
	sigprocmask(SIG_SETMASK, &none, NULL);
	environ = (char **)(spawn->env.len ? spawn->env.at : no_variables);
	const char *program = *spawn->program ? spawn->program : spawn->argv.at[0];
	execvp(program, (char **)spawn->argv.at);
	int cause = errno;
	bool interpreter_missing = cause == ENOENT && program_exists(program);
	return (struct spawn_failure){ cause, interpreter_missing ? SPAWN_FIND_INTERPRETER
								  : SPAWN_EXECUTE };
}

struct start {
	const struct spawn *spawn;
	const int *stdio;
	struct account account;
	struct spawn_failure failure;
};

__attribute__((no_sanitize("address"))) static int run_child(void *argument)
{
	struct start *start = argument;
	start->failure = become_command(start->spawn, start->stdio, &start->account);
	return EXIT_CANNOT_EXECUTE;
}

/* The child borrows this memory until its exec, since on gVisor a copy takes longer than that. */
pid_t command_start(const struct spawn *spawn, const int stdio[3], struct spawn_failure *failure)
{
	/* execvp may put the words on the stack, for a script without a first line. */
	size_t size = CHILD_STACK + (spawn->argv.len + 1) / 2 * 2 * sizeof(char *);
	auto_free char *stack = must_have(malloc(size));
	auto_arena struct arena arena = { 0 };
	struct spawn as_user = *spawn;
	struct start start = { &as_user, stdio };
	struct error err;
	as_user.env = (string_list){ 0 };
	vec_extend(&arena, &as_user.env, &spawn->env);
	if (user_prepare(&arena, &as_user, stdio, &start.account, &err) < 0) {
		*failure = (struct spawn_failure){ ENOENT, SPAWN_FIND_USER };
		return -1;
	}
	char **own = environ;
	pid_t pid = clone(run_child, stack + size, CLONE_VM | CLONE_VFORK | SIGCHLD, &start);
	environ = own;
	*failure = pid < 0 ? (struct spawn_failure){ errno, SPAWN_PREPARE } : start.failure;
	return failure->code ? -1 : pid;
}
