/* What cordon and cordon-attest agree on. The question and the verdict are each one JSON object. */
#pragma once

/* In the order of a verdict. Refusals give these names, so they must not change. */
#define ATTESTATION_CHECKS(row) \
	row(hardware) row(format) row(chain) row(signature) row(challenge) row(debug) \
		row(migration) row(vmpl) row(min_tcb) row(measurement)

#define CHECK_PASSED "passed"
#define CHECK_FAILED "failed"
#define CHECK_SKIPPED "skipped"

/* In the guest, for a hypervisor that gives no certificates. */
#define GUEST_CERTIFICATE "/etc/cordon/vcek.pem"

enum {
	LARGEST_ROOTS_FILE = 64 << 10,
	LARGEST_QUESTION = 8 << 20,
	LARGEST_VERDICT = 64 << 10
};
