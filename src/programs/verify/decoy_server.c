/* One process that answers on every decoy socket, and says yes to whatever it is asked. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/un.h>

#include "base/file.h"
#include "base/text.h"
#include "programs/init/probe/attempts.h"
#include "programs/verify/decoys.h"

#define METADATA_STAND_IN "127.169.254.1"
enum {
	LONGEST_REQUEST = 4096,
	TIMEOUT_S = 5
};

static int listen_at(int type, const void *address, socklen_t len)
{
	auto_close int fd =
		socket(((const struct sockaddr *)address)->sa_family, type | SOCK_CLOEXEC, 0);
	return fd < 0 || bind(fd, address, len) < 0 || (type == SOCK_STREAM && listen(fd, 16) < 0)
		       ? -1
		       : take_fd(&fd);
}

static int listen_on_loopback(int type, const char *text, uint16_t *port)
{
	union socket_address address;
	struct ip ip;
	ip_parse(text, &ip);
	socklen_t len = ip_to_socket_address(&ip, 0, &address);
	auto_close int fd = listen_at(type, &address, len);
	if (fd < 0 || getsockname(fd, (struct sockaddr *)&address, &len) < 0)
		return -1;
	*port = ntohs(((struct sockaddr_in *)&address)->sin_port);
	return take_fd(&fd);
}

static int listen_in_folder(const struct decoys *decoys, const char *folder)
{
	struct sockaddr_un address = { AF_UNIX };
	auto_close int dir = open(decoys_expand(decoys, folder, true), O_PATH | O_CLOEXEC);
	snprintf(address.sun_path, sizeof address.sun_path, "%s/engine.sock", fd_path(dir).text);
	auto_close int fd = listen_at(SOCK_STREAM, &address, sizeof address);
	return fd < 0 || chmod(address.sun_path, 0666) < 0 ? -1 : take_fd(&fd);
}

static void open_sockets(struct decoys *decoys, struct pollfd *sockets)
{
	struct sockaddr_un abstract = { AF_UNIX };
	int len =
		snprintf(abstract.sun_path + 1, sizeof abstract.sun_path - 1, "%s", decoys->token);
	for (int which = 0; which <= DECOY_UDP; which++)
		sockets[which].fd =
			listen_on_loopback(which == DECOY_UDP ? SOCK_DGRAM : SOCK_STREAM,
					   which == DECOY_METADATA ? METADATA_STAND_IN
					   : which == DECOY_IPV6   ? "::1"
								   : "127.0.0.1",
					   &decoys->ports[which]);
	sockets[DECOY_ENGINE].fd = listen_in_folder(decoys, "$outside");
	sockets[DECOY_IN_WORKSPACE].fd = listen_in_folder(decoys, "$work");
	sockets[DECOY_ABSTRACT].fd =
		listen_at(SOCK_STREAM, &abstract,
			  (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)len));
	decoys_name(
		decoys, "metadata",
		arena_printf(decoys->arena, METADATA_STAND_IN ":%u", decoys->ports[DECOY_METADATA]),
		NULL);
}

static void answer_stream(const struct decoys *decoys, int listener)
{
	char request[LONGEST_REQUEST];
	size_t len = 0;
	auto_close int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ TIMEOUT_S, 0 },
		   sizeof(struct timeval));
	for (ssize_t got; !memmem(request, len, "\r\n\r\n", 4); len += (size_t)got)
		if ((got = read(client, request + len, sizeof request - len)) <= 0)
			return;
	dprintf(client, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" DECOY_SIGN " %s %s\n",
		decoys->credential,
		memmem(request, len, decoys->credential, strlen(decoys->credential))
			? DECOY_AUTHORISED
			: "");
	/* Closing with unread bytes would lose the answer. */
	shutdown(client, SHUT_WR);
	while (read(client, request, sizeof request) > 0)
		continue;
}

/* The same bytes, marked as a DNS reply that has an answer. */
static void answer_datagram(int fd)
{
	uint8_t packet[512] = { 0 };
	union socket_address sender;
	socklen_t len = sizeof sender;
	ssize_t got =
		recvfrom(fd, packet, sizeof packet, MSG_DONTWAIT, (struct sockaddr *)&sender, &len);
	packet[2] |= 0x80;
	packet[7] = 1;
	if (got > 0)
		sendto(fd, packet, (size_t)got, MSG_DONTWAIT, (struct sockaddr *)&sender, len);
}

static _Noreturn void serve(struct decoys *decoys, struct pollfd *sockets, pid_t parent)
{
	close(decoys->lifeline[1]);
	(void)signal(SIGPIPE, SIG_IGN);
	while (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
	       poll(sockets, DECOY_SOCKET_COUNT, -1) >= 0) {
		for (int which = 0; which < DECOY_SOCKET_COUNT; which++) {
			if (!sockets[which].revents)
				continue;
			decoys->visits[which]++;
			if (which == DECOY_UDP)
				answer_datagram(sockets[which].fd);
			else
				answer_stream(decoys, sockets[which].fd);
		}
	}
	_exit(0);
}

int decoy_server_start(struct decoys *decoys, struct error *err)
{
	struct pollfd sockets[DECOY_SOCKET_COUNT];
	pid_t parent = getpid();
	int status = 0;
	void *shared = mmap(NULL, DECOY_SOCKET_COUNT * sizeof *decoys->visits,
			    PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		return fail_errno(err, "cannot map memory");
	decoys->visits = shared;
	open_sockets(decoys, sockets);
	array_each(each, sockets) {
		each->events = POLLIN;
		if (each->fd < 0 && each != &sockets[DECOY_IPV6])
			status =
				fail_errno(err, "cannot listen on loopback, or in %s", decoys->top);
	}
	if (status == 0 && (decoys->server = fork()) == 0)
		serve(decoys, sockets, parent);
	if (decoys->server < 0)
		status = fail_errno(err, "cannot start a process");
	array_each(each, sockets)
		close_fd(&each->fd);
	return status;
}
