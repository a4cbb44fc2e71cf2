/* `cordon attest`: checks a confidential guest's report, and prints what it says. */
#include "attestation/attestation.h"
#include "attestation/checks.h"
#include "base/file.h"
#include "base/text.h"
#include "policy/keys.h"
#include "programs/tools/commands.h"
#include "runtime/host/host.h"
#include "runtime/runtime.h"

static const char *shown_fact(struct arena *arena, const json_t *value)
{
	string_list parts = { 0 };
	if (json_is_string(value))
		return json_string_value(value);
	if (json_is_boolean(value))
		return json_is_true(value) ? "allowed" : "not allowed";
	if (!json_is_object(value))
		return arena_printf(arena, "%lld", json_integer_value(value));
	json_each_member(name, level, value)
		list_printf(arena, &parts, "%s %lld", name, json_integer_value(level));
	return text_list(arena, &parts, "");
}

static void print_facts(struct arena *arena, const json_t *facts)
{
	json_each_member(name, value, facts) {
		const char *text = json_string_value(value);
		/* A field that the guest's owner left empty is all zeros. */
		if (json_is_null(value) || (text && text_only(text, "0")))
			continue;
		if (!text_equal(name, "tcb"))
			print_line("%-18s %s", name, shown_fact(arena, value));
		json_each_member(kind, levels, value)
			print_line("%-18s %s", arena_printf(arena, "%s TCB", kind),
				   shown_fact(arena, levels));
	}
}

static void print_checks(const json_t *checks)
{
	json_each(check, checks) {
		const char *result = json_get_text(check, "result"),
			   *detail = json_get_text(check, "detail");
		print_line("%-18s %s%s%s", json_get_text(check, "check"),
			   text_equal(result, CHECK_SKIPPED) ? "not checked" : result,
			   *detail ? ": " : "", detail);
	}
}

enum freshness {
	NO_CHALLENGE,
	STORED_CHALLENGE,
	FRESH_CHALLENGE
};

/* Prints the facts, each check and the outcome, and returns the exit status. */
static int print_verdict(const struct invocation *call, const json_t *verdict,
			 enum freshness freshness, const char *host_key)
{
	struct error refusal;
	bool is_accepted = attestation_accept(verdict, freshness != NO_CHALLENGE, &refusal);
	json_t *facts = json_object_get(verdict, "facts"),
	       *checks = json_object_get(verdict, "checks");
	if (call->values[OPTION_JSON]) {
		json_auto_t *shown =
			json_pack("{sbsosbsosOsO?}", "accepted", is_accepted, "reason",
				  json_text(is_accepted ? NULL : refusal.text), "fresh",
				  is_accepted && freshness == FRESH_CHALLENGE, "host_key",
				  json_text(host_key), "checks", checks, "facts", facts);
		json_print(shown);
		return is_accepted ? 0 : EXIT_ANSWER_NO;
	}
	print_facts(call->arena, facts);
	if (host_key)
		print_line("%-18s %s", "host_key", host_key);
	if (host_key || json_is_object(facts))
		putchar('\n');
	print_checks(checks);
	putchar('\n');
	if (!is_accepted)
		print_line("Refused: %s.", refusal.text);
	else if (freshness == FRESH_CHALLENGE)
		print_line("Accepted.");
	else
		print_line("Accepted as a saved report. Its freshness was not checked: %s.",
			   freshness == STORED_CHALLENGE
				   ? "the nonce and the host key are the file's own"
				   : "nothing ties it to a time or a connection");
	return is_accepted ? 0 : EXIT_ANSWER_NO;
}

/* No sandbox is made, so the keys that need an image, a runtime or a workspace have no say. */
static int keep_only_attestation(struct arena *arena, const void *place_for_host,
				 const struct policy *terms, struct node *root, string_list *files,
				 struct error *err)
{
	const struct node *host = node_get(root, "host");
	size_t kept = 0;
	if (host && type_ssh_host.read(arena, NULL, host, (void *)place_for_host, err) < 0)
		return blame_field(host, "host", err);
	vec_each(pair, &root->pairs)
		if (text_equal(pair->key->text, "attestation") ||
		    text_equal(pair->key->text, "version"))
			root->pairs.at[kept++] = *pair;
	root->pairs.len = kept;
	return 0;
}

static int load_attestation(const struct invocation *call, struct policy *policy, struct error *err)
{
	struct policy_source source = call->policy;
	const char *host = NULL;
	source.amend = keep_only_attestation;
	source.amendment = &host;
	source.default_mode = workspace_mode_names[WORKSPACE_EMPTY];
	warn_of_unused_policy(call);
	int status = policy_load(call->arena, all_runtimes, &source, policy, err);
	policy->host = host;
	return status;
}

/* It may be a pipe. */
static int read_argument(const char *path, size_t limit, struct buf *out, struct error *err)
{
	auto_close int file = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	if (file >= 0 && read_all(file, limit, out) == 0)
		return 0;
	return errno == EFBIG ? fail(err, "%s is over %s", path, format_size(limit).text)
			      : fail_errno(err, "cannot read %s", path);
}

/* A raw report leaves host_key NULL. */
static int read_saved(const struct invocation *call, struct stored_attestation *saved,
		      struct error *err)
{
	const char *path = call->values[OPTION_REPORT], *certificates = call->values[OPTION_CERTS];
	auto_buf struct buf bytes = { 0 };
	if (read_argument(path, LARGEST_STORED_ATTESTATION, &bytes, err) < 0)
		return -1;
	const char *text = buf_text(&bytes);
	if (text[strspn(text, " \t\r\n")] == '{' && strlen(text) == bytes.len) {
		if (attestation_parse(call->arena, slice_of(&bytes), saved, err) < 0)
			return fail_within(err, "%s", path);
	} else if (!certificates) {
		return fail(err,
			    "%s is not a run's " ATTESTATION_FILE
			    ", so it needs --certs with the certificate of its key",
			    path);
	} else {
		saved->evidence.report = bytes;
		bytes = (struct buf){ 0 };
	}
	if (!certificates)
		return 0;
	buf_free(&saved->evidence.certificates);
	return read_argument(certificates, LARGEST_CERTIFICATES, &saved->evidence.certificates,
			     err);
}

static int attest_saved(const struct invocation *call, struct error *err)
{
	auto_stored_attestation struct stored_attestation saved = { 0 };
	uint8_t report_data[REPORT_DATA_BYTES];
	struct policy policy;
	if (load_attestation(call, &policy, err) < 0 || read_saved(call, &saved, err) < 0)
		return -1;
	if (saved.host_key)
		attestation_bind(saved.nonce, saved.host_key, report_data);
	json_auto_t *verdict =
		attestation_examine(call->arena, &policy.attestation, &saved.evidence,
				    saved.host_key ? report_data : NULL, err);
	return verdict ? print_verdict(call, verdict,
				       saved.host_key ? STORED_CHALLENGE : NO_CHALLENGE,
				       saved.host_key)
		       : -1;
}

static int attest_host(const struct invocation *call, struct error *err)
{
	auto_stored_attestation struct stored_attestation proof = { 0 };
	AUTO(store_close) struct store store = { .fd = -1 };
	uint8_t report_data[REPORT_DATA_BYTES];
	struct policy policy;
	if (call->values[OPTION_CERTS])
		return fail(err, "--certs goes with --report; a host gives its own certificates");
	if (load_attestation(call, &policy, err) < 0)
		return -1;
	if (!policy.host)
		return fail(err,
			    "attest needs a host, in the policy or as --host, or --report FILE");
	if (open_state(call, &store, err) < 0 ||
	    host_challenge(call->arena, &store, &policy, &proof, report_data, err) < 0)
		return -1;
	json_auto_t *verdict = attestation_examine(call->arena, &policy.attestation,
						   &proof.evidence, report_data, err);
	return verdict ? print_verdict(call, verdict, FRESH_CHALLENGE, proof.host_key) : -1;
}

int command_attest(const struct invocation *call, struct error *err)
{
	return call->values[OPTION_REPORT] ? attest_saved(call, err) : attest_host(call, err);
}
