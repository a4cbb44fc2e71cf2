/* cordon-init that serves its own sync: in an engine's container, or in an inner jail. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "confine/restrict.h"
#include "confine/view.h"
#include "policy/decide.h"
#include "programs/init/guest.h"
#include "programs/init/gvisor_nat.h"
#include "programs/init/network.h"
#include "programs/init/own_root.h"
#include "programs/init/sync.h"
#include <sched.h>

#define CGROUPS "/sys/fs/cgroup"
enum {
	OWN_THREADS = 3,
	DEATH_TIMEOUT_MS = 2000
};

static struct tunnel tunnel;
static int sync_stream;
static bool watches_connects; /* which takes one more thread */

static int prepare(struct guest *guest, struct arena *arena, const struct guest_setup *setup,
		   struct error *err)
{
	guest->root = open("/", O_PATH | O_CLOEXEC);
	rlim_t tasks = setup->fixed.pids + OWN_THREADS + watches_connects;
	if (setup->fixed.pids && setrlimit(RLIMIT_NPROC, &(struct rlimit){ tasks, tasks }) < 0)
		return fail_errno(err, "cannot set limits.pids");
	umask((mode_t)setup->fixed.umask);
	if (setup->fixed.has_own_root)
		return own_root_hand_over(guest->root, setup, err);
	bool is_unified = access(CGROUPS "/cgroup.controllers", F_OK) == 0;
	guest->cgroups.of[CONTROL_MEMORY] =
		(struct control){ is_unified ? 2 : 1, is_unified ? CGROUPS : CGROUPS "/memory" };
	guest->cgroups.of[CONTROL_PIDS] =
		(struct control){ is_unified ? 2 : 1, is_unified ? CGROUPS : CGROUPS "/pids" };
	/* runc gives a tmpfs the mode of the image's folder beneath, which is read-only. */
	array_each(folder, scratch_folders)
		chmod(*folder, text_equal(*folder, SANDBOX_HOME) ? 0700 : 01777);
	auto_close int home = open(SANDBOX_HOME, O_PATH | O_CLOEXEC);
	return link_into_home(arena, home, &setup->home_links, err);
}

static void end_workload(struct guest *guest)
{
	int64_t end = steady_clock_ms() + DEATH_TIMEOUT_MS;
	while (kill(-1, SIGKILL) == 0 && steady_clock_ms() < end)
		usleep(500);
}

static void *serve_sync(void *unused)
{
	struct guest guest = { .cgroups.oom_event = -1,
			       .init = -1,
			       .prepare = prepare,
			       .end_workload = end_workload };
	sync_serve(sync_stream, &guest);
	_exit(EXIT_REFUSED);
}

static int start_threads(struct error *err)
{
	int stream[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) < 0)
		return fail_errno(err, "cannot make the file sync's stream");
	tunnel_add_sync(&tunnel, stream[0]);
	sync_stream = stream[1];
	return guest_start_thread(guest_carry, &tunnel, err) < 0
		       ? -1
		       : guest_start_thread(serve_sync, NULL, err);
}

int container_begin(struct error *err)
{
	bool is_gvisor = kernel_is_gvisor();
	if (geteuid() == 0)
		return fail(err, "the engine started the container as root");
	/* The engine gives no capability, and only a network of its own can be given a sink. */
	if (is_gvisor && (guest_become_user(geteuid(), getegid()) < 0 || unshare(CLONE_NEWNET) < 0))
		return fail_errno(err, "cannot make the container's network namespace");
	if (guest_arrange_descriptors(&tunnel) < 0 ||
	    (tunnel.far.output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)) < 0 ||
	    dup2(STDERR_FILENO, STDOUT_FILENO) < 0 || set_nonblocking(tunnel.far.fd) < 0 ||
	    set_nonblocking(tunnel.far.output) < 0)
		return fail_errno(err, "cannot arrange the container's descriptors");
	tunnel.far.is_plain = true;
	watches_connects = !is_gvisor;
	/* As on the container tier, no crash goes to a helper on the host. */
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 });
	if (is_gvisor && (sink_open(&direct_watcher, err) < 0 || drop_capabilities(err) < 0))
		return -1;
	if (load_seccomp(is_gvisor ? &gvisor_filter : &workload_filter, err) < 0 ||
	    start_threads(err) < 0)
		return -1;
	return watches_connects ? connects_start(&direct_watcher, err) : 0;
}

int guest_copies_begin(char **words, struct error *err)
{
	return guest_confine(&tunnel, words, OWN_THREADS, err) < 0 ? -1 : start_threads(err);
}

int jailed_begin(struct error *err)
{
	return guest_take_channel(&tunnel) < 0
		       ? fail_errno(err, "cannot arrange the sandbox's descriptors")
		       : start_threads(err);
}

int guest_root_begin(char **places, struct error *err)
{
	umask(0);
	if (guest_arrange_descriptors(&tunnel) < 0 || (setsid() < 0 && errno != EPERM))
		return fail_errno(err, "cannot arrange the guest's descriptors");
	if (sink_open(&direct_watcher, err) < 0 || own_root_enter(places, err) < 0 ||
	    gvisor_nat_open(err) < 0 ||
	    restrict_power(POWER_ROOT_KEEPER, &gvisor_root_filter, err) < 0)
		return -1;
	return start_threads(err);
}
