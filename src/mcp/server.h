/* A live sandbox as a Model Context Protocol server on stdio. It is a client of the gateway. */
#pragma once

#include "policy/policy.h"
#include "record/redact.h"
#include "record/store.h"

enum {
	MCP_DEFAULT_CAPTURE = 32 << 10,
	/* Escaped, and with its base64, an answer must fit the 10 MiB that clients take. */
	MCP_MAX_CAPTURE = 256 << 10,
};

struct served {
	const struct policy *policy;
	const struct redactor *redactor;
	const struct run *run;
	size_t capture_size;
};

/* Returns when stdin closes, or stdout does. */
int mcp_serve(const struct served *served, struct error *err);
