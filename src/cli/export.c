#include "client/export.h"

#include "base/path.h"
#include "cli/cli.h"

int command_export(const struct invocation *call, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	AUTO(batch_folder_close) struct batch_folder batch = NO_BATCH_FOLDER;
	json_auto_t *list = call->values[OPTION_JSON] ? json_array() : NULL;
	struct export_order order = { .reference = call->words.at[0],
				      .held_too = call->values[OPTION_HELD],
				      .drops = call->values[OPTION_DROP],
				      .list = list };
	struct arena *arena = call->arena;
	const char *to = call->values[OPTION_TO], *current = path_current(arena);
	for (size_t i = 1; i < call->words.len; i++)
		vec_push(arena, &order.paths, call->words.at[i]);
	if (order.drops && (to || order.held_too || !order.paths.len))
		return fail(err, "--drop needs the paths to forget (. for all), and takes neither "
				 "--to nor --held");
	const char *branch = call->values[OPTION_BRANCH];
	if (branch && (to || order.drops))
		return fail(err, "--branch takes neither --to nor --drop");
	if (to)
		order.to = path_real_so_far(arena, path_clean(arena, current ? current : "/", to));
	if (open_state(call, &store, err) < 0)
		return -1;
	int status = batch_find(&store, order.reference, &batch, err);
	if (status > 0 && branch)
		return fail(err,
			    "--branch is for one run, and %s is a batch; its lines name its runs",
			    batch.id);
	if (status >= 0)
		status = branch   ? export_branch(arena, &store, &order, branch, err)
			 : status ? export_batch(arena, &store, &batch, &order, err)
				  : export_run(arena, &store, &order, err);
	if (status >= 0 && list)
		json_print(list);
	return status;
}
