#include "programs/attest/report.h"

#include <inttypes.h>

#include "attestation/attestation.h"
#include "base/text.h"

enum {
	OLDEST_VERSION = 2,
	FIRST_WITH_CPUID = 3,
	FIRST_WITH_MITIGATIONS = 5,
	NEWEST_VERSION = 5,
	ECDSA_P384_SHA384 = 1,
	SCALAR_BYTES = 48,
	SCALAR_FIELD_BYTES = 72,
	TCB_BYTES = 8,
	TDX_TEE_TYPE = 0x81
};

enum offset {
	AT_VERSION = 0x00,
	AT_GUEST_SVN = 0x04,
	AT_POLICY = 0x08,
	AT_FAMILY_ID = 0x10,
	AT_IMAGE_ID = 0x20,
	AT_VMPL = 0x30,
	AT_ALGORITHM = 0x34,
	AT_CURRENT_TCB = 0x38,
	AT_PLATFORM = 0x40,
	AT_KEY_INFO = 0x48,
	AT_REPORT_DATA = 0x50,
	AT_MEASUREMENT = 0x90,
	AT_HOST_DATA = 0xc0,
	AT_ID_KEY = 0xe0,
	AT_AUTHOR_KEY = 0x110,
	AT_REPORT_ID = 0x140,
	AT_MIGRATION_AGENT = 0x160,
	AT_REPORTED_TCB = 0x180,
	AT_CPUID = 0x188,
	AT_CHIP_ID = 0x1a0,
	AT_COMMITTED_TCB = 0x1e0,
	AT_FIRMWARE = 0x1e8,
	AT_LAUNCH_TCB = 0x1f0,
	AT_MITIGATIONS = 0x1f8,
	AT_R = SNP_SIGNED_BYTES,
	AT_S = AT_R + SCALAR_FIELD_BYTES
};

/* A bit that a later firmware defines could allow the host anything, so it is refused. */
#define KNOWN_POLICY_BITS ((1ULL << 26) - 1)
#define POLICY_ALWAYS_SET (1ULL << 17)
#define KNOWN_PLATFORM_BITS 0xffULL
#define KEY_IS_MASKED 2U

const char *const tcb_kind_names[] = { "reported", "current", "committed", "launch" },
		  *const signing_key_names[] = { "VCEK", "VLEK" };

bool is_filled_with(struct slice bytes, uint8_t value)
{
	for (uint8_t byte; slice_take_u8(&bytes, &byte);)
		if (byte != value)
			return false;
	return true;
}

uint64_t little_endian(struct slice bytes)
{
	uint64_t value = 0;
	uint8_t byte;
	for (int shift = 0; shift < 64 && slice_take_u8(&bytes, &byte); shift += 8)
		value |= (uint64_t)byte << shift;
	return value;
}

/* Empty if it does not lie within the bytes. */
static struct slice field(struct slice bytes, size_t offset, size_t len)
{
	struct slice part = { 0 };
	return slice_skip(&bytes, offset) && slice_take(&bytes, len, &part) ? part
									    : (struct slice){ 0 };
}

static uint32_t number(struct slice bytes, size_t offset, size_t len)
{
	return (uint32_t)little_endian(field(bytes, offset, len));
}

/* A quote has a key's type where SEV-SNP has the high half of its version. */
static bool looks_like_tdx(struct slice bytes)
{
	return (number(bytes, 2, 2) && number(bytes, 4, 4) == TDX_TEE_TYPE) ||
	       (bytes.len == 1024 && number(bytes, 0, 1) == TDX_TEE_TYPE);
}

#define ONLY_SNP "and cordon verifies only AMD SEV-SNP"

int snp_check_hardware(const char *provider, struct slice bytes, struct error *err)
{
	if (provider ? text_equal(provider, "tdx_guest") : looks_like_tdx(bytes))
		return fail(err, "it is from Intel TDX, " ONLY_SNP);
	if (provider && text_equal(provider, "arm_cca_guest"))
		return fail(err, "it is from Arm CCA, " ONLY_SNP);
	if (provider && !text_equal(provider, SNP_PROVIDER))
		return fail(err, "it is from the provider '%s', " ONLY_SNP, provider);
	return 0;
}

static int check_reserved(struct slice bytes, uint32_t version, struct error *err)
{
	const struct {
		size_t from, to;
	} ranges[] = {
		{ AT_KEY_INFO + 4, AT_REPORT_DATA },
		{ AT_CPUID + (version >= FIRST_WITH_CPUID ? 3 : 0), AT_CHIP_ID },
		{ AT_FIRMWARE + 3, AT_FIRMWARE + 4 },
		{ AT_FIRMWARE + 7, AT_LAUNCH_TCB },
		{ AT_MITIGATIONS + (version >= FIRST_WITH_MITIGATIONS ? 16 : 0), SNP_SIGNED_BYTES },
		/* No signature covers these, so they could carry anything into the record. */
		{ AT_R + SCALAR_BYTES, AT_S },
		{ AT_S + SCALAR_BYTES, SNP_REPORT_BYTES },
	};
	array_each(range, ranges)
		if (!is_filled_with(field(bytes, range->from, range->to - range->from), 0))
			return fail(err, "its reserved bytes from %#zx to %#zx are not zero",
				    range->from, range->to - 1);
	return 0;
}

static int read_product(struct slice bytes, struct snp_report *report, struct error *err)
{
	static const struct {
		uint32_t family, first_model, last_model;
		const char *name;
	} products[] = { { 0x19, 0x00, 0x0f, "Milan" },
			 { 0x19, 0x10, 0x1f, "Genoa" },
			 { 0x19, 0xa0, 0xaf, "Genoa" }, /* Bergamo and Siena */
			 { 0x1a, 0x00, 0x11, "Turin" } };
	uint32_t family = number(bytes, AT_CPUID, 1), model = number(bytes, AT_CPUID + 1, 1);
	array_each(product, products)
		if (family == product->family && model >= product->first_model &&
		    model <= product->last_model)
			report->product = product->name;
	return report->product || report->version < FIRST_WITH_CPUID
		       ? 0
		       : fail(err,
			      "its processor, of family %#x and model %#x, is not Milan, Genoa or "
			      "Turin",
			      family, model);
}

static int read_tcbs(struct slice bytes, struct snp_report *report, struct error *err)
{
	enum {
		RESERVED = TCB_PARTS
	};
	static const size_t offsets[TCB_KINDS] = { AT_REPORTED_TCB, AT_CURRENT_TCB,
						   AT_COMMITTED_TCB, AT_LAUNCH_TCB };
	/* What each byte holds, before Turin and in it. */
	static const uint8_t layouts[2][TCB_BYTES] = {
		{ TCB_BOOTLOADER, TCB_TEE, RESERVED, RESERVED, RESERVED, RESERVED, TCB_SNP,
		  TCB_MICROCODE },
		{ TCB_FMC, TCB_BOOTLOADER, TCB_TEE, TCB_SNP, RESERVED, RESERVED, RESERVED,
		  TCB_MICROCODE }
	};
	bool is_turin = report->product && text_equal(report->product, "Turin");
	for (int kind = 0; kind < TCB_KINDS; kind++) {
		report->tcb[kind].parts = is_turin ? TCB_PARTS : TCB_FMC;
		for (size_t at = 0; at < TCB_BYTES; at++) {
			uint8_t part = layouts[is_turin][at],
				level = (uint8_t)number(bytes, offsets[kind] + at, 1);
			if (part != RESERVED)
				report->tcb[kind].of[part] = level;
			else if (level)
				return fail(err, "a reserved byte of its %s TCB is not zero",
					    tcb_kind_names[kind]);
		}
	}
	return 0;
}

static int read_flags(struct slice bytes, struct snp_report *report, struct error *err)
{
	uint32_t algorithm = number(bytes, AT_ALGORITHM, 4),
		 key_info = number(bytes, AT_KEY_INFO, 4);
	report->policy = little_endian(field(bytes, AT_POLICY, 8));
	report->platform = little_endian(field(bytes, AT_PLATFORM, 8));
	if (algorithm != ECDSA_P384_SHA384)
		return fail(err, "its signature algorithm is %u, and not ECDSA P-384 with SHA-384",
			    algorithm);
	/* The kind has three bits, and all above them are reserved. */
	if (key_info >> 2 > KEY_VLEK || key_info & KEY_IS_MASKED)
		return fail(err, "its key information, %#x, says that no VCEK or VLEK signed it",
			    key_info);
	report->key = key_info >> 2;
	if (report->policy & ~KNOWN_POLICY_BITS || !(report->policy & POLICY_ALWAYS_SET))
		return fail(err, "the reserved bits of its guest policy, %#" PRIx64 ", are wrong",
			    report->policy);
	if (report->platform & ~KNOWN_PLATFORM_BITS)
		return fail(err, "its platform information, %#" PRIx64 ", has reserved bits",
			    report->platform);
	return 0;
}

int snp_report_parse(struct slice bytes, struct snp_report *report, struct error *err)
{
	if (bytes.len != SNP_REPORT_BYTES)
		return fail(err, "it has %zu bytes, and a report has %d", bytes.len,
			    SNP_REPORT_BYTES);
	*report = (struct snp_report){
		.version = number(bytes, AT_VERSION, 4),
		.guest_svn = number(bytes, AT_GUEST_SVN, 4),
		.vmpl = number(bytes, AT_VMPL, 4),
		.family_id = field(bytes, AT_FAMILY_ID, 16),
		.image_id = field(bytes, AT_IMAGE_ID, 16),
		.report_data = field(bytes, AT_REPORT_DATA, REPORT_DATA_BYTES),
		.measurement = field(bytes, AT_MEASUREMENT, MEASUREMENT_BYTES),
		.host_data = field(bytes, AT_HOST_DATA, 32),
		.id_key = field(bytes, AT_ID_KEY, 48),
		.author_key = field(bytes, AT_AUTHOR_KEY, 48),
		.report_id = field(bytes, AT_REPORT_ID, 32),
		.migration_agent = field(bytes, AT_MIGRATION_AGENT, 32),
		.chip_id = field(bytes, AT_CHIP_ID, 64),
		.firmware = field(bytes, AT_FIRMWARE, 3),
		.signed_bytes = field(bytes, 0, SNP_SIGNED_BYTES),
		.r = field(bytes, AT_R, SCALAR_BYTES),
		.s = field(bytes, AT_S, SCALAR_BYTES),
	};
	if (report->version < OLDEST_VERSION || report->version > NEWEST_VERSION)
		return fail(err, "its version is %u, and cordon reads %d to %d", report->version,
			    OLDEST_VERSION, NEWEST_VERSION);
	if (read_flags(bytes, report, err) < 0 || check_reserved(bytes, report->version, err) < 0 ||
	    read_product(bytes, report, err) < 0)
		return -1;
	return read_tcbs(bytes, report, err);
}
