/* What becomes of the private views' changes when their sandbox has ended. */
#include <fcntl.h>
#include <poll.h>

#include "base/path.h"
#include "base/text.h"
#include "workspace/apply/apply.h"
#include "workspace/apply/clashes.h"
#include "workspace/apply/journal.h"
#include "workspace/apply/settle.h"
#include "workspace/private/ancestor.h"
#include "workspace/private/private.h"
#include "workspace/view/leftovers.h"
#include "workspace/view/trash.h"

#define LARGEST_SEARCHED (16 * MIB)
enum {
	/* An export that holds the lock may itself be waiting for this supervisor. */
	LOCK_TIMEOUT_MS = 10000,
	STDERR_TIMEOUT_MS = 10000,
	MOST_NAMED = 10,
	LARGEST_IDLE_LAYER = 64 << 10
};

/* A command can pass the limit and end between two checks. Its own status then gives way. */
static void hit_limit_late(struct context *context)
{
	if (context->result.rank > RANK_STATUS)
		return;
	context_hit_limit(context, "disk");
	context_record(context, "limit.hit",
		       json_pack("{sssb}", "limit", "disk", "ended_run", true));
}

/* stdout is the command's own, and a reader of stderr that has stopped must not hold the run. */
static int list_changes(const struct comparison *comparison, struct error *err)
{
	vec_each(change, &comparison->changes) {
		auto_arena struct arena arena = { 0 };
		if (change->implied)
			continue;
		if (poll(&(struct pollfd){ STDERR_FILENO, POLLOUT, 0 }, 1, STDERR_TIMEOUT_MS) == 0)
			return fail(err,
				    "nothing was exported, since nobody reads the list on stderr");
		say("%s", change_describe(&arena, change));
	}
	return 0;
}

static int export_changes(struct workspace *workspace, struct stage *stage,
			  struct comparison *comparison, struct error *err)
{
	struct export_job job = { stage, comparison };
	size_t named = 0;
	if (export_choose(&job, err) < 0 || list_changes(comparison, err) < 0)
		return -1;
	if (!job.chosen)
		return 0;
	json_t *paths = json_array();
	export_add_paths(&job, paths);
	if (!context_record(workspace->context, "export", export_describe(&job, paths)))
		return fail(err, "nothing was exported, since the audit log cannot be written");
	if (export_apply(&job, err) < 0) {
		vec_each(change, &comparison->changes)
			change->done = false;
		comparison_count(comparison);
		return -1;
	}
	vec_each(change, &comparison->changes)
		if (change->problem && change->conflict != CONFLICT_IN_REPOSITORY &&
		    named++ < MOST_NAMED)
			context_add_notice(workspace->context,
					   arena_printf(workspace->context->arena,
							"%s was not exported: %s", change->path,
							change->problem));
	string_list lines = { 0 };
	describe_kept_repositories(workspace->context->arena, stage, comparison, &lines);
	vec_each(line, &lines)
		context_add_notice(workspace->context, *line);
	return job.failed ? fail(err, "%zu of the staged changes could not be exported", job.failed)
			  : 0;
}

/* `stop` lists them from the result, since a detached supervisor has no stderr. */
static void note_exported(json_t *changes, const struct comparison *comparison)
{
	size_t index = 0;
	vec_each(change, &comparison->changes)
		if (!change->implied)
			json_put(json_array_get(changes, index++), "exported",
				 json_boolean(change->done));
}

/* Why nothing may be applied without a person's word, or NULL. */
static const char *why_not_applied(const struct workspace *workspace, bool is_over)
{
	if (workspace->views->has_filled_disk)
		return "the full disk may have cut files short";
	/* A guest may have had more than its copies take up here. */
	if (is_over || workspace->boundary->sync.state & GUEST_OVER_DISK)
		return "it is over limits.disk";
	if (workspace->context->result.outcome == OUTCOME_ERROR)
		return "the run ended in an error";
	return workspace->lost_changes ? "the changes are incomplete" : NULL;
}

/* As in a direct workspace, the list costs time, and is made only for a caller that reads it. */
static void report_synced(struct private_view *view, const struct comparison *comparison)
{
	struct workspace *workspace = view->workspace;
	struct context *context = workspace->context;
	string_list lines = { 0 };
	view_describe_waiting(
		view, comparison,
		&(struct refresh_report){ context->arena, &context->result.held, &lines });
	vec_each(line, &lines)
		context_add_notice(context, *line);
	if (!view->root->is_workspace || (!workspace->options.capture_size && !workspace->refresh))
		return;
	json_auto_t *last = comparison_to_json(comparison);
	tally_add(&view->applied, last);
	json_decref(context->result.changes);
	context->result.changes = tally_to_json(&view->applied);
}

static int apply_or_keep(struct private_view *view, struct comparison *comparison, bool is_over,
			 struct error *err)
{
	struct workspace *workspace = view->workspace;
	struct context *context = workspace->context;
	bool exports = workspace->options.disposal == DISPOSAL_EXPORT;
	const char *refusal = why_not_applied(workspace, is_over);
	int status = 0;
	if (refusal && (exports || (view->applies && comparison->listed)))
		context_add_notice(context,
				   arena_printf(context->arena, "%s, since %s",
						exports ? "nothing was exported"
							: "the last changes were not applied",
						refusal));
	if (view->applies && !refusal)
		status = MIN(view_apply(view, comparison, AT_THE_END, err), 0);
	else if (exports && !refusal)
		status = export_changes(workspace, &view->stage, comparison, err);
	else
		mark_conflicts(&view->stage, comparison);
	if (exports && workspace->options.marks_exported && view->root->is_workspace)
		note_exported(context->result.changes, comparison);
	if (view->applies && view->root->is_workspace)
		view_return_held(view, comparison);
	if (view->applies)
		report_synced(view, comparison);
	else
		context_add_notice(context,
				   leftovers_describe(context->arena, &view->stage, comparison));
	if (!view->applies || refusal || status < 0)
		context_add_notice(context,
				   describe_waiting(context->arena, context->run.id, comparison));
	return status;
}

/* A moved workspace is not the one that the run's record names, and undo would not find it. */
static void check_place(struct stage *stage)
{
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	auto_close int now = open_beneath(slash, stage->workspace + 1, O_PATH | O_DIRECTORY);
	if (now < 0 ? is_shortage(errno) : same_open_file(now, stage->host))
		return;
	close_fd(&stage->host);
	stage->host = stage->is_synced ? -1 : take_fd(&now);
}

static bool may_hold_secret(const struct redactor *redactor, int root, const char *path)
{
	auto_buf struct buf content = { 0 };
	mode_t mode = entry_mode(root, path);
	return mode && !S_ISDIR(mode) &&
	       (!S_ISREG(mode) || entry_content(root, path, LARGEST_SEARCHED, &content) < 0 ||
		bytes_hold_known_secret(redactor, buf_text(&content), content.len));
}

/* Nothing stores the run's secrets, so only now can a later review be told which files have one. */
static void mark_secrets(const struct context *context, const struct stage *stage)
{
	json_each(change, context->result.changes) {
		auto_arena struct arena arena = { 0 };
		const char *path = json_get_path(&arena, change, "path");
		if (path && !text_starts(path, ".git/"))
			json_put(change, "has_secret",
				 json_boolean(
					 may_hold_secret(context->redactor, stage->tree, path) ||
					 may_hold_secret(context->redactor, stage->host, path)));
	}
}

static int compare(struct private_view *view, struct comparison *comparison, struct error *err)
{
	struct stage *stage = &view->stage;
	struct context *context = view->workspace->context;
	if (stage_relock(stage, LOCK_TIMEOUT_MS, err) < 0)
		return fail_adding(err, "the changes are kept, and `cordon diff %s` lists them",
				   context->run.id);
	if (faccessat(stage->dir, STAGE_TREE, F_OK, 0) < 0)
		return fail(err, "the staged copy was removed during the run");
	check_place(stage);
	/* The comparison must know of the links that the host has made just now. */
	if (view->host_tracker && tracker_update(view->host_tracker, &(bool){ false }, err) < 0)
		view_notice(view, "");
	if (view_digest_indexes(view, err) < 0 || stage_compare(stage, comparison, err) < 0)
		return -1;
	hold_unsure(stage, comparison);
	if (view->root->is_workspace && !view->applies) {
		json_decref(context->result.changes);
		context->result.changes = comparison_to_json(comparison);
		if (policy_gives_secrets(context->policy))
			mark_secrets(context, stage);
	}
	return 0;
}

static int dispose(struct private_view *view, const char *head, struct error *err)
{
	struct context *context = view->workspace->context;
	struct stage *stage = &view->stage;
	bool discards = view->workspace->options.disposal == DISPOSAL_DISCARD;
	struct comparison comparison;
	struct error unsettled;
	if (compare(view, &comparison, err) < 0) {
		if (discards)
			stage_drop(stage->run, stage->folder, &unsettled);
		return -1;
	}
	bool is_over = comparison.bytes > view->growth.allowed;
	if (is_over)
		hit_limit_late(context);
	if (discards)
		return stage_discard(stage, err);
	int status = apply_or_keep(view, &comparison, is_over, err);
	if (comparison.listed)
		note_head(&context->run, head);
	/* Removing an idle overlay's folders would take a sixth of a short run. */
	if (status == 0 && stage->is_layer && !comparison.changes.len &&
	    comparison.bytes <= LARGEST_IDLE_LAYER)
		return trash_put_small(stage->run, stage->folder, err);
	/* On a full disk this fails, and costs only space. */
	if (stage_settle(stage, &comparison, &unsettled) < 0)
		context_add_notice(context, arena_strdup(context->arena, unsettled.text));
	return status;
}

int views_finish(struct workspace *workspace, struct error *err)
{
	struct context *context = workspace->context;
	struct private_views *views = workspace->views;
	auto_arena struct arena arena = { 0 };
	struct error later;
	int status = 0;
	if (!views)
		return 0;
	bool has_run =
		context->may_have_run || context->phase != PHASE_REFUSING || views->has_taken_over;
	const struct private_view *first = views->all.len ? views->all.at[0] : NULL,
				  *last = first ? views->all.at[views->all.len - 1] : NULL;
	const char *head = first && first->is_kept
				   ? view_head(&arena, &first->stage,
					       last->root->is_repository ? &last->stage : NULL)
				   : NULL;
	/* A worktree's index is in the last view, and the workspace's end needs to know of it. */
	for (size_t i = views->all.len; i-- > 0;) {
		struct private_view *view = views->all.at[i];
		struct error *failure = status < 0 ? &later : err;
		overlay_close(&view->overlay);
		view->stage.arena = &arena;
		view->stage.is_in_use = false;
		view->stage.pause = NULL;
		if ((view->is_kept && has_run ? dispose(view, head, failure)
					      : stage_discard(&view->stage, failure)) < 0)
			status = -1;
		stage_close(&view->stage);
	}
	unlinkat(context->run.dir, PRIVATE_FOLDER, AT_REMOVEDIR);
	if (faccessat(context->run.dir, UNDO_FOLDER, F_OK, 0) == 0)
		journals_prune(context->store, &context->run, false);
	return status;
}
