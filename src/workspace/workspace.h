/* The files of a sandbox, from its launch to its end, whatever workspace.mode is. */
#pragma once

#include "base/coroutine.h"
#include "record/context.h"
#include "record/project.h"
#include "rules/inside.h"
#include "runtime/runtime.h"
#include "wire/reader.h"
#include "workspace/options.h"
#include "workspace/scan/plan.h"
#include "workspace/tally.h"
#include "workspace/view/growth.h"

/* The supervisor's side of a guest that works on copies (see wire/sync.h). */
struct sync_state {
	struct reader reader;
	int64_t closed_at;  /* the channel, or 0 */
	const char *cause;  /* of the runtime's end, as cordon-bridge gives it; or NULL */
	const char *fault;  /* once the guest can no longer be asked; or NULL */
	uint64_t pulled_in; /* the serial of the coroutine that pulled last */
	bool is_settled;    /* nothing has run since */
	bool is_last;
	bool outlasts_stop; /* the pull is for an update that was asked for before it */
	bool has_pulled_since_stop;
	unsigned interrupts; /* of the wait for the last changes; the second gives it up */
	json_t *looked_at;   /* the paths that were fetched for the rules, */
	uint64_t looked_in;  /* in this coroutine */
};

struct workspace {
	struct context *context;
	const struct workspace_ops *mode;
	struct workspace_options options;
	struct plan plan;
	struct view view;
	struct changes changes;
	/* Set by the launch. */
	const struct runtime *runtime;
	struct boundary *boundary;
	struct inside inside;

	struct scheduler scheduler; /* for all that may wait for a guest's files */
	struct sync_state sync;
	struct private_views *views; /* NULL if it has none */
	struct refresh *refresh;     /* NULL unless the sandbox takes requests */
	struct tally untold;         /* changes since the last result */
	struct tally all_changes;    /* unless the mode stores them */
	int64_t check_at;            /* when limits.disk is next checked */
	struct growth root_growth;   /* of a writable root on the host, or a cache; or tree is -1 */
	struct growth home_growth;   /* of an agent's own home, likewise */
	struct project_slot home, cache;
	int64_t cache_measured_at; /* or 0 */
	bool is_over_disk;
	const char *lost_changes; /* why not all came back from the guest, or NULL */
};

/* What a request is told beside its own result. */
struct refresh_report {
	struct arena *arena;
	string_list *held, *notices; /* NULL leaves them for a later request */
};

/* Takes in what was changed inside, which on a guest means waiting for it. */
struct workspace_update {
	size_t ended; /* trees of processes, which are counted until the update begins */
	const struct refresh_report *report; /* NULL if no request has ended */
	void (*done)(void *user);            /* may be NULL */
	void *user;

	struct workspace *workspace;
	struct coroutine coroutine;
	bool outlasts_stop;
	bool is_whole;
};

/* In the order of a sandbox's life. The caller fills in the plan's first members in between. */
void workspace_init(struct workspace *workspace, struct context *context, struct boundary *boundary,
		    const struct workspace_options *options);
/* Once the run has its folder, and before the runtime starts. */
int workspace_begin(struct workspace *workspace, struct error *err);
/* For buildah's sandbox, whose cache is a share. */
int workspace_bound_cache(struct workspace *workspace, const struct share *cache, uint64_t most,
			  struct error *err);
/* Opens inside.root, unless that is done. Sets errno. */
int workspace_look_inside(struct workspace *workspace);
/* Once the boundary stands. */
int workspace_attach(struct workspace *workspace, bool takes_requests, struct error *err);
/* In a coroutine, before a request is evaluated: takes in the host's latest edits. */
void workspace_catch_up(struct workspace *workspace);
/* Before each request starts. After a failure it must not. */
int workspace_prepare(struct workspace *workspace, const struct refresh_report *report,
		      struct error *err);
/* The update must stay in place until `done`, which may be called before this returns. */
void workspace_update(struct workspace *workspace, struct workspace_update *update);
/* Kills a guest's workload, and asks for its last changes. The loop must run while it is busy. */
void workspace_fetch_last(struct workspace *workspace);
/* Ends that wait at once. */
void workspace_give_up(struct workspace *workspace);
/* Acts on a set of enum guest_state that another machine has reported. */
void workspace_take_state(struct workspace *workspace, uint64_t state);
/* As soon as nothing runs. */
void workspace_release(struct workspace *workspace);
/* Then: moves aside what the host could execute, and gives the result its changes. */
int workspace_sweep(struct workspace *workspace, struct error *err);
/* Once the outcome is settled: keeps, exports or discards what is staged. */
int workspace_finish(struct workspace *workspace, struct error *err);
void workspace_close(struct workspace *workspace);

void workspace_tick(struct workspace *workspace, struct loop *loop);
void workspace_watch(struct workspace *workspace, struct loop *loop);
/* Whether something waits for the guest's files, or a sync with the host is under way. */
static inline bool workspace_is_busy(const struct workspace *workspace)
{
	return workspace->scheduler.is_suspended;
}

/* The size of a private copy as it was made, or 0. */
uint64_t workspace_first_size(const struct workspace *workspace);
/* After a write to the run's folder has failed: whether the copy has filled the disk. */
bool workspace_has_filled_disk(struct workspace *workspace);
/* For the record: how each private view is made. */
json_t *workspace_describe_views(const struct workspace *workspace);
/* Whether a request may name this resolved path. */
bool workspace_has_in_scope(const struct workspace *workspace, struct arena *arena,
			    const char *path);
/* A result's `changes`: those since the last call, or all. NULL when they are not known. */
json_t *workspace_take_changes(struct workspace *workspace);
json_t *workspace_all_changes(const struct workspace *workspace);
