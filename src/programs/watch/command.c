#include "programs/watch/feed.h"

#include "base/text.h"
#include "programs/watch/command.h"

enum {
	LOOK_EVERY_US = 200000
};

int command_watch(const struct invocation *call, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	AUTO(batch_folder_close) struct batch_folder batch = NO_BATCH_FOLDER;
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(feed_close)
	struct watch_feed feed = { &store, .follows_all = !call->words.len, .journal = NO_FOLLOWER,
				   .started_at = wall_clock_ms(),
				   .prints_json = call->values[OPTION_JSON] };
	int is_batch = 0;
	if (open_state(call, &store, err) < 0 ||
	    (call->words.len &&
	     (is_batch = batch_or_run_find(&store, call->words.at[0], &batch, &run, err)) < 0))
		return -1;
	feed.batch = is_batch ? &batch : NULL;
	feed_add_run(&feed, run.id);
	const char *terminal = getenv("TERM");
	bool has_screen = !feed.prints_json && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) &&
			  !(terminal && text_equal(terminal, "dumb"));
	feed_advance(&feed);
	if (has_screen && !feed.is_over && watch_on_terminal(&feed, err) < 0)
		return -1;
	if (has_screen && !feed.is_over)
		return 0;
	feed_add_status(&feed);
	while (fputs(buf_text(&feed.lines), stdout) >= 0 && fflush(stdout) == 0 && !feed.is_over) {
		buf_truncate(&feed.lines, 0);
		usleep(LOOK_EVERY_US);
		feed_advance(&feed);
		feed_add_status(&feed);
	}
	if (is_batch && !feed.prints_json)
		print_line("%s: %lld ended, %lld of them not ok%s; `cordon review %s` says more",
			   batch.id, feed.ended, feed.failed,
			   feed.tasks > feed.ended ? arena_printf(call->arena, ", %lld not started",
								  feed.tasks - feed.ended)
						   : "",
			   batch.id);
	return 0;
}
