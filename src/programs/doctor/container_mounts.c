/* Holds a container's mounts to what cordon would refuse or hide in its own. */
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "policy/decide.h"
#include "programs/doctor/container.h"
#include "record/store.h"
#include "runtime/guest.h"
#include "workspace/scan/forbidden.h"

struct bind {
	struct findings *findings;
	const char *source, *real, *at;
	struct stat st; /* zeroed where the source cannot be seen from here */
	string_list reported;
	bool is_writable;
};

/* One finding of each kind says enough about a mount. */
static void report(struct bind *bind, const char *check, const char *why)
{
	if (list_has(&bind->reported, check))
		return;
	vec_push(bind->findings->arena, &bind->reported, check);
	finding_add(bind->findings, check,
		    text_ends(check, "socket")
			    ? "leave out this mount; a socket works even when it is read-only"
			    : "mount only the project's own folder",
		    "%s is mounted at %s, and %s", bind->source, bind->at, why);
}

/* What cordon itself binds into a container: runs/ID/guest/NAME of its state folder. */
static bool is_cordons_own(const struct bind *bind, const struct forbidden_place *place)
{
	struct arena *arena = bind->findings->arena;
	const char *below = path_within(path_join(arena, place->path, "runs"), bind->real);
	const char *inner = below ? strchr(below, '/') : NULL;
	return !bind->is_writable && strstr(place->what, "state folder") && inner &&
	       text_starts(inner, "/" GUEST_FOLDER "/");
}

static void examine_places(struct bind *bind)
{
	struct arena *arena = bind->findings->arena;
	struct forbidden all;
	struct error err;
	/* It fails only over what cordon's own sandboxes would see, and the list is whole by then.
	 */
	forbidden_collect(arena, store_path(arena, &err), bind->st.st_uid, &all, &err);
	vec_each(place, &all.places) {
		struct forbidden one = { .places = { place, 1, 1 } };
		if (!is_cordons_own(bind, place) &&
		    forbidden_check_root(arena, &one, bind->real, &bind->st, &err) < 0)
			report(bind,
			       place->within_too               ? "credentials"
			       : strstr(place->what, "socket") ? "engine-socket"
							       : "home",
			       err.text);
	}
	if (path_within(bind->real, "/home") || path_within(bind->real, "/root") ||
	    text_equal(path_parent(arena, bind->real), "/home"))
		report(bind, "home", "it holds a whole home folder");
}

static void examine_secrecy(struct bind *bind)
{
	struct arena *arena = bind->findings->arena;
	struct policy policy = { .workspace.path = bind->real };
	struct path_rules rules;
	if (text_equal(bind->real, "/"))
		return;
	path_rules_init(arena, &policy, &rules);
	const struct pattern *pattern =
		decide_root(arena, &rules, rules.roots.at, !S_ISREG(bind->st.st_mode)).pattern;
	if (!pattern && !S_ISDIR(bind->st.st_mode)) {
		struct place place = place_of(&rules, rules.roots.at, bind->real, false);
		pattern = decide_secrecy(&rules, &place).pattern;
	}
	if (pattern)
		report(bind, "credentials",
		       arena_printf(arena, "it matches the secret pattern '%s'", pattern->text));
}

static void report_socket(struct bind *bind, const char *path)
{
	struct error err;
	bool is_engine = forbidden_check_found(&(struct forbidden){ 0 }, path,
					       &(struct stat){ .st_mode = S_IFSOCK }, &err) < 0;
	if (path == bind->real && list_has(&bind->reported, "engine-socket"))
		return;
	report(bind, is_engine ? "engine-socket" : "socket",
	       arena_printf(bind->findings->arena, "it exposes the %ssocket %s",
			    is_engine ? "engine's " : "", path));
}

static void examine_sockets(struct bind *bind)
{
	struct arena *arena = bind->findings->arena;
	string_list names = { 0 };
	struct stat st;
	if (bind->st.st_mode ? S_ISSOCK(bind->st.st_mode) : text_ends(bind->real, ".sock"))
		report_socket(bind, bind->real);
	if (S_ISDIR(bind->st.st_mode))
		list_folder(arena, AT_FDCWD, bind->real, &names);
	vec_each(name, &names) {
		const char *path = path_join(arena, bind->real, *name);
		if (lstat(path, &st) == 0 && S_ISSOCK(st.st_mode))
			report_socket(bind, path);
	}
}

void examine_mount(struct findings *findings, const json_t *mount)
{
	struct bind bind = { findings, json_get_text(mount, "Source"),
			     .at = json_get_text(mount, "Destination"),
			     .is_writable = !json_is_false(json_object_get(mount, "RW")) };
	if (!text_equal(json_get_text(mount, "Type"), "bind") || bind.source[0] != '/')
		return;
	bind.real = path_real_so_far(findings->arena, bind.source);
	if (stat(bind.real, &bind.st) < 0)
		bind.st = (struct stat){ 0 };
	examine_places(&bind);
	examine_secrecy(&bind);
	examine_sockets(&bind);
}
