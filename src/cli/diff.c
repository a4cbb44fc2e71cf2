#include "base/path.h"
#include "base/text.h"
#include "cli/cli.h"
#include "client/call.h"
#include "record/result.h"
#include "workspace/apply/clashes.h"
#include "workspace/apply/patch.h"
#include "workspace/apply/settle.h"
#include "workspace/scan/changes.h"
#include "workspace/scan/held.h"

/* A terminal gets tabs and line ends as they are, and all other control characters spelt out. */
static void print_patch(const struct buf *patch)
{
	auto_buf struct buf shown = { 0 };
	if (!isatty(STDOUT_FILENO)) {
		fputs(buf_text(patch), stdout);
		return;
	}
	for (const char *at = buf_text(patch); *at;) {
		size_t len = strcspn(at, "\t\n");
		text_add_escaped(&shown, at, len);
		at += len;
		if (*at)
			buf_add_byte(&shown, *at++);
	}
	fputs(buf_text(&shown), stdout);
}

static int show_staged(const struct invocation *call, struct stage *stage, bool is_live,
		       json_t *list, struct error *err)
{
	struct comparison comparison;
	if (stage_compare(stage, &comparison, err) < 0)
		return -1;
	/* A pager must not hold up an export, or the end of the run. */
	stage_unlock(stage);
	/* A live sandbox's changes are still on their way. */
	if (!is_live)
		hold_unsure(stage, &comparison);
	if (comparison.is_incomplete)
		say("%s", describe_incomplete(call->arena, stage->run->id));
	mark_conflicts(stage, &comparison);
	if (comparison.changes.len)
		say("changes of run %s to %s", stage->run->id, stage->workspace);
	if (stage->host < 0)
		say("the workspace is no longer at %s", stage->workspace);
	vec_each(change, &comparison.changes) {
		auto_arena struct arena arena = { 0 };
		auto_buf struct buf patch = { 0 };
		if (change->implied)
			continue;
		if (call->values[OPTION_JSON])
			json_push(list, staged_change_to_json(change));
		else if (!call->values[OPTION_PATCH])
			print_line("%s", change_describe(&arena, change));
		else if (patch_add_change(&patch, stage, change, err) == 0)
			print_patch(&patch);
		else
			return -1;
		if (change->conflict == CONFLICT_IN_FILE)
			say("%s was also changed on the host, so an export will leave it alone%s",
			    change->path,
			    call->values[OPTION_PATCH] ? "; its part of the patch is commented out"
						       : "");
	}
	return 0;
}

static void show_known(const struct invocation *call, const struct change *change, json_t *list)
{
	if (call->values[OPTION_JSON])
		json_push(list, change_to_json(change));
	else
		print_line("%-8s %-4s %s", change->kind, change->held ? "held" : "", change->path);
}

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

static int show_direct(const struct invocation *call, const struct run *run, const char *workspace,
		       const held_list *held, json_t *list, struct error *err)
{
	json_auto_t *result = recall_changes(call->arena, run);
	const json_t *changes = json_object_get(result, "changes");
	size_t index;
	json_t *item;
	if (call->values[OPTION_PATCH])
		return fail(
			err,
			"run %s was not staged, so no old versions were kept; `cordon export %s "
			"--held --to DIR` copies its held files for reading",
			run->id, run->id);
	if (!json_is_array(changes))
		say("run %s was not staged and has no list of changes, so only held files are "
		    "known",
		    run->id);
	if (*workspace && (json_array_size(changes) || held->len))
		say("changes of run %s to %s", run->id, workspace);
	json_array_foreach(changes, index, item) {
		struct change change = { json_get_path(call->arena, item, "path"),
					 json_get_text(item, "kind") };
		bool was_held = json_is_true(json_object_get(item, "held"));
		vec_each(file, held)
			change.held |= was_held && change.path &&
				       text_equal(file->root, workspace) &&
				       text_equal(file->path, change.path);
		if (change.path && !change.held)
			show_known(call, &change, list);
	}
	return 0;
}

int command_diff(const struct invocation *call, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(stage_close) struct stage stage = NO_STAGE;
	struct arena *arena = call->arena;
	held_list held = { 0 };
	if (call->values[OPTION_JSON] && call->values[OPTION_PATCH])
		return fail(err, "--patch has no JSON form; give one of --patch and --json");
	if (open_state(call, &store, err) < 0 ||
	    run_find(&store, call->words.at[0], &run, err) < 0 ||
	    held_read(arena, &run, &held, err) < 0)
		return -1;
	json_auto_t *start = audit_first_event(&run);
	json_auto_t *list = json_array();
	const json_t *settings = json_object_get(start, "workspace");
	const char *workspace = path_real_so_far(arena, json_get_text(settings, "path"));
	bool is_live = live_owner(&store, run.id, &(pid_t){ 0 });
	int found = stage_take(arena, &run, WAIT_FOR_LOCK, &stage, err);
	if (found < 0 || (found && show_staged(call, &stage, is_live, list, err) < 0))
		return -1;
	if (!found && !text_equal(json_get_text(settings, "mode"), "staged") &&
	    show_direct(call, &run, workspace, &held, list, err) < 0)
		return -1;
	vec_each(file, &held) {
		const char *path = text_equal(file->root, workspace)
					   ? file->path
					   : path_join(arena, file->root, file->path);
		if (call->values[OPTION_PATCH])
			say("%s is held too, and not in the patch", path);
		else
			show_known(call, &(struct change){ path, "added", true }, list);
	}
	if (call->values[OPTION_JSON])
		json_print(list);
	return 0;
}
