/* One question to a model, with no tools, through a broker and a blank sandbox of its own. */
#pragma once

#include "sandbox/run.h"

struct asker {
	const struct store *store;
	const struct run_spec *like; /* whose first model provider, credential and pools it uses */
	const char *model;
	uint64_t most_tokens;
	struct usage usage; /* of all its questions */
};

/* Whether its own budget, or its batch's, is spent. */
bool asker_is_spent(const struct asker *asker);
/* Returns the text of the answer, or NULL. *call gets the `model.call` of the broker, if any. */
const char *ask_model(struct arena *arena, struct asker *asker, const char *instructions,
		      const char *question, json_t **call, struct error *err);
