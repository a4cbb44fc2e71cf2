/*
 * A confidential guest's proof of what it is: getting it there, checking it here, and storing it.
 * Nothing in this folder parses a report or a certificate. cordon-attest does, confined.
 */
#pragma once

#include "base/units.h"
#include "policy/policy.h"

enum {
	ATTESTATION_NONCE_BYTES = 32,
	REPORT_DATA_BYTES = 64,
	/* Far above SEV-SNP's 1,184 bytes, so that another kind can be refused by name. */
	LARGEST_REPORT = 32 << 10,
	LARGEST_CERTIFICATES = 64 << 10,
	LONGEST_PROVIDER = 64,
	LONGEST_HOST_KEY = 8 << 10,
	LARGEST_STORED_ATTESTATION = 1 << 20
};

#define SNP_PROVIDER "sev_guest"

/* All of it is the host's word until it is verified. */
struct evidence {
	struct buf report;
	struct buf certificates; /* configfs-tsm's table, or PEM, or DER */
	const char *provider;    /* as configfs-tsm names it; NULL if that is not known */
};
void evidence_free(struct evidence *evidence);
#define auto_evidence AUTO(evidence_free)

/* The report_data that ties a report to one challenge and one host key, as "TYPE BASE64". */
void attestation_bind(const uint8_t nonce[ATTESTATION_NONCE_BYTES], const char *host_key,
		      uint8_t report_data[REPORT_DATA_BYTES]);

/*
 * In the guest: gets a report that is bound to the nonce and to the guest's own host key of that
 * type, such as ssh-ed25519. The key is never the caller's word, or a machine in the middle could
 * have its own signed. Other hardware gives only its provider, for the verifier to refuse. The
 * caller frees the evidence, even after a failure.
 */
int attestation_gather(struct arena *arena, const uint8_t nonce[ATTESTATION_NONCE_BYTES],
		       const char *key_type, struct evidence *evidence, struct error *err);

/*
 * The report's facts if every check passed. Otherwise NULL, and the error names the check. The
 * policy needs all three keys. Only a saved report may go without report_data.
 */
json_t *attestation_verify(struct arena *arena, const struct attestation_policy *policy,
			   const struct evidence *evidence, const uint8_t *report_data,
			   struct error *err);

/*
 * For showing a report, and never for admitting one: {checks, facts}. Each of checks is {check,
 * result, detail}, where result is passed, failed or skipped. A key that the policy lacks skips
 * its check. facts is null if the report cannot be read. NULL means that nothing was examined.
 */
json_t *attestation_examine(struct arena *arena, const struct attestation_policy *policy,
			    const struct evidence *evidence, const uint8_t *report_data,
			    struct error *err);
/* The facts of such a verdict, which stay its own, on the terms of attestation_verify. */
json_t *attestation_accept(const json_t *verdict, bool has_challenge, struct error *err);

#define ATTESTATION_FILE "attestation.json"

struct stored_attestation {
	struct evidence evidence;
	uint8_t nonce[ATTESTATION_NONCE_BYTES];
	const char *host_key;
	int64_t time; /* of the check, in milliseconds since the epoch */
	json_t *facts;
};
int attestation_write(int dir, const char *name, const struct stored_attestation *stored,
		      struct error *err);
/* What it reads is only what the file says. The caller frees it, even after a failure. */
int attestation_read(struct arena *arena, int dir, const char *name,
		     struct stored_attestation *stored, struct error *err);
int attestation_parse(struct arena *arena, struct slice text, struct stored_attestation *stored,
		      struct error *err);
void stored_attestation_free(struct stored_attestation *stored);
#define auto_stored_attestation AUTO(stored_attestation_free)
