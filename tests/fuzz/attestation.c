/* A confidential guest's report, its certificates, and their stored form. */
#include "attestation/attestation.h"
#include "programs/attest/certificates.h"
#include "scratch.h"

static bool lies_within(struct slice part, struct slice whole)
{
	return part.ptr >= whole.ptr && part.ptr + part.len <= whole.ptr + whole.len;
}

static void check_report(struct slice input)
{
	struct snp_report report;
	struct error err = { 0 };
	if (snp_check_hardware(NULL, input, &err) < 0 ||
	    snp_report_parse(input, &report, &err) < 0) {
		require_reason(&err);
		return;
	}
	const struct slice fields[] = {
		report.family_id,       report.image_id, report.report_data, report.measurement,
		report.host_data,       report.id_key,   report.author_key,  report.report_id,
		report.migration_agent, report.chip_id,  report.firmware
	};
	array_each(field, fields)
		require(field->len && lies_within(*field, report.signed_bytes));
	require(input.len == SNP_REPORT_BYTES && report.key <= KEY_VLEK);
	array_each(tcb, report.tcb)
		require(tcb->parts == report.tcb[0].parts && tcb->parts >= TCB_FMC);
	/* Whatever is not signed is the signature, or zero. */
	for (size_t at = SNP_SIGNED_BYTES; at < input.len; at++) {
		struct slice byte = { input.ptr + at, 1 };
		require(!*byte.ptr || lies_within(byte, report.r) || lies_within(byte, report.s));
	}
}

/* Few inputs have a report's length, so the others change single bytes of a good one. */
static void check_changed_report(struct slice changes)
{
	uint8_t bytes[SNP_REPORT_BYTES] = { [0] = 3, [0x0a] = 3, [0x34] = 1, [0x188] = 0x19 };
	uint16_t at;
	for (uint8_t value; slice_take_u16(&changes, &at) && slice_take_u8(&changes, &value);)
		bytes[at % sizeof bytes] = value;
	check_report((struct slice){ bytes, sizeof bytes });
}

static void check_certificates(struct slice input, enum signing_key key)
{
	static const uint8_t zeros[SNP_SIGNED_BYTES];
	struct snp_report report = { .key = key,
				     .tcb[TCB_REPORTED].parts = TCB_FMC,
				     .chip_id = { (const uint8_t *)"a chip", 6 },
				     .signed_bytes = { zeros, sizeof zeros },
				     .r = { zeros, 48 },
				     .s = { zeros, 48 } };
	struct error err = { 0 };
	struct slice entry;
	if (table_find(input, key, &entry, &err) == 0 && entry.len)
		require(lies_within(entry, input) && entry.ptr >= input.ptr + 48);
	AUTO(leaf_free) X509 *leaf = leaf_find(input, key, &err);
	if (!leaf) {
		require_reason(&err);
		return;
	}
	AUTO(roots_free) X509_STORE *none = must_have(X509_STORE_new());
	leaf_check_extensions(leaf, &report, &err);
	require(leaf_check_signature(leaf, &report, &err) < 0);
	require(roots_check_leaf(none, leaf, 0, &(struct fingerprint){ 0 }, &err) < 0);
}

static void check_stored(struct slice input)
{
	auto_arena struct arena arena = { 0 };
	auto_stored_attestation struct stored_attestation stored = { 0 };
	struct error err = { 0 };
	if (attestation_parse(&arena, input, &stored, &err) < 0)
		require_reason(&err);
	else
		require(stored.host_key && stored.evidence.report.len <= LARGEST_REPORT);
}

static void check_attestation(struct slice input)
{
	uint8_t choice = 0;
	slice_take_u8(&input, &choice);
	if (choice == 'r')
		check_report(input);
	else if (choice == 'c')
		check_changed_report(input);
	else if (choice == 's')
		check_stored(input);
	else
		check_certificates(input, choice == 'l' ? KEY_VLEK : KEY_VCEK);
}

#define VCEK_GUID "\x63\xda\x75\x8d\xe6\x64\x45\x64\xad\xc5\xf4\xb9\x3b\xe8\xac\xcd"
#define LAST_ROW "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
/* The least that OpenSSL takes for a certificate, with a product, a level and a chip. */
#define SMALL_CERTIFICATE \
	"\x30\x81\x88\x30\x7d\xa0\x03\x02\x01\x02\x02\x01\x00\x30\x04\x06\x02\x2a\x03\x30\x00" \
	"\x30\x1e\x17\x0d\x32\x36\x30\x31\x30\x31\x30\x30\x30\x30\x30\x30\x5a\x17\x0d\x32\x36" \
	"\x30\x31\x30\x31\x30\x30\x30\x30\x30\x30\x5a\x30\x00\x30\x09\x30\x04\x06\x02\x2a\x03" \
	"\x03\x01\x00\xa3\x3e\x30\x3c\x30\x14\x06\x09\x2b\x06\x01\x04\x01\x9c\x78\x01\x02\x04" \
	"\x07\x16\x05\x4d\x69\x6c\x61\x6e\x30\x11\x06\x0a\x2b\x06\x01\x04\x01\x9c\x78\x01\x03" \
	"\x01\x04\x03\x02\x01\x00\x30\x11\x06\x09\x2b\x06\x01\x04\x01\x9c\x78\x01\x04\x04\x04" \
	"\x63\x68\x69\x70\x30\x04\x06\x02\x2a\x03\x03\x01\x00"

const struct target attestation_target = {
	"attestation",
	check_attestation,
	{ BYTES("r\x04\0\x02\0\x81\0\0\0"), BYTES("c\0\0\x05\x01\xf8\x01\0\x48\x04"),
	  BYTES("c\x01\x88\x1a\x01\x80\x01\x02\xa0\x07"), BYTES("t" SMALL_CERTIFICATE),
	  BYTES("t" VCEK_GUID "\x30\0\0\0\x8b\0\0\0" LAST_ROW SMALL_CERTIFICATE),
	  BYTES("l-----BEGIN CERTIFICATE-----\nMAA=\n-----END CERTIFICATE-----\n"),
	  BYTES("s{\"version\":1,\"time\":\"2026-01-01T00:00:00Z\",\"provider\":null,\"host_key\":"
		"\"k\",\"nonce\":\"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=\",\"report\":\"AA=="
		"\","
		"\"certificates\":\"\",\"facts\":{}}") }
};
