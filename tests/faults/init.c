/*
 * A cordon-init that misbehaves. Where it would greet, start a command or send changes, it looks in
 * /opt/scripts for a script, and follows that instead. tests/e2e/support/scripted_frames.py writes
 * them.
 */
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/units.h"
#include "programs/init/command.h"
#include "programs/init/direct.h"
#include "programs/init/jobs.h"
#include "programs/init/network.h"
#include "programs/init/sync.h"
#include "wire/tunnel.h"
#include "wrap.h"

WRAP(command_start);
WRAP(followed_send);
WRAP(jobs_start);
WRAP(network_start);
WRAP(sink_open);
WRAP(tunnel_init);

enum target {
	TO_CHANNEL,
	TO_STDOUT,
	TO_TUNNEL,
	TO_SYNC,
	TARGET_COUNT
};

enum {
	MOST_DESCRIPTORS = 64,
	LINGER_SECONDS = 100
};

/* Each is followed by its bytes. */
struct step {
	uint32_t target, descriptors, lingers, is_endless, len;
};

static int targets[TARGET_COUNT] = { CHANNEL_FD, -1, -1, -1 };

/* One with bytes that it cannot send, so that the last close waits. Its peer stays open here. */
static int slow_to_close(void)
{
	static const char filler[65536];
	struct sockaddr_in place = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	int listener = socket(AF_INET, SOCK_STREAM, 0), fd = socket(AF_INET, SOCK_STREAM, 0);
	if (bind(listener, (struct sockaddr *)&place, sizeof place) < 0 ||
	    listen(listener, 1) < 0 ||
	    getsockname(listener, (struct sockaddr *)&place, &(socklen_t){ sizeof place }) < 0 ||
	    connect(fd, (struct sockaddr *)&place, sizeof place) < 0)
		_exit(EXIT_REFUSED);
	while (send(fd, filler, sizeof filler, MSG_DONTWAIT) > 0)
		continue;
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, LINGER_SECONDS },
		   sizeof(struct linger));
	return fd;
}

/* They go with the first byte, and are closed here before the rest follows. */
static int send_descriptors(const struct step *step, struct slice *bytes)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(MOST_DESCRIPTORS * sizeof(int))];
	} space = { 0 };
	int fds[MOST_DESCRIPTORS];
	size_t size = step->descriptors * sizeof(int);
	for (uint32_t i = 0; i < step->descriptors; i++)
		fds[i] = step->lingers ? slow_to_close() : open("/dev/null", O_RDWR);
	space.header = (struct cmsghdr){ CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS };
	memcpy(space.bytes + CMSG_LEN(0), fds, size);
	struct msghdr message = { .msg_iov = &(struct iovec){ (void *)bytes->ptr, 1 },
				  .msg_iovlen = 1,
				  .msg_control = &space,
				  .msg_controllen = CMSG_SPACE(size) };
	ssize_t sent = sendmsg(CHANNEL_FD, &message, MSG_NOSIGNAL);
	for (uint32_t i = 0; i < step->descriptors; i++)
		close(fds[i]);
	return sent == 1 && slice_skip(bytes, 1) ? 0 : -1;
}

static int take_step(const struct step *step, struct slice bytes)
{
	if (step->descriptors && send_descriptors(step, &bytes) < 0)
		return -1;
	return write_all(targets[step->target], bytes.ptr, bytes.len);
}

/* Returns whether there is such a script. */
static bool follow(const char *path)
{
	auto_buf struct buf script = { 0 };
	struct slice head, bytes;
	struct step step;
	if (read_file(AT_FDCWD, path, 64 * MIB, &script) < 0)
		return false;
	for (struct slice rest = slice_of(&script); slice_take(&rest, sizeof step, &head);) {
		memcpy(&step, head.ptr, sizeof step);
		if (step.target >= TARGET_COUNT || step.descriptors > MOST_DESCRIPTORS ||
		    !slice_take(&rest, step.len, &bytes))
			_exit(EXIT_REFUSED);
		while (take_step(&step, bytes) == 0 && step.is_endless)
			continue;
	}
	return true;
}

/* It then neither reads nor ends, so only the supervisor can end the run. */
static void follow_and_stay(const char *path)
{
	if (!follow(path))
		return;
	for (;;)
		pause();
}

void faulty_tunnel_init(struct tunnel *tunnel, int near, int far, bool is_inside)
{
	targets[TO_TUNNEL] = far;
	real_tunnel_init(tunnel, near, far, is_inside);
}

int faulty_network_start(struct channel *channel)
{
	follow_and_stay("/opt/scripts/greeting");
	return real_network_start(channel);
}

pid_t faulty_command_start(const struct spawn *spawn, const int stdio[3],
			   struct spawn_failure *failure)
{
	targets[TO_STDOUT] = stdio[STDOUT_FILENO];
	follow_and_stay("/opt/scripts/command");
	return real_command_start(spawn, stdio, failure);
}

bool faulty_jobs_start(struct channel *channel, const struct frame *frame)
{
	targets[TO_STDOUT] = frame->fds[STDOUT_FILENO];
	return follow("/opt/scripts/request") || real_jobs_start(channel, frame);
}

int faulty_followed_send(struct followed *followed, const struct sync_sender *sender,
			 struct error *err)
{
	targets[TO_SYNC] = sender->channel->fd;
	return follow("/opt/scripts/changes") ? 0 : real_followed_send(followed, sender, err);
}

/* So that a false runsc, which has no such device, gets as far as a command. */
int faulty_sink_open(struct direct_watcher *watcher, struct error *err)
{
	return access("/dev/net/tun", F_OK) < 0 ? 0 : real_sink_open(watcher, err);
}
