/* A connection's life in cordon-egress: greeting, asking, dialling, carrying. */
#pragma once

#include <event2/event.h>

#include "programs/egress/flow.h"
#include "programs/egress/inspect.h"
#include "wire/egress.h"

enum phase {
	PHASE_GREETING,
	PHASE_SOCKS_REQUEST,
	PHASE_ASKING,    /* the supervisor; nothing but its answer ends this phase */
	PHASE_RESOLVING, /* likewise the resolver */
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
	bool on_record;  /* the supervisor waits to hear how it ended */
	bool via_parent; /* addresses are then the parent proxy's */
	struct end client, origin;
	struct flow up, down;
	struct buf inbox;
	struct inspector inspector; /* holds the target */
	struct host parent_target;
	struct ip addresses[EGRESS_MAX_ADDRESSES];
	size_t address_count, addresses_tried;
	int dial_error;
	uint64_t own_bytes_up,
		own_bytes_down;        /* what the proxy itself said, which is not counted */
	uint64_t heard_before_request; /* down.total when the last request went out */
	int64_t greeted_at, asked_at;
	struct event *timer, *expiry, *again;
};

struct egress {
	struct event_base *base;
	struct evdns_base *resolver;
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
void connection_advance(struct connection *connection);
void connection_set_timer(struct event *timer, uint64_t ms);
void connection_set_lifetime(struct connection *connection, uint64_t ms);
void connection_send(struct connection *connection, enum egress_message type,
		     struct message message);
/* Closes the origin's side, and reports its figures. */
void connection_drop_origin(struct connection *connection, const char *error);
void connection_end(struct connection *connection, const char *error, bool with_reset);

/* greet.c */
void greet_advance(struct connection *connection);
void greet_ask(struct connection *connection, struct host host, uint16_t port);
void greet_confirm(struct connection *connection);
void greet_refuse(struct connection *connection, enum socks_reply reply, const char *text);
void greet_refuse_malformed(struct connection *connection, enum socks_reply reply,
			    const char *fault);

/* dial.c */
void dial_obey(struct connection *connection, uint32_t type, const struct message *message);
/* Returns whether an earlier answer stands for this target, and was acted on. */
bool dial_as_before(struct connection *connection);
void dial_advance(struct connection *connection);
void dial_timer_ended(struct connection *connection);

/* carry.c */
void carry_advance(struct connection *connection);
void carry_timer_ended(struct connection *connection);
