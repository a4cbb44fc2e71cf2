/*
 * A runtime starts cordon-init behind a boundary, with one channel to it. To add one, define a
 * struct runtime in a file of its own, and name it in runtimes.c and meson.build.
 */
#pragma once

#include "base/account.h"
#include "base/programs.h"
#include "base/stderr_tail.h"
#include "confine/jail.h"
#include "record/store.h"
#include "rootfs/catalog.h"
#include "rootfs/kernel.h"
#include "rootfs/known_digest.h"
#include "wire/sync.h"

/* What makes a sandbox a part of an image's build. */
struct setup {
	/* A detached mount with true owners, in place of an image; or NULL. */
	const int *root;
	share_list root_shares; /* mounted in that; one without a source is a blank folder */
	/* It has these, and root's power over its namespaces. Otherwise it has a writable root. */
	share_list builders_shares;
	uint64_t cache_growth;    /* how much may be written to the first of them */
	struct identity identity; /* with subordinate ids, for either of those */
	pid_t finisher;           /* is told of `cordon stop`, and makes the image first; or 0 */
};

/* The ends of a runtime that has been started. */
struct runtime_ends {
	int stream;
	struct stderr_tail output;
	bool needs_heartbeat; /* the stream crosses a network */
};
#define NO_ENDS ((struct runtime_ends){ -1, { -1 } })

/* A guest for a supervisor on another machine. The runtime's start stops short of the sync. */
struct remote_guest {
	struct guest_setup setup; /* as it was asked for, and then as the runtime needs it */
	struct runtime_ends ends;
};

/* What the supervisor asks for. */
struct launch {
	const struct policy *policy;
	const struct run *run;
	struct view *view;
	struct identity identity;
	const struct account *account; /* the workload's, in a writable root */
	const struct setup *setup;     /* NULL outside one */
	struct remote_guest *remote;   /* NULL but in `cordon serve` */
	struct program init;
	struct program runtime_program; /* open for reading, if the runtime has one */
	const struct store *store;
	const struct image *image;
	const struct kernel *kernel;
	uint64_t workspace_bytes; /* of a staged one */
	bool writes_host_folder;  /* a direct workspace or a writable mount */
	/* Fails once the launch is to be given up. */
	int (*check)(void *user, struct error *err);
	/* Like host_program_find. */
	int (*find_program)(void *user, const char *name, const char **path, struct error *err);
	/* Like host_program_check. */
	int (*check_program)(void *user, const char *path, struct error *err);
	void *user;
};

/* The supervisor's end of the sync. */
struct sync {
	struct channel channel;
	unsigned unanswered;
	int64_t received_at;
	uint64_t state; /* a set of enum guest_state */
	const char
		*kernel; /* as describe_kernel gave it inside; NULL until the guest has answered */
	int landlock;
	bool is_whole; /* the copies are as the guest once had them, by its word */
};

struct boundary {
	struct channel channel;
	struct cgroups cgroups;
	struct jailed process; /* on the host; the sandbox ends with it */
	struct jailed inner;   /* the further jail of a writable root that lies on the host */
	int landlock;
	bool is_bridged;   /* a further boundary lies within the jail, and starts later */
	bool has_own_root; /* in the run's folder, at OWN_ROOT_FOLDER */
	bool needs_sync;   /* and its workload has copies of the jail's folders */
	struct sync sync;
	uint64_t process_rlimit, processor_count; /* as in struct jail */
	bool is_frozen;
	uint64_t memory_limit; /* on the host, with what the runtime itself needs */
	bool needs_watchdog;   /* nothing else enforces the memory limit */
	const char *notice;    /* from stop, for the result; or NULL */
	void *state;           /* the runtime's own, in the arena that start was given; or NULL */
};
#define NO_BOUNDARY \
	((struct boundary){ .channel = NO_CHANNEL, \
			    .cgroups.oom_event = -1, \
			    .sync.channel.fd = -1, \
			    .process = NOT_JAILED, \
			    .inner = NOT_JAILED })

static inline bool boundary_ran_out_of_memory(const struct boundary *boundary)
{
	return boundary->sync.state & GUEST_OUT_OF_MEMORY ||
	       cgroups_ran_out_of_memory(&boundary->cgroups, boundary->memory_limit);
}

/* Only traits, start and describe are required. */
struct runtime {
	struct runtime_traits traits;
	/* The outside program that it needs, and what to do if that is missing. */
	const char *program, *remedy;
	const char *(*find_program)(struct arena *arena); /* in place of a search of the PATH */
	bool has_own_watchers; /* its inotify reports only what is done inside */
	bool has_own_locks;    /* even on the files that it shares with the host */

	/*
	 * Begins what can go on while the workspace is scanned. The run may have only its id and
	 * live entry, and the view has none of its shares, files or links. start may never follow.
	 */
	int (*prepare)(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		       struct error *err);
	/* Returns while the boundary is still being built. No command runs until one is sent. */
	int (*start)(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		     struct error *err);
	/* The protections that are really in force, for the record. */
	json_t *(*describe)(const struct boundary *boundary);
	/*
	 * Keeps the sandbox from changing any folder of the host, or lets it again. NULL where
	 * cordon-init's report that nothing runs is as trustworthy as the boundary itself.
	 */
	int (*freeze)(struct boundary *boundary, bool on, struct error *err);
	/* Ends what outlasts boundary->process. This and release are called only if start set a
	 * state. */
	int (*stop)(struct boundary *boundary, bool has_command_failed, struct error *err);
	void (*release)(void *state);
	/* Cleans up by a dead supervisor's live notes, which may be another runtime's. */
	int (*recover)(const json_t *notes, struct error *err);
	/* For `gc`: removes what it has cached, and not used since that time. */
	void (*prune)(const struct store *store, int64_t since_ms);

	/* For `doctor` and `verify`. */
	int (*list_variants)(struct arena *arena, string_list *names, struct error *err);
	const char *usual_variant; /* which is reported when they cannot be listed */
	/* Adds the further programs that the one at this path starts on the host. */
	int (*list_sidecars)(struct arena *arena, const char *program, string_list *paths,
			     struct error *err);
	/* Adds whatever else makes a verification stale when it changes. */
	void (*add_fingerprint)(struct arena *arena, json_t *parts);
	/* Removes the copy of an image that it keeps outside cordon's store. */
	int (*forget_image)(struct arena *arena, const struct image *image, struct error *err);
	const char *daemon_remedy; /* if its program is there, and cannot reach its daemon */
	bool has_raw_errors;       /* they are its program's own words, and end in no remedy */

	/* For `spec`: a sentence on what it does not survive, and how it enforces two limits. */
	const char *caveat, *memory_note, *scratch_note;
};

/* runtimes.c */
extern const struct runtime_traits *const all_runtimes[];
/* NULL after the last. */
const struct runtime *runtime_at(size_t index);
/* For a name that the policy has accepted. */
const struct runtime *runtime_named(const char *name);
/* What a launch starts: with `host`, that is ssh, and the named runtime is the host's. */
const struct runtime *runtime_of(const struct policy *policy);
/* The path of its outside program, or NULL if it needs none or that is not installed. */
const char *runtime_find_program(struct arena *arena, const struct runtime *runtime);
/* That program, if there is one, and then its sidecars. */
string_list runtime_list_programs(struct arena *arena, const struct runtime *runtime);
void runtimes_prune(const struct store *store, int64_t since_ms);

/*
 * Kills everything behind the boundary, closes its channels, and removes what the runtime made,
 * except for the cgroups. It is safe after a start that failed or never came. After a failure,
 * boundary_recover can try again.
 */
int boundary_end(const struct runtime *runtime, struct boundary *boundary, const struct run *run,
		 bool has_command_failed, struct error *err);
/* runtime may be NULL if it was never started. */
void boundary_free(const struct runtime *runtime, struct boundary *boundary);
/* Removes what the runtime of a dead supervisor left. notes are the run's live notes. */
int boundary_recover(const struct run *run, const json_t *notes, struct error *err);
