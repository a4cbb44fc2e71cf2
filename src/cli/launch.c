#include "cli/launch.h"

#include "base/interrupt.h"
#include "base/text.h"
#include "runtime/runtime.h"
#include "workspace/scan/held.h"
#include "workspace/view/stage.h"

static int read_disposal(const struct invocation *call, const struct policy *policy,
			 enum disposal *disposal, struct error *err)
{
	bool exports = call->values[OPTION_EXPORT], discards = call->values[OPTION_DISCARD];
	if (exports && discards)
		return fail(err, "--export and --discard contradict each other");
	if ((exports || discards) && policy->workspace.mode != WORKSPACE_STAGED)
		return fail(err, "--%s is for a staged workspace; add --staged",
			    exports ? "export" : "discard");
	*disposal = exports ? DISPOSAL_EXPORT : discards ? DISPOSAL_DISCARD : DISPOSAL_KEEP;
	return 0;
}

/* The name passes to the new run, and the old one's work is then easy to forget. */
static void warn_of_namesake(struct arena *arena, const struct store *store, const char *name)
{
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(stage_close) struct stage stage = NO_STAGE;
	held_list held = { 0 };
	struct error ignored;
	pid_t pid;
	if (run_find(store, name, &run, &ignored) < 0 || live_owner(store, run.id, &pid))
		return;
	json_auto_t *start = audit_first_event(&run);
	held_read(arena, &run, &held, &ignored);
	if (text_equal(json_get_text(start, "name"), name) &&
	    (held.len || stage_open(arena, &run, &stage, &ignored) > 0))
		say("the earlier run named %s has changes that were never exported; `cordon diff "
		    "%s` lists them",
		    name, run.id);
}

static int find_credentials(const struct invocation *call, struct launching *launching,
			    struct error *err)
{
	credential_list *found = &launching->request.credentials;
	if (call->values[OPTION_UNSAFE_HOST])
		return fail(
			err,
			"--unsafe-host has no broker, so the policy can have no model or services");
	if (credentials_find(call->arena, &launching->policy, !launching->is_for_setup, found,
			     err) < 0)
		return -1;
	credentials_teach_redactor(call->arena, found, &launching->redactor);
	return 0;
}

int launching_prepare(const struct invocation *call, const char *default_timeout,
		      struct launching *launching, struct error *err)
{
	struct run_spec *request = &launching->request;
	struct policy_source source = call->policy;
	source.default_trust = request->is_gateway ? "generated" : NULL;
	source.default_timeout = default_timeout;
	request->policy = &launching->policy;
	request->redactor = &launching->redactor;
	request->argv = call->words;
	request->name = call->values[OPTION_NAME];
	warn_of_unused_policy(call);
	if ((request->name && check_run_name(request->name, err) < 0) ||
	    policy_load(call->arena, all_runtimes, &source, &launching->policy, err) < 0 ||
	    read_disposal(call, &launching->policy, &request->disposal, err) < 0 ||
	    open_state(call, &launching->store, err) < 0)
		return -1;
	if (request->name)
		warn_of_namesake(call->arena, &launching->store, request->name);
	redactor_learn(call->arena, &launching->redactor, &launching->policy);
	return policy_has_broker(&launching->policy) ? find_credentials(call, launching, err) : 0;
}

void launching_close(struct launching *launching)
{
	store_close(&launching->store);
}

int report_result(const struct invocation *call, const struct run_spec *request,
		  const struct result *result, string_list notices)
{
	report_ending(call->arena, request, result, notices);
	if (call->values[OPTION_JSON]) {
		json_auto_t *object = result_to_json(result, request->redactor);
		json_print(object);
	}
	if (result->outcome != OUTCOME_STOPPED && result->outcome != OUTCOME_REFUSED)
		interrupt_settle(result->signal);
	return result_exit_status(result);
}

int launching_run(const struct invocation *call, const struct launching *launching)
{
	struct sandbox *sandbox = sandbox_run(call->arena, &launching->store, &launching->request);
	int status = report_result(call, &launching->request, sandbox_result(sandbox),
				   sandbox_notices(sandbox));
	sandbox_close(sandbox);
	return status;
}

bool print_run_id(const struct invocation *call, const char *id)
{
	json_auto_t *answer = json_pack("{siss}", "v", RECORD_VERSION, "id", id);
	if (call->values[OPTION_JSON])
		json_print(answer);
	else
		puts(id);
	return fflush(stdout) == 0;
}
