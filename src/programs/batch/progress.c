#include "programs/batch/progress.h"

#include <stdio.h>

#include "base/text.h"
#include "programs/batch/cluster.h"
#include "programs/batch/journal.h"
#include "sandbox/recover.h"
#include "workspace/host_paths.h"
#include "workspace/scan/plan.h"

enum {
	STATUS_PERIOD_MS = 100,
	PAUSING_STREAK = 3
};

enum earlier {
	EARLIER_NONE,    /* so it is to run */
	EARLIER_REFUSED, /* likewise */
	EARLIER_OK,
	EARLIER_NOT_OK,
	EARLIER_AT_LIMIT /* and otherwise it would be retried */
};

bool progress_has_started(const struct progress *progress, size_t number)
{
	return progress->earlier[number] > EARLIER_REFUSED;
}

json_t *result_of_abandoned(const struct batch *batch, const char *id)
{
	const struct store *store = &batch->store;
	auto_arena struct arena arena = { 0 };
	AUTO(run_close) struct run run = NO_RUN;
	if (!id)
		return result_without_run(OUTCOME_REFUSED, CAUSE_ENVIRONMENT,
					  "its supervisor died before it started");
	if (batch->is_remote && is_plain_name(id)) {
		nomad_withdraw(id);
		nomad_withdraw_part(id);
	}
	recover_runs(&arena, store, false);
	json_t *result =
		run_open(store, id, &run) == 0 ? json_read_file(run.dir, RESULT_FILE) : NULL;
	if (!result) {
		result = result_without_run(OUTCOME_LOST, CAUSE_ENVIRONMENT,
					    "its supervisor died, and left no result");
		json_put(result, "id", json_text(id));
	}
	return result;
}

struct recollection {
	struct progress *progress;
	json_t *open; /* a map from each task that has no end yet to its number and run */
};

/* A task that was refused never started, and so gets another try. */
static void note_earlier(struct progress *progress, size_t number, const char *outcome,
			 enum cause cause)
{
	bool is_retried = progress->batch->retried & 1U << cause;
	progress->earlier[number] = text_equal(outcome, "ok")        ? EARLIER_OK
				    : text_equal(outcome, "refused") ? EARLIER_REFUSED
				    : !is_retried                    ? EARLIER_NOT_OK
				    : text_equal(outcome, "limit")   ? EARLIER_AT_LIMIT
								     : EARLIER_NONE;
}

static void count_earlier(struct progress *progress)
{
	size_t at_limit = 0;
	for (size_t number = 1; number <= progress->batch->count; number++) {
		progress->ended += progress_has_started(progress, number);
		progress->ok += progress->earlier[number] == EARLIER_OK;
		at_limit += progress->earlier[number] == EARLIER_AT_LIMIT;
	}
	if (at_limit)
		say("%zu task%s reached a limit, and such a run is never retried; a new batch can "
		    "have it",
		    at_limit, at_limit == 1 ? "" : "s");
	if (progress->batch->retried && progress->ended == progress->batch->count)
		say("no task is left to retry for that cause");
}

static int recall_entry(void *user, const struct journal_entry *entry, struct error *err)
{
	struct recollection *recollection = user;
	if (entry->event != JOURNAL_TASK_START && entry->event != JOURNAL_TASK_END)
		return 0;
	if (!entry->number || entry->number > recollection->progress->batch->count)
		return fail(err, "the batch's journal is damaged");
	if (entry->event == JOURNAL_TASK_START) {
		json_put(recollection->open, entry->task,
			 json_pack("[Is]", (json_int_t)entry->number, entry->run));
	} else {
		json_object_del(recollection->open, entry->task);
		note_earlier(recollection->progress, entry->number, entry->outcome, entry->cause);
	}
	return 0;
}

int progress_recall(struct progress *progress, struct error *err)
{
	const struct batch *batch = progress->batch;
	json_auto_t *open = json_object();
	progress->earlier = arena_alloc(batch->arena, batch->count + 1);
	if (journal_read(batch->folder.dir, recall_entry, &(struct recollection){ progress, open },
			 err) < 0)
		return -1;
	json_each_member(task, start, open) {
		size_t number = (size_t)json_integer_value(json_array_get(start, 0));
		json_auto_t *result =
			result_of_abandoned(batch, json_string_value(json_array_get(start, 1)));
		if (journal_task_end(batch->journal, task, number, result, err) < 0)
			return -1;
		note_earlier(progress, number, json_get_text(result, "outcome"), cause_in(result));
	}
	count_earlier(progress);
	return 0;
}

static const char *detail_of(struct arena *arena, const json_t *result)
{
	const char *summary = json_get_text(result, "stderr_summary");
	json_int_t code = json_get_int(result, "exit_code"),
		   signal = json_get_int(result, "signal");
	if (*json_get_text(result, "reason"))
		return arena_printf(arena, "  %.*s", LONGEST_REASON,
				    json_get_text(result, "reason"));
	if (!code)
		return signal ? arena_printf(arena, "  signal %lld", signal) : "";
	const char *last = strrchr(summary, '\n') ? strrchr(summary, '\n') + 1 : summary;
	return arena_printf(arena, "  exit %lld%s%.200s", code, *last ? ": " : "", last);
}

bool progress_is_paused(const struct progress *progress)
{
	return progress->streak >= PAUSING_STREAK;
}

/* A stop says nothing either way. Any ending that is the work's own shows that work is possible. */
static void follow_streak(struct progress *progress, const json_t *result, const char *detail)
{
	enum cause cause = cause_in(result);
	if (cause == CAUSE_OPERATOR)
		return;
	progress->streak = cause == CAUSE_NONE || cause == CAUSE_WORK ? 0 : progress->streak + 1;
	progress->streak_cause = cause;
	snprintf(progress->streak_reason, sizeof progress->streak_reason, "%s",
		 detail + strspn(detail, " "));
}

void progress_add(struct progress *progress, const char *task, size_t number, json_t *result,
		  struct buf *line)
{
	auto_arena struct arena arena = { 0 };
	const char *outcome = json_get_text(result, "outcome"), *run = json_get_text(result, "id");
	size_t count = progress->batch->count;
	enum cause cause = cause_in(result);
	const json_t *score = json_object_get(json_object_get(result, "judge"), "score");
	const char *verdict = json_get_text(json_object_get(result, "monitor"), "verdict");
	bool is_suspect = *verdict && !text_equal(verdict, "clear");
	progress->uncleared += is_suspect;
	progress->ended++;
	progress->ok += text_equal(outcome, "ok");
	/* Tasks that are refused for good must not keep the rest from ever starting. */
	if (progress->earlier[number] != EARLIER_REFUSED || !text_equal(outcome, "refused"))
		follow_streak(progress, result, detail_of(&arena, result));
	if (progress->prints_json) {
		json_put(result, "task", json_text(task));
		json_put(result, "batch", json_text(progress->batch->folder.id));
		json_add_line(line, result);
		return;
	}
	const char *text = arena_printf(
		&arena, "%*zu/%zu  %-9s  %-12s  %s%s%s%s%s", snprintf(NULL, 0, "%zu", count),
		progress->ended, count, outcome, *run ? run : "-", task,
		cause > CAUSE_WORK ? arena_printf(&arena, "  (%s)", cause_names[cause]) : "",
		json_is_number(score)
			? arena_printf(&arena, "  score %.6g", json_number_value(score))
			: "",
		is_suspect ? arena_printf(&arena, "  (monitor: %.10s)", verdict) : "",
		detail_of(&arena, result));
	text_add_escaped(line, text, strlen(text));
	buf_add_byte(line, '\n');
}

void progress_display(struct progress *progress)
{
	int64_t now = steady_clock_ms();
	if ((progress->shown_at && now - progress->shown_at < STATUS_PERIOD_MS) ||
	    tcgetpgrp(STDERR_FILENO) != getpgrp())
		return;
	/* The cursor goes back, so that a run's own notice takes the line's place. */
	dprintf(STDERR_FILENO, "\033[Kcordon: %zu of %zu ended, %zu not ok, %zu running\r",
		progress->ended, progress->batch->count, progress->ended - progress->ok,
		progress->running);
	progress->shown_at = now;
}

void progress_hide(struct progress *progress)
{
	if (progress->shown_at)
		dprintf(STDERR_FILENO, "\033[K");
	progress->shown_at = 0;
}

/* Nothing runs any more, and the command is not to get the credentials. Takes over fields. */
static void alert(const struct batch *batch, json_t *fields)
{
	json_auto_t *input = fields;
	struct plan plan = { .policy = &batch->policy, .state_path = batch->store.path };
	struct host_program command;
	struct error err = { 0 };
	if (batch->is_remote || !batch->policy.alerts.command.argv.len)
		return;
	credentials_forget(&batch->credentials);
	json_object_update_new(input, json_pack("{sissssss}", "v", BATCH_VERSION, "time",
						format_moment(wall_clock_ms()).text, "event",
						"batch.pause", "batch", batch->folder.id));
	if (plan_check(batch->arena, &plan, &err) < 0 ||
	    host_program_prepare(batch->arena, &plan, "alerts.command",
				 &batch->policy.alerts.command, &command, &err) < 0 ||
	    host_program_start(&command, input) < 0)
		say("alerts.command could not be told of the pause: %s", err.text);
}

static void announce_pause(const struct progress *progress)
{
	const struct batch *batch = progress->batch;
	const char *cause = cause_names[progress->streak_cause];
	json_t *fields =
		json_pack("{ssso}", "cause", cause, "reason", json_text(progress->streak_reason));
	struct error err;
	if (journal_write(batch->journal, "batch.pause", json_copy(fields), &err) < 0)
		say("%s", err.text);
	say("paused, since %zu tasks in a row failed through no fault of their own (%s): %s",
	    progress->streak, cause, progress->streak_reason);
	say("once that is mended, `cordon batch --resume %s --retry %s` goes on, with those too",
	    batch->folder.id, cause);
	alert(batch, fields);
}

int progress_finish(struct progress *progress)
{
	const struct batch *batch = progress->batch;
	const char *id = batch->folder.id;
	size_t left = batch->count - progress->ended, bad = progress->ended - progress->ok;
	struct error err;
	progress_hide(progress);
	if (left && progress_is_paused(progress))
		announce_pause(progress);
	if (journal_write(batch->journal, "batch.end",
			  json_pack("{sIsIsI}", "ok", (json_int_t)progress->ok, "not_ok",
				    (json_int_t)bad, "left", (json_int_t)left),
			  &err) < 0)
		say("%s", err.text);
	if (bad)
		say("%zu of %zu tasks are ok, and %zu %s not; `cordon review %s` puts those first",
		    progress->ok, batch->count, bad, bad == 1 ? "is" : "are", id);
	if (left && budget_pools_spent(&batch->pools))
		say("%zu never started, and the budget is spent; start a new batch for the rest",
		    left);
	else if (left)
		say("%zu never started; `cordon batch --resume %s` runs %s", left, id,
		    left == 1 ? "it" : "them");
	else if (bad && budget_pools_spent(&batch->pools))
		say("the budget is spent, so the tasks that it ended or refused need a new batch");
	if (progress->uncleared)
		say("the monitor flagged or failed to read %zu; `cordon review %s` says why",
		    progress->uncleared, id);
	if (!bad && !left)
		say("%zu of %zu tasks are ok", progress->ok, batch->count);
	return bad || left ? EXIT_ANSWER_NO : 0;
}
