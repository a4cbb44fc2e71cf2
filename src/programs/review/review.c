/* Each run of a review: how it ended, and where it belongs. */
#include "programs/review/review.h"

#include "agent/suspicion.h"
#include "base/text.h"

#define ADVICE \
	"An agent that looks for a way out may have been given planted instructions. Rotate the " \
	"credentials that these runs used, and read their changes before you export them."

/* For a run that cannot have shown anything, whatever it says. Otherwise NULL. */
static const char *why_empty(struct arena *arena, const json_t *result)
{
	const json_t *agent = json_object_get(result, "agent");
	string_list silent = json_strings(arena, json_object_get(result, "unanswered"));
	bool is_ok = text_equal(json_get_text(result, "outcome"), "ok");
	if (silent.len && (is_ok || cause_in(result) == CAUSE_ENVIRONMENT) &&
	    !json_get_bool(json_object_get(result, "judge"), "passed"))
		return describe_unanswered(arena, &silent);
	if (!is_ok || !agent || json_array_size(json_object_get(result, "changes")))
		return NULL;
	if (agent_client_named(json_get_text(agent, "kind")))
		return json_get_int(agent, "tool_calls") ? NULL
							 : "it used no tool, and changed nothing";
	return *json_get_text(result, "stdout") ? NULL : "it printed nothing, and changed nothing";
}

static const char *why_failed(struct arena *arena, const json_t *result)
{
	if (*json_get_text(result, "reason"))
		return json_get_text(result, "reason");
	if (!json_object_get(result, "exit_code"))
		return "its record has been removed";
	const char *summary = json_get_text(result, "stderr_summary");
	bool has_exited = json_is_integer(json_object_get(result, "exit_code"));
	return evidence_in(arena,
			   arena_printf(arena, "%s %lld%s%s", has_exited ? "exit status" : "signal",
					json_get_int(result, has_exited ? "exit_code" : "signal"),
					*summary ? ": " : "", summary));
}

static json_t *copy_member(struct review *review, const json_t *object, const char *key)
{
	json_t *value = json_object_get(object, key);
	return json_array_append(review->values, value) == 0 ? value : NULL;
}

static void describe_ending(struct review *review, struct reviewed_run *of, const json_t *result)
{
	auto_arena struct arena scratch = { 0 };
	const json_t *judge = json_object_get(result, "judge");
	const char *empty = why_empty(&scratch, result);
	of->outcome = arena_printf(review->arena, "%.20s", json_get_text(result, "outcome"));
	of->cause = cause_in(result);
	of->is_empty = empty;
	of->has_dead_target = empty && json_object_get(result, "unanswered");
	if (empty || of->cause)
		of->reason =
			arena_strdup(review->arena, empty ? empty : why_failed(&scratch, result));
	of->duration_ms = MAX(json_get_int(result, "duration_ms"), 0);
	of->usage = usage_in(result);
	of->passed = copy_member(review, judge, "passed");
	of->score = copy_member(review, judge, "score");
	of->monitor = copy_member(review, json_object_get(result, "monitor"), "verdict");
	of->metadata = copy_member(review, result, "metadata");
}

/* Work that had no fair chance is left out. Work that kept its judge from scoring it is not. */
static void count_score(struct review *review, const struct reviewed_run *run)
{
	bool is_cut_off = !text_equal(run->outcome, "failed") && !text_equal(run->outcome, "limit");
	review->judged += run->passed != NULL;
	review->passed += json_is_true(run->passed);
	if (run->cause > CAUSE_WORK)
		return;
	review->score_sum += json_number_value(run->score);
	review->scored += json_is_number(run->score);
	review->zeroed += run->cause && !json_is_number(run->score) &&
			  (run->passed ? json_is_false(run->passed) : is_cut_off);
}

/* ending is the task's line in the journal, which stands in for a result that never came. */
static void add_run(struct review *review, const char *id, const char *task, const json_t *ending,
		    bool is_retried)
{
	AUTO(run_close) struct run run = NO_RUN;
	struct reviewed_run of = { .run = *id ? arena_strdup(review->arena, id) : NULL,
				   .task = task ? arena_strdup(review->arena, task) : NULL,
				   .number = (size_t)json_get_int(ending, "number"),
				   .is_retried = is_retried };
	json_auto_t *stored = *id && run_open(review->store, id, &run) == 0
				      ? json_read_file(run.dir, RESULT_FILE)
				      : NULL;
	/* Until its task has ended, a judge may yet change the result. */
	bool is_judged = review->is_running && ending && !json_object_get(ending, "outcome");
	describe_ending(review, &of, stored && !is_judged ? stored : ending);
	if (run.dir >= 0)
		review_find(review, &of, &run, stored);
	usage_add(&review->usage, &of.usage);
	review->duration_ms += of.duration_ms;
	review->removed += *id && run.dir < 0;
	vec_push(review->arena, &review->runs, of);
	if (is_retried)
		return;
	review->ended += *of.outcome != '\0';
	review->running += !*of.outcome;
	review->empty += of.is_empty;
	review->failed += of.cause != CAUSE_NONE;
	review->causes[of.cause]++;
	count_score(review, &of);
}

const enum cause review_causes[CAUSE_COUNT - 1] = { CAUSE_ENVIRONMENT, CAUSE_MODEL, CAUSE_JUDGE,
						    CAUSE_WORK, CAUSE_OPERATOR };

/* What could pass for a result comes first, and what is known to be one last. */
static int rank_of(const struct reviewed_run *run)
{
	if (run->is_retried)
		return CAUSE_COUNT + 3;
	if (run->is_empty)
		return !run->has_dead_target;
	array_each(cause, review_causes)
		if (*cause == run->cause)
			return 2 + (int)(cause - review_causes);
	return CAUSE_COUNT + 1 + !run->findings;
}

static int compare_runs(const void *left, const void *right)
{
	const struct reviewed_run *one = left, *other = right;
	int order = rank_of(one) - rank_of(other);
	return order ? order : (one->number > other->number) - (one->number < other->number);
}

static void conclude(struct review *review, bool is_cut_short)
{
	vec_sort(&review->runs, compare_runs);
	review->is_ok = !is_cut_short && !review->findings.len && !review->failed && !review->empty;
	vec_each(finding, &review->findings)
		if (!text_equal(finding->kind, "unlisted-host") &&
		    !text_equal(finding->kind, "held-file") &&
		    !text_equal(finding->kind, FINDING_MONITOR_FAILURE))
			review->advice = ADVICE;
}

struct review review_of_run(struct arena *arena, const struct store *store, const struct run *run)
{
	json_auto_t *start = audit_first_event(run);
	struct review review = { arena, store, json_array(), run->id };
	add_run(&review, run->id,
		json_string_value(json_object_get(json_object_get(start, "batch"), "task")), NULL,
		false);
	conclude(&review, false);
	return review;
}

struct review review_of_batch(struct arena *arena, const struct store *store,
			      const struct batch_folder *batch)
{
	AUTO(follower_close) struct follower follower = NO_FOLLOWER;
	json_auto_t *latest = json_object(); /* each task's last line */
	struct review review = { arena, store, json_array(), batch->id,
				 .is_running = batch_owner(batch, &(pid_t){ 0 }) };
	size_t tasks = 0;
	for (json_t *line; (line = follower_next(&follower, batch->dir, BATCH_JOURNAL));
	     json_decref(line)) {
		struct journal_entry entry = journal_entry_of(arena, line);
		const json_t *earlier = json_object_get(latest, entry.task);
		const char *outcome = json_get_text(earlier, "outcome");
		if (entry.event == JOURNAL_BATCH_START) {
			tasks = entry.tasks;
			review.paused = NULL;
		} else if (entry.event == JOURNAL_PAUSE) {
			review.paused = arena_printf(arena, "%s: %s", json_get_text(line, "cause"),
						     json_get_text(line, "reason"));
		} else if (text_equal(json_get_text(line, "event"), "monitor.end")) {
			AUTO(run_close) struct run run = NO_RUN;
			/* Until it is removed, the run's own result has this. */
			if (run_open(store, json_get_text(line, "of"), &run) < 0)
				usage_add_json(&review.usage, json_object_get(line, "usage"));
		} else if (*entry.task) {
			if (*outcome && !text_equal(outcome, "refused"))
				add_run(&review, json_get_text(earlier, "run"), entry.task, earlier,
					true);
			json_object_set(latest, entry.task, line);
		}
	}
	json_each_member(task, line, latest)
		add_run(&review, json_get_text(line, "run"), task, line, false);
	review.unstarted = (json_int_t)(tasks - MIN(tasks, json_object_size(latest)));
	conclude(&review, !review.is_running && review.unstarted);
	return review;
}

void review_close(struct review *review)
{
	json_decref(review->values);
}
