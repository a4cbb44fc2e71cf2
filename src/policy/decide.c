#include "policy/decide.h"

#include <fnmatch.h>

#include "base/path.h"
#include "base/text.h"

const char *const access_names[] = { "absent", "hidden", "read", "protected", "write" };

static const char *const secret_patterns[] = {
	/* Environment files. */
	".env",
	".env.*",
	".env-*",
	".env_*",
	"*.env",
	".dev.vars",
	/* Private keys. */
	"id_rsa*",
	"id_dsa*",
	"id_ecdsa*",
	"id_ed25519*",
	"ssh_host_*_key",
	"*.pem",
	"*.key",
	"*.p8",
	"*.p12",
	"*.pfx",
	"*.ppk",
	"*.jks",
	"*.keystore",
	".ssh/",
	".gnupg/",
	/* Clouds. */
	".aws/",
	".azure/",
	".kube/",
	".oci/",
	"**/.config/gcloud/",
	"kubeconfig",
	".s3cfg",
	".boto",
	"application_default_credentials.json",
	"credentials.json",
	".credentials.json",
	"service-account*.json",
	"service_account*.json",
	"client_secret*.json",
	".vault-token",
	".terraformrc",
	"credentials.tfrc.json",
	/* Package registries, git hosts and databases. */
	".npmrc",
	".yarnrc.yml",
	".pypirc",
	".netrc",
	"_netrc",
	".git-credentials",
	".pgpass",
	".my.cnf",
	".dockercfg",
	"**/.docker/config.json",
	"**/containers/auth.json",
	"**/.composer/auth.json",
	"**/composer/auth.json",
	"**/.cargo/credentials",
	"**/.cargo/credentials.toml",
	"**/.gem/credentials",
	"**/.m2/settings.xml",
	"**/.gradle/gradle.properties",
	"**/.config/gh/hosts.yml",
	"**/pypoetry/auth.toml",
};

/* These match a secret's pattern but are meant to be read. */
static const char *const sample_patterns[] = {
	"*.example", "*.sample",    "*.template", "*.dist",
	"*.pub",     "example.env", "sample.env", "go.env",
};

static const char *const executed_patterns[] = {
	/* Shells and hook managers. */
	".envrc",
	".mise.toml",
	"mise.toml",
	".husky",
	".githooks",
	".pre-commit-config.yaml",
	"lefthook.yml",
	"lefthook-local.yml",
	"**/.hg/hgrc",
	/* Editors. */
	".vscode",
	"*.code-workspace",
	".idea",
	".zed",
	".devcontainer",
	".devcontainer.json",
	".exrc",
	".nvim.lua",
	".nvimrc",
	".dir-locals.el",
	/* Agents. */
	".claude",
	".mcp.json",
	".cursor",
	".codex",
	".gemini",
	".windsurf",
	".continue",
	".opencode",
	"opencode.json",
	".aider.conf.yml",
	"cordon.yaml",
};

static void compile_all(struct arena *arena, const char *const *texts, size_t count,
			pattern_list *patterns)
{
	struct error err;
	for (size_t i = 0; i < count; i++) {
		struct pattern pattern;
		if (pattern_compile(arena, texts[i], &pattern, &err) < 0)
			abort();
		vec_push(arena, patterns, pattern);
	}
}

void path_rules_init(struct arena *arena, const struct policy *policy, struct path_rules *rules)
{
	*rules = (struct path_rules){ .policy = policy };
	compile_all(arena, secret_patterns, ARRAY_LEN(secret_patterns), &rules->secrets);
	compile_all(arena, sample_patterns, ARRAY_LEN(sample_patterns), &rules->samples);
	compile_all(arena, executed_patterns, ARRAY_LEN(executed_patterns), &rules->executed);
	if (policy->workspace.path)
		vec_push(arena, &rules->roots,
			 (struct granted_root){ path_real_so_far(arena, policy->workspace.path),
						policy->workspace.at,
						!policy->workspace.is_read_only, true });
	vec_each(mount, &policy->mounts)
		vec_push(arena, &rules->roots,
			 (struct granted_root){ path_real_so_far(arena, mount->path), mount->at,
						mount->write, false });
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

static const struct pattern *builtin_secret(const struct path_rules *rules,
					    const struct place *place)
{
	const struct pattern *builtin = patterns_match(&rules->secrets, &place->whole);
	/* A folder called .env is a virtual environment, so only folder patterns hide folders. */
	return builtin && builtin->folder_only == place->whole.is_folder &&
			       !patterns_match(&rules->samples, &place->whole)
		       ? builtin
		       : NULL;
}

struct secrecy decide_secrecy(const struct path_rules *rules, const struct place *place)
{
	static const struct pattern credential = { "a credential that the broker holds" };
	vec_each(file, &rules->policy->credential_files)
		if (text_equal(*file + 1, place->whole.path))
			return (struct secrecy){ &credential, .stated = true };
	struct secrecy secrecy = {
		.pattern = patterns_match(&rules->policy->workspace.hide, &place->relative),
		.shown = patterns_match(&rules->policy->workspace.show, &place->relative) != NULL,
	};
	secrecy.stated = secrecy.pattern != NULL;
	if (!secrecy.stated)
		secrecy.pattern = builtin_secret(rules, place);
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
			secrecy.pattern = builtin_secret(rules, &place);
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
	return patterns_match(&rules->executed, &place->whole);
}

bool is_unprotected(const struct path_rules *rules, const struct place *place)
{
	return patterns_match(&rules->policy->workspace.unprotect, &place->relative) != NULL;
}

bool is_git_control(const char *name)
{
	static const char *const names[] = { "config", "config.worktree", "commondir", "hooks" };
	array_each(control, names)
		if (strcasecmp(name, *control) == 0)
			return true;
	return false;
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
		root->write ? ACCESS_WRITE : ACCESS_READ,
		path_join(arena, root->at, path_within(root->path, host_path)),
		arena_printf(arena, "it is in the %s %s",
			     root->is_workspace ? "workspace"
			     : root->write      ? "writable mount"
						: "read-only mount",
			     root->path),
		root,
	};
	apply_patterns(arena, rules, host_path, is_folder, &decision);
	return decision;
}
