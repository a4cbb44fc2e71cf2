#include "base/units.h"
#include "cli/launch.h"
#include "policy/keys.h"
#include "policy/peers.h"
#include "sandbox/unsafe_host.h"

#define LARGEST_CAPTURE (256 * MIB)

int parse_capture_size(const struct invocation *call, uint64_t largest, size_t *size,
		       struct error *err)
{
	uint64_t bytes = *size;
	const char *stated = call->values[OPTION_CAPTURE];
	if (stated && parse_size(stated, &bytes, err) < 0)
		return fail_within(err, "--capture");
	if (bytes > largest)
		return fail(err, "--capture: it must be at most %s", format_size(largest).text);
	*size = (size_t)bytes;
	return 0;
}

int read_capture_size(const struct invocation *call, uint64_t largest, size_t *size,
		      struct error *err)
{
	*size = call->values[OPTION_JSON] ? MIB : 0;
	if (call->values[OPTION_CAPTURE] && !call->values[OPTION_JSON])
		return fail(err, "--capture has no use without --json");
	return parse_capture_size(call, largest, size, err);
}

static int run_unconfined(const struct invocation *call, struct launching *launching,
			  struct error *err)
{
	struct result result;
	if (call->values[OPTION_JSON])
		return fail(err,
			    "--unsafe-host is for a person at a terminal, so it has no --json");
	if (launching->policy.tier != TIER_CONTAINER)
		return fail(err,
			    "this policy needs the %s tier, and the host never stands in for it",
			    tier_names[launching->policy.tier]);
	if (launching->request.ancestor.kind ||
	    (policy_has_view(&launching->policy) &&
	     policy_node(launching->policy.document, "workspace.mode")))
		return fail(err, "--unsafe-host works on the real folder, so it cannot be %s",
			    workspace_mode_names[launching->policy.workspace.mode]);
	if (policy_has_view(&launching->policy))
		launching->policy.workspace.mode = WORKSPACE_DIRECT;
	if (launching->policy.image.digest)
		return fail(
			err,
			"--unsafe-host runs the host's own programs, so it cannot have an image");
	if (policy_has_members(&launching->policy))
		return fail(err, "--unsafe-host has no sandbox, so it cannot have peers, self.argv "
				 "or self.ready");
	run_on_host(call->arena, &launching->store, &launching->request, &result);
	return report_result(call, &launching->request, &result, (string_list){ 0 });
}

int command_run(const struct invocation *call, struct error *err)
{
	AUTO(launching_close) struct launching launching = NO_LAUNCHING;
	struct run_spec *request = &launching.request;
	if (read_capture_size(call, LARGEST_CAPTURE, &request->capture_size, err) < 0 ||
	    launching_prepare(call, NULL, &launching, err) < 0)
		return -1;
	if (call->values[OPTION_UNSAFE_HOST])
		return run_unconfined(call, &launching, err);
	return launching_run(call, &launching);
}
