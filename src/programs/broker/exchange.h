#pragma once

#include "programs/broker/broker.h"

#define FORM_TYPE "application/x-www-form-urlencoded"

/* error is NULL if a JSON object came, or with wants_text any text, as {text}. */
typedef void answer_handler(struct route *route, const json_t *answer, const char *error);

struct exchange {
	struct transfer transfer; /* first, so that its callbacks find the exchange */
	struct route *route;
	struct buf request, answer;
	bool wants_text;
	answer_handler *answered;
};

/* A POST, or without a body a GET. Add its headers, and then start its transfer. */
struct exchange *exchange_begin(struct route *route, struct origin_server *server, const char *path,
				const char *body, const char *type, answer_handler *answered);

/* google.c */
/* The form that asks for a service account's token, or NULL. */
const char *google_token_request(struct arena *arena, const struct credential *credential,
				 struct error *err);
/* done gets an OAuth answer. */
void google_ask_for_token(struct route *route, answer_handler *done);
/* Ends a step of the launch, or gives up. */
void google_check_permissions(struct route *route);
