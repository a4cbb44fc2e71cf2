#include "agent/agent.h"

#include "agent/judge.h"
#include "agent/transcript_writer.h"
#include "base/text.h"
#include "base/units.h"
#include "client/supervisor.h"
#include "workspace/missing.h"

static string_list argv_for(struct arena *arena, const struct policy *policy, const char *prompt)
{
	const struct agent_client *client = agent_client_of(policy);
	string_list argv = { 0 };
	vec_extend(arena, &argv, &policy->agent.command);
	if (!client) {
		vec_push(arena, &argv, prompt);
		return argv;
	}
	if (!argv.len)
		vec_push(arena, &argv,
			 policy->client.program ? policy->client.program : client->name);
	client->add_arguments(arena, policy, prompt, &argv);
	return argv;
}

/* Adds the variables that the client must have, and takes their names out of the policy's. */
static void settle_client(struct arena *arena, const struct agent_client *client,
			  struct policy *policy, string_list *variables)
{
	struct client_start start = { .needs = &policy->client };
	variable_list kept = { 0 };
	if (!policy->agent.command.len && !policy->image.digest)
		policy->client.program = find_on_host(arena, client->name);
	client->settle(arena, policy, false, &start);
	list_add_all(arena, &start.variables, client->variables);
	vec_extend(arena, variables, &start.variables);
	vec_each(variable, &policy->env) {
		const char *name = arena_printf(arena, "%s=", variable->name);
		if (!vec_any(entry, &start.variables, text_starts(*entry, name)))
			vec_push(arena, &kept, *variable);
	}
	policy->env = kept;
}

static int prepare_judge(struct arena *arena, const struct store *store,
			 const struct run_spec *request, struct policy *policy, struct error *err)
{
	if (!policy->agent.judge.argv.len)
		return 0;
	if (request->disposal != DISPOSAL_KEEP)
		return fail(
			err,
			"agent.judge needs both the original inputs and the agent's files, so "
			"--export and --discard cannot be used; `cordon export` works afterwards");
	return judge_prepare(arena, store, policy, err);
}

static json_t *refusal(struct arena *arena, const struct run_spec *request, enum cause cause,
		       const char *reason)
{
	return result_without_run(OUTCOME_REFUSED, cause,
				  redact_text(arena, request->redactor, reason));
}

static json_t *run_and_judge(struct arena *arena, const struct store *store,
			     struct run_spec *request, int *status, string_list *notices)
{
	request->has_judge = request->policy->agent.judge.argv.len;
	struct sandbox *sandbox = sandbox_run(arena, store, request);
	json_t *result = result_to_json(sandbox_result(sandbox), request->redactor);
	*status = request->has_judge ? judge_run(arena, store, request, sandbox, result)
				     : result_exit_status(sandbox_result(sandbox));
	*notices = sandbox_notices(sandbox);
	sandbox_close(sandbox);
	return result;
}

json_t *command_run_judged(struct arena *arena, const struct store *store, struct run_spec request)
{
	struct policy policy = *request.policy;
	struct error err;
	if (prepare_judge(arena, store, &request, &policy, &err) < 0)
		return refusal(arena, &request, CAUSE_JUDGE, err.text);
	request.policy = &policy;
	return run_and_judge(arena, store, &request, &(int){ 0 }, &(string_list){ 0 });
}

json_t *agent_run(struct arena *arena, const struct store *store, struct run_spec request,
		  const char *prompt, int *status, string_list *notices)
{
	struct policy policy = *request.policy;
	AUTO(transcript_writer_close) struct transcript_writer writer;
	struct error err;
	transcript_writer_init(&writer, agent_client_of(&policy));
	*status = EXIT_REFUSED;
	if (!prompt[strspn(prompt, " \t\r\n")] || strlen(prompt) > LONGEST_PROMPT)
		return refusal(arena, &request, CAUSE_OPERATOR,
			       arena_printf(arena, "the prompt must have 1 byte to %s of text",
					    format_size(LONGEST_PROMPT).text));
	if (prepare_judge(arena, store, &request, &policy, &err) < 0)
		return refusal(arena, &request, CAUSE_JUDGE, err.text);
	if (monitor_link_start(&writer.monitor, &writer.observer, store, &request, &err) < 0)
		return refusal(arena, &request, CAUSE_ENVIRONMENT, err.text);
	writer.observer.facts = json_pack("{sosb}", "prompt", json_text(prompt), "trust_is_lowered",
					  policy.trust < TRUST_GENERATED);
	list_printf(arena, &writer.observer.variables, "CORDON_SCOPE=%s",
		    agent_instructions(arena, &policy));
	if (writer.client)
		settle_client(arena, writer.client, &policy, &writer.observer.variables);
	struct redactor redactor = redactor_by_lines(arena, request.redactor);
	request.redactor = &redactor;
	request.policy = &policy;
	request.observer = &writer.observer;
	request.argv = argv_for(arena, &policy, prompt);
	request.capture_size = request.capture_size ? request.capture_size : MIB;
	return run_and_judge(arena, store, &request, status, notices);
}
