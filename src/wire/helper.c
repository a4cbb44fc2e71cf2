#include "wire/helper.h"

#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/path.h"

enum {
	FEWEST_FDS = 32 /* with fewer, a helper's libraries can end it without a word */
};

static int spawn(const struct program *helper, int inner_end, pid_t *pid)
{
	auto_close int program = fcntl(helper->fd, F_DUPFD_CLOEXEC, CHANNEL_FD + 2);
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	if (program < 0)
		return -1;
	posix_spawn_file_actions_init(&actions);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
	/* If a step were left out, another descriptor could be executed or inherited. */
	int status = posix_spawn_file_actions_adddup2(&actions, inner_end, CHANNEL_FD);
	if (!status)
		status = posix_spawn_file_actions_adddup2(&actions, program, CHANNEL_FD + 1);
	if (!status)
		status = posix_spawn_file_actions_addclosefrom_np(&actions, CHANNEL_FD + 2);
	for (int fd = 0; fd < 3 && !status; fd++)
		status = posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
	if (!status)
		status = posix_spawn(pid, fd_path(CHANNEL_FD + 1).text, &actions, &attributes,
				     (char *[]){ (char *)path_name(helper->path), NULL },
				     (char *[]){ NULL });
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	errno = status;
	return status ? -1 : 0;
}

pid_t helper_start(const struct program *program, struct channel *channel, struct error *err)
{
	int ends[2];
	pid_t pid;
	struct rlimit files;
	if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_max < FEWEST_FDS)
		return fail(err,
			    "the limit on open files is too low; raise it with ulimit -n 1024");
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(err, "%s cannot be given a channel", program->path);
	auto_close int inner_end = ends[1];
	*channel = (struct channel){ .fd = ends[0], .limit = FRAME_LIMIT_OUTWARD };
	return spawn(program, inner_end, &pid) < 0
		       ? fail_errno(err, "%s cannot be started", program->path)
		       : pid;
}
