#include "workspace/apply/undo.h"

#include <dirent.h>
#include <fcntl.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/walk.h"
#include "workspace/apply/clashes.h"
#include "workspace/git/folder.h"
#include "workspace/scan/held.h"

int history_open_stage(struct arena *arena, const struct run *run, const struct history *history,
		       struct stage *stage, struct error *err)
{
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	*stage = (struct stage){ arena,
				 arena,
				 run,
				 UNDO_FOLDER,
				 .workspace = history->root,
				 .owner = history->owner,
				 .is_git_folder = history->is_git_folder };
	stage->host = open_beneath(slash, history->root + 1, O_PATH | O_DIRECTORY);
	stage->tree = open_beneath(run->dir, UNDO_FOLDER, O_PATH | O_DIRECTORY);
	stage->dir = open_beneath(run->dir, UNDO_FOLDER, O_RDONLY | O_DIRECTORY);
	return stage->dir < 0 || stage->tree < 0
		       ? fail_errno(err, "cannot open the journal of run %s", run->id)
		       : 0;
}

int reversal_open(struct arena *arena, const struct run *run, const struct history *history,
		  string_list paths, struct reversal *reversal, struct error *err)
{
	*reversal = (struct reversal){ history,
				       .job = { &reversal->stage, &reversal->comparison, paths } };
	if (history_open_stage(arena, run, history, &reversal->stage, err) < 0)
		return -1;
	export_tidy(&reversal->stage);
	return 0;
}

bool version_is_on_host(int host, const struct original *version)
{
	struct stat st;
	auto_close int handle = entry_open(host, version->path, &st);
	if (handle < 0 || carried_mode(&st) != version->mode)
		return handle < 0 && errno == ENOENT && !version->mode;
	if (version->flags & HAS_DIGEST)
		return original_matches(version, handle, &st);
	return S_ISDIR(st.st_mode) ||
	       (st.st_size == version->size && nanoseconds(st.st_mtim) == version->modified);
}

static const struct journal_record *end_of_path(const struct history *history,
						const struct journal_record *first)
{
	const struct journal_record *end = first;
	while (end < history->records.at + history->records.len &&
	       text_equal(end->version.path, first->version.path))
		end++;
	return end;
}

/* What the host has now stands as the original, or for a conflict something that it cannot have. */
static const struct original *as_original(const struct stage *stage, const char *path,
					  bool is_known)
{
	struct stat st;
	struct original *before = arena_alloc(stage->arena, sizeof *before);
	auto_close int handle = entry_open(stage->host, path, &st);
	*before = is_known && handle >= 0 ? original_of(path, &st)
					  : (struct original){ path, S_IFREG };
	before->flags = BY_MTIME;
	return is_known && handle < 0 ? NULL : before;
}

/* The newest record that the host agrees with counts, since a later one may never have happened. */
static void plan_path(struct reversal *reversal, const struct journal_record *first,
		      const struct journal_record *end)
{
	const struct stage *stage = &reversal->stage;
	const struct journal_record *current = NULL;
	const char *path = first->version.path;
	struct stat st;
	for (const struct journal_record *record = end; !current && record-- > first;) {
		errno = 0;
		current = version_is_on_host(stage->host, &record->version) ? record : NULL;
		if (!current && is_shortage(errno))
			reversal->shortage = errno;
	}
	if ((current ? current : end - 1)->is_undo != (reversal->job.kind == EXPORT_REDO))
		return;
	const struct journal_record *start =
		journal_chain_start(reversal->history, current ? current : end - 1);
	struct staged_change change = { path,
					as_original(stage, path, current),
					(mode_t)start->version.old_mode & ~(mode_t)S_ISGID,
					.source = journal_old_path(stage->arena, start),
					.restores = &start->version,
					.chosen = true };
	change.after = (struct original){ path, change.mode };
	auto_close int old = change.mode && !S_ISDIR(change.mode)
				     ? entry_open(stage->tree, change.source, &st)
				     : -1;
	if (old < 0 && is_shortage(errno))
		reversal->shortage = errno;
	if (old >= 0)
		change.after = (struct original){ path, change.mode, .size = st.st_size,
						  .modified = nanoseconds(st.st_mtim) };
	else if (change.mode && !S_ISDIR(change.mode))
		change.problem = "its earlier version is no longer kept";
	/* An undo that was cut off may have left its link in the journal, or taken it already. */
	if ((change.before || change.mode) &&
	    !(change.problem && !current && entry_mode(stage->host, path) == change.mode))
		vec_push(stage->arena, &reversal->comparison.changes, change);
}

static bool is_object(const struct stage *stage, const char *path)
{
	const char *part = git_part(stage, path);
	return part && (text_starts(part, "objects/") || strstr(part, "/objects/")) &&
	       !strstr(part, "refs/");
}

/* Objects go in a second pass, once it is known that nothing can need them. */
static bool removes_object(const struct stage *stage, const struct staged_change *change)
{
	return !change->mode && is_object(stage, change->path);
}

void reversal_plan(struct reversal *reversal, enum export_kind kind)
{
	const struct history *history = reversal->history;
	struct comparison *comparison = &reversal->comparison;
	size_t kept = 0;
	*comparison = (struct comparison){ 0 };
	reversal->job.kind = kind;
	reversal->is_needed = false;
	for (const struct journal_record *first = history->records.at, *end;
	     first && first->version.path; first = end) {
		const char *path = first->version.path;
		end = end_of_path(history, first);
		if (export_covers(&reversal->job, path) ||
		    (S_ISDIR(first->version.old_mode) &&
		     vec_any(named, &reversal->job.paths, path_within(path, *named))))
			plan_path(reversal, first, end);
	}
	mark_conflicts(&reversal->stage, comparison);
	vec_each(change, &comparison->changes) {
		bool is_folder = S_ISDIR(change->mode ? change->mode : change->found.mode);
		if (change->stance == STANDS_AS_AFTER)
			continue;
		change->implied = is_folder && !(change->mode && change->found.mode);
		change->chosen = !removes_object(&reversal->stage, change);
		reversal->is_needed |= change->chosen && !change->conflict && !change->problem &&
				       (!is_folder || change->mode ||
					is_empty_folder(reversal->stage.host, change->path));
		comparison->changes.at[kept++] = *change;
	}
	if (kept < comparison->changes.len)
		comparison->changes.at[kept] = (struct staged_change){ 0 };
	comparison->changes.len = reversal->job.chosen = kept;
}

struct search {
	const struct reversal *reversal;
	const char *folder;
};

static int look_for_newer(void *user, struct walk_entry *entry, struct error *err)
{
	const struct search *search = user;
	struct stat st;
	if (entry->type == DT_DIR)
		return text_equal(entry->name, "objects") && !strstr(entry->path, "refs/")
			       ? WALK_SKIP
			       : WALK_ON;
	if (fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	    nanoseconds(st.st_mtim) < search->reversal->history->began)
		return WALK_ON;
	const struct staged_change *change = comparison_find(
		&search->reversal->comparison,
		path_join(search->reversal->stage.arena, search->folder, entry->path));
	/* Its entries are those from before the run, whatever `git status` has refreshed since. */
	return change && change->done && text_equal(entry->name, "index") &&
			       change->after.modified < search->reversal->history->began
		       ? WALK_ON
		       : fail(err, "it is newer");
}

/* Whether all of the repository but its objects is from before the run's first export, or gone. */
static bool is_as_before_run(const struct reversal *reversal, const char *object)
{
	const struct stage *stage = &reversal->stage;
	struct search search = { reversal,
				 arena_strndup(stage->arena, object,
					       (size_t)(git_part(stage, object) - object)) };
	struct error ignored;
	auto_close int top = open_beneath(stage->host, search.folder, O_PATH | O_DIRECTORY);
	return top >= 0 &&
	       walk_tree(top, &(struct walker){ .user = &search, .visit = look_for_newer },
			 &ignored) == 0;
}

/* Returns whether there are any. Folders that they kept from going get another turn. */
static bool choose_objects(struct reversal *reversal)
{
	const struct stage *stage = &reversal->stage;
	bool has_any = false;
	for (struct staged_change *first = reversal->comparison.changes.at, *end;
	     first && first->path; first = end) {
		int may_go = -1;
		end = end_of_repository(stage, first);
		for (struct staged_change *change = first; change < end; change++) {
			bool is_due = removes_object(stage, change);
			may_go = is_due && may_go < 0 ? is_as_before_run(reversal, change->path)
						      : may_go;
			has_any |= is_due && may_go;
			change->implied |= is_due && !may_go;
			if (is_due ? may_go : !change->mode && S_ISDIR(change->found.mode)) {
				change->chosen = true;
				change->done = false;
			}
		}
	}
	return has_any;
}

int reversal_apply(struct reversal *reversal, struct error *err)
{
	struct comparison *all = &reversal->comparison, rest = { 0 };
	struct export_job second = reversal->job;
	if (export_apply(&reversal->job, err) < 0)
		return -1;
	vec_each(change, &all->changes) {
		const char *name;
		auto_close int folder =
			change->done && change->mode
				? open_parent_beneath(reversal->stage.tree, change->source, &name)
				: -1;
		if (folder >= 0)
			unlinkat(folder, name, 0);
	}
	if (!choose_objects(reversal))
		return 0;
	vec_each(change, &all->changes)
		if (change->chosen && !change->done && !change->problem && !change->mode)
			vec_push(reversal->stage.arena, &rest.changes, *change);
	second.comparison = &rest;
	int status = export_apply(&second, err);
	vec_each(change, &rest.changes)
		comparison_find(all, change->path)->done = change->done;
	return status;
}

ssize_t reversal_copy_versions(struct reversal *reversal, const char *to, struct error *err)
{
	const struct stage *stage = &reversal->stage;
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	ssize_t count = 0;
	unsigned later = 0;
	vec_each(record, &reversal->history->records) {
		auto_arena struct arena arena = { 0 };
		const char *path = record->version.path;
		struct stat st;
		later = record > reversal->history->records.at &&
					text_equal(path, record[-1].version.path)
				? later
				: 0;
		auto_close int old =
			export_covers(&reversal->job, path) && !S_ISDIR(record->version.old_mode)
				? entry_open(stage->tree, journal_old_path(&arena, record), &st)
				: -1;
		if (old < 0 || S_ISDIR(st.st_mode))
			continue;
		const char *target = path_join(
			&arena, to, later ? arena_printf(&arena, "%s.~%u~", path, later) : path);
		auto_close int folder =
			open_destination(&arena, slash, path_parent(&arena, target) + 1);
		if (folder < 0 || entry_copy(old, &st, folder, path_name(target), stage->owner) < 0)
			return fail_errno(err, "cannot write %s", target);
		later++;
		count++;
	}
	return count;
}

void history_to_changes(struct arena *arena, const struct history *history,
			struct comparison *comparison)
{
	for (const struct journal_record *first = history->records.at, *end;
	     first && first->version.path; first = end) {
		end = end_of_path(history, first);
		const struct journal_record *last = end - 1,
					    *start = journal_chain_start(history, last);
		struct original *before = arena_alloc(arena, sizeof *before);
		*before = (struct original){ last->version.path, (mode_t)start->version.old_mode,
					     start->version.flags & LEFT_OUT };
		if (!last->is_undo && (before->mode || last->version.mode))
			vec_push(arena, &comparison->changes,
				 (struct staged_change){ before->path, before->mode ? before : NULL,
							 last->version.mode, .after = last->version,
							 .source = journal_old_path(arena, start),
							 .done = true });
	}
	vec_each(change, &comparison->changes)
		change->implied = S_ISDIR(change->mode ? change->mode : change->before->mode) &&
				  (!change->mode || !change->before) && change[1].path &&
				  path_within(change->path, change[1].path);
}
