/* `cordon init --from-srt FILE`: a policy that grants no more than sandbox-runtime's settings. */
#include <fnmatch.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/decide.h"
#include "policy/pattern_spelling.h"
#include "programs/tools/claude_settings.h"
#include "programs/tools/commands.h"
#include "runtime/runtime.h"
#include "workspace/scan/plan.h"

enum {
	LARGEST_SETTINGS = 64 << 10
};

struct conversion {
	struct arena *arena;
	const char *current;
	json_t *settings, *policy;
	string_list notes;
};

#define NOTE(conversion, ...) \
	vec_push((conversion)->arena, &(conversion)->notes, \
		 arena_printf((conversion)->arena, __VA_ARGS__))

static const char *const lists[] = {
	"network.allowedDomains", "network.deniedDomains", "network.deniedResolvedAddresses",
	"filesystem.allowRead",   "filesystem.allowWrite", "filesystem.denyRead",
	"filesystem.denyWrite"
};
static const char *const needless[] = { "network.allowLocalBinding", "allowPty", "ripgrep",
					"mandatoryDenySearchDepth", "$schema" };

static json_t *setting(const struct conversion *conversion, const char *section, const char *key)
{
	return json_object_get(json_object_get(conversion->settings, section), key);
}

static json_t *section_of(json_t *policy, const char *name)
{
	if (!json_object_get(policy, name))
		json_put(policy, name, json_object());
	return json_object_get(policy, name);
}

static void append(json_t *section, const char *key, json_t *value)
{
	if (!json_object_get(section, key))
		json_put(section, key, json_array());
	json_push(json_object_get(section, key), value);
}

static int check_entry(const char *key, const char *entry, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct policy_source source = { 0 };
	struct policy policy;
	vec_push(&arena, &source.overrides,
		 (struct override){ OVERRIDE_APPEND, "as an entry", key, entry });
	return policy_load(&arena, all_runtimes, &source, &policy, err);
}

/* The checks of a launch, on a policy that is being written. */
static int check_launch(struct conversion *conversion, json_t *draft, struct error *err)
{
	struct arena *arena = conversion->arena;
	struct policy_source source = { 0 };
	struct policy policy;
	struct plan plan = { .policy = &policy, .state_path = store_path(arena, err) };
	json_each_member(key, value, draft) {
		auto_buf struct buf text = { 0 };
		json_add_line(&text, value);
		vec_push(arena, &source.overrides,
			 (struct override){ OVERRIDE_SET, "as a policy", "",
					    arena_printf(arena, "%s=%s", key, buf_text(&text)) });
	}
	return !plan.state_path || policy_load(arena, all_runtimes, &source, &policy, err) < 0
		       ? -1
		       : plan_check(arena, &plan, err);
}

/* "*" and "*:PORT" have no spelling in network.deny, so they take the grants away. */
static bool is_denied_everywhere(const struct conversion *conversion, const char *entry)
{
	json_each(item, setting(conversion, "network", "deniedDomains")) {
		const char *denied = json_string_value(item);
		if (text_equal(denied, "*") ||
		    (text_starts(denied, "*:") && text_ends(entry, denied + 1)))
			return true;
	}
	return false;
}

static void allow_host(struct conversion *conversion, const char *host)
{
	static const char *const usual_ports[] = { ":443", ":80" };
	const char *colon = strrchr(host, ':');
	bool has_port = colon && text_only(colon + 1, DIGITS);
	struct error why;
	array_each(port, usual_ports) {
		const char *entry =
			arena_printf(conversion->arena, "%s%s", host, has_port ? "" : *port);
		if (check_entry("network.allow", entry, &why) < 0) {
			NOTE(conversion, "the host %s is left out: %s", host, why.text);
			return;
		}
		if (!is_denied_everywhere(conversion, entry))
			append(section_of(conversion->policy, "network"), "allow",
			       json_text(entry));
		if (has_port)
			return;
	}
	list_add_once(conversion->arena, &conversion->notes,
		      "a host without a port gets 443 and 80, and not every port");
}

static int convert_network(struct conversion *conversion, struct error *err)
{
	static const char *const denials[] = { "deniedDomains", "deniedResolvedAddresses" };
	json_each(item, setting(conversion, "network", "allowedDomains"))
		allow_host(conversion, json_string_value(item));
	array_each(key, denials) {
		json_each(item, setting(conversion, "network", *key)) {
			const char *entry = json_string_value(item);
			if (text_equal(entry, "*") || text_starts(entry, "*:"))
				continue;
			if (check_entry("network.deny", entry, err) < 0)
				return fail_within(err,
						   "network.%s has %s, which no policy can deny",
						   *key, entry);
			append(section_of(conversion->policy, "network"), "deny", json_text(entry));
		}
	}
	return 0;
}

/* A list of the filesystem section, as real paths. A last "**" only repeats its folder. */
static int read_paths(struct conversion *conversion, const char *key, string_list *paths,
		      struct error *err)
{
	struct arena *arena = conversion->arena;
	json_each(item, setting(conversion, "filesystem", key)) {
		const char *path;
		if (read_host_path(arena, conversion->current, json_string_value(item), &path,
				   err) < 0)
			return fail_within(err, "filesystem.%s", key);
		path = path_clean(arena, "/", path);
		if (text_ends(path, "/**"))
			path = path_clean(arena, path, "..");
		list_add_once(arena, paths, path_real_so_far(arena, path));
	}
	return 0;
}

/* The length of the longest folder that holds the path, or 0. */
static size_t closest(const string_list *folders, const char *path)
{
	size_t longest = 0;
	vec_each(folder, folders)
		if (path_within(*folder, path) && strlen(*folder) > longest)
			longest = strlen(*folder);
	return longest;
}

static bool lies_in_any(const string_list *folders, const char *path)
{
	return closest(folders, path) > 0;
}

static void add_mount(struct conversion *conversion, const char *path, bool write,
		      string_list *roots)
{
	const char *named = path_from_env("HOME"),
		   *home = named ? path_real_so_far(conversion->arena, named) : NULL;
	if (lies_in_any(roots, path) || (!write && is_system_path(conversion->arena, path)))
		return;
	array_each(folder, scratch_folders)
		if (text_equal(*folder, path)) {
			NOTE(conversion, "%s is the sandbox's own, and not the host's", path);
			return;
		}
	const char *fault = access(path, F_OK) < 0 ? "a mount is one path that exists"
			    : path_within(path, conversion->current) ? "it holds the workspace"
			    : home && path_within(path, home)        ? "it holds your home"
								     : NULL;
	struct error why;
	json_auto_t *mount = json_pack("{sosb}", "path", json_text(path), "write", write);
	json_auto_t *alone =
		json_pack("{s{ss}s[O]}", "workspace", "mode", "empty", "mounts", mount);
	if (fault || check_launch(conversion, alone, &why) < 0) {
		NOTE(conversion, "%s is left out: %s", path, fault ? fault : why.text);
		return;
	}
	append(conversion->policy, "mounts", json_incref(mount));
	vec_push(conversion->arena, roots, path);
}

/* A pattern starts at the workspace or the mount that holds the file. */
static void add_denial(struct conversion *conversion, const char *key, const char *path,
		       const string_list *roots)
{
	struct arena *arena = conversion->arena;
	size_t fixed = strcspn(path, PATTERN_WILDCARDS);
	const char *start = arena_strndup(arena, path, fixed);
	bool exists = access(path, F_OK) == 0, starts_above = false;
	vec_each(root, roots) {
		const char *below = path_within(*root, path);
		starts_above |= !below && path[fixed] && text_starts(*root, start);
		if (!below || !*below)
			continue;
		json_t *workspace = section_of(conversion->policy, "workspace");
		const char *pattern = arena_printf(arena, "/%s", below);
		struct error ignored;
		bool is_valid = pattern_check_spelling(arena, pattern, &ignored) == 0;
		/* A name like [id] or a,b may be meant as it stands. */
		bool is_name = is_valid ? exists && strpbrk(below, PATTERN_WILDCARDS)
					: exists || !strpbrk(below, PATTERN_WILDCARDS "{");
		if (is_name)
			append(workspace, key, json_text(pattern_escape(arena, pattern)));
		if (is_valid || !is_name)
			append(workspace, key, json_text(pattern));
	}
	if (starts_above)
		NOTE(conversion,
		     "the pattern %s starts above a grant, and has no equivalent; where it reaches "
		     "into one, add it to workspace.%s",
		     path, key);
}

static bool touches_the_system(struct arena *arena, const char *path)
{
	size_t fixed = strcspn(path, PATTERN_WILDCARDS);
	const char *start = path[fixed] || !path[1] ? arena_strndup(arena, path, fixed)
						    : arena_printf(arena, "%s/", path);
	for (const char *const *folder = system_folders; *folder; folder++)
		if (text_starts(*folder, start))
			return true;
	for (const char *const *name = system_settings; *name; name++)
		if (text_starts(path_join(arena, "/etc", *name), start))
			return true;
	return is_system_path(arena, path);
}

static void open_git_config(struct conversion *conversion, const string_list *unwritable)
{
	const char *config = path_join(conversion->arena, conversion->current, ".git/config");
	vec_each(path, unwritable)
		if (path_within(*path, config) || fnmatch(*path, config, FNM_LEADING_DIR) == 0) {
			NOTE(conversion, "allowGitConfig is left out, since %s is denied", *path);
			return;
		}
	append(section_of(conversion->policy, "workspace"), "unprotect", json_text(".git/config"));
}

static int convert_files(struct conversion *conversion, struct error *err)
{
	string_list readable = { 0 }, writable = { 0 }, unreadable = { 0 }, unwritable = { 0 },
		    roots = { 0 };
	const char *current = conversion->current;
	if (read_paths(conversion, "allowRead", &readable, err) < 0 ||
	    read_paths(conversion, "allowWrite", &writable, err) < 0 ||
	    read_paths(conversion, "denyRead", &unreadable, err) < 0 ||
	    read_paths(conversion, "denyWrite", &unwritable, err) < 0)
		return -1;
	if (closest(&unreadable, current) > closest(&readable, current)) {
		json_put(section_of(conversion->policy, "workspace"), "mode", json_text("empty"));
		NOTE(conversion, "this folder was not readable, so the workspace is empty");
	} else if (!lies_in_any(&writable, current) || lies_in_any(&unwritable, current)) {
		json_put(section_of(conversion->policy, "workspace"), "mode", json_text("staged"));
		NOTE(conversion, "not all of this folder was writable, so the work is done on a "
				 "copy; `cordon export` applies it");
	}
	vec_push(conversion->arena, &roots, current);
	vec_each(path, &writable)
		if (closest(&unreadable, *path) > closest(&readable, *path))
			NOTE(conversion, "%s is left out, since it was not readable", *path);
		else
			add_mount(conversion, *path, !lies_in_any(&unwritable, *path), &roots);
	vec_each(path, &readable)
		add_mount(conversion, *path, false, &roots);
	vec_each(path, &unwritable)
		add_denial(conversion, "protect", *path, &roots);
	vec_each(path, &unreadable) {
		add_denial(conversion, "hide", *path, &roots);
		if (touches_the_system(conversion->arena, *path))
			NOTE(conversion, "the system's programs and settings in %s stay readable",
			     *path);
	}
	if (json_is_true(setting(conversion, "filesystem", "allowGitConfig")))
		open_git_config(conversion, &unwritable);
	NOTE(conversion, "only this folder, the mounts and the system's programs exist inside; add "
			 "a mount for whatever else is read");
	return 0;
}

static bool is_list_of_paths(const json_t *value)
{
	json_each(item, value)
		if (!json_string_length(item))
			return false;
	return json_is_array(value);
}

static int check_setting(struct conversion *conversion, const char *name, const json_t *value,
			 struct error *err)
{
	array_each(list, lists)
		if (text_equal(*list, name))
			return is_list_of_paths(value)
				       ? 0
				       : fail(err, "%s must be a list of strings, none empty",
					      name);
	array_each(other, needless)
		if (text_equal(*other, name))
			return 0;
	if (!json_is_false(value) && !text_equal(name, "filesystem.allowGitConfig"))
		NOTE(conversion, "%s has no equivalent or is unknown, and is left out", name);
	return 0;
}

static int check_settings(struct conversion *conversion, struct error *err)
{
	bool has_section = false;
	json_each_member(name, section, conversion->settings) {
		if (!text_equal(name, "network") && !text_equal(name, "filesystem")) {
			if (check_setting(conversion,
					  arena_printf(conversion->arena,
						       strchr(name, '.') ? "'%s'" : "%s", name),
					  section, err) < 0)
				return -1;
			continue;
		}
		if (!json_is_object(section))
			return fail(err, "%s must be an object", name);
		has_section = true;
		json_each_member(inner, value, section)
			if (check_setting(conversion,
					  arena_printf(conversion->arena, "%s.%s", name, inner),
					  value, err) < 0)
				return -1;
	}
	return has_section ? 0
			   : fail(err, "sandbox-runtime's settings have `network` or `filesystem`, "
				       "and Claude Code's have `sandbox`; this has neither");
}

int convert_srt(const struct invocation *call, struct buf *out, struct error *err)
{
	const char *file = call->values[OPTION_FROM_SRT];
	const char *current = path_current(call->arena);
	if (!current)
		return fail_errno(err, "cannot find the current folder");
	json_auto_t *given = read_json_argument(file, LARGEST_SETTINGS, "the settings", err);
	if (!given)
		return -1;
	json_auto_t *settings = json_is_object(json_object_get(given, "sandbox"))
					? srt_settings_of_claude(call->arena, given, file, current)
					: json_incref(given);
	json_auto_t *policy = json_pack("{si}", "version", 1);
	struct conversion conversion = { call->arena, current, settings, policy };
	if (check_settings(&conversion, err) < 0 || convert_network(&conversion, err) < 0 ||
	    convert_files(&conversion, err) < 0 || check_launch(&conversion, policy, err) < 0)
		return fail_within(err, "%s", file);
	buf_add_text(out, "# Made from sandbox-runtime's settings. What differs:\n");
	vec_each(note, &conversion.notes) {
		say("%s", *note);
		buf_add_text(out, "# - ");
		text_add_escaped(out, *note, strlen(*note));
		buf_add_byte(out, '\n');
	}
	policy_add_yaml(out, policy);
	return 0;
}
