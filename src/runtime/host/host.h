/* Questions to the policy's host, outside any run. */
#pragma once

#include "attestation/attestation.h"
#include "record/store.h"
#include "wire/host.h"

/* For any task but a sandbox. The answer is only the host's word. */
json_t *host_ask(struct arena *arena, const struct store *store, const struct policy *policy,
		 enum host_task task, struct error *err);
/* A fresh report, unchecked, and what it must carry. The caller frees it even after a failure. */
int host_challenge(struct arena *arena, const struct store *store, const struct policy *policy,
		   struct stored_attestation *proof, uint8_t report_data[REPORT_DATA_BYTES],
		   struct error *err);
