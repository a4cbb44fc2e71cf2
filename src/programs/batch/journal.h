/* What became of each task. Every process of a batch appends to it, a whole line at a time. */
#pragma once

#include "programs/batch/batch.h"

/* With is_lasting the line outlives a power cut, which matters where a rerun would. */
int journal_task_start(int journal, const struct batch_task *task, const char *run, bool is_lasting,
		       struct error *err);
int journal_task_end(int journal, const char *task, size_t number, const json_t *result,
		     struct error *err);
