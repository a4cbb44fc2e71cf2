/*
 * An engine's container has no route, and no capability with which to add one. So connect and
 * sendto are intercepted for their address. A caller can hide that, but not from the kernel's count
 * of calls that found no route.
 */
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/xattr.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "confine/restrict.h"
#include "programs/init/direct.h"
#include "programs/init/intercept.h"

enum {
	COUNT_PERIOD_MS = 250
};

static struct {
	int ends[2], timer;
	_Atomic uint64_t reported;
} connects;

static bool is_udp(const struct seccomp_notif *call)
{
	char path[64], protocol[16] = "";
	snprintf(path, sizeof path, "/proc/%u/fd/%d", call->pid, (int)call->data.args[0]);
	getxattr(path, "system.sockprotoname", protocol, sizeof protocol - 1);
	return text_starts(protocol, "UDP");
}

static int note_call(const struct seccomp_notif *call)
{
	static const uint8_t zeros[sizeof(struct in6_addr) - 1];
	const __u64 *words = call->data.args + (call->data.nr == SYS_connect ? 1 : 4);
	union socket_address target = { 0 };
	char path[64];
	/* Docker's own filter refuses process_vm_readv. */
	snprintf(path, sizeof path, "/proc/%u/mem", call->pid);
	auto_close int memory = open(path, O_RDONLY | O_CLOEXEC);
	if (pread(memory, &target, MIN(words[1], sizeof target), (off_t)words[0]) <= 0 ||
	    (target.any.sa_family != AF_INET && target.any.sa_family != AF_INET6))
		return PASS_ON;
	struct direct_attempt attempt = { ip_from_socket_address(&target.any),
					  ntohs(target.v4.sin_port) };
	const uint8_t *bytes = attempt.address.bytes;
	if (ip_is_v4(&attempt.address) ? bytes[12] == 127 || memcmp(bytes + 12, zeros, 4) == 0
				       : memcmp(bytes, zeros, sizeof zeros) == 0 && bytes[15] <= 1)
		return PASS_ON;
	attempt.is_udp = is_udp(call);
	connects.reported += write(connects.ends[1], &attempt, sizeof attempt) > 0;
	return PASS_ON;
}

/* The first file has a line of names and one of numbers, and the second a line for each. */
static uint64_t count_unrouted(void)
{
	auto_buf struct buf v4 = { 0 }, v6 = { 0 };
	read_file(AT_FDCWD, "/proc/net/snmp", MIB, &v4);
	read_file(AT_FDCWD, "/proc/net/snmp6", MIB, &v6);
	const char *name = strstr(buf_text(&v4), " OutNoRoutes"),
		   *number = strchr(buf_text(&v4), '\n'),
		   *line = strstr(buf_text(&v6), "Ip6OutNoRoutes");
	for (const char *at = v4.data; name && number && at <= name; at++)
		number = *at == ' ' ? strchr(number + 1, ' ') : number;
	return (name && number ? strtoull(number, NULL, 10) : 0) +
	       (line ? strtoull(line + strlen("Ip6OutNoRoutes"), NULL, 10) : 0);
}

static bool take(struct direct_attempt *attempt)
{
	if (read(connects.ends[0], attempt, sizeof *attempt) > 0)
		return true;
	while (read(connects.timer, &(uint64_t){ 0 }, sizeof(uint64_t)) > 0)
		continue;
	/* In this order, since a call is reported before the kernel counts it. */
	uint64_t unrouted = count_unrouted(), reported = connects.reported;
	attempt->unnamed = unrouted > reported ? (uint32_t)(unrouted - reported) : 0;
	connects.reported += attempt->unnamed;
	return attempt->unnamed;
}

int connects_start(struct direct_watcher *watcher, struct error *err)
{
	struct itimerspec period = { timespec_of(COUNT_PERIOD_MS), timespec_of(COUNT_PERIOD_MS) };
	connects.reported = count_unrouted();
	connects.timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	if (pipe2(connects.ends, O_NONBLOCK | O_CLOEXEC) < 0 ||
	    timerfd_settime(connects.timer, 0, &period, NULL) < 0 ||
	    access("/proc/net/snmp", R_OK) < 0)
		return fail_errno(err, "cannot watch for direct connections");
	*watcher = (struct direct_watcher){ { connects.ends[0], connects.timer }, take };
	return intercept_start(listen_for_connects, note_call, err);
}
