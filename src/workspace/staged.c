#include "workspace/staged.h"

#include <poll.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "sandbox/sandbox.h"
#include "workspace/apply/apply.h"
#include "workspace/apply/clashes.h"
#include "workspace/apply/settle.h"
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
	int64_t check_at;
	off_t log_room_ends;
	bool is_over, has_filled_disk;
};

static bool is_cancelled(const void *sandbox)
{
	return sandbox_is_asked_to_end(sandbox);
}

static struct share *workspace_share(struct sandbox *sandbox)
{
	vec_each(share, &sandbox->view.shares)
		if (share->source == sandbox->plan.shares.at[0].source)
			return share;
	abort();
}

int staging_plant_seeds(struct arena *arena, const struct run_spec *request, int tree, uid_t owner,
			gid_t group, struct error *err)
{
	vec_each(seed, &request->seeds) {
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
static void keep_room_for_log(struct sandbox *sandbox)
{
	off_t size = sandbox->audit.size;
	if (size + LOG_HEADROOM / 2 < sandbox->staging->log_room_ends)
		return;
	(void)fallocate(sandbox->audit.fd, FALLOC_FL_KEEP_SIZE, size, LOG_HEADROOM);
	sandbox->staging->log_room_ends = size + LOG_HEADROOM;
}

int staging_begin(struct sandbox *sandbox, struct error *err)
{
	struct arena *arena = sandbox->arena;
	const struct policy *policy = sandbox->spec->policy;
	if (policy->workspace.mode != WORKSPACE_STAGED)
		return 0;
	struct share *share = workspace_share(sandbox);
	struct copy_job job = { &sandbox->plan, &sandbox->run, is_cancelled, sandbox, share };
	if (copy_workspace(arena, &job, err) < 0) {
		if (err->code == ENOSPC || err->code == EDQUOT || err->code == EFBIG)
			error_append(
				err,
				"make room in %s (`cordon gc --older-than`), set CORDON_STATE to a "
				"larger disk, or leave folders out with workspace.hide",
				sandbox->store->path);
		return fail_within(err, "cannot stage %s", share->source);
	}
	struct staging *staging = sandbox->staging = arena_alloc(arena, sizeof *staging);
	int found = stage_open(arena, &sandbox->run, &staging->stage, err);
	if (found <= 0)
		return found < 0 ? -1 : fail(err, "the staged copy was removed as it was made");
	if (staging_plant_seeds(arena, sandbox->spec, staging->stage.tree, staging->stage.owner,
				staging->stage.group, err) < 0)
		return -1;
	share->source = arena_printf(arena, "%s/runs/%s/" STAGE_FOLDER "/" STAGE_TREE,
				     sandbox->store->path, sandbox->run.id);
	vec_each(notice, &job.notices) {
		say("%s", *notice);
		vec_push(arena, &sandbox->plan.notices, *notice);
	}
	staging->growth = (struct growth){ staging->stage.tree, share->at,
					   !sandbox->runtime->traits.is_jail_only };
	growth_begin(&staging->growth, job.bytes, job.entries, policy->limits.disk.value);
	growth_take_reserve(&staging->growth, staging->stage.dir,
			    RESERVE + RESERVE_AN_ENTRY * job.entries +
				    RESERVE_A_CAPTURED_BYTE * sandbox->spec->capture_size);
	keep_room_for_log(sandbox);
	return 0;
}

int staging_folder(const struct sandbox *sandbox)
{
	return sandbox->staging ? sandbox->staging->stage.tree : -1;
}

uint64_t staging_first_size(const struct sandbox *sandbox)
{
	return sandbox->staging
		       ? sandbox->staging->growth.allowed - sandbox->spec->policy->limits.disk.value
		       : 0;
}

bool staging_is_over(const struct sandbox *sandbox)
{
	return sandbox->staging && sandbox->staging->is_over;
}

int staging_mark_incomplete(struct sandbox *sandbox, bool is_incomplete, struct error *err)
{
	return sandbox->staging
		       ? stage_mark_incomplete(&sandbox->staging->stage, is_incomplete, err)
		       : 0;
}

bool staging_holds(struct sandbox *sandbox, const char *path)
{
	const struct stage *stage = sandbox->staging ? &sandbox->staging->stage : NULL;
	return stage && why_held(stage, workspace_of(stage), path);
}

bool staging_check_disk(struct sandbox *sandbox)
{
	struct staging *staging = sandbox->staging;
	if (!staging || !growth_has_filled_disk(&staging->growth))
		return false;
	staging->is_over = staging->has_filled_disk = true;
	if (!sandbox->concluded)
		sandbox->result.limit = "disk";
	sandbox_conclude(
		sandbox, OUTCOME_LIMIT,
		arena_printf(sandbox->arena,
			     "the disk of %s, which holds the staged copy, is full; export or "
			     "drop staged changes, or set CORDON_STATE to a larger disk",
			     sandbox->store->path));
	return true;
}

void staging_release_reserve(struct sandbox *sandbox)
{
	if (!sandbox->staging)
		return;
	staging_check_disk(sandbox);
	growth_release_reserve(sandbox->staging->stage.dir);
	/* This frees what was allocated past its end. */
	if (ftruncate(sandbox->audit.fd, sandbox->audit.size) == 0)
		sandbox->staging->log_room_ends = 0;
}

int64_t staging_keep_limit(struct sandbox *sandbox, int64_t now)
{
	struct staging *staging = sandbox->staging;
	struct error err;
	if (!staging || now < staging->check_at)
		return staging ? staging->check_at : 0;
	if (!staging_check_disk(sandbox))
		keep_room_for_log(sandbox);
	int over = growth_check(&staging->growth, sandbox->boundary.process.pid, now, &err);
	staging->is_over |= over > 0;
	if (over > 0)
		sandbox_hit_limit(sandbox, "disk");
	if (over < 0)
		sandbox_conclude(sandbox, OUTCOME_ERROR, err.text);
	return staging->check_at = now + GROWTH_PERIOD_MS;
}

void staging_make_due(struct sandbox *sandbox)
{
	if (sandbox->staging)
		sandbox->staging->check_at = sandbox->staging->growth.rest_until = 0;
}

static void add_notice(struct sandbox *sandbox, const char *notice)
{
	if (!notice)
		return;
	vec_push(sandbox->arena, &sandbox->notices, notice);
	vec_push(sandbox->arena, &sandbox->result.notices, notice);
}

/* A command can pass the limit and end between two checks. Its own status then gives way. */
static void overrule_with_limit(struct sandbox *sandbox)
{
	enum outcome outcome = sandbox->result.outcome;
	if (outcome != OUTCOME_OK && outcome != OUTCOME_FAILED && outcome != OUTCOME_SIGNALLED)
		return;
	sandbox->concluded = false;
	sandbox_hit_limit(sandbox, "disk");
	sandbox_record(sandbox, "limit.hit",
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

static int export_changes(struct sandbox *sandbox, struct stage *stage,
			  struct comparison *comparison, struct error *err)
{
	struct export_job job = { stage, comparison };
	size_t named = 0;
	if (export_choose(&job, err) < 0 || list_changes(comparison, err) < 0)
		return -1;
	if (!job.chosen)
		return 0;
	if (!sandbox_record(sandbox, "export", export_describe(&job)))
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
			add_notice(sandbox, arena_printf(sandbox->arena, "%s was not exported: %s",
							 change->path, change->problem));
	string_list lines = { 0 };
	describe_kept_repositories(sandbox->arena, stage, comparison, &lines);
	vec_each(line, &lines)
		add_notice(sandbox, *line);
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

static int dispose(struct sandbox *sandbox, struct stage *stage, struct error *err)
{
	enum disposal disposal = sandbox->spec->disposal;
	struct comparison comparison;
	struct error unsettled;
	if (stage_compare(stage, &comparison, err) < 0) {
		if (disposal == DISPOSAL_DISCARD)
			stage_drop(stage->run, &unsettled);
		return -1;
	}
	hold_unsure(stage, &comparison);
	json_decref(sandbox->result.changes);
	sandbox->result.changes = comparison_to_json(&comparison);
	bool is_over = comparison.bytes > sandbox->staging->growth.allowed;
	if (is_over)
		overrule_with_limit(sandbox);
	/* A guest may have had more than its copies take up here. */
	is_over |= (sandbox->boundary.sync.state & GUEST_OVER_DISK) != 0;
	if (disposal == DISPOSAL_DISCARD)
		return stage_drop(stage->run, err);
	int status = 0;
	if (disposal == DISPOSAL_EXPORT && sandbox->staging->has_filled_disk)
		add_notice(sandbox,
			   "nothing was exported, since the full disk may have cut files short");
	else if (disposal == DISPOSAL_EXPORT &&
		 (is_over || sandbox->result.outcome == OUTCOME_ERROR))
		add_notice(sandbox,
			   is_over ? "nothing was exported, since it is over limits.disk"
				   : "nothing was exported, since the run ended in an error");
	else if (disposal == DISPOSAL_EXPORT && sandbox->lost_changes)
		add_notice(sandbox, "nothing was exported, since the changes are incomplete");
	else if (disposal == DISPOSAL_EXPORT)
		status = export_changes(sandbox, stage, &comparison, err);
	if (disposal == DISPOSAL_EXPORT && sandbox->spec->is_gateway)
		note_exported(sandbox->result.changes, &comparison);
	if (disposal != DISPOSAL_EXPORT)
		mark_conflicts(stage, &comparison);
	add_notice(sandbox, describe_waiting(sandbox->arena, sandbox->run.id, &comparison));
	/* On a full disk this fails, and costs only space. */
	if (stage_settle(stage, &comparison, &unsettled) < 0)
		add_notice(sandbox, arena_strdup(sandbox->arena, unsettled.text));
	return status;
}

int staging_finish(struct sandbox *sandbox, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	AUTO(stage_close) struct stage stage = NO_STAGE;
	if (!sandbox->staging)
		return 0;
	if (!sandbox->command_sent && !sandbox->launched)
		return stage_drop(&sandbox->run, err);
	int found = stage_take(&arena, &sandbox->run, LOCK_TIMEOUT_MS, &stage, err);
	if (found < 0)
		error_append(err, "the changes are kept, and `cordon diff %s` lists them",
			     sandbox->run.id);
	if (found <= 0)
		return found < 0 ? -1 : fail(err, "the staged copy was removed during the run");
	return dispose(sandbox, &stage, err);
}

void staging_close(struct sandbox *sandbox)
{
	if (sandbox->staging)
		stage_close(&sandbox->staging->stage);
}
