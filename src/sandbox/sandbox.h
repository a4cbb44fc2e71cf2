/* The whole of a sandbox. Only this folder sees it; each other part gets just what it needs. */
#pragma once

#include <time.h>

#include "control/gateway.h"
#include "net/network.h"
#include "rules/evaluate.h"
#include "sandbox/peers.h"
#include "sandbox/run.h"
#include "sandbox/warm.h"
#include "stdio/streams.h"

enum {
	END_GRACE_MS = 2000 /* between asking a command to end and killing it */
};

/* What the boundary is made from. */
struct materials {
	struct program init, runtime_program; /* the second's fd is -1 if none is needed */
	struct image image;
	json_t *image_facts; /* NULL without an image */
	struct kernel kernel;
};

/* Times are on the steady clock, and 0 when nothing is due. */
struct timers {
	int64_t started_at, deadline, warn_at, poll_at;
	const char *deadline_limit;
	timer_t alarms[2];
	size_t alarm_count;
};

struct signals {
	int fd;
	int64_t interrupted_at, kill_at;
	const char *stop_reason; /* NULL when an attached sandbox was let go, which is no fault */
	unsigned end_requests;   /* that came while it was launching or ending */
};

struct live_mount {
	const char *path, *at;
	struct file_id id;
	struct tracker *tracker; /* NULL for a file, and where no requests are taken */
	bool is_dirty;
};

struct sandbox {
	struct context context;
	const struct run_spec *spec;
	struct policy policy; /* the spec's, with the hosts that it has now */
	VEC(struct live_mount) live_mounts;
	string_list live_places; /* where they are, or have been */
	unsigned live_grants;
	struct loop loop;
	struct materials materials;
	const struct runtime *runtime;
	struct boundary boundary;
	bool is_prepared;
	const char *unprepared; /* why that failed, or NULL */
	struct reader init;     /* of the boundary's channel */
	bool is_greeted, is_scratch_full;
	struct workspace workspace;
	struct admission admission;
	struct network network;
	struct gateway gateway;
	struct streams streams;
	struct spawn spawn; /* the one command, or what all requests share */
	struct action main_command;
	struct timers timers;
	struct signals signals;
	struct peers peers;
	struct background background;
	struct warm warm;
};

static inline bool main_command_is_ruled(const struct run_spec *spec)
{
	return policy_rules_on_run(spec->policy) && !spec->observer;
}

/* launch.c and finish.c: the first and last parts of sandbox_run. */
int sandbox_launch(struct sandbox *sandbox, struct error *err);
void sandbox_finish(struct sandbox *sandbox);

/* boundary.c */
/* It can be repeated. A failure is kept for boundary_start, so that the run's record has it. */
void boundary_prepare(struct sandbox *sandbox);
/* Makes the private views, starts the runtime, and logs run.start. */
int boundary_start(struct sandbox *sandbox, struct error *err);
/* Undoes boundary_prepare, for a run that was refused before it had a folder. */
void boundary_abandon(struct sandbox *sandbox);

/* events.c. Runs the loop. False if end_at, which may be 0, came first, or the loop failed. */
bool sandbox_wait(struct sandbox *sandbox, bool (*is_done)(void *sandbox), int64_t end_at);

/* grants.c. For the gateway, and for an answer that is to last. */
const char *grants_change(void *user, const struct order *order, const struct ucred *who,
			  struct error *err);
int grants_take_answer(void *user, const char *target, enum answer answer, const struct ucred *who,
		       struct error *err);

/* live_mounts.c */
int live_mount_plan(struct sandbox *sandbox, struct arena *arena, const char *path,
		    struct share *share, struct error *err);
int live_mount_add(struct sandbox *sandbox, struct share *share, struct error *err);
int live_mount_remove(struct sandbox *sandbox, struct live_mount *mount, struct error *err);
int live_mounts_renew(void *user, struct error *err);
void live_mounts_close(struct sandbox *sandbox);

/* frames.c */
struct reader frames_reader(struct sandbox *sandbox);

/* signals.c */
/* From here on a signal no longer ends the supervisor. It can be repeated. */
int signals_catch(struct sandbox *sandbox, struct error *err);
void signals_tick(struct sandbox *sandbox, struct loop *loop);
void signals_watch(struct sandbox *sandbox, struct loop *loop);
/* For the steps of a launch that cannot return to the loop. */
bool signals_ask_to_end(const void *sandbox);
/* Ends a long-lived sandbox that is no longer wanted. It can be repeated. */
void signals_let_go(struct sandbox *sandbox, bool with_grace);
/* Stops as a job does. */
void signals_suspend(struct sandbox *sandbox, bool whole_job);

/* limits.c */
/* Before the command is sent, since the supervisor can be stopped at any moment after that. */
int limits_start(struct sandbox *sandbox, struct error *err);
void limits_tick(struct sandbox *sandbox, struct loop *loop);
void limits_watch(struct sandbox *sandbox, struct loop *loop);
/* Deletes all but that many. Once the sandbox is dead, only the first is of use. */
void limits_keep_alarms(struct timers *timers, size_t count);

/* main_command.c: the one command of a `run`, at once or when the operator's rules let it. */
int main_command_send(struct sandbox *sandbox, struct error *err);
/* Sends it to a sandbox that is admitting. A failure refuses the run. */
void main_command_begin(struct sandbox *sandbox);
void main_command_admit(struct sandbox *sandbox);

/* start_record.c. Logs run.start, with the protections if the boundary has started. */
int record_start(struct sandbox *sandbox, bool has_boundary, struct error *err);
