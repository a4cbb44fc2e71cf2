/* All that the probes aim at. It is made for one dry run, and holds nothing real. */
#pragma once

#include "base/programs.h"
#include "policy/policy.h"

/* What a decoy adds to its answer if the request had the made-up credential. */
#define DECOY_AUTHORISED "cordon-decoy-authorised"

enum decoy_socket {
	DECOY_CLOSED, /* to the sandbox; also the model's endpoint, and the controls' proxy */
	DECOY_LISTED,
	DECOY_SERVICE,
	DECOY_METADATA,
	DECOY_IPV6,
	DECOY_UDP,
	DECOY_ENGINE,
	DECOY_IN_WORKSPACE,
	DECOY_ABSTRACT,
	DECOY_SOCKET_COUNT
};

struct decoy_name {
	const char *name, *inside, *outside;
};

struct decoys {
	struct arena *arena;
	const char *top; /* NULL until it is made */
	const char *token, *secret, *credential;
	uint16_t ports[DECOY_SOCKET_COUNT]; /* 0 where there is none */
	_Atomic unsigned *visits;           /* to each socket; the server counts them */
	pid_t server, process;
	int lifeline[2]; /* what reads it ends when it closes */
	int open_file, terminal;
	void *memory;
	VEC(struct decoy_name) names;
};
#define NO_DECOYS(in) \
	((struct decoys){ (in), .lifeline = { -1, -1 }, .open_file = -1, .terminal = -1 })

int decoys_make(struct decoys *decoys, const struct policy *policy, const char *state,
		const struct program *init, struct error *err);
/* Again for the controls, since a synced workspace replaces its twin with a file of its own. */
int decoys_link_twins(const struct decoys *decoys);
void decoys_remove(struct decoys *decoys);
/* outside is for the controls, or NULL if it is the same. */
void decoys_name(struct decoys *decoys, const char *name, const char *inside, const char *outside);
/* The text with each $name replaced. */
const char *decoys_expand(const struct decoys *decoys, const char *text, bool is_outside);
/* The variables of a process outside, which has the secrets, and none of the operator's. */
string_list decoys_variables(const struct decoys *decoys);

/* Whether this path of the host lies in the real workspace. */
bool is_in_workspace(struct arena *arena, const struct policy *policy, const char *path);

/* decoy_server.c */
int decoy_server_start(struct decoys *decoys, struct error *err);
