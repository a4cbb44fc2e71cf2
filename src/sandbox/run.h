/* A sandbox, as the code that starts one sees it. */
#pragma once

#include "base/units.h"
#include "record/context.h"
#include "sandbox/spec.h"

/* What `cordon stop` sends to a supervisor. */
#define STOP_SIGNAL SIGRTMIN
/* What that of an interactive set-up then sends to its build. */
#define FINISH_SIGNAL SIGUSR1
#define STOPPED_BY_COMMAND "`cordon stop` ended the run"

struct sandbox;

/*
 * Makes this process the supervisor, and runs the sandbox to its end. It never returns NULL: a
 * refusal is a result like any other. The handle is allocated from the arena.
 */
struct sandbox *sandbox_run(struct arena *arena, const struct store *store,
			    const struct run_spec *spec);
void sandbox_close(struct sandbox *sandbox);

/* Why no sandbox with that policy can be warm, or NULL. */
const char *warm_obstacle(const struct policy *policy);
/* For the `is_current` of a struct warmth. */
struct short_text policy_digest(const struct policy *policy);

/* With this as its one argument, `cordon` supervises a peer for the process that started it. */
#define PEER_WORD "--supervise-peer"
int peer_supervise(struct error *err);

/* Valid until sandbox_close. */
const struct result *sandbox_result(const struct sandbox *sandbox);
/* The run's folder, also until sandbox_close. Its dir is -1 if none was made. */
const struct run *sandbox_folder(const struct sandbox *sandbox);
/* The lines for the operator's stderr. They are in the arena. */
string_list sandbox_notices(const struct sandbox *sandbox);
/* Why some of a guest's changes did not come back, or NULL. */
const char *sandbox_lost_changes(const struct sandbox *sandbox);
