/* A sandbox's life: launch, supervision and clean-up. */
#pragma once

#include <time.h>

#include "admission/alerts.h"
#include "base/programs.h"
#include "control/gateway.h"
#include "net/brokering.h"
#include "net/network.h"
#include "rootfs/kernel.h"
#include "runtime/runtime.h"
#include "sandbox/deadline.h"
#include "sandbox/run.h"
#include "stdio/console.h"
#include "stdio/observer.h"
#include "stdio/relay.h"
#include "wire/helper.h"
#include "workspace/refresh.h"
#include "workspace/scan/plan.h"
#include "workspace/staged.h"
#include "workspace/sync.h"

struct sandbox {
	struct arena *arena;
	const struct run_spec *spec;
	const struct store *store;
	struct run run;
	struct audit audit;
	struct program init;
	const struct runtime *runtime;
	struct program runtime_program; /* its fd is -1 if the runtime needs none */
	struct image image;
	json_t *image_facts; /* NULL without an image */
	struct kernel kernel;
	const char *lost_changes; /* why not all came back from the guest, or NULL */
	bool is_greeted;          /* by cordon-init */
	bool is_sync_fresh;       /* nothing has run in the guest since they were pulled */
	bool is_given_up;         /* while it was launched */
	struct plan plan;
	struct changes changes;
	struct view view;
	struct staging *staging;
	struct refresh *refresh;
	struct boundary boundary;
	struct network network;
	struct brokering broker;
	struct gateway gateway;
	struct alerts alerts;
	struct console console;
	struct relay *relay; /* NULL for a gateway */
	struct spawn spawn;
	int stdio[3]; /* the workload's ends, until they are sent */
	int signals;
	int root; /* of the live sandbox, if the gateway or the watchdog needs it; or -1 */
	int64_t started_at, deadline; /* on the steady clock */
	const char *deadline_limit;
	struct alarms alarms;
	bool command_sent; /* so it may have run, even if the launch then failed */
	bool launched;
	bool concluded; /* the outcome is settled; the first cause wins */
	bool scratch_full;
	const char *runtime_error; /* of a runtime that ended by itself, or NULL */
	string_list notices;
	struct result result;
};

static inline const struct network_policy *rules_of(const struct sandbox *sandbox)
{
	return &sandbox->spec->policy->network;
}

/* The steps of sandbox_run. */
int sandbox_launch(struct sandbox *sandbox, struct error *err);
/* Waits until a bridged cordon-init is up. */
int sandbox_await_greeting(struct sandbox *sandbox, struct error *err);
void sandbox_supervise(struct sandbox *sandbox);
void sandbox_drain_output(struct sandbox *sandbox);
/* Once the command has ended: reads the signals that have come, for one that asks to give up. */
bool sandbox_is_asked_to_end(const struct sandbox *sandbox);
void sandbox_conclude(struct sandbox *sandbox, enum outcome outcome, const char *reason);
/* Ends the run for want of descriptors or memory, where trying again would only spin. */
void sandbox_fall_short(struct sandbox *sandbox, int code, const char *action);
/* Takes over fields. If the event cannot be logged the run ends, and the action must not happen. */
bool sandbox_record(struct sandbox *sandbox, const char *event, json_t *fields);
void sandbox_hit_limit(struct sandbox *sandbox, const char *limit);
/* Both what the relay reports and what the cgroups do. */
void sandbox_check_limits(struct sandbox *sandbox, bool memory_too);
/* The fields of run.start that do not depend on a boundary. */
json_t *describe_spec(const struct run_spec *request);
