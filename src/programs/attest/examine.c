/* Each check of a report, and the facts that it states. */
#include "programs/attest/examine.h"

#include <sodium.h>

#include "attestation/checks.h"
#include "base/base64.h"
#include "base/text.h"
#include "programs/attest/certificates.h"

struct examination {
	struct arena *arena;
	const json_t *question;
	struct slice bytes, certificates, challenge;
	X509_STORE *roots; /* NULL if the policy has none */
	struct snp_report report;
	bool is_read; /* whether `report` is filled in */
	X509 *leaf;
	const char *root; /* its fingerprint, once the chain has reached it */
};

/* A check gives -1, 0 if it passed, or this. Except for a pass, err says why. */
enum {
	SKIPPED = 1
};
#define skip(err, ...) (error_format(err, 0, __VA_ARGS__), SKIPPED)

static const char *hex_of(struct arena *arena, struct slice bytes)
{
	size_t size = 2 * bytes.len + 1;
	return sodium_bin2hex(arena_alloc(arena, size), size, bytes.ptr, bytes.len);
}

static int check_hardware(struct examination *exam, struct error *err)
{
	return snp_check_hardware(json_string_value(json_object_get(exam->question, "provider")),
				  exam->bytes, err);
}

static int check_format(struct examination *exam, struct error *err)
{
	exam->is_read = snp_report_parse(exam->bytes, &exam->report, err) == 0;
	return exam->is_read ? 0 : -1;
}

static int check_chain(struct examination *exam, struct error *err)
{
	struct fingerprint root;
	if (!(exam->leaf = leaf_find(exam->certificates, exam->report.key, err)))
		return -1;
	if (!exam->roots)
		return skip(err,
			    "the policy has no attestation.roots, so anyone could have made it");
	if (roots_check_leaf(exam->roots, exam->leaf, (time_t)json_get_int(exam->question, "now"),
			     &root, err) < 0)
		return -1;
	exam->root = hex_of(exam->arena, (struct slice){ root.bytes, sizeof root.bytes });
	return leaf_check_extensions(exam->leaf, &exam->report, err);
}

static int check_signature(struct examination *exam, struct error *err)
{
	return exam->leaf ? leaf_check_signature(exam->leaf, &exam->report, err)
			  : skip(err, "there is no certificate to check it with");
}

static int check_challenge(struct examination *exam, struct error *err)
{
	struct slice answer = exam->report.report_data;
	if (!json_object_get(exam->question, "report_data"))
		return skip(err, "there was no challenge, so it may be old, or another machine's");
	if (exam->challenge.len != answer.len ||
	    memcmp(exam->challenge.ptr, answer.ptr, answer.len) != 0)
		return fail(err, "it does not answer this challenge with this host key, so it is "
				 "replayed, or another machine's");
	return 0;
}

static int check_debug(struct examination *exam, struct error *err)
{
	return exam->report.policy & GUEST_ALLOWS_DEBUG
		       ? fail(err, "the guest allows debugging, so its host can read its memory")
		       : 0;
}

static int check_migration(struct examination *exam, struct error *err)
{
	struct slice agent = exam->report.migration_agent;
	if (exam->report.policy & GUEST_ALLOWS_MIGRATION)
		return fail(err, "the guest allows a migration agent, which can export its memory");
	if (!is_filled_with(agent, 0xff) && !is_filled_with(agent, 0))
		return fail(err, "the guest has a migration agent, which can export its memory");
	return 0;
}

/* Code can ask in the name of its own level or a less privileged one, and only 0 is measured. */
static int check_vmpl(struct examination *exam, struct error *err)
{
	if (exam->report.vmpl == UINT32_MAX)
		return fail(err, "the host asked for it, and not the guest");
	if (exam->report.vmpl != 0)
		return fail(err,
			    "it was asked for at VMPL %u, and only the code that was measured is "
			    "known to run at 0",
			    exam->report.vmpl);
	return 0;
}

/* Each of the four can have had, or can get, the guest's secrets. */
static int check_min_tcb(struct examination *exam, struct error *err)
{
	const json_t *floor = json_object_get(exam->question, "min_tcb");
	if (!floor)
		return skip(err, "the policy has no attestation.min_tcb");
	for (int kind = 0; kind < TCB_KINDS; kind++) {
		const struct tcb *tcb = &exam->report.tcb[kind];
		for (int part = 0; part < tcb->parts; part++) {
			const char *name = tcb_part_names[part];
			if (!json_is_integer(json_object_get(floor, name)))
				return fail(err, "this processor needs `%s` in attestation.min_tcb",
					    name);
			if (tcb->of[part] < json_get_int(floor, name))
				return fail(
					err,
					"its %s TCB has %s %d, and attestation.min_tcb needs %lld",
					tcb_kind_names[kind], name, tcb->of[part],
					json_get_int(floor, name));
		}
	}
	/* The other levels count differently on each processor, and this floor is Turin's. */
	if (exam->report.tcb[TCB_REPORTED].parts < TCB_PARTS &&
	    json_object_get(floor, tcb_part_names[TCB_FMC]))
		return fail(err, "attestation.min_tcb has `fmc`, so it is for Turin, and this "
				 "processor is older");
	return 0;
}

static int check_measurement(struct examination *exam, struct error *err)
{
	string_list listed =
		json_strings(exam->arena, json_object_get(exam->question, "measurements"));
	const char *measurement = hex_of(exam->arena, exam->report.measurement);
	if (!listed.len)
		return skip(err, "the policy has no attestation.measurements");
	return list_has(&listed, measurement)
		       ? 0
		       : fail(err, "%s is not in attestation.measurements", measurement);
}

static json_t *run_checks(struct examination *exam)
{
#define ROW(name) { #name, check_##name },
	static const struct {
		const char *name;
		int (*run)(struct examination *exam, struct error *err);
	} checks[] = { ATTESTATION_CHECKS(ROW) };
	json_t *results = json_array();
	bool is_unreadable = false;
	array_each(check, checks) {
		struct error err;
		int status = is_unreadable ? skip(&err, "the report cannot be read")
					   : check->run(exam, &err);
		const char *result = status < 0 ? CHECK_FAILED
				     : status   ? CHECK_SKIPPED
						: CHECK_PASSED;
		is_unreadable |= status < 0 && !exam->is_read;
		json_push(results, json_pack("{ssssso}", "check", check->name, "result", result,
					     "detail", json_text(status ? err.text : NULL)));
	}
	return results;
}

static void put_hex(json_t *facts, const char *key, struct slice bytes)
{
	auto_arena struct arena arena = { 0 };
	json_put(facts, key, json_text(hex_of(&arena, bytes)));
}

static json_t *state_facts(const struct examination *exam)
{
	struct arena *arena = exam->arena;
	const struct snp_report *report = &exam->report;
	const X509 *leaf = exam->leaf;
	uint64_t firmware = little_endian(report->firmware);
	json_t *tcbs = json_object(), *facts = json_pack("{sssi}", "hardware", "AMD SEV-SNP",
							 "report_version", (int)report->version);
	json_put(facts, "product", json_text(leaf ? leaf_product(arena, leaf) : report->product));
	json_put(facts, "firmware",
		 json_sprintf("%d.%d.%d", (uint8_t)(firmware >> 16), (uint8_t)(firmware >> 8),
			      (uint8_t)firmware));
	put_hex(facts, "measurement", report->measurement);
	for (int kind = 0; kind < TCB_KINDS; kind++)
		json_put(tcbs, tcb_kind_names[kind], tcb_to_json(&report->tcb[kind]));
	json_put(facts, "tcb", tcbs);
	json_put(facts, "signing_key", json_text(signing_key_names[report->key]));
	json_put(facts, "cloud_provider",
		 json_text(leaf ? leaf_cloud_provider(arena, leaf) : NULL));
	json_put(facts, "root_sha256", json_text(exam->root));
	put_hex(facts, "chip_id", report->chip_id);
	json_put(facts, "guest_policy", json_sprintf("0x%llx", (unsigned long long)report->policy));
	json_put(facts, "debug", json_boolean(report->policy & GUEST_ALLOWS_DEBUG));
	json_put(facts, "migration", json_boolean(report->policy & GUEST_ALLOWS_MIGRATION));
	json_put(facts, "smt", json_boolean(report->policy & GUEST_ALLOWS_SMT));
	json_put(facts, "platform_info",
		 json_sprintf("0x%llx", (unsigned long long)report->platform));
	json_put(facts, "vmpl", json_integer(report->vmpl));
	json_put(facts, "guest_svn", json_integer(report->guest_svn));
	put_hex(facts, "report_id", report->report_id);
	put_hex(facts, "report_data", report->report_data);
	put_hex(facts, "host_data", report->host_data);
	put_hex(facts, "family_id", report->family_id);
	put_hex(facts, "image_id", report->image_id);
	put_hex(facts, "id_key_digest", report->id_key);
	put_hex(facts, "author_key_digest", report->author_key);
	return facts;
}

static int decode(const json_t *object, const char *key, struct buf *out, struct error *err)
{
	return base64_read(json_get_text(object, key), out)
		       ? 0
		       : fail(err, "cordon-attest got a malformed question");
}

static int read_roots(const json_t *files, X509_STORE *roots, struct error *err)
{
	json_each(file, files) {
		auto_buf struct buf pem = { 0 };
		if (decode(file, "content", &pem, err) < 0 ||
		    roots_add(roots, slice_of(&pem), err) < 0)
			return fail_within(err, "attestation.roots: %s",
					   json_get_text(file, "name"));
	}
	return 0;
}

json_t *examine(const json_t *question)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf report = { 0 }, certificates = { 0 }, challenge = { 0 };
	AUTO(roots_free) X509_STORE *roots = must_have(X509_STORE_new());
	const json_t *files = json_object_get(question, "roots");
	struct error err;
	if (read_roots(files, roots, &err) < 0 || decode(question, "report", &report, &err) < 0 ||
	    decode(question, "certificates", &certificates, &err) < 0 ||
	    decode(question, "report_data", &challenge, &err) < 0)
		return json_pack("{so}", "error", json_text(err.text));
	struct examination exam = { &arena,
				    question,
				    slice_of(&report),
				    slice_of(&certificates),
				    slice_of(&challenge),
				    json_array_size(files) ? roots : NULL };
	json_t *verdict = json_pack("{so}", "checks", run_checks(&exam));
	json_put(verdict, "facts", exam.is_read ? state_facts(&exam) : json_null());
	leaf_free(&exam.leaf);
	return verdict;
}
