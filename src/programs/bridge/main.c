/*
 * cordon-bridge: PID 1 of a jail whose work runs behind a further boundary. It is the outer end
 * of the tunnel to the cordon-init there, and starts either runsc or the sync.
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/stderr_tail.h"
#include "base/text.h"
#include "base/units.h"
#include "confine/restrict.h"
#include "programs/bridge/bridge.h"
#include "wire/host.h"
#include "wire/tunnel.h"

/* Real TCP, on the jail's own loopback, so that cordon-egress sees resets and half-closes. */
struct loopback_port {
	int listener;
	struct sockaddr_in address;
};

static struct {
	struct tunnel tunnel;
	struct loopback_port pairs, proxy;
	struct stderr_tail runtime;
} bridge;

static int open_loopback_port(struct loopback_port *port)
{
	struct sockaddr *address = (struct sockaddr *)&port->address;
	port->address = (struct sockaddr_in){ AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	int fd = port->listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, address, sizeof port->address) < 0 || listen(fd, SOMAXCONN) < 0)
		return -1;
	return getsockname(fd, address, &(socklen_t){ sizeof port->address });
}

static int connect_pair(struct tunnel *tunnel, bool to_proxy, int ends[2])
{
	struct loopback_port *port = to_proxy ? &bridge.proxy : &bridge.pairs;
	auto_close int own = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (to_proxy && port->listener >= 0)
		channel_post_message(&tunnel->near, MESSAGE_PROXY, 0, (struct message){ 0 },
				     take_fd(&port->listener));
	if (own < 0 || setsockopt(own, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0 ||
	    (connect(own, (struct sockaddr *)&port->address, sizeof port->address) < 0 &&
	     errno != EINPROGRESS))
		return -1;
	/* Taking a later connection for this one would join the wrong two, so nothing goes on. */
	if (!to_proxy &&
	    (poll(&(struct pollfd){ port->listener, POLLIN, 0 }, 1, 10000) != 1 ||
	     (ends[1] = accept4(port->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) < 0))
		_exit(EXIT_REFUSED);
	ends[0] = take_fd(&own);
	return 0;
}

static _Noreturn void give_up(const char *cause)
{
	struct error err;
	channel_post_message(&bridge.tunnel.near, MESSAGE_FAULT, MAIN_COMMAND,
			     (struct message){ .text = cause }, -1);
	channel_flush_fully(&bridge.tunnel.near, &err);
	_exit(EXIT_REFUSED);
}

static int start_runtime(char **flags, struct error *err)
{
	int stream[2], output[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) < 0 ||
	    pipe2(output, O_CLOEXEC) < 0)
		return fail_errno(err, "cannot make the tunnel");
	pid_t pid = fork();
	if (pid == 0) {
		if (dup2(stream[1], STDIN_FILENO) >= 0 && dup2(output[1], STDOUT_FILENO) >= 0 &&
		    dup2(output[1], STDERR_FILENO) >= 0 &&
		    close_range(CHANNEL_FD, ~0U, CLOSE_RANGE_CLOEXEC) == 0 &&
		    exec_runtime(flags, err) < 0)
			(void)write_all(STDERR_FILENO, err->text, strlen(err->text));
		_exit(EXIT_REFUSED);
	}
	close(stream[1]);
	close(output[1]);
	bridge.tunnel.far.fd = stream[0];
	bridge.runtime.fd = output[0];
	return pid < 0 ? fail_errno(err, "cannot start a process") : 0;
}

static int start_sync(struct error *err)
{
	int stream[2];
	pid_t pid = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) < 0 ? -1 : fork();
	if (pid < 0)
		return fail_errno(err, "cannot start the file sync");
	if (pid == 0) {
		close(stream[0]);
		close_range(CHANNEL_FD, SYNC_REQUESTS_FD - 1, 0);
		/* The polling of limits.disk must see the file that is being written. */
		prctl(PR_SET_DUMPABLE, 1);
		(void)signal(SIGPIPE, SIG_IGN);
		if (load_seccomp(&sync_filter, err) == 0)
			sync_run(SYNC_REQUESTS_FD, stream[1]);
		_exit(EXIT_REFUSED);
	}
	close(stream[1]);
	close(SYNC_REQUESTS_FD);
	tunnel_add_sync(&bridge.tunnel, stream[0]);
	bridge.tunnel.far.fd = RUNTIME_STREAM_FD;
	bridge.runtime.fd = RUNTIME_OUTPUT_FD;
	return 0;
}

static int prepare(char **words, struct error *err)
{
	bool syncs = *words && text_equal(*words, SYNC_WORD);
	struct rlimit files;
	if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NAME, "cordon-bridge") < 0 ||
	    raise_file_limit(&files) < 0)
		return fail_errno(err, "cannot prepare the bridge");
	if ((syncs ? start_sync(err) : start_runtime(words, err)) < 0)
		return -1;
	close_range(FIRST_INIT_SOCKET, syncs ? FIRST_EXTRA_FD - 1 : RUNTIME_PROGRAM_FD, 0);
	(void)signal(SIGPIPE, SIG_IGN);
	(void)signal(SIGCHLD, SIG_IGN);
	if (open_loopback_port(&bridge.pairs) < 0 || open_loopback_port(&bridge.proxy) < 0)
		return fail_errno(err, "cannot listen on the jail's loopback");
	return load_seccomp(&bridge_filter, err);
}

/* Here and not in the supervisor, which Ctrl-Z stops. */
static void beat(struct tunnel *tunnel)
{
	static int64_t due_at;
	int64_t now = steady_clock_ms();
	if (now >= due_at) {
		channel_post(&tunnel->far, &(struct frame){ TUNNEL_HEARTBEAT });
		due_at = now + HEARTBEAT_MS;
	}
	tunnel->timeout_ms = (int)(due_at - now);
}

int main(int argc, char **argv)
{
	struct error err;
	if (getpid() != 1) {
		say("cordon-bridge runs only as the first process of a jail; use `cordon run`");
		return EXIT_REFUSED;
	}
	if (argc > 1 && text_equal(argv[1], COPY_WORD)) {
		if (copy_mounts(argv + 2, &err) == 0)
			return 0;
		(void)write_all(STDERR_FILENO, err.text, strlen(err.text));
		return EXIT_REFUSED;
	}
	if (argc > 1 && text_equal(argv[1], RUNTIME_WORD)) {
		if (dup2(CHANNEL_FD, STDIN_FILENO) >= 0 &&
		    close_range(CHANNEL_FD, ~0U, CLOSE_RANGE_CLOEXEC) == 0 &&
		    exec_runtime(argv + 2, &err) < 0)
			(void)write_all(STDERR_FILENO, err.text, strlen(err.text));
		return EXIT_REFUSED;
	}
	tunnel_init(&bridge.tunnel, CHANNEL_FD, -1, false);
	bridge.tunnel.connect_pair = connect_pair;
	if (prepare(argv + 1, &err) < 0)
		give_up(err.text);
	for (;;) {
		bool has_output = false;
		if (argc > 2 && text_equal(argv[2], HEARTBEAT_WORD))
			beat(&bridge.tunnel);
		enum channel_state state =
			tunnel_turn(&bridge.tunnel, bridge.runtime.fd, &has_output, &err);
		if (has_output)
			stderr_tail_read(&bridge.runtime);
		if (state == CHANNEL_BROKEN)
			give_up(err.text);
		if (state == CHANNEL_CLOSED)
			give_up(stderr_tail_line(&bridge.runtime));
	}
}
