#include "workspace/view/compare.h"

#include "base/path.h"
#include "base/text.h"
#include "base/walk.h"
#include "workspace/apply/objects.h"
#include "workspace/git/index.h"
#include "workspace/scan/changes.h"
#include "workspace/view/growth.h"

struct comparer {
	struct stage *stage;
	struct comparison *comparison;
	size_t path_bytes;
};

static bool digest_index(const char *path, int handle, uint8_t digest[DIGEST_LEN])
{
	struct error err;
	int status = git_index_digest_at(path, handle, digest, &err);
	if (status < 0)
		say("%s, so it counts as changed", err.text);
	return status > 0;
}

static bool has_digest_of(const struct original *original, int handle, const struct stat *st)
{
	uint8_t digest[DIGEST_LEN];
	if (original->flags & OF_INDEX)
		return digest_index(original->path, handle, digest) &&
		       memcmp(digest, original->digest, DIGEST_LEN) == 0;
	return st->st_size == original->size && entry_digest(handle, st, digest) == 0 &&
	       memcmp(digest, original->digest, DIGEST_LEN) == 0;
}

static bool is_unchanged(const struct stage *stage, const struct original *original,
			 const struct walk_entry *entry, const struct stat *seen)
{
	struct stat st, host_st;
	if (original->flags & (SETTLED | LEFT_OUT))
		return original->flags & SETTLED;
	if (carried_mode(seen) != original->mode)
		return false;
	if (S_ISDIR(seen->st_mode) ||
	    (stamp_matches(original->in_copy, seen) && seen->st_size == original->size))
		return true;
	auto_close int handle = entry_open(entry->folder->fd, entry->name, &st);
	if (handle < 0 || carried_mode(&st) != original->mode)
		return false;
	if (original->flags & HAS_DIGEST)
		return has_digest_of(original, handle, &st);
	auto_close int host = entry_open(stage->host, original->path, &host_st);
	return host >= 0 && stamp_matches(original->on_host, &host_st) &&
	       entries_equal(handle, &st, host, &host_st);
}

static int visit(void *user, struct walk_entry *entry, struct error *err)
{
	struct comparer *comparer = user;
	struct comparison *comparison = comparer->comparison;
	struct arena *arena = comparer->stage->arena;
	struct stat st;
	if (fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? WALK_SKIP
				       : fail_errno(err, "cannot examine %s", entry->path);
	comparison->bytes += growth_cost(&st);
	if (!carried_mode(&st))
		return WALK_SKIP;
	struct original *original = stage_find(comparer->stage, entry->path);
	if (original) {
		original->seen = true;
		original->differs = !is_unchanged(comparer->stage, original, entry, &st);
		if (!original->differs)
			return WALK_ON;
	}
	if (stage_check_size(comparison->changes.len, &comparer->path_bytes, entry->path, err) < 0)
		return WALK_FAIL;
	vec_push(arena, &comparison->changes,
		 (struct staged_change){ arena_strdup(arena, entry->path), original,
					 carried_mode(&st) });
	return WALK_ON;
}

static bool makes_folder(const struct staged_change *change)
{
	return S_ISDIR(change->mode) && !(change->before && S_ISDIR(change->before->mode));
}

static bool replaces_hidden(const struct stage *stage, const struct staged_change *change)
{
	struct stat st;
	auto_close int handle = paths_have(&stage->hidden, change->path)
					? entry_open(stage->host, change->path, &st)
					: -1;
	return handle >= 0 && !(S_ISDIR(st.st_mode) && S_ISDIR(change->mode));
}

static void judge_changes(const struct stage *stage, struct comparison *comparison)
{
	const struct staged_change *held_folder = NULL;
	vec_each(change, &comparison->changes) {
		/* A zeroed element follows the last. */
		const char *next = change[1].path;
		bool is_folder = S_ISDIR(change->mode ? change->mode : change->before->mode);
		change->implied = is_folder && (!change->mode || !change->before) && next &&
				  path_within(change->path, next);
		change->replaces_hidden = replaces_hidden(stage, change);
		if (held_folder && path_within(held_folder->path, change->path)) {
			change->held = held_folder->held;
			continue;
		}
		change->held = change->removes_history
				       ? "it would remove a repository's history"
				       : why_held(stage, workspace_of(stage), change->path);
		held_folder = change->held && makes_folder(change) ? change : NULL;
	}
}

int stage_compare(struct stage *stage, struct comparison *comparison, struct error *err)
{
	struct comparer comparer = { stage, comparison };
	struct walker walker = {
		.user = &comparer, .force = true, .restless = true, .visit = visit
	};
	*comparison = (struct comparison){ 0 };
	vec_each(original, &stage->baseline)
		original->seen = original->differs = false;
	if (walk_tree(stage->tree, &walker, err) < 0)
		return fail_within(err,
				   "cannot list the changes in runs/%s/" STAGE_FOLDER "/" STAGE_TREE
				   " of the state folder",
				   stage->run->id);
	vec_each(original, &stage->baseline)
		if (!original->seen && !(original->flags & (LEFT_OUT | SETTLED)))
			vec_push(stage->arena, &comparison->changes,
				 (struct staged_change){ original->path, original });
	vec_sort(&comparison->changes, compare_paths);
	keep_host_objects(stage, comparison);
	judge_changes(stage, comparison);
	comparison_count(comparison);
	return 0;
}

/* The old content may have gone to a name that never arrived, so the host's is the only one. */
void hold_unsure(const struct stage *stage, struct comparison *comparison)
{
	comparison->is_incomplete = stage_is_incomplete(stage);
	vec_each(change, &comparison->changes) {
		change->is_unsure = comparison->is_incomplete && change->before &&
				    !(S_ISDIR(change->before->mode) && S_ISDIR(change->mode));
		if (change->is_unsure && !change->held)
			change->held = "it may be half of a rename";
	}
	comparison_count(comparison);
}

void comparison_count(struct comparison *comparison)
{
	comparison->listed = comparison->held = comparison->stuck = comparison->spared = 0;
	comparison->unsure = 0;
	vec_each(change, &comparison->changes) {
		bool waits = !change->implied && !change->done;
		comparison->listed += waits;
		bool is_stuck = change->conflict || (change->chosen && change->problem);
		comparison->spared += waits && change->replaces_hidden;
		comparison->unsure += waits && change->is_unsure;
		comparison->stuck += waits && is_stuck;
		comparison->held += waits && change->held && !is_stuck;
	}
}

const char *change_kind(const struct staged_change *change)
{
	return !change->before ? "added" : change->mode ? "modified" : "deleted";
}

json_t *staged_change_to_json(const struct staged_change *change)
{
	json_t *item = change_to_json(&(struct change){ change->path, change_kind(change),
							change->held && !change->done });
	if (change->conflict)
		json_put(item, "conflict", json_true());
	return item;
}

json_t *comparison_to_json(const struct comparison *comparison)
{
	json_t *list = json_array();
	vec_each(change, &comparison->changes)
		if (!change->implied)
			json_push(list, staged_change_to_json(change));
	return list;
}

const char *change_conflict(const struct staged_change *change)
{
	return change->conflict == CONFLICT_IN_REPOSITORY
		       ? "its repository was also changed on the host"
	       : change->conflict ? "it was also changed on the host"
				  : NULL;
}

const char *change_describe(struct arena *arena, const struct staged_change *change)
{
	mode_t mode = change->mode ? change->mode : change->before->mode;
	bool stays = change->held && !change->chosen;
	const char *why = change->held ? change->held : change_conflict(change);
	/* The mark comes first, where no file's name can imitate it. */
	return arena_printf(arena, "%-8s %-4s %s%s%s%s%s", change_kind(change),
			    stays              ? "held"
			    : change->conflict ? "conflict"
					       : "",
			    change->path, S_ISDIR(mode) ? "/" : "", why ? "  (" : "",
			    why ? why : "", why ? ")" : "");
}

static bool is_as_before(const struct staged_change *change, int handle, const struct stat *st)
{
	const struct original *before = change->before;
	if (!before)
		return false;
	/* A folder that is to go is kept by what it holds, not by its mode. */
	if (S_ISDIR(before->mode) && S_ISDIR(st->st_mode))
		return !S_ISDIR(change->mode) || carried_mode(st) == before->mode;
	if (carried_mode(st) != before->mode)
		return false;
	return before->flags & HAS_DIGEST ? has_digest_of(before, handle, st)
					  : stamp_matches(before->on_host, st);
}

static bool are_alike_indexes(const char *path, int left, int right)
{
	uint8_t digests[2][DIGEST_LEN];
	return digest_index(path, left, digests[0]) && digest_index(path, right, digests[1]) &&
	       memcmp(digests[0], digests[1], DIGEST_LEN) == 0;
}

enum stance stance_of(const struct stage *stage, const struct staged_change *change, int handle,
		      const struct stat *st)
{
	const struct original *before = change->before;
	struct stat staged_st;
	if (handle < 0 && !change->mode)
		return STANDS_AS_AFTER;
	/* An export that is cut off can leave a gap where a folder and a file trade places. */
	if (handle < 0)
		return !before || before->flags & LEFT_OUT ||
				       S_ISDIR(before->mode) != S_ISDIR(change->mode)
			       ? STANDS_AS_BEFORE
			       : STANDS_APART;
	/* A folder that both sides have made keeps the host's mode, and so does a hidden one. */
	if (S_ISDIR(st->st_mode) && S_ISDIR(change->mode) &&
	    (makes_folder(change) || before->flags & LEFT_OUT))
		return STANDS_AS_AFTER;
	auto_close int staged =
		change->mode ? entry_open(stage->tree, change->path, &staged_st) : -1;
	if (staged >= 0 &&
	    (entries_equal(staged, &staged_st, handle, st) ||
	     (carried_mode(st) == change->mode && are_alike_indexes(change->path, staged, handle))))
		return STANDS_AS_AFTER;
	return is_as_before(change, handle, st) ? STANDS_AS_BEFORE : STANDS_APART;
}

enum stance stance_of_workspace(const struct stage *stage, const struct staged_change *change)
{
	struct stat st;
	auto_close int handle = entry_open(stage->host, change->path, &st);
	return handle < 0 && errno != ENOENT ? STANDS_APART : stance_of(stage, change, handle, &st);
}
