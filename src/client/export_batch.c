/* `cordon export BATCH`: each task's run in turn. */
#include "base/path.h"
#include "base/text.h"
#include "client/export.h"
#include "record/result.h"
#include "workspace/view/stage.h"

struct round {
	const struct export_order *order;
	const struct store *store;
	const char *batch;
	bool applies;            /* to the folders that the tasks came from */
	json_t *workspaces;      /* from each of those to its task */
	const json_t *last_runs; /* by task; NULL if a retried run counts too */
	bool *is_found;
	size_t exported, failed, passed_over;
};

/* The folder that the entry's run has staged changes for, or NULL. */
static const char *waiting_for(struct arena *arena, const struct round *round,
			       const struct journal_entry *entry, bool *is_ok)
{
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(stage_close) struct stage stage = NO_STAGE;
	const char *id = entry->run;
	struct error ignored;
	pid_t pid;
	if (entry->event != JOURNAL_TASK_START || !*entry->task ||
	    (round->last_runs && !text_equal(id, json_get_text(round->last_runs, entry->task))) ||
	    live_owner(round->store, id, &pid) || run_open(round->store, id, &run) < 0)
		return NULL;
	int found = stage_open(arena, &run, STAGE_FOLDER, &stage, &ignored);
	json_auto_t *result = found ? json_read_file(run.dir, RESULT_FILE) : NULL;
	*is_ok = text_equal(json_get_text(result, "outcome"), "ok");
	/* The export says what is wrong with one that cannot be opened. */
	return found > 0 ? stage.workspace : found ? "" : NULL;
}

static int fail_shared(const struct round *round, const char *one, const char *other,
		       const char *folder, struct error *err)
{
	return fail(err,
		    "the tasks %s and %s both changed %s, and neither saw the other's work; "
		    "`cordon export %s --to DIR` keeps them apart, and `cordon export RUN` applies "
		    "one",
		    one, other, folder, round->batch);
}

static int note_workspace(void *user, const struct journal_entry *entry, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct round *round = user;
	bool is_ok = false;
	const char *folder = waiting_for(&arena, round, entry, &is_ok), *task = entry->task;
	if (!folder || !*folder || !is_ok)
		return 0;
	if (path_within(round->store->path, folder))
		return fail(err, "the task %s has no folder of its own to go back to; add --to DIR",
			    task);
	if (json_object_get(round->workspaces, folder))
		return fail_shared(round, json_get_text(round->workspaces, folder), task, folder,
				   err);
	json_object_set_new_nocheck(round->workspaces, folder, json_text(task));
	return 0;
}

/* Changes that are each harmless could add up to what no list showed, or to broken code. */
static int check_apart(struct round *round, const struct batch_folder *batch, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	pid_t pid;
	if (batch_owner(batch, &pid))
		return fail(err,
			    "%s is still running, and later tasks would see the changes; wait, or "
			    "add --to DIR",
			    batch->id);
	if (journal_read(batch->dir, note_workspace, round, err) < 0)
		return -1;
	json_each_member(folder, task, round->workspaces)
		for (const char *above = folder; strlen(above = path_parent(&arena, above)) > 1;)
			if (json_object_get(round->workspaces, above))
				return fail_shared(round, json_get_text(round->workspaces, above),
						   json_string_value(task), above, err);
	return 0;
}

static int export_task(void *user, const struct journal_entry *entry, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct round *round = user;
	struct export_order order = *round->order;
	const char *task = entry->task, *run = entry->run;
	bool is_ok = false;
	if (!waiting_for(&arena, round, entry, &is_ok))
		return 0;
	if (round->applies && !is_ok) {
		round->passed_over++;
		return 0;
	}
	if (!order.list)
		print_line("%s (run %s):", task, run);
	fflush(stdout);
	order.reference = run;
	order.task = task;
	order.is_found = round->is_found;
	if (order.to)
		order.to = path_join(&arena, order.to, task_folder(&arena, task));
	int status = export_run(&arena, round->store, &order, err);
	if (status < 0)
		say("%s: %s", task, err->text);
	round->failed += status != 0;
	round->exported++;
	return 0;
}

int export_batch(struct arena *arena, const struct store *store, const struct batch_folder *batch,
		 const struct export_order *order, struct error *err)
{
	json_auto_t *workspaces = json_object();
	json_auto_t *last_runs = journal_last_runs(batch->dir, err);
	if (!last_runs)
		return -1;
	bool applies = !order->to && !order->drops;
	struct round round = { .order = order,
			       .store = store,
			       .batch = batch->id,
			       .applies = applies,
			       .workspaces = workspaces,
			       .last_runs = order->drops ? NULL : last_runs,
			       .is_found =
				       arena_alloc(arena, (order->paths.len + 1) * sizeof(bool)) };
	if ((applies && check_apart(&round, batch, err) < 0) ||
	    journal_read(batch->dir, export_task, &round, err) < 0)
		return -1;
	for (size_t i = 0; i < order->paths.len && round.exported; i++)
		if (!round.is_found[i]) {
			say("no task of %s holds anything at %s", batch->id, order->paths.at[i]);
			round.failed++;
		}
	if (round.passed_over)
		say("left out the changes of %zu task%s that did not end as ok; --to DIR copies "
		    "those too, and `cordon export RUN` applies one",
		    round.passed_over, round.passed_over == 1 ? "" : "s");
	else if (!round.exported)
		say("no ended task of %s holds changes", batch->id);
	return round.failed ? EXIT_REFUSED : 0;
}
