#include "programs/doctor/command.h"
#include "base/text.h"
#include "cli/cli.h"
#include "programs/doctor/container.h"
#include "programs/doctor/host.h"
#include "runtime/runtime.h"

enum {
	REPORT_VERSION = 1
};

static json_t *describe_trial(const struct trial *trial)
{
	return json_pack("{sssssbsbsososo}", "name", trial->runtime, "tier",
			 tier_names[trial->tier], "works", !trial->cause, "optional",
			 trial->is_optional, "kernel", json_text(trial->kernel), "cause",
			 json_text(trial->cause), "remedy", json_text(trial->remedy));
}

static void print_trial(const struct trial *trial)
{
	if (!trial->cause) {
		bool is_shared = trial->tier == TIER_CONTAINER &&
				 !runtime_named(trial->runtime)->traits.needs_kernel;
		print_line("%s (%s): works, on %s kernel %s", tier_names[trial->tier],
			   trial->runtime, is_shared ? "the host's" : "its own", trial->kernel);
		return;
	}
	print_line("%s (%s%s): does not work: %s", tier_names[trial->tier], trial->runtime,
		   trial->is_optional ? ", optional" : "", trial->cause);
	print_line("  remedy: %s", trial->remedy);
}

static void print_findings(const finding_list *list, const char *note)
{
	vec_each(finding, list) {
		print_line("%s%s: %s", finding->check, note, finding->problem);
		print_line("  remedy: %s", finding->remedy);
	}
}

static int choose_trials(struct arena *arena, const char *named, trial_list *trials,
			 struct error *err)
{
	const struct runtime_traits *known =
		named ? runtime_traits_named(all_runtimes, named) : NULL;
	if (named && !known)
		return fail(err, "--runtime: there is no runtime '%s'; cordon has %s", named,
			    runtime_names(arena, all_runtimes, "", "and"));
	if (named)
		vec_push(arena, trials, (struct trial){ named, known->tier });
	else
		*trials = trials_plan(arena);
	return 0;
}

static void examine_runtime(struct findings *findings, const struct trial *trial)
{
	const struct runtime *runtime = runtime_named(trial->runtime);
	const char *program = runtime_find_program(findings->arena, runtime);
	if (!program)
		return;
	examine_vmm(findings, runtime->traits.name, program);
	if (examine_kata(findings, trial) || trial->tier == TIER_MICROVM)
		examine_vm_host(findings);
}

/* Returns how many runtimes that count do not work, or -1. */
static int try_runtimes(struct findings *findings, const char *named, bool prints, json_t *report,
			struct error *err)
{
	json_t *runtimes = json_array();
	trial_list trials = { 0 };
	int broken = 0;
	json_put(report, "runtimes", runtimes);
	json_put(report, "unsupported_tiers", json_array());
	if (choose_trials(findings->arena, named, &trials, err) < 0)
		return -1;
	vec_each(trial, &trials) {
		if (!trial->cause && trial_run(trial, findings, err) < 0)
			return -1;
		examine_runtime(findings, trial);
		broken += trial->cause && !trial->is_optional;
		json_push(runtimes, describe_trial(trial));
		if (prints)
			print_trial(trial);
	}
	if (prints)
		print_line("%s: is on another machine; `cordon attest --host HOST` checks one",
			   tier_names[TIER_CONFIDENTIAL]);
	return broken;
}

int command_doctor(const struct invocation *call, struct error *err)
{
	const char *container = call->values[OPTION_CONTAINER], *engine = NULL;
	bool prints = !call->values[OPTION_JSON] && !call->values[OPTION_PROMPT];
	struct findings findings = { call->arena };
	json_auto_t *report = json_pack("{si}", "v", REPORT_VERSION);
	int broken = 0;
	if (container && call->values[OPTION_TRIED_RUNTIME])
		return fail(err, "give --container or --runtime, not both");
	if (call->values[OPTION_JSON] && call->values[OPTION_PROMPT])
		return fail(err, "give --json or --prompt, not both");
	if (container) {
		if (examine_container(&findings, container, &engine, err) < 0)
			return -1;
		json_put(report, "container", json_text(container));
		json_put(report, "engine", json_text(engine));
	} else {
		examine_programs(&findings);
		examine_crashes(&findings);
		if (examine_state(&findings, err) < 0 ||
		    (broken = try_runtimes(&findings, call->values[OPTION_TRIED_RUNTIME], prints,
					   report, err)) < 0)
			return -1;
	}
	bool is_well = !broken && !findings.list.len;
	json_put(report, "findings", findings_to_json(&findings.list));
	json_put(report, "warnings", findings_to_json(&findings.warnings));
	json_put(report, "ok", json_boolean(is_well));
	if (prints) {
		print_findings(&findings.list, "");
		print_findings(&findings.warnings, " (warning)");
		if (is_well)
			print_line("no %sweakness found", findings.warnings.len ? "other " : "");
	} else if (call->values[OPTION_PROMPT]) {
		print_prompt(call->arena, report);
		return 0;
	} else {
		json_print(report);
	}
	return is_well ? 0 : EXIT_ANSWER_NO;
}
