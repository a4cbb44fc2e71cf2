/* What a service runs, from its own keys and its image's configuration together. */
#pragma once

#include "compose/project.h"

struct process {
	string_list argv, ready; /* either may be empty */
	uint64_t ready_timeout;  /* milliseconds */
};

/* config is the `config` object of the image's configuration. */
struct process process_of(struct arena *arena, const struct compose_service *service,
			  const json_t *config);
