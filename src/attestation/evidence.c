#include <sodium.h>
#include <string.h>

#include "attestation/attestation.h"

/* With its NUL. The nonce has a fixed length, so no two inputs give the same bytes. */
static const char label[] = "cordon attestation v1";

void attestation_bind(const uint8_t nonce[ATTESTATION_NONCE_BYTES], const char *host_key,
		      uint8_t report_data[REPORT_DATA_BYTES])
{
	crypto_hash_sha512_state state;
	crypto_hash_sha512_init(&state);
	crypto_hash_sha512_update(&state, (const uint8_t *)label, sizeof label);
	crypto_hash_sha512_update(&state, nonce, ATTESTATION_NONCE_BYTES);
	crypto_hash_sha512_update(&state, (const uint8_t *)host_key, strlen(host_key));
	crypto_hash_sha512_final(&state, report_data);
}

void evidence_free(struct evidence *evidence)
{
	buf_free(&evidence->report);
	buf_free(&evidence->certificates);
}
