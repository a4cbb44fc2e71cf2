/* The gVisor tier: runsc in the container tier's jail, with cordon-init on its kernel. */
#include "runtime/runsc.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <sys/resource.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "policy/decide.h"
#include "policy/peers.h"
#include "runtime/guest.h"
#include "wire/peers.h"

enum {
	MOST_SIDECARS = 32,
	GOFER_DEPTH = 4,
	STOP_TIMEOUT_MS = 30000
};

struct runsc {
	json_t *sidecars; /* their digests by name */
	pid_t gofer;      /* once freeze has found it */
	int gofer_fd;
};

/* A loader or a shell would be looked for in the view, and so could be the image's. */
static int require_static(int fd, const char *path, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	const char *loader = program_loader(&arena, fd);
	return loader && !*loader
		       ? 0
		       : fail(err,
			      "%s is not a static program, so it would run the sandbox's own files "
			      "outside gVisor; install a static build of gVisor",
			      path);
}

/* Each file is bound by itself, since a link in a bound folder would resolve in the view. */
static int add_sidecar(struct arena *arena, const struct launch *launch, const char *path,
		       json_t *digests, struct error *err)
{
	struct share share = { path, path_join(arena, RUNSC_SIDECARS, path_name(path)) };
	auto_close int fd = open_regular(AT_FDCWD, path, 0);
	if (fd < 0 || fstat(fd, &share.st) < 0)
		return fail_errno(err, "cannot open %s", path);
	/* runsc would not start it either. */
	if (!(share.st.st_mode & 0111))
		return 0;
	const char *digest;
	if (launch->check_program(launch->user, path, err) < 0 ||
	    require_static(fd, path, err) < 0 ||
	    !(digest = known_digest(arena, launch->store, fd, err)))
		return -1;
	json_put(digests, path_name(path), json_text(digest));
	vec_push(arena, &launch->view->files, (struct generated){ share.at, "" });
	vec_push(arena, &launch->view->shares, share);
	return 0;
}

/* Current gVisor starts its kernel from the programs in the gvisor-bin folder beside runsc. */
static int list_sidecars(struct arena *arena, const char *runsc, string_list *paths,
			 struct error *err)
{
	const char *folder =
		path_join(arena, path_parent(arena, path_real_so_far(arena, runsc)), "gvisor-bin");
	string_list names = { 0 };
	if (list_folder(arena, AT_FDCWD, folder, &names) < 0 && errno != ENOENT)
		return fail_errno(err, "cannot list %s", folder);
	if (names.len > MOST_SIDECARS)
		return fail(err, "%s has more than %d files", folder, MOST_SIDECARS);
	vec_each(name, &names)
		vec_push(arena, paths, path_join(arena, folder, *name));
	return 0;
}

/* Checks runsc, and adds its sidecars to the view. Returns their digests by name, or NULL. */
static json_t *admit_programs(struct arena *arena, const struct launch *launch, struct error *err)
{
	const struct program *runsc = &launch->runtime_program;
	json_auto_t *digests = json_object();
	string_list paths = { 0 };
	if (require_static(runsc->fd, runsc->path, err) < 0 ||
	    list_sidecars(arena, runsc->path, &paths, err) < 0)
		return NULL;
	vec_each(path, &paths)
		if (add_sidecar(arena, launch, *path, digests, err) < 0)
			return NULL;
	return json_incref(digests);
}

static json_t *bind_mount(const char *at)
{
	return json_pack("{sosssos[ssss]}", "destination", json_text(at), "type", "bind", "source",
			 json_sprintf(RUNSC_ROOT "%s", at), "options", "rbind", "rslave", "nosuid",
			 "nodev");
}

/* In an inner jail, each writable share stands for a tmpfs that runsc keeps in a file there. */
static bool is_guests_own(const struct view *view, const struct share *share)
{
	return view->has_copies && share->write && share->source;
}

static json_t *describe_hints(const struct view *view)
{
	json_t *hints = json_object();
	vec_each(share, &view->shares) {
		auto_arena struct arena arena = { 0 };
		const char *const fields[][2] = { { "source", arena_printf(&arena, RUNSC_ROOT "%s",
									   share->at) },
						  { "type", "tmpfs" },
						  { "share", "container" } };
		array_each(field, fields)
			if (is_guests_own(view, share))
				json_put(hints,
					 arena_printf(&arena, "dev.gvisor.spec.mount.own%td.%s",
						      share - view->shares.at, (*field)[0]),
					 json_text((*field)[1]));
	}
	return hints;
}

static bool is_within_share(const struct view *view, const struct share *share)
{
	for (const struct share *outer = view->shares.at; outer < share; outer++)
		if (path_within(outer->at, share->at))
			return true;
	return path_within(CORDON_FOLDER, share->at);
}

/*
 * gVisor's cgroups know nothing of the limits, which hold on the host. They are mounted so that the
 * JVM finds them in the table of mounts, and covered with files that state the limits.
 */
static void add_cgroups(json_t *mounts)
{
	static const char *const blank[] = { "cpuacct", "cpuset", "devices", "job", "pids" };
	json_push(mounts, json_pack("{ssssss s[s]}", "destination", "/sys/fs/cgroup", "type",
				    "cgroup", "source", "cgroup", "options", "ro"));
	json_push(mounts, bind_mount("/sys/fs/cgroup/memory"));
	json_push(mounts, bind_mount("/sys/fs/cgroup/cpu"));
	array_each(name, blank)
		json_push(mounts, json_pack("{sossss s[s]}", "destination",
					    json_sprintf("/sys/fs/cgroup/%s", *name), "type",
					    "tmpfs", "source", "none", "options", "ro"));
}

/* The host's folder could hold the files of only one user. */
static json_t *describe_shared_memory(const struct view *view)
{
	if (!view->image.is_writable)
		return bind_mount("/dev/shm");
	return json_pack("{ssssss s[so]}", "destination", "/dev/shm", "type", "tmpfs", "source",
			 "shm", "options", "mode=1777",
			 json_sprintf("size=%llu", (unsigned long long)view->scratch_size));
}

/* gVisor caches the root, and looks again each time at these, which the host may change. */
static json_t *describe_mounts(const struct view *view)
{
	json_t *mounts = json_pack("[{ssssss}oo]", "destination", "/proc", "type", "proc", "source",
				   "proc", bind_mount(CORDON_FOLDER), describe_shared_memory(view));
	json_push(mounts, json_pack("{ssssss s[s]}", "destination", "/sys", "type", "sysfs",
				    "source", "sysfs", "options", "ro"));
	add_cgroups(mounts);
	/* Over an empty /tmp, gVisor would put a folder of its own, which limits.tmp does not
	 * bound. */
	bool has_tmp = view->image.is_writable;
	vec_each(share, &view->shares)
		has_tmp |= text_equal(share->at, "/tmp");
	if (!has_tmp)
		json_push(mounts, bind_mount("/tmp"));
	vec_each(share, &view->shares)
		if (!is_within_share(view, share) ||
		    (view->has_copies && !path_within(CORDON_FOLDER, share->at)) ||
		    is_guests_own(view, share))
			json_push(mounts, bind_mount(share->at));
	return mounts;
}

static string_list guest_words(struct arena *arena, const struct launch *launch)
{
	const struct view *view = launch->view;
	string_list argv = { 0 };
	mode_t mask = umask(0);
	umask(mask);
	vec_push(arena, &argv, GUEST_INIT);
	if (!view->image.is_writable) {
		vec_push(arena, &argv, view->has_copies ? GUEST_COPIES_WORD : GUEST_WORD);
		list_printf(arena, &argv, "%u", launch->identity.uid);
		list_printf(arena, &argv, "%u", launch->identity.gid);
		list_printf(arena, &argv, "%llu",
			    (unsigned long long)launch->policy->limits.pids.value);
		list_printf(arena, &argv, "%o", mask);
		return argv;
	}
	static const char *const first[] = { GUEST_ROOT_WORD, "/dev", "/proc", "/sys",
					     CORDON_FOLDER };
	array_each(word, first)
		vec_push(arena, &argv, *word);
	vec_each(share, &view->shares)
		if (!is_within_share(view, share) && !path_within("/dev", share->at))
			vec_push(arena, &argv, share->at);
	return argv;
}

static const char *describe_bundle(struct arena *arena, const struct launch *launch)
{
	static const char *const capabilities[] = { "CAP_NET_ADMIN", "CAP_NET_BIND_SERVICE",
						    "CAP_SETUID", "CAP_SETGID", "CAP_SETFCAP",
						    /* Only for a writable root. */
						    "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER",
						    "CAP_FSETID", "CAP_KILL", "CAP_SETPCAP",
						    "CAP_SYS_CHROOT", "CAP_SYS_ADMIN" };
	enum {
		USUAL_CAPABILITIES = 5
	};
	const struct view *view = launch->view;
	string_list argv = guest_words(arena, launch);
	auto_buf struct buf text = { 0 };
	json_auto_t *kept =
		json_texts(capabilities,
			   view->image.is_writable ? ARRAY_LEN(capabilities) : USUAL_CAPABILITIES);
	if (policy_is_among_peers(launch->policy))
		json_push(kept, json_text("CAP_NET_RAW"));
	json_auto_t *process =
		json_pack("{sosss{sisi}sbs{sOsOsO}}", "args", json_texts(argv.at, argv.len), "cwd",
			  "/", "user", "uid", 0, "gid", 0, "noNewPrivileges", true, "capabilities",
			  "bounding", kept, "effective", kept, "permitted", kept);
	json_auto_t *config =
		json_pack("{sssss{ss}sOsos{ss}so}", "ociVersion", "1.0.0", "hostname",
			  policy_hostname(launch->policy), "root", "path", RUNSC_ROOT, "process",
			  process, "mounts", describe_mounts(view), "linux", "rootfsPropagation",
			  "rslave", "annotations", describe_hints(view));
	json_add_line(&text, must_have(config));
	return arena_strdup(arena, text.data);
}

static int add_bundle(struct arena *arena, const struct launch *launch, struct error *err)
{
	struct view *view = launch->view;
	struct share init = { launch->init.path, GUEST_INIT };
	vec_each(share, &view->shares) {
		auto_buf struct buf valid = { 0 };
		if (!text_add_as_utf8(&valid, share->at, strlen(share->at)))
			return fail(err,
				    "runsc cannot mount at %s, which is not UTF-8; choose another "
				    "place inside",
				    share->at);
	}
	if (fstat(launch->init.fd, &init.st) < 0)
		return fail_errno(err, "cannot examine %s", init.source);
	vec_push(arena, &view->files,
		 (struct generated){ RUNSC_BUNDLE "/config.json", describe_bundle(arena, launch) });
	vec_push(arena, &view->files, (struct generated){ GUEST_INIT, "" });
	view->memory = launch->policy->limits.memory.value;
	view->millicpus = launch->policy->limits.cpus.value;
	vec_push(arena, &view->shares, init);
	vec_sort(&view->shares, compare_shares);
	view->carries_runtime = true;
	return 0;
}

/* What cordon-init makes the writable root from. A file is shown by itself, as sidecars are. */
static int add_materials(struct arena *arena, struct view *view, struct error *err)
{
	const struct view_image *image = &view->image;
	struct share work = { image->work, GUEST_WORK, .write = true, .is_ours = true };
	struct share owners = { image->owners ? path_join(arena, image->folder, image->owners)
					      : NULL,
				GUEST_OWNERS };
	if (stat(work.source, &work.st) < 0 ||
	    (owners.source && stat(owners.source, &owners.st) < 0))
		return fail_errno(err, "cannot find what the writable root is made from");
	vec_push(arena, &view->files, (struct generated){ GUEST_WORK "/", "" });
	vec_push(arena, &view->shares, work);
	if (owners.source) {
		vec_push(arena, &view->files, (struct generated){ GUEST_OWNERS, "" });
		vec_push(arena, &view->shares, owners);
	}
	/* runsc builds its own root there. */
	vec_push(arena, &view->files, (struct generated){ "/tmp/", "" });
	return 0;
}

/*
 * With directfs, gVisor's kernel works on files itself, from a namespace without the jail's mounts.
 * From there a mount point in a writable folder can be renamed, and no gofer can be frozen.
 */
static bool needs_gofer(const struct launch *launch)
{
	const struct view *view = launch->view;
	if (view->has_copies)
		return false;
	vec_each(outer, &view->shares)
		if (outer->write && (outer->guards.len ||
				     vec_any(share, &view->shares,
					     share > outer && path_within(outer->at, share->at))))
			return true;
	return launch->writes_host_folder;
}

/* Each holds up to three descriptors, which must leave half for the workload, and about 3 KiB. */
static uint64_t count_cached_files(const struct launch *launch)
{
	enum {
		FEWEST = 1000,
		MOST = 100000
	};
	struct rlimit files = { 0 };
	getrlimit(RLIMIT_NOFILE, &files);
	uint64_t wanted = MIN(launch->policy->limits.memory.value / (128 * KIB), MOST);
	wanted = MAX(wanted, FEWEST);
	return MIN(wanted, files.rlim_max / 6);
}

/*
 * Mounts stay shared, even where the host changes nothing. In an exclusive one, gVisor 20240729
 * keeps a size for each name of a file, and so loses what is appended through a hard link.
 */
static void add_flags(struct arena *arena, const struct launch *launch, string_list *words)
{
	vec_push(arena, words, needs_gofer(launch) ? "--directfs=false" : "--directfs=true");
	list_printf(arena, words, "--dcache=%llu", (unsigned long long)count_cached_files(launch));
	/* Only a raw socket can set the NAT for peers. */
	bool has_nat = vec_any(file, &launch->view->files, text_equal(file->path, MEMBER_FILE));
	vec_push(arena, words, has_nat ? "--net-raw=true" : "--net-raw=false");
}

static int start_runsc(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		       struct error *err)
{
	struct limits limits = launch->policy->limits;
	struct program bridge;
	struct launch inner = *launch;
	struct inner_jail guest = { .mapped = -1 };
	bool has_root = launch->policy->image.writable, is_inner = needs_inner_jail(launch);
	struct runsc *runsc = arena_alloc(arena, sizeof *runsc);
	*runsc = (struct runsc){ .gofer_fd = -1 };
	boundary->state = runsc;
	limits.memory.value += RUNSC_MEMORY;
	limits.pids.value = runsc_host_tasks(limits.pids.value);
	inner.view = is_inner ? &guest.view : launch->view;
	if (jail_limit(arena, launch, &limits, boundary, err) < 0 ||
	    (is_inner && (inner_jail_plan(arena, launch, boundary, false, &guest, err) < 0 ||
			  (has_root && add_materials(arena, &guest.view, err) < 0))) ||
	    !(runsc->sidecars = admit_programs(arena, &inner, err)) ||
	    add_bundle(arena, &inner, err) < 0 ||
	    program_open(arena, "cordon-bridge", &bridge, err) < 0)
		return -1;
	auto_close int program = bridge.fd;
	boundary->is_bridged = true;
	/* Landlock would forbid the mounts by which runsc confines itself. */
	struct jail jail = { .identity = guest.jail.identity,
			     .power = guest.jail.power,
			     .filter = &runtime_filter,
			     .name = "cordon-bridge",
			     .program = program,
			     .extra = { launch->runtime_program.fd },
			     .extra_count = 1 };
	if (is_inner)
		vec_push(arena, &jail.arguments, RUNTIME_WORD);
	add_flags(arena, &inner, &jail.arguments);
	if (!is_inner)
		return jail_start_with_channel(launch, jail, boundary, err);
	guest.jail = jail;
	return inner_jail_start(arena, launch, boundary, &guest, err);
}

static const char *read_about(struct arena *arena, pid_t pid, const char *name)
{
	return cgroup_read(arena, arena_printf(arena, "/proc/%d", pid), name);
}

static string_list threads_of(struct arena *arena, pid_t pid)
{
	string_list threads = { 0 };
	list_folder(arena, AT_FDCWD, arena_printf(arena, "/proc/%d/task", pid), &threads);
	return threads;
}

/* Called before any workload has run, while no process can have lied about its name. */
static pid_t find_gofer(struct arena *arena, pid_t pid, int depth)
{
	string_list threads = depth ? threads_of(arena, pid) : (string_list){ 0 };
	if (text_equal(read_about(arena, pid, "cmdline"), "runsc-gofer"))
		return pid;
	vec_each(thread, &threads) {
		char *rest = (char *)read_about(arena, pid,
						arena_printf(arena, "task/%s/children", *thread));
		for (pid_t child, found; (child = (pid_t)strtol(rest, &rest, 10));)
			if ((found = find_gofer(arena, child, depth - 1)))
				return found;
	}
	return 0;
}

static bool has_stopped(pid_t pid)
{
	auto_arena struct arena arena = { 0 };
	string_list threads = threads_of(&arena, pid);
	vec_each(thread, &threads) {
		const char *state = strrchr(
			read_about(&arena, pid, arena_printf(&arena, "task/%s/stat", *thread)),
			')');
		if (state && !strchr("TZX", state[2]))
			return false;
	}
	return true;
}

/* Only the gofer can make, rename or remove a file, and a broken guest kernel cannot wake it. */
static int freeze_gofer(struct boundary *boundary, bool on, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct runsc *runsc = boundary->state;
	/* It serves no folder of the host. */
	if (boundary->has_own_root)
		return 0;
	if (!runsc->gofer) {
		runsc->gofer = find_gofer(&arena, boundary->process.pid, GOFER_DEPTH);
		runsc->gofer_fd = runsc->gofer ? pidfd_open(runsc->gofer, 0) : -1;
	}
	if (pidfd_send_signal(runsc->gofer_fd, on ? SIGSTOP : SIGCONT, NULL, 0) < 0 &&
	    errno != ESRCH)
		return fail_errno(err, "cannot pause gVisor's access to files between requests");
	for (int64_t end = steady_clock_ms() + STOP_TIMEOUT_MS; on && !has_stopped(runsc->gofer);
	     usleep(50))
		if (steady_clock_ms() > end)
			return fail(err, "gVisor's access to files did not pause between requests");
	boundary->is_frozen = on;
	return 0;
}

static json_t *describe_runsc(const struct boundary *boundary)
{
	const struct runsc *runsc = boundary->state;
	json_t *protections = describe_jail(boundary);
	json_put(json_object_get(protections, "limits_by"), "pids", json_text("rlimit"));
	json_put(protections, "sidecars", json_incref(runsc->sidecars));
	return protections;
}

static void release_runsc(void *state)
{
	struct runsc *runsc = state;
	json_decref(runsc->sidecars);
	close_fd(&runsc->gofer_fd);
}

const struct runtime runtime_runsc = {
	.traits = { .name = "runsc", .tier = TIER_GVISOR },
	.program = "runsc",
	.remedy =
		"install Debian's from bookworm-backports (`cordon-setup gvisor`, or `make gvisor` "
		"in a checkout), or if the work may share the host's kernel, use --trust reviewed",
	.has_own_watchers = true,
	.has_own_locks = true,
	.start = start_runsc,
	.describe = describe_runsc,
	.freeze = freeze_gofer,
	.release = release_runsc,
	.list_sidecars = list_sidecars,
	.has_raw_errors = true,
	.memory_note = ", and 64MiB more, which gVisor and the work share",
};
