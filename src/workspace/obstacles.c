/* The end of a failed command's output is only searched. No word of it goes into a hint. */
#include "base/path.h"
#include "base/text.h"
#include "policy/pattern_spelling.h"
#include "workspace/missing.h"

enum {
	MOST_HINTS = 3,
	MOST_COMPLAINTS = 32
};

/* Whether the line has the name or path whole, and not as a part of a longer name. */
static bool names(const char *line, const char *name)
{
	static const char letters[] = ALPHANUMERIC "_-.";
	for (const char *at = line; (at = strstr(at, name)); at++) {
		const char *next = at + strlen(name);
		next += *next == '.';
		if ((at == line || !strchr(letters, at[-1])) && (!*next || !strchr(letters, *next)))
			return true;
	}
	return false;
}

static bool tells_of_no_access(const char *line)
{
	static const char *const phrases[] = {
		"no such file", "not found", "not exist",    "permission denied", "enoent",
		"eacces",       "cannot",    "can't",        "could not",         "couldn't",
		"unable to",    "missing",   "not readable", "non-readable"
	};
	return array_any(phrase, phrases, strcasestr(line, *phrase));
}

static void explain_hidden(struct arena *arena, const struct plan *plan, const char *line,
			   string_list *hints)
{
	vec_each(share, &plan->shares)
		vec_each(guard, &share->guards) {
			if (guard->kind < GUARD_COMMITTED || hints->len == MOST_HINTS ||
			    !names(line, path_name(guard->path)))
				continue;
			const char *path = path_join(arena, share->source, guard->path);
			struct stat st;
			if (lstat(path, &st) < 0 ||
			    (!S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode)) ||
			    list_has(&plan->policy->credential_files, path) ||
			    vec_any(folder, &plan->policy->judge_folders,
				    path_within(*folder, path)))
				continue;
			list_add_once(
				arena, hints,
				arena_printf(
					arena,
					"%s is hidden as a secret; if the work may read it, add %s",
					path,
					pattern_flag(arena, "show", &plan->policy->workspace.show,
						     &guard->path, 1)));
		}
}

static const char *explain_read_only(struct arena *arena, const struct plan *plan, const char *line)
{
	const char *home = path_from_env("HOME");
	vec_each(mount, &plan->policy->mounts) {
		const char *in_home = home ? path_within(home, mount->at) : NULL;
		const char *place = text_equal(mount->path, mount->at)
					    ? mount->path
					    : arena_printf(arena, "%s:%s", mount->path, mount->at);
		if (!mount->write && !mount->is_private &&
		    (names(line, mount->at) ||
		     (in_home && names(line, path_join(arena, SANDBOX_HOME, in_home)))))
			return arena_printf(
				arena,
				"%s is mounted read-only; with --mount %s the work can write there "
				"and the host "
				"keeps its files, and :rw changes them",
				mount->at,
				text_shell_word(arena, arena_printf(arena, "%s:private", place)));
	}
	vec_each(toolchain, &plan->toolchains.all)
		vec_each(share, &toolchain->shares)
			if (names(line, share->at))
				return arena_printf(
					arena,
					"%s is a toolchain, and so read-only; install into the "
					"project, or add --mount %s",
					share->at,
					text_shell_word(arena, arena_printf(arena, "%s:private",
									    share->at)));
	return NULL;
}

void explain_obstacles(struct arena *arena, const struct plan *plan, const char *output,
		       string_list *hints)
{
	string_list found = { 0 };
	char *rest = arena_strdup(arena, output);
	unsigned complaints = 0;
	for (const char *line; complaints < MOST_COMPLAINTS && found.len < MOST_HINTS &&
			       (line = strsep(&rest, "\n"));) {
		bool is_read_only =
			strcasestr(line, "read-only file system") || strstr(line, "EROFS");
		const char *hint = is_read_only ? explain_read_only(arena, plan, line) : NULL;
		if (hint)
			list_add_once(arena, &found, hint);
		if (!is_read_only && tells_of_no_access(line)) {
			complaints++;
			explain_hidden(arena, plan, line, &found);
		}
	}
	vec_extend(arena, hints, &found);
}
