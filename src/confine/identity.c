#include "confine/identity.h"

#include <linux/capability.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/path.h"

enum {
	NOBODY = 65534,
	ORDINARY_ID = 1000,
	/* Above the ranges that distributions give to users and containers. */
	UNUSED_IDS_START = 0x70000000,
	UNUSED_RANGES_START = 0x71000000,
	UNUSED_RANGES = 2048,
	LASTING_ID = UNUSED_RANGES_START + UNUSED_RANGES * (SUBORDINATE_COUNT + 1),
};

static bool is_mapped(const char *map, unsigned id)
{
	auto_buf struct buf text = { 0 };
	if (read_file(AT_FDCWD, map, 65536, &text) < 0 || !text.len)
		return false;
	for (char *at = text.data; *at && at[1];) {
		unsigned long first = strtoul(at, &at, 10);
		(void)strtoul(at, &at, 10);
		unsigned long count = strtoul(at, &at, 10);
		if (count == 0 || (id >= first && id - first < count))
			return count != 0;
	}
	return false;
}

/* An id that nothing else on the host runs as, where there is room for one. */
static unsigned unused_id(const char *map)
{
	unsigned id = UNUSED_IDS_START + (unsigned)getpid();
	return is_mapped(map, id) ? id : NOBODY;
}

unsigned identity_unused_range(void)
{
	unsigned first =
		UNUSED_RANGES_START + (unsigned)getpid() % UNUSED_RANGES * (SUBORDINATE_COUNT + 1);
	return is_mapped("/proc/self/uid_map", first) && is_mapped("/proc/self/gid_map", first)
		       ? first
		       : 0;
}

void identity_make_lasting(struct identity *identity)
{
	if (geteuid() != 0)
		return;
	identity->first_subuid = identity->first_subgid = LASTING_ID + 1;
	if (identity->host_uid >= UNUSED_IDS_START)
		identity->host_uid = identity->host_gid = LASTING_ID;
}

struct identity identity_choose(const struct stat *workspace)
{
	if (geteuid() != 0)
		return (struct identity){ geteuid(), geteuid(), getegid() ? getegid() : ORDINARY_ID,
					  getegid() };
	bool has_owner = workspace && workspace->st_uid, has_group = has_owner && workspace->st_gid;
	return (struct identity){
		.uid = has_owner ? workspace->st_uid : ORDINARY_ID,
		.host_uid = has_owner ? workspace->st_uid : unused_id("/proc/self/uid_map"),
		.gid = has_group ? workspace->st_gid : ORDINARY_ID,
		.host_gid = has_group   ? workspace->st_gid
			    : has_owner ? NOBODY
					: unused_id("/proc/self/gid_map"),
	};
}

/* Only a dumpable child's id maps can be written. It must stop being so once they are. */
pid_t identity_clone(uint64_t namespaces, int cgroup)
{
	uint64_t flags = CLONE_NEWUSER | namespaces;
	struct clone_args args = { .flags = flags | CLONE_INTO_CGROUP,
				   .exit_signal = SIGCHLD,
				   .cgroup = (unsigned)cgroup };
	int dumpable = prctl(PR_GET_DUMPABLE);
	prctl(PR_SET_DUMPABLE, 1);
	long pid = cgroup >= 0 ? syscall(SYS_clone3, &args, sizeof args) :
#if defined(__s390__)
			       syscall(SYS_clone, NULL, flags | SIGCHLD, NULL, NULL, NULL);
#else
			       syscall(SYS_clone, flags | SIGCHLD, NULL, NULL, NULL, NULL);
#endif
	int cause = errno;
	if (pid != 0 && dumpable != 1)
		prctl(PR_SET_DUMPABLE, 0);
	errno = cause;
	return (pid_t)pid;
}

static int write_map(pid_t pid, const char *name, unsigned inside, unsigned outside)
{
	auto_arena struct arena arena = { 0 };
	return write_id_map(arena_printf(&arena, "/proc/%d/%s", pid, name), inside, outside);
}

int identity_write_maps(pid_t pid, const struct identity *identity, struct error *err)
{
	char setgroups[64];
	snprintf(setgroups, sizeof setgroups, "/proc/%d/setgroups", pid);
	if (identity->first_subuid)
		return identity_write_subordinate_maps(pid, identity, err);
	if ((geteuid() != 0 && write_control(AT_FDCWD, setgroups, "deny") < 0) ||
	    write_map(pid, "uid_map", identity->uid, identity->host_uid) < 0 ||
	    write_map(pid, "gid_map", identity->gid, identity->host_gid) < 0)
		return fail_errno(err, "cannot map user %u into the sandbox's user namespace",
				  identity->host_uid);
	return 0;
}

/* System calls, because the C library's wrappers would signal threads that exist only in the
 * parent. */
int identity_assume(const struct identity *identity, bool launched_by_root, struct error *err)
{
	if ((launched_by_root && syscall(SYS_setgroups, 0, NULL) < 0) ||
	    syscall(SYS_setresgid, identity->gid, identity->gid, identity->gid) < 0 ||
	    syscall(SYS_setresuid, identity->uid, identity->uid, identity->uid) < 0)
		return fail_errno(err, "cannot become the sandbox's user");
	return 0;
}

/* The change would also drop root's access to files, and its signal for the parent's death. */
void identity_create_as(uid_t uid, gid_t gid)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2];
	int cause = errno, on_death = 0;
	if (geteuid() != 0 || syscall(SYS_capget, &header, sets) < 0)
		return;
	prctl(PR_GET_PDEATHSIG, &on_death);
	setfsgid(gid);
	setfsuid(uid);
	syscall(SYS_capset, &header, sets);
	prctl(PR_SET_PDEATHSIG, on_death);
	prctl(PR_SET_DUMPABLE, 0);
	errno = cause;
}

int identity_leave_root(struct error *err)
{
	struct identity nobody = identity_choose(NULL);
	if (geteuid() != 0)
		return 0;
	if (identity_assume(&(struct identity){ .uid = nobody.host_uid, .gid = nobody.host_gid },
			    true, err) < 0)
		return -1;
	return setuid(0) == 0 ? fail(err, "it could become root again") : 0;
}

/* It shares its parent's memory and thread-local storage, so it makes bare system calls only. */
__attribute__((no_sanitize("address"))) static int wait_to_be_killed(void *parent)
{
	syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
	if (syscall(SYS_getppid) == *(pid_t *)parent)
		syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0);
	return 0;
}

/* A mapping for a mount can only be given as a user namespace, and one needs a process to begin. */
static int open_mapping(const struct identity *identity, const struct stat *owner)
{
	_Alignas(16) char stack[16384];
	char path[64];
	pid_t parent = getpid();
	pid_t pid = clone(wait_to_be_killed, stack + sizeof stack,
			  CLONE_VM | CLONE_FILES | CLONE_NEWUSER | SIGCHLD, &parent);
	if (pid < 0)
		return -1;
	snprintf(path, sizeof path, "/proc/%d/ns/user", pid);
	int mapping = -1;
	if (write_map(pid, "uid_map", owner->st_uid, identity->host_uid) == 0 &&
	    write_map(pid, "gid_map", owner->st_gid, identity->host_gid) == 0)
		mapping = open(path, O_RDONLY | O_CLOEXEC);
	int cause = errno;
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	errno = cause;
	return mapping;
}

int identity_lend_device(const struct identity *identity, struct share *share, struct error *err)
{
	const char *name = path_name(share->source);
	share->tree =
		new_mount("tmpfs", (const char *[]){ "mode", "0755", NULL }, MOUNT_ATTR_NOSUID);
	if (share->tree < 0 || mknodat(share->tree, name, S_IFCHR, share->st.st_rdev) < 0 ||
	    fchmodat(share->tree, name, 0600, 0) < 0 ||
	    fchownat(share->tree, name, identity->host_uid, identity->host_gid, 0) < 0)
		return fail_errno(err, "cannot make a copy of %s for the jail", share->source);
	return 0;
}

int identity_map_share(const struct identity *identity, struct share *share, struct error *err)
{
	auto_close int mapping = open_mapping(identity, &share->st);
	if (mapping < 0)
		return fail_errno(err, "cannot create a user namespace");
	struct mount_attr change = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)mapping };
	share->tree = clone_mounts(AT_FDCWD, share->source,
				   MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV |
					   (share->write ? 0 : MOUNT_ATTR_RDONLY));
	if (share->tree >= 0 && mount_setattr(share->tree, "", AT_EMPTY_PATH | AT_RECURSIVE,
					      &change, sizeof change) == 0)
		return 0;
	return fail(err,
		    "%s belongs to root, the workload is never the host's root, and an id-mapped "
		    "mount of it "
		    "failed (%s); give it to an ordinary user with chown -R",
		    share->source, strerror(errno));
}
