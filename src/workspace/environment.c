#include "workspace/environment.h"

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "credentials/placeholders.h"

#define USER_NAME "sandbox"
#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

static const char *login_shell(const struct plan *plan)
{
	if (!plan->image)
		return access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh";
	auto_close int bash = open_beneath(plan->image->root, "bin/bash", O_PATH);
	auto_close int merged =
		bash < 0 ? open_beneath(plan->image->root, "usr/bin/bash", O_PATH) : -1;
	return bash >= 0 ? "/bin/bash" : merged >= 0 ? "/usr/bin/bash" : "/bin/sh";
}

/* Programs in an image look up its users and groups. Ours come first, and so win. */
static void add_accounts(struct arena *arena, const struct plan *plan, struct view *view,
			 const char *path, const char *ours)
{
	auto_buf struct buf text = { 0 };
	auto_close int file =
		plan->image ? open_beneath(plan->image->root, path + 1, O_RDONLY | O_NONBLOCK) : -1;
	if (file >= 0 && read_all(file, MIB, &text) < 0)
		buf_truncate(&text, 0);
	view_add_file(arena, view, path, arena_printf(arena, "%s%s", ours, buf_text(&text)));
}

static void add_etc(struct arena *arena, const struct plan *plan, struct view *view)
{
	const struct identity *identity = &plan->identity;
	view_add_file(arena, view, "/etc/hosts",
		      "127.0.0.1 localhost cordon\n::1 localhost ip6-localhost\n");
	view_add_file(arena, view, "/etc/hostname", "cordon\n");
	view_add_file(arena, view, "/etc/resolv.conf", "nameserver " RESOLVER_TEXT "\n");
	/* Set-up's root has the image's own files, and may change them. */
	if (identity->uid == 0)
		return;
	add_accounts(arena, plan, view, "/etc/passwd",
		     arena_printf(arena,
				  "root:x:0:0::/root:/usr/sbin/nologin\n" USER_NAME
				  ":x:%u:%u::" SANDBOX_HOME
				  ":%s\nnobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n",
				  identity->uid, identity->gid, login_shell(plan)));
	add_accounts(arena, plan, view, "/etc/group",
		     arena_printf(arena, "root:x:0:\n" USER_NAME ":x:%u:\nnogroup:x:65534:\n",
				  identity->gid));
	view_add_file(arena, view, "/etc/nsswitch.conf",
		      "passwd: files\ngroup: files\nhosts: files dns\n");
	vec_push(arena, &view->files, (struct generated){ "/etc/mtab", "/proc/self/mounts", true });
	vec_push(arena, &view->files, (struct generated){ "/etc/gitconfig", GIT_SETTINGS, true });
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
	vec_each(share, &view->shares)
		if (path_within(SANDBOX_HOME, share->at))
			return;
	vec_each(share, &view->shares) {
		const char *below =
			home ? path_within(path_clean(arena, "/", home), share->at) : NULL;
		if (below && *below && !text_equal(share->at, policy->workspace.at))
			vec_push(arena, &view->home_links,
				 (struct generated){ below, share->at, true });
	}
}

int environment_fill_view(struct arena *arena, const struct plan *plan, const struct store *store,
			  struct view *view, struct error *err)
{
	const struct policy *policy = plan->policy;
	vec_extend(arena, &view->shares, &plan->shares);
	if (policy->workspace.mode == WORKSPACE_EMPTY)
		vec_push(arena, &view->shares,
			 (struct share){
				 .at = policy->workspace.at, .write = true, .is_ours = true });
	if (policy->home && add_named_home(arena, policy->home, store, view, err) < 0)
		return -1;
	vec_sort(&view->shares, compare_shares);
	link_mounts_into_home(arena, policy, view);
	add_etc(arena, plan, view);
	return environment_add_git(arena, plan, view, err);
}

/* The host's entries that lie in a grant, in their order, and then the system's. */
static const char *search_path(struct arena *arena, const struct plan *plan, const char *system)
{
	auto_buf struct buf path = { 0 };
	char *rest = getenv("PATH") ? arena_strdup(arena, getenv("PATH")) : NULL;
	for (const char *folder; (folder = strsep(&rest, ":"));) {
		bool is_system = path_within("/usr", folder) && !plan->policy->mounts.len;
		const char *inside =
			folder[0] == '/' && !is_system ? path_inside(arena, plan, folder) : NULL;
		if (inside && !strchr(inside, ':'))
			buf_printf(&path, "%s:", inside);
	}
	return arena_printf(arena, "%s%s", buf_text(&path), system);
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
	set_variable(arena, env, "SHELL", login_shell(plan));
	set_variable(arena, env, "LANG", "C.UTF-8");
	if (plan->identity.uid == 0)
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
	spawn->cwd = here && path_within(policy->workspace.at, here) ? here : policy->workspace.at;

	const char *proxy = arena_printf(arena, "http://127.0.0.1:%d", PROXY_PORT);
	const char *own_names = "localhost,127.0.0.1,::1,0.0.0.0,cordon";
	const char *system_path = set_image_variables(arena, plan, &spawn->env);
	const char *user = plan->identity.uid ? USER_NAME : "root";
	const char *const defaults[][2] = {
		{ "PATH", search_path(arena, plan, system_path) },
		{ "HOME", SANDBOX_HOME },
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
	vec_each(entry, &plan->variables)
		environment_put(arena, &spawn->env, *entry);
	vec_each(variable, &policy->env)
		set_variable(arena, &spawn->env, variable->name,
			     variable->value ? variable->value : getenv(variable->name));
}
