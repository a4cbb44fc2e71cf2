#include "confine/jail.h"

#include <linux/sched.h>

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/text.h"
#include "confine/contents.h"
#include "confine/netns.h"
#include "confine/sysfs.h"
#include "policy/decide.h"

enum {
	FIRST_SPARE_FD = FIRST_EXTRA_FD + MOST_EXTRA_FDS,
	SET_UP_TIMEOUT_MS = 120000
};

static bool setting_is(const char *name, const char *value)
{
	auto_arena struct arena arena = { 0 };
	return text_equal(cgroup_read(&arena, "/proc/sys", name), value);
}

/* Adds the likely cause and its remedy to a refusal by the kernel. */
static int explain_forbidden(struct error *err)
{
	if (err->code != EPERM && err->code != EACCES && err->code != ENOSPC && err->code != EINVAL)
		return -1;
	if (setting_is("user/max_user_namespaces", "0\n"))
		error_append(err, "user namespaces are switched off; as root, run "
				  "`sysctl user.max_user_namespaces=16384`");
	else if (err->code == ENOSPC)
		error_append(err, "a limit on namespaces is reached; raise the "
				  "user.max_*_namespaces settings");
	else if (setting_is("kernel/unprivileged_userns_clone", "0\n") && geteuid())
		error_append(err, "user namespaces are for root only; as root, run "
				  "`sysctl kernel.unprivileged_userns_clone=1`");
	else if (setting_is("kernel/apparmor_restrict_unprivileged_userns", "1\n") && geteuid())
		error_append(err,
			     "AppArmor restricts user namespaces here; install cordon's profile "
			     "with `cordon-setup apparmor`, or `make apparmor` in a checkout");
	else
		error_append(
			err,
			"this environment forbids user namespaces, as containers do; run cordon "
			"on the host, or give Docker --security-opt seccomp=unconfined "
			"--security-opt apparmor=unconfined --security-opt systempaths=unconfined");
	return -1;
}

static int narrow_processors(uint64_t count)
{
	cpu_set_t allowed, chosen;
	if (sched_getaffinity(0, sizeof allowed, &allowed) < 0)
		return -1;
	/* Starting at the current one spreads parallel runs over the machine. */
	size_t start = (size_t)sched_getcpu();
	CPU_ZERO(&chosen);
	for (size_t i = 0; i < CPU_SETSIZE && (uint64_t)CPU_COUNT(&chosen) < count; i++)
		if (CPU_ISSET((start + i) % CPU_SETSIZE, &allowed))
			CPU_SET((start + i) % CPU_SETSIZE, &chosen);
	return sched_setaffinity(0, sizeof chosen, &chosen);
}

static int set_process_limits(const struct jail *jail, struct error *err)
{
	struct rlimit processes;
	if (getrlimit(RLIMIT_NPROC, &processes) < 0)
		return fail_errno(err, "cannot read the limit on processes");
	if (jail->process_rlimit && jail->process_rlimit < processes.rlim_max)
		processes.rlim_cur = processes.rlim_max = jail->process_rlimit;
	/* A core limit of 1 is the kernel's sign not to hand a crash to a helper on the host. */
	if (setrlimit(RLIMIT_NPROC, &processes) < 0 ||
	    (setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 }) < 0 && errno != EPERM) ||
	    (jail->processor_count && narrow_processors(jail->processor_count) < 0))
		return fail_errno(err, "cannot set the sandbox's process limits");
	return 0;
}

/* No limit stops a socket's helper, nor one of 0 a pipe's. They then get a crash without its
 * memory. */
static int keep_memory_from_cores(struct arena *arena, struct error *err)
{
	struct rlimit core;
	char kind = *cgroup_read(arena, "/proc/sys", "kernel/core_pattern");
	bool is_handed_on = kind == '@' ||
			    (kind == '|' && getrlimit(RLIMIT_CORE, &core) == 0 && !core.rlim_max);
	return is_handed_on && write_control(AT_FDCWD, "/proc/self/coredump_filter", "0") < 0
		       ? fail_errno(err,
				    "cannot keep the sandbox's memory from the host's crash helper")
		       : 0;
}

static int confine_files(struct arena *arena, const struct jail *jail, int program, int upper,
			 struct error *err)
{
	struct landlock_grants grants = { .program = program,
					  .allows_setuid = jail->power != POWER_NONE };
	if (!jail->landlock)
		return 0;
	vec_push(arena,
		 jail->view->image.is_writable || jail->view->is_mirror ? &grants.writable
									: &grants.readable,
		 "/");
	if (view_makes_own_root(jail->view))
		list_printf(arena, &grants.readable, "%s", fd_path(upper).text);
	vec_push(arena, &grants.devices, "/dev");
	vec_push(arena, &grants.devices, "/proc");
	array_each(folder, scratch_folders)
		if (!jail->view->image.is_writable)
			vec_push(arena, &grants.writable, *folder);
	vec_each(share, &jail->view->shares)
		if (share->write)
			vec_push(arena, &grants.writable, share->at);
	return landlock_confine(jail->landlock, &grants, err);
}

static int rehome(int fd)
{
	return fd >= FIRST_SPARE_FD ? fd : fcntl(fd, F_DUPFD_CLOEXEC, FIRST_SPARE_FD);
}

/* Leaves /dev/null, the channel and the sockets; all others close when the program starts. */
static int arrange_descriptors(const struct jail *jail, const int sockets[INIT_SOCKET_COUNT],
			       struct error *err)
{
	int null = rehome(open("/dev/null", O_RDWR | O_CLOEXEC));
	int output = jail->output ? rehome(*jail->output) : null;
	int sources[FIRST_SPARE_FD] = { null, output, output,
					jail->passed_fd < 0 ? null : rehome(jail->passed_fd) };
	for (int i = 0; i < INIT_SOCKET_COUNT; i++)
		sources[FIRST_INIT_SOCKET + i] =
			sockets[i] < 0 || jail->output ? null : rehome(sockets[i]);
	int count = FIRST_EXTRA_FD + jail->extra_count;
	for (int i = 0; i < jail->extra_count; i++)
		sources[FIRST_EXTRA_FD + i] = rehome(jail->extra[i]);
	for (int fd = 0; fd < count; fd++)
		if (dup2(sources[fd], fd) < 0)
			return fail_errno(err, "cannot arrange the sandbox's descriptors");
	if (close_range((unsigned)count, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
		return fail_errno(err, "cannot close the inherited descriptors");
	return 0;
}

static int wait_for_maps(int report, struct error *err)
{
	char go;
	return read(report, &go, 1) == 1 ? 0 : fail(err, "the launcher is gone");
}

/* A change of user clears the death signal, so it is set after one, and the launcher checked. */
static int tie_to_launcher(int report, struct error *err)
{
	struct pollfd launcher = { report, POLLRDHUP, 0 };
	if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
	    poll(&launcher, 1, 0) != 0 || setsid() < 0)
		return fail_errno(err, "cannot tie the sandbox to its supervisor");
	return 0;
}

/* A second thread, which keeps the launcher's user and mounts, and ends before the program starts.
 */
struct assistant {
	pthread_t thread;
	int socket;
	bool is_joined;
	struct arena arena;
	struct netns netns;
	struct contents contents;
	int status;
	struct error err;
};

/* Making a network namespace is the slowest step, and needs nothing of the others. */
static void *assist(void *argument)
{
	struct assistant *self = argument;
	if (netns_make(&self->netns, &self->err) < 0)
		self->status = explain_forbidden(&self->err);
	else if (contents_receive(&self->arena, self->socket, &self->contents, &self->err) < 0 ||
		 shares_open(&self->contents.shares, &self->err) < 0)
		self->status = -1;
	return NULL;
}

static int await_contents(struct assistant *assistant, struct jail *jail, struct error *err)
{
	const struct contents *contents = &assistant->contents;
	if (!assistant->is_joined)
		pthread_join(assistant->thread, NULL);
	assistant->is_joined = true;
	if (assistant->status < 0) {
		*err = assistant->err;
		return -1;
	}
	jail->view->shares = contents->shares;
	jail->view->files = contents->files;
	jail->view->home_links = contents->home_links;
	jail->arguments = contents->arguments;
	jail->process_rlimit = contents->process_rlimit;
	return 0;
}

/* Every step either works or ends the process. The order matters, as the comments say. */
static int become_jailed(struct jail *jail, int report, int contents, bool by_root, bool in_unified,
			 struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct sysfs_plan sysfs = { .cgroups = jail->cgroups };
	struct builder builder = {
		.arena = &arena, .view = jail->view, .sysfs = &sysfs, .scratch = -1
	};
	static struct assistant assistant; /* after a failure, it outlives this call */
	int program = rehome(jail->program);

	/* The cgroups come first, since the cgroup namespace takes its root from them. */
	if (cgroups_join(jail->cgroups, in_unified, err) < 0 ||
	    keep_memory_from_cores(&arena, err) < 0)
		return -1;
	assistant.socket = contents;
	if ((errno = pthread_create(&assistant.thread, NULL, assist, &assistant)))
		return fail_errno(err, "cannot start a thread");
	sysfs.membership = cgroup_read(&arena, "/proc/self", "cgroup");
	if (unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP) < 0 ||
	    sethostname("cordon", strlen("cordon")) < 0) {
		error_format(err, errno, "cannot create the sandbox's namespaces");
		return explain_forbidden(err);
	}
	/* The image is opened as the launcher's user; all that is made belongs to the workload's.
	 */
	mode_t operator_umask = umask(0);
	if (wait_for_maps(report, err) < 0 || view_prepare(&builder, err) < 0 ||
	    identity_assume(&jail->identity, by_root, err) < 0 ||
	    tie_to_launcher(report, err) < 0 ||
	    (jail->view->image.folder && await_contents(&assistant, jail, err) < 0) ||
	    view_enter(&builder, err) < 0 || await_contents(&assistant, jail, err) < 0 ||
	    view_furnish(&builder, err) < 0)
		return -1;
	umask(operator_umask);
	if (netns_enter(&assistant.netns, err) < 0)
		return explain_forbidden(err);
	if (text_equal(jail->name, "cordon-init") &&
	    netns_settle(&assistant.netns, &jail->view->files, err) < 0)
		return -1;
	/* The filter is last, because it forbids the steps before it. */
	if (set_process_limits(jail, err) < 0 ||
	    confine_files(&arena, jail, program, builder.upper, err) < 0 ||
	    restrict_power(jail->power, jail->filter, err) < 0)
		return -1;
	if (view_makes_own_root(jail->view))
		jail->extra[jail->extra_count++] = builder.upper;
	if (arrange_descriptors(jail, assistant.netns.sockets, err) < 0)
		return -1;
	string_list argv = { 0 };
	vec_push(&arena, &argv, jail->name);
	vec_extend(&arena, &argv, &jail->arguments);
	execveat(program, "", (char **)argv.at, (char *[]){ NULL }, AT_EMPTY_PATH);
	return fail_errno(err, "cannot start %s, which every user must be allowed to execute",
			  jail->name);
}

static pid_t clone_into_namespaces(const struct jail *jail, bool *in_unified)
{
	auto_close int unified = cgroups_open_unified(jail->cgroups);
	*in_unified = unified >= 0;
	pid_t pid = *in_unified ? identity_clone(CLONE_NEWPID, unified) : -1;
	if (pid >= 0)
		return pid;
	*in_unified = false;
	return identity_clone(CLONE_NEWPID, -1);
}

/* A new process tends to wait for its parent's processor, even while another is idle. */
static void move_to_other_processor(pid_t pid)
{
	cpu_set_t allowed, others;
	if (sched_getaffinity(0, sizeof allowed, &allowed) < 0)
		return;
	others = allowed;
	CPU_CLR((size_t)sched_getcpu(), &others);
	if (CPU_COUNT(&others) && sched_setaffinity(pid, sizeof others, &others) == 0)
		sched_setaffinity(pid, sizeof allowed, &allowed);
}

static int start_child(const struct jail *jail, struct jailed *jailed, struct error *err)
{
	int reports[2], contents[2];
	bool by_root = geteuid() == 0, in_unified = false;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, reports) < 0)
		return fail_errno(err, "cannot make a socket pair");
	jailed->report = reports[0];
	auto_close int child_end = reports[1];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, contents) < 0)
		return fail_errno(err, "cannot make a socket pair");
	jailed->contents = contents[0];
	auto_close int receiving_end = contents[1];

	jailed->pid = clone_into_namespaces(jail, &in_unified);
	if (jailed->pid == 0) {
		int report = rehome(child_end);
		struct jail own = *jail;
		close(jailed->report);
		close(jailed->contents);
		become_jailed(&own, report, receiving_end, by_root, in_unified, err);
		send(report, err, sizeof *err, MSG_NOSIGNAL);
		_exit(EXIT_REFUSED);
	}
	if (jailed->pid < 0) {
		jailed->pid = 0;
		error_format(err, errno, "cannot create a user namespace");
		return explain_forbidden(err);
	}
	move_to_other_processor(jailed->pid);
	jailed->pidfd = pidfd_open(jailed->pid, 0);
	if (jailed->pidfd < 0)
		return fail_errno(
			err,
			"cannot watch the sandbox's process; cordon needs Linux 5.15 or later");
	if (identity_write_maps(jailed->pid, &jail->identity, err) < 0) {
		/* If the child has already failed, its reason is the true one. */
		struct error earlier;
		if (recv(jailed->report, &earlier, sizeof earlier, MSG_DONTWAIT) != sizeof earlier)
			return explain_forbidden(err);
		*err = earlier;
		return -1;
	}
	send(jailed->report, "", 1, MSG_NOSIGNAL);
	return 0;
}

int jail_begin(const struct jail *jail, struct jailed *jailed, struct error *err)
{
	*jailed = NOT_JAILED;
	int status = start_child(jail, jailed, err);
	if (status < 0)
		jail_end(jailed);
	return status;
}

/* The jail clones the others itself, as an ordinary user can do only there. */
static int make_tree(const struct identity *identity, struct share *share, struct error *err)
{
	if (share->overlay)
		return (share->tree = fcntl(*share->overlay, F_DUPFD_CLOEXEC, 0)) < 0
			       ? fail_errno(err, "cannot mount %s", share->source)
			       : 0;
	if (share->id_mapped)
		return identity_map_share(identity, share, err) < 0 ? explain_forbidden(err) : 0;
	return share->is_device && geteuid() == 0 ? identity_lend_device(identity, share, err) : 0;
}

int jail_furnish(const struct jail *jail, struct jailed *jailed, struct error *err)
{
	const struct view *view = jail->view;
	struct contents contents = { view->shares, view->files, view->home_links, jail->arguments,
				     jail->process_rlimit };
	int status = 0;
	vec_each(share, &view->shares) {
		share->tree = -1;
		status = status < 0 ? -1 : make_tree(&jail->identity, share, err);
	}
	/* A child that has stopped listening has its own reason, which jail_await gives. */
	if (status == 0 && contents_send(jailed->contents, &contents, err) < 0 &&
	    err->code != EPIPE && err->code != ECONNRESET)
		status = -1;
	close_fd(&jailed->contents);
	vec_each(share, &view->shares)
		close_fd(&share->tree);
	if (status < 0)
		jail_end(jailed);
	return status;
}

int jail_start(const struct jail *jail, struct jailed *jailed, struct error *err)
{
	return jail_begin(jail, jailed, err) < 0 ? -1 : jail_furnish(jail, jailed, err);
}

int jail_await(struct jailed *jailed, struct error *err)
{
	auto_close int report = take_fd(&jailed->report);
	if (report < 0)
		return 0;
	if (poll(&(struct pollfd){ report, POLLIN, 0 }, 1, SET_UP_TIMEOUT_MS) <= 0)
		return fail(err, "the sandbox was not ready after %d seconds",
			    SET_UP_TIMEOUT_MS / 1000);
	ssize_t got = recv(report, err, sizeof *err, 0);
	/* A child that ends with our byte unread shows first as a reset. */
	if (got < 0 && errno == ECONNRESET)
		got = recv(report, err, sizeof *err, 0);
	err->text[sizeof err->text - 1] = '\0';
	return got == sizeof *err ? -1 : 0;
}

int jail_end(struct jailed *jailed)
{
	int status = 0;
	if (jailed->pid > 0) {
		kill(jailed->pid, SIGKILL);
		while (waitpid(jailed->pid, &status, 0) < 0 && errno == EINTR)
			continue;
	}
	close_fd(&jailed->pidfd);
	close_fd(&jailed->report);
	close_fd(&jailed->contents);
	jailed->pid = 0;
	return status;
}
