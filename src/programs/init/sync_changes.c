/*
 * An entry is sent only while it is of the kind that the tracker last saw. Otherwise it waits for
 * the next time, so that the host's copy never differs in a way that the tracker does not know of.
 */
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tracker.h"
#include "base/units.h"
#include "programs/init/sync.h"

enum {
	REST_MS = 5000
};

struct touched {
	const char *path;
	mode_t kind;
	size_t order;
};

struct unsent {
	struct arena arena;
	VEC(struct touched) list;
};

struct followed {
	int top;
	const char *at;
	const struct guest_setup *setup;
	struct tracker *tracker;
	struct unsent unsent;
	bool is_torn;
};

static void note_touched(void *user, const char *path, mode_t mode)
{
	struct followed *followed = user;
	struct unsent *unsent = &followed->unsent;
	bool is_carried = S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode);
	if (!is_covered(followed->setup, followed->at, path))
		vec_push(&unsent->arena, &unsent->list,
			 (struct touched){ arena_strdup(&unsent->arena, path),
					   is_carried ? mode & S_IFMT : 0, unsent->list.len });
}

struct followed *followed_open(int top, const char *at, const struct guest_setup *setup,
			       struct error *err)
{
	struct followed *followed = must_have(malloc(sizeof *followed));
	*followed = (struct followed){ top, at, setup };
	followed->tracker =
		tracker_open(fcntl(top, F_DUPFD_CLOEXEC, 0),
			     &(struct tracker_settings){ followed, .stays_on_device = true,
							 .touched = note_touched },
			     err);
	if (followed->tracker)
		return followed;
	free(followed);
	return NULL;
}

void followed_doubt(struct followed *followed, const char *path, uint64_t most)
{
	const char *below = *path ? path_within(followed->at, path) : NULL;
	if (below && *below)
		tracker_doubt_file(followed->tracker, below, most);
}

static int compare_touched(const void *left, const void *right)
{
	const struct touched *a = left, *b = right;
	int by_path = path_compare(a->path, b->path);
	return by_path ? by_path : (a->order < b->order) - (a->order > b->order);
}

int followed_update(struct followed *followed, struct error *err)
{
	bool is_dirty = false;
	if (tracker_update(followed->tracker, &is_dirty, err) < 0)
		return fail_within(err, "cannot follow the changes in %s", followed->at);
	vec_sort(&followed->unsent.list, compare_touched);
	return 0;
}

bool followed_has_changed(const struct followed *followed, const char *path, bool is_kept)
{
	const struct unsent *unsent = &followed->unsent;
	size_t low = 0, high = unsent->list.len;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (path_compare(unsent->list.at[middle].path, path) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	const char *below =
		low < unsent->list.len ? path_within(path, unsent->list.at[low].path) : NULL;
	return below && (!*below || !is_kept);
}

/* It comes back whole each time, so a large file that is still being written would fill the link.
 */
static bool can_wait(const struct stat *st)
{
	return S_ISREG(st->st_mode) &&
	       (!(st->st_mode & S_IRUSR) ||
		((uint64_t)st->st_size > MIB &&
		 llabs(wall_clock_ms() - nanoseconds(st->st_mtim) / 1000000) < REST_MS));
}

static int send_touched(struct reach *reach, const struct touched *touched,
			const struct sync_sender *sender, struct error *err)
{
	struct stat st = { 0 };
	const char *name = "";
	int parent = touched->kind ? reach_parent(reach, touched->path, &name) : -1;
	if (touched->kind && (parent < 0 || fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) < 0))
		return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ||
				       (errno == EACCES && !reach->need)
			       ? 0
			       : fail_errno(err, "cannot examine %s", touched->path);
	if ((st.st_mode & S_IFMT) != touched->kind || (!reach->need && can_wait(&st)))
		return 0;
	return sync_send(sender, parent, name, touched->path, &st, err);
}

static int compare_paths(const void *left, const void *right)
{
	return path_compare(((const struct touched *)left)->path,
			    ((const struct touched *)right)->path);
}

/* Nothing waits, and no name has changed meanwhile, so what was sent is no half of a rename. */
static bool has_sent_all(struct followed *followed, const struct unsent *sent)
{
	struct error unknown;
	if (!sent->list.len)
		return true;
	if (followed->unsent.list.len || tracker_event_fd(followed->tracker) < 0 ||
	    tracker_update_gently(followed->tracker, &unknown) < 0)
		return false;
	return !vec_any(touched, &followed->unsent.list,
			!S_ISREG(touched->kind) || !bsearch(touched, sent->list.at, sent->list.len,
							    sizeof *touched, compare_paths));
}

bool followed_is_torn(const struct followed *followed)
{
	return followed->is_torn;
}

/* Each folder on the way is given the mode `need`. With none, what is closed waits. */
static int send_unsent(struct followed *followed, const struct sync_sender *sender, mode_t need,
		       struct error *err)
{
	struct reach reach = NEW_REACH(followed->top, need);
	struct unsent due = followed->unsent;
	const char *waiting = NULL;
	/*
	 * A named home is written in place, so its deletions come last, and a pull that is cut
	 * short leaves a renamed file under its old name. In the workspace, which is staged, a
	 * rename would then count twice for limits.disk.
	 */
	bool deletes_last = !text_equal(followed->at, followed->setup->folders.at[0]);
	string_list deleted = { 0 };
	int status = 0;
	followed->unsent = (struct unsent){ 0 };
	vec_each(touched, &due.list) {
		if (status < 0 ||
		    (touched > due.list.at && text_equal(touched->path, touched[-1].path)))
			continue;
		bool is_below = waiting && path_within(waiting, touched->path);
		if (deletes_last && !is_below && !touched->kind) {
			vec_push(&due.arena, &deleted, touched->path);
			continue;
		}
		status = is_below ? 0 : send_touched(&reach, touched, sender, err);
		if (status == 0)
			note_touched(followed, touched->path, touched->kind);
		waiting = status == 0 && !is_below ? touched->path : waiting;
	}
	vec_each(path, &deleted)
		if (status >= 0)
			status = send_touched(&reach, &(struct touched){ *path }, sender, err);
	reach_end(&reach);
	followed->is_torn = status < 0 || !has_sent_all(followed, &due);
	arena_free(&due.arena);
	return status < 0 ? fail_within(err, "cannot send the changes in %s", followed->at) : 0;
}

int followed_send(struct followed *followed, const struct sync_sender *sender, struct error *err)
{
	return followed_update(followed, err) < 0
		       ? -1
		       : send_unsent(followed, sender, S_IRUSR | S_IXUSR, err);
}

int followed_send_gently(struct followed *followed, const struct sync_sender *sender,
			 struct error *err)
{
	if (tracker_update_gently(followed->tracker, err) < 0)
		return 0;
	vec_sort(&followed->unsent.list, compare_touched);
	return send_unsent(followed, sender, 0, err);
}

int followed_send_rest(struct followed *followed, const struct sync_sender *sender,
		       struct error *err)
{
	tracker_doubt_all(followed->tracker);
	return followed_send(followed, sender, err);
}
