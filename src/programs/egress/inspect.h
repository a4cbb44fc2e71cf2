/*
 * Checks what a client sends to an allowed host. Many names share one address, so the name in a
 * TLS hello, and the Host of every plain HTTP request, must be the one that was allowed.
 */
#pragma once

#include "programs/egress/parse.h"

#define UNCHECKED UINT64_MAX

enum stage {
	STAGE_SNIFF,
	STAGE_HEAD,
	STAGE_CHUNK_SIZE,
	STAGE_CHUNK_END,
	STAGE_TRAILER
};

struct inspector {
	struct host host;
	uint16_t port;
	bool raw;        /* names are not checked */
	bool proxy_form; /* requests name their target, and are rewritten */
	bool to_parent;

	enum stage stage;
	uint64_t allowance; /* so many bytes may pass unseen */
	size_t sent_ahead;  /* of the inbox, while it was not yet known to be HTTP */
	size_t requests;
	bool awaits_upgrade; /* nothing passes until the origin has answered */

	const char *fault;
	struct host claimed; /* the other name, or the new target */
	uint16_t claimed_port;
	bool claimed_in_tls;
};

enum finding {
	FINDING_NONE,
	FINDING_MALFORMED,
	FINDING_WRONG_NAME,
	FINDING_NEW_TARGET
};

/* Moves all that may pass from inbox to out. After a finding, the offending bytes stay behind. */
enum finding inspect(struct inspector *inspector, struct buf *inbox, struct buf *out);
