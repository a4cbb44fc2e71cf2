#include "programs/review/review.h"

#include "base/text.h"
#include "programs/review/command.h"

int command_review(const struct invocation *call, struct error *err)
{
	const char *stated = call->values[OPTION_REVIEW_FORMAT],
		   *format = stated                      ? stated
			     : call->values[OPTION_JSON] ? "json"
							 : "text";
	AUTO(store_close) struct store store = { .fd = -1 };
	AUTO(batch_folder_close) struct batch_folder batch = NO_BATCH_FOLDER;
	AUTO(run_close) struct run run = NO_RUN;
	auto_buf struct buf page = { 0 };
	int is_batch;
	if (!text_equal(format, "text") && !text_equal(format, "html") &&
	    !text_equal(format, "json"))
		return fail(err, "--format: '%s' is not text, html or json", format);
	if (call->values[OPTION_JSON] && !text_equal(format, "json"))
		return fail(err, "--json and --format %s contradict each other", format);
	if (open_state(call, &store, err) < 0 ||
	    (is_batch = batch_or_run_find(&store, call->words.at[0], &batch, &run, err)) < 0)
		return -1;
	json_auto_t *review =
		is_batch ? review_of_batch(&store, &batch) : review_of_run(&store, &run);
	json_auto_t *start = is_batch ? NULL : audit_first_event(&run);
	const char *its_batch = json_get_text(json_object_get(start, "batch"), "id");
	if (*its_batch)
		say("this is one task of a batch; `cordon review %s` covers them all", its_batch);
	if (text_equal(format, "html"))
		review_as_html(review, &page);
	else
		(text_equal(format, "json") ? json_print : review_print)(review);
	fputs(buf_text(&page), stdout);
	return json_is_true(json_object_get(review, "ok")) ? 0 : EXIT_ANSWER_NO;
}
