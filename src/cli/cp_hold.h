/* Holds back from a copy out of a sandbox what an export to the same place would. */
#pragma once

#include "record/store.h"

/* In a run's folder: copies on their way out. What a killed `cp` leaves there is litter. */
#define OUTGOING_FOLDER "outgoing"

struct outgoing_copy {
	const char *target;  /* on the host, with no link on the way */
	const char *root;    /* the project that it lies in, from which patterns start */
	const char *tree;    /* a private folder that stands for root, and has the copy */
	string_list links;   /* that led to the target, as it was named */
	const json_t *notes; /* of the run's live entry */
	bool held_too;
};

const char *copy_root_of(struct arena *arena, const struct run *run, const char *target);
/* Removes from the tree what is held, and names it. Returns how many those are, or -1. */
int copy_hold_back(struct arena *arena, const struct run *run, const struct outgoing_copy *copy,
		   struct error *err);
