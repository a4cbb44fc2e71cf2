/* Both sides of an attestation in one process. Usage: attesting KEY_TYPE HOST_KEY POLICY FILE */
#include <fcntl.h>
#include <sodium.h>

#include "attestation/attestation.h"
#include "base/text.h"
#include "runtime/runtime.h"

static int attest(char **words, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_stored_attestation struct stored_attestation stored = { .host_key = words[1],
								     .time = wall_clock_ms() };
	uint8_t report_data[REPORT_DATA_BYTES];
	struct policy policy;
	randombytes_buf(stored.nonce, sizeof stored.nonce);
	attestation_bind(stored.nonce, stored.host_key, report_data);
	if (policy_load(&arena, all_runtimes, &(struct policy_source){ .file = words[2] }, &policy,
			err) < 0 ||
	    attestation_gather(&arena, stored.nonce, words[0], &stored.evidence, err) < 0)
		return -1;
	stored.facts =
		attestation_verify(&arena, &policy.attestation, &stored.evidence, report_data, err);
	return stored.facts ? attestation_write(AT_FDCWD, words[3], &stored, err) : -1;
}

int main(int argc, char **argv)
{
	struct error err = { .text = "it takes four words" };
	if (argc == 5 && sodium_init() >= 0 && attest(argv + 1, &err) == 0)
		return 0;
	say("%s", err.text);
	return EXIT_REFUSED;
}
