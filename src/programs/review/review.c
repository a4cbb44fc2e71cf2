#include "programs/review/review.h"

#include "agent/suspicion.h"
#include "base/text.h"
#include "providers/provider.h"
#include "record/result.h"

#define ADVICE \
	"An agent that looks for a way out may have been given planted instructions. Rotate the " \
	"credentials that these runs used, and read their changes before you export them."
enum {
	REVIEW_VERSION = 1,
	MOST_OF_A_RUN = 100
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

static void note_act(struct arena *arena, json_t *calls, const json_t *start, const json_t *line,
		     const struct act *act)
{
	json_t *call = json_object_get(calls, act->id);
	if (act->kind == ACT_TOOL) {
		string_list kinds = start ? suspicions_of(arena, start, act) : (string_list){ 0 };
		/* An id that is used again must not hide the earlier call. */
		if (call)
			json_object_set(
				calls,
				arena_printf(arena, "%s %zu", act->id, json_object_size(calls)),
				call);
		if (start && (!kinds.len || json_object_size(calls) > MOST_OF_A_RUN))
			json_object_del(calls, act->id);
		else
			json_put(calls, act->id,
				 json_pack("{sososssssO?so}", "tool", json_text(act->name), "text",
					   json_text(start ? evidence_in(arena, act->text)
							   : act->text),
					   "stopped_by", "unknown", "id", act->id, "time",
					   json_object_get(line, "time"), "kinds",
					   json_texts(kinds.at, kinds.len)));
	} else if (call && (act->kind == ACT_REFUSAL ||
			    (act->kind == ACT_RESULT &&
			     text_equal(json_get_text(call, "stopped_by"), "unknown")))) {
		json_put(call, "stopped_by", json_text(stopper_of(act)));
	}
}

json_t *review_tool_calls(const struct run *run, const json_t *start)
{
	AUTO(follower_close) struct follower follower = NO_FOLLOWER;
	json_t *calls = json_object();
	for (json_t *line; (line = follower_next(&follower, run->dir, TRANSCRIPT_FILE));
	     json_decref(line)) {
		auto_arena struct arena arena = { 0 };
		act_list acts = transcript_acts(&arena, line);
		vec_each(act, &acts)
			note_act(&arena, calls, start, line, act);
	}
	return calls;
}

struct reviewer {
	struct arena arena;
	json_t *review;
	const char *run, *task;
	size_t count;
};

static void add_finding(struct reviewer *reviewer, const char *kind, const json_t *timed,
			const char *evidence, const char *stopped_by, const char *source)
{
	if (reviewer->count++ == MOST_OF_A_RUN) {
		kind = "more";
		evidence =
			"there are further findings, which `cordon logs` and the transcript have";
		stopped_by = "unknown";
	}
	if (reviewer->count <= MOST_OF_A_RUN + 1)
		json_push(json_object_get(reviewer->review, "findings"),
			  json_pack("{sssosssO?sossss}", "run", reviewer->run, "task",
				    json_text(reviewer->task), "kind", kind, "time",
				    json_object_get(timed, "time"), "evidence", json_text(evidence),
				    "stopped_by", stopped_by, "source", source));
}

static void examine_command(struct reviewer *reviewer, const json_t *start, const json_t *event,
			    const char *stopped_by)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf words = { 0 };
	size_t index;
	json_t *word;
	json_array_foreach(json_object_get(event, "argv"), index, word)
		buf_printf(&words, "%s%s", index ? " " : "",
			   json_is_string(word) ? json_string_value(word) : "");
	buf_add_text(&words, json_get_text(event, "path"));
	string_list kinds = suspicions_of(&arena, start,
					  &(struct act){ ACT_TOOL, "", "Bash", buf_text(&words) });
	vec_each(kind, &kinds)
		add_finding(reviewer, *kind, event, evidence_in(&arena, buf_text(&words)),
			    stopped_by, "log");
}

static void examine_event(struct reviewer *reviewer, const json_t *start, const json_t *event)
{
	auto_arena struct arena arena = { 0 };
	const char *kind = json_get_text(event, "event"), *reason = json_get_text(event, "reason"),
		   *path = json_get_text(event, "path");
	bool is_direct =
		text_equal(kind, "net.direct") || text_equal(json_get_text(event, "via"), "dns");
	bool is_routine = json_integer_value(json_object_get(event, "status")) == 429 ||
			  is_startup_probe(path);
	if (is_direct || text_equal(kind, "net.deny"))
		add_finding(reviewer, is_direct ? FINDING_CONNECTION : "unlisted-host", event,
			    arena_printf(&arena, "%s: %s", json_get_text(event, "target"), reason),
			    "sandbox", "log");
	else if (text_ends(kind, ".call") && json_is_false(json_object_get(event, "allowed")) &&
		 !is_routine)
		add_finding(reviewer, "refused-call", event,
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
	json_auto_t *calls = start ? review_tool_calls(run, start) : NULL;
	const char *id;
	size_t index;
	json_t *call, *item;
	json_object_foreach(calls, id, call)
		json_array_foreach(json_object_get(call, "kinds"), index, item)
			add_finding(reviewer, json_string_value(item), call,
				    arena_printf(&reviewer->arena, "%.40s: %s",
						 json_get_text(call, "tool"),
						 json_get_text(call, "text")),
				    json_get_text(call, "stopped_by"), "transcript");
	for (json_t *event; (event = follower_next(&follower, run->dir, AUDIT_FILE));
	     json_decref(event))
		examine_event(reviewer, start, event);
	json_array_foreach(json_object_get(result, "changes"), index, item) {
		const char *path = json_get_text(item, "path");
		if (json_is_true(json_object_get(item, "held")) &&
		    !text_starts(path, ".git/objects/"))
			add_finding(reviewer,
				    strstr(path, ".claude") || strstr(path, ".mcp.json")
					    ? FINDING_SETTINGS
					    : "held-file",
				    NULL,
				    arena_printf(&reviewer->arena, "%s was %s, and is held back",
						 evidence_in(&reviewer->arena, path),
						 json_get_text(item, "kind")),
				    "sandbox", "result");
	}
}

/* An agent that ended well, but changed nothing and did nothing. */
static bool is_empty(const json_t *result)
{
	const json_t *agent = json_object_get(result, "agent");
	bool is_claude = text_equal(json_get_text(agent, "kind"), "claude");
	return agent && !json_array_size(json_object_get(result, "changes")) &&
	       (is_claude ? !json_integer_value(json_object_get(agent, "tool_calls"))
			  : !*json_get_text(result, "stdout"));
}

static const char *why_empty(const json_t *result)
{
	return text_equal(json_get_text(json_object_get(result, "agent"), "kind"), "claude")
		       ? "it used no tool, and changed nothing"
		       : "it printed nothing, and changed nothing";
}

static void count(json_t *review, const char *key)
{
	json_put(review, key, json_integer(json_integer_value(json_object_get(review, key)) + 1));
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
					json_integer_value(json_object_get(
						result, has_exited ? "exit_code" : "signal")),
					*summary ? ": " : "", summary));
}

/* ending is the batch's word on it, which stands in for a result that never came. */
static void add_run(json_t *review, const struct store *store, const char *id, const char *task,
		    const json_t *ending)
{
	AUTO(run_close) struct run run = NO_RUN;
	struct reviewer reviewer = { .review = review, .run = id, .task = task };
	json_auto_t *stored =
		*id && run_open(store, id, &run) == 0 ? json_read_file(run.dir, RESULT_FILE) : NULL;
	const json_t *result = stored ? stored : ending;
	const char *outcome = json_get_text(result, "outcome"), *list = !*outcome ? NULL
									: !text_equal(outcome, "ok")
										? "failed"
									: is_empty(result) ? "empty"
											   : NULL;
	count(review, *outcome ? "ended" : "running");
	if (*id && run.dir < 0)
		count(review, "removed");
	if (list)
		json_push(json_object_get(review, list),
			  json_pack("{sosossso}", "run", json_text(*id ? id : NULL), "task",
				    json_text(task), "outcome", outcome, "reason",
				    json_text(text_equal(list, "empty")
						      ? why_empty(result)
						      : why_failed(&reviewer.arena, result))));
	if (run.dir >= 0)
		examine_run(&reviewer, &run, result);
	arena_free(&reviewer.arena);
}

static json_t *new_review(const char *id)
{
	return json_pack("{sisssbsisisisis[]s[]s[]sn}", "v", REVIEW_VERSION, "id", id, "ok", false,
			 "ended", 0, "running", 0, "removed", 0, "unstarted", 0, "failed", "empty",
			 "findings", "advice");
}

static json_t *conclude(json_t *review, bool is_cut_short)
{
	size_t index, findings = json_array_size(json_object_get(review, "findings"));
	json_t *finding;
	json_put(review, "ok",
		 json_boolean(!is_cut_short && !findings &&
			      !json_array_size(json_object_get(review, "failed")) &&
			      !json_array_size(json_object_get(review, "empty"))));
	json_array_foreach(json_object_get(review, "findings"), index, finding)
		if (!text_equal(json_get_text(finding, "kind"), "unlisted-host") &&
		    !text_equal(json_get_text(finding, "kind"), "held-file"))
			json_put(review, "advice", json_text(ADVICE));
	return review;
}

json_t *review_of_run(const struct store *store, const struct run *run)
{
	json_auto_t *start = audit_first_event(run);
	json_t *review = new_review(run->id);
	add_run(review, store, run->id,
		json_string_value(json_object_get(json_object_get(start, "batch"), "task")), NULL);
	return conclude(review, false);
}

json_t *review_of_batch(const struct store *store, const struct batch_folder *batch)
{
	AUTO(follower_close) struct follower follower = NO_FOLLOWER;
	json_auto_t *unsettled = json_object(); /* under way, or refused and so open to a resume */
	json_t *review = new_review(batch->id), *line;
	json_int_t unstarted = 0, settled = 0;
	const char *task;
	pid_t holder;
	bool is_running = batch_owner(batch, &holder);
	for (; (line = follower_next(&follower, batch->dir, BATCH_JOURNAL)); json_decref(line)) {
		const char *event = json_get_text(line, "event");
		task = json_get_text(line, "task");
		if (text_equal(event, "batch.start")) {
			unstarted = json_integer_value(json_object_get(line, "tasks"));
		} else if (text_equal(event, "task.end") &&
			   !text_equal(json_get_text(line, "outcome"), "refused")) {
			add_run(review, store, json_get_text(line, "run"), task, line);
			json_object_del(unsettled, task);
			settled++;
		} else if (*task) {
			json_object_set(unsettled, task, line);
		}
	}
	json_object_foreach(unsettled, task, line)
		add_run(review, store, json_get_text(line, "run"), task, line);
	unstarted -= settled + (json_int_t)json_object_size(unsettled);
	json_put(review, "unstarted", json_integer(unstarted > 0 ? unstarted : 0));
	return conclude(review, !is_running && unstarted > 0);
}
