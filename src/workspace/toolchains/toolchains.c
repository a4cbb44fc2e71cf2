#include "base/path.h"
#include "base/text.h"
#include "workspace/toolchains/finder.h"

enum {
	MOST_ENTRIES = 256
};

const struct toolchain *toolchain_holding(const struct toolchains *toolchains, const char *path)
{
	vec_each(toolchain, &toolchains->all)
		if (vec_any(share, &toolchain->shares, path_within(share->at, path)) ||
		    vec_any(link, &toolchain->links, path_within(link->path, path)))
			return toolchain;
	return NULL;
}

/* One that several entries lead to is listed once. */
static void keep(struct arena *arena, struct plan *plan, const struct finder *finder)
{
	const struct toolchain *found = &finder->found;
	struct toolchain *kept = NULL;
	if (finder->refusal) {
		list_add_once(arena, &plan->hints,
			      arena_printf(arena, "%s is left out, since %s", found->name,
					   finder->refusal));
		return;
	}
	vec_each(earlier, &plan->toolchains.all)
		kept = text_equal(earlier->name, found->name) ? earlier : kept;
	if (!kept) {
		vec_push(arena, &plan->toolchains.all, (struct toolchain){ found->name });
		kept = &plan->toolchains.all.at[plan->toolchains.all.len - 1];
	}
	vec_each(share, &found->shares)
		if (!vec_any(other, &kept->shares, path_within(other->at, share->at)))
			vec_push(arena, &kept->shares, *share);
	/* A link would stand in the way of a grant below it, and in a grant it exists already. */
	vec_each(link, &found->links)
		if (!vec_any(root, &plan->sweep.rules.roots,
			     path_within(link->path, root->at) ||
				     path_within(root->at, link->path)))
			vec_push(arena, &kept->links, *link);
	vec_each(variable, &found->variables)
		list_add_once(arena, &kept->variables, *variable);
	vec_extend(arena, &kept->entries, &found->entries);
}

static void try_entry(struct arena *arena, struct plan *plan, const char *entry, string_list *tried)
{
	const char *real = *entry == '/' ? path_real(arena, entry) : NULL;
	if (!real || list_has(tried, real))
		return;
	vec_push(arena, tried, real);
	/* The work could make such a folder look like any toolchain, and lead anywhere. */
	if (is_in_a_grant(arena, plan, entry))
		return;
	for (unsigned kind = 0; toolchain_finders[kind]; kind++) {
		struct finder finder = {
			arena, plan, path_clean(arena, "/", entry), real, { toolchain_names[kind] }
		};
		vec_push(arena, &finder.found.entries, real);
		if (plan->policy->toolchains.kinds >> kind & 1 && toolchain_finders[kind](&finder))
			keep(arena, plan, &finder);
	}
}

/* Maven and Gradle go by these, and not by the PATH. */
static void pass_homes(struct arena *arena, struct plan *plan)
{
	static const char *const names[] = { "JAVA_HOME", "MAVEN_HOME", "GRADLE_HOME", "GOROOT" };
	array_each(name, names) {
		const char *real = path_from_env(*name) ? path_real(arena, getenv(*name)) : NULL;
		const char *inside = real ? path_inside(arena, plan, real) : NULL;
		if (real && (inside || is_system_path(arena, real) ||
			     toolchain_holding(&plan->toolchains, real)))
			list_printf(arena, &plan->toolchains.variables, "%s=%s", *name,
				    inside ? inside : real);
		else if (real && *name == names[0])
			list_printf(arena, &plan->notices,
				    "JAVA_HOME is %s, which the sandbox lacks, so another Java may "
				    "run; --mount %s shows it",
				    real, text_shell_word(arena, real));
	}
}

void toolchains_find(struct arena *arena, struct plan *plan)
{
	const struct policy *policy = plan->policy;
	struct finder own = { arena, plan, .found.name = "agent" };
	string_list tried = { 0 };
	if (policy->image.digest || policy->image.writable)
		return;
	char *rest = policy->toolchains.kinds && getenv("PATH")
			     ? arena_strdup(arena, getenv("PATH"))
			     : NULL;
	for (const char *entry; tried.len < MOST_ENTRIES && (entry = strsep(&rest, ":"));)
		try_entry(arena, plan, entry, &tried);
	if (policy->client.program && find_client(&own, policy->client.program))
		keep(arena, plan, &own);
	if (policy->toolchains.kinds)
		pass_homes(arena, plan);
}

/* Of two that show the same, the outer one or the first stays. An inner one's guards go to it. */
static void add_share(struct arena *arena, share_list *shares, const struct share *share)
{
	vec_each(outer, shares) {
		const char *below = path_within(outer->at, share->at);
		if (!below)
			continue;
		vec_each(guard, &share->guards) {
			const char *path =
				*below ? path_join(arena, below, guard->path) : guard->path;
			if (!vec_any(other, &outer->guards, text_equal(other->path, path)))
				vec_push(arena, &outer->guards,
					 (struct guard){ path, guard->kind, true });
		}
		return;
	}
	vec_push(arena, shares, *share);
}

void toolchains_fill_view(struct arena *arena, const struct toolchains *toolchains,
			  struct view *view)
{
	share_list all = { 0 }, shares = { 0 };
	generated_list links = { 0 };
	vec_each(toolchain, &toolchains->all) {
		vec_extend(arena, &all, &toolchain->shares);
		vec_extend(arena, &links, &toolchain->links);
	}
	vec_sort(&all, compare_shares);
	vec_each(share, &all)
		add_share(arena, &shares, share);
	vec_extend(arena, &view->shares, &shares);
	vec_sort(&view->shares, compare_shares);
	vec_each(link, &links)
		if (!vec_any(share, &view->shares,
			     path_within(share->at, link->path) ||
				     path_within(link->path, share->at)) &&
		    !vec_any(other, &links,
			     path_within(other->path, link->path) &&
				     (other < link || !text_equal(other->path, link->path))))
			vec_push(arena, &view->files, *link);
}

json_t *toolchains_to_json(const struct toolchains *toolchains)
{
	json_t *list = json_array();
	vec_each(toolchain, &toolchains->all) {
		json_t *paths = json_array(), *names = json_array();
		vec_each(share, &toolchain->shares)
			json_push(paths, json_text(share->source));
		vec_each(variable, &toolchain->variables)
			json_push(names, json_stringn(*variable, strcspn(*variable, "=")));
		json_push(list, json_pack("{sssoso}", "name", toolchain->name, "paths", paths,
					  "variables", names));
	}
	return list;
}
