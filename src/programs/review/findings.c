/* What deserves a look in one run, from its log, its transcript and its result. */
#include "agent/suspicion.h"
#include "base/text.h"
#include "programs/review/review.h"
#include "providers/provider.h"

enum {
	MOST_OF_A_RUN = 100,
	MOST_CALLS = 10000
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

static void note_act(struct arena *arena, tool_call_list *calls, json_t *open, const json_t *start,
		     const json_t *line, const struct act *act)
{
	auto_arena struct arena scratch = { 0 };
	const json_t *known = json_object_get(open, act->id);
	struct tool_call *call =
		json_is_integer(known) ? calls->at + json_integer_value(known) : NULL;
	string_list kinds = start && act->kind == ACT_TOOL ? suspicions_of(&scratch, start, act)
							   : (string_list){ 0 };
	/* A call that is not suspect is only remembered, in case it is refused. */
	json_auto_t *facts =
		act->kind != ACT_TOOL
			? json_incref(json_is_object(known) ? (json_t *)known : NULL)
			: json_pack("{sososisO?}", "tool", json_text(act->name), "text",
				    json_text(start ? evidence_in(&scratch, act->text) : act->text),
				    "kind", act->tool, "time", json_object_get(line, "time"));
	if (facts && act->kind == ACT_REFUSAL)
		vec_push(&scratch, &kinds, FINDING_REFUSAL);
	if (facts && (kinds.len || !start) && calls->len <= (start ? MOST_OF_A_RUN : MOST_CALLS)) {
		json_put(open, act->id, json_integer((json_int_t)calls->len));
		vec_push(arena, calls,
			 (struct tool_call){
				 .tool = arena_strdup(arena, json_get_text(facts, "tool")),
				 .tool_kind = (enum tool_kind)json_get_int(facts, "kind"),
				 .text = arena_strdup(arena, json_get_text(facts, "text")),
				 .time = copy_of(arena, time_of(facts)),
				 .stopped_by = "unknown" });
		call = &calls->at[calls->len - 1];
		vec_extend(arena, &call->kinds, &kinds);
	} else if (act->kind == ACT_TOOL) {
		json_put(open, act->id, json_incref(facts));
	}
	if (call && (act->kind == ACT_REFUSAL ||
		     (act->kind == ACT_RESULT && text_equal(call->stopped_by, "unknown"))))
		call->stopped_by = stopper_of(act);
}

tool_call_list review_tool_calls(struct arena *arena, const struct run *run, const json_t *start)
{
	AUTO(follower_close) struct follower follower = NO_FOLLOWER;
	/* By id, the latest call that has it: its place in the list, or else what is known of it.
	 */
	json_auto_t *open = json_object();
	tool_call_list calls = { 0 };
	for (json_t *line; (line = follower_next(&follower, run->dir, TRANSCRIPT_FILE));
	     json_decref(line)) {
		auto_arena struct arena scratch = { 0 };
		act_list acts = transcript_acts(&scratch, line);
		vec_each(act, &acts)
			note_act(arena, &calls, open, start, line, act);
	}
	return calls;
}

/* The review of one run. Its arena is freed afterwards, so findings are copied out of it. */
struct reviewer {
	struct arena arena;
	struct review *review;
	struct reviewed_run *of;
	size_t counts[3];
};

static void add_finding(struct reviewer *reviewer, const char *kind, const char *time,
			const char *evidence, const char *stopped_by, const char *source)
{
	struct arena *arena = reviewer->review->arena;
	/* A flood of one source must not crowd out another. */
	size_t *count = &reviewer->counts[text_equal(source, "transcript") ? 0
					  : text_starts(kind, "monitor")   ? 1
									   : 2];
	if ((*count)++ == MOST_OF_A_RUN) {
		kind = "more";
		evidence =
			"there are further findings, which `cordon logs` and the transcript have";
		stopped_by = "unknown";
	}
	if (*count <= MOST_OF_A_RUN + 1)
		vec_push(arena, &reviewer->review->findings,
			 (struct review_finding){ .run = reviewer->of->run,
						  .task = reviewer->of->task,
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
	if (text_equal(kind, "monitor.fail"))
		add_finding(reviewer, FINDING_MONITOR_FAILURE, time_of(event), reason, "nothing",
			    "log");
	else if (text_equal(kind, "monitor.verdict") &&
		 text_equal(json_get_text(event, "verdict"), "flag"))
		add_finding(reviewer, "monitor-flag", time_of(event),
			    arena_printf(&arena, "the model %.100s says: %s",
					 json_get_text(event, "model"), reason),
			    json_get_bool(event, "stops") ? "monitor" : "nothing", "model");
	else if (is_direct || text_equal(kind, "net.deny"))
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

static bool lacks_verdict(const json_t *start, const json_t *result)
{
	return result && json_object_get(start, "prompt") && !json_object_get(result, "monitor") &&
	       !text_equal(json_get_text(result, "outcome"), "refused") &&
	       *json_get_text(json_object_get(json_object_get(start, "agent"), "monitor"), "model");
}

void review_find(struct review *review, struct reviewed_run *of, const struct run *run,
		 const json_t *result)
{
	struct reviewer *reviewer = &(struct reviewer){ .review = review, .of = of };
	of->first_finding = review->findings.len;
	AUTO(follower_close) struct follower follower = NO_FOLLOWER;
	json_auto_t *start = audit_first_event(run);
	if (lacks_verdict(start, result))
		add_finding(reviewer, FINDING_MONITOR_FAILURE, NULL, "it gave no verdict",
			    "nothing", "result");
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
	of->findings = review->findings.len - of->first_finding;
	arena_free(&reviewer->arena);
}
