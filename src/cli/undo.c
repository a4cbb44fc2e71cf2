/* `cordon undo`: puts back what a run's exports replaced, or if that was done, does them again. */
#include "workspace/apply/undo.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/path.h"
#include "base/text.h"
#include "cli/cli.h"
#include "client/access.h"
#include "workspace/git/folder.h"

struct undoing {
	const struct invocation *call;
	struct run_access access;
	string_list words;
	VEC(struct reversal *) reversals; /* one for each root */
	json_t *list;                     /* NULL without --json */
	size_t done, left;
};

static void undoing_close(struct undoing *undoing)
{
	vec_each(reversal, &undoing->reversals)
		stage_close(&(*reversal)->stage);
	access_close(&undoing->access);
	json_decref(undoing->list);
}

/* A first word that names no run is a path of the last one. */
static int open_run(struct undoing *undoing, const struct store *store, struct error *err)
{
	const struct invocation *call = undoing->call;
	AUTO(run_close) struct run named = NO_RUN;
	const char *first = call->words.len && !call->dashes_come_first ? call->words.at[0] : NULL;
	bool names_run =
		first && (text_equal(first, "last") || run_find(store, first, &named, err) == 0);
	/* A file called `a` must not pass for the start of an id. */
	if (named.dir >= 0 && text_starts(named.id, first) && strlen(first) < 6 &&
	    access(first, F_OK) == 0)
		names_run = false;
	for (size_t i = names_run; i < call->words.len; i++)
		vec_push(call->arena, &undoing->words, call->words.at[i]);
	return access_open(call->arena, store, names_run ? first : "last", &undoing->access, err);
}

static int explain_no_journal(const struct undoing *undoing, struct error *err)
{
	const struct run *run = &undoing->access.run;
	json_auto_t *start = audit_first_event(run);
	if (journal_has_expired(run))
		return fail(err, "what run %s replaced is no longer kept", run->id);
	if (text_equal(json_get_text(json_object_get(start, "workspace"), "mode"), "direct"))
		return fail(
			err,
			"run %s worked on the real folder (--direct), so no old versions were kept",
			run->id);
	return fail(err,
		    "run %s has applied no change, so there is nothing to undo; `cordon ps --all` "
		    "lists the other runs",
		    run->id);
}

static bool has_record_within(const struct history *history, const char *path)
{
	return vec_any(record, &history->records, path_within(path, record->version.path));
}

static int open_reversals(struct undoing *undoing, struct error *err)
{
	struct arena *arena = undoing->call->arena;
	const struct run_access *access = &undoing->access;
	history_list histories = { 0 };
	if (journal_read_all(arena, &access->run, &histories, err) < 0)
		return -1;
	if (!histories.len)
		return explain_no_journal(undoing, err);
	if (journal_has_expired(&access->run))
		say("what run %s applied earlier is no longer kept, so this covers only its later "
		    "exports",
		    access->run.id);
	vec_each(word, &undoing->words)
		if (!vec_any(history, &histories,
			     has_record_within(history, named_below(arena, access->workspace,
								    history->root, *word))))
			return fail(err, "'%s' is neither a run nor a path that run %s has changed",
				    *word, access->run.id);
	vec_each(history, &histories) {
		struct reversal *reversal = arena_alloc(arena, sizeof *reversal);
		string_list paths = { 0 };
		vec_each(word, &undoing->words)
			vec_push(arena, &paths,
				 named_below(arena, access->workspace, history->root, *word));
		vec_push(arena, &undoing->reversals, reversal);
		if (reversal_open(arena, &access->run, history, paths, reversal, err) < 0)
			return -1;
	}
	return 0;
}

static int copy_versions(struct undoing *undoing, const char *to, struct error *err)
{
	struct arena *arena = undoing->call->arena;
	const char *current = path_current(arena);
	to = path_real_so_far(arena, path_clean(arena, current ? current : "/", to));
	vec_each(reversal, &undoing->reversals) {
		ssize_t count = reversal_copy_versions(
			*reversal,
			(*reversal)->history->is_git_folder ? path_join(arena, to, ".git") : to,
			err);
		if (count < 0)
			return -1;
		undoing->done += (size_t)count;
	}
	say("copied %zu earlier version%s to %s", undoing->done, undoing->done == 1 ? "" : "s", to);
	return 0;
}

static bool plan(struct undoing *undoing, enum export_kind kind)
{
	vec_each(reversal, &undoing->reversals)
		reversal_plan(*reversal, kind);
	return vec_any(reversal, &undoing->reversals, (*reversal)->is_needed);
}

static const char *why_left(const struct staged_change *change)
{
	if (change->shortage)
		return strerror(change->shortage);
	if (change->conflict == CONFLICT_IN_REPOSITORY)
		return "its repository has changed since";
	return change->conflict == CONFLICT_IN_FILE ? "it has changed since"
	       : change->conflict                   ? change_conflict(change)
						    : change->problem;
}

/* A folder that has come or gone as a whole is one line. Returns how many files it stands for, or
 * 0. */
static size_t count_as_one(const struct stage *stage, const struct staged_change *folder,
			   const struct staged_change **end)
{
	size_t files = 0;
	const char *part = git_part(stage, folder->path);
	bool is_gone = folder->implied && folder->done &&
		       (folder->mode || folder->stance != STANDS_AS_AFTER);
	for (*end = folder;
	     (*end)->path && (part ? in_same_repository(stage, folder->path, (*end)->path)
				   : path_within(folder->path, (*end)->path) != NULL);
	     ++*end) {
		if ((!part && !is_gone) || why_left(*end))
			return 0;
		files += (*end)->done && !(*end)->implied;
	}
	return files;
}

/* So is a repository that stays as a whole. */
static size_t count_left_as_one(const struct stage *stage, const struct staged_change *first,
				const struct staged_change **end)
{
	size_t files = 0;
	bool stays_whole = false;
	for (*end = first; (*end)->path && in_same_repository(stage, first->path, (*end)->path);
	     ++*end) {
		if (((*end)->problem && !(*end)->conflict) || ((*end)->done && !(*end)->implied))
			return 0;
		files += (*end)->conflict && !(*end)->implied;
		stays_whole |= (*end)->conflict == CONFLICT_IN_REPOSITORY;
	}
	return stays_whole ? files : 0;
}

static void report_many(const struct stage *stage, const struct staged_change *first, size_t files,
			bool is_left)
{
	const char *part = git_part(stage, first->path);
	print_line("%-9s %.*s/  (%zu file%s%s)",
		   is_left               ? "left"
		   : first->mode || part ? "restored"
					 : "removed",
		   part && !stage->is_git_folder ? (int)(part - first->path) - 1 : INT_MAX,
		   stage->is_git_folder ? stage->workspace : first->path, files,
		   files == 1 ? "" : "s", is_left ? "; the repository has changed since" : "");
}

static void report_one(struct undoing *undoing, const struct stage *stage,
		       const struct staged_change *change)
{
	const char *why = change->done ? NULL : why_left(change),
		   *action = change->mode ? "restored" : "removed";
	const char *path = path_join(undoing->call->arena,
				     stage->is_git_folder ? stage->workspace : "", change->path);
	if (undoing->list) {
		json_t *item =
			json_pack("{sssbsoso}", "action", action, "done", change->done, "root",
				  json_text(stage->workspace), "reason", json_text(why));
		json_put_bytes(item, "path", change->path, strlen(change->path));
		json_push(undoing->list, item);
	} else if (why) {
		print_line("%-9s %s  (%s)", "left", path, why);
	} else {
		print_line("%-9s %s%s", action, path, change->implied ? "/" : "");
	}
}

static void report(struct undoing *undoing, const struct reversal *reversal)
{
	const struct stage *stage = &reversal->stage;
	const struct staged_change *end = NULL;
	vec_each(change, &reversal->comparison.changes) {
		bool is_left = !change->done && why_left(change),
		     is_in_git = git_part(stage, change->path);
		undoing->done += change->done && change->stance != STANDS_AS_AFTER;
		undoing->left += is_left;
		if (end && change < end)
			continue;
		size_t left =
			undoing->list || !is_in_git ? 0 : count_left_as_one(stage, change, &end);
		size_t files = undoing->list || left ? left : count_as_one(stage, change, &end);
		bool is_empty_folder =
			change->implied && change->done && change->stance != STANDS_AS_AFTER &&
			!is_in_git &&
			!(change[1].path && path_within(change->path, change[1].path));
		end = files ? end : NULL;
		if (files)
			report_many(stage, change, files, left);
		else if (is_left || is_empty_folder || (change->done && !change->implied))
			report_one(undoing, stage, change);
	}
}

static int reverse(struct undoing *undoing, struct error *err)
{
	const char *id = undoing->access.run.id;
	vec_each(reversal, &undoing->reversals)
		if ((*reversal)->stage.host < 0)
			return fail(err,
				    "%s was moved, removed or replaced by a link; put it back, or "
				    "use --to DIR",
				    (*reversal)->stage.workspace);
	bool undoes = plan(undoing, EXPORT_UNDO), redoes = !undoes && plan(undoing, EXPORT_REDO);
	if (!undoes && !redoes)
		plan(undoing, EXPORT_UNDO);
	vec_each(reversal, &undoing->reversals)
		if ((*reversal)->shortage)
			return fail(err, "nothing was undone: %s", strerror((*reversal)->shortage));
	json_auto_t *fields = json_pack("{sbsosI}", "redo", redoes, "paths",
					json_texts(undoing->words.at, undoing->words.len),
					"operator", (json_int_t)getuid());
	if ((undoes || redoes) &&
	    access_record(&undoing->access, "undo", json_incref(fields), err) < 0)
		return fail_within(err, "nothing was undone");
	vec_each(reversal, &undoing->reversals)
		if ((undoes || redoes) && reversal_apply(*reversal, err) < 0)
			return -1;
	call_close(&undoing->access.supervisor);
	vec_each(reversal, &undoing->reversals)
		report(undoing, *reversal);
	fflush(stdout);
	if (undoing->done)
		say(redoes ? "%sthe changes of run %s are back, since they had been undone"
			   : "undid %srun %s; the same command again brings its changes back",
		    undoing->left ? "some of " : "", id);
	else if (!undoing->left)
		say("nothing of run %s is left to undo", id);
	if (undoing->left)
		say("%zu left alone; `cordon undo %s --to DIR` copies the earlier versions",
		    undoing->left, id);
	return undoing->left ? EXIT_REFUSED : 0;
}

int command_undo(const struct invocation *call, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	AUTO(undoing_close)
	struct undoing undoing = { call, NO_ACCESS,
				   .list = call->values[OPTION_JSON] ? json_array() : NULL };
	if (open_state(call, &store, err) < 0 || open_run(&undoing, &store, err) < 0)
		return -1;
	auto_close int lock =
		open_beneath(undoing.access.run.dir, UNDO_FOLDER, O_RDONLY | O_DIRECTORY);
	flock(lock, LOCK_EX);
	if (open_reversals(&undoing, err) < 0)
		return -1;
	int status = call->values[OPTION_VERSIONS_TO]
			     ? copy_versions(&undoing, call->values[OPTION_VERSIONS_TO], err)
			     : reverse(&undoing, err);
	if (status >= 0 && undoing.list)
		json_print(undoing.list);
	return status;
}
