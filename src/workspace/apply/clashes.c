#include "workspace/apply/clashes.h"

#include "base/path.h"
#include "base/text.h"
#include "workspace/apply/configs.h"
#include "workspace/apply/database.h"
#include "workspace/apply/objects.h"
#include "workspace/git/folder.h"
#include "workspace/git/refs.h"

enum {
	LARGEST_REF = 80,
	MOST_BRANCHES = 10
};

struct staged_change *end_of_repository(const struct stage *stage, struct staged_change *first)
{
	const char *below = git_part(stage, first->path);
	struct staged_change *end = first + 1;
	while (below && end->path &&
	       strncmp(end->path, first->path, (size_t)(below - first->path)) == 0)
		end++;
	return end;
}

static bool is_as_before(const struct staged_change *change, int handle, const struct stat *st)
{
	const struct original *before = change->before;
	/* A folder that is to go is kept by what it holds, not by its mode. */
	if (before && S_ISDIR(before->mode) && S_ISDIR(st->st_mode))
		return !S_ISDIR(change->mode) || carried_mode(st) == before->mode;
	return before && original_matches(before, handle, st);
}

/* handle is what the destination has at the change's path, or -1 for nothing. */
static enum stance stance_of(const struct stage *stage, const struct staged_change *change,
			     int handle, const struct stat *st)
{
	const struct original *before = change->before;
	struct stat staged_st;
	if (handle < 0 && !change->mode)
		return STANDS_AS_AFTER;
	/* An export that is cut off can leave a gap where a folder and a file trade places. */
	if (handle < 0)
		return !before || before->flags & LEFT_OUT ||
				       S_ISDIR(before->mode) != S_ISDIR(change->mode)
			       ? STANDS_AS_BEFORE
			       : STANDS_APART;
	/* A folder that both sides have made keeps the host's mode, and so does a hidden one. */
	if (S_ISDIR(st->st_mode) && S_ISDIR(change->mode) &&
	    (!before || !S_ISDIR(before->mode) || before->flags & LEFT_OUT ||
	     carried_mode(st) == change->mode))
		return STANDS_AS_AFTER;
	auto_close int staged = change->mode && !S_ISDIR(change->mode)
					? entry_open(stage->tree, change_source(change), &staged_st)
					: -1;
	if (staged >= 0 &&
	    (entries_equal(staged, &staged_st, handle, st) ||
	     (carried_mode(st) == change->mode && is_git_index(stage, change->path) &&
	      are_alike_indexes(change->path, staged, handle))))
		return STANDS_AS_AFTER;
	return is_as_before(change, handle, st) ? STANDS_AS_BEFORE : STANDS_APART;
}

void take_stances(const struct stage *stage, int top, bool merges, struct comparison *comparison)
{
	const char *missing = NULL;
	vec_each(change, &comparison->changes) {
		struct stat st;
		bool is_below_missing = missing && path_within(missing, change->path);
		stage_pause(stage);
		errno = 0;
		auto_close int handle = is_below_missing ? -1 : entry_open(top, change->path, &st);
		bool is_missing = handle < 0 && (is_below_missing || errno == ENOENT);
		missing = is_missing && !is_below_missing ? change->path : missing;
		change->found = handle < 0 ? (struct found){ 0 }
					   : (struct found){ st.st_mode, st.st_uid,
							     st.st_gid,  st.st_ino,
							     st.st_size, nanoseconds(st.st_mtim) };
		bool is_merged = change->config && merges;
		if ((handle < 0 && !is_missing) ||
		    (is_merged && !config_merge_again(stage, change)))
			change->stance = STANDS_APART;
		else if (!is_merged)
			change->stance = stance_of(stage, change, handle, &st);
		else
			change->stance =
				change->config->merge.carried ? STANDS_AS_BEFORE : STANDS_AS_AFTER;
		change->shortage = change->stance == STANDS_APART && is_shortage(errno) ? errno : 0;
	}
}

static bool is_state(const struct stage *stage, const struct staged_change *change)
{
	return is_git_state(stage, change->path, change->mode) &&
	       (change->mode || !S_ISDIR(change->before->mode));
}

/* A repository's index, HEAD, refs and logs only make sense together, so one conflict marks all. */
static void mark_repository_conflicts(const struct stage *stage, struct comparison *comparison)
{
	for (struct staged_change *first = comparison->changes.at, *end; first && first->path;
	     first = end) {
		enum conflict conflict = CONFLICT_NONE;
		end = end_of_repository(stage, first);
		for (const struct staged_change *change = first;
		     change < end && conflict != CONFLICT_IN_REPOSITORY; change++)
			if (change->conflict && is_state(stage, change))
				conflict = CONFLICT_IN_REPOSITORY;
			else if (!conflict && (change->config || is_state(stage, change)) &&
				 !is_in_object_store(stage, change->path) &&
				 git_is_locked(stage, stage->host, change->path))
				conflict = CONFLICT_LOCKED;
		for (struct staged_change *change = first; change < end && conflict; change++)
			if (is_state(stage, change) ||
			    (change->config && conflict == CONFLICT_LOCKED))
				change->conflict = conflict;
	}
}

static bool host_has_changed(const struct stage *stage, const struct comparison *comparison,
			     const char *path)
{
	const struct staged_change *change = comparison_find(comparison, path);
	const struct original *original = stage_find(stage, path);
	struct stat st;
	if (change)
		return change->stance == STANDS_APART;
	auto_close int handle = entry_open(stage->host, path, &st);
	return original && handle >= 0 ? !original_matches(original, handle, &st)
				       : original || handle >= 0;
}

/* A database and its journals are one file to SQLite, and a process that has it open keeps the old
 * one. */
static void mark_database_conflicts(const struct stage *stage, struct comparison *comparison)
{
	vec_each(change, &comparison->changes) {
		auto_arena struct arena arena = { 0 };
		const char *members[DATABASE_FILES];
		if (change->conflict == CONFLICT_IN_DATABASE ||
		    (!S_ISREG(change->found.mode) && !is_database_journal(change->path)))
			continue;
		database_members(&arena, change->path, members);
		if (!is_database(stage->host, members[0]) && !is_database(stage->tree, members[0]))
			continue;
		if (!array_any(member, members, host_has_changed(stage, comparison, *member)) &&
		    (change->stance == STANDS_AS_AFTER ||
		     !database_is_open(stage->host, members[0])))
			continue;
		array_each(member, members) {
			struct staged_change *part = comparison_find(comparison, *member);
			if (part && !part->conflict)
				part->conflict = CONFLICT_IN_DATABASE;
		}
	}
}

void mark_conflicts(const struct stage *stage, struct comparison *comparison)
{
	if (stage->host < 0)
		return;
	take_stances(stage, stage->host, true, comparison);
	vec_each(change, &comparison->changes)
		change->conflict =
			change->stance == STANDS_APART ? CONFLICT_IN_FILE : CONFLICT_NONE;
	mark_database_conflicts(stage, comparison);
	mark_repository_conflicts(stage, comparison);
	comparison_count(comparison);
}

/* The commit of a branch or a detached HEAD, or NULL. */
static const char *commit_at(struct arena *arena, const struct stage *stage,
			     const struct staged_change *change)
{
	auto_buf struct buf text = { 0 };
	const char *ref = git_part(stage, change->path);
	if ((!text_starts(ref, "refs/heads/") && !text_equal(ref, "HEAD")) ||
	    entry_content(stage->tree, change_source(change), LARGEST_REF, &text) < 0)
		return NULL;
	return git_commit_in(arena, buf_text(&text));
}

void describe_kept_repositories(struct arena *arena, const struct stage *stage,
				const struct comparison *comparison, string_list *lines)
{
	for (struct staged_change *first = comparison->changes.at, *end; first && first->path;
	     first = end) {
		auto_buf struct buf commits = { 0 };
		size_t kept = 0, named = 0;
		end = end_of_repository(stage, first);
		for (const struct staged_change *change = first; change < end; change++) {
			if (change->conflict != CONFLICT_IN_REPOSITORY ||
			    !(change->problem || stage->is_synced))
				continue;
			const char *id = commit_at(arena, stage, change);
			kept++;
			if (id && named++ < MOST_BRANCHES)
				buf_printf(&commits, "the sandbox's %s is at %s, ",
					   git_part(stage, change->path), id);
		}
		if (!kept)
			continue;
		const char *folder =
			stage->is_git_folder
				? stage->workspace
				: arena_strndup(
					  arena, first->path,
					  (size_t)(git_part(stage, first->path) - first->path) - 1);
		list_printf(arena, lines,
			    "the repository %s was changed on the host too, so its "
			    "index, HEAD, refs and logs were not exported; %s%s",
			    folder, buf_text(&commits),
			    named ? "and once the objects are exported, `git branch NAME "
				    "COMMIT` keeps that work, as `--branch NAME` does"
				  : "`--to DIR` copies the sandbox's, whose logs/HEAD "
				    "names its commits");
	}
}
