/* workspace.mode staged: a private copy in the run's folder, whose changes wait for an export. */
#include <poll.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "workspace/apply/apply.h"
#include "workspace/apply/clashes.h"
#include "workspace/apply/settle.h"
#include "workspace/mode.h"
#include "workspace/scan/held.h"
#include "workspace/view/copy.h"
#include "workspace/view/growth.h"

enum {
	/* An export that holds the lock may itself be waiting for this supervisor. */
	LOCK_TIMEOUT_MS = 10000,
	STDERR_TIMEOUT_MS = 10000,
	MOST_NAMED = 10,
	/* For the result twice over, as an export needs it, and for the baseline. */
	RESERVE = 4 << 20,
	RESERVE_AN_ENTRY = 256,
	RESERVE_A_CAPTURED_BYTE = 4,
	LOG_HEADROOM = 64 << 10
};

struct staging {
	struct stage stage; /* without its baseline, which exports rewrite */
	struct growth growth;
	off_t log_room_ends;
	bool has_filled_disk;
};

static struct share *workspace_share(struct workspace *workspace)
{
	vec_each(share, &workspace->view.shares)
		if (share->source == workspace->plan.shares.at[0].source)
			return share;
	abort();
}

int staging_plant_seeds(struct arena *arena, const seed_list *seeds, int tree, uid_t owner,
			gid_t group, struct error *err)
{
	vec_each(seed, seeds) {
		struct stat st;
		auto_close int folder =
			open_destination(arena, tree, path_parent(arena, seed->path));
		if (folder < 0)
			return fail_errno(
				err,
				"cannot put %s into the staged copy, where %s must be a folder",
				seed->path, path_parent(arena, seed->path));
		unlinkat(folder, path_name(seed->path), 0);
		auto_close int file = openat(folder, path_name(seed->path),
					     O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
		if (file < 0 || fstat(seed->file, &st) < 0 ||
		    copy_content(seed->file, file, st.st_size) < 0 ||
		    fchmod(file, 0644 | (st.st_mode & 0111)) < 0 ||
		    (geteuid() == 0 && fchown(file, owner, group) < 0))
			return fail_errno(err, "cannot put %s into the staged copy", seed->path);
	}
	return 0;
}

/* The log goes on between the moment that the disk fills and the check that sees it. */
static void keep_room_for_log(struct workspace *workspace)
{
	off_t size = workspace->context->audit.size;
	if (size + LOG_HEADROOM / 2 < workspace->staging->log_room_ends)
		return;
	(void)fallocate(workspace->context->audit.fd, FALLOC_FL_KEEP_SIZE, size, LOG_HEADROOM);
	workspace->staging->log_room_ends = size + LOG_HEADROOM;
}

static int begin(struct workspace *workspace, struct error *err)
{
	struct arena *arena = workspace->context->arena;
	const struct policy *policy = workspace->context->policy;
	struct share *share = workspace_share(workspace);
	struct copy_job job = { &workspace->plan, &workspace->context->run,
				workspace->options.is_cancelled, workspace->options.user, share };
	if (copy_workspace(arena, &job, err) < 0) {
		if (err->code == ENOSPC || err->code == EDQUOT || err->code == EFBIG)
			error_append(
				err,
				"make room in %s (`cordon gc --older-than`), set CORDON_STATE to a "
				"larger disk, or leave folders out with workspace.hide",
				workspace->context->store->path);
		return fail_within(err, "cannot stage %s", share->source);
	}
	struct staging *staging = workspace->staging = arena_alloc(arena, sizeof *staging);
	int found = stage_open(arena, &workspace->context->run, &staging->stage, err);
	if (found <= 0)
		return found < 0 ? -1 : fail(err, "the staged copy was removed as it was made");
	if (staging_plant_seeds(arena, &workspace->options.seeds, staging->stage.tree,
				staging->stage.owner, staging->stage.group, err) < 0)
		return -1;
	share->source = arena_printf(arena, "%s/runs/%s/" STAGE_FOLDER "/" STAGE_TREE,
				     workspace->context->store->path, workspace->context->run.id);
	vec_each(notice, &job.notices) {
		say("%s", *notice);
		vec_push(arena, &workspace->plan.notices, *notice);
	}
	staging->growth = (struct growth){ staging->stage.tree, share->at,
					   !workspace->runtime->traits.is_jail_only };
	growth_begin(&staging->growth, job.bytes, job.entries, policy->limits.disk.value);
	growth_take_reserve(&staging->growth, staging->stage.dir,
			    RESERVE + RESERVE_AN_ENTRY * job.entries +
				    RESERVE_A_CAPTURED_BYTE * workspace->options.capture_size);
	keep_room_for_log(workspace);
	return 0;
}

static int open_top(const struct workspace *workspace)
{
	return fcntl(workspace->staging->stage.tree, F_DUPFD_CLOEXEC, 0);
}

static uint64_t first_size(const struct workspace *workspace)
{
	return workspace->staging->growth.allowed - workspace->context->policy->limits.disk.value;
}

static int mark_incomplete(struct workspace *workspace, bool is_incomplete, struct error *err)
{
	return stage_mark_incomplete(&workspace->staging->stage, is_incomplete, err);
}

static bool holds_back(const struct workspace *workspace, const char *path)
{
	const struct stage *stage = &workspace->staging->stage;
	return why_held(stage, workspace_of(stage), path);
}

static bool has_filled_disk(struct workspace *workspace)
{
	struct context *context = workspace->context;
	if (!growth_has_filled_disk(&workspace->staging->growth))
		return false;
	workspace->is_over_disk = true;
	workspace->staging->has_filled_disk = true;
	result_conclude(
		context->arena, &context->result,
		(struct ending){
			RANK_CAUSE, OUTCOME_LIMIT,
			arena_printf(
				context->arena,
				"the disk of %s, which holds the staged copy, is full; export or "
				"drop staged changes, or set CORDON_STATE to a larger disk",
				context->store->path),
			"disk" });
	return true;
}

/* Frees the room that was kept for the records. */
static void release(struct workspace *workspace)
{
	const struct audit *audit = &workspace->context->audit;
	has_filled_disk(workspace);
	growth_release_reserve(workspace->staging->stage.dir);
	/* This frees what was allocated past its end. */
	if (ftruncate(audit->fd, audit->size) == 0)
		workspace->staging->log_room_ends = 0;
}

static void check_growth(struct workspace *workspace, bool is_forced)
{
	struct growth *growth = &workspace->staging->growth;
	int64_t now = steady_clock_ms();
	struct error err;
	if (is_forced)
		growth->rest_until = 0;
	else if (now < workspace->check_at)
		return;
	if (!has_filled_disk(workspace))
		keep_room_for_log(workspace);
	int over = growth_check(growth, workspace->boundary->process.pid, now, &err);
	workspace->is_over_disk |= over > 0;
	if (over > 0)
		context_hit_limit(workspace->context, "disk");
	if (over < 0)
		context_conclude(workspace->context, OUTCOME_ERROR, err.text);
	workspace->check_at = now + GROWTH_PERIOD_MS;
}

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
	if (!context_record(workspace->context, "export", export_describe(&job)))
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

static int dispose(struct workspace *workspace, struct stage *stage, struct error *err)
{
	enum disposal disposal = workspace->options.disposal;
	struct comparison comparison;
	struct error unsettled;
	if (stage_compare(stage, &comparison, err) < 0) {
		if (disposal == DISPOSAL_DISCARD)
			stage_drop(stage->run, &unsettled);
		return -1;
	}
	hold_unsure(stage, &comparison);
	json_decref(workspace->context->result.changes);
	workspace->context->result.changes = comparison_to_json(&comparison);
	bool is_over = comparison.bytes > workspace->staging->growth.allowed;
	if (is_over)
		hit_limit_late(workspace->context);
	/* A guest may have had more than its copies take up here. */
	is_over |= (workspace->boundary->sync.state & GUEST_OVER_DISK) != 0;
	if (disposal == DISPOSAL_DISCARD)
		return stage_drop(stage->run, err);
	int status = 0;
	if (disposal == DISPOSAL_EXPORT && workspace->staging->has_filled_disk)
		context_add_notice(
			workspace->context,
			"nothing was exported, since the full disk may have cut files short");
	else if (disposal == DISPOSAL_EXPORT &&
		 (is_over || workspace->context->result.outcome == OUTCOME_ERROR))
		context_add_notice(
			workspace->context,
			is_over ? "nothing was exported, since it is over limits.disk"
				: "nothing was exported, since the run ended in an error");
	else if (disposal == DISPOSAL_EXPORT && workspace->lost_changes)
		context_add_notice(workspace->context,
				   "nothing was exported, since the changes are incomplete");
	else if (disposal == DISPOSAL_EXPORT)
		status = export_changes(workspace, stage, &comparison, err);
	if (disposal == DISPOSAL_EXPORT && workspace->options.marks_exported)
		note_exported(workspace->context->result.changes, &comparison);
	if (disposal != DISPOSAL_EXPORT)
		mark_conflicts(stage, &comparison);
	context_add_notice(workspace->context,
			   describe_waiting(workspace->context->arena, workspace->context->run.id,
					    &comparison));
	/* On a full disk this fails, and costs only space. */
	if (stage_settle(stage, &comparison, &unsettled) < 0)
		context_add_notice(workspace->context,
				   arena_strdup(workspace->context->arena, unsettled.text));
	return status;
}

static int finish(struct workspace *workspace, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	AUTO(stage_close) struct stage stage = NO_STAGE;
	if (!workspace->context->may_have_run && workspace->context->phase == PHASE_REFUSING)
		return stage_drop(&workspace->context->run, err);
	int found = stage_take(&arena, &workspace->context->run, LOCK_TIMEOUT_MS, &stage, err);
	if (found < 0)
		error_append(err, "the changes are kept, and `cordon diff %s` lists them",
			     workspace->context->run.id);
	if (found <= 0)
		return found < 0 ? -1 : fail(err, "the staged copy was removed during the run");
	return dispose(workspace, &stage, err);
}

static void close_stage(struct workspace *workspace)
{
	stage_close(&workspace->staging->stage);
}

const struct workspace_ops staged_mode = {
	.stores_changes = true,
	.begin = begin,
	.open_top = open_top,
	.first_size = first_size,
	.check_growth = check_growth,
	.has_filled_disk = has_filled_disk,
	.holds_back = holds_back,
	.mark_incomplete = mark_incomplete,
	.release = release,
	.finish = finish,
	.close = close_stage,
};
