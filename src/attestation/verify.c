/* Asks cordon-attest, and admits a report only if each check is said to have passed. */
#include "attestation/attestation.h"
#include "attestation/checks.h"
#include "base/base64.h"
#include "base/file.h"
#include "base/programs.h"
#include "base/text.h"
#include "base/tool.h"

#define NAME_OF(check) #check,
static const char *const check_names[] = { ATTESTATION_CHECKS(NAME_OF) };

enum {
	VERIFIER_TIMEOUT_MS = 10000
};

static json_t *encode(struct arena *arena, struct slice bytes)
{
	return json_text(bytes.len ? base64_of(arena, bytes, false) : "");
}

static int add_roots(struct arena *arena, const string_list *paths, json_t *question,
		     struct error *err)
{
	json_t *roots = json_array();
	json_put(question, "roots", roots);
	vec_each(path, paths) {
		auto_buf struct buf text = { 0 };
		if (read_file(AT_FDCWD, *path, LARGEST_ROOTS_FILE, &text) < 0)
			return fail_errno(err, "attestation.roots: cannot read %s", *path);
		json_push(roots, json_pack("{soso}", "name", json_text(*path), "content",
					   encode(arena, slice_of(&text))));
	}
	return 0;
}

static int write_question(struct arena *arena, const struct attestation_policy *policy,
			  const struct evidence *evidence, const uint8_t *report_data,
			  struct buf *out, struct error *err)
{
	json_auto_t *question = json_pack("{sI}", "now", (json_int_t)(wall_clock_ms() / 1000));
	if (evidence->report.len > LARGEST_REPORT ||
	    evidence->certificates.len > LARGEST_CERTIFICATES ||
	    (evidence->provider && strlen(evidence->provider) > LONGEST_PROVIDER))
		return fail(err,
			    "the report fails the check 'format': a report may have %s, its "
			    "certificates %s, and its provider's name %d bytes",
			    format_size(LARGEST_REPORT).text,
			    format_size(LARGEST_CERTIFICATES).text, LONGEST_PROVIDER);
	if (add_roots(arena, &policy->roots, question, err) < 0)
		return -1;
	json_put(question, "provider", json_text(evidence->provider));
	json_put(question, "report", encode(arena, slice_of(&evidence->report)));
	json_put(question, "certificates", encode(arena, slice_of(&evidence->certificates)));
	json_put(question, "measurements",
		 json_texts(policy->measurements.at, policy->measurements.len));
	if (report_data)
		json_put(question, "report_data",
			 encode(arena, (struct slice){ report_data, REPORT_DATA_BYTES }));
	if (policy->min_tcb.parts)
		json_put(question, "min_tcb", tcb_to_json(&policy->min_tcb));
	json_add_line(out, question);
	return 0;
}

/* The environment can hold credentials, and could point OpenSSL or the loader at other code. */
static int forget_environment(const void *unused)
{
	return clearenv();
}

static bool is_well_formed(const json_t *verdict)
{
	const json_t *checks = json_object_get(verdict, "checks");
	for (size_t i = 0; i < ARRAY_LEN(check_names); i++)
		if (!text_equal(json_get_text(json_array_get(checks, i), "check"), check_names[i]))
			return false;
	return json_array_size(checks) == ARRAY_LEN(check_names);
}

json_t *attestation_examine(struct arena *arena, const struct attestation_policy *policy,
			    const struct evidence *evidence, const uint8_t *report_data,
			    struct error *err)
{
	auto_arena struct arena scratch = { 0 };
	auto_buf struct buf question = { 0 };
	struct program program;
	if (write_question(&scratch, policy, evidence, report_data, &question, err) < 0 ||
	    program_open(arena, "cordon-attest", &program, err) < 0)
		return NULL;
	close(program.fd);
	auto_close int input = memory_file(slice_of(&question));
	if (input < 0)
		return fail_null_errno(err, "cannot run cordon-attest");
	struct tool tool = { .input = &input,
			     .is_apart = true,
			     .enter = forget_environment,
			     .timeout_ms = VERIFIER_TIMEOUT_MS };
	tool_add(&scratch, &tool, program.path);
	json_auto_t *verdict = tool_ask(&tool, LARGEST_VERDICT, err);
	if (!verdict)
		return NULL;
	if (*json_get_text(verdict, "error"))
		return fail_null(err, "%s", json_get_text(verdict, "error"));
	return is_well_formed(verdict) ? json_incref(verdict)
				       : fail_null(err, "cordon-attest gave a malformed answer");
}

static bool is_skipped_challenge(const json_t *check)
{
	return text_equal(json_get_text(check, "check"), "challenge") &&
	       text_equal(json_get_text(check, "result"), CHECK_SKIPPED);
}

json_t *attestation_accept(const json_t *verdict, bool has_challenge, struct error *err)
{
	const json_t *checks = json_object_get(verdict, "checks");
	json_t *facts = json_object_get(verdict, "facts");
	json_each(check, checks)
		if (text_equal(json_get_text(check, "result"), CHECK_FAILED))
			return fail_null(err, "the report fails the check '%s': %s",
					 json_get_text(check, "check"),
					 json_get_text(check, "detail"));
	json_each(check, checks)
		if (!text_equal(json_get_text(check, "result"), CHECK_PASSED) &&
		    (has_challenge || !is_skipped_challenge(check)))
			return fail_null(err, "the check '%s' was not made: %s",
					 json_get_text(check, "check"),
					 json_get_text(check, "detail"));
	if (!is_well_formed(verdict) || !json_is_object(facts))
		return fail_null(err, "cordon-attest gave a malformed answer");
	return facts;
}

json_t *attestation_verify(struct arena *arena, const struct attestation_policy *policy,
			   const struct evidence *evidence, const uint8_t *report_data,
			   struct error *err)
{
	const char *missing = attestation_missing_key(policy);
	if (missing)
		return fail_null(err, "a report cannot be verified without %s", missing);
	json_auto_t *verdict = attestation_examine(arena, policy, evidence, report_data, err);
	return verdict ? json_incref(attestation_accept(verdict, report_data, err)) : NULL;
}
