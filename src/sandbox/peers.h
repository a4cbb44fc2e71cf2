/* A sandbox's peers, each with a supervisor of its own, and its own background command. */
#pragma once

#include "confine/cgroup.h"
#include "net/hub.h"
#include "net/peering.h"

struct sandbox;

struct peers {
	struct hub hub;
	pid_t supervisors[MOST_MEMBERS]; /* by member; 0 for none */
	struct cgroups delegated;        /* only to step back from its leaf */
	bool has_set_cgroup;
};

/* peers.c. The first two are steps of the launch. */
/* Adds the sandbox's names and address to its view. */
int peers_fill_view(struct sandbox *sandbox, struct error *err);
/* Before the boundary, so that all are built at once. No command starts in them yet. */
int peers_start(struct sandbox *sandbox, struct error *err);
/* Once the sandbox is launched. */
void peers_join(struct sandbox *sandbox);
void peers_tick(struct sandbox *sandbox, struct loop *loop);
/* Whether the work may start. */
bool peers_are_ready(const struct sandbox *sandbox);
/* They then end while the sandbox itself does. */
void peers_dismiss(struct sandbox *sandbox);
/* Kills those that have not ended. */
void peers_close(struct sandbox *sandbox);

/* peer_place.c: what a peer's supervisor is told, which has no credential. */
json_t *place_describe(const struct context *context, size_t member, const char *id,
		       struct error *err);
/* The strings stay the place's. */
int place_read(struct arena *arena, const json_t *place, struct policy *policy,
	       struct membership *membership, struct error *err);

/* background.c: self.argv and self.ready, which for a peer are its argv and ready. */
struct own_command {
	uint32_t stream; /* 0 unless it runs */
	int output;
	struct buf tail; /* of its output */
};

struct background {
	enum {
		BACKGROUND_WAITING,
		BACKGROUND_STARTING,
		BACKGROUND_CHECKING,
		BACKGROUND_READY
	} state;
	string_list argv;
	struct own_command command, probe;
	uint32_t last_stream;
	bool has_exited, has_survivors, is_last_probe, is_counted;
	int log;
	size_t most_ports; /* that were open at a check */
	uint64_t output_len;
	int64_t deadline, probe_at, probe_period, probe_deadline, listen_deadline;
};
#define NO_BACKGROUND ((struct background){ .command.output = -1, .probe.output = -1, .log = -1 })

/* Before the workspace is attached, which would take the sandbox for idle. */
int background_prepare(struct sandbox *sandbox, struct error *err);
void background_tick(struct sandbox *sandbox, struct loop *loop);
void background_watch(struct sandbox *sandbox, struct loop *loop);
/* A frame from cordon-init about a stream from FIRST_OWN_STREAM. */
int background_handle(struct sandbox *sandbox, struct frame *frame, const struct message *message,
		      struct error *err);
void background_close(struct sandbox *sandbox);
