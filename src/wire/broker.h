/*
 * Between the supervisor and cordon-broker, which holds the credentials and parses HTTP. It asks
 * about each call before it makes it. Every payload is a JSON object; its keys are listed here.
 * policy/services.h numbers the routes.
 */
#pragma once

#include "base/base64.h"
#include "base/json.h"
#include "wire/channel.h"

#define PLACEHOLDER "cordon-placeholder"
/* Where an agent client asks before each of its shell commands. */
#define AGENT_COMMAND_PATH "/cordon/command"

enum {
	MODEL_ROUTE = 0,
	BROKER_MAX_CALLS = 2048,
	BROKER_FRAME_LIMIT = 4 << 20, /* from it; a push's refs take the most */
	LONGEST_SECRET = 16 << 10,
	SHORTEST_SECRET = 4
};

enum broker_message {
	/* To cordon-broker. */
	/* See credentials/broker_config.h. */
	BROKER_CONFIG = 1,
	BROKER_CARRY, /* with a connection to the route that the stream names */
	/* For a call: status and reason if it is refused; or once, if it counts, and range. */
	BROKER_VERDICT,
	/* For a route: credential (see providers/credential.h) and tokens; or busy; or error. */
	BROKER_CREDENTIAL,
	BROKER_FINISH,

	/* From cordon-broker. */
	BROKER_READY = 101, /* ca */
	BROKER_FAILED,      /* reason */
	BROKER_ASK,         /* for a call: route, method, path; see programs/broker/call.c */
	BROKER_DONE,        /* for a call: the same, and the fields of its record */
	BROKER_WITHDRAW,    /* for a call whose caller has gone. It still gets its verdict. */
	BROKER_RENEW,       /* for a route, whose credential is to be read again: force */
	BROKER_SAVE,        /* ends a renewal: sealed and expires_at, if it gave a new token */
	BROKER_ADDRESSES,   /* for a route: addresses */
	/* For a call, which gets one verdict: command, cwd, tool_use; or withdrawn. */
	BROKER_COMMAND,
	BROKER_RESEND, /* for a call that was allowed, which gets another verdict: why */
};

/* Whether it can stand in a header. */
bool is_valid_secret(const char *text);
/* Takes over both message and fd, which may be -1. */
void broker_post(struct channel *channel, enum broker_message type, uint32_t stream,
		 json_t *message, int fd);
