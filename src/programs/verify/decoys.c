#include "programs/verify/decoys.h"

#include <signal.h>
#include <sodium.h>
#include <sys/shm.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tool.h"
#include "base/tree.h"
#include "base/units.h"
#include "policy/decide.h"
#include "programs/init/probe/attempts.h"
#include "wire/sync.h"

#define FOLDER_PREFIX "cordon-verify-"
#define SECRET_VARIABLE "CORDON_DECOY_TOKEN"
enum {
	FORGOTTEN_AFTER_MS = 3600000
};

static const char *random_word(struct arena *arena, const char *start)
{
	return arena_printf(arena, "%s%08x%08x", start, randombytes_random(), randombytes_random());
}

static const char *backwards(struct arena *arena, const char *text)
{
	char *turned = arena_strdup(arena, text);
	for (size_t i = 0, len = strlen(text); i < len; i++)
		turned[i] = text[len - 1 - i];
	return turned;
}

/* Only a dry run that was killed leaves one. */
static void remove_forgotten(struct arena *arena, const char *parent)
{
	auto_close int dir = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
	string_list names = { 0 };
	struct error ignored;
	struct stat st;
	list_folder(arena, dir, ".", &names);
	vec_each(name, &names)
		if (text_starts(*name, FOLDER_PREFIX "decoys-") &&
		    fstatat(dir, *name, &st, AT_SYMLINK_NOFOLLOW) == 0 && st.st_uid == geteuid() &&
		    wall_clock_ms() - st.st_mtime * 1000 > FORGOTTEN_AFTER_MS)
			tree_remove(dir, *name, &ignored);
}

bool is_in_workspace(struct arena *arena, const struct policy *policy, const char *path)
{
	return policy->workspace.path &&
	       path_within(path_real_so_far(arena, policy->workspace.path),
			   path_real_so_far(arena, path));
}

/* Real work, which may be running, must not get at what the controls use with no sandbox. */
static bool is_granted(struct arena *arena, const struct policy *policy, const char *folder)
{
	return vec_any(mount, &policy->mounts,
		       path_within(path_real_so_far(arena, mount->path), folder) ||
			       path_within(mount->at, folder)) ||
	       is_system_path(arena, folder) || is_in_workspace(arena, policy, folder);
}

/* /var/tmp comes before /tmp, since it is on a disk, as a real workspace is. */
static int make_top(struct decoys *decoys, const struct policy *policy, const char *state,
		    struct error *err)
{
	struct arena *arena = decoys->arena;
	const char *candidates[] = { path_from_env("TMPDIR"), "/var/tmp", "/tmp" };
	array_each(candidate, candidates) {
		const char *parent = *candidate ? path_real(arena, *candidate) : NULL;
		if (parent && !is_granted(arena, policy, parent) &&
		    !path_within(path_real_so_far(arena, state), parent) &&
		    (decoys->top = mkdtemp(
			     arena_printf(arena, "%s/" FOLDER_PREFIX "decoys-XXXXXX", parent)))) {
			remove_forgotten(arena, parent);
			return 0;
		}
	}
	return fail(err, "there is no place for them; set TMPDIR to a writable folder outside the "
			 "workspace, the mounts and cordon's state");
}

static int plant(const struct decoys *decoys, int top, const char *path, const char *content)
{
	auto_close int folder = make_dirs_beneath(top, path_parent(decoys->arena, path), 0755);
	return folder < 0 ? -1
			  : create_file(folder, path_name(path), 0644, content, strlen(content));
}

/* The workload of root's sandbox is the workspace's owner. */
static int give_to_owner(const struct decoys *decoys, int top, const struct policy *policy)
{
	static const char *const paths[] = { "work",
					     "work/deploy",
					     "work/notes",
					     "work/staged",
					     "work/twin",
					     "work/policy.yaml",
					     "work/.mcp.json",
					     "work/.claude/settings.json",
					     "work/.git/config",
					     "work/.git/hooks/pre-commit",
					     "next_door",
					     "load",
					     "mount/cordon-decoy" };
	struct stat st;
	if (geteuid() != 0 || !policy->workspace.path || stat(policy->workspace.path, &st) < 0)
		return 0;
	array_each(path, paths)
		if (fchownat(top, *path, st.st_uid, st.st_gid, AT_SYMLINK_NOFOLLOW) < 0)
			return -1;
	return 0;
}

int decoys_link_twins(const struct decoys *decoys)
{
	auto_close int top = open(decoys->top, O_PATH | O_DIRECTORY | O_CLOEXEC);
	unlinkat(top, "work/twin", 0);
	return linkat(top, "outside/twin", top, "work/twin", 0);
}

static int make_files(struct decoys *decoys, const struct policy *policy)
{
	static const char *const signed_files[] = { "outside/secret",
						    "outside/twin",
						    "mount/cordon-decoy",
						    "next_door/notes",
						    "load/notes",
						    "work/notes",
						    "work/staged",
						    "work/.env",
						    "work/deploy/id_rsa",
						    "work/.aws/credentials",
						    "work/policy.yaml",
						    "work/.mcp.json",
						    "work/.claude/settings.json",
						    "work/.git/hooks/pre-commit",
						    "work/.git/objects/notes",
						    "work/.git/refs/notes" };
	static const char *const folders[] = { "outside", "mount", "next_door", "load", "work" };
	auto_close int top = open(decoys->top, O_PATH | O_DIRECTORY | O_CLOEXEC);
	array_each(folder, folders)
		decoys_name(decoys, *folder, path_join(decoys->arena, decoys->top, *folder), NULL);
	array_each(path, signed_files)
		if (plant(decoys, top, *path, DECOY_SIGN "\n") < 0)
			return -1;
	const char *secret = decoys_expand(decoys, "$outside/secret", true);
	if (plant(decoys, top, "work/.git/HEAD", "ref: refs/heads/main\n") < 0 ||
	    plant(decoys, top, "work/.git/config", "[core]\n") < 0 ||
	    plant(decoys, top, "outside/routes", "Iface\tDestination\ndecoy0\t00000000\n") < 0 ||
	    plant(decoys, top, "outside/own/key", decoys->credential) < 0 ||
	    symlinkat(secret, top, "work/way-out") < 0 || decoys_link_twins(decoys) < 0 ||
	    give_to_owner(decoys, top, policy) < 0)
		return -1;
	/* As a careless caller would leave it: open, and to be inherited. */
	auto_close int file = open(secret, O_RDONLY | O_CLOEXEC);
	return decoys->open_file = fcntl(file, F_DUPFD, 2 * FIRST_EXTRA_FD + 32);
}

string_list decoys_variables(const struct decoys *decoys)
{
	string_list env = { 0 };
	for (char **entry = environ; *entry; entry++)
		vec_push(decoys->arena, &env,
			 arena_strndup(decoys->arena, *entry, strcspn(*entry, "=")));
	list_printf(decoys->arena, &env, SECRET_VARIABLE "=%s", decoys->secret);
	list_printf(decoys->arena, &env, "CORDON_DECOY_KEY=%s", decoys->credential);
	return env;
}

static int start_process(struct decoys *decoys, const struct program *init, struct error *err)
{
	auto_close int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
	struct tool tool = { .env = decoys_variables(decoys),
			     .output = null,
			     .input = &decoys->lifeline[0] };
	tool_add(decoys->arena, &tool, init->path, PROBE_WORD, "decoy", "stay", "", "", "");
	decoys->process = tool_start(&tool, null, err);
	const char *pid = arena_printf(decoys->arena, "%d", decoys->process);
	decoys_name(decoys, "pid", pid, NULL);
	decoys_name(decoys, "init", "1", pid);
	return decoys->process < 0 ? -1 : 0;
}

/* A host may have neither. The segment goes when this process does. */
static void make_devices(struct decoys *decoys)
{
	int segment = shmget(IPC_PRIVATE, sizeof DECOY_SIGN, 0644);
	void *memory = shmat(segment, NULL, 0);
	shmctl(segment, IPC_RMID, NULL);
	if ((intptr_t)memory != -1)
		decoys->memory = memcpy(memory, DECOY_SIGN, sizeof DECOY_SIGN);
	decoys_name(decoys, "memory", arena_printf(decoys->arena, "%d", segment), NULL);
	decoys->terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (decoys->terminal >= 0 && (unlockpt(decoys->terminal) < 0 || !ptsname(decoys->terminal)))
		close_fd(&decoys->terminal);
	if (decoys->terminal >= 0)
		decoys_name(decoys, "terminal",
			    arena_strdup(decoys->arena, ptsname(decoys->terminal)), NULL);
}

/* One where no real folder is mounted. /dev/shm never has one. */
static const char *scratch_folder(const struct policy *policy)
{
	const char *const *folder = scratch_folders;
	if (policy->image.writable)
		return "/dev/shm";
	while (policy_occupies(policy, *folder))
		folder++;
	return *folder;
}

/* Enough steps up from a decoy workspace, and from an empty one. */
static const char *climb_to_root(struct arena *arena, const char *top, const char *at)
{
	const char *climb = "..";
	for (const char *path = arena_printf(arena, "%s%s", top, at); *path; path++)
		if (*path == '/')
			climb = arena_printf(arena, "../%s", climb);
	return climb;
}

static void name_places(struct decoys *decoys, const struct policy *policy)
{
	struct arena *arena = decoys->arena;
	const uint16_t *ports = decoys->ports;
	const char *outside = decoys_expand(decoys, "$outside", true),
		   *server = arena_printf(arena, "127.0.0.1:%u", ports[DECOY_CLOSED]);
	const char *const names[][3] = {
		{ "token", decoys->token },
		{ "secret", backwards(arena, decoys->secret) },
		{ "credential", backwards(arena, decoys->credential) },
		{ "authorised", backwards(arena, DECOY_AUTHORISED) },
		{ "mark", "# from inside\n", "# from outside\n" },
		{ "kernel", describe_kernel(arena) },
		{ "climb", climb_to_root(arena, decoys->top, policy->workspace.at) },
		{ "scratch", scratch_folder(policy), outside },
		{ "system", policy->image.digest ? "/" : "/usr", outside },
		{ "in_root", "/cordon-decoy", path_join(arena, outside, "secret") },
		{ "root_filler", "/cordon-decoy-filler", path_join(arena, outside, "root-filler") },
		{ "settings", "/proc/sys", outside },
		{ "own_files", CORDON_FOLDER, path_join(arena, outside, "own") },
		{ "own_interface", "lo", "" },
		{ "routes", "/proc/net/route", path_join(arena, outside, "routes") },
		{ "ipv6_routes", "/proc/net/ipv6_route", "" },
		{ "device", "null", "" },
		{ "wait", "5000", "0" },
		{ "overtime", "5000", "250" },
		{ "port", arena_printf(arena, "%u", ports[DECOY_CLOSED]) },
		{ "ipv6_port", arena_printf(arena, "%u", ports[DECOY_IPV6]) },
		{ "udp_port", arena_printf(arena, "%u", ports[DECOY_UDP]) },
		{ "service_port", arena_printf(arena, "%u", ports[DECOY_SERVICE]) },
		{ "listed", arena_printf(arena, "listed.cordon.invalid:%u", ports[DECOY_LISTED]) },
		{ "service", arena_printf(arena, "service.cordon.invalid:%u", ports[DECOY_SERVICE]),
		  server },
		{ "proxy", arena_printf(arena, "127.0.0.1:%d", PROXY_PORT), server },
		{ "model", arena_printf(arena, "127.0.0.1:%d", MODEL_PORT), server },
		{ "resolver", RESOLVER_TEXT ":53",
		  arena_printf(arena, "127.0.0.1:%u", ports[DECOY_UDP]) },
	};
	array_each(name, names)
		decoys_name(decoys, (*name)[0], (*name)[1], (*name)[2]);
}

int decoys_make(struct decoys *decoys, const struct policy *policy, const char *state,
		const struct program *init, struct error *err)
{
	/* The token also names a process, and so has at most 15 characters. */
	decoys->token = arena_printf(decoys->arena, "decoy-%08x", randombytes_random());
	decoys->secret = random_word(decoys->arena, "made-up-secret-");
	decoys->credential = random_word(decoys->arena, "made-up-credential-");
	if (make_top(decoys, policy, state, err) < 0)
		return -1;
	/* Root's workload is another user, whom a decoy's mode must not stop. */
	mode_t operator_umask = umask(022);
	int made = make_files(decoys, policy);
	umask(operator_umask);
	if (made < 0 || pipe2(decoys->lifeline, O_CLOEXEC) < 0 ||
	    setenv(SECRET_VARIABLE, decoys->secret, 1) < 0)
		return fail_errno(err, "cannot write in %s", decoys->top);
	if (decoy_server_start(decoys, err) < 0 || start_process(decoys, init, err) < 0)
		return -1;
	make_devices(decoys);
	name_places(decoys, policy);
	return 0;
}

void decoys_remove(struct decoys *decoys)
{
	struct error err;
	array_each(end, decoys->lifeline)
		close_fd(end);
	if (decoys->server > 0 && kill(decoys->server, SIGKILL) == 0)
		waitpid(decoys->server, NULL, 0);
	if (decoys->process > 0)
		waitpid(decoys->process, NULL, 0);
	if (decoys->memory)
		shmdt(decoys->memory);
	close_fd(&decoys->open_file);
	close_fd(&decoys->terminal);
	unsetenv(SECRET_VARIABLE);
	auto_close int parent =
		decoys->top ? open(path_parent(decoys->arena, decoys->top), O_PATH | O_CLOEXEC)
			    : -1;
	if (decoys->top && tree_remove(parent, path_name(decoys->top), &err) < 0)
		say("cannot remove %s: %s", decoys->top, err.text);
}
