#include "workspace/lasting.h"

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"

/* In a cache's folder: at most how large it is, and when that was last measured. */
#define SIZE_FILE "size.json"
#define MEASURE_EVERY_MS (60LL * 60 * 1000)

/* Where tools keep what they download or build, below the home. */
static const char *const cache_folders[] = {
	".cache", /* pip, uv, Go's builds, Yarn 1, ccache, Deno and most others */
	".npm",
	".yarn/berry/cache",
	".local/share/pnpm/store",
	".bun/install/cache",
	".cargo/registry",
	".cargo/git",
	"go/pkg",
	".m2/repository",
	".m2/wrapper",
	".gradle/caches",
	".gradle/wrapper",
};

static int claim(struct workspace *workspace, const char *name, struct project_slot *slot,
		 struct error *err)
{
	const struct context *context = workspace->context;
	return project_claim(
		context->arena, context->store, workspace->plan.sweep.rules.roots.at[0].path,
		arena_printf(context->arena, "%s%s", name, trust_names[context->policy->trust]),
		slot, err);
}

static int add_share(struct workspace *workspace, const struct project_slot *slot, const char *name,
		     const char *at, struct error *err)
{
	struct arena *arena = workspace->context->arena;
	struct share share = { *name ? path_join(arena, slot->path, name) : slot->path, at,
			       .write = true, .id_mapped = geteuid() == 0, .is_ours = true };
	auto_close int fd = make_dirs_beneath(slot->fd, name, 0700);
	/* An earlier sandbox may have closed it. */
	if (fd < 0 || chmod(fd_path(fd).text, 0700) < 0 || fstat(fd, &share.st) < 0)
		return fail_errno(err, "cannot open %s", share.source);
	vec_push(arena, &workspace->view.shares, share);
	vec_sort(&workspace->view.shares, compare_shares);
	return 0;
}

int lasting_add_home(struct workspace *workspace, struct error *err)
{
	struct arena *arena = workspace->context->arena;
	const char *name = workspace->context->policy->client.home;
	if (!name || workspace->context->policy->home)
		return 0;
	if (claim(workspace, arena_printf(arena, "home-%s-", name), &workspace->home, err) < 0)
		return -1;
	if (workspace->home.number > 1)
		list_printf(arena, &workspace->plan.notices,
			    "another %s runs in this project, so this one has a history of its "
			    "own, number %u",
			    name, workspace->home.number);
	struct growth *growth = &workspace->home_growth;
	*growth = (struct growth){ open_beneath(workspace->home.fd, "", O_RDONLY | O_DIRECTORY),
				   SANDBOX_HOME, .has_other_mounts = true,
				   .since = wall_clock_ms() * 1000000 };
	growth_begin(growth, 0, 0, workspace->context->policy->limits.disk.value);
	if (growth->tree < 0)
		return fail_errno(err, "cannot hold the agent's home to limits.disk");
	return add_share(workspace, &workspace->home, "", SANDBOX_HOME, err);
}

/* The operator's own mount there comes first. */
static bool is_taken(struct arena *arena, const struct view *view, const char *at)
{
	vec_each(link, &view->home_links) {
		const char *path = path_join(arena, SANDBOX_HOME, link->path);
		if (path_within(path, at) || path_within(at, path))
			return true;
	}
	return vec_any(share, &view->shares,
		       !share->is_ours &&
			       (path_within(share->at, at) || path_within(at, share->at)));
}

/* Cargo builds everything again when its sources have another path, and target/ is shared. */
static int add_cargo_home(struct workspace *workspace, const char **at, struct error *err)
{
	struct arena *arena = workspace->context->arena;
	struct toolchains *toolchains = &workspace->plan.toolchains;
	const char *home = path_from_env("HOME"), *stated = path_from_env("CARGO_HOME");
	const char *place = stated ? path_clean(arena, "/", stated)
				   : path_clean(arena, home ? home : "/", ".cargo");
	const char *programs = path_join(arena, place, "bin");
	const struct toolchain *rustup = toolchain_holding(toolchains, programs);
	if (!rustup || !vec_any(share, &rustup->shares, text_equal(share->at, programs)) ||
	    vec_any(share, &workspace->view.shares, path_within(share->at, place)))
		return 0;
	*at = place;
	list_printf(arena, &toolchains->variables, "CARGO_HOME=%s", place);
	vec_push(arena, &toolchains->variables, "CARGO_INSTALL_ROOT=" SANDBOX_HOME "/.cargo");
	return add_share(workspace, &workspace->cache, "cargo", place, err);
}

int lasting_add_caches(struct workspace *workspace, struct error *err)
{
	struct arena *arena = workspace->context->arena;
	const struct policy *policy = workspace->context->policy;
	struct growth *growth = &workspace->root_growth;
	if (!policy->cache)
		return 0;
	const char *cargo_home = NULL;
	if (claim(workspace, CACHE_PREFIX, &workspace->cache, err) < 0 ||
	    add_cargo_home(workspace, &cargo_home, err) < 0)
		return -1;
	array_each(folder, cache_folders) {
		const char *at = path_join(arena, SANDBOX_HOME, *folder);
		char *name = arena_strdup(arena, *folder + (**folder == '.'));
		for (char *slash; (slash = strchr(name, '/'));)
			*slash = '-';
		if (!is_taken(arena, &workspace->view, at) &&
		    !(cargo_home && text_starts(*folder, ".cargo/")) &&
		    add_share(workspace, &workspace->cache, name, at, err) < 0)
			return -1;
	}
	*growth = (struct growth){ open_beneath(workspace->cache.fd, "", O_RDONLY | O_DIRECTORY),
				   SANDBOX_HOME "/.cache", .has_other_mounts = true };
	/* It is gone while the run lasts, so that a crash leaves no figure that is too low. */
	json_auto_t *size = json_read_file(workspace->cache.fd, SIZE_FILE);
	unlinkat(workspace->cache.fd, SIZE_FILE, 0);
	workspace->cache_measured_at = json_get_int(size, "measured");
	growth_begin(growth, (uint64_t)json_get_int(size, "at_most"), 0, 0);
	growth->allowed = policy->limits.cache.value + policy->limits.disk.value;
	return growth->tree < 0 ? fail_errno(err, "cannot hold the cache to limits.cache") : 0;
}

/* A walk of a large cache takes long, so it is made only if the disk's losses leave a doubt. */
static void bound_cache(struct workspace *workspace)
{
	struct context *context = workspace->context;
	struct growth size = workspace->root_growth;
	int64_t now = wall_clock_ms(), measured = workspace->cache_measured_at;
	bool is_due = llabs(now - measured) > MEASURE_EVERY_MS;
	struct error err;
	size.allowed = context->policy->limits.cache.value;
	size.rest_until = size.failures = 0;
	size.walk_by = is_due ? 0 : INT64_MAX;
	if (growth_check(&size, 0, steady_clock_ms(), &err) == 0 && !size.failures) {
		json_auto_t *figures = json_pack("{sIsI}", "at_most", (json_int_t)size.at_most,
						 "measured", (json_int_t)(is_due ? now : measured));
		json_write_file(workspace->cache.fd, SIZE_FILE, figures);
		return;
	}
	context_add_notice(
		context,
		tree_remove(context->store->fd,
			    path_within(context->store->path, workspace->cache.path), &err) < 0
			? arena_printf(context->arena, "cannot empty the cache: %s", err.text)
			: arena_printf(context->arena,
				       "the cache was over %s (limits.cache), so it was emptied",
				       format_size(size.allowed).text));
}

void lasting_finish(struct workspace *workspace)
{
	if (workspace->cache.fd >= 0 && workspace->context->may_have_run)
		bound_cache(workspace);
	close_fd(&workspace->cache.fd);
	close_fd(&workspace->home.fd);
}
