/* The switch between a run's members. It decides who reaches whom, and when each may start. */
#pragma once

#include "net/hub_link.h"
#include "record/context.h"

struct spoke {
	struct hub *hub;
	size_t member;
	struct channel channel;
	struct reader reader;
	char id[RUN_ID_LEN + 1]; /* of a peer's run */
	bool is_up, has_begun, is_ready;
	const char *ending; /* why it ended, or NULL */
	unsigned notices;
	struct port_set ports;
	/* Each has a bit for a member. */
	uint64_t reaches, waits_for;
	uint64_t untold; /* whose ports have changed since it was last told */
	uint64_t askers; /* that wait for its ports */
};

struct hub {
	struct context *context;
	VEC(struct spoke) spokes; /* by member; empty in a run that has none */
	int64_t opened_at, tell_at;
	uint64_t connections;
	bool is_ready, is_closing;
};

void hub_open(struct hub *hub, struct context *context);
/* Returns the member's end of its link, or -1. */
int hub_add_link(struct hub *hub, size_t member);
void hub_tick(struct hub *hub, struct loop *loop);
void hub_watch(struct hub *hub, struct loop *loop);
/* Each peer takes the end of its link as the word to end. */
void hub_dismiss(struct hub *hub);
bool hub_is_deserted(const struct hub *hub);
void hub_close(struct hub *hub);
