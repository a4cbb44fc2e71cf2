/* A connection's two lines in the log. Past a bound, connections are only added up by target. */
#pragma once

#include "record/context.h"
#include "wire/egress.h"

struct connection_entry {
	struct host host;
	uint16_t port;
	enum via via;
	json_int_t number;        /* 0 when it is only added to its target's totals */
	bool needs_address_grant; /* its name leads to an address that is not public */
};

struct connection_log {
	json_int_t last_number;
	json_t *totals; /* the fields of a line for each target */
};

extern const char *const via_names[VIA_COUNT];

json_t *connection_describe(const struct connection_entry *entry);
/* Numbers it. Returns the fields of net.open, or NULL if its target has such a line already. */
json_t *connection_log_open(struct connection_log *log, struct connection_entry *entry);
/* closed is an EGRESS_CLOSED. */
void connection_log_close(struct connection_log *log, struct context *context,
			  const struct connection_entry *entry, const struct message *closed);
void connection_log_finish(struct connection_log *log, struct context *context);
