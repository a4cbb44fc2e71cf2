#include "stdio/pipe.h"

#include <fcntl.h>
#include <sys/ioctl.h>

int open_workload_pipe(const struct identity *owner, int stream, int *inner, int *outer)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return -1;
	*inner = ends[stream != STDIN_FILENO];
	*outer = ends[stream == STDIN_FILENO];
	/* Only a pipe's owner can open it again as /dev/stdout. */
	return geteuid() == 0 ? fchown(ends[0], owner->host_uid, owner->host_gid) : 0;
}

size_t bytes_waiting(int pipe)
{
	int count = 0;
	return pipe < 0 || ioctl(pipe, FIONREAD, &count) < 0 ? 0 : (size_t)count;
}
