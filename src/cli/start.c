/* `cordon start`: a sandbox that lives on, and takes requests. */
#include <signal.h>

#include "base/text.h"
#include "cli/launch.h"

struct owner_of_warm {
	const struct invocation *call;
	struct short_text policy;
};

static bool announce(const char *id, void *call)
{
	return print_run_id(call, id);
}

static bool announce_warm(void *user)
{
	const struct owner_of_warm *owner = user;
	json_auto_t *answer = json_pack("{sisb}", "v", RECORD_VERSION, "warm", true);
	if (owner->call->values[OPTION_JSON])
		json_print(answer);
	else
		puts("warm");
	return fflush(stdout) == 0;
}

static bool has_same_policy(void *user)
{
	const struct owner_of_warm *owner = user;
	AUTO(launching_close) struct launching again = NO_LAUNCHING;
	struct error ignored;
	again.request.is_gateway = true;
	return launching_load(owner->call, NULL, &again, &ignored) == 0 &&
	       text_equal(policy_digest(&again.policy).text, owner->policy.text);
}

static int run_attached(const struct invocation *call, struct launching *launching,
			struct error *err)
{
	struct run_spec *spec = &launching->request;
	struct owner_of_warm owner = { call };
	struct warmth warmth = { .link = STDIN_FILENO,
				 .ready = announce_warm,
				 .is_current = has_same_policy,
				 .user = &owner };
	if (call->values[OPTION_WARM]) {
		owner.policy = policy_digest(&launching->policy);
		spec->warmth = &warmth;
	}
	spec->is_attached = true;
	spec->announce = announce;
	spec->listener = (void *)call;
	int status = launching_find_credentials(call, launching, err) < 0
			     ? -1
			     : launching_run(call, launching);
	spec->warmth = NULL;
	return status;
}

int command_start_sandbox(const struct invocation *call, struct error *err)
{
	AUTO(launching_close) struct launching launching = NO_LAUNCHING;
	AUTO(started_close) struct started started = NO_STARTED;
	launching.request.is_gateway = true;
	if (launching_load(call, NULL, &launching, err) < 0)
		return -1;
	if (call->values[OPTION_ATTACHED] || call->values[OPTION_WARM])
		return run_attached(call, &launching, err);
	if (launching_find_credentials(call, &launching, err) < 0 ||
	    start_sandbox(call->arena, &launching.store, launching.request, &started, err) < 0)
		return -1;
	(void)signal(SIGPIPE, SIG_IGN);
	if (print_run_id(call, started.run.id))
		return 0;
	error_format(err, errno, "cannot write the sandbox's id, so it is stopped again");
	kill(started.supervisor, STOP_SIGNAL);
	return -1;
}
