#include "workspace/environment.h"

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "credentials/placeholders.h"
#include "policy/node.h"

#define APT_SETTINGS "/etc/apt/apt.conf.d"

static const char *login_shell(const struct plan *plan)
{
	if (!plan->image)
		return access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh";
	auto_close int bash = trees_open(&plan->image->trees, "bin/bash", O_PATH);
	auto_close int merged =
		bash < 0 ? trees_open(&plan->image->trees, "usr/bin/bash", O_PATH) : -1;
	return bash >= 0 ? "/bin/bash" : merged >= 0 ? "/usr/bin/bash" : "/bin/sh";
}

/* Ours comes before what the image has in that file. */
static void prepend(struct arena *arena, const struct plan *plan, struct view *view,
		    const char *path, const char *ours)
{
	auto_buf struct buf text = { 0 };
	auto_close int file =
		plan->image ? trees_open(&plan->image->trees, path + 1, O_RDONLY | O_NONBLOCK) : -1;
	if (file >= 0 && read_all(file, MIB, &text) < 0)
		buf_truncate(&text, 0);
	view_add_file(arena, view, path, arena_printf(arena, "%s%s", ours, buf_text(&text)));
}

/* Without an image, any user is the sandbox's own under another number. */
static void add_own_account(struct arena *arena, const struct plan *plan, struct view *view)
{
	const struct account *account = &plan->account;
	bool is_own = plan->policy->image.writable;
	const char *entry = arena_printf(arena, SANDBOX_USER ":x:%u:%u::" SANDBOX_HOME ":%s\n",
					 account->uid, account->gid, login_shell(plan));
	const char *group = arena_printf(arena, SANDBOX_USER ":x:%u:\n", account->gid);
	prepend(arena, plan, view, "/etc/passwd",
		is_own ? entry
		       : arena_printf(arena,
				      "root:x:0:0::/root:/usr/sbin/nologin\n%s"
				      "nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n",
				      entry));
	prepend(arena, plan, view, "/etc/group",
		is_own ? group : arena_printf(arena, "root:x:0:\n%snogroup:x:65534:\n", group));
}

/* A writable root has the image's own files, and may change them. */
static void add_to_own_root(struct arena *arena, const struct plan *plan, struct view *view)
{
	const struct policy *policy = plan->policy;
	/* Requests act as several users, and git distrusts a repository of another's. */
	if (policy->workspace.path && !policy->setup.is_running)
		prepend(arena, plan, view, "/etc/gitconfig",
			"[include]\n\tpath = " GIT_SETTINGS "\n[safe]\n\tdirectory = *\n");
	/* sudo drops the proxy variables, and a direct connection would take port 80 from daemons.
	 */
	auto_close int apt = plan->image ? trees_open(&plan->image->trees, &APT_SETTINGS[1],
						      O_PATH | O_DIRECTORY)
					 : -1;
	if (apt >= 0 && policy->network.allow.len)
		view_add_file(arena, view, APT_SETTINGS "/00cordon",
			      arena_printf(arena, "Acquire::http::Proxy \"http://127.0.0.1:%d\";\n",
					   PROXY_PORT));
}

static void add_etc(struct arena *arena, const struct plan *plan, struct view *view)
{
	const struct policy *policy = plan->policy;
	view_add_file(arena, view, "/etc/hosts",
		      "127.0.0.1 localhost cordon\n::1 localhost ip6-localhost\n");
	view_add_file(arena, view, "/etc/hostname", "cordon\n");
	view_add_file(arena, view, "/etc/resolv.conf", "nameserver " RESOLVER_TEXT "\n");
	if (!policy->user || (!plan->image && !policy->image.writable))
		add_own_account(arena, plan, view);
	if (policy->image.writable) {
		add_to_own_root(arena, plan, view);
		return;
	}
	vec_push(arena, &view->files, (struct generated){ "/etc/gitconfig", GIT_SETTINGS, true });
	view_add_file(arena, view, "/etc/nsswitch.conf",
		      "passwd: files\ngroup: files\nhosts: files dns\n");
	vec_push(arena, &view->files, (struct generated){ "/etc/mtab", "/proc/self/mounts", true });
}

/* An image's user has the home that the image says, where it can write there. */
const char *environment_home(struct arena *arena, const struct plan *plan)
{
	const struct policy *policy = plan->policy;
	if (!policy->image.writable || !policy->user || policy->home ||
	    (policy->setup.is_running && policy->image.digest))
		return SANDBOX_HOME;
	string_list stated = plan->image ? image_variables(arena, plan->image) : (string_list){ 0 };
	vec_each(entry, &stated)
		if (text_starts(*entry, "HOME=/"))
			return *entry + strlen("HOME=");
	return NULL;
}

const char *environment_top(struct arena *arena, const struct plan *plan)
{
	const struct policy *policy = plan->policy;
	if (policy->cwd)
		return policy->cwd;
	if (policy->workspace.path || !policy->image.writable ||
	    policy_node(policy->document, "workspace.at"))
		return policy->workspace.at;
	return path_clean(arena, "/",
			  plan->image ? json_get_text(image_settings(plan->image), "WorkingDir")
				      : "");
}

static bool is_missing(const struct plan *plan, const char *path)
{
	auto_close int found = trees_open(&plan->image->trees, path + 1, O_PATH | O_NOFOLLOW);
	return found < 0 && errno == ENOENT;
}

/* As Docker does with a working folder. */
static void add_if_missing(struct arena *arena, const struct plan *plan, struct view *view,
			   const char *path)
{
	if (plan->image && is_missing(plan, path) &&
	    !vec_any(share, &view->shares, path_within(share->at, path)))
		view_add_file(arena, view, arena_printf(arena, "%s/", path), "");
}

void environment_announce_cover(struct arena *arena, struct plan *plan)
{
	const struct policy *policy = plan->policy;
	if (!plan->image || (!policy->workspace.path && !policy_has_blank_workspace(policy)))
		return;
	vec_each(tree, &plan->image->trees) {
		const char *at = policy->workspace.at;
		auto_close int folder = open_beneath(*tree, at + 1, O_RDONLY | O_DIRECTORY);
		string_list names = { 0 };
		list_folder(arena, folder, ".", &names);
		if (vec_any(name, &names, !is_missing(plan, path_join(arena, at, *name)))) {
			list_printf(arena, &plan->notices,
				    "the workspace covers the image's own %s; to see that, give "
				    "workspace.at another path",
				    at);
			return;
		}
	}
}

static int add_named_home(struct arena *arena, const char *name, const struct store *store,
			  struct view *view, struct error *err)
{
	const char *below = path_join(arena, "homes", name);
	struct share home = { .source = path_join(arena, store->path, below),
			      .at = SANDBOX_HOME,
			      .write = true,
			      .id_mapped = geteuid() == 0,
			      .is_ours = true };
	auto_close int fd = make_dirs_beneath(store->fd, below, 0700);
	if (fd < 0 || fstat(fd, &home.st) < 0)
		return fail_errno(err, "cannot open the home '%s' at %s", name, home.source);
	vec_push(arena, &view->shares, home);
	return 0;
}

/* Tools look for their own folders below $HOME, as cargo does for ~/.rustup. */
static void link_mounts_into_home(struct arena *arena, const struct policy *policy,
				  struct view *view)
{
	const char *home = path_from_env("HOME");
	bool is_agents = policy->client.home && !policy->home;
	if (!is_agents && vec_any(share, &view->shares, path_within(SANDBOX_HOME, share->at)))
		return;
	vec_each(share, &view->shares) {
		const char *below =
			home ? path_within(path_clean(arena, "/", home), share->at) : NULL;
		const char *place = below ? path_join(arena, SANDBOX_HOME, below) : NULL;
		if (below && *below && !text_equal(share->at, policy->workspace.at) &&
		    !vec_any(other, &view->shares, path_within(place, other->at)))
			vec_push(arena, &view->home_links,
				 (struct generated){ below, share->at, true });
	}
}

int environment_fill_view(struct arena *arena, const struct plan *plan, const struct store *store,
			  struct view *view, struct error *err)
{
	const struct policy *policy = plan->policy;
	vec_extend(arena, &view->shares, &plan->shares);
	if (policy_has_blank_workspace(policy))
		vec_push(arena, &view->shares,
			 (struct share){
				 .at = policy->workspace.at, .write = true, .is_ours = true });
	if (policy->home && add_named_home(arena, policy->home, store, view, err) < 0)
		return -1;
	vec_sort(&view->shares, compare_shares);
	const char *home = environment_home(arena, plan);
	if (!policy->image.writable)
		link_mounts_into_home(arena, policy, view);
	else
		add_if_missing(arena, plan, view, environment_top(arena, plan));
	if (policy->image.writable && home && text_equal(home, SANDBOX_HOME))
		add_if_missing(arena, plan, view, home);
	/* Set-up leaves these out of the image, so that they cost nothing. */
	if (policy->setup.is_running && policy->image.digest) {
		add_if_missing(arena, plan, view, "/tmp");
		add_if_missing(arena, plan, view, "/var/tmp");
	}
	vec_each(folder, &policy->image.folders)
		if (policy->image.writable && !text_equal(*folder, environment_top(arena, plan)))
			add_if_missing(arena, plan, view, *folder);
	toolchains_fill_view(arena, &plan->toolchains, view);
	add_etc(arena, plan, view);
	return environment_add_git(arena, plan, view, err);
}

void environment_put(struct arena *arena, string_list *env, const char *entry)
{
	vec_each(existing, env) {
		if (strncmp(*existing, entry, strcspn(entry, "=") + 1) == 0) {
			*existing = entry;
			return;
		}
	}
	vec_push(arena, env, entry);
}

static void set_variable(struct arena *arena, string_list *env, const char *name, const char *value)
{
	if (value)
		environment_put(arena, env, arena_printf(arena, "%s=%s", name, value));
}

/* What an image may replace, and then the image's own. Returns its PATH. */
static const char *set_image_variables(struct arena *arena, const struct plan *plan,
				       string_list *env)
{
	const char *search = SYSTEM_PATH;
	string_list stated = plan->image ? image_variables(arena, plan->image) : (string_list){ 0 };
	if (plan->image || !plan->policy->image.writable)
		set_variable(arena, env, "SHELL", login_shell(plan));
	set_variable(arena, env, "LANG", "C.UTF-8");
	if (plan->policy->setup.is_running)
		set_variable(arena, env, "DEBIAN_FRONTEND", "noninteractive");
	vec_each(entry, &stated) {
		environment_put(arena, env, *entry);
		search = text_starts(*entry, "PATH=") ? *entry + strlen("PATH=") : search;
	}
	return search;
}

void environment_for_command(struct arena *arena, const struct plan *plan, const char *run_id,
			     struct spawn *spawn)
{
	const struct policy *policy = plan->policy;
	const char *here = policy->workspace.path ? path_inside(arena, plan, ".") : NULL;
	spawn->cwd = here && path_within(policy->workspace.at, here) && !policy->cwd
			     ? here
			     : environment_top(arena, plan);
	spawn->user = policy->image.writable ? plan->login : NULL;

	const char *proxy = arena_printf(arena, "http://127.0.0.1:%d", PROXY_PORT);
	const char *own_names = "localhost,127.0.0.1,::1,0.0.0.0,cordon";
	const char *system_path = set_image_variables(arena, plan, &spawn->env);
	/* In a writable root, cordon-init adds what follows from each command's own user. */
	const char *user = policy->image.writable ? NULL : plan->account.name;
	const char *const defaults[][2] = {
		{ "PATH", search_path_inside(arena, plan, system_path) },
		{ "HOME", environment_home(arena, plan) },
		{ "USER", user },
		{ "LOGNAME", user },
		{ "PWD", spawn->cwd },
		{ "HTTP_PROXY", proxy },
		{ "http_proxy", proxy },
		{ "HTTPS_PROXY", proxy },
		{ "https_proxy", proxy },
		/* Not socks5h: clients that lack SOCKS refuse to start when they see it here. */
		{ "ALL_PROXY", proxy },
		{ "all_proxy", proxy },
		{ "NO_PROXY", own_names },
		{ "no_proxy", own_names },
		{ "CORDON_SOCKS", arena_printf(arena, "socks5h://127.0.0.1:%d", PROXY_PORT) },
		{ "CORDON_RUN", run_id },
		/* With a new home it would ask the registry for its own version at each run. */
		{ "NPM_CONFIG_UPDATE_NOTIFIER", plan->image ? NULL : "false" },
		{ "TERM", spawn->terminal_fds ? getenv("TERM") : NULL },
		{ "COLORTERM", spawn->terminal_fds ? getenv("COLORTERM") : NULL },
		{ "NO_COLOR", getenv("NO_COLOR") ? "1" : NULL },
	};
	array_each(variable, defaults)
		set_variable(arena, &spawn->env, (*variable)[0], (*variable)[1]);
	/* The environment outranks a repository's own core.excludesFile. */
	if (plan->git_excludes.len) {
		set_variable(arena, &spawn->env, "GIT_CONFIG_COUNT", "1");
		set_variable(arena, &spawn->env, "GIT_CONFIG_KEY_0", "core.excludesFile");
		set_variable(arena, &spawn->env, "GIT_CONFIG_VALUE_0", GIT_EXCLUDES);
	}
	vec_each(toolchain, &plan->toolchains.all)
		vec_each(entry, &toolchain->variables)
			environment_put(arena, &spawn->env, *entry);
	vec_each(entry, &plan->toolchains.variables)
		environment_put(arena, &spawn->env, *entry);
	vec_each(entry, &plan->variables)
		environment_put(arena, &spawn->env, *entry);
	vec_each(variable, &policy->env)
		set_variable(arena, &spawn->env, variable->name,
			     variable->value ? variable->value : getenv(variable->name));
}
