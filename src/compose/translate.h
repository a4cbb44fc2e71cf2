/* Services as keys of a policy, so that one mechanism runs both. */
#pragma once

#include "compose/process.h"

struct translation {
	struct arena *arena;
	const struct policy *terms;
	const struct project *project;
	struct node *root; /* the operator's document, whose keys win */
};

void translate_sandbox(const struct translation *to, const struct compose_service *service,
		       const char *digest, const struct process *process);
void translate_peer(const struct translation *to, const struct compose_service *service,
		    const char *digest, const struct process *process);
