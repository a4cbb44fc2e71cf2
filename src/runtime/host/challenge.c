/* A confidential host proves itself before it learns anything but cordon's version. */
#include <sodium.h>

#include "base/text.h"
#include "base/units.h"
#include "runtime/host/link.h"

enum {
	REPORT_TIMEOUT_MS = 120000
};

int link_challenge(struct host_link *link, struct stored_attestation *proof,
		   uint8_t report_data[REPORT_DATA_BYTES], struct error *err)
{
	auto_buf struct buf payload = { 0 };
	struct host_evidence sent;
	struct frame frame;
	randombytes_buf(proof->nonce, sizeof proof->nonce);
	proof->host_key = link->host_key;
	proof->time = wall_clock_ms();
	attestation_bind(proof->nonce, link->host_key, report_data);
	buf_add(&payload, proof->nonce, sizeof proof->nonce);
	buf_add_string(&payload,
		       arena_strndup(link->arena, link->host_key, strcspn(link->host_key, " ")));
	channel_post(&link->channel, &(struct frame){ HOST_CHALLENGE, 0, slice_of(&payload) });
	if (link_await(link, REPORT_TIMEOUT_MS, &frame, err) < 0)
		return fail_within(err, "it gave no attestation report");
	if (frame.type != HOST_EVIDENCE || !host_evidence_decode(frame.payload, &sent))
		return fail(err, "it gave no attestation report: its answer is malformed");
	proof->evidence.provider = arena_strdup(link->arena, sent.provider);
	buf_add(&proof->evidence.report, sent.report.ptr, sent.report.len);
	buf_add(&proof->evidence.certificates, sent.certificates.ptr, sent.certificates.len);
	return 0;
}

int link_open_trusted(struct arena *arena, const struct launch *launch, struct host_link *link,
		      struct stored_attestation *proof, struct error *err)
{
	uint8_t report_data[REPORT_DATA_BYTES];
	if (link_open(arena, launch, link, err) < 0)
		return -1;
	if (launch->policy->tier != TIER_CONFIDENTIAL)
		return 0;
	if (link_challenge(link, proof, report_data, err) < 0)
		return -1;
	proof->facts = attestation_verify(arena, &launch->policy->attestation, &proof->evidence,
					  report_data, err);
	return proof->facts ? 0 : -1;
}
