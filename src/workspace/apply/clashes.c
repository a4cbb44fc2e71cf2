#include "workspace/apply/clashes.h"

#include "base/path.h"
#include "base/text.h"

enum {
	SHORTEST_ID = 40,
	LARGEST_REF = 80,
	MOST_BRANCHES = 10
};

/* What follows the .git folder in path, or NULL. */
static const char *below_git_folder(const char *path)
{
	const char *nested = strstr(path, "/.git/");
	return text_starts(path, ".git/") ? path + strlen(".git/")
	       : nested                   ? nested + strlen("/.git/")
					  : NULL;
}

/* The changes are sorted, so those of one repository follow one another. */
static struct staged_change *end_of_repository(struct staged_change *first)
{
	const char *below = below_git_folder(first->path);
	struct staged_change *end = first + 1;
	while (below && end->path &&
	       strncmp(end->path, first->path, (size_t)(below - first->path)) == 0)
		end++;
	return end;
}

/* Submodules and worktrees count with their repository. */
static bool is_repository_state(const struct staged_change *change)
{
	const char *below = below_git_folder(change->path);
	auto_free char *names = below ? must_have(strdup(below)) : NULL;
	char *rest = names;
	for (const char *name; (name = strsep(&rest, "/"));) {
		if (text_equal(name, "refs") || text_equal(name, "logs"))
			return true;
		if (text_equal(name, "objects") || text_equal(name, "lfs"))
			return !change->mode;
		if (is_git_control(name) || text_equal(name, "info"))
			return false;
	}
	return below && !S_ISDIR(change->mode);
}

static bool stands_apart(const struct stage *stage, const struct staged_change *change)
{
	return stage->host >= 0 && stance_of_workspace(stage, change) == STANDS_APART;
}

/* A repository's index, HEAD, refs and logs only make sense together, so one conflict marks all. */
static void mark_repository_conflicts(const struct stage *stage, struct comparison *comparison)
{
	for (struct staged_change *first = comparison->changes.at, *end; first && first->path;
	     first = end) {
		bool conflicts = false;
		end = end_of_repository(first);
		for (const struct staged_change *change = first; change < end && !conflicts;
		     change++)
			conflicts = is_repository_state(change) && stands_apart(stage, change);
		for (struct staged_change *change = first; change < end && conflicts; change++)
			if (is_repository_state(change))
				change->conflict = CONFLICT_IN_REPOSITORY;
	}
}

void mark_conflicts(const struct stage *stage, struct comparison *comparison)
{
	vec_each(change, &comparison->changes)
		change->conflict = stands_apart(stage, change) ? CONFLICT_IN_FILE : CONFLICT_NONE;
	mark_repository_conflicts(stage, comparison);
	comparison_count(comparison);
}

/* The commit of a branch or a detached HEAD, or NULL. */
static const char *commit_at(struct arena *arena, const struct stage *stage,
			     const struct staged_change *change)
{
	auto_buf struct buf text = { 0 };
	struct stat st;
	const char *ref = below_git_folder(change->path);
	if (!text_starts(ref, "refs/heads/") && !text_equal(ref, "HEAD"))
		return NULL;
	auto_close int handle = entry_open(stage->tree, change->path, &st);
	auto_close int fd = handle >= 0 && S_ISREG(st.st_mode) ? entry_read(handle) : -1;
	if (fd < 0 || read_all(fd, LARGEST_REF, &text) < 0)
		return NULL;
	size_t len = strspn(buf_text(&text), "0123456789abcdef");
	return len >= SHORTEST_ID ? arena_strndup(arena, text.data, len) : NULL;
}

void describe_kept_repositories(struct arena *arena, const struct stage *stage,
				const struct comparison *comparison, string_list *lines)
{
	for (struct staged_change *first = comparison->changes.at, *end; first && first->path;
	     first = end) {
		auto_buf struct buf commits = { 0 };
		size_t kept = 0, named = 0;
		end = end_of_repository(first);
		for (const struct staged_change *change = first; change < end; change++) {
			if (change->conflict != CONFLICT_IN_REPOSITORY || !change->problem)
				continue;
			const char *id = commit_at(arena, stage, change);
			kept++;
			if (id && named++ < MOST_BRANCHES)
				buf_printf(&commits, "the sandbox's %s is at %s, ",
					   below_git_folder(change->path), id);
		}
		if (!kept)
			continue;
		const char *folder =
			arena_strndup(arena, first->path,
				      (size_t)(below_git_folder(first->path) - first->path) - 1);
		list_printf(arena, lines,
			    "the repository %s was changed on the host too, so its "
			    "index, HEAD, refs and logs were not exported; %s%s",
			    folder, buf_text(&commits),
			    named ? "and once the objects are exported, `git branch NAME "
				    "COMMIT` keeps that work"
				  : "`--to DIR` copies the sandbox's, whose logs/HEAD "
				    "names its commits");
	}
}
