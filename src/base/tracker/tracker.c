/* An event only says where to look. What is reported comes from comparing two looks. */
#include "base/tracker.h"

#include <string.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

#include "base/arena.h"
#include "base/tracker/nodes.h"
#include "base/walk.h"

#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVE)
/* A write through a mapping shows only as the closing of its file. */
#define EVENTS (NAME_EVENTS | IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB | IN_MOVE_SELF)

enum {
	MOST_PASSES = 4
};

struct tracker {
	struct tracker_settings settings;
	struct tracked_tree tree;
	int top;
	dev_t device;
	int inotify; /* -1 when each update must walk */
	bool must_walk, has_baseline;
	uint64_t look;
	char *doubted; /* a path, or NULL */
	uint64_t most_doubted;
};

struct update {
	bool is_gentle;
	struct tracker *tracker;
	struct arena arena;
	VEC(struct tracked *) due, listed;
	VEC(ino_t) linked; /* changed files whose other names got no event */
	uint64_t first_look;
	struct tracked *start, *entering; /* of the current walk */
	struct buf path;
	bool is_dirty;
};

static bool tracks_files(const struct tracker *tracker)
{
	return tracker->settings.report || tracker->settings.touched;
}

static void list_node(struct update *update, struct tracked *node)
{
	if (!node->is_listed)
		vec_push(&update->arena, &update->listed, node);
	node->is_listed = true;
}

static void make_due(struct update *update, struct tracked *node, bool is_replaced)
{
	list_node(update, node);
	if (!node->is_due)
		vec_push(&update->arena, &update->due, node);
	node->is_due = true;
	node->is_replaced |= is_replaced;
}

static void notice(struct update *update, const struct tracked *folder, const char *name)
{
	const struct tracker_settings *settings = &update->tracker->settings;
	if (!settings->noticed || !update->tracker->has_baseline)
		return;
	tracked_path(folder, &update->path);
	buf_printf(&update->path, "%s%s", folder->parent ? "/" : "", name);
	settings->noticed(settings->user, buf_text(&update->path));
}

static void take_event(struct update *update, const struct inotify_event *event)
{
	struct tracker *tracker = update->tracker;
	struct tracked *folder = tracked_by_watch(&tracker->tree, event->wd);
	bool is_folder = event->mask & IN_ISDIR;
	tracker->must_walk |= (event->mask & IN_Q_OVERFLOW) != 0;
	if (!folder)
		return;
	/* Looking into a closed folder changes its mode and back, which must not count. */
	update->is_dirty |= !(event->mask & IN_ATTRIB) || (event->len && !is_folder);
	if (event->mask & IN_IGNORED) {
		tracked_set_watch(&tracker->tree, folder, 0);
		make_due(update, folder, true);
	}
	if (event->len)
		notice(update, folder, event->name);
	if (!event->len || (!is_folder && !tracks_files(tracker)))
		return;
	struct tracked *node = tracked_child(&tracker->tree, folder, event->name);
	/* On tmpfs, a write through a mapping may change no time. */
	node->is_written |=
		!is_folder &&
		event->mask & (tracker->settings.touched ? IN_MODIFY | IN_CLOSE_WRITE : IN_MODIFY);
	make_due(update, node, is_folder && (event->mask & NAME_EVENTS || !node->watch));
}

/* Reads only what is queued now, or a busy writer could keep the supervisor here. */
static void take_events(struct update *update)
{
	struct tracker *tracker = update->tracker;
	int queued = 0;
	if (tracker->inotify < 0 || ioctl(tracker->inotify, FIONREAD, &queued) < 0)
		tracker->must_walk = true;
	if (queued <= 0)
		return;
	auto_free char *events = must_have(malloc((size_t)queued));
	ssize_t got = read(tracker->inotify, events, (size_t)queued);
	tracker->must_walk |= got != queued;
	for (ssize_t at = 0; at < got;) {
		const struct inotify_event *event = (void *)(events + at);
		take_event(update, event);
		at += (ssize_t)(sizeof *event + event->len);
	}
}

static void take_doubt(struct update *update)
{
	struct tracker *tracker = update->tracker;
	struct tracked *node = &tracker->tree.top;
	auto_free char *path = tracker->doubted;
	tracker->doubted = NULL;
	if (!path)
		return;
	for (char *rest = path; rest && S_ISDIR(node->mode);)
		node = tracked_child(&tracker->tree, node, strsep(&rest, "/"));
	node->is_written |= S_ISREG(node->mode) && (uint64_t)node->size <= tracker->most_doubted;
	make_due(update, node, false);
}

static void drop_watch(struct tracker *tracker, struct tracked *node)
{
	if (node->watch && tracker->inotify >= 0)
		inotify_rm_watch(tracker->inotify, node->watch);
	tracked_set_watch(&tracker->tree, node, 0);
}

/* Returns whether the folder had no watch here before. */
static bool watch_folder(struct update *update, struct tracked *node, int fd)
{
	struct tracker *tracker = update->tracker;
	if (tracker->inotify < 0)
		return false;
	int watch = inotify_add_watch(tracker->inotify, fd_path(fd).text, EVENTS | IN_EXCL_UNLINK);
	/* With some missing the rest are of no use, and the user's editor may need them. */
	if (watch < 0 && errno != EACCES)
		close_fd(&tracker->inotify);
	if (watch < 0 || watch == node->watch)
		return false;
	struct tracked *holder = tracked_by_watch(&tracker->tree, watch);
	if (holder) {
		/* A bind mount can show one folder twice, and an event names only one place. */
		tracker->must_walk |= holder->mode && holder->seen == tracker->look;
		tracked_set_watch(&tracker->tree, holder, 0);
	}
	drop_watch(tracker, node);
	tracked_set_watch(&tracker->tree, node, watch);
	return true;
}

bool is_remote(int fd)
{
	static const uint32_t kinds[] = {
		0x6969 /* NFS */,        0xff534d42 /* CIFS */,   0xfe534d42 /* SMB2 */,
		0x65735546 /* FUSE */,   0x01021997 /* 9P */,     0x00c36400 /* Ceph */,
		0x5346414f /* AFS */,    0x6b414653 /* kAFS */,   0x786f4256 /* vboxsf */,
		0x0bd00bd0 /* Lustre */, 0x01161970 /* GFS2 */,   0x7461636f /* OCFS2 */,
		0x47504653 /* GPFS */,   0x19830326 /* BeeGFS */,
	};
	struct statfs fs;
	if (fstatfs(fd, &fs) < 0)
		return true;
	return array_any(kind, kinds, (uint32_t)fs.f_type == *kind);
}

static bool is_file(mode_t mode)
{
	return S_ISREG(mode) || S_ISLNK(mode);
}

static void report(struct update *update, const struct tracked *node, const struct stat *st)
{
	const struct tracker_settings *settings = &update->tracker->settings;
	bool was = is_file(node->mode), is = is_file(st->st_mode);
	if (!update->tracker->has_baseline)
		return;
	if (settings->touched)
		settings->touched(settings->user, tracked_path(node, &update->path), st->st_mode);
	if (!was && !is)
		return;
	if (was && node->has_links)
		vec_push(&update->arena, &update->linked, node->ino);
	if (is && st->st_nlink > 1)
		vec_push(&update->arena, &update->linked, st->st_ino);
	if (settings->report)
		settings->report(settings->user, tracked_path(node, &update->path),
				 !was ? CHANGE_ADDED
				 : is ? CHANGE_MODIFIED
				      : CHANGE_DELETED);
}

/* A zeroed st says that nothing is there. */
static void remember(struct update *update, struct tracked *node, const struct stat *st)
{
	bool is_other = node->mode != st->st_mode || node->ino != st->st_ino;
	update->is_dirty |= is_other;
	if (is_other || node->is_written || node->size != st->st_size ||
	    node->modified != nanoseconds(st->st_mtim) || node->changed != nanoseconds(st->st_ctim))
		report(update, node, st);
	node->mode = st->st_mode;
	node->ino = st->st_ino;
	node->size = st->st_size;
	node->modified = nanoseconds(st->st_mtim);
	node->changed = nanoseconds(st->st_ctim);
	node->has_links = st->st_nlink > 1;
	node->seen = update->tracker->look;
	node->is_due = node->is_replaced = node->is_written = false;
	if (!S_ISDIR(st->st_mode) && (!st->st_mode || node->watch))
		list_node(update, node);
}

/* All below the folder that the current look has not found is gone. */
static void forget_unseen(struct update *update, const struct tracked *folder)
{
	for (struct tracked *node = folder->first_child; node; node = tracked_next(folder, node))
		if (node->seen != update->tracker->look)
			remember(update, node, &(struct stat){ 0 });
}

/* What the tracker leaves out counts as absent. */
static int examine(const struct tracker *tracker, int folder, const char *name, struct stat *st)
{
	int status = folder < 0 ? -1 : fstatat(folder, name, st, AT_SYMLINK_NOFOLLOW);
	if (status < 0 && errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
		return -1;
	if (status < 0 || (!tracks_files(tracker) && !S_ISDIR(st->st_mode)) ||
	    (tracker->settings.stays_on_device && st->st_dev != tracker->device))
		*st = (struct stat){ 0 };
	return 0;
}

static bool stays_closed(struct update *update, struct tracked *node)
{
	const struct tracker_settings *settings = &update->tracker->settings;
	if (!node->parent || (node->mode & 0500) == 0500 || geteuid() == 0 || !settings->may_open ||
	    settings->may_open(settings->user, tracked_path(node, &update->path)))
		return false;
	drop_watch(update->tracker, node);
	return true;
}

static int visit(void *user, struct walk_entry *entry, struct error *err)
{
	struct update *update = user;
	struct tracker *tracker = update->tracker;
	struct stat st;
	if (update->start->parent)
		notice(update, entry->folder->context, entry->name);
	if (entry->type != DT_DIR && !tracks_files(tracker))
		return WALK_ON;
	if (examine(tracker, entry->folder->fd, entry->name, &st) < 0)
		return fail_errno(err, "cannot examine %s", entry->path);
	if (!st.st_mode)
		return WALK_SKIP;
	struct tracked *node = tracked_child(&tracker->tree, entry->folder->context, entry->name);
	remember(update, node, &st);
	if (!S_ISDIR(st.st_mode))
		forget_unseen(update, node);
	if (!S_ISDIR(st.st_mode) || stays_closed(update, node))
		return WALK_SKIP;
	/* The watch comes before the listing, so that no new file falls between them. */
	auto_close int fd = tracker->inotify < 0
				    ? -1
				    : openat(entry->folder->fd, entry->name,
					     O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd >= 0)
		watch_folder(update, node, fd);
	update->entering = node;
	return WALK_ON;
}

static int enter(void *user, struct walk_folder *folder, struct error *err)
{
	struct update *update = user;
	struct tracked *node = folder->context = folder->parent ? update->entering : update->start;
	if ((!folder->parent || folder->st.st_dev != folder->parent->st.st_dev) &&
	    is_remote(folder->fd))
		close_fd(&update->tracker->inotify);
	/* A closed folder takes a watch only now that it is forced open, after its listing. */
	if ((!node->watch || !(folder->st.st_mode & S_IRUSR)) &&
	    watch_folder(update, node, folder->fd))
		make_due(update, node, true);
	return WALK_ON;
}

/* It is another user's, so the workload cannot enter it either. */
static int unreadable(void *user, struct walk_entry *entry, struct error *err)
{
	struct update *update = user;
	drop_watch(update->tracker, update->entering);
	return WALK_ON;
}

static int open_node(struct update *update, const struct tracked *node)
{
	int top = update->tracker->top;
	return node->parent
		       ? open_beneath(top, tracked_path(node, &update->path), O_PATH | O_DIRECTORY)
		       : fcntl(top, F_DUPFD_CLOEXEC, 0);
}

static bool is_foreign(const struct tracked *node, int fd, const struct error *err)
{
	struct stat st;
	return node->parent && err->code == EACCES && fstat(fd, &st) == 0 && st.st_uid != geteuid();
}

/* Walks the folder, or the closed one above that bars the way to it. */
static int walk_below(struct update *update, struct tracked *node, struct error *err)
{
	struct walker walker = { .user = update,
				 .force = !update->is_gentle,
				 .visit = visit,
				 .enter = enter,
				 .unreadable = update->is_gentle ? NULL : unreadable };
	auto_close int fd = open_node(update, node);
	while (fd < 0 && errno == EACCES && node->parent)
		fd = open_node(update, node = node->parent);
	if (fd < 0 && errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
		return fail_errno(err, "cannot open a folder");
	update->tracker->look++;
	update->start = node;
	if (!node->parent)
		notice(update, node, "");
	if (fd >= 0 && !stays_closed(update, node)) {
		node->seen = update->tracker->look;
		watch_folder(update, node, fd);
		if (walk_tree(fd, &walker, err) < 0 && !is_foreign(node, fd, err))
			return -1;
	}
	forget_unseen(update, node);
	return 0;
}

static int look_at(struct update *update, struct tracked *node, struct error *err)
{
	struct stat st = { 0 };
	bool is_replaced = node->is_replaced;
	node->is_due = node->is_replaced = false;
	if (!node->parent)
		return walk_below(update, node, err);
	if (!S_ISDIR(node->parent->mode))
		return 0;
	auto_close int folder = open_node(update, node->parent);
	if (examine(update->tracker, folder, node->name, &st) < 0)
		return errno == EACCES ? walk_below(update, node->parent, err)
				       : fail_errno(err, "cannot examine %s", node->name);
	is_replaced |= node->ino != st.st_ino || !S_ISDIR(node->mode);
	update->tracker->look++;
	remember(update, node, &st);
	if (S_ISDIR(st.st_mode))
		return is_replaced ? walk_below(update, node, err) : 0;
	forget_unseen(update, node);
	return 0;
}

static int compare_inodes(const void *left, const void *right)
{
	ino_t a = *(const ino_t *)left, b = *(const ino_t *)right;
	return (a > b) - (a < b);
}

static void find_other_names(struct update *update)
{
	struct tracked *top = &update->tracker->tree.top;
	if (!update->linked.len)
		return;
	vec_sort(&update->linked, compare_inodes);
	for (struct tracked *node = top; node; node = tracked_next(top, node))
		if (is_file(node->mode) && node->seen <= update->first_look &&
		    bsearch(&node->ino, update->linked.at, update->linked.len, sizeof node->ino,
			    compare_inodes))
			make_due(update, node, false);
	update->linked.len = 0;
}

/* A pass can make more due, and one fails when a folder is swapped under it. */
static int catch_up(struct update *update, struct error *err)
{
	struct tracker *tracker = update->tracker;
	size_t done = 0;
	int status = 0;
	for (int pass = 0; pass < MOST_PASSES; pass++) {
		if (status < 0 || (pass == 0 && tracker->must_walk)) {
			tracker->must_walk = false;
			update->is_dirty = true;
			status = walk_below(update, &tracker->tree.top, err);
		}
		for (size_t end = update->due.len; status == 0 && done < end; done++)
			if (update->due.at[done]->is_due)
				status = look_at(update, update->due.at[done], err);
		find_other_names(update);
	}
	tracker->must_walk |= status < 0 || done < update->due.len;
	return status;
}

/* Watches go last, so that a renamed folder has taken its own along by then. */
static void end_update(struct update *update)
{
	struct tracker *tracker = update->tracker;
	vec_each(listed, &update->listed) {
		struct tracked *node = *listed;
		node->is_listed = node->is_due = node->is_replaced = false;
		if (!S_ISDIR(node->mode))
			drop_watch(tracker, node);
		if (!node->mode)
			tracked_unlink(&tracker->tree, node);
	}
	vec_each(listed, &update->listed)
		if (!(*listed)->mode)
			free(*listed);
	buf_free(&update->path);
	arena_free(&update->arena);
}

static int run_update(struct tracker *tracker, bool is_gentle, bool *is_dirty, struct error *err)
{
	struct update update = { is_gentle, .tracker = tracker, .first_look = tracker->look };
	take_events(&update);
	take_doubt(&update);
	int status = catch_up(&update, err);
	*is_dirty |= update.is_dirty || status < 0;
	end_update(&update);
	return status;
}

int tracker_update(struct tracker *tracker, bool *is_dirty, struct error *err)
{
	return run_update(tracker, false, is_dirty, err);
}

int tracker_update_gently(struct tracker *tracker, struct error *err)
{
	return run_update(tracker, true, &(bool){ false }, err);
}

int tracker_event_fd(const struct tracker *tracker)
{
	return tracker->must_walk ? -1 : tracker->inotify;
}

void tracker_doubt_all(struct tracker *tracker)
{
	tracker->must_walk = true;
}

void tracker_doubt_file(struct tracker *tracker, const char *path, uint64_t most)
{
	free(tracker->doubted);
	tracker->doubted = must_have(strdup(path));
	tracker->most_doubted = most;
}

struct tracker *tracker_open(int top, const struct tracker_settings *settings, struct error *err)
{
	auto_close int fd = top;
	struct stat st;
	bool is_dirty = false;
	if (fd < 0 || fstat(fd, &st) < 0)
		return fail_null_errno(err, "cannot open it");
	struct tracker *tracker = must_have(malloc(sizeof *tracker));
	*tracker = (struct tracker){ .settings = *settings,
				     .tree.top.mode = S_IFDIR,
				     .top = take_fd(&fd),
				     .device = st.st_dev,
				     .inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
				     .must_walk = true };
	if (tracker_update(tracker, &is_dirty, err) < 0) {
		tracker_close(tracker);
		return NULL;
	}
	tracker->has_baseline = true;
	return tracker;
}

void tracker_close(struct tracker *tracker)
{
	if (!tracker)
		return;
	tracked_tree_free(&tracker->tree);
	close_fd(&tracker->inotify);
	close_fd(&tracker->top);
	free(tracker->doubted);
	free(tracker);
}
