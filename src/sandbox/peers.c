#include <signal.h>
#include <sodium.h>
#include <spawn.h>
#include <sys/wait.h>

#include "base/path.h"
#include "base/text.h"
#include "sandbox/sandbox.h"
#include "wire/parser.h"
#include "workspace/host_paths.h"

#define CGROUP_VARIABLE "CORDON_CGROUP"

static struct membership own_membership(const struct sandbox *sandbox)
{
	return sandbox->spec->membership
		       ? *sandbox->spec->membership
		       : membership_of(sandbox->context.arena, sandbox->context.policy, 0);
}

static const char *address_of(struct arena *arena, size_t member)
{
	struct ip address = ip_from_number(member_address(member));
	return arena_strdup(arena, host_from_ip(&address).text);
}

int peers_fill_view(struct sandbox *sandbox, struct error *err)
{
	struct arena *arena = sandbox->context.arena;
	struct view *view = &sandbox->workspace.view;
	struct membership membership = own_membership(sandbox);
	auto_buf struct buf names = { 0 };
	if (membership.has_peers)
		view_add_file(arena, view, MEMBER_FILE,
			      arena_printf(arena, "%zu\n", membership.own));
	/* The others' names are left to the resolver, since a look-up brings their ports up to
	 * date. */
	vec_each(name, &membership.names)
		if (name->member == membership.own)
			buf_printf(&names, " %s", name->name);
	vec_each(file, &view->files) {
		if (names.len && text_equal(file->path, "/etc/hosts"))
			file->content = arena_printf(arena, "%s%s%s\n", file->content,
						     membership.has_peers
							     ? address_of(arena, membership.own)
							     : "127.0.0.1",
						     names.data);
		if (names.len && text_equal(file->path, "/etc/hostname"))
			file->content = arena_printf(arena, "%s\n",
						     policy_hostname(sandbox->context.policy));
	}
	return 0;
}

/*
 * A version 2 cgroup is delegated only to a process that is alone in it. So that is done before
 * there are others, and every supervisor, this one too, is then told of the same parent.
 */
static void share_cgroup(struct sandbox *sandbox)
{
	struct context *context = &sandbox->context;
	const struct control *memory = &sandbox->boundary.cgroups.of[CONTROL_MEMORY];
	if (getenv(CGROUP_VARIABLE))
		return;
	if (!memory->path && !memory->why_not) {
		parser_stop_all();
		cgroups_locate(context->arena, context->run.id, &context->policy->limits,
			       &sandbox->peers.delegated);
		memory = &sandbox->peers.delegated.of[CONTROL_MEMORY];
	}
	sandbox->peers.has_set_cgroup =
		memory->version == 2 &&
		setenv(CGROUP_VARIABLE, path_parent(context->arena, memory->path), true) == 0;
}

/* A peer's supervisor does not know what this sandbox can write, and so must not find it. */
static const char *safe_search_path(struct sandbox *sandbox)
{
	struct arena *arena = sandbox->context.arena;
	auto_buf struct buf safe = { 0 };
	struct error ignored;
	char *rest = arena_strdup(arena, getenv("PATH") ? getenv("PATH") : "");
	for (const char *folder; (folder = strsep(&rest, ":"));)
		if (folder[0] == '/' &&
		    host_program_check(arena, &sandbox->workspace.plan, folder, &ignored) == 0)
			buf_printf(&safe, "%s%s", safe.len ? ":" : "", folder);
	return arena_printf(arena, "PATH=%s", safe.len ? safe.data : "/usr/bin:/bin");
}

/* What finds the state, the runtime and the cgroup, and the secrets that a mount must hide. */
static string_list supervisor_environment(struct sandbox *sandbox)
{
	static const char *const kept[] = { CGROUP_VARIABLE,     "CORDON_SNAPSHOTS", "HOME",
					    "XDG_RUNTIME_DIR",   "XDG_CONFIG_HOME",  "KUBECONFIG",
					    "GIT_CONFIG_GLOBAL", "SUDO_UID" };
	struct arena *arena = sandbox->context.arena;
	string_list env = { 0 };
	list_printf(arena, &env, "CORDON_STATE=%s", sandbox->context.store->path);
	vec_push(arena, &env, safe_search_path(sandbox));
	array_each(name, kept)
		if (getenv(*name))
			list_printf(arena, &env, "%s=%s", *name, getenv(*name));
	return env;
}

/* A new program, and not a fork, so that it has nothing of this process's memory. Sets errno. */
static int spawn_supervisor(const char *program, const string_list *env, int link, pid_t *pid)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	posix_spawn_file_actions_init(&actions);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
	int status = posix_spawn_file_actions_adddup2(&actions, link, CHANNEL_FD);
	if (!status)
		status = posix_spawn_file_actions_addclosefrom_np(&actions, CHANNEL_FD + 1);
	if (!status)
		status = posix_spawn_file_actions_addchdir_np(&actions, "/");
	for (int fd = 0; fd < 3 && !status; fd++)
		status = posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
	if (!status)
		status = posix_spawn(pid, program, &actions, &attributes,
				     (char *[]){ "cordon", PEER_WORD, NULL }, (char **)env->at);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	errno = status;
	return status ? -1 : 0;
}

static int start_peer(struct sandbox *sandbox, size_t member, const string_list *env,
		      struct error *err)
{
	struct context *context = &sandbox->context;
	struct spoke *spoke = &sandbox->peers.hub.spokes.at[member];
	const char *program = cordon_program_path(context->arena);
	auto_buf struct buf payload = { 0 };
	uint8_t random[RUN_ID_LEN / 2];
	randombytes_buf(random, sizeof random);
	sodium_bin2hex(spoke->id, sizeof spoke->id, random, sizeof random);
	json_auto_t *place = place_describe(context, member, spoke->id, err);
	if (!place || run_note_peer(&context->run, member_at(context->policy, member)->name,
				    spoke->id, err) < 0)
		return -1;
	auto_close int link = hub_add_link(&sandbox->peers.hub, member);
	if (link < 0 || !program ||
	    spawn_supervisor(program, env, link, &sandbox->peers.supervisors[member]) < 0)
		return fail_errno(err, "cannot start its supervisor");
	close_fd(&link);
	json_add_line(&payload, place);
	channel_post(&spoke->channel, &(struct frame){ HUB_PLACE, 0, slice_of(&payload) });
	return channel_flush_fully(&spoke->channel, err);
}

int peers_start(struct sandbox *sandbox, struct error *err)
{
	const struct policy *policy = sandbox->context.policy;
	struct membership membership = own_membership(sandbox);
	if (sandbox->spec->membership) {
		peering_open(&sandbox->network.peering, membership, membership.link);
		return 0;
	}
	if (!policy_has_members(policy))
		return 0;
	hub_open(&sandbox->peers.hub, &sandbox->context);
	int link = hub_add_link(&sandbox->peers.hub, 0);
	if (link < 0)
		return fail_errno(err, "cannot make a socket pair");
	peering_open(&sandbox->network.peering, membership, link);
	if (!policy->peers.len)
		return 0;
	share_cgroup(sandbox);
	string_list env = supervisor_environment(sandbox);
	for (size_t member = 1; member < member_count(policy); member++)
		if (start_peer(sandbox, member, &env, err) < 0)
			return fail_within(err, "peer %s", member_at(policy, member)->name);
	return 0;
}

static void bypass_proxy(struct arena *arena, const struct membership *membership, string_list *env)
{
	auto_buf struct buf added = { 0 };
	vec_each(name, &membership->names)
		buf_printf(&added, ",%s", name->name);
	for (size_t member = 0; membership->has_peers && member < MOST_MEMBERS; member++)
		if (member == membership->own || membership->reaches & 1ULL << member)
			buf_printf(&added, ",%s", address_of(arena, member));
	vec_each(entry, env)
		if (added.len && strncasecmp(*entry, "NO_PROXY=", strlen("NO_PROXY=")) == 0)
			*entry = arena_printf(arena, "%s%s", *entry, added.data);
}

void peers_join(struct sandbox *sandbox)
{
	struct context *context = &sandbox->context;
	const struct hub *hub = &sandbox->peers.hub;
	struct membership membership = own_membership(sandbox);
	struct rlimit files;
	bypass_proxy(context->arena, &membership, &sandbox->spawn.env);
	if (membership.has_peers)
		raise_file_limit(&files);
	for (size_t member = 1; member < hub->spokes.len; member++)
		context_record(context, "peer.start",
			       json_pack("{ssssss}", "peer",
					 member_at(context->policy, member)->name, "peer_run",
					 hub->spokes.at[member].id, "address",
					 address_of(context->arena, member)));
	peering_join(&sandbox->network.peering);
}

void peers_tick(struct sandbox *sandbox, struct loop *loop)
{
	struct context *context = &sandbox->context;
	hub_tick(&sandbox->peers.hub, loop);
	peering_tick(&sandbox->network.peering, loop);
	/* Only what it writes to the host outlives a peer, so only then does it get time to end. */
	if (sandbox->spec->membership && sandbox->network.peering.is_dismissed)
		signals_let_go(sandbox, vec_any(mount, &context->policy->mounts, mount->write));
}

bool peers_are_ready(const struct sandbox *sandbox)
{
	return !sandbox->peers.hub.spokes.len || sandbox->network.peering.are_all_ready;
}

void peers_dismiss(struct sandbox *sandbox)
{
	struct peers *peers = &sandbox->peers;
	hub_dismiss(&peers->hub);
	/* One that is still being launched does not read its link. */
	for (size_t member = 1; member < peers->hub.spokes.len; member++)
		if (peers->supervisors[member] && !peers->hub.spokes.at[member].is_up)
			kill(peers->supervisors[member], STOP_SIGNAL);
}

void peers_close(struct sandbox *sandbox)
{
	struct peers *peers = &sandbox->peers;
	for (size_t member = 1; member < peers->hub.spokes.len; member++) {
		if (!peers->supervisors[member])
			continue;
		if (!peers->hub.spokes.at[member].reader.has_ended)
			kill(peers->supervisors[member], SIGKILL);
		waitpid(peers->supervisors[member], NULL, 0);
	}
	hub_close(&peers->hub);
	if (peers->has_set_cgroup)
		unsetenv(CGROUP_VARIABLE);
	if (peers->delegated.leaf)
		sandbox->boundary.cgroups.leaf = peers->delegated.leaf;
}
