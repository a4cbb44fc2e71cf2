#include "programs/review/review.h"

#include "base/text.h"
#include "programs/review/command.h"

int command_review(const struct invocation *call, struct error *err)
{
	const char *format = read_format(call, OPTION_REVIEW_FORMAT, "text", err);
	AUTO(store_close) struct store store = { .fd = -1 };
	AUTO(batch_folder_close) struct batch_folder batch = NO_BATCH_FOLDER;
	AUTO(run_close) struct run run = NO_RUN;
	auto_buf struct buf page = { 0 };
	int is_batch;
	if (!format || open_state(call, &store, err) < 0 ||
	    (is_batch = batch_or_run_find(&store, call->words.at[0], &batch, &run, err)) < 0)
		return -1;
	struct review review = is_batch ? review_of_batch(call->arena, &store, &batch)
					: review_of_run(call->arena, &store, &run);
	json_auto_t *start = is_batch ? NULL : audit_first_event(&run);
	const char *its_batch = json_get_text(json_object_get(start, "batch"), "id");
	if (*its_batch)
		say("this is one task of a batch; `cordon review %s` covers them all", its_batch);
	if (text_equal(format, "html"))
		review_as_html(&review, &page);
	else
		(text_equal(format, "json") ? review_print_json : review_print)(&review);
	fputs(buf_text(&page), stdout);
	return review.is_ok ? 0 : EXIT_ANSWER_NO;
}
