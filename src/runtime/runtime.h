/* A runtime does one thing: start cordon-init behind its boundary, with one channel to it. */
#pragma once

#include "base/programs.h"
#include "confine/jail.h"
#include "record/store.h"
#include "rootfs/catalog.h"
#include "rootfs/kernel.h"
#include "rootfs/known_digest.h"
#include "wire/sync.h"

/* What the supervisor asks for. */
struct launch {
	const struct policy *policy;
	const struct run *run;
	struct view *view;
	struct identity identity;
	struct program init;
	struct program runtime_program; /* open for reading, if the runtime has one */
	const struct store *store;
	const struct image *image;
	const struct kernel *kernel;
	uint64_t workspace_bytes; /* of a staged one */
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
};

struct boundary {
	struct channel channel;
	struct cgroups cgroups;
	struct jailed process; /* on the host; the sandbox ends with it */
	int landlock;
	bool is_bridged; /* a further boundary lies within the jail, and starts later */
	bool needs_sync; /* and its workload has copies of the jail's folders */
	struct sync sync;
	struct jailed monitor; /* of a microVM */
	bool is_restored;
	bool has_own_kernel;                      /* by the name of the engine's runtime */
	bool has_command_failed;                  /* for stop, which may then look for the cause */
	json_t *engine;                           /* see engine_note */
	pid_t client;                             /* the engine's, attached to the container */
	json_t *facts;                            /* the runtime's own, for the record */
	uint64_t process_rlimit, processor_count; /* as in struct jail */
	bool is_frozen;
	pid_t file_server; /* once freeze has found it */
	int file_server_fd;
	uint64_t memory_limit; /* on the host, with what the runtime itself needs */
	bool needs_watchdog;   /* nothing else holds the memory limit */
};
#define NO_BOUNDARY \
	((struct boundary){ .channel = NO_CHANNEL, \
			    .cgroups.oom_event = -1, \
			    .file_server_fd = -1, \
			    .sync.channel.fd = -1, \
			    .monitor = NOT_JAILED, \
			    .process = NOT_JAILED })

struct runtime {
	const char *name;
	/* Returns while the boundary is still being built. No command runs before it is asked for.
	 */
	int (*start)(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		     struct error *err);
	/* The protections that are really in force, for the record. */
	json_t *(*describe)(const struct boundary *boundary);
	/*
	 * Keeps the sandbox from changing any folder of the host, or lets it again. NULL where
	 * cordon-init's word that nothing runs is as good as the boundary itself.
	 */
	int (*freeze)(struct boundary *boundary, bool on, struct error *err);
	/* The outside program that it needs, or NULL, and what to do if that is missing. */
	const char *program, *remedy;
	const char *other_program; /* which does as well */
	/* Removes what outlasts the jails, if anything does. */
	int (*stop)(struct boundary *boundary, struct error *err);
	bool has_own_locks; /* even on the files that it shares with the host */
};

extern const struct runtime runtime_native, runtime_runsc, runtime_firecracker, runtime_qemu,
	runtime_qemu_tcg, runtime_docker;
/* For a name that the policy has accepted. */
const struct runtime *runtime_named(const char *name);
/* The path of its outside program, or NULL if it needs none or that is not installed. */
const char *runtime_find_program(struct arena *arena, const struct runtime *runtime);

/* jailing.c */
/* Makes the cgroups that all the run's jails share. */
int jail_limit(struct arena *arena, const struct launch *launch, const struct limits *limits,
	       struct boundary *boundary, struct error *err);
/* Starts a jail in them, as the workload's user. */
int jail_start_within(const struct launch *launch, struct jail jail,
		      const struct boundary *boundary, struct jailed *jailed, struct error *err);
/* The same for the jail that has the launch's view and the channel. */
int jail_start_with_channel(const struct launch *launch, struct jail jail,
			    struct boundary *boundary, struct error *err);
/* For a runtime with just that one jail. */
int jail_launch(struct arena *arena, const struct launch *launch, const struct limits *limits,
		struct jail jail, struct boundary *boundary, struct error *err);
json_t *describe_jail(const struct boundary *boundary);
