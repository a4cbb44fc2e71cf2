/*
 * runsc gets the jail's own view as its root file system, guards and all. It runs as the root of a
 * further user namespace, where the kernel locks every mount that the jail has made.
 */
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include "base/file.h"
#include "base/units.h"
#include "confine/identity.h"
#include "programs/bridge/bridge.h"
#include "runtime/runsc.h"
#include <linux/capability.h>
#include <sys/wait.h>

#define NAMESPACES (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET)

/* Only a process that stays outside a namespace can give it more ids than its own. */
static int map_all_ids(void)
{
	auto_arena struct arena arena = { 0 };
	const char *map = arena_printf(&arena, "0 0 1\n1 1 %d\n", SUBORDINATE_COUNT);
	int ends[2], status = -1;
	pid_t pid = pipe(ends) < 0 ? -1 : fork();
	if (pid == 0) {
		close(ends[1]);
		_exit(read(ends[0], &(char){ 0 }, 1) < 0 ||
		      write_control(AT_FDCWD, "/proc/1/uid_map", map) < 0 ||
		      write_control(AT_FDCWD, "/proc/1/gid_map", map) < 0);
	}
	if (pid < 0 || unshare(NAMESPACES) < 0)
		return -1;
	close(ends[0]);
	close(ends[1]);
	return waitpid(pid, &status, 0) < 0 || status ? -1 : 0;
}

static int enter_namespaces(bool has_all_ids)
{
	unsigned uid = geteuid(), gid = getegid();
	/* Only a dumpable process owns its files in /proc. */
	if (prctl(PR_SET_DUMPABLE, 1) < 0)
		return -1;
	if (has_all_ids)
		return map_all_ids();
	if (unshare(NAMESPACES) < 0 ||
	    write_control(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
	    write_id_map("/proc/self/uid_map", 0, uid) < 0)
		return -1;
	return write_id_map("/proc/self/gid_map", 0, gid);
}

/* An unbindable mount is left out of the copy of the view, so the workload never meets it. */
static int lay_out_bundle(void)
{
	auto_buf struct buf config = { 0 };
	if (read_file(AT_FDCWD, RUNSC_BUNDLE "/config.json", 64 * MIB, &config) < 0 ||
	    mount("bundle", RUNSC_BUNDLE, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0700,size=80m") <
		    0 ||
	    mount(NULL, RUNSC_BUNDLE, NULL, MS_UNBINDABLE, NULL) < 0 ||
	    create_file(AT_FDCWD, RUNSC_BUNDLE "/config.json", 0600, config.data, config.len) < 0 ||
	    mkdir(RUNSC_ROOT, 0755) < 0 || mount("/", RUNSC_ROOT, NULL, MS_BIND | MS_REC, NULL) < 0)
		return -1;
	/* The guest has its own, but a broken one could still ask for what lies beneath. */
	return mount("none", RUNSC_ROOT "/proc", "tmpfs", MS_RDONLY, NULL);
}

int exec_runtime(char **flags, struct error *err)
{
	static const char *const fixed[] = { "runsc",           "--root=" RUNSC_BUNDLE "/state",
					     "--rootless",      "--ignore-cgroups",
					     "--network=none",  "--platform=systrap",
					     "--overlay2=none", "--host-uds=none",
					     "--host-fifo=none" };
	static const char *const last[] = { "run", "--bundle=" RUNSC_BUNDLE, "cordon" };
	auto_arena struct arena arena = { 0 };
	string_list argv = { 0 };
	array_each(word, fixed)
		vec_push(&arena, &argv, *word);
	while (*flags)
		vec_push(&arena, &argv, *flags++);
	array_each(word, last)
		vec_push(&arena, &argv, *word);
	/* Unless it is told, runsc looks beside its own path, where an image can have files. */
	static const char *const env[] = { "GVISOR_SIDECAR_BINARIES_DIR=" RUNSC_SIDECARS, NULL };
	if (enter_namespaces(prctl(PR_CAPBSET_READ, CAP_SETUID) > 0) < 0)
		return fail_errno(err, "cannot make the namespaces for runsc");
	if (lay_out_bundle() < 0 || chdir(RUNSC_BUNDLE) < 0)
		return fail_errno(err, "cannot lay out the bundle for runsc");
	execveat(RUNTIME_PROGRAM_FD, "", (char **)argv.at, (char **)env, AT_EMPTY_PATH);
	return fail_errno(
		err,
		"cannot execute runsc, which must be a static build that every user may execute");
}
