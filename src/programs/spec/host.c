/* The parts of the spec for a boundary on another machine. */
#include "base/text.h"
#include "programs/spec/spec.h"
#include "record/redact.h"

static const char *shown_tcb(struct arena *arena, const struct tcb *tcb)
{
	string_list levels = { 0 };
	for (size_t part = 0; part < tcb->parts; part++)
		list_printf(arena, &levels, "%s %u", tcb_part_names[part], tcb->of[part]);
	return text_list(arena, &levels, "");
}

static void write_attestation(struct spec *spec)
{
	const struct attestation_policy *attestation = &spec->policy->attestation;
	struct document *document = &spec->document;
	struct arena *arena = spec->arena;
	document_item(
		document,
		"Before anything is sent, that machine gives an AMD SEV-SNP report, which is "
		"checked here and stored with the run. A report that fails refuses the launch.");
	document_item(
		document,
		"The report proves that a processor which chains to %s launched the guest from a "
		"listed measurement (%s), with debugging and migration off and firmware of at "
		"least "
		"%s; and that this guest answered a fresh challenge, naming the SSH host key of "
		"this "
		"very connection.",
		text_list(arena, &attestation->roots, ""),
		text_list(arena, &attestation->measurements, ""),
		shown_tcb(arena, &attestation->min_tcb));
	document_item(
		document,
		"It does not prove anything that the measurement leaves out. That covers only the "
		"guest's first memory: its firmware, and with measured direct boot its kernel, "
		"initrd "
		"and command line. The guest's disk, with sshd, its host key, cordon and the "
		"runtime, "
		"counts only if what was measured checks it. Nor does it show what has happened "
		"since "
		"the launch, who else can log in, or that no certificate was revoked.");
	document_item(
		document,
		"The work is kept in the guest's memory, and a guest with swap is refused. "
		"The hypervisor still sees its timing and its traffic's size, and can stop it.");
	document_item(
		document,
		"Model calls still leave: %s. The workspace and the record are also on this "
		"machine, which no report covers.",
		spec->policy->model.provider == PROVIDER_NONE
			? "this policy has no model, but an agent outside sends on what it is "
			  "shown"
			: "they go from this machine to the provider, which can read them");
}

void spec_host(struct spec *spec)
{
	const struct policy *policy = spec->policy;
	struct document *document = &spec->document;
	if (!policy->host)
		return;
	document_item(
		document,
		"The boundary is on %s, over SSH with a known host key, and is that host's word: "
		"cordon cannot check it from here. Whoever is root there, or can log in as the "
		"same "
		"user, can read and change the work, and use all that the sandbox is granted.",
		policy->host);
	document_item(
		document,
		"The policy, the broker's credentials, approvals, the proxies and the log stay "
		"on this machine. The host gets the image, the workspace without its hidden "
		"files, the mounts, the commands and their variables.%s",
		policy_gives_secrets(policy)
			? " This policy puts a secret in `env`, so the host gets that too."
			: "");
	if (policy->tier == TIER_CONFIDENTIAL)
		write_attestation(spec);
}
