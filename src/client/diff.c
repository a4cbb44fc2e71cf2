#include "client/diff.h"

#include "base/path.h"
#include "base/text.h"
#include "client/access.h"
#include "record/result.h"
#include "workspace/apply/clashes.h"
#include "workspace/apply/undo.h"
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

static struct diff_part *add_part(struct arena *arena, struct run_diff *diff)
{
	struct diff_part *part = arena_alloc(arena, sizeof *part);
	part->stage = NO_STAGE;
	vec_push(arena, &diff->parts, part);
	return part;
}

static int take_applied(struct arena *arena, const struct run *run, struct run_diff *diff,
			struct error *err)
{
	history_list histories = { 0 };
	if (journal_read_all(arena, run, &histories, err) < 0)
		return -1;
	vec_each(history, &histories) {
		struct diff_part *part = add_part(arena, diff);
		part->is_applied = true;
		history_to_changes(arena, history, &part->comparison);
		if (history_open_stage(arena, run, history, &part->stage, err) < 0)
			return -1;
	}
	return 0;
}

static int take_waiting(struct arena *arena, const struct store *store, const struct run *run,
			struct run_diff *diff, struct error *err)
{
	bool is_live = live_owner(store, run->id, &(pid_t){ 0 });
	array_each(folder, stage_folders) {
		struct diff_part *part = add_part(arena, diff);
		int found = stage_take(arena, run, *folder, WAIT_FOR_LOCK, &part->stage, err);
		if (found < 0 || (found && stage_compare(&part->stage, &part->comparison, err) < 0))
			return -1;
		stage_unlock(&part->stage);
		if (!found) {
			stage_close(&part->stage);
			diff->parts.at[--diff->parts.len] = NULL;
			continue;
		}
		/* A live sandbox's changes are still on their way. */
		if (!is_live)
			hold_unsure(&part->stage, &part->comparison);
		mark_conflicts(&part->stage, &part->comparison);
	}
	return 0;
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
	const char *mode = json_get_text(settings, "mode");
	diff->is_synced = text_equal(mode, "synced");
	if ((diff->is_synced && take_applied(arena, run, diff, err) < 0) ||
	    take_waiting(arena, store, run, diff, err) < 0)
		return -1;
	diff->is_direct = !diff->parts.len && !diff->is_synced && !text_equal(mode, "staged");
	if (diff->is_direct)
		take_direct(arena, run, &held, diff);
	return 0;
}

bool run_diff_covers(const struct run_diff *diff, const char *root, const char *path,
		     const string_list *words, bool is_exact)
{
	vec_each(word, words) {
		auto_arena struct arena own = { 0 };
		bool is_top = text_equal(named_path(&own, diff->workspace, *word), diff->workspace);
		if (!(is_exact && is_top) &&
		    path_within(named_below(&own, diff->workspace, root, *word), path))
			return true;
	}
	return !words->len && !is_exact;
}

void run_diff_close(struct run_diff *diff)
{
	vec_each(part, &diff->parts)
		stage_close(&(*part)->stage);
}
