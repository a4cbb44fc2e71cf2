/* A connection's life in cordon-egress: greeting, asking, dialling, carrying. */
#pragma once

#include <event2/event.h>

#include "programs/egress/flow.h"
#include "programs/egress/inspect.h"
#include "wire/egress.h"

enum phase {
	PHASE_GREETING,
	PHASE_SOCKS_REQUEST,
	PHASE_NEW_TARGET, /* a further request on an open connection has named another */
	PHASE_ASKING,     /* the supervisor; nothing but its answer ends this phase */
	PHASE_RESOLVING,  /* likewise the resolver */
	PHASE_DELAYED,
	PHASE_DIALLING,
	PHASE_PARENT_REPLY,
	PHASE_OPEN,
	PHASE_REFUSING,
};

struct connection {
	uint32_t id;
	enum phase phase;
	enum via via;
	bool on_record;  /* the supervisor waits for a report of how it ended */
	bool via_parent; /* addresses are then the parent proxy's */
	struct end client, origin;
	struct flow up, down;
	struct buf inbox;
	struct inspector inspector; /* holds the target */
	struct host parent_target;
	struct ip addresses[EGRESS_MAX_ADDRESSES];
	size_t address_count, addresses_tried;
	int dial_error;
	uint64_t own_bytes_up, own_bytes_down; /* the proxy's own, which are not counted */
	uint64_t received_before_request;      /* down.total when the last request went out */
	int64_t greeted_at, asked_at;
	struct event *timer, *expiry, *again;
};

struct egress {
	struct event_base *base;
	struct evdns_base *resolver;
	/* These act by the phase, when a socket is ready and when the timer runs out. */
	void (*advance)(struct connection *connection), (*time_out)(struct connection *connection);
	struct channel channel;
	struct connection *connections[EGRESS_MAX_CONNECTIONS];
	size_t count, capacity;
	bool finishing;
	bool is_waiting; /* for an answer to something in the channel's queue */
	struct host parent;
	uint16_t parent_port;
	char *parent_credentials; /* in base64, or NULL */
};
extern struct egress egress;

/* connection.c. Each function that can end the connection must be its caller's last use of it. */
struct connection *connection_new(int client); /* NULL when there is no room */
bool connections_have_room(void);
void connection_attach(struct connection *connection, struct end *end, int fd);
void connection_set_timer(struct event *timer, uint64_t ms);
void connection_set_lifetime(struct connection *connection, uint64_t ms);
void connection_send(struct connection *connection, enum egress_message type,
		     struct message message);
/* Closes the origin's side, and reports its figures. */
void connection_drop_origin(struct connection *connection, const char *error);
void connection_end(struct connection *connection, const char *error, bool with_reset);

/* greet.c */
void greet_advance(struct connection *connection);

/* dial.c */
/* Asks the supervisor about the target, unless a lease covers it. */
void dial_ask(struct connection *connection, struct host host, uint16_t port);
void dial_obey(struct connection *connection, uint32_t type, const struct message *message);
void dial_cut(const char *host, uint16_t port);
void dial_advance(struct connection *connection);
void dial_timer_ended(struct connection *connection);

/* carry.c */
void say_to_client(struct connection *connection, const void *bytes, size_t len);
/* These answer the client's request. */
void carry_begin(struct connection *connection);
void carry_refusal(struct connection *connection, enum socks_reply reply, const char *text);
void carry_advance(struct connection *connection);
void carry_timer_ended(struct connection *connection);
