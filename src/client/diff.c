#include "client/diff.h"

#include "base/path.h"
#include "base/text.h"
#include "client/call.h"
#include "record/result.h"
#include "workspace/apply/clashes.h"
#include "workspace/apply/settle.h"
#include "workspace/scan/held.h"

/* A direct run's changes are in the workspace already. Its supervisor or its result knows them. */
static json_t *recall_changes(struct arena *arena, const struct run *run)
{
	AUTO(call_close) struct call request = NO_CALL;
	struct order order = order_of(arena, REQUEST_CHANGES, NULL, 0);
	struct error err;
	return call_briefly(&request, run, &order, &err) == 0
		       ? json_incref(request.reply)
		       : json_read_file(run->dir, RESULT_FILE);
}

static void take_direct(struct arena *arena, const struct run *run, const held_list *held,
			struct run_diff *diff)
{
	json_auto_t *result = recall_changes(arena, run);
	const json_t *changes = json_object_get(result, "changes");
	diff->is_listed = json_is_array(changes);
	diff->has_changes = json_array_size(changes) || held->len;
	json_each(item, changes) {
		struct change change = { .path = json_get_path(arena, item, "path"),
					 .kind = arena_strdup(arena, json_get_text(item, "kind")) };
		bool was_held = json_get_bool(item, "held");
		vec_each(file, held)
			change.held |= was_held && change.path &&
				       text_equal(file->root, diff->workspace) &&
				       text_equal(file->path, change.path);
		if (change.path && !change.held)
			vec_push(arena, &diff->direct, change);
	}
}

int run_diff_take(struct arena *arena, const struct store *store, const struct run *run,
		  struct run_diff *diff, struct error *err)
{
	held_list held = { 0 };
	if (held_read(arena, run, &held, err) < 0)
		return -1;
	json_auto_t *start = audit_first_event(run);
	const json_t *settings = json_object_get(start, "workspace");
	diff->workspace = path_real_so_far(arena, json_get_text(settings, "path"));
	vec_each(file, &held) {
		const char *path = text_equal(file->root, diff->workspace)
					   ? file->path
					   : path_join(arena, file->root, file->path);
		vec_push(arena, &diff->held,
			 (struct change){ .path = path, .kind = "added", .held = true });
	}
	bool is_live = live_owner(store, run->id, &(pid_t){ 0 });
	int found = stage_take(arena, run, WAIT_FOR_LOCK, &diff->stage, err);
	if (found < 0 || (found && stage_compare(&diff->stage, &diff->staged, err) < 0))
		return -1;
	diff->has_stage = found;
	diff->is_direct = !found && !text_equal(json_get_text(settings, "mode"), "staged");
	if (diff->is_direct)
		take_direct(arena, run, &held, diff);
	if (!found)
		return 0;
	stage_unlock(&diff->stage);
	/* A live sandbox's changes are still on their way. */
	if (!is_live)
		hold_unsure(&diff->stage, &diff->staged);
	mark_conflicts(&diff->stage, &diff->staged);
	return 0;
}

void run_diff_close(struct run_diff *diff)
{
	stage_close(&diff->stage);
}
