#include "workspace/apply/settle.h"

#include "base/walk.h"
#include "workspace/git/index.h"

/* It gets no stamp, since the next write could come within the same clock tick. */
static int describe_exported(const struct stage *stage, const struct staged_change *change,
			     struct original *file, struct error *err)
{
	struct stat st;
	auto_close int handle = entry_open(stage->tree, change->path, &st);
	if (handle < 0 || (!S_ISDIR(st.st_mode) && entry_digest(handle, &st, file->digest) < 0))
		return fail_errno(err, "cannot read the staged %s", change->path);
	int is_index = git_index_digest_at(change->path, handle, file->digest, err);
	file->flags = is_index > 0 ? HAS_DIGEST | OF_INDEX : HAS_DIGEST;
	file->size = st.st_size;
	return is_index < 0 ? -1 : 0;
}

/* The changes point into the old baseline, so that one is left as it is. */
static int rebase(struct stage *stage, const struct comparison *comparison, bool has_ended,
		  struct error *err)
{
	original_list baseline = { 0 };
	auto_free bool *is_replaced = must_have(calloc(stage->baseline.len + 1, sizeof(bool)));
	vec_each(change, &comparison->changes) {
		struct original file = { change->path, change->mode, SETTLED };
		if (change->done && change->before)
			is_replaced[change->before - stage->baseline.at] = true;
		if (!change->done || !change->mode)
			continue;
		if (!has_ended && describe_exported(stage, change, &file, err) < 0)
			return -1;
		vec_push(stage->arena, &baseline, file);
	}
	vec_each(original, &stage->baseline) {
		struct original file = *original;
		file.flags |= has_ended && file.seen && !file.differs ? SETTLED : 0;
		if (!is_replaced[original - stage->baseline.at])
			vec_push(stage->arena, &baseline, file);
	}
	stage->baseline = baseline;
	return stage_save_baseline(stage, err);
}

int stage_absorb(struct stage *stage, const struct comparison *comparison, struct error *err)
{
	return rebase(stage, comparison, false, err);
}

/* What will not go, such as a folder with a change in it, does no harm. */
static int prune_entry(const struct stage *stage, const struct walk_entry *entry, int flags)
{
	const struct original *original = stage_find(stage, entry->path);
	if (original && original->flags & SETTLED)
		unlinkat(entry->folder->fd, entry->name, flags);
	return WALK_ON;
}

static int prune_file(void *user, struct walk_entry *entry, struct error *err)
{
	return entry->type == DT_DIR ? WALK_ON : prune_entry(user, entry, 0);
}

static int prune_folder(void *user, struct walk_entry *entry, struct error *err)
{
	return prune_entry(user, entry, AT_REMOVEDIR);
}

int stage_settle(struct stage *stage, const struct comparison *comparison, struct error *err)
{
	struct walker pruner = {
		.user = stage, .force = true, .visit = prune_file, .leave = prune_folder
	};
	bool waits = false;
	vec_each(change, &comparison->changes)
		waits |= !change->done;
	if (!waits)
		return stage_drop(stage->run, err);
	return rebase(stage, comparison, true, err) < 0 ? -1 : walk_tree(stage->tree, &pruner, err);
}

const char *describe_incomplete(struct arena *arena, const char *run_id)
{
	return arena_printf(
		arena,
		"the changes of run %s are incomplete, so an export only adds files; `cordon "
		"export "
		"%s --held --to DIR` copies the rest, and `cordon export %s --held PATH` replaces "
		"or deletes what is at PATH",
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
