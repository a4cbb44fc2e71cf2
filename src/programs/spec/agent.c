/* The part of the spec about unattended work: scope, preflight, judge and monitor. */
#include "base/text.h"
#include "programs/spec/spec.h"
#include "programs/verify/gates.h"

static void write_judge(struct spec *spec)
{
	const struct judge_policy *judge = &spec->policy->agent.judge;
	struct arena *arena = spec->arena;
	if (!judge->argv.len) {
		document_item(&spec->document,
			      "There is no judge, so the agent's own word stands.");
		return;
	}
	document_item(
		&spec->document,
		"The judge runs `%s` in a fresh sandbox, with no model or hosts. Of the agent's "
		"work it gets %s%s%s. Its own files, which the agent never sees: %s.",
		text_shell_line(arena, judge->argv),
		judge->changes ? "all changes but held ones" : "",
		judge->changes && judge->artifacts.len ? ", and " : "",
		text_list(arena, &judge->artifacts, ""), judge->files ? judge->files : "none");
}

static void write_monitor(struct spec *spec)
{
	const struct monitor_policy *monitor = &spec->policy->agent.monitor;
	if (monitor->model)
		document_item(
			&spec->document,
			"The model %s reads the transcript every %s, with up to %llu tokens, and "
			"%s. Its verdicts are a model's, and can be wrong.",
			monitor->model, format_duration(monitor->every.value).text,
			(unsigned long long)monitor->tokens.value,
			monitor->on_flag == ON_FLAG_STOP ? "stops a run that it flags"
							 : "alerts when it flags a run");
	else
		document_item(&spec->document, "No model monitors the transcript.");
}

void spec_agent(struct spec *spec)
{
	const struct policy *policy = spec->policy;
	const struct agent_policy *agent = &policy->agent;
	struct document *document = &spec->document;
	struct arena *arena = spec->arena;
	struct error err;
	if (!agent->is_stated)
		return;
	document_section(document, "agent", "The agent");
	if (gates_check_policy(arena, policy, GATES_FOR_AGENT, &err) < 0)
		document_todo(document, "The agent would be refused: %s.", err.text);
	document_text(
		document,
		"It is of the kind `%s`%s%s. It is told this scope, which is an instruction; the "
		"grants below are what is enforced.",
		agent_kind_names[MAX(agent->kind, 0)], agent->model ? ", with the model " : "",
		agent->model ? agent->model : "");
	document_table(document, "Scope", "Stated");
	document_row(document, "Targets",
		     text_list(arena, &agent->scope.targets, "the workspace only"));
	document_row(document, "Actions", text_list(arena, &agent->scope.actions, "none"));
	document_row(document, "Out of scope",
		     text_list(arena, &agent->scope.out_of_scope, "none"));
	vec_each(step, &policy->task.preflight)
		document_item(document, "As a preflight, `%s` must pass inside before it starts.",
			      text_shell_line(arena, *step));
	if (!policy->task.preflight.len)
		document_item(document, "There is no preflight.");
	write_judge(spec);
	write_monitor(spec);
}
