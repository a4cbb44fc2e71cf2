#include "admission/host_program.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>

#include "base/file.h"

static int spawn(const struct host_program *host, int input, pid_t *pid)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none, all;
	sigemptyset(&none);
	sigfillset(&all);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
	posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
	posix_spawn_file_actions_addchdir_np(&actions, host->folder);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK |
						      POSIX_SPAWN_SETSIGDEF);
	int status = posix_spawn(pid, host->program, &actions, &attributes, (char **)host->argv.at,
				 (char **)host->env.at);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return status ? -1 : 0;
}

pid_t host_program_start(const struct host_program *host, const json_t *input)
{
	auto_buf struct buf line = { 0 };
	pid_t pid;
	json_add_line(&line, input);
	auto_close int fd = memory_file(slice_of(&line));
	return fd < 0 || spawn(host, fd, &pid) < 0 ? -1 : pid;
}
