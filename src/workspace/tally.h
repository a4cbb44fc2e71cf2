/* Lists of changes, folded into one with an entry for each path. */
#pragma once

#include "base/json.h"

struct tally {
	json_t *by_path;
	bool has_gaps;
};

/* A NULL list stands for changes that are not known. */
void tally_add(struct tally *tally, const json_t *changes);
/* A result's `changes`, in order; NULL if there are gaps. */
json_t *tally_to_json(const struct tally *tally);
void tally_clear(struct tally *tally);
