/* What several parts of a policy have in common. */
#pragma once

#include "policy/node.h"

/* What every grant can carry. */
struct grant {
	const struct node *source;
	const char *reason;
	int64_t until; /* milliseconds since the epoch, or 0 */
};

struct limit {
	uint64_t value;
	bool stated; /* by the operator, so that nothing weaker may stand in */
};

/* A command that runs outside the sandbox. */
struct host_command {
	const struct node *source;
	string_list argv;
};
