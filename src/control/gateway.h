/* The supervisor's socket, for `exec`, `cp`, `mcp` and the operator's answers. */
#pragma once

#include "admission/admission.h"
#include "workspace/workspace.h"

struct gateway {
	/* Set by the launch. */
	struct context *context;
	struct admission *admission;
	struct workspace *workspace;
	struct boundary *boundary;
	const string_list *env;
	/* Returns what the operator is to be told, or NULL. */
	const char *(*change_grant)(void *user, const struct order *order, const struct ucred *who,
				    struct error *err);
	int (*renew_grants)(void *user, struct error *err); /* before each request; or NULL */
	void *user;
	bool takes_work; /* otherwise it starts nothing but what has a terminal */
	bool takes_only_commit;
	bool asks_writes; /* in set-up, where a file such as .npmrc decides what a step runs */

	int listener; /* -1 until it is open */
	struct request *requests;
	size_t connections, most_connections;
	size_t lingering; /* trees of processes that have outlived their commands */
	struct workspace_update after_lingering;
	uint32_t last_stream;
	json_int_t last_number;
	const struct request *exporter; /* while it has the lock, nothing may start */
};

int gateway_open(struct gateway *gateway, struct error *err);
/* Frees the requests that are over. Not from a handler, whose turn may still name them. */
void gateway_prune(struct gateway *gateway);
void gateway_tick(struct gateway *gateway, struct loop *loop);
void gateway_watch(struct gateway *gateway, struct loop *loop);
/* A frame from cordon-init about a request's stream. */
int gateway_handle(struct gateway *gateway, const struct frame *frame,
		   const struct message *message, struct error *err);
/* Once the sandbox is gone and its outcome is known: answers every caller that still waits. */
void gateway_finish(struct gateway *gateway);
/* Whether all callers have their answers. */
bool gateway_is_drained(const struct gateway *gateway);
void gateway_close(struct gateway *gateway);
