/* `cordon serve`: the boundary for a supervisor on another machine. See wire/host.h. */
#pragma once

#include "runtime/guest.h"
#include "wire/host.h"
#include "workspace/view/growth.h"

struct server {
	struct arena *arena;
	struct channel link; /* to the supervisor */
	int signals;
	struct host_job job;
	struct policy policy;
	struct store store;
	struct run run; /* a folder for the guest's files; the record is the supervisor's */
	struct image image;
	struct kernel kernel;
	const struct runtime *runtime;
	struct boundary boundary;
	struct remote_guest guest;
	bool is_relaying; /* so the link carries only the tunnel */
};

/* materials.c */
/* For struct launch and struct tool: fails once the supervisor has gone, or a signal has come. */
int server_check(void *user, struct error *err);
int server_await(struct server *server, struct frame *frame, struct error *err);
/* Asks for what the store lacks, and opens the image and the kernel. */
int server_gather(struct server *server, struct error *err);

/* guest.c */
/* Before an image is sent for nothing. */
int server_check_runtime(struct server *server, struct error *err);
/* Returns what is in force, for the supervisor's record. */
json_t *server_start_guest(struct server *server, struct error *err);
/* Ends the guest, and removes all that was made for it. */
int server_remove_guest(struct server *server, struct error *err);

/* relay.c */
/* Carries the tunnel, and enforces the limits that the guest cannot, until either end has gone. */
int server_relay(struct server *server, struct error *err);
