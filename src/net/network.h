/* The supervisor's side of the network: it decides, records, and only then lets cordon-egress act.
 */
#pragma once

#include <poll.h>

#include "admission/denials.h"
#include "base/programs.h"
#include "policy/network.h"
#include "wire/egress.h"

struct sandbox;

enum connection_state {
	CONNECTION_FREE,
	CONNECTION_ASKING, /* until a person decides */
	CONNECTION_RESOLVING,
	CONNECTION_OPEN
};

/* A connection that cordon-egress has asked about. */
struct connection {
	enum connection_state state;
	struct host host;
	uint16_t port;
	enum via via;
	json_int_t number; /* 0 when it is only added to its host's totals */
	bool is_approved;  /* by a person, though no entry covers it */
};

/* Connections that were logged ahead, for cordon-egress to make without asking. */
struct lease {
	struct connection next;
	int left;
	int64_t given_at;
};

enum {
	PENDING_INBOUND = 64
};

struct network {
	struct program program;
	struct channel egress; /* its fd is -1 until cordon-egress is needed */
	pid_t egress_pid;
	bool finishing;
	struct connection *slots;
	uint32_t ids_used;
	struct denials denials;
	json_int_t connections;
	json_t *totals; /* by target, once there are too many connections to log each */
	int64_t next_turn_us;
	struct connection latest;
	int64_t latest_at;
	unsigned streak;       /* of connections like the latest */
	struct lease lease[4]; /* by serial; an older one may still be in use */
	uint64_t lease_serial;
	unsigned hosts_asked;

	/* Host connections to published ports, which wait for cordon-init to dial inside. */
	int listeners[MAX_PUBLISHED];
	size_t listener_count;
	struct inbound_connection {
		int fd;
		size_t published;
	} inbound[PENDING_INBOUND];
	uint32_t inbound_seen, inbound_served;
};
#define NO_NETWORK ((struct network){ .program.fd = -1, .egress = NO_CHANNEL })

/* network.c */
/* Tells cordon-init of the granted addresses, before the command starts. */
void network_announce(struct sandbox *sandbox);
/* A frame from cordon-init. Descriptors that it takes become -1. */
int network_handle_init(struct sandbox *sandbox, struct frame *frame, const struct message *message,
			struct error *err);
bool read_target(const struct message *message, struct host *host, uint16_t *port);
struct denial denial_of(struct arena *arena, enum denial_kind kind, const struct host *host,
			uint16_t port, struct net_decision decision);
/* A violation also alerts, if it is direct, and ends the run if the policy says so. */
void record_denial(struct sandbox *sandbox, struct denial denial, const char *via,
		   bool is_violation);

/* connections.c */
int network_handle_egress(struct sandbox *sandbox, const struct frame *frame,
			  const struct message *message, struct error *err);
void network_record_totals(struct sandbox *sandbox);
void connection_answer(struct sandbox *sandbox, uint32_t id);
void connection_deny(struct sandbox *sandbox, uint32_t id, struct net_decision decision);

/* unknown_hosts.c */
/* Whether a name should resolve inside, so that a connection to it can be put to a person. */
bool unknown_host_may_ask(struct sandbox *sandbox, const struct host *name,
			  struct net_decision decision);
/* For a connection that no entry covers: holds it for a person's answer, or denies it. */
void unknown_host_ask(struct sandbox *sandbox, uint32_t id, struct net_decision decision);

/* egress.c */
void egress_post(struct sandbox *sandbox, enum egress_message type, uint32_t stream,
		 struct message message, int first_fd, int second_fd);
/* Reads and writes what it can. Returns whether more may be waiting. */
bool egress_serve(struct sandbox *sandbox);
/* Lets what the sandbox sent arrive, collects the last records, and ends cordon-egress. */
void egress_finish(struct sandbox *sandbox);

/* publish.c */
int publish_open(struct sandbox *sandbox, struct error *err);
/* Fills in one for each listener. */
void publish_interest(const struct sandbox *sandbox, struct pollfd *events);
void publish_accept(struct sandbox *sandbox, size_t published);
int publish_join(struct sandbox *sandbox, struct frame *frame, struct error *err);
void publish_close(struct sandbox *sandbox);
