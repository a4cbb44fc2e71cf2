/* `cordon keep`. */
#include "base/text.h"
#include "programs/tools/commands.h"
#include "record/batches.h"
#include "record/retention.h"

struct keeper {
	const struct store *store;
	enum retention retention;
};

static int mark_run(void *user, const struct journal_entry *entry, struct error *err)
{
	const struct keeper *keeper = user;
	AUTO(run_close) struct run run = NO_RUN;
	return entry->event == JOURNAL_TASK_START &&
			       run_open(keeper->store, entry->run, &run) == 0 &&
			       retention_set(run.dir, keeper->retention) < 0
		       ? fail_errno(err, "cannot write in the folder of run %s", run.id)
		       : 0;
}

int command_keep(const struct invocation *call, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	struct keeper keeper = { &store, call->values[OPTION_RELEASE] ? RETENTION_RELEASED
								      : RETENTION_KEPT };
	if (open_state(call, &store, err) < 0)
		return -1;
	vec_each(word, &call->words) {
		AUTO(batch_folder_close) struct batch_folder batch = NO_BATCH_FOLDER;
		AUTO(run_close) struct run run = NO_RUN;
		int is_batch = batch_or_run_find(&store, *word, &batch, &run, err);
		const char *id = is_batch ? batch.id : run.id;
		if (is_batch < 0 ||
		    (is_batch && journal_read(batch.dir, mark_run, &keeper, err) < 0))
			return -1;
		if (retention_set(is_batch ? batch.dir : run.dir, keeper.retention) < 0)
			return fail_errno(err, "cannot write in the folder of %s", id);
		print_line("%s is %s", id,
			   keeper.retention == RETENTION_KEPT ? "kept" : "released");
	}
	return 0;
}
