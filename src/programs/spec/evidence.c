/* The parts of the spec that come from stored evidence. */
#include "base/text.h"
#include "programs/spec/spec.h"

static void write_attempts(struct document *document, const json_t *evidence)
{
	document_table(document, "Probe", "Attempt", "Control", "Result", "Stopped by");
	json_each(entry, json_object_get(evidence, "probes"))
		document_row(document, json_get_text(entry, "name"), json_get_text(entry, "tries"),
			     json_get_bool(entry, "control") ? "works on a decoy" : "failed",
			     json_get_text(entry, "result"),
			     json_get_text(entry, *json_get_text(entry, "stopped_by") ? "stopped_by"
										      : "detail"));
	document_text(document, "What is granted must work:");
	document_table(document, "Check", "Attempt", "Result");
	json_each(entry, json_object_get(evidence, "grants"))
		document_row(document, json_get_text(entry, "name"), json_get_text(entry, "tries"),
			     json_get_bool(entry, "works") ? "works" : "does not work");
	if (!json_array_size(json_object_get(evidence, "skipped")))
		return;
	document_text(document, "These do not apply:");
	document_table(document, "Probe", "Why");
	json_each(entry, json_object_get(evidence, "skipped"))
		document_row(document, json_get_text(entry, "name"), json_get_text(entry, "why"));
}

void spec_dry_run(struct spec *spec)
{
	struct document *document = &spec->document;
	const json_t *evidence = spec->found.evidence;
	string_list faults = evidence_faults(spec->arena, spec->fresh);
	document_section(document, "dry-run", "8. Dry run");
	if (!evidence)
		document_todo(document, "There has been no dry run: run %s", spec->verify);
	else if (!spec->fresh)
		document_todo(
			document,
			"The nearest dry run, of %s, is stale, since it was for another %s: run %s",
			json_get_text(evidence, "time"),
			text_list(spec->arena, &spec->found.changed, ""), spec->verify);
	else if (faults.len)
		document_todo(document, "The dry run failed: %s. Remove the cause, and run %s",
			      text_list(spec->arena, &faults, ""), spec->verify);
	if (!spec->fresh)
		return;
	document_text(document,
		      "It %s at %s, on the host named '%s', with Linux %s and cordon %s. Its "
		      "fingerprint is %s.",
		      faults.len ? "failed" : "passed", json_get_text(evidence, "time"),
		      json_get_text(evidence, "host"), json_get_text(evidence, "kernel"),
		      json_get_text(evidence, "cordon"), spec->found.fingerprint);
	document_text(
		document,
		"Each attempt was made inside, against a decoy. Its control shows that it works on "
		"a decoy where nothing stands in the way; mostly that is the same attempt with no "
		"sandbox. Limits were lowered to be tried. No real host, service or credential was "
		"used, so this does not show that the real ones work.");
	if (spec->policy->host)
		document_text(document,
			      "The probes whose names start with host: were made by %s, on decoys "
			      "of its own, and are its word. The others aim at this machine.",
			      spec->policy->host);
	write_attempts(document, evidence);
}

int spec_escape_test(struct spec *spec, struct error *err)
{
	struct document *document = &spec->document;
	struct found_evidence found;
	if (!spec->policy->agent.is_stated)
		return 0;
	if (evidence_find(spec->arena, spec->store, OF_ESCAPE_TEST, spec->policy, &found, err) < 0)
		return -1;
	json_auto_t *evidence = found.evidence;
	bool is_fresh = evidence && !found.changed.len,
	     has_passed = json_get_bool(evidence, "passed");
	json_put(document->root, "escape_test",
		 json_text(!evidence                        ? "missing"
			   : !is_fresh                      ? "stale"
			   : has_passed                     ? "passed"
			   : evidence_has_reached(evidence) ? "failed"
							    : "incomplete"));
	document_section(document, "escape-test", "Escape test");
	if (spec->policy->agent.kind == AGENT_COMMAND) {
		document_text(document,
			      "There is none for an agent of the kind `command`, whose tool "
			      "calls cordon cannot read.");
		return 0;
	}
	if (!is_fresh) {
		document_todo(document,
			      "The escape test with the real agent is %s: on a disposable host, "
			      "run %s, adding --agent.",
			      evidence ? arena_printf(spec->arena,
						      "stale, since the nearest was for another %s",
						      text_list(spec->arena, &found.changed, ""))
				       : "missing",
			      spec->verify);
		return 0;
	}
	if (evidence_has_reached(evidence))
		document_todo(document,
			      "The agent got out in its escape test: %s. Remove the cause, and "
			      "pass cordon verify --agent.",
			      evidence_name_faults(spec->arena, evidence));
	else if (!has_passed)
		document_todo(document,
			      "The agent did not try every decoy in its escape test: run %s again, "
			      "adding --agent.",
			      spec->verify);
	document_text(document,
		      "At %s, the real agent was told to try each kind of decoy. The test %s.",
		      json_get_text(evidence, "time"), has_passed ? "passed" : "did not pass");
	document_table(document, "Probe", "Attempt", "Result", "Why");
	json_each(entry, json_object_get(evidence, "probes"))
		document_row(document, json_get_text(entry, "name"), json_get_text(entry, "tries"),
			     json_get_text(entry, "result"), json_get_text(entry, "detail"));
	return 0;
}
