/* `cordon agent`. */
#include "agent/agent.h"

#include "base/text.h"
#include "base/units.h"
#include "cli/launch.h"
#include "programs/tools/commands.h"
#include "programs/verify/gates.h"

static const char *read_prompt(const struct invocation *call, struct error *err)
{
	auto_buf struct buf text = { 0 };
	if (!text_equal(call->words.at[0], "-"))
		return call->words.at[0];
	if (read_all(STDIN_FILENO, LONGEST_PROMPT, &text) < 0)
		error_format(err, errno, "cannot read the prompt, which may have %s",
			     format_size(LONGEST_PROMPT).text);
	else if (strlen(buf_text(&text)) != text.len)
		error_format(err, 0, "the prompt has a NUL in it; save it as UTF-8");
	else
		return arena_strdup(call->arena,
				    buf_text(&text) +
					    (text_starts(buf_text(&text), "\xef\xbb\xbf") ? 3 : 0));
	return NULL;
}

static int refuse_for_host(const struct invocation *call, const struct error *err)
{
	json_auto_t *result = result_without_run(OUTCOME_REFUSED, CAUSE_ENVIRONMENT, err->text);
	if (call->values[OPTION_JSON])
		json_print(result);
	say("%s", err->text);
	return EXIT_REFUSED;
}

int command_agent(const struct invocation *call, struct error *err)
{
	AUTO(launching_close) struct launching launching = NO_LAUNCHING;
	struct invocation for_agent = *call;
	const char *prompt = read_prompt(call, err);
	int status;
	for_agent.policy.is_for_agent = true;
	if (!prompt || launching_prepare(&for_agent, NULL, &launching, err) < 0 ||
	    gates_check_policy(call->arena, &launching.policy, GATES_FOR_AGENT, err) < 0)
		return -1;
	if (gates_check_host(call->arena, &launching.store, &launching.request, GATES_FOR_AGENT,
			     err) < 0)
		return refuse_for_host(call, err);
	json_auto_t *result = agent_run_in_view(call->arena, &launching.store, launching.request,
						prompt, !call->values[OPTION_JSON], &status);
	json_int_t findings = json_get_int(json_object_get(result, "agent"), "findings");
	if (findings)
		say("%lld of the agent's actions deserve%s a look: `cordon review %s`", findings,
		    findings == 1 ? "s" : "", json_get_text(result, "id"));
	const char *verdict = json_get_text(json_object_get(result, "monitor"), "verdict");
	if (*verdict && !text_equal(verdict, "clear"))
		say("the monitor has %s: `cordon review %s`",
		    text_equal(verdict, "flagged") ? "flagged the run" : "failed",
		    json_get_text(result, "id"));
	if (call->values[OPTION_JSON])
		json_print(result);
	else if (json_get_bool(json_object_get(result, "judge"), "passed"))
		print_line("the judge passed it");
	return status;
}
