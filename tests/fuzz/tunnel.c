/* The outer end of the tunnel, fed by a guest that may send anything. */
#include <signal.h>
#include <sys/socket.h>

#include "targets.h"
#include "wire/tunnel.h"

enum {
	LONGEST_STREAM = 4096, /* so that its streams fit within any limit on descriptors */
	TURNS = 8
};

static int connect_pair(struct tunnel *tunnel, bool to_proxy, int ends[2])
{
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	if (to_proxy)
		close_fd(&ends[1]);
	return 0;
}

static void check_tunnel(struct slice input)
{
	static struct tunnel tunnel;
	int near[2], far[2], ready[2];
	struct error err;
	struct frame frame;
	bool ignored;
	require(socketpair(AF_UNIX, SOCK_STREAM, 0, near) == 0 &&
		socketpair(AF_UNIX, SOCK_STREAM, 0, far) == 0);
	require(pipe(ready) == 0 && close(ready[1]) == 0);
	struct channel supervisor = { .fd = near[1], .limit = FRAME_LIMIT_OUTWARD };
	(void)signal(SIGPIPE, SIG_IGN);
	tunnel_init(&tunnel, near[0], far[0], false);
	tunnel.connect_pair = connect_pair;
	input.len = input.len < LONGEST_STREAM ? input.len : LONGEST_STREAM;
	require(write(far[1], input.ptr, input.len) == (ssize_t)input.len);
	for (int turn = 0;
	     turn < TURNS && tunnel_turn(&tunnel, ready[0], &ignored, &err) > CHANNEL_CLOSED;
	     turn++)
		continue;
	/* The supervisor gets only whole frames, and only sockets that this end has made. */
	enum channel_state state;
	while ((state = channel_receive(&supervisor, &frame, &err)) == CHANNEL_FRAME) {
		require(frame.fd_count <= 1);
		frame_close(&frame);
	}
	require(state == CHANNEL_IDLE);
	for (size_t i = 0; i < tunnel.stream_count; i++) {
		struct tunnel_stream *stream = tunnel.streams[i];
		require(stream->id % 2 == 1 && stream_find(&tunnel, stream->id) == stream);
		require(stream->out.len <= STREAM_WINDOW && stream->delivered <= stream->sent);
	}
	for (size_t i = 0; i < tunnel.stream_count; i++) {
		tunnel.streams[i]->reads = tunnel.streams[i]->writes = false;
		tunnel.streams[i]->delivered = tunnel.streams[i]->sent;
	}
	streams_prune(&tunnel);
	channel_close(&tunnel.near);
	channel_close(&tunnel.far);
	channel_close(&supervisor);
	close(far[1]);
	close(ready[0]);
}

#define ON_STREAM(type, len) "\0\0\0" type "\0\0\0\3\0\0\0\0\0\0\0" len
#define CONNECTION "\0\0\0\xc9\0\0\0\0\0\0\0\0\0\0\0\x0d\0\0\0\x6f\0\0\0\1\0\0\0\3\0"
const struct target tunnel_target = {
	"tunnel",
	check_tunnel,
	{ BYTES(CONNECTION ON_STREAM("\xca", "\2") "hi" ON_STREAM("\xcb", "\0")
			ON_STREAM("\xcc", "\4") "\0\0\0\1"),
	  BYTES(CONNECTION ON_STREAM("\xcd", "\0") ON_STREAM("\xce", "\0") CONNECTION) },
};
