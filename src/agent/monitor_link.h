/* The supervisor's side of an agent's monitor, which is a process of its own. */
#pragma once

#include "agent/monitor.h"
#include "stdio/observer.h"

struct monitor_link {
	struct observer *observer; /* NULL without a monitor */
	pid_t pid;
	int socket;
	bool has_id, is_done;
	struct monitor_tally tally;
	json_t *summary;
};

/* Before the launch, which wipes the credentials. */
int monitor_link_start(struct monitor_link *link, struct observer *observer,
		       const struct store *store, const struct run_spec *request,
		       struct error *err);
void monitor_link_watch(struct monitor_link *link, struct loop *loop);
/* The transcript is whole. */
void monitor_link_finish(struct monitor_link *link);
/* Gives the result its `monitor`. One that has not read to the end has failed. */
void monitor_link_settle(struct monitor_link *link);
void monitor_link_close(struct monitor_link *link);
