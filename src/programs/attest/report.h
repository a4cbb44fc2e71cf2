/* The ATTESTATION_REPORT of AMD's SEV-SNP firmware ABI (publication 56860), versions 2 to 5. */
#pragma once

#include "policy/policy.h"

enum {
	SNP_REPORT_BYTES = 0x4a0,
	SNP_SIGNED_BYTES = 0x2a0
};

/* Bits of the guest's policy, which is fixed at its launch. */
#define GUEST_ALLOWS_SMT (1ULL << 16)
#define GUEST_ALLOWS_MIGRATION (1ULL << 18)
#define GUEST_ALLOWS_DEBUG (1ULL << 19)

enum signing_key {
	KEY_VCEK, /* the chip's own */
	KEY_VLEK  /* one that AMD gave to a cloud provider */
};

enum tcb_kind {
	TCB_REPORTED,  /* which the signing key was derived from */
	TCB_CURRENT,   /* which is running */
	TCB_COMMITTED, /* the oldest that the host can go back to */
	TCB_LAUNCH,    /* which was running when the guest started */
	TCB_KINDS
};
extern const char *const tcb_kind_names[TCB_KINDS], *const signing_key_names[2];

/* Its slices point into the bytes that were parsed. */
struct snp_report {
	uint32_t version, guest_svn, vmpl;
	uint64_t policy, platform;
	enum signing_key key;
	const char *product; /* Milan, Genoa or Turin; NULL in version 2, which does not say */
	struct tcb tcb[TCB_KINDS];
	struct slice family_id, image_id, report_data, measurement, host_data, id_key, author_key,
		report_id, migration_agent, chip_id;
	struct slice firmware;     /* build, minor and major */
	struct slice signed_bytes; /* all that comes before the signature */
	struct slice r, s;         /* little-endian */
};

/* Fails, with its name, for hardware other than SEV-SNP. provider may be NULL. */
int snp_check_hardware(const char *provider, struct slice bytes, struct error *err);
int snp_report_parse(struct slice bytes, struct snp_report *report, struct error *err);

bool is_filled_with(struct slice bytes, uint8_t value);
/* The little-endian number that up to eight bytes spell. */
uint64_t little_endian(struct slice bytes);
