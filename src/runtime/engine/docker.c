/* docker:NAME: a locked-down container of a local engine, with the channel on its stdio. */
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/decide.h"
#include "runtime/engine/engine.h"
#include "runtime/runsc.h"

#define ENGINE_PREFIX "docker:"
#define ID_FILE GUEST_FOLDER "/id"
/* Podman looks for these in the channel, one to a read, and its remote client must have some. */
#define DETACH_KEYS "ctrl-],ctrl-^,ctrl-_,ctrl-x,ctrl-q,ctrl-z,ctrl-k,ctrl-v"
#define INIT_MEMORY (16 * MIB)
enum {
	INIT_TASKS = 4,
	RUNTIME_TASKS = 8, /* runc has threads in the cgroup while it starts */
	CLIENT_TIMEOUT_MS = 10000
};

/* Only a guess, which saves a second start. */
static bool has_own_kernel(const char *runtime)
{
	return strstr(runtime, "runsc") || strstr(runtime, "gvisor") || strstr(runtime, "kata");
}

static void choose_limits(struct container *container, struct guest_setup *setup)
{
	const struct limits *limits = &container->launch->policy->limits;
	uint64_t cpus = (uint64_t)sysconf(_SC_NPROCESSORS_ONLN) * 1000;
	uint64_t memory = limits->memory.value + container->launch->workspace_bytes + INIT_MEMORY;
	container->memory = (memory + (container->has_own_kernel ? RUNSC_MEMORY : 0)) / MIB * MIB;
	container->nano_cpus = MIN(limits->cpus.value, cpus) * 1000000;
	container->pids = container->has_own_kernel ? runsc_host_tasks(limits->pids.value)
						    : limits->pids.value + INIT_TASKS;
	container->pids = MAX(container->pids, RUNTIME_TASKS);
	/* On the host's kernel, an rlimit would count the user's other processes too. */
	setup->fixed.pids = container->has_own_kernel ? limits->pids.value : 0;
}

/* --mount takes a line of CSV. */
static void add_bind(struct container *container, struct tool *tool, const char *source,
		     const char *at)
{
	auto_buf struct buf option = { 0 };
	const char *const fields[] = { arena_printf(container->arena, "source=%s", source),
				       arena_printf(container->arena, "target=%s", at) };
	buf_add_text(&option, "--mount=type=bind,readonly");
	array_each(field, fields) {
		bool is_quoted = strpbrk(*field, ",\"\n");
		buf_add_text(&option, is_quoted ? ",\"" : ",");
		for (const char *letter = *field; *letter; letter++)
			buf_add(&option, *letter == '"' ? "\"\"" : letter, *letter == '"' ? 2 : 1);
		buf_add_text(&option, is_quoted ? "\"" : "");
	}
	tool_add(container->arena, tool, arena_strdup(container->arena, option.data));
	vec_push(container->arena, &container->bound, at);
}

static int add_scratch(struct container *container, struct tool *tool, const char *at,
		       unsigned mode, uint64_t size, struct error *err)
{
	const struct identity *identity = &container->launch->identity;
	if (strchr(at, ':'))
		return fail(err,
			    "an engine cannot mount at %s, which has a colon; set workspace.at",
			    at);
	if (list_has(&container->scratch, at))
		return 0;
	/* Podman has its own word for the user, and would fill the folder from the image. */
	const char *owner = engine_is_podman(&container->engine)
				    ? "U,notmpcopyup"
				    : arena_printf(container->arena, "uid=%u,gid=%u", identity->uid,
						   identity->gid);
	tool_add(container->arena, tool,
		 arena_printf(container->arena,
			      "--tmpfs=%s:rw,exec,nosuid,nodev,size=%llu,mode=%o,%s", at,
			      (unsigned long long)size, mode, owner));
	vec_push(container->arena, &container->scratch, at);
	return 0;
}

/* A link cannot be bound, so the file that it names stands in its place. */
static int add_generated(struct container *container, struct tool *tool, struct error *err)
{
	const struct launch *launch = container->launch;
	vec_each(file, &launch->view->files) {
		const char *name =
			arena_printf(container->arena, GUEST_FOLDER "/%s",
				     path_name(file->is_link ? file->content : file->path));
		if (!file->is_link)
			unlinkat(launch->run->dir, name, 0);
		if (!file->is_link && (create_file(launch->run->dir, name, 0644, file->content,
						   strlen(file->content)) < 0 ||
				       fchmodat(launch->run->dir, name, 0644, 0) < 0))
			return fail_errno(err, "cannot write the container's %s", file->path);
		if (!file->is_link || path_within(CORDON_FOLDER, file->content))
			add_bind(container, tool, run_path(container->arena, launch, name),
				 file->path);
	}
	return 0;
}

static int add_mounts(struct container *container, const struct guest_setup *setup,
		      struct tool *tool, struct error *err)
{
	const struct launch *launch = container->launch;
	struct arena *arena = container->arena;
	add_bind(container, tool, launch->init.path, GUEST_INIT);
	for (size_t i = 0; i < setup->mounts.len; i++)
		add_bind(container, tool,
			 run_path(arena, launch, arena_printf(arena, COPIES_FOLDER "/%zu", i)),
			 setup->mounts.at[i]);
	for (size_t i = 0; i < setup->folders.len; i++)
		if (add_scratch(container, tool, setup->folders.at[i], 0755,
				i < setup->fixed.has_blank_workspace ? setup->fixed.scratch
								     : workspace_room(launch),
				err) < 0)
			return -1;
	array_each(at, scratch_folders)
		add_scratch(container, tool, *at, text_equal(*at, SANDBOX_HOME) ? 0700 : 01777,
			    setup->fixed.scratch, err);
	return add_generated(container, tool, err);
}

static void add_settings(const struct container *container, struct tool *tool)
{
	/* A client would otherwise pass on the operator's, which may hold a password. */
	static const char *const proxies[] = { "HTTP_PROXY",  "http_proxy", "HTTPS_PROXY",
					       "https_proxy", "FTP_PROXY",  "ftp_proxy",
					       "ALL_PROXY",   "all_proxy" };
	struct arena *arena = container->arena;
	bool is_podman = engine_is_podman(&container->engine);
	tool_add(arena, tool, "run", "--interactive", "--pull=never", "--sig-proxy=false",
		 "--detach-keys=" DETACH_KEYS, "--name", container->name, "--user", container->user,
		 "--network=none", "--ipc=private", "--read-only", "--cap-drop=ALL",
		 "--security-opt=no-new-privileges", "--log-driver=none", "--no-healthcheck",
		 "--init=false", "--hostname=cordon",
		 "--sysctl=net.ipv4.ip_unprivileged_port_start=0", "--entrypoint=" GUEST_INIT,
		 arena_printf(arena, "--memory=%llu", (unsigned long long)container->memory),
		 arena_printf(arena, "--memory-swap=%llu", (unsigned long long)container->memory),
		 arena_printf(arena, "--pids-limit=%llu", (unsigned long long)container->pids),
		 arena_printf(arena, "--cpus=%.3f", (double)container->nano_cpus / 1e9));
	/* Podman would add an unbounded /run, and on Red Hat the host's subscription keys. */
	if (is_podman)
		tool_add(arena, tool, "--read-only-tmpfs=false",
			 "--security-opt=mask=/run/secrets");
	/* Its service has just one runtime, whose name is read back. */
	if (!is_podman || !container->engine.settings[CONTAINER_HOST])
		tool_add(arena, tool, "--runtime", container->runtime);
	if (access("/proc/sys/net/ipv6", F_OK) == 0)
		tool_add(arena, tool, "--sysctl=net.ipv6.conf.lo.disable_ipv6=0");
	array_each(name, proxies)
		tool_add(arena, tool, arena_printf(arena, "--env=%s=", *name));
}

/* The settings are fixed once the container is made, so they are asked for while it starts. */
static int inspect_early(void *user, struct error *err)
{
	struct container *container = user;
	const struct launch *launch = container->launch;
	struct stat st;
	if (!container->inspector && fstatat(launch->run->dir, ID_FILE, &st, 0) == 0 &&
	    st.st_size) {
		struct tool tool = engine_tool(container->arena, &container->engine);
		tool_add(container->arena, &tool, "container", "inspect", container->name);
		tool.output = container->inspected = memfd_create("settings", MFD_CLOEXEC);
		container->inspector = tool_start(&tool, tool.output, err);
	}
	return launch->check(launch->user, err);
}

/* Gives a client that long to exit by itself. */
static void reap(pid_t *client, int timeout_ms)
{
	if (*client <= 0)
		return;
	auto_close int ending = pidfd_open(*client, 0);
	poll(&(struct pollfd){ ending, POLLIN }, 1, timeout_ms);
	kill(*client, SIGKILL);
	waitpid(*client, NULL, 0);
	*client = 0;
}

/* NULL if it gave nothing of use in a moment. */
static json_t *take_early_inspection(struct container *container, int timeout_ms)
{
	auto_buf struct buf text = { 0 };
	auto_close int answer = take_fd(&container->inspected);
	if (container->inspector <= 0)
		return NULL;
	reap(&container->inspector, timeout_ms);
	if (lseek(answer, 0, SEEK_SET) < 0 || read_all(answer, 16 * MIB, &text) < 0)
		return NULL;
	json_auto_t *all = json_parse(slice_of(&text));
	return json_incref(json_array_get(all, 0));
}

static int attach(struct container *container, struct tool tool, struct guest_setup *setup,
		  struct boundary *boundary, struct error *err)
{
	AUTO(runtime_ends_close) struct runtime_ends ends = NO_ENDS;
	struct launch watched = *container->launch;
	string_list options = tool.argv;
	int stream[2] = { -1, -1 }, output[2] = { -1, -1 };
	bool has_ends = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) == 0 &&
			pipe2(output, O_CLOEXEC) == 0;
	ends = (struct runtime_ends){ stream[0], { output[0] } };
	tool.argv = (string_list){ 0 };
	tool_add_words(container->arena, &tool, options.at);
	tool_add(container->arena, &tool, "--cidfile",
		 run_path(container->arena, &watched, ID_FILE), container->image, CONTAINER_WORD);
	unlinkat(watched.run->dir, ID_FILE, 0);
	watched.check = inspect_early;
	watched.user = container;
	tool.input = &stream[1];
	tool.output = stream[1];
	container->client = has_ends ? tool_start(&tool, output[1], err)
				     : fail_errno(err, "cannot make the channel");
	close_fd(&stream[1]);
	close_fd(&output[1]);
	return container->client < 0
		       ? -1
		       : guest_sync_begin(container->arena, &watched, setup, &ends, boundary, err);
}

/* A client that is cut off while it makes the container could leave one behind the removal. */
static void end_client(struct container *container, const struct boundary *boundary,
		       bool awaits_exit)
{
	reap(&container->client, awaits_exit || !boundary->sync.kernel ? CLIENT_TIMEOUT_MS : 0);
}

static void drop_attempt(struct container *container, struct boundary *boundary)
{
	jail_end(&boundary->process);
	channel_close(&boundary->channel);
	channel_close(&boundary->sync.channel);
	end_client(container, boundary, false);
}

static int start_container(struct container *container, struct guest_setup *setup,
			   struct boundary *boundary, struct error *err)
{
	struct arena *arena = container->arena;
	const struct launch *launch = container->launch;
	struct tool tool = engine_tool(arena, &container->engine);
	container->bound = container->scratch = (string_list){ 0 };
	add_settings(container, &tool);
	if (add_mounts(container, setup, &tool, err) < 0 ||
	    live_note(launch->run, engine_note(&container->engine, container->name), err) < 0)
		return -1;
	container->image = engine_image_id(arena, launch->image);
	if (container->image) {
		if (attach(container, tool, setup, boundary, err) == 0)
			return 0;
		if (!strcasestr(err->text, "no such image") &&
		    !strstr(err->text, "image not known"))
			return -1;
		drop_attempt(container, boundary);
	}
	container->image = engine_import(arena, launch, &container->engine, err);
	return container->image ? attach(container, tool, setup, boundary, err) : -1;
}

/* `docker` may be a script that starts Podman, or Docker's client on Podman's socket. */
static int start_on_either(struct container *container, struct guest_setup *setup,
			   struct boundary *boundary, struct error *err)
{
	const struct launch *launch = container->launch;
	const char *podman;
	if (start_container(container, setup, boundary, err) == 0)
		return 0;
	if (engine_is_podman(&container->engine) ||
	    !strstr(err->text, "unknown mount option \"uid="))
		return -1;
	if (launch->find_program(launch->user, "podman", &podman, err) < 0)
		return fail_within(err, "the engine is Podman, which needs its own client");
	drop_attempt(container, boundary);
	container->engine.client = podman;
	if (container->engine.settings[DOCKER_HOST])
		container->engine.settings[CONTAINER_HOST] =
			container->engine.settings[DOCKER_HOST];
	return start_container(container, setup, boundary, err);
}

static json_t *inspect(const struct container *container, struct error *err)
{
	const char *const words[] = { "container", "inspect", container->name, NULL };
	json_auto_t *all = engine_ask(container->arena, &container->engine, words, err);
	if (all && json_array_size(all) != 1)
		error_format(err, 0, "the engine's answer does not describe one container");
	return json_array_size(all) == 1 ? json_incref(json_array_get(all, 0)) : NULL;
}

static int examine(struct container *container, struct boundary *boundary, struct error *err)
{
	const struct policy *policy = container->launch->policy;
	const char *kernel = boundary->sync.kernel;
	json_auto_t *found = take_early_inspection(container, CLIENT_TIMEOUT_MS);
	if (!found && !(found = inspect(container, err)))
		return fail_within(err, "cannot read the container's settings back");
	const char *runtime = json_get_text(found, "OCIRuntime");
	if (*runtime && !text_equal(runtime, container->runtime))
		return fail(err,
			    "Podman's service runs all its containers with %.100s; use "
			    "--runtime " ENGINE_PREFIX
			    "%.100s, or start the service with `podman --runtime %s`",
			    runtime, runtime, container->runtime);
	if (container_check(container, found, err) < 0)
		return -1;
	enum tier tier = tier_of_kernel(container->arena, &container->engine, kernel);
	container->id = arena_strdup(container->arena, json_get_text(found, "Id"));
	container->kernel = arena_strndup(container->arena, kernel, strcspn(kernel, "\n"));
	container->tier = tier;
	if ((int)tier >= policy->tier)
		return 0;
	return fail(err,
		    "by the kernel that is found inside, %s gives the %s tier, and the policy "
		    "needs %s; choose a stronger runtime, or if %s --tier %s",
		    policy->runtime, tier_names[tier], tier_names[policy->tier],
		    tier == TIER_CONTAINER && policy->trust == TRUST_GENERATED
			    ? "the work may share the host's kernel, use --trust reviewed"
			    : "that will do, add",
		    tier_names[tier]);
}

static void refuse_runtime(const struct container *container, struct error *err)
{
	auto_buf struct buf list = { 0 };
	string_list names = { 0 };
	engine_list_runtimes(container->arena, &names, err);
	vec_each(name, &names)
		buf_printf(&list, "%s" ENGINE_PREFIX "%s", list.len ? ", " : "", *name);
	error_format(err, 0,
		     "the engine has no runtime named '%s'; register it, or choose one of %s",
		     container->runtime, list.len ? list.data : "those that `docker info` lists");
}

static int start_and_examine(struct container *container, struct guest_setup *setup,
			     struct boundary *boundary, struct error *err)
{
	choose_limits(container, setup);
	if (start_on_either(container, setup, boundary, err) == 0)
		return examine(container, boundary, err);
	json_decref(take_early_inspection(container, 0));
	if (strcasestr(err->text, "unknown runtime") || strstr(err->text, "invalid runtime name") ||
	    strstr(err->text, "default OCI runtime"))
		refuse_runtime(container, err);
	return fail_within(err, "%s did not start", container->launch->policy->runtime);
}

/* The engine's limit on processes does not reach into another kernel. Kata drops it unsaid. */
static int mend_guess(struct container *container, struct guest_setup *setup,
		      struct boundary *boundary, struct error *err)
{
	if (container->has_own_kernel ||
	    !kernel_is_own(container->arena, &container->engine, boundary->sync.kernel))
		return 0;
	drop_attempt(container, boundary);
	container->has_own_kernel = true;
	return engine_remove_container(&container->engine, container->name, err) < 0
		       ? -1
		       : start_and_examine(container, setup, boundary, err);
}

static int start(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		 struct error *err)
{
	struct guest_setup setup = plan_guest(arena, launch);
	const char *runtime = launch->policy->runtime + strlen(ENGINE_PREFIX);
	struct container *container = arena_alloc(arena, sizeof *container);
	*container = (struct container){
		.arena = arena,
		.launch = launch,
		.engine = engine_of_client(arena, launch->runtime_program.path),
		.name = arena_printf(arena, "cordon-%s", launch->run->id),
		.runtime = runtime,
		.user = arena_printf(arena, "%u:%u", launch->identity.uid, launch->identity.gid),
		.has_own_kernel = has_own_kernel(runtime),
		.inspected = -1,
	};
	boundary->state = container;
	if (engine_check_variables(err) < 0 ||
	    jail_limit_for_bridge(arena, launch, boundary, err) < 0 ||
	    copy_mounts(arena, launch, &setup, boundary, err) < 0)
		return -1;
	return start_and_examine(container, &setup, boundary, err) < 0 ||
			       mend_guess(container, &setup, boundary, err) < 0
		       ? -1
		       : guest_sync_fill(arena, launch, boundary, err);
}

/*
 * Under a runtime with a kernel of its own, only the engine can tell that memory ran out, and only
 * once the container has exited. The host may kill just the process that stands for the command,
 * which gVisor reports as an ordinary failure.
 */
static int stop(struct boundary *boundary, bool has_command_failed, struct error *err)
{
	struct container *container = boundary->state;
	bool has_begun = container->client > 0;
	bool is_suspect = container->has_own_kernel && has_command_failed;
	end_client(container, boundary, is_suspect);
	if (!has_begun)
		return 0;
	if (boundary->sync.kernel && (is_suspect || boundary->sync.channel.fd < 0)) {
		json_auto_t *found = inspect(container, err);
		if (json_get_bool(json_object_get(found, "State"), "OOMKilled"))
			boundary->sync.state |= GUEST_OUT_OF_MEMORY;
	}
	int status = engine_remove_container(&container->engine, container->name, err);
	/* An engine that could not be reached has made nothing. */
	return status < 0 && !boundary->sync.kernel && strcasestr(err->text, "connect") ? 0
											: status;
}

static json_t *describe(const struct boundary *boundary)
{
	const struct container *container = boundary->state;
	json_t *facts = json_pack("{sosossso}", "id", json_text(container->id), "image",
				  json_text(container->image), "tier", tier_names[container->tier],
				  "kernel", json_text(container->kernel));
	return json_pack("{sbsns{ssssss}s{}so}", "seccomp", true, "landlock", "limits_by", "memory",
			 "engine", "pids", container->has_own_kernel ? "rlimit" : "engine", "cpus",
			 "engine", "no_cgroup", "container", facts);
}

const struct runtime runtime_docker = {
	.traits = { .name = "docker",
		    .tier = TIER_CONTAINER,
		    .has_variants = true,
		    .works_on_copies = true,
		    .has_one_user = true },
	.program = "docker",
	.remedy = "install Docker or Podman, and check that `docker info` works for this user",
	.find_program = engine_find_client,
	.start = start,
	.describe = describe,
	.stop = stop,
	.recover = engine_recover,
	.list_variants = engine_list_runtimes,
	.usual_variant = "runc",
	.add_fingerprint = engine_add_fingerprint,
	.forget_image = engine_forget_image,
	.daemon_remedy = "start the engine if it is down, and check that `docker info` or `podman "
			 "info` works for this user",
	.caveat = "Nor does it survive a bug in the container engine, which is usually root.",
	.memory_note = ", with the workspace, and up to 80MiB more for the runtime",
	.scratch_note =
		"the size of a file system, for each of four folders, except /dev/shm under Kata",
};
