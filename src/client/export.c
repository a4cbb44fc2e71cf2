#include "client/export.h"

#include <limits.h>
#include <poll.h>

#include "base/path.h"
#include "base/text.h"
#include "client/call.h"
#include "record/result.h"
#include "workspace/apply/apply.h"
#include "workspace/apply/clashes.h"
#include "workspace/apply/settle.h"
#include "workspace/scan/held.h"

enum {
	READER_TIMEOUT_MS = 10000
};

/* A run can have both staged changes and files that the sweep took from its mounts. */
struct exporter {
	struct arena *arena;
	const struct export_order *order;
	struct run run;
	bool is_live, is_staged;
	struct call supervisor; /* while it is open, nothing starts in a live sandbox */
	struct stage stage;
	struct comparison comparison;
	struct export_job job;
	held_list files;
	json_t *list; /* NULL without --json */
	size_t failed;
};

static void exporter_close(struct exporter *exporter)
{
	json_decref(exporter->list);
	stage_close(&exporter->stage);
	call_close(&exporter->supervisor);
	run_close(&exporter->run);
}

/* As for git, a path starts at the current folder if that is within the root. */
static const char *named_path(struct arena *arena, const char *root, const char *word)
{
	const char *current = path_current(arena);
	return path_clean(arena, current && path_within(root, current) ? current : root, word);
}

static bool is_named_by(struct arena *arena, const struct held_file *file, const char *word)
{
	return path_within(named_path(arena, file->root, word),
			   path_join(arena, file->root, file->path));
}

/* Adds the word to the job's paths. One outside the workspace is kept too, and matches nothing. */
static bool names_staged_change(struct exporter *exporter, const char *word)
{
	struct arena *arena = exporter->arena;
	if (!exporter->is_staged)
		return false;
	const char *path = named_path(arena, exporter->stage.workspace, word);
	const char *below = path_within(exporter->stage.workspace, path);
	vec_push(arena, &exporter->job.paths, below ? below : path);
	return vec_any(change, &exporter->comparison.changes,
		       below && path_within(below, change->path));
}

static int choose(struct exporter *exporter, struct error *err)
{
	struct arena *arena = exporter->arena;
	const struct export_order *order = exporter->order;
	const char *id = exporter->run.id;
	held_list all = { 0 };
	if (!order->drops && held_read(arena, &exporter->run, &all, err) < 0)
		return -1;
	vec_each(word, &order->paths) {
		bool found = names_staged_change(exporter, *word);
		vec_each(file, &all)
			found |= is_named_by(arena, file, *word);
		if (order->is_found)
			order->is_found[word - order->paths.at] |= found;
		else if (!found)
			return fail(err,
				    "run %s holds nothing %sat %s; `cordon diff %s` lists what it "
				    "holds",
				    id, order->drops ? "staged " : "",
				    exporter->is_staged
					    ? named_path(arena, exporter->stage.workspace, *word)
					    : *word,
				    id);
	}
	vec_each(file, &all) {
		bool wanted = !order->paths.len;
		vec_each(word, &order->paths)
			wanted |= is_named_by(arena, file, *word);
		if (wanted)
			vec_push(arena, &exporter->files, *file);
	}
	return exporter->is_staged ? export_choose(&exporter->job, err) : 0;
}

static bool is_listed(const struct exporter *exporter, const struct staged_change *change)
{
	return !change->implied && (change->chosen || export_covers(&exporter->job, change->path));
}

/* A live sandbox's requests wait meanwhile, so a pager gets only so long. */
static int write_list(const struct exporter *exporter, struct slice rest, struct error *err)
{
	for (struct slice part; rest.len;) {
		slice_take(&rest, MIN(rest.len, PIPE_BUF), &part);
		if (exporter->is_live &&
		    poll(&(struct pollfd){ STDOUT_FILENO, POLLOUT, 0 }, 1, READER_TIMEOUT_MS) == 0)
			return fail(err,
				    "nothing was exported, since nobody reads the list and the "
				    "sandbox's requests wait for it; page through `cordon diff %s` "
				    "instead",
				    exporter->run.id);
		if (write_all(STDOUT_FILENO, part.ptr, part.len) < 0)
			return fail_errno(err, "nothing was exported: cannot list the changes");
	}
	return 0;
}

static int list_staged(const struct exporter *exporter, struct error *err)
{
	auto_buf struct buf text = { 0 };
	const struct export_job *job = &exporter->job;
	if (exporter->comparison.changes.len && !exporter->list && !exporter->order->task)
		say("%s run %s to %s", job->drops ? "dropping changes of" : "exporting",
		    exporter->run.id, job->to ? job->to : exporter->stage.workspace);
	vec_each(change, &exporter->comparison.changes) {
		auto_arena struct arena arena = { 0 };
		if (exporter->list || !is_listed(exporter, change))
			continue;
		const char *line = exporter->job.drops
					   ? arena_printf(&arena, "dropped       %s", change->path)
					   : change_describe(&arena, change);
		text_add_escaped(&text, line, strlen(line));
		buf_add_byte(&text, '\n');
	}
	return write_list(exporter, slice_of(&text), err);
}

/* Takes over fields. */
static int record_in_supervisor(struct exporter *exporter, json_t *fields, struct error *err)
{
	auto_buf struct buf line = { 0 };
	json_add_line(&line, fields);
	json_decref(fields);
	struct order order =
		order_of(exporter->arena, REQUEST_RECORD_EXPORT, (const char *[]){ line.data }, 1);
	return call_briefly(&exporter->supervisor, &exporter->run, &order, err);
}

static int record_export(struct exporter *exporter, struct error *err)
{
	const struct export_job *job = &exporter->job;
	if (!job->chosen && !(job->held_too && exporter->files.len))
		return 0;
	json_t *fields = export_describe(job);
	vec_each(file, &exporter->files)
		if (job->held_too)
			json_push(json_object_get(fields, "paths"),
				  json_text(path_join(exporter->arena, file->root, file->path)));
	int status = exporter->is_live ? record_in_supervisor(exporter, fields, err)
				       : result_amend(&exporter->run, "export", fields, err);
	return status < 0 ? fail_within(err, "nothing was exported") : 0;
}

static void report_staged(struct exporter *exporter)
{
	size_t held = 0;
	bool keeps_history = false;
	string_list lines = { 0 };
	vec_each(change, &exporter->comparison.changes) {
		if (change->problem && change->conflict != CONFLICT_IN_REPOSITORY)
			say("%s was not exported: %s", change->path, change->problem);
		if (!is_listed(exporter, change))
			continue;
		if (!change->chosen && change->replaces_hidden)
			say("%s stays staged, since it would replace a hidden file; `--held --to "
			    "DIR` copies it, and `--held` replaces the host's only if you name "
			    "this path",
			    change->path);
		else
			held += !change->chosen && !change->is_unsure && !change->removes_history;
		keeps_history |= !change->chosen && change->removes_history;
		if (!exporter->list)
			continue;
		json_t *item = staged_change_to_json(change);
		json_put(item, "root", json_text(exporter->stage.workspace));
		json_put(item, "exported", json_boolean(change->done && !exporter->job.drops));
		json_put(item, "reason",
			 json_text(exporter->job.drops ? "it was dropped"
				   : change->chosen    ? change->problem
						       : change->held));
		json_push(exporter->list, item);
	}
	describe_kept_repositories(exporter->arena, &exporter->stage, &exporter->comparison,
				   &lines);
	vec_each(line, &lines)
		say("%s", *line);
	if (exporter->comparison.is_incomplete && !exporter->job.drops)
		say("%s", describe_incomplete(exporter->arena, exporter->run.id));
	if (keeps_history)
		say("a repository's history stays on the host; `cordon export %s --held PATH` "
		    "removes it, if PATH is its folder",
		    exporter->run.id);
	if (held && !exporter->list)
		say("%zu held back; `cordon diff %s --patch` shows them, and `--held` exports them "
		    "too",
		    held, exporter->run.id);
}

static void let_go(struct exporter *exporter)
{
	stage_unlock(&exporter->stage);
	call_close(&exporter->supervisor);
}

static int export_staged(struct exporter *exporter, struct error *err)
{
	struct export_job *job = &exporter->job;
	vec_each(change, &exporter->comparison.changes)
		change->done = job->drops && change->chosen;
	if (job->chosen && !job->drops && export_apply(job, err) < 0)
		return -1;
	exporter->failed += job->failed;
	int status = job->to || !job->chosen ? 0
		     : exporter->is_live     ? stage_absorb(job->stage, job->comparison, err)
					     : stage_settle(job->stage, job->comparison, err);
	/* What is printed from here on must not hold the sandbox. Held files still need it idle. */
	if (exporter->is_live && !(job->held_too && exporter->files.len))
		let_go(exporter);
	report_staged(exporter);
	return status;
}

static void give_back_files(struct exporter *exporter)
{
	const char *to = exporter->job.to;
	bool giving = exporter->job.held_too;
	struct error err;
	vec_each(file, &exporter->files) {
		bool given = giving && held_give_back(&exporter->run, file, to, &err) == 0;
		if (giving && !given) {
			say("%s stays held: %s", file->path, err.text);
			exporter->failed++;
		}
		if (given && !to && file->earlier)
			say("%s was held %zu times, and this is the newest; `--held --to DIR` now "
			    "copies the one before",
			    file->path, file->earlier + 1);
		if (!exporter->list) {
			print_line("%-8s %s", given ? "exported" : "held",
				   path_join(exporter->arena, given && to ? to : file->root,
					     file->path));
			continue;
		}
		json_t *item = json_pack("{sssbso}", "kind", "added", "held", !given, "root",
					 json_text(file->root));
		json_put_bytes(item, "path", file->path, strlen(file->path));
		json_push(exporter->list, item);
	}
	if (!exporter->list && exporter->files.len && !giving)
		say("%s, since the host could execute these; `--held --to DIR` copies them for "
		    "reading, and `--held` puts them back",
		    exporter->job.chosen ? "the held files stay" : "nothing was exported");
}

/* Fails if any process runs inside. */
static int lock_sandbox(struct exporter *exporter, struct error *err)
{
	const struct run *run = &exporter->run;
	struct order order = order_of(exporter->arena, REQUEST_EXPORT_LOCK, NULL, 0);
	if (call_briefly(&exporter->supervisor, run, &order, err) == 0)
		return 0;
	return err->code == ECONNREFUSED
		       ? fail(err, "run %s has not ended; `cordon stop %s` ends it", run->id,
			      run->id)
		       : -1;
}

static int open_run(struct exporter *exporter, const struct store *store, struct error *err)
{
	struct run *run = &exporter->run;
	pid_t pid;
	if (run_find(store, exporter->order->reference, run, err) < 0)
		return -1;
	exporter->is_live = live_owner(store, run->id, &pid);
	if (exporter->is_live && lock_sandbox(exporter, err) < 0)
		return -1;
	int found = stage_take(exporter->arena, run, WAIT_FOR_LOCK, &exporter->stage, err);
	exporter->is_staged = found > 0;
	if (found <= 0 || stage_compare(&exporter->stage, &exporter->comparison, err) < 0)
		return found ? -1 : 0;
	if (path_within(store->path, exporter->stage.workspace) && !exporter->job.to &&
	    !exporter->job.drops)
		return fail(err, "run %s has no folder of its own to go back to; add --to DIR",
			    run->id);
	hold_unsure(&exporter->stage, &exporter->comparison);
	return 0;
}

int export_run(struct arena *arena, const struct store *store, const struct export_order *order,
	       struct error *err)
{
	AUTO(exporter_close)
	struct exporter exporter = {
		.arena = arena,
		.order = order,
		.run = NO_RUN,
		.supervisor = NO_CALL,
		.stage = NO_STAGE,
		.job = { &exporter.stage, &exporter.comparison, .held_too = order->held_too,
			 .drops = order->drops, .to = order->to },
		.list = order->list ? json_array() : NULL,
	};
	if (open_run(&exporter, store, err) < 0 || choose(&exporter, err) < 0 ||
	    list_staged(&exporter, err) < 0 || record_export(&exporter, err) < 0 ||
	    export_staged(&exporter, err) < 0)
		return -1;
	give_back_files(&exporter);
	let_go(&exporter);
	json_each(item, exporter.list) {
		if (order->task)
			json_object_update_new(item, json_pack("{ssss}", "task", order->task, "run",
							       exporter.run.id));
		json_array_append(order->list, item);
	}
	if (!exporter.list && !exporter.files.len && !exporter.comparison.changes.len)
		say("run %s holds no files", exporter.run.id);
	return exporter.failed ? EXIT_REFUSED : 0;
}
