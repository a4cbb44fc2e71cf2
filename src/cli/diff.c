#include "client/diff.h"

#include "base/text.h"
#include "cli/cli.h"
#include "workspace/apply/patch.h"
#include "workspace/apply/settle.h"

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

static int show_staged(const struct invocation *call, struct stage *stage,
		       const struct comparison *comparison, json_t *list, struct error *err)
{
	if (comparison->is_incomplete)
		say("%s", describe_incomplete(call->arena, stage->run->id));
	if (comparison->changes.len)
		say("changes of run %s to %s", stage->run->id, stage->workspace);
	if (stage->host < 0)
		say("the workspace is no longer at %s", stage->workspace);
	vec_each(change, &comparison->changes) {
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

static int show_direct(const struct invocation *call, const struct run *run,
		       const struct run_diff *diff, json_t *list, struct error *err)
{
	if (call->values[OPTION_PATCH])
		return fail(
			err,
			"run %s was not staged, so no old versions were kept; `cordon export %s "
			"--held --to DIR` copies its held files for reading",
			run->id, run->id);
	if (!diff->is_listed)
		say("run %s was not staged and has no list of changes, so only held files are "
		    "known",
		    run->id);
	if (diff->has_changes)
		say("changes of run %s to %s", run->id, diff->workspace);
	vec_each(change, &diff->direct)
		show_known(call, change, list);
	return 0;
}

int command_diff(const struct invocation *call, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(run_diff_close) struct run_diff diff = NO_RUN_DIFF;
	json_auto_t *list = json_array();
	if (call->values[OPTION_JSON] && call->values[OPTION_PATCH])
		return fail(err, "--patch has no JSON form; give one of --patch and --json");
	if (open_state(call, &store, err) < 0 ||
	    run_find(&store, call->words.at[0], &run, err) < 0 ||
	    run_diff_take(call->arena, &store, &run, &diff, err) < 0 ||
	    (diff.has_stage && show_staged(call, &diff.stage, &diff.staged, list, err) < 0) ||
	    (diff.is_direct && show_direct(call, &run, &diff, list, err) < 0))
		return -1;
	vec_each(change, &diff.held)
		if (call->values[OPTION_PATCH])
			say("%s is held too, and not in the patch", change->path);
		else
			show_known(call, change, list);
	if (call->values[OPTION_JSON])
		json_print(list);
	return 0;
}
