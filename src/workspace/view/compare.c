#include "workspace/view/compare.h"

#include "base/path.h"
#include "base/text.h"
#include "base/walk.h"
#include "workspace/apply/judge.h"
#include "workspace/apply/objects.h"
#include "workspace/git/folder.h"
#include "workspace/view/examine.h"
#include "workspace/view/growth.h"
#include "workspace/view/layer.h"
#include "workspace/view/leftovers.h"

struct comparer {
	struct stage *stage;
	struct comparison *comparison;
	size_t path_bytes;
};

/* From now on the layer decides there, so what it lacks has been deleted. */
static void cut_off_lower(const struct stage *stage, const char *path)
{
	original_list below = originals_within(&stage->baseline, path);
	vec_each(original, &below)
		original->flags &= ~(unsigned)IN_LOWER;
}

static int enter(void *user, struct walk_folder *folder, struct error *err)
{
	const struct stage *stage = ((struct comparer *)user)->stage;
	/* All below an opaque folder has been cut off with it. */
	if (stage->is_layer && folder->parent && !folder->flags && layer_is_opaque(folder->fd)) {
		cut_off_lower(stage, folder->path);
		folder->flags = true;
	}
	return WALK_ON;
}

/* Its content has just been read, and a new stamp spares the next comparison that. */
static void note_unchanged(const struct comparer *comparer, struct original *original,
			   const struct walk_entry *entry, const struct stat *st)
{
	const struct stage *stage = comparer->stage;
	struct stamp stamp = stamp_of(st);
	if (S_ISDIR(st->st_mode) || original->flags & SETTLED)
		return;
	if (stage->is_synced && S_ISREG(st->st_mode) &&
	    original->modified != nanoseconds(st->st_mtim) && !git_part(stage, original->path))
		vec_push(stage->arena, &comparer->comparison->touched,
			 original_of(original->path, st));
	original->is_rewritten = original->modified != nanoseconds(st->st_mtim);
	if (!stage->is_in_use && !stamp_is_racy(stamp))
		original->flags &= ~(unsigned)UNSURE;
	if (stamp_matches(original->in_copy, st))
		return;
	original->flags |= stage->is_in_use ? USED | UNSURE : USED;
	bool has_leftovers = leftovers_note_attributes(stage, comparer->comparison, entry);
	original->in_copy = has_leftovers || stamp_is_racy(stamp) ? (struct stamp){ 0 } : stamp;
}

/* The baseline may be rewritten while the change is still in use. */
static const struct original *copy_of(const struct stage *stage, const struct original *original)
{
	return original ? memcpy(arena_alloc(stage->arena, sizeof *original), original,
				 sizeof *original)
			: NULL;
}

static int visit(void *user, struct walk_entry *entry, struct error *err)
{
	struct comparer *comparer = user;
	struct comparison *comparison = comparer->comparison;
	const struct stage *stage = comparer->stage;
	struct stat st;
	struct original *original = stage_find(stage, entry->path);
	if (original && original->is_untouched) {
		original_list all = originals_from(&stage->baseline, original);
		vec_each(one, &all) {
			one->seen = true;
			comparison->bytes += one->cost;
		}
		return WALK_SKIP;
	}
	stage_pause(stage);
	if (fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? WALK_SKIP
				       : fail_errno(err, "cannot examine %s", entry->path);
	comparison->bytes += is_whiteout(&st) ? 0 : growth_cost(&st);
	entry->flags = entry->folder->flags;
	if (stage->is_layer && !S_ISDIR(st.st_mode))
		cut_off_lower(stage, entry->path);
	leftovers_note_special(stage, comparison, entry->path, &st);
	if (!carried_mode(&st) || is_draft_name(entry->name))
		return WALK_SKIP;
	if (S_ISDIR(st.st_mode) && stamp_of(&st).changed >= stage->started)
		leftovers_note_attributes(stage, comparison, entry);
	if (original) {
		original->seen = true;
		original->flags &= ~(unsigned)IN_LOWER;
		original->differs =
			!original_is_in_view(stage, original, entry->folder->fd, entry->name, &st);
		if (!original->differs) {
			note_unchanged(comparer, original, entry, &st);
			return WALK_ON;
		}
	}
	if (stage_check_size(comparison->changes.len, &comparer->path_bytes, entry->path, err) < 0)
		return WALK_FAIL;
	const char *path = arena_strdup(stage->arena, entry->path);
	struct original after = original_of(path, &st);
	after.in_copy = after.on_host;
	after.on_host = (struct stamp){ 0 };
	if (S_ISREG(st.st_mode) && is_git_transient(stage, path))
		vec_push(stage->arena, &comparison->git_locks, path);
	else
		vec_push(stage->arena, &comparison->changes,
			 (struct staged_change){ path, copy_of(stage, original), after.mode,
						 .after = after });
	return WALK_ON;
}

/* Most of a copy is as it was made, and several threads can tell that at once. */
static void note_if_untouched(const void *user, struct examiner *examiner,
			      struct original *original)
{
	struct stat st;
	original->is_untouched = !(original->flags & (LEFT_OUT | SETTLED | USED | UNSURE)) &&
				 examine(examiner, original->path, &st) == 0 &&
				 stamp_matches(original->in_copy, &st) &&
				 st.st_size == original->size &&
				 carried_mode(&st) == original->mode;
}

/* A folder's own stamp tells only that no name has come or gone in it. */
static void find_untouched(const struct stage *stage)
{
	VEC(struct original *) above = { 0 };
	examine_all(stage->tree, &stage->baseline, note_if_untouched, NULL);
	vec_each(original, &stage->baseline) {
		while (above.len && !path_within(above.at[above.len - 1]->path, original->path))
			above.len--;
		for (size_t i = above.len;
		     !original->is_untouched && i-- > 0 && above.at[i]->is_untouched;)
			above.at[i]->is_untouched = false;
		if (S_ISDIR(original->mode))
			vec_push(stage->arena, &above, original);
	}
}

int stage_compare(struct stage *stage, struct comparison *comparison, struct error *err)
{
	struct comparer comparer = { stage, comparison };
	struct walker walker = {
		.user = &comparer, .force = true, .restless = true, .visit = visit, .enter = enter
	};
	*comparison = (struct comparison){ 0 };
	vec_each(original, &stage->baseline)
		original->seen = original->differs = original->is_rewritten =
			original->is_untouched = false;
	/* Without pauses, the sandbox has ended. */
	if (stage->is_whole_copy && !stage->pause)
		find_untouched(stage);
	if (walk_tree(stage->tree, &walker, err) < 0)
		return fail_within(err,
				   "cannot list the changes in runs/%s/%s/" STAGE_TREE
				   " of the state folder",
				   stage->run->id, stage->folder);
	vec_each(original, &stage->baseline)
		if (!original->seen && !(original->flags & (LEFT_OUT | SETTLED | IN_LOWER)) &&
		    !is_git_transient(stage, original->path))
			vec_push(stage->arena, &comparison->changes,
				 (struct staged_change){ original->path, copy_of(stage, original),
							 .after.path = original->path });
	stage->added_entries = comparison->changes.len;
	vec_sort(&comparison->changes, compare_paths);
	keep_host_objects(stage, comparison);
	if (judge_changes(stage, comparison, err) < 0)
		return -1;
	comparison_count(comparison);
	return 0;
}
