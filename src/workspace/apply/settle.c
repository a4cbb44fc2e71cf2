#include "workspace/apply/settle.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/walk.h"
#include "confine/overlay.h"
#include "workspace/apply/configs.h"
#include "workspace/apply/database.h"
#include "workspace/view/extract.h"
#include "workspace/view/pool.h"
#include "workspace/view/trash.h"

#define OTHER_TREE "tree.new"

/* Without a snapshot it gets no stamp, since the next write could come within the same clock tick.
 */
static int describe_done(const struct stage *stage, const struct staged_change *change,
			 bool has_ended, struct original *file, struct error *err)
{
	bool is_merged = change->config && change->config->is_merged;
	*file = is_merged ? config_merged_original(change) : change->after;
	if (!change->mode) {
		*file = (struct original){ change->path };
		return 0;
	}
	if (has_ended && change->done) {
		file->flags |= SETTLED | USED;
		return 0;
	}
	bool is_ours = change->stance == STANDS_AS_BEFORE ||
		       (change->before && change->before->flags & APPLIED && is_merged);
	file->flags = (file->flags & ~(unsigned)APPLIED) | USED | (is_ours ? APPLIED : 0);
	if (!(file->flags & UNSURE))
		file->in_copy = (struct stamp){ 0 };
	return original_describe(stage, file, stage->tree, change->path, err);
}

static int absorb(struct stage *stage, const struct comparison *comparison, bool has_ended,
		  struct error *err)
{
	original_list updates = { 0 };
	vec_each(change, &comparison->changes) {
		struct original file;
		if (!change->done && !(change->config && change->config->is_merged))
			continue;
		if (describe_done(stage, change, has_ended, &file, err) < 0)
			return -1;
		vec_push(stage->arena, &updates, file);
	}
	originals_update(stage->lasting, &stage->baseline, &updates);
	return 0;
}

int stage_absorb(struct stage *stage, const struct comparison *comparison, struct error *err)
{
	return absorb(stage, comparison, false, err) < 0 ? -1
							 : stage_save_baseline(stage, false, err);
}

/* Of what an overlay never copied, an export needs only what marks a git folder or joins a
 * database. */
static bool is_needed_later(const struct comparison *comparison, const struct original *original)
{
	static const char *const marks[] = { "HEAD", "objects", "refs", "commondir" };
	auto_arena struct arena arena = { 0 };
	const char *members[DATABASE_FILES];
	if (array_any(mark, marks, text_equal(path_name(original->path), *mark)))
		return true;
	if (!comparison->has_database_journal && !is_database_journal(original->path))
		return false;
	database_members(&arena, original->path, members);
	return array_any(member, members, comparison_find(comparison, *member));
}

/* All that is no waiting change is unchanged for good, such as an object that `git gc` removed. */
static void settle_the_rest(struct stage *stage, const struct comparison *comparison)
{
	size_t kept = 0;
	vec_each(original, &stage->baseline) {
		const struct staged_change *change =
			original->flags & IN_LOWER ? NULL
						   : comparison_find(comparison, original->path);
		if (original->flags & IN_LOWER && !is_needed_later(comparison, original))
			continue;
		if ((!change || change->done) && !(original->flags & LEFT_OUT))
			original->flags |= SETTLED;
		stage->baseline.at[kept++] = *original;
	}
	stage->baseline.len = kept;
}

struct pruner {
	const struct stage *stage;
	string_list waiting; /* sorted */
};

static bool has_waiting(const struct pruner *pruner, const char *path)
{
	size_t low = 0, high = pruner->waiting.len;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (path_compare(pruner->waiting.at[middle], path) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low < pruner->waiting.len && path_within(path, pruner->waiting.at[low]);
}

/* What will not go does no harm. */
static int prune(void *user, struct walk_entry *entry, struct error *err)
{
	const struct pruner *pruner = user;
	struct error ignored;
	if (has_waiting(pruner, entry->path))
		return WALK_ON;
	if (entry->type == DT_DIR)
		trash_put(pruner->stage->run, entry->folder->fd, entry->name, &ignored);
	else
		unlinkat(entry->folder->fd, entry->name, 0);
	return WALK_SKIP;
}

/* The whole copy goes back to be used again, and the changes get a tree of their own. */
static bool swap_for_changes(struct stage *stage, struct comparison *comparison)
{
	struct error ignored;
	auto_close int small =
		pool_wants(stage) ? extract_changes(stage, comparison, OTHER_TREE, false, &ignored)
				  : -1;
	bool is_swapped = small >= 0 && renameat2(stage->dir, OTHER_TREE, stage->dir, STAGE_TREE,
						  RENAME_EXCHANGE) == 0;
	if (is_swapped) {
		close(stage->tree);
		stage->tree = take_fd(&small);
		pool_put(stage, OTHER_TREE);
	}
	trash_put(stage->run, stage->dir, OTHER_TREE, &ignored);
	return is_swapped;
}

int stage_discard(struct stage *stage, struct error *err)
{
	if (stage_disown(stage->run, stage->folder, err) < 0)
		return -1;
	if (pool_wants(stage))
		pool_put(stage, STAGE_TREE);
	return stage_drop(stage->run, stage->folder, err);
}

int stage_settle(struct stage *stage, struct comparison *comparison, struct error *err)
{
	struct pruner pruner = { stage };
	struct error ignored;
	if (!vec_any(change, &comparison->changes,
		     !change->done && !(change->implied && change->config)))
		return stage_discard(stage, err);
	if (absorb(stage, comparison, true, err) < 0)
		return -1;
	settle_the_rest(stage, comparison);
	/* Files are pruned on the strength of the new baseline, so that must be on the disk. */
	if (stage_save_baseline(stage, true, err) < 0)
		return -1;
	if (stage->is_layer) {
		stage->is_layer = false;
		if (stage_save_header(stage, err) < 0)
			return -1;
		tree_remove(stage->dir, OVERLAY_WORK, &ignored);
	}
	trash_put(stage->run, stage->dir, STAGE_SNAPSHOT, &ignored);
	if (swap_for_changes(stage, comparison))
		return 0;
	vec_each(change, &comparison->changes)
		if (!change->done && change->mode)
			vec_push(stage->arena, &pruner.waiting, change->path);
	return walk_tree(stage->tree,
			 &(struct walker){ .user = &pruner, .force = true, .visit = prune }, err);
}

const char *describe_incomplete(struct arena *arena, const char *run_id)
{
	return arena_printf(
		arena,
		"the changes of run %s are incomplete, so a plain export only adds files; `cordon "
		"export "
		"%s --held --to DIR` copies the rest, and `cordon export %s --held PATH` replaces "
		"or deletes what is at and below PATH, which may be .",
		run_id, run_id, run_id);
}

const char *describe_waiting(struct arena *arena, const char *run_id,
			     const struct comparison *comparison)
{
	size_t count = comparison->listed;
	if (!count)
		return NULL;
	if (comparison->unsure)
		return arena_printf(arena, "%zu staged %s (`cordon diff %s`), but %s", count,
				    count == 1 ? "change waits" : "changes wait", run_id,
				    describe_incomplete(arena, run_id));
	if (comparison->spared && comparison->held == count)
		return arena_printf(arena,
				    "%zu staged %s (%zu held back, of which %zu would replace a "
				    "hidden file); `cordon diff %s` lists them, and `cordon export "
				    "%s --held --to DIR` copies them",
				    count, count == 1 ? "change waits" : "changes wait", count,
				    comparison->spared, run_id, run_id);
	if (comparison->stuck)
		return arena_printf(
			arena,
			"%zu staged %s, and %zu cannot be applied over the host's own; `cordon "
			"diff %s` lists them, `cordon export %s --to DIR` copies them for merging, "
			"and `cordon export %s PATH --drop` forgets one",
			count, count == 1 ? "change waits" : "changes wait", comparison->stuck,
			run_id, run_id, run_id);
	return arena_printf(
		arena,
		"%zu staged %s%s; `cordon diff %s` lists %s, and `cordon export %s%s` applies %s",
		count, count == 1 ? "change waits" : "changes wait",
		comparison->held ? arena_printf(arena, " (%zu held back)", comparison->held) : "",
		run_id, count == 1 ? "it" : "them", run_id,
		comparison->held == count ? " --held" : "", count == 1 ? "it" : "them");
}
