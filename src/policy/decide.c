#include "policy/decide.h"

#include <fnmatch.h>
#include <limits.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/path_names.h"

enum {
	MOST_COPY_MARKS = 4
};

const char *const access_names[] = { "absent", "hidden", "read", "protected", "write" };

static void compile_all(struct arena *arena, const char *const *texts, pattern_list *patterns)
{
	struct error err;
	for (; *texts; texts++)
		if (patterns_add(arena, patterns, *texts, &err) < 0)
			abort();
}

static const struct builtin_patterns *builtin_patterns(void)
{
	static struct arena arena;
	static struct builtin_patterns all;
	if (all.secrets.len)
		return &all;
	compile_all(&arena, secret_names, &all.secrets);
	compile_all(&arena, project_secret_names, &all.project_secrets);
	compile_all(&arena, suspect_names, &all.suspects);
	compile_all(&arena, sample_names, &all.samples);
	compile_all(&arena, template_names, &all.templates);
	compile_all(&arena, executed_names, &all.executed);
	return &all;
}

void path_rules_init(struct arena *arena, const struct policy *policy, struct path_rules *rules)
{
	*rules = (struct path_rules){ .policy = policy, .builtin = builtin_patterns() };
	if (policy->workspace.path)
		vec_push(arena, &rules->roots,
			 (struct granted_root){ path_real_so_far(arena, policy->workspace.path),
						policy->workspace.at, true, true,
						policy_has_view(policy) });
	vec_each(mount, &policy->mounts)
		vec_push(arena, &rules->roots,
			 (struct granted_root){ path_real_so_far(arena, mount->path), mount->at,
						mount->write, false, mount->is_private });
}

struct place place_of(const struct path_rules *rules, const struct granted_root *root,
		      const char *host_path, bool is_folder)
{
	const char *relative = NULL;
	if (rules->roots.at[0].is_workspace)
		relative = path_within(rules->roots.at[0].path, host_path);
	if (!relative || !*relative)
		relative = path_within(root->path, host_path);
	struct place place = { .whole = subject_of(host_path + 1, is_folder) };
	place.relative = place.whole;
	place.relative.path = relative && *relative ? relative : place.whole.name;
	return place;
}

/* A folder called .env is a virtual environment, so only folder patterns hide folders. */
static const struct pattern *match_builtin(const struct path_rules *rules,
					   const pattern_list *patterns,
					   const struct subject *subject)
{
	const struct pattern *found = patterns_match(patterns, subject);
	return found && found->folder_only == subject->is_folder &&
			       !patterns_match(&rules->builtin->samples, subject)
		       ? found
		       : NULL;
}

static const struct pattern *unless_in_package(const struct pattern *pattern, const char *path)
{
	return pattern && !strstr(path, "/node_modules/") && !strstr(path, "/site-packages/")
		       ? pattern
		       : NULL;
}

/* Adds what one name of the file says. relative is NULL where the policy's patterns do not apply.
 */
static void match_name(const struct path_rules *rules, const struct subject *whole,
		       const struct subject *relative, struct secrecy *secrecy)
{
	const struct builtin_patterns *builtin = rules->builtin;
	const struct pattern *stated =
		relative ? patterns_match(&rules->policy->workspace.hide, relative) : NULL;
	if (stated && !secrecy->stated) {
		secrecy->pattern = stated;
		secrecy->stated = true;
	}
	if (!secrecy->pattern)
		secrecy->pattern = match_builtin(rules, &builtin->secrets, whole);
	if (secrecy->pattern || whole->is_folder ||
	    (relative && patterns_match(&builtin->templates, relative)))
		return;
	secrecy->pattern = unless_in_package(match_builtin(rules, &builtin->project_secrets, whole),
					     whole->path);
	if (!secrecy->suspect)
		secrecy->suspect = unless_in_package(
			match_builtin(rules, &builtin->suspects, whole), whole->path);
	secrecy->needs_folders |= secrecy->pattern || secrecy->suspect;
}

static struct subject renamed(const struct subject *subject, const char *name, struct buf *path)
{
	buf_add(path, subject->path, (size_t)(subject->name - subject->path));
	buf_add_text(path, name);
	return subject_of(path->data, subject->is_folder);
}

static void match_original(const struct path_rules *rules, const struct subject *whole,
			   const struct subject *relative, const char *name,
			   struct secrecy *secrecy)
{
	auto_buf struct buf whole_path = { 0 };
	auto_buf struct buf relative_path = { 0 };
	struct place original = { renamed(whole, name, &whole_path) };
	if (relative)
		original.relative = renamed(relative, name, &relative_path);
	match_name(rules, &original.whole, relative ? &original.relative : NULL, secrecy);
}

/* A copy is as secret as its original. Some editors put a dot before the name. */
static void match_with_copies(const struct path_rules *rules, const struct subject *whole,
			      const struct subject *relative, struct secrecy *secrecy)
{
	char name[NAME_MAX + 1];
	match_name(rules, whole, relative, secrecy);
	*(char *)mempcpy(name, whole->name, strnlen(whole->name, NAME_MAX)) = '\0';
	for (int i = 0; i < MOST_COPY_MARKS && name_strip_copy_mark(name); i++) {
		match_original(rules, whole, relative, name, secrecy);
		if (name[0] == '.' && name[1])
			match_original(rules, whole, relative, name + 1, secrecy);
	}
}

static void match_aliases(const struct path_rules *rules, const struct subject *whole,
			  struct secrecy *secrecy)
{
	vec_each(alias, &rules->aliases) {
		const char *below = path_within(alias->real + 1, whole->path);
		if (!below || secrecy->pattern)
			continue;
		auto_buf struct buf path = { 0 };
		buf_printf(&path, "%s%s%s", alias->name, *below ? "/" : "", below);
		struct subject known_as = subject_of(path.data, whole->is_folder);
		secrecy->pattern = *below ? NULL : alias->secret_folder;
		match_with_copies(rules, &known_as, NULL, secrecy);
		secrecy->needs_folders = true;
	}
}

struct secrecy builtin_secrecy(const struct path_rules *rules, const struct subject *whole)
{
	struct secrecy secrecy = { 0 };
	match_with_copies(rules, whole, NULL, &secrecy);
	match_aliases(rules, whole, &secrecy);
	return secrecy;
}

bool leads_to_secret(const struct path_rules *rules, const char *folder)
{
	return patterns_lead_through(&rules->builtin->secrets, folder) ||
	       patterns_lead_through(&rules->builtin->suspects, folder);
}

struct secrecy decide_secrecy(const struct path_rules *rules, const struct place *place)
{
	static const struct pattern credential = { "a credential that the broker holds" },
				    of_judge = { "agent.judge.files" };
	vec_each(file, &rules->policy->credential_files)
		if (text_equal(*file + 1, place->whole.path))
			return (struct secrecy){ &credential, .stated = true };
	vec_each(folder, &rules->policy->judge_folders)
		if (path_within(*folder + 1, place->whole.path))
			return (struct secrecy){ &of_judge, .stated = true };
	struct secrecy secrecy = {
		.shown = patterns_match(&rules->policy->workspace.show, &place->relative) != NULL,
	};
	match_with_copies(rules, &place->whole, &place->relative, &secrecy);
	match_aliases(rules, &place->whole, &secrecy);
	return secrecy;
}

static const struct granted_root *root_above(const struct path_rules *rules, const char *path)
{
	vec_each(root, &rules->roots)
		if (path_within(root->path, path) && !text_equal(root->path, path))
			return root;
	return NULL;
}

struct secret_folder decide_root(struct arena *arena, const struct path_rules *rules,
				 const struct granted_root *root, bool is_folder)
{
	struct secret_folder found = { 0 };
	for (const char *end = root->path; *end;) {
		end = strchrnul(end + 1, '/');
		const char *step = arena_strndup(arena, root->path, (size_t)(end - root->path));
		const struct granted_root *outer = root_above(rules, step);
		struct place place = place_of(rules, outer ? outer : root, step, *end || is_folder);
		struct secrecy secrecy = decide_secrecy(rules, &place);
		/* Outside the grants, the policy's patterns see only a mount's own name. */
		if (secrecy.stated && !outer &&
		    (*end || root->is_workspace || !secrecy.pattern->by_name))
			secrecy.pattern = builtin_secrecy(rules, &place.whole).pattern;
		if (secrecy.shown && outer)
			return (struct secret_folder){ 0 };
		if (secrecy.shown)
			found.pattern = NULL;
		else if (secrecy.pattern && place.whole.is_folder)
			found = (struct secret_folder){ secrecy.pattern, step,
							place.relative.path };
	}
	return found;
}

const struct pattern *decide_executed(const struct path_rules *rules, const struct place *place,
				      bool among_packages)
{
	const struct pattern *stated =
		patterns_match(&rules->policy->workspace.protect, &place->relative);
	if (stated || among_packages)
		return stated;
	return patterns_match(&rules->builtin->executed, &place->whole);
}

bool is_unprotected(const struct path_rules *rules, const struct place *place)
{
	return patterns_match(&rules->policy->workspace.unprotect, &place->relative) != NULL;
}

bool is_git_control(const char *name)
{
	static const char *const names[] = { "config", "config.worktree", "commondir", "hooks" };
	return array_any(control, names, strcasecmp(name, *control) == 0);
}

bool is_system_path(struct arena *arena, const char *path)
{
	for (const char *const *folder = system_folders; *folder; folder++)
		if (path_within(*folder, path))
			return true;
	for (const char *const *setting = system_settings; *setting; setting++)
		if (fnmatch(path_join(arena, "/etc", *setting), path,
			    FNM_PATHNAME | FNM_LEADING_DIR) == 0)
			return true;
	return false;
}

/* Applies the patterns to each folder on the way down, as the walk of a workspace does. */
static void apply_patterns(struct arena *arena, const struct path_rules *rules,
			   const char *host_path, bool is_folder, struct path_decision *decision)
{
	const char *hidden = NULL, *guarded = NULL;
	bool shown = false, unprotected = false, among_packages = false, in_git = false;
	const char *end = host_path + strlen(decision->root->path);
	while (*end) {
		end = strchrnul(end + 1, '/');
		const char *step = arena_strndup(arena, host_path, (size_t)(end - host_path));
		struct place place = place_of(rules, decision->root, step, *end || is_folder);
		struct secrecy secrecy = decide_secrecy(rules, &place);
		const struct pattern *executed = decide_executed(rules, &place, among_packages);
		bool is_git = text_equal(place.whole.name, ".git");
		if (secrecy.pattern)
			hidden = arena_printf(
				arena, "it matches %s '%s'; workspace.show makes an exception",
				secrecy.stated ? "workspace.hide" : "the built-in secret pattern",
				secrecy.pattern->text);
		if (executed)
			guarded = arena_printf(arena, "it matches '%s'", executed->text);
		if ((in_git && is_git_control(place.whole.name)) ||
		    (is_git && !place.whole.is_folder))
			guarded = "it controls git";
		shown |= secrecy.shown;
		unprotected |= is_unprotected(rules, &place);
		among_packages |= text_equal(place.whole.name, "node_modules");
		in_git = is_git;
	}
	if (hidden && !shown) {
		decision->access = ACCESS_HIDDEN;
		decision->why = hidden;
	} else if (guarded && !unprotected && decision->root->write) {
		decision->access = ACCESS_PROTECTED;
		decision->why = arena_printf(arena,
					     "%s, so the host may later execute it; "
					     "workspace.unprotect makes an exception",
					     guarded);
	}
}

struct path_decision decide_path(struct arena *arena, const struct path_rules *rules,
				 const char *host_path, bool is_folder)
{
	const struct granted_root *root = NULL;
	vec_each(candidate, &rules->roots)
		if (path_within(candidate->path, host_path) &&
		    (!root || strlen(candidate->path) > strlen(root->path)))
			root = candidate;
	if (!root && !rules->policy->image.digest && is_system_path(arena, host_path))
		return (struct path_decision){
			ACCESS_READ, host_path,
			"it is among the host's system programs and settings", NULL
		};
	if (!root)
		return (struct path_decision){
			.why = arena_printf(arena, "no grant covers it; --mount %s would",
					    text_shell_word(arena, host_path))
		};
	struct path_decision decision = {
		root->write || root->is_private ? ACCESS_WRITE : ACCESS_READ,
		path_join(arena, root->at, path_within(root->path, host_path)),
		arena_printf(arena, "it is in the %s %s",
			     root->is_workspace    ? "workspace"
			     : root->is_repository ? "worktree's repository"
			     : root->is_private    ? "private mount"
			     : root->write         ? "writable mount"
						   : "read-only mount",
			     root->path),
		root,
	};
	apply_patterns(arena, rules, host_path, is_folder, &decision);
	return decision;
}
