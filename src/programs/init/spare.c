#include "programs/init/spare.h"

#include <signal.h>
#include <sys/wait.h>

#include "base/file.h"

static struct subreaper spare = { 0, -1 };

static void dismiss(bool is_reaped)
{
	if (spare.pid && !is_reaped)
		kill(spare.pid, SIGKILL);
	close_fd(&spare.orders);
	spare.pid = 0;
}

void spare_keep(struct subreaper *subreaper)
{
	dismiss(false);
	spare = (struct subreaper){ subreaper->pid, take_fd(&subreaper->orders) };
}

/* The workload can stop the spare, so cordon-init must never wait for it to read. */
bool spare_take(const struct frame *frame, struct subreaper *subreaper)
{
	if (!spare.pid)
		return false;
	struct channel channel = { .fd = spare.orders };
	struct frame copy = { frame->type, frame->stream, frame->payload };
	struct error ignored;
	while (copy.fd_count < frame->fd_count &&
	       (copy.fds[copy.fd_count] = fcntl(frame->fds[copy.fd_count], F_DUPFD_CLOEXEC, 0)) >=
		       0)
		copy.fd_count++;
	bool is_taken = copy.fd_count == frame->fd_count;
	channel_post(&channel, &copy);
	is_taken = is_taken && channel_flush(&channel, &ignored) == 0 && !channel.first;
	channel.fd = -1;
	channel_close(&channel);
	if (is_taken) {
		*subreaper = (struct subreaper){ spare.pid, take_fd(&spare.orders) };
		spare.pid = 0;
	}
	dismiss(false);
	return is_taken;
}

void spare_note_child(pid_t pid, int wait_status)
{
	if (is_spare(pid))
		dismiss(!WIFSTOPPED(wait_status));
}

bool is_spare(pid_t pid)
{
	return pid == spare.pid;
}
