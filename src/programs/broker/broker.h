/* A call's life in cordon-broker: read whole, checked, asked about, sent anew, and passed back. */
#pragma once

#include <curl/curl.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <openssl/ssl.h>

#include "credentials/broker_config.h"
#include "programs/broker/parsers.h"
#include "programs/egress/parse.h"
#include "wire/broker.h"

struct origin_server {
	struct host host;
	uint16_t port;
	bool is_tls;
	struct buf addresses; /* of what is dialled, which may be the parent proxy */
	int64_t resolved_at;
};

enum {
	MOST_UNSENT = 128 << 10 /* bytes that wait for a client */
};

struct route;
typedef void renewal_handler(struct route *route, const char *error); /* NULL if all went well */

struct route {
	struct route_config config;      /* zeroed for a model that the policy lacks */
	const struct provider *provider; /* NULL for a service */
	struct origin_server server;
	SSL_CTX *inside; /* NULL where the sandbox speaks plain HTTP */
	struct credential credential;
	struct arena credential_arena;
	char *token; /* from an exchange */
	int64_t token_ends_at, renewed_at;
	unsigned generation; /* of what authorises a call */
	renewal_handler *renewed;
	bool is_renewing;
	bool was_refreshed_outside; /* as the last reading of its profile showed */
};

struct transfer {
	CURL *easy;
	struct origin_server *server;
	struct curl_slist *headers, *addresses, *detour;
	struct lookup *lookup;
	bool is_running, has_sent;
	bool was_unanswered; /* a kept connection ended after the request, with no reply */
	/* error is NULL if the whole reply came. It is called once, unless the transfer is dropped.
	 */
	void (*ended)(struct transfer *transfer, const char *error);
	char error[CURL_ERROR_SIZE];
};

enum call_phase {
	CALL_ARRIVING,
	CALL_ASKING,
	CALL_AWAITING_TOKEN,
	CALL_SENT
};

struct header {
	const char *name, *value;
};

struct call {
	struct transfer transfer; /* first, so that its callbacks find the call */
	struct arena arena;
	uint32_t id;
	enum call_phase phase;
	struct client *client; /* NULL once it has hung up */
	struct route *route;
	const char *method;
	struct target_parts target;
	VEC(struct header) headers;
	struct buf body;
	struct inference inference;
	json_t *facts; /* for the supervisor */
	int64_t started_at;
	unsigned generation;
	bool is_retried, wants_retry, needs_renewal; /* after a 401 */
	bool is_resent, may_have_arrived;
	bool counts; /* against a budget or an approval, so it must not be sent twice */
	bool allows_range;

	int status, upstream_status;
	struct buf head;
	struct scrubber scrubber;
	const char *length;    /* as the upstream stated it, or NULL */
	const char *signature; /* a secret of this call alone, or NULL */
	const char *fault;     /* why the reply's head was not taken, or NULL */
	bool is_encoded, is_framed, has_head, has_replied, is_chunked, is_paused, is_answered_here;
	bool is_failed_upstream; /* the server, or the way there, has failed */
	struct meter meter;
	uint64_t sent, received;
};

struct client {
	struct bufferevent *stream;
	struct route *first; /* of those at the host and port that it called */
	struct call *call;
	enum {
		READ_HEAD,
		READ_BODY,
		READ_CHUNK_SIZE,
		READ_CHUNK_END,
		READ_TRAILER,
		READ_NOTHING, /* the request is whole */
		CLOSING
	} stage;
	uint64_t owed; /* of the body or chunk */
	bool sends_chunks, takes_chunks, keeps_alive, is_cut;
	int64_t received_at;
	size_t place;
};

struct broker {
	struct event_base *base;
	struct channel channel;
	struct broker_config config;
	struct route routes[MAX_MODELS + MAX_SERVICES];
	size_t route_count;
	struct call *calls[BROKER_MAX_CALLS];
	struct secrets secrets;
	json_t *reply_ids;     /* as keys: those that the model has given in this run */
	const char *authority; /* the run's CA, or "" */
	uint64_t body_bytes;
	unsigned launch_steps; /* that must end before it is ready */
	bool is_ready;
};
extern struct broker broker;

/* clients.c */
void client_accept(int fd, struct route *first);

/* call.c, forward.c and call_end.c. One that can end the call must be its last use. */
struct call *call_begin(struct client *client); /* NULL when there is no room */
/* Returns false if it has refused the call. */
bool call_take_head(struct call *call, const struct request_head *head);
void call_take_body(struct call *call);
void call_handle_verdict(struct call *call, const json_t *verdict);
void call_lose_client(struct call *call);
void forward_call(struct call *call);
void call_refuse(struct call *call, int status, const char *reason);
/* reason is NULL if all went well. */
void call_end(struct call *call, const char *reason);
/* Ends it with no report. */
void call_free(struct call *call, bool is_whole);
void call_note_request(struct call *call);

/* agent_command.c */
bool is_agent_command(const struct call *call);
int agent_command_ask(struct call *call, struct error *err);
/* refusal is NULL if it may run. */
void agent_command_answer(struct call *call, const char *refusal);

/* reply.c. The first two are libcurl's callbacks, whose argument is the call. */
size_t reply_take_header(char *bytes, size_t size, size_t len, void *argument);
size_t reply_take_body(char *bytes, size_t size, size_t len, void *argument);
void reply_end(struct call *call, bool is_whole);
void reply_with_json(struct call *call, int status, json_t *body);
void client_write(struct client *client, const void *bytes, size_t len);
bool client_is_behind(const struct client *client);
/* Once its reply is written, or is cut short. */
void client_end_reply(struct client *client, bool is_whole);

/* upstream.c */
int upstream_prepare(struct error *err);
/* target is a path with its query. Add to transfer->headers and set callbacks, then start it. */
void transfer_init(struct transfer *transfer, struct origin_server *server, const char *method,
		   const char *target, const struct buf *body);
void transfer_add_header(struct transfer *transfer, const char *name, const char *value);
/* Each is "Name: value". */
void transfer_add_headers(struct transfer *transfer, const string_list *lines);
/* `ended` may be called before this returns. */
void transfer_start(struct transfer *transfer);
void transfer_drop(struct transfer *transfer);
/* For a service at the launch, so that the supervisor knows its addresses. */
void upstream_resolve_first(struct route *route);
/* Loads the roots now, so that the first call does not wait for that. */
void upstream_warm_up(void);

/* tokens.c */
int route_take_credential(struct route *route, const json_t *given, struct error *err);
bool route_needs_renewal(const struct route *route);
bool route_has_token(const struct route *route);
void route_renew(struct route *route, renewal_handler *renewed);
void route_handle_credential(struct route *route, const json_t *message);
/* Gets the first token, and makes the checks that a launch needs. */
void route_launch(struct route *route);

/* sigv4.c: adds the headers. Returns the signature. */
const char *sigv4_sign(struct call *call, const char *path);

/* authority.c: gives each service with TLS its certificate. Returns the CA's, or "" if none has. */
const char *authority_issue(struct arena *arena, struct error *err);

/* state.c */
_Noreturn void broker_exit(int status);
_Noreturn void broker_give_up(const char *reason);
void broker_end_launch_step(void);
const char *call_find_header(const struct call *call, const char *name);
const char *call_header(const struct call *call, const char *name); /* "" when absent */
void call_drop_body(struct call *call);
