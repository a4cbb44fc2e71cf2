/* Finds a place in each cgroup hierarchy where this process may make children, and leaves it. */
#include <spawn.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "confine/cgroup.h"
#include "confine/scope.h"

enum {
	REMOVAL_TIMEOUT_MS = 5000
};

static const char *const controller_names[] = { "memory", "pids", "cpu" };

static bool has_word(const char *list, const char *word)
{
	size_t len = strlen(word);
	for (const char *at = list; (at = strstr(at, word)); at += len)
		if ((at == list || strchr(", ", at[-1])) && strchr(", \n", at[len]))
			return true;
	return false;
}

/* This process's cgroup for a version 1 controller, or for version 2 if that is NULL. */
static const char *own_cgroup(struct arena *arena, const char *membership, const char *controller)
{
	char *rest = arena_strdup(arena, membership);
	for (char *line; (line = strsep(&rest, "\n"));) {
		strsep(&line, ":");
		const char *controllers = strsep(&line, ":");
		if (line && (controller ? has_word(controllers, controller) : !*controllers))
			return line;
	}
	return NULL;
}

/* The folder at which that cgroup is mounted, or NULL. */
static const char *own_folder(struct arena *arena, const char *mounts, const char *membership,
			      const char *controller)
{
	const char *own = own_cgroup(arena, membership, controller), *found = NULL;
	const char *type = controller ? " - cgroup " : " - cgroup2 ";
	char *rest = arena_strdup(arena, mounts);
	for (char *line; own && (line = strsep(&rest, "\n"));) {
		const char *tail = strstr(line, type), *fields[5] = { 0 };
		if (!tail || (controller && !has_word(strrchr(tail, ' '), controller)))
			continue;
		array_each(field, fields)
			*field = strsep(&line, " ");
		const char *below = fields[4] ? path_within(fields[3], own) : NULL;
		if (below)
			found = path_join(arena, fields[4], below);
	}
	return found;
}

static const char *run_folder(struct arena *arena, const char *parent, const char *run_id)
{
	return path_join(arena, parent, arena_printf(arena, "cordon-%s", run_id));
}

/* Where the launcher waits, beside the run's cgroup, when it has to vacate their parent. */
static const char *supervisor_leaf(struct arena *arena, const char *run_path)
{
	return arena_printf(arena, "%s-supervisor", run_path);
}

static const char *controller_changes(struct arena *arena, const char *folder, char sign)
{
	const char *offered = cgroup_read(arena, folder, "cgroup.controllers"), *changes = "";
	array_each(name, controller_names)
		if (has_word(offered, *name))
			changes = arena_printf(arena, "%s%c%s ", changes, sign, *name);
	return changes;
}

/* Lets the folder take processes again, unless that would lift the limits of further children. */
static void disable_controllers(struct arena *arena, const char *folder, int own_children)
{
	if (text_starts(cgroup_read(arena, folder, "cgroup.stat"),
			arena_printf(arena, "nr_descendants %d\n", own_children)))
		cgroup_write(folder, "cgroup.subtree_control",
			     controller_changes(arena, folder, '-'));
}

/* Helpers such as cordon-broker may have started already, and go wherever this process goes. */
static bool is_alone_in(struct arena *arena, const char *folder)
{
	char *rest = arena_strdup(arena, cgroup_read(arena, folder, "cgroup.procs"));
	bool is_in = false;
	for (pid_t pid; (pid = (pid_t)strtol(rest, &rest, 10)) > 0;) {
		is_in |= pid == getpid();
		if (pid != getpid() &&
		    waitid(P_PID, (id_t)pid, &(siginfo_t){ 0 }, WEXITED | WNOHANG | WNOWAIT) < 0)
			return false;
	}
	return is_in && !rest[strspn(rest, "\n")];
}

static int move_all(struct arena *arena, const char *from, const char *to)
{
	char *rest = arena_strdup(arena, cgroup_read(arena, from, "cgroup.procs"));
	for (const char *pid; (pid = strsep(&rest, "\n")) && *pid;)
		if (cgroup_write(to, "cgroup.procs", pid) < 0 && errno != ESRCH)
			return -1;
	return 0;
}

/* A version 2 cgroup can limit its children only while it has no process of its own. */
static bool delegate_from(struct arena *arena, const char *folder, const char *run_id,
			  struct cgroups *cgroups)
{
	if (!has_word(cgroup_read(arena, folder, "cgroup.controllers"), "memory") ||
	    access(folder, W_OK) < 0)
		return false;
	const char *enable = controller_changes(arena, folder, '+');
	if (cgroup_write(folder, "cgroup.subtree_control", enable) == 0 ||
	    has_word(cgroup_read(arena, folder, "cgroup.subtree_control"), "memory"))
		return true;
	if (!is_alone_in(arena, folder))
		return false;
	const char *leaf = supervisor_leaf(arena, run_folder(arena, folder, run_id));
	if (mkdir(leaf, 0755) < 0)
		return false;
	cgroups->leaf = leaf;
	if (move_all(arena, folder, leaf) == 0 &&
	    cgroup_write(folder, "cgroup.subtree_control", enable) == 0)
		return true;
	cgroups_leave(cgroups);
	return false;
}

/* Runs one of systemd's clients. Returns its output, or NULL if it fails. */
static const char *ask_systemd(struct arena *arena, const char *const *argv)
{
	const char *env[] = { arena_printf(arena, "XDG_RUNTIME_DIR=%s", user_runtime_folder(arena)),
			      NULL };
	auto_buf struct buf answer = { 0 };
	posix_spawn_file_actions_t actions;
	pid_t pid;
	int ends[2], status = -1;
	if (pipe2(ends, O_CLOEXEC) < 0)
		return NULL;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
	posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDERR_FILENO);
	bool started = posix_spawn(&pid, argv[0], &actions, NULL, (char **)argv, (char **)env) == 0;
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	bool answered = read_all(ends[0], MIB, &answer) >= 0;
	close(ends[0]);
	if (started)
		waitpid(pid, &status, 0);
	return answered && status == 0 ? arena_strdup(arena, buf_text(&answer)) : NULL;
}

static bool systemd_is_running(void)
{
	return access("/run/systemd/system", F_OK) == 0;
}

/*
 * A unit's cgroup may be writable without being delegated. systemd then takes the controllers back
 * at its next reload, and the limits with them.
 */
static bool is_kept_by_systemd(struct arena *arena, const char *folder)
{
	const char *unit = path_name(folder);
	if (!systemd_is_running() || !(text_ends(unit, ".scope") || text_ends(unit, ".service")) ||
	    getxattr(folder, "user.delegate", NULL, 0) > 0)
		return false;
	/* Not every manager sets that mark. */
	const char *argv[] = { "/bin/systemctl",
			       strstr(folder, "/user@") ? "--user" : "--system",
			       "show",
			       "--property=Delegate",
			       "--",
			       unit,
			       NULL };
	const char *answer = ask_systemd(arena, argv);
	return !answer || !text_equal(answer, "Delegate=yes\n");
}

/* Has systemd move this process to a delegated scope of its own, and returns that folder. */
static const char *enter_scope(struct arena *arena, const char *mounts, const char *run_id)
{
	const char *scope = arena_printf(arena, "cordon-%s.scope", run_id);
	if (!systemd_is_running() || !scope_enter(arena, scope))
		return NULL;
	return own_folder(arena, mounts, cgroup_read(arena, "/proc/self", "cgroup"), NULL);
}

static const char *find_unified_parent(struct arena *arena, const char *mounts,
				       const char *membership, const char *run_id,
				       struct cgroups *cgroups)
{
	const char *stated = path_from_env("CORDON_CGROUP");
	if (stated)
		return delegate_from(arena, stated, run_id, cgroups) ? stated : NULL;
	const char *folder = own_folder(arena, mounts, membership, NULL);
	if (!folder)
		return NULL;
	/* A shared cgroup is of no use whoever keeps it, so systemd is not asked about one. */
	bool kept = is_alone_in(arena, folder) && is_kept_by_systemd(arena, folder);
	if (!kept && delegate_from(arena, folder, run_id, cgroups))
		return folder;
	folder = enter_scope(arena, mounts, run_id);
	if (!folder || !delegate_from(arena, folder, run_id, cgroups))
		return NULL;
	/* systemd removes the scope by itself. */
	cgroups->leaf = NULL;
	return folder;
}

static const char *explain_missing(struct arena *arena, const char *controller)
{
	const char *stated = path_from_env("CORDON_CGROUP");
	if (stated)
		return arena_printf(arena,
				    "CORDON_CGROUP names %s, which is not an empty, writable "
				    "cgroup with the %s controller",
				    stated, controller);
	return arena_printf(arena, "no cgroup with the %s controller is delegated to this user",
			    controller);
}

void cgroups_locate(struct arena *arena, const char *run_id, const struct limits *limits,
		    struct cgroups *cgroups)
{
	const char *membership = cgroup_read(arena, "/proc/self", "cgroup");
	const char *mounts = cgroup_read(arena, "/proc/self", "mountinfo");
	const char *unified = NULL, *enabled = NULL;
	*cgroups = (struct cgroups){ .oom_event = -1 };
	for (int i = 0; i < CONTROLLER_COUNT; i++) {
		const char *name = controller_names[i];
		const char *parent = own_folder(arena, mounts, membership, name);
		struct control *control = &cgroups->of[i];
		if (i == CONTROL_CPU && !limits->cpus.stated &&
		    limits->cpus.value >= 1000 * (uint64_t)get_nprocs_conf()) {
			control->is_needless = true;
			continue;
		}
		control->version = parent ? 1 : 2;
		if (!parent && !enabled) {
			unified = find_unified_parent(arena, mounts, membership, run_id, cgroups);
			enabled = unified ? cgroup_read(arena, unified, "cgroup.subtree_control")
					  : "";
		}
		if (!parent && has_word(enabled, name))
			parent = unified;
		if (parent)
			control->path = run_folder(arena, parent, run_id);
		else
			*control = (struct control){ .why_not = explain_missing(arena, name) };
	}
}

uint64_t cgroups_memory_ceiling(void)
{
	auto_arena struct arena arena = { 0 };
	const char *membership = cgroup_read(&arena, "/proc/self", "cgroup");
	const char *mounts = cgroup_read(&arena, "/proc/self", "mountinfo");
	const char *folder = own_folder(&arena, mounts, membership, "memory");
	const char *file = folder ? "memory.limit_in_bytes" : "memory.max";
	uint64_t lowest = UINT64_MAX;
	if (!folder)
		folder = path_from_env("CORDON_CGROUP")
				 ? path_from_env("CORDON_CGROUP")
				 : own_folder(&arena, mounts, membership, NULL);
	for (; folder && strlen(folder) > 1; folder = path_parent(&arena, folder)) {
		uint64_t limit = strtoull(cgroup_read(&arena, folder, file), NULL, 10);
		lowest = limit && limit < lowest ? limit : lowest;
	}
	return lowest;
}

void cgroups_leave(struct cgroups *cgroups)
{
	auto_arena struct arena arena = { 0 };
	close_fd(&cgroups->oom_event);
	if (!cgroups->leaf)
		return;
	const char *vacated = path_parent(&arena, cgroups->leaf);
	disable_controllers(&arena, vacated, 1);
	move_all(&arena, cgroups->leaf, vacated);
	rmdir(cgroups->leaf);
	cgroups->leaf = NULL;
}

int cgroup_remove(const char *path, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	int64_t end = steady_clock_ms() + REMOVAL_TIMEOUT_MS;
	while (rmdir(path) < 0 && errno != ENOENT) {
		int cause = errno;
		if (access(path, F_OK) < 0)
			break;
		errno = cause;
		if (cause != EBUSY || steady_clock_ms() > end)
			return fail_errno(err, "cannot remove the cgroup %s", path);
		usleep(1000);
	}
	/* A launcher that was killed leaves its leaf. The kernel refuses this while it lives. */
	if (rmdir(supervisor_leaf(&arena, path)) == 0)
		disable_controllers(&arena, path_parent(&arena, path), 0);
	return 0;
}
