#include "workspace/scan/changes.h"

#include <string.h>

void changes_note_before(struct arena *arena, struct changes *changes, const char *path,
			 const struct stat *st)
{
	vec_push(arena, &changes->before,
		 (struct file_state){ arena_strdup(arena, path), st->st_ino, st->st_mode,
				      st->st_size, st->st_mtim, st->st_ctim, false });
}

/* Both kinds of element start with their path, so compare_strings orders them. */
static struct file_state *find_before(struct changes *changes, const char *path)
{
	if (!changes->sorted)
		vec_sort(&changes->before, compare_strings);
	changes->sorted = true;
	if (!changes->before.len)
		return NULL;
	return bsearch(&path, changes->before.at, changes->before.len, sizeof *changes->before.at,
		       compare_strings);
}

static bool same_time(struct timespec left, struct timespec right)
{
	return left.tv_sec == right.tv_sec && left.tv_nsec == right.tv_nsec;
}

static void add(struct arena *arena, struct changes *changes, const char *path, const char *kind,
		bool held)
{
	vec_push(arena, &changes->found, (struct change){ arena_strdup(arena, path), kind, held });
}

void changes_note_after(struct arena *arena, struct changes *changes, const char *path,
			const struct stat *st)
{
	struct file_state *before = find_before(changes, path);
	if (!before) {
		add(arena, changes, path, "added", false);
		return;
	}
	before->seen_again = true;
	/* A workload can set the time of modification back, but not the time of change. */
	if (before->ino != st->st_ino || before->mode != st->st_mode ||
	    before->size != st->st_size || !same_time(before->modified, st->st_mtim) ||
	    !same_time(before->changed, st->st_ctim))
		add(arena, changes, path, "modified", false);
}

void changes_note_held(struct arena *arena, struct changes *changes, const char *path)
{
	struct file_state *before = find_before(changes, path);
	if (before)
		before->seen_again = true;
	add(arena, changes, path, before ? "modified" : "added", true);
}

json_t *change_to_json(const struct change *change)
{
	json_t *item = json_object();
	json_put_bytes(item, "path", change->path, strlen(change->path));
	json_put(item, "kind", json_text(change->kind));
	json_put(item, "held", json_boolean(change->held));
	return item;
}

json_t *changes_to_json(struct arena *arena, struct changes *changes)
{
	vec_each(before, &changes->before)
		if (!before->seen_again)
			add(arena, changes, before->path, "deleted", false);
	vec_sort(&changes->found, compare_strings);
	json_t *list = json_array();
	vec_each(change, &changes->found)
		json_push(list, change_to_json(change));
	return list;
}
