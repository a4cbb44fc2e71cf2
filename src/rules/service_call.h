/* What the policy says to one HTTP call to a service. */
#pragma once

#include "rules/decision.h"

struct service_call {
	const char *method;
	const char *path;      /* decoded but for %2F, and below the service's own */
	const char *query;     /* "" for none */
	const json_t *amounts; /* as text, by JSON pointer */
	const json_t *refs;    /* that a git push would change, or NULL if they cannot be read */
	uint64_t size;
};

struct decision evaluate_service_call(struct arena *arena, const struct policy *policy,
				      const struct service *service,
				      const struct service_call *call);
