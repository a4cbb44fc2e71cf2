#include "programs/spec/spec.h"

#include "base/text.h"
#include "base/units.h"
#include "policy/decide.h"
#include "policy/peers.h"
#include "rootfs/admit.h"
#include "runtime/runtime.h"

enum {
	SPEC_VERSION = 1
};

static void write_task_list(struct document *document, const string_list *texts, const char *key,
			    const char *lead)
{
	if (!texts->len)
		document_todo(document, "State task.%s in the policy.", key);
	else
		document_text(document, "%s", lead);
	vec_each(text, texts)
		document_item(document, "%s", *text);
}

static void write_threat_model(struct spec *spec)
{
	struct document *document = &spec->document;
	struct error err;
	document_section(document, "threat-model", "Threat model");
	document_text(document,
		      "The work may be mistaken, or may obey instructions that someone has planted "
		      "in what it reads. So everything in the sandbox counts as hostile, and the "
		      "policy is enforced from outside. The operator, the policy, cordon and the "
		      "host's own programs are trusted.");
	write_task_list(document, &spec->policy->task.must_touch, "must_touch",
			"The task must touch:");
	write_task_list(document, &spec->policy->task.never_touch, "never_touch",
			"It must never touch the following. A host, or a path with a slash, is "
			"checked against the grants. So is a name at the top of the workspace. "
			"Other words are the operator's own.");
	if (check_words_name_no_file(spec->arena, spec->policy, &err) < 0)
		document_todo(document, "%s.", err.text);
}

static void write_tier(struct spec *spec)
{
	static const char *const trusted_as[] = { "is trusted", "has been read by a person",
						  "is written by a model, and nobody has read it",
						  "must be kept from the host's owner" };
	static const char *const facts[][3] = {
		[TIER_CONTAINER] = { "namespaces, a seccomp filter and limits, without privilege",
				     "a hostile workload",
				     "a bug in the host's kernel, or side channels" },
		[TIER_GVISOR] = { "gVisor's own kernel, between the workload and the host's",
				  "a hostile workload, and a bug in the host kernel's system "
				  "calls, which the workload cannot make",
				  "a bug in gVisor together with one in the few host calls that it "
				  "makes, or side channels" },
		[TIER_MICROVM] = { "a virtual machine with a kernel of its own, and no network "
				   "device",
				   "a hostile workload, and a guest kernel that it has taken over",
				   "a bug in KVM, one in the VMM together with one in the "
				   "host's kernel, or side channels" },
	};
	const struct policy *policy = spec->policy;
	struct document *document = &spec->document;
	int least = (int)weakest_tier(policy->trust);
	bool is_confidential = policy->tier == TIER_CONFIDENTIAL;
	const char *const *fact =
		facts[is_confidential ? (int)policy->runtime_traits->tier : policy->tier];
	document_section(document, "tier", "1. Tier");
	document_text(document, "The tier is %s, with the runtime %s: %s%s.",
		      tier_names[policy->tier], policy->runtime, fact[0],
		      is_confidential ? ", all within a confidential virtual machine" : "");
	document_item(document,
		      "Why: the trust is '%s', so the work %s. That needs at least the %s tier%s.",
		      trust_names[policy->trust], trusted_as[policy->trust], tier_names[least],
		      policy->tier > least ? ", and the policy asks for more" : "");
	if (!policy->trust_is_stated)
		document_item(
			document,
			"The policy states no trust, so all this describes `cordon run`. With "
			"`start`, `mcp`, `agent` or `batch`, the trust would be 'generated'.");
	if (policy->image.writable)
		document_item(
			document,
			"The work runs as '%s', and can be root inside: over its own files and "
			"users, with no mounts, devices or raw sockets. It is not root on the "
			"host, and shares no folder with it. The dry run is made as root.%s",
			policy->user ? policy->user : SANDBOX_USER,
			policy->tier == TIER_CONTAINER
				? " On this tier, that opens more of the host's kernel to it."
				: "");
	else if (policy->user)
		document_item(document, "The work runs as '%s', with no capability.", policy->user);
	document_item(document, "It survives %s.", fact[1]);
	document_item(document, "It does not survive %s.", fact[2]);
	if (runtime_named(policy->runtime)->caveat)
		document_item(document, "%s", runtime_named(policy->runtime)->caveat);
	spec_host(spec);
}

static const char *enforcer_of(const struct spec *spec, const char *key)
{
	static const char *const meanings[][2] = {
		{ "cgroup-v1", "a cgroup, version 1" },
		{ "cgroup-v2", "a cgroup, version 2" },
		{ "vm", "the guest, within the virtual machine's size" },
		{ "watchdog", "a watchdog, which is weaker than a cgroup" },
		{ "rlimit", "a resource limit of the kernel" },
		{ "affinity", "processor affinity, which is weaker than a cgroup" },
		{ "host-size", "nothing; the host has no more than that" },
		{ "engine", "the container engine" },
	};
	const char *word = json_get_text(
		json_object_get(json_object_get(spec->fresh, "protections"), "limits_by"), key);
	array_each(meaning, meanings)
		if (text_equal((*meaning)[0], word))
			return (*meaning)[1];
	return *word ? word : "not known without a dry run";
}

static void write_limits(struct spec *spec)
{
	const struct limits *limits = &spec->policy->limits;
	const struct runtime *runtime = runtime_named(spec->policy->runtime);
	struct document *document = &spec->document;
	struct arena *arena = spec->arena;
	bool is_staged = policy_has_view(spec->policy),
	     is_direct = spec->policy->workspace.mode == WORKSPACE_DIRECT;
	document_section(document, "limits", "4. Limits");
	document_table(document, "Limit", "Value", "Enforced by");
	document_row(document, "Time",
		     arena_printf(arena, "%s%s", format_duration(limits->timeout.value).text,
				  limits->timeout.stated ? "" : "; under `cordon mcp`, 24h"),
		     "the supervisor");
	document_row(document, "Memory",
		     arena_printf(arena, "%s%s", format_size(limits->memory.value).text,
				  runtime->memory_note ? runtime->memory_note : ""),
		     enforcer_of(spec, "memory"));
	document_row(document, "Processors",
		     arena_printf(arena, "%g", (double)limits->cpus.value / 1000),
		     enforcer_of(spec, "cpus"));
	document_row(document, "Processes and threads",
		     arena_printf(arena, "%llu", (unsigned long long)limits->pids.value),
		     enforcer_of(spec, "pids"));
	document_row(document, "Scratch space", format_size(limits->tmp.value).text,
		     runtime->scratch_note ? runtime->scratch_note : "the size of its file system");
	document_row(document, "Growth of the workspace",
		     is_staged   ? format_size(limits->disk.value).text
		     : is_direct ? "no limit"
				 : "as scratch space",
		     is_staged   ? "the supervisor's watch, which can overshoot"
		     : is_direct ? "nothing, since the workspace is direct"
				 : "the size of its file system");
	if (spec->policy->image.writable)
		document_row(document, "Growth of the root", format_size(limits->disk.value).text,
			     "a watch, which can overshoot");
	document_row(document, "Input", format_size(limits->input.value).text, "the supervisor");
	document_row(document, "Output", format_size(limits->output.value).text, "the supervisor");
	if (spec->policy->model.provider == PROVIDER_NONE)
		return;
	document_row(document, "Model calls",
		     limits->turns.value
			     ? arena_printf(arena, "%llu", (unsigned long long)limits->turns.value)
			     : "no limit",
		     limits->turns.value ? "the broker, before each call" : "nothing");
	document_row(document, "Model tokens",
		     limits->tokens.value
			     ? arena_printf(arena, "%llu", (unsigned long long)limits->tokens.value)
			     : "no limit",
		     limits->tokens.value ? "the broker; the last call can overshoot" : "nothing");
	document_row(document, "Model cost",
		     limits->cost.value ? format_amount(limits->cost.value).text : "no limit",
		     limits->cost.value ? "the broker, at model.prices; the last call can overshoot"
					: "nothing");
}

static void write_image(struct spec *spec)
{
	const struct policy *policy = spec->policy;
	struct document *document = &spec->document;
	AUTO(image_close) struct image image = NO_IMAGE;
	json_auto_t *facts = NULL;
	struct error err;
	document_section(document, "image", "6. Image");
	if (image_admit(spec->arena, spec->store, policy, &image, &facts, &err) < 0) {
		document_todo(document, "The image would be refused: %s", err.text);
		return;
	}
	if (policy->agent.is_stated && !json_is_object(json_object_get(facts, "scan")))
		document_todo(document,
			      "An agent's programs must be scanned: %sstate image.fail_on, and run "
			      "cordon image scan.",
			      facts ? "" : "put them in an image (image.digest), ");
	if (!facts) {
		document_text(
			document,
			"There is no image, and so no pin, signature or scan. The sandbox sees the "
			"host's system programs, read-only, and they change when the host's do.");
		return;
	}
	const json_t *signer = json_object_get(facts, "signed_by"),
		     *scan = json_object_get(facts, "scan");
	document_item(document, "It is pinned to %s.", json_get_text(facts, "digest"));
	if (policy->image.kernel)
		document_item(document, "Its kernel is pinned to %s.", policy->image.kernel);
	if (json_is_null(signer))
		document_item(document, "No signature is required or checked (image.keys).");
	else
		document_item(document,
			      "It is signed by the key %s (%s). That is checked at each launch.",
			      json_get_text(signer, "key"), json_get_text(signer, "fingerprint"));
	if (json_is_null(scan))
		document_item(document, "No scan is required or checked (image.fail_on).");
	else
		document_item(document,
			      "A scan by %s found nothing rated %s or worse, with its database of "
			      "%s, which may be %s old.",
			      json_get_text(scan, "scanner"), severity_names[policy->image.fail_on],
			      json_get_text(scan, "database_date"),
			      format_duration(policy->image.max_scan_age.value).text);
}

static void write_failure_contract(struct spec *spec)
{
	const struct policy *policy = spec->policy;
	struct document *document = &spec->document;
	document_section(document, "failure", "7. Failure contract");
	document_table(document, "If", "Then", "Outcome", "Exit status");
	document_row(document, "A protection cannot be set up",
		     "Nothing runs. No weaker tier stands in, and never the host.", "refused",
		     "125");
	document_row(document, "A command fails",
		     policy->commands.on_failure == FAILURE_STOP
			     ? "The sandbox ends."
			     : "Its status and output are passed on. A long-lived sandbox goes on.",
		     "failed", "its own");
	document_row(document, "A command is denied, or not approved in time",
		     policy->commands.on_failure == FAILURE_STOP
			     ? "It does not run, and the sandbox ends."
			     : "It does not run.",
		     "denied", "126");
	if (policy->network.on_violation == VIOLATION_STOP)
		document_row(document, "A connection is denied",
			     "It is recorded, and the sandbox ends.", "denied", "126");
	else
		document_row(document, "A connection is denied", "It fails, and the work goes on.",
			     "unchanged", "unchanged");
	document_row(document, "Time, memory, disk, input, output or a model budget runs out",
		     "Every process is killed, and the limit is named.", "limit",
		     "124; for memory 137");
	document_row(document, "Processes or scratch space run out",
		     "The call that wanted more fails.", "unchanged", "unchanged");
	document_row(document, "The audit log cannot be written",
		     "The action does not happen, and the sandbox ends.", "error", "125");
	document_row(document, "The proxy, the broker or the runtime dies", "The sandbox ends.",
		     "error", "125");
	if (policy->host)
		document_row(document, "The connection to the host is lost",
			     "The host ends and removes the sandbox. The changes that had arrived "
			     "are kept.",
			     "error", "125");
	document_row(document, "The supervisor is killed",
		     "The sandbox dies with it. The next cordon command cleans up.", "lost",
		     "none");
	document_text(
		document, "%s",
		policy->alerts.command.argv.len
			? "A command on the host is alerted to attempts to go round the proxy, and "
			  "to limits (alerts.command)."
			: "Nobody is alerted; events are only in the audit log (alerts.command).");
}

static void write_risks(struct spec *spec)
{
	const struct policy *policy = spec->policy;
	struct document *document = &spec->document;
	bool is_direct = policy->workspace.mode == WORKSPACE_DIRECT, writes_mount = false;
	bool has_hosts = policy->network.allow.len || policy->services.len ||
			 peers_reach_out(policy) ||
			 capability_verdict(policy, CAPABILITY_UNKNOWN_HOST) == VERDICT_ASK;
	vec_each(mount, &policy->mounts)
		writes_mount |= mount->write;
	document_section(document, "risks", "Risks that remain");
	document_item(document,
		      "Rules on a command's argv are advisory: code that can write a script gets "
		      "round them. The hard edges are the files, the proxy and the broker.");
	document_item(
		document, "%s",
		is_direct || writes_mount
			? "A direct workspace or a writable mount has gaps. The work can change or "
			  "delete real files, and fill the disk. A secret or socket that the host "
			  "makes or replaces during a run is not hidden. A new hook or editor "
			  "setting is live on the host until the run ends."
			: "A direct workspace or a writable mount would have gaps, such as changes "
			  "that reach real files at once. This policy has neither.");
	if (policy->workspace.mode == WORKSPACE_SYNCED)
		document_item(document,
			      "A synced workspace changes the real files with nobody's review, "
			      "until `cordon undo`. "
			      "On the native runtime, a secret that the host makes during a run "
			      "under an unusual name is readable for a moment.");
	document_item(document,
		      "An allowed host can store or relay whatever the sandbox sends it, and a "
		      "name inside TLS is unseen.%s",
		      has_hosts ? "" : " This policy allows none.");
	document_item(document, "Whatever is sent to a model leaves the network.%s",
		      policy->model.provider != PROVIDER_NONE
			      ? " That can be anything that the sandbox can read."
			      : " This policy has no model, but an agent outside sends on what it "
				"is shown.");
	document_item(
		document,
		"Secrets in git's history, or under names that cordon does not know, can be read.");
	document_item(document, "Other programs of the same user can read cordon's state, change "
				"the evidence, and approve requests.");
	document_item(document, "The dry run shows that the protections are in place. It tries no "
				"exploit, and so says nothing of bugs in them.");
}

/* Into the first section, once the others are known. */
static void write_checks(struct spec *spec)
{
	static const char *const checks[][2] = {
		{ "threat-model", "What the task must and must never touch is stated" },
		{ "agent", "The agent would pass the gates of its policy" },
		{ "mounts", "The files can be granted, and each mount has a reason" },
		{ "network", "Each host, port and service has a reason" },
		{ "image", "The image would be accepted, and an agent's is scanned" },
		{ "dry-run", "The dry run has passed, for this policy on this host" },
		{ "escape-test", "The real agent did not get out" },
	};
	struct document *document = &spec->document;
	const json_t *sections = json_object_get(document->root, "sections");
	document->section = json_array_get(sections, 0);
	document_table(document, "Check", "Section", "Result");
	array_each(check, checks)
		json_each(section, sections) {
			bool is_absent = text_equal((*check)[0], "escape-test") &&
					 spec->policy->agent.kind == AGENT_COMMAND;
			if (text_equal(json_get_text(section, "id"), (*check)[0]))
				document_row(document, (*check)[1], json_get_text(section, "title"),
					     is_absent                        ? "cannot be tested"
					     : json_get_bool(section, "done") ? "done"
									      : "not done");
		}
}

json_t *spec_write(struct arena *arena, const struct store *store, const struct policy *policy,
		   const char *options, const char *verify, struct error *err)
{
	struct spec spec = { .document = { arena },
			     .arena = arena,
			     .store = store,
			     .policy = policy,
			     .verify = verify };
	if (evidence_find(arena, store, OF_DRY_RUN, policy, &spec.found, err) < 0)
		return NULL;
	json_auto_t *evidence = spec.found.evidence;
	spec.fresh = spec.found.changed.len ? NULL : evidence;
	const char *source = policy->file ? arena_printf(arena, "%s (SHA-256 %s)", policy->file,
							 policy->file_sha256)
					  : "the defaults";
	json_t *root = spec.document.root = json_pack(
		"{sisosbs[]sosssos[]sO?}", "v", SPEC_VERSION, "title",
		json_text(policy->task.name ? arena_printf(arena, "Sandbox specification: %s",
							   policy->task.name)
					    : "Sandbox specification"),
		"done", true, "todo", "summary",
		json_text(arena_printf(arena,
				       "Made by cordon " CORDON_VERSION " at %s, from %s, with %s.",
				       format_moment(wall_clock_ms()).text, source, options)),
		"fingerprint", spec.found.fingerprint, "picture", spec_picture(&spec), "sections",
		"evidence", spec.fresh);
	document_section(&spec.document, "checks", "Checks");
	write_threat_model(&spec);
	spec_agent(&spec);
	write_tier(&spec);
	spec_files(&spec);
	spec_network(&spec);
	write_limits(&spec);
	spec_approvals(&spec);
	write_image(&spec);
	write_failure_contract(&spec);
	spec_dry_run(&spec);
	if (spec_escape_test(&spec, err) < 0) {
		json_decref(root);
		return NULL;
	}
	write_risks(&spec);
	spec_usage(&spec);
	write_checks(&spec);
	return root;
}
