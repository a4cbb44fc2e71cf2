/* The parsers of a report and of a table of certificates, and what admits a verdict. */
#include "attestation/attestation.h"
#include "attestation/checks.h"
#include "programs/attest/certificates.h"
#include "unit.h"

struct bytes {
	uint8_t at[SNP_REPORT_BYTES];
};

static struct bytes plain_report(uint8_t version)
{
	return (struct bytes){
		{ [0] = version, [0x0a] = 3, [0x34] = 1, [0x188] = version > 2 ? 0x19 : 0 }
	};
}

static int parse(const struct bytes *bytes, struct snp_report *report)
{
	return snp_report_parse((struct slice){ bytes->at, sizeof bytes->at }, report,
				&(struct error){ 0 });
}

/* The ranges that may hold anything, from the specification's table and not from the parser. */
static bool is_free(size_t at, uint8_t version)
{
	static const struct {
		size_t from, to;
		uint8_t since;
	} ranges[] = { { 0x04, 0x0b },      { 0x10, 0x34 },   { 0x38, 0x3a },      { 0x3e, 0x41 },
		       { 0x50, 0x182 },     { 0x186, 0x188 }, { 0x18a, 0x18b, 3 }, { 0x1a0, 0x1e2 },
		       { 0x1e6, 0x1eb },    { 0x1ec, 0x1ef }, { 0x1f0, 0x1f2 },    { 0x1f6, 0x1f8 },
		       { 0x1f8, 0x208, 5 }, { 0x2a0, 0x2d0 }, { 0x2e8, 0x318 } };
	return array_any(range, ranges,
			 at >= range->from && at < range->to && version >= range->since);
}

static void only_defined_bytes_may_be_set(void **state)
{
	struct snp_report report;
	for (uint8_t version = 2; version <= 5; version++)
		for (size_t at = 0; at < SNP_REPORT_BYTES; at++) {
			struct bytes bytes = plain_report(version);
			bytes.at[at] ^= 0x80;
			if ((parse(&bytes, &report) == 0) != is_free(at, version))
				fail_msg("byte %#zx of version %d", at, version);
		}
}

static void each_processor_has_its_layout(void **state)
{
	struct bytes milan = plain_report(3), turin = plain_report(3);
	struct snp_report report;
	memcpy(milan.at + 0x1f0, (uint8_t[]){ 1, 2, 0, 0, 0, 0, 3, 4 }, 8);
	assert_int_equal(parse(&milan, &report), 0);
	assert_memory_equal(&report.tcb[TCB_LAUNCH], (&(struct tcb){ { 1, 2, 3, 4 }, 4 }),
			    sizeof(struct tcb));
	turin.at[0x188] = 0x1a;
	memcpy(turin.at + 0x1e0, (uint8_t[]){ 5, 1, 2, 3, 0, 0, 0, 4 }, 8);
	assert_int_equal(parse(&turin, &report), 0);
	assert_memory_equal(&report.tcb[TCB_COMMITTED], (&(struct tcb){ { 1, 2, 3, 4, 5 }, 5 }),
			    sizeof(struct tcb));
}

static void add_row(struct buf *table, bool is_vcek, size_t offset, size_t len)
{
	buf_add(table,
		is_vcek ? "\x63\xda\x75\x8d\xe6\x64\x45\x64\xad\xc5\xf4\xb9\x3b\xe8\xac\xcd"
			: "some other entry",
		16);
	buf_add_u32(table, __builtin_bswap32((uint32_t)offset));
	buf_add_u32(table, __builtin_bswap32((uint32_t)len));
}

static void a_table_gives_its_entry_only_when_whole(void **state)
{
	static const uint8_t zeros[256];
	uint64_t seed = 1;
	struct slice entry;
	struct error err;
	for (int round = 0; round < 300; round++) {
		auto_buf struct buf table = { 0 };
		size_t count = 1 + seeded_random(&seed) % 5, wanted = seeded_random(&seed) % count,
		       len = 1 + seeded_random(&seed) % 40, start = 24 * (count + 1);
		for (size_t i = 0; i < count; i++)
			add_row(&table, i == wanted, start + i * len, len);
		buf_add(&table, zeros, 24 + count * len);
		assert_int_equal(table_find(slice_of(&table), KEY_VCEK, &entry, &err), 0);
		assert_ptr_equal(entry.ptr, table.data + start + wanted * len);
		assert_int_equal(entry.len, len);
		assert_int_equal(table_find(slice_of(&table), KEY_VLEK, &entry, &err), 0);
		assert_int_equal(entry.len, 0);
		buf_truncate(&table, seeded_random(&seed) % table.len);
		assert_int_equal(table_find(slice_of(&table), KEY_VCEK, &entry, &err), -1);
	}
	static const size_t outside[][2] = { { 47, 1 }, { UINT32_MAX, 2 }, { 48, UINT32_MAX } };
	array_each(row, outside) {
		auto_buf struct buf table = { 0 };
		add_row(&table, true, (*row)[0], (*row)[1]);
		buf_add(&table, zeros, sizeof zeros);
		assert_int_equal(table_find(slice_of(&table), KEY_VCEK, &entry, &err), -1);
	}
}

static void only_the_challenge_of_a_saved_report_may_be_skipped(void **state)
{
#define PASSED(name) json_push(checks, json_pack("{ssss}", "check", #name, "result", CHECK_PASSED));
	static const char *const others[] = { CHECK_FAILED, CHECK_SKIPPED, "", "Passed" };
	json_t *checks = json_array();
	json_auto_t *verdict = json_pack("{sos{}}", "checks", checks, "facts");
	struct error err;
	ATTESTATION_CHECKS(PASSED)
	assert_non_null(attestation_accept(verdict, true, &err));
	json_each(check, checks) {
		const char *name = json_get_text(check, "check");
		array_each(other, others) {
			json_put(check, "result", json_text(*other));
			assert_null(attestation_accept(verdict, true, &err));
			assert_contains(err.text, name);
			assert_int_equal(attestation_accept(verdict, false, &err) != NULL,
					 text_equal(name, "challenge") &&
						 text_equal(*other, CHECK_SKIPPED));
		}
		json_put(check, "result", json_text(CHECK_PASSED));
	}
	json_array_remove(checks, 3);
	assert_null(attestation_accept(verdict, true, &err));
}

UNIT_GROUP(attestation)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_defined_bytes_may_be_set),
		cmocka_unit_test(each_processor_has_its_layout),
		cmocka_unit_test(a_table_gives_its_entry_only_when_whole),
		cmocka_unit_test(only_the_challenge_of_a_saved_report_may_be_skipped),
	};
	return cmocka_run_group_tests_name("attestation", tests, NULL, NULL);
}
