/* The files that an entry of task.never_touch may mean. */
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "policy/decide.h"
#include "policy/keys.h"

static int add_globbed(struct arena *arena, const char *pattern, string_list *paths,
		       struct error *err)
{
	glob_t found;
	int status = glob(pattern, GLOB_PERIOD | GLOB_NOSORT, NULL, &found);
	for (size_t i = 0; status == 0 && i < found.gl_pathc; i++)
		if (!text_ends(found.gl_pathv[i], "/.") && !text_ends(found.gl_pathv[i], "/.."))
			vec_push(arena, paths, arena_strdup(arena, found.gl_pathv[i]));
	globfree(&found);
	return status != 0 && status != GLOB_NOMATCH
		       ? fail(err, "cannot list what %s matches", pattern)
		       : 0;
}

/* glob() has no double star. As in a shell, it follows no link, since links can form circles. */
static int add_matches(struct arena *arena, const char *pattern, string_list *paths,
		       struct error *err)
{
	auto_arena struct arena own = { 0 };
	const char *stars = strstr(pattern, "/**/");
	string_list names = { 0 };
	struct stat st;
	if (!stars)
		return add_globbed(arena, pattern, paths, err);
	const char *above = arena_strndup(&own, pattern, (size_t)(stars - pattern));
	if (add_matches(arena, arena_printf(&own, "%s%s", above, stars + strlen("/**")), paths,
			err) < 0 ||
	    add_globbed(&own, arena_printf(&own, "%s/*", above), &names, err) < 0)
		return -1;
	vec_each(name, &names)
		if (lstat(*name, &st) == 0 && S_ISDIR(st.st_mode) &&
		    add_matches(arena,
				arena_printf(&own, "%s%s", pattern_escape(&own, *name), stars),
				paths, err) < 0)
			return -1;
	return 0;
}

/* Plain words have no limit on their length. */
static int add_alternatives(struct arena *arena, const char *text, string_list *texts,
			    struct error *err)
{
	if (strchr(text, '{'))
		return pattern_expand(arena, text, texts, err);
	vec_push(arena, texts, text);
	return 0;
}

int never_touch_paths(struct arena *arena, const char *base, const char *text, string_list *paths,
		      struct error *err)
{
	string_list texts = { 0 };
	const char *path;
	if (add_alternatives(arena, text, &texts, err) < 0)
		return -1;
	vec_each(one, &texts) {
		if (read_host_path(arena, base, *one, &path, err) < 0)
			return -1;
		vec_push(arena, paths, path);
		if (strpbrk(*one, "*?[") &&
		    (read_host_path(arena, pattern_escape(arena, base), *one, &path, err) < 0 ||
		     add_matches(arena, path, paths, err) < 0))
			return -1;
	}
	return 0;
}

/* An entry with no slash counts as words, though it may well mean a file. */
int check_words_name_no_file(struct arena *arena, const struct policy *policy, struct error *err)
{
	struct path_rules rules;
	struct stat st;
	string_list names = { 0 }, texts = { 0 };
	vec_each(text, &policy->task.never_touch)
		if (add_alternatives(arena, *text, &texts, err) < 0)
			return -1;
	path_rules_init(arena, policy, &rules);
	if (policy->workspace.path)
		list_folder(arena, AT_FDCWD, rules.roots.at[0].path, &names);
	vec_each(text, &texts) {
		vec_each(name, &names) {
			const char *path = fnmatch(*text, *name, 0) == 0
						   ? path_join(arena, rules.roots.at[0].path, *name)
						   : NULL;
			if (path && stat(path, &st) == 0 &&
			    decide_path(arena, &rules, path, S_ISDIR(st.st_mode)).access >
				    ACCESS_HIDDEN)
				return fail(err,
					    "task.never_touch names %s, but the sandbox can read "
					    "%s; add it to workspace.hide, or reword the entry",
					    *text, path);
		}
	}
	return 0;
}

static bool overlaps(const struct net_entry *entry, const struct net_entry *other)
{
	return entry->first_port <= other->last_port && other->first_port <= entry->last_port &&
	       (net_entry_covers_hosts(entry, other) || net_entry_covers_hosts(other, entry));
}

static bool is_wholly_denied(const struct network_policy *network, const struct net_entry *named,
			     const struct net_entry *grant)
{
	unsigned first = MAX(named->first_port, grant->first_port);
	unsigned last = MIN(named->last_port, grant->last_port);
	return vec_any(denial, &network->deny,
		       net_entry_covers_hosts(denial, named) && denial->first_port <= first &&
			       last <= denial->last_port);
}

/* Text that is no host is the operator's own words, and is left alone. */
int check_never_reached(struct arena *arena, const char *key, const struct node *node,
			const struct policy *policy, const net_entry_list *allowed,
			struct error *err)
{
	const struct network_policy *network = &policy->network;
	struct net_entry named = { 0 };
	/* .aws is a folder, and not every name in that top-level domain. */
	bool is_dot_file = strrchr(node->text, '.') == node->text;
	if ((!allowed->len && !policy->services.len) || is_dot_file ||
	    net_entry_parse(arena, node->text, READ_AS_DENIAL, &named, err) < 0)
		return 0;
	vec_each(service, &policy->services)
		if (net_entry_covers(&named, &service->url.host, service->url.port))
			return fail_at(node, err, "%s names %s, but that is where services.%s is",
				       key, node->text, service->name);
	vec_each(grant, allowed) {
		if (overlaps(grant, &named) && !is_wholly_denied(network, &named, grant))
			return fail_at(node, err,
				       "%s names %s, but %s.allow has '%s'; "
				       "narrow that, or add it to network.deny",
				       key, node->text,
				       allowed == &network->allow        ? "network"
				       : allowed == &policy->setup.allow ? "setup"
									 : "peers.NAME",
				       grant->text);
	}
	return 0;
}

static int check_unreachable(struct arena *arena, const struct node *node,
			     const struct path_rules *rules, const char *path, struct error *err)
{
	struct stat st;
	struct path_decision decision =
		decide_path(arena, rules, path, stat(path, &st) == 0 && S_ISDIR(st.st_mode));
	if (decision.access > ACCESS_HIDDEN)
		return fail_at(node, err,
			       "task.never_touch names %s, but the sandbox can reach it: %s",
			       node->text, decision.why);
	vec_each(root, &rules->roots)
		if (path_within(path, root->path))
			return fail_at(node, err,
				       "task.never_touch names %s, but %s within it is granted",
				       node->text, root->path);
	return 0;
}

int check_never_touch(struct arena *arena, const struct node *node, const struct policy *policy,
		      struct error *err)
{
	struct net_entry range = { 0 };
	if (strstr(node->text, "://") ||
	    (net_entry_parse(arena, node->text, READ_AS_DENIAL, &range, err) == 0 &&
	     range.kind == ENTRY_RANGE))
		return 0;
	if (!strchr("/~.", node->text[0]) && (!strchr(node->text, '/') || strchr(node->text, ' ')))
		return 0;
	if (node->text[0] == '$')
		return fail_at(node, err,
			       "task.never_touch: variables are not expanded in %s; write ~ for "
			       "the home folder",
			       node->text);
	struct path_rules rules;
	string_list paths = { 0 };
	if (never_touch_paths(arena, node->origin->base, node->text, &paths, err) < 0)
		return node_blame(node, err);
	path_rules_init(arena, policy, &rules);
	vec_each(path, &paths)
		if (check_unreachable(arena, node, &rules, path_real_so_far(arena, *path), err) < 0)
			return -1;
	return 0;
}
