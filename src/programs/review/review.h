/* What deserves a look in a run or a batch, from the logs and the transcripts. */
#pragma once

#include "record/batches.h"

/*
 * review.c. By id, each with tool, text, time and stopped_by. With a run.start, only those that
 * are suspect, each with its kinds.
 */
json_t *review_tool_calls(const struct run *run, const json_t *start);
json_t *review_of_run(const struct store *store, const struct run *run);
json_t *review_of_batch(const struct store *store, const struct batch_folder *batch);

/* report.c */
void review_print(const json_t *review);
void review_as_html(const json_t *review, struct buf *out);
