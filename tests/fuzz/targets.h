/* What must hold for any input to a parser. libFuzzer and the unit tests both drive these. */
#pragma once

#include <stdio.h>

#include "base/address.h"
#include "base/text.h"

struct target {
	const char *name;
	void (*check)(struct slice input);
	struct slice seeds[16]; /* up to the first empty one */
	/* A slow target makes this many times fewer runs in a short pass. 0 stands for 1. */
	unsigned weight;
};

extern const struct target host_target, dns_target, http_target, chunk_target, tls_target,
	socks_target, inspect_target, channel_target, spawn_target, contents_target,
	terminal_target, shell_target, decimal_target, order_target, bundle_target, tunnel_target,
	sync_target, url_target, body_target, stream_target, scrub_target, policy_target,
	values_target, rules_target, workspace_target, record_target, batch_target, mcp_target,
	credentials_target, image_target, unpack_target, helpers_target, launch_target,
	answers_target, compose_target, ports_target, attestation_target, toml_target,
	remote_target;
/* All of them, up to a NULL. */
extern const struct target *const all_targets[];

/* Call it while there is one thread. Without it, some targets pass over their inputs. */
bool scratch_may_be_root(void);

/* A string literal, which may hold NUL, as the initialiser of a slice. */
#define BYTES(text) \
	{ \
		(const uint8_t *)(text), sizeof(text) - 1 \
	}

#define require(condition) ((condition) ? (void)0 : broken(__FILE__, __LINE__, #condition))
_Noreturn void broken(const char *file, int line, const char *condition);

bool same_bytes(struct slice left, struct slice right);
bool starts_with(struct slice whole, struct slice start);
void require_canonical(const struct host *host);

/* Cuts an input into pieces, at points that depend on all of its bytes. */
struct cutter {
	struct slice rest;
	uint64_t state;
	size_t longest;
};
struct cutter cutter_of(struct slice input);
bool cutter_next(struct cutter *cutter, struct slice *piece);
/* The input up to one such point. */
struct slice some_start_of(struct slice input);

/* A ClientHello for a.example, without its record. */
#define HELLO_START "\x01\x00\x00\x3d\x03\x03"
#define HELLO_REST \
	"0123456789abcdefghijklmnopqrstuv\x00\x00\x02\x13\x01\x01\x00" \
	"\x00\x12\x00\x00\x00\x0e\x00\x0c\x00\x00\x09" \
	"a.example"
#define HELLO_IN_ONE_RECORD "\x16\x03\x01\x00\x41" HELLO_START HELLO_REST
#define HELLO_IN_TWO_RECORDS "\x16\x03\x01\x00\x06" HELLO_START "\x16\x03\x01\x00\x3b" HELLO_REST
