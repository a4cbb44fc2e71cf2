#include "programs/review/command.h"

#include "base/text.h"
#include "programs/review/review.h"

static struct review review_of(struct arena *arena, const struct store *store,
			       const struct batch_folder *batch, const struct run *run)
{
	return batch ? review_of_batch(arena, store, batch) : review_of_run(arena, store, run);
}

int command_review(const struct invocation *call, struct error *err)
{
	const char *format = read_format(call, OPTION_REVIEW_FORMAT, "text", err);
	AUTO(store_close) struct store store = { .fd = -1 };
	AUTO(batch_folder_close) struct batch_folder folder = NO_BATCH_FOLDER;
	AUTO(run_close) struct run run = NO_RUN;
	int is_batch;
	if (!call->values[OPTION_MONITOR] &&
	    (call->values[OPTION_POLICY] || call->policy.overrides.len))
		return fail(err, "a policy has no use here without --monitor");
	if (!format || open_state(call, &store, err) < 0 ||
	    (is_batch = batch_or_run_find(&store, call->words.at[0], &folder, &run, err)) < 0)
		return -1;
	const struct batch_folder *batch = is_batch ? &folder : NULL;
	AUTO(review_close) struct review review = review_of(call->arena, &store, batch, &run);
	if (call->values[OPTION_MONITOR]) {
		if (review_monitor(call, &review, batch, err) < 0)
			return -1;
		review_close(&review);
		review = review_of(call->arena, &store, batch, &run);
	}
	json_auto_t *start = is_batch ? NULL : audit_first_event(&run);
	const char *its_batch = json_get_text(json_object_get(start, "batch"), "id");
	if (*its_batch)
		say("this is one task of a batch; `cordon review %s` covers them all", its_batch);
	(text_equal(format, "html")   ? review_print_page
	 : text_equal(format, "json") ? review_print_json
				      : review_print)(&review);
	return review.is_ok ? 0 : EXIT_ANSWER_NO;
}
