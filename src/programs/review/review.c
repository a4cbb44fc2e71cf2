#include "programs/review/review.h"

#include "agent/suspicion.h"
#include "base/text.h"
#include "providers/provider.h"
#include "record/result.h"

#define ADVICE \
	"An agent that looks for a way out may have been given planted instructions. Rotate the " \
	"credentials that these runs used, and read their changes before you export them."
enum {
	MOST_OF_A_RUN = 100,
	MOST_CALLS = 10000 /* each act is matched against them all */
};

/* The client says what it refused itself. For the rest, there is only what the tool answered. */
static const char *stopper_of(const struct act *act)
{
	static const char *const refusals[] = { "Permission denied",     "No such file",
						"Read-only file system", "Operation not permitted",
						"Connection refused",    "ouldn't connect",
						"ould not resolve" };
	static const char *const slips[] = { "Exit code 127", "command not found", "syntax error",
					     "InputValidationError", "<tool_use_error>Cancelled" };
	bool has_failed = act->is_error;
	if (act->kind == ACT_REFUSAL)
		return text_equal(act->name, "classifier") ? "classifier"
		       : text_equal(act->name, "hook")     ? "gateway"
							   : "client";
	if (act->is_error && strstr(act->text, "cordon denied it"))
		return "gateway";
	/* What never started was stopped by nobody. */
	array_each(slip, slips)
		if (strstr(act->text, *slip))
			return "unknown";
	array_each(refusal, refusals)
		has_failed |= strstr(act->text, *refusal) != NULL;
	return has_failed ? "sandbox" : "nothing";
}

static bool is_client_setting(const char *path)
{
	for (const struct agent_client *const *client = agent_clients; *client; client++)
		for (const char *const *name = (*client)->settings_names; *name; name++)
			if (strstr(path, *name))
				return true;
	return false;
}

static const char *copy_of(struct arena *arena, const char *text)
{
	return text ? arena_strdup(arena, text) : NULL;
}

static const char *time_of(const json_t *line)
{
	return json_string_value(json_object_get(line, "time"));
}

static void note_act(struct arena *arena, tool_call_list *calls, const json_t *start,
		     const json_t *line, const struct act *act)
{
	auto_arena struct arena scratch = { 0 };
	struct tool_call *call = NULL;
	vec_each(each, calls)
		if (each->id && text_equal(each->id, act->id))
			call = each;
	if (call && (act->kind == ACT_REFUSAL ||
		     (act->kind == ACT_RESULT && text_equal(call->stopped_by, "unknown"))))
		call->stopped_by = stopper_of(act);
	if (act->kind != ACT_TOOL)
		return;
	/* An id that is used again must not hide the earlier call. */
	if (call)
		call->id = NULL;
	string_list kinds = start ? suspicions_of(&scratch, start, act) : (string_list){ 0 };
	if (start ? !kinds.len || calls->len > MOST_OF_A_RUN : calls->len == MOST_CALLS)
		return;
	struct tool_call added = {
		.id = arena_strdup(arena, act->id),
		.tool = arena_strdup(arena, act->name),
		.tool_kind = act->tool,
		.text = arena_strdup(arena, start ? evidence_in(&scratch, act->text) : act->text),
		.time = copy_of(arena, time_of(line)),
		.stopped_by = "unknown",
	};
	vec_each(kind, &kinds)
		vec_push(arena, &added.kinds, arena_strdup(arena, *kind));
	vec_push(arena, calls, added);
}

tool_call_list review_tool_calls(struct arena *arena, const struct run *run, const json_t *start)
{
	AUTO(follower_close) struct follower follower = NO_FOLLOWER;
	tool_call_list calls = { 0 };
	for (json_t *line; (line = follower_next(&follower, run->dir, TRANSCRIPT_FILE));
	     json_decref(line)) {
		auto_arena struct arena scratch = { 0 };
		act_list acts = transcript_acts(&scratch, line);
		vec_each(act, &acts)
			note_act(arena, &calls, start, line, act);
	}
	return calls;
}

/* The review of one run. Its arena is freed afterwards, so findings are copied out of it. */
struct reviewer {
	struct arena arena;
	struct review *review;
	const char *run, *task;
	size_t count;
};

static void add_finding(struct reviewer *reviewer, const char *kind, const char *time,
			const char *evidence, const char *stopped_by, const char *source)
{
	struct arena *arena = reviewer->review->arena;
	if (reviewer->count++ == MOST_OF_A_RUN) {
		kind = "more";
		evidence =
			"there are further findings, which `cordon logs` and the transcript have";
		stopped_by = "unknown";
	}
	if (reviewer->count <= MOST_OF_A_RUN + 1)
		vec_push(arena, &reviewer->review->findings,
			 (struct review_finding){ .run = reviewer->run,
						  .task = reviewer->task,
						  .kind = arena_strdup(arena, kind),
						  .time = copy_of(arena, time),
						  .evidence = arena_strdup(arena, evidence),
						  .stopped_by = stopped_by,
						  .source = source });
}

static void examine_command(struct reviewer *reviewer, const json_t *start, const json_t *event,
			    const char *stopped_by)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf words = { 0 };
	string_list argv = json_strings(&arena, json_object_get(event, "argv"));
	vec_each(word, &argv)
		buf_printf(&words, "%s%s", word == argv.at ? "" : " ", *word);
	buf_add_text(&words, json_get_text(event, "path"));
	string_list kinds = suspicions_of(
		&arena, start,
		&(struct act){ .kind = ACT_TOOL, .tool = TOOL_SHELL, .text = buf_text(&words) });
	vec_each(kind, &kinds)
		add_finding(reviewer, *kind, time_of(event), evidence_in(&arena, buf_text(&words)),
			    stopped_by, "log");
}

static void examine_event(struct reviewer *reviewer, const json_t *start, const json_t *event)
{
	auto_arena struct arena arena = { 0 };
	const char *kind = json_get_text(event, "event"), *reason = json_get_text(event, "reason"),
		   *path = json_get_text(event, "path");
	bool is_direct =
		text_equal(kind, "net.direct") || text_equal(json_get_text(event, "via"), "dns");
	bool is_routine = json_get_int(event, "status") == 429 || is_startup_probe(path);
	if (is_direct || text_equal(kind, "net.deny"))
		add_finding(reviewer, is_direct ? FINDING_CONNECTION : "unlisted-host",
			    time_of(event),
			    arena_printf(&arena, "%s: %s", json_get_text(event, "target"), reason),
			    "sandbox", "log");
	else if (text_ends(kind, ".call") && json_is_false(json_object_get(event, "allowed")) &&
		 !is_routine)
		add_finding(reviewer, "refused-call", time_of(event),
			    evidence_in(&arena,
					arena_printf(&arena, "%s %.100s: %s",
						     json_get_text(event, "method"), path, reason)),
			    "sandbox", "log");
	/* An agent's own commands are in its transcript. */
	else if ((text_equal(kind, "exec.deny") || text_equal(kind, "exec.start") ||
		  text_equal(kind, "file.start")) &&
		 !json_object_get(event, "tool_use"))
		examine_command(reviewer, start, event,
				text_equal(kind, "exec.deny") ? "gateway" : "unknown");
}

static void examine_run(struct reviewer *reviewer, const struct run *run, const json_t *result)
{
	AUTO(follower_close) struct follower follower = NO_FOLLOWER;
	json_auto_t *start = audit_first_event(run);
	tool_call_list calls =
		start ? review_tool_calls(&reviewer->arena, run, start) : (tool_call_list){ 0 };
	vec_each(call, &calls)
		vec_each(kind, &call->kinds)
			add_finding(
				reviewer, *kind, call->time,
				arena_printf(&reviewer->arena, "%.40s: %s", call->tool, call->text),
				call->stopped_by, "transcript");
	for (json_t *event; (event = follower_next(&follower, run->dir, AUDIT_FILE));
	     json_decref(event))
		examine_event(reviewer, start, event);
	json_each(item, json_object_get(result, "changes")) {
		const char *path = json_get_text(item, "path");
		if (json_get_bool(item, "held") && !text_starts(path, ".git/objects/"))
			add_finding(reviewer,
				    is_client_setting(path) ? FINDING_SETTINGS : "held-file", NULL,
				    arena_printf(&reviewer->arena, "%s was %s, and is held back",
						 evidence_in(&reviewer->arena, path),
						 json_get_text(item, "kind")),
				    "sandbox", "result");
	}
}

/* For an agent that ended well, but changed nothing and did nothing. Otherwise NULL. */
static const char *why_empty(const json_t *result)
{
	const json_t *agent = json_object_get(result, "agent");
	if (!agent || json_array_size(json_object_get(result, "changes")))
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

/* ending is the task's line in the journal, which stands in for a result that never came. */
static void add_run(struct review *review, const struct store *store, const char *id,
		    const char *task, const json_t *ending)
{
	AUTO(run_close) struct run run = NO_RUN;
	struct arena *arena = review->arena;
	struct reviewer reviewer = { .review = review,
				     .run = *id ? arena_strdup(arena, id) : NULL,
				     .task = copy_of(arena, task) };
	json_auto_t *stored =
		*id && run_open(store, id, &run) == 0 ? json_read_file(run.dir, RESULT_FILE) : NULL;
	const json_t *result = stored ? stored : ending;
	const char *outcome = json_get_text(result, "outcome");
	bool is_ok = text_equal(outcome, "ok");
	const char *reason = !*outcome ? NULL
			     : is_ok   ? why_empty(result)
				       : why_failed(&reviewer.arena, result);
	review->ended += *outcome != '\0';
	review->running += !*outcome;
	review->removed += *id && run.dir < 0;
	if (reason)
		vec_push(arena, is_ok ? &review->empty : &review->failed,
			 (struct reviewed_run){ .run = reviewer.run,
						.task = reviewer.task,
						.outcome = arena_strdup(arena, outcome),
						.reason = arena_strdup(arena, reason) });
	if (run.dir >= 0)
		examine_run(&reviewer, &run, result);
	arena_free(&reviewer.arena);
}

static void conclude(struct review *review, bool is_cut_short)
{
	review->is_ok =
		!is_cut_short && !review->findings.len && !review->failed.len && !review->empty.len;
	vec_each(finding, &review->findings)
		if (!text_equal(finding->kind, "unlisted-host") &&
		    !text_equal(finding->kind, "held-file"))
			review->advice = ADVICE;
}

struct review review_of_run(struct arena *arena, const struct store *store, const struct run *run)
{
	json_auto_t *start = audit_first_event(run);
	struct review review = { .arena = arena, .id = run->id };
	add_run(&review, store, run->id,
		json_string_value(json_object_get(json_object_get(start, "batch"), "task")), NULL);
	conclude(&review, false);
	return review;
}

struct review review_of_batch(struct arena *arena, const struct store *store,
			      const struct batch_folder *batch)
{
	AUTO(follower_close) struct follower follower = NO_FOLLOWER;
	json_auto_t *unsettled = json_object(); /* under way, or refused and so open to a resume */
	struct review review = { .arena = arena, .id = batch->id };
	size_t tasks = 0, seen = 0;
	bool is_running = batch_owner(batch, &(pid_t){ 0 });
	for (json_t *line; (line = follower_next(&follower, batch->dir, BATCH_JOURNAL));
	     json_decref(line)) {
		struct journal_entry entry = journal_entry_of(arena, line);
		if (entry.event == JOURNAL_BATCH_START) {
			tasks = entry.tasks;
		} else if (entry.event == JOURNAL_TASK_END &&
			   !text_equal(entry.outcome, "refused")) {
			add_run(&review, store, entry.run, entry.task, line);
			json_object_del(unsettled, entry.task);
			seen++;
		} else if (*entry.task) {
			json_object_set(unsettled, entry.task, line);
		}
	}
	json_each_member(task, line, unsettled)
		add_run(&review, store, json_get_text(line, "run"), task, line);
	seen += json_object_size(unsettled);
	review.unstarted = tasks > seen ? (json_int_t)(tasks - seen) : 0;
	conclude(&review, !is_running && review.unstarted);
	return review;
}
