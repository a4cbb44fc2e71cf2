/* Between tokens.c, which renews a route's token, and google.c, which knows Google's steps. */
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
/* Ends the renewal with an OAuth answer: access_token and expires_in. */
answer_handler route_take_token;

void google_ask_for_token(struct route *route);
/* Ends a step of the launch, or gives up. */
void google_check_permissions(struct route *route);
