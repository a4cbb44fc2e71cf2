/* What a run has changed, or would change if it were exported. */
#pragma once

#include "workspace/scan/changes.h"
#include "workspace/view/compare.h"

/* The changes to one root that were applied, or that wait. */
struct diff_part {
	struct stage stage; /* open but not locked, so that a pager holds nothing up */
	struct comparison comparison;
	bool is_applied;
	bool *is_summed;  /* for each change, once run_diff_sum_up has run; or NULL */
	string_list sums; /* the lines that stand for those */
};

struct run_diff {
	const char *workspace;
	VEC(struct diff_part *) parts; /* what was applied comes first */
	bool is_synced, is_direct;
	bool is_listed;            /* a direct run's changes are known */
	bool has_changes;          /* in that list, or held */
	VEC(struct change) direct; /* without those that are still held */
	VEC(struct change) held;   /* the files that the sweep moved aside */
	string_list commits;
};

int run_diff_take(struct arena *arena, const struct store *store, const struct run *run,
		  struct run_diff *diff, struct error *err);
/* Whether one of the words names it, or there are none. is_exact leaves out a word for the top. */
bool run_diff_covers(const struct run_diff *diff, const char *root, const char *path,
		     const string_list *words, bool is_exact);
/* diff_summary.c. Commits stand for git's own files, and a line for those that git ignores. */
void run_diff_sum_up(struct arena *arena, const struct store *store, const struct run *run,
		     const string_list *words, struct run_diff *diff);
void run_diff_close(struct run_diff *diff);
