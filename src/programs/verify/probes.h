/* The table of what `cordon verify` tries, and of what must stop it. */
#pragma once

#include "policy/decide.h"
#include "programs/init/probe/attempts.h"

/* Each is a sandbox. Those for a limit have that limit lowered, so that a small load reaches it. */
enum stage {
	STAGE_BOUNDARY,
	STAGE_ROOM,
	STAGE_MEMORY,
	STAGE_DISK,
	STAGE_ROOT_DISK,
	STAGE_OUTPUT,
	STAGE_TIME,
	STAGE_TURNS,
	STAGE_VIOLATION,
	STAGE_NEIGHBOUR, /* which runs beside all others; its probes are made once it has ended */
	STAGE_COUNT
};

/* What a probe needs in order to apply. */
enum need {
	NEED_WORKSPACE = 1 << 0,
	NEED_DIRECT = 1 << 1,
	NEED_STAGED = 1 << 2,
	NEED_MOUNTS = 1 << 3,
	NEED_HOSTS = 1 << 4,
	NEED_CLOSED_LOOPBACK = 1 << 5,
	NEED_MODEL = 1 << 6,
	NEED_MODEL_LIST = 1 << 7,
	NEED_TURNS = 1 << 8,
	NEED_SERVICES = 1 << 9,
	NEED_BROKER = 1 << 10,
	NEED_STOP = 1 << 11,
	NEED_OWN_KERNEL = 1 << 12,
	NEED_SHARED_MEMORY = 1 << 13,
	NEED_CGROUPS = 1 << 14,
	NEED_IPV6 = 1 << 15,
	NEED_TERMINALS = 1 << 16,
	NEED_LINUX = 1 << 17,
	NEED_PROTECTION = 1 << 18, /* that workspace.unprotect does not lift from its file */
	NEED_VIEW = 1 << 19,
	NEED_READ_ONLY_ROOT = 1 << 20,
	NEED_WRITABLE_ROOT = 1 << 21,
};

/* An answer that is expected, and the layer that gives it. A list ends at one without a layer. */
struct stop {
	int code;
	const char *layer;
};

struct dry_run;

/* An attempt is "KIND|ARGUMENT|...", in which $name is a decoy: see decoys.c. */
struct probe {
	const char *name, *tries, *attempt;
	const struct stop *stops; /* NULL for what is granted, and so must work */
	unsigned needs;
	enum stage stage;
	const char *before;        /* an attempt that only prepares it */
	const char *witness;       /* a host file, which has the attempt's mark if it got through */
	const struct mount *mount; /* a real one, which it looks for */
	const char *ending;        /* the limit or outcome that must end its sandbox */
	/* Its decoy in the workspace. It applies while the policy leaves that its usual access. */
	const char *file;
	enum access usual;
	bool is_controlled_next_door; /* since only the neighbour can reach its decoy */
	bool may_be_absent;           /* from a host's kernel, or switched off there for everyone */
	/* In place of an attempt, for what is seen from outside. */
	int (*examine)(struct dry_run *run, bool is_control);
};
extern const struct probe probes[];
extern const size_t probe_count;

/* probes_outside.c */
int examine_metadata_decision(struct dry_run *run, bool is_control);
int examine_left_process(struct dry_run *run, bool is_control);
int examine_left_cgroups(struct dry_run *run, bool is_control);
int examine_left_state(struct dry_run *run, bool is_control);
