#include "programs/init/guest.h"

#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/text.h"
#include "confine/restrict.h"
#include "programs/init/gvisor_nat.h"
#include "programs/init/network.h"

enum {
	FIRST_SPARE_FD = FIRST_INIT_SOCKET + INIT_SOCKET_COUNT,
	OWN_THREADS = 2
};

void *guest_carry(void *tunnel)
{
	struct error err;
	bool ignored;
	while (tunnel_turn(tunnel, -1, &ignored, &err) > CHANNEL_CLOSED)
		continue;
	_exit(EXIT_REFUSED);
}

static int set_aside(int fd)
{
	auto_close int low = fd;
	return fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, FIRST_SPARE_FD);
}

/* /dev/null stands in for the raw sockets; see direct.h. */
int guest_arrange_descriptors(struct tunnel *tunnel)
{
	struct sockaddr_in resolver = { AF_INET, htons(53), { htonl(RESOLVER_ADDRESS) } };
	int ends[2];
	if (close_range(CHANNEL_FD, HIGHEST_FD, 0) < 0 ||
	    socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
		return -1;
	tunnel_init(tunnel, set_aside(ends[0]), set_aside(dup(STDIN_FILENO)), true);
	auto_close int channel = set_aside(ends[1]);
	auto_close int null = set_aside(open("/dev/null", O_RDWR));
	auto_close int dns = set_aside(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0));
	if (bind(dns, (struct sockaddr *)&resolver, sizeof resolver) < 0 ||
	    dup2(null, STDIN_FILENO) < 0)
		return -1;
	for (int fd = CHANNEL_FD; fd < FIRST_SPARE_FD; fd++)
		if (dup2(fd == CHANNEL_FD                       ? channel
			 : fd == FIRST_INIT_SOCKET + SOCKET_DNS ? dns
								: null,
			 fd) < 0)
			return -1;
	return tunnel->near.fd < 0 || tunnel->far.fd < 0 ? -1 : 0;
}

int guest_take_channel(struct tunnel *tunnel)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
		return -1;
	auto_close int channel = ends[1];
	tunnel_init(tunnel, set_aside(ends[0]), set_aside(dup(CHANNEL_FD)), true);
	return tunnel->near.fd < 0 || tunnel->far.fd < 0 ? -1 : dup2(channel, CHANNEL_FD);
}

/* The host's files reach this kernel as root's. In a namespace, root then appears as the user. */
int guest_become_user(unsigned uid, unsigned gid)
{
	unsigned own_uid = geteuid(), own_gid = getegid();
	if (unshare(CLONE_NEWUSER) < 0 || write_id_map("/proc/self/uid_map", uid, own_uid) < 0)
		return -1;
	/* Current gVisor requires this, as Linux does. Debian's has no such file. */
	if (write_control(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 && errno != ENOENT)
		return -1;
	return write_id_map("/proc/self/gid_map", gid, own_gid);
}

/* A thread, since the workload could signal or trace a process. */
int guest_start_thread(void *(*run)(void *), void *argument, struct error *err)
{
	pthread_t thread;
	sigset_t all, before;
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	errno = pthread_create(&thread, NULL, run, argument);
	if (errno)
		return fail_errno(err, "cannot start a thread");
	return sigprocmask(SIG_SETMASK, &before, NULL);
}

int guest_confine(struct tunnel *tunnel, char **words, unsigned own_threads, struct error *err)
{
	rlim_t tasks = strtoull(words[2], NULL, 10) + own_threads;
	umask((mode_t)strtoul(words[3], NULL, 8));
	if (guest_arrange_descriptors(tunnel) < 0)
		return fail_errno(err, "cannot arrange the guest's descriptors");
	if (sink_open(&direct_watcher, err) < 0 || gvisor_nat_open(err) < 0)
		return -1;
	if (guest_become_user((unsigned)strtoul(words[0], NULL, 10),
			      (unsigned)strtoul(words[1], NULL, 10)) < 0)
		return fail_errno(err, "cannot become the sandbox's user");
	if (setrlimit(RLIMIT_NPROC, &(struct rlimit){ tasks, tasks }) < 0 ||
	    (setsid() < 0 && errno != EPERM))
		return fail_errno(err, "cannot set limits.pids");
	return drop_capabilities(err) < 0 ? -1 : load_seccomp(&gvisor_filter, err);
}

int guest_begin(char **words, struct error *err)
{
	static struct tunnel tunnel;
	return guest_confine(&tunnel, words, OWN_THREADS, err) < 0
		       ? -1
		       : guest_start_thread(guest_carry, &tunnel, err);
}

_Noreturn void guest_linger(void)
{
	for (;;)
		pause();
}
