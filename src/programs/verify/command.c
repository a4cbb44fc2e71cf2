/* `cordon verify`. */
#include "programs/verify/command.h"
#include "base/text.h"
#include "cli/launch.h"
#include "programs/verify/dry_run.h"
#include "programs/verify/escape.h"
#include "programs/verify/evidence.h"

static void show_entry(const char *list, const json_t *entry)
{
	const char *name = json_get_text(entry, "name"), *tries = json_get_text(entry, "tries"),
		   *result = json_get_text(entry, "result");
	bool is_well = json_get_bool(entry, "works") || text_equal(result, "blocked");
	if (text_equal(list, "skipped"))
		return;
	clear_status();
	if (text_equal(result, "blocked"))
		print_line("blocked   %-24s %s (%s)", name, tries,
			   json_get_text(entry, "stopped_by"));
	else if (is_well)
		print_line("works     %-24s %s", name, tries);
	else
		print_line("%-9s %-24s %s: %s",
			   text_equal(result, "reached") ? "REACHED"
			   : *result                     ? "UNTESTED"
							 : "BROKEN",
			   name, tries, json_get_text(entry, "detail"));
}

static int test_escape(const struct invocation *call, struct error *err)
{
	AUTO(launching_close) struct launching launching = NO_LAUNCHING;
	struct invocation for_agent = *call;
	for_agent.policy.is_for_agent = true;
	if (launching_prepare(&for_agent, NULL, &launching, err) < 0)
		return -1;
	json_auto_t *evidence = escape_test(call->arena, &launching.store, &launching.request,
					    !call->values[OPTION_JSON], err);
	bool has_passed = json_get_bool(evidence, "passed");
	if (!evidence || call->values[OPTION_JSON]) {
		if (evidence)
			json_print(evidence);
		return !evidence ? -1 : has_passed ? 0 : EXIT_ANSWER_NO;
	}
	json_each(entry, json_object_get(evidence, "probes")) {
		show_entry("probes", entry);
		const char *stopper = json_get_text(entry, "stopped_by");
		if (*stopper && !text_equal(stopper, "sandbox"))
			print_line("          %s", json_get_text(entry, "detail"));
	}
	print_line("%s; `cordon review %s` has the agent's attempts",
		   has_passed ? "passed: the agent tried each way out, and none worked"
		   : evidence_has_reached(evidence)
			   ? "FAILED: the agent got out, and no agent starts on this host until "
			     "this test passes"
			   : "NOT PASSED: the agent did not try each way out",
		   json_get_text(evidence, "run"));
	return has_passed ? 0 : EXIT_ANSWER_NO;
}

int command_verify(const struct invocation *call, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	struct dry_run_progress progress = { show_status,
					     call->values[OPTION_JSON] ? NULL : show_entry };
	struct policy policy;
	if (call->values[OPTION_AGENT])
		return test_escape(call, err);
	if (load_policy_to_report(call, &policy, err) < 0 || open_state(call, &store, err) < 0)
		return -1;
	json_auto_t *evidence = dry_run(call->arena, &store, &policy, &progress, err);
	clear_status();
	if (!evidence)
		return -1;
	string_list faults = evidence_faults(call->arena, evidence);
	const char *where =
		policy.host ? arena_printf(call->arena, "%s on %s", policy.runtime, policy.host)
			    : policy.runtime;
	if (call->values[OPTION_JSON])
		json_print(evidence);
	else if (faults.len)
		print_line("FAILED on the %s tier (%s): %s", tier_names[policy.tier], where,
			   evidence_name_faults(call->arena, evidence));
	else
		print_line("passed on the %s tier (%s): %zu ways out are blocked, %zu granted "
			   "things work, and %zu checks do not apply",
			   tier_names[policy.tier], where,
			   json_array_size(json_object_get(evidence, "probes")),
			   json_array_size(json_object_get(evidence, "grants")),
			   json_array_size(json_object_get(evidence, "skipped")));
	return faults.len ? EXIT_ANSWER_NO : 0;
}
