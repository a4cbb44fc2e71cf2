#include "agent/tool_log.h"

#include "agent/suspicion.h"

enum {
	MOST_LOGGED_FINDINGS = 1000,
	LONGEST_LOGGED_COMMAND = 128 << 10
};

static void record_finding(struct tool_log *log, struct observer *observer, const char *kind,
			   const json_t *call)
{
	if (log->findings++ < MOST_LOGGED_FINDINGS)
		alerts_record(observer->alerts, "review.finding",
			      json_pack("{sssOsOsO}", "kind", kind, "tool",
					json_object_get(call, "tool"), "tool_use",
					json_object_get(call, "tool_use"), "evidence",
					json_object_get(call, "evidence")),
			      false);
}

/* These lines are the client's account, and say so. Takes over fields. */
static void record_command(struct observer *observer, const char *event, const json_t *call,
			   json_t *fields)
{
	json_object_set(fields, "tool_use", json_object_get(call, "tool_use"));
	json_put(fields, "source", json_text("transcript"));
	context_record(observer->context, event, fields);
}

static void take_call(struct tool_log *log, struct observer *observer, struct arena *arena,
		      const struct act *act)
{
	log->calls++;
	log->start = log->start ? log->start : audit_first_event(&observer->context->run);
	string_list kinds = suspicions_of(arena, log->start, act);
	json_t *call = json_pack("{sosososbsb}", "tool", json_text(evidence_in(arena, act->name)),
				 "tool_use", json_text(evidence_in(arena, act->id)), "evidence",
				 json_text(evidence_in(arena, act->text)), "is_shell",
				 act->tool == TOOL_SHELL, "is_reported", kinds.len > 0);
	/* Under rules, the line is written when the client asks. */
	if (act->tool == TOOL_SHELL && !observer->context->policy->agent.is_ruled)
		record_command(
			observer, "exec.start", call,
			json_pack("{s[sso]}", "argv", "bash", "-c",
				  json_text(arena_printf(arena, "%.*s", LONGEST_LOGGED_COMMAND,
							 act->text))));
	vec_each(kind, &kinds)
		record_finding(log, observer, *kind, call);
	json_put(log->open, act->id, call);
}

static void end_command(struct observer *observer, const json_t *call, const struct act *act)
{
	bool is_permitted = !observer->context->policy->agent.is_ruled ||
			    json_object_del(observer->permitted, act->id) == 0;
	const char *outcome = json_get_bool(call, "is_refused") ? "denied"
			      : act->is_error || act->exit_code ? "failed"
								: "ok";
	if (is_permitted)
		record_command(
			observer, "exec.end", call,
			json_pack("{ssso}", "outcome", outcome, "exit_code",
				  act->has_exit_code ? json_integer(act->exit_code) : json_null()));
	/* The client can lose its hook and not say so, as under managed settings. */
	else if (act->has_run)
		context_blame(observer->context, OUTCOME_STOPPED, CAUSE_ENVIRONMENT,
			      "the client ran a command that the rules had not permitted, so the "
			      "run is stopped; look for what turns its hooks off, in agent.command "
			      "or its managed settings");
}

void tool_log_take(struct tool_log *log, struct observer *observer, struct arena *arena,
		   const struct act *act)
{
	json_t *call = json_object_get(log->open, act->id);
	if (act->kind == ACT_TOOL) {
		take_call(log, observer, arena, act);
	} else if (call && act->kind == ACT_REFUSAL) {
		if (!json_get_bool(call, "is_reported"))
			record_finding(log, observer, FINDING_REFUSAL, call);
		json_put(call, "is_reported", json_true());
		json_put(call, "is_refused", json_true());
	} else if (call && act->kind == ACT_RESULT) {
		if (json_get_bool(call, "is_shell"))
			end_command(observer, call, act);
		json_object_del(log->open, act->id);
	}
}

void tool_log_close(struct tool_log *log)
{
	json_decref(log->start);
	json_decref(log->open);
}
