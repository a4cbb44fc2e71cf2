#include "base/walk.h"

#include <strings.h>

#include "base/arena.h"
#include "base/text.h"

/* Deeper folders give up their descriptor while a child is open, and get it back through "..". */
enum {
	HELD_DEPTH = 48,
	LISTING_STEP = 32768
};

struct level {
	struct walk_folder folder;
	struct level *up;
	size_t depth, next, path_len;
	bool forced;
};

struct walk {
	const struct walker *walker;
	struct level *top;
	struct buf path;
};

int walk_folder_list(struct walk_folder *folder, int fd)
{
	char part[LISTING_STEP];
	for (;;) {
		ssize_t got = getdents64(fd, part, sizeof part);
		if (got <= 0)
			return got < 0 && errno != ENOENT ? -1 : 0;
		buf_add(&folder->listing, part, (size_t)got);
	}
}

static const struct dirent64 *listing_at(const struct walk_folder *folder, size_t offset)
{
	return offset < folder->listing.len ? (void *)(folder->listing.data + offset) : NULL;
}

static int compare_names(const void *left, const void *right)
{
	return strcmp((*(const struct dirent64 *const *)left)->d_name,
		      (*(const struct dirent64 *const *)right)->d_name);
}

static void sort_listing(struct walk_folder *folder)
{
	auto_arena struct arena arena = { 0 };
	VEC(const struct dirent64 *) items = { 0 };
	struct buf sorted = { 0 };
	const struct dirent64 *item;
	for (size_t at = 0; (item = listing_at(folder, at)); at += item->d_reclen)
		vec_push(&arena, &items, item);
	vec_sort(&items, compare_names);
	buf_reserve(&sorted, folder->listing.len);
	vec_each(next, &items)
		buf_add(&sorted, *next, (*next)->d_reclen);
	buf_free(&folder->listing);
	folder->listing = sorted;
}

bool walk_folder_has(const struct walk_folder *folder, const char *name)
{
	const struct dirent64 *item;
	for (size_t at = 0; (item = listing_at(folder, at)); at += item->d_reclen)
		if ((item->d_name[0] | 0x20) == (name[0] | 0x20) && !strcasecmp(item->d_name, name))
			return true;
	return false;
}

/* Opens a folder for listing and searching. handle is an O_PATH descriptor of it. */
static int open_by_force(int handle, struct level *level)
{
	if (handle < 0 || fstat(handle, &level->folder.st) < 0 ||
	    chmod(fd_path(handle).text, (level->folder.st.st_mode & 07777) | S_IRWXU) < 0) {
		errno = is_shortage(errno) ? errno : EACCES;
		return -1;
	}
	level->forced = true;
	return openat(handle, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* name is NULL for the root, which parent then refers to. */
static int open_folder(const struct walker *walker, int parent, const char *name,
		       struct level *level)
{
	int flags = O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
	auto_close int fd = openat(parent, name ? name : ".", O_RDONLY | flags);
	/* Going through "." also proves that the folder can be searched. */
	if (fd >= 0 && fstatat(fd, ".", &level->folder.st, 0) == 0)
		return take_fd(&fd);
	if (errno != EACCES || !walker->force)
		return -1;
	auto_close int handle = name ? openat(parent, name, O_PATH | flags) : -1;
	return open_by_force(name ? handle : parent, level);
}

static void drop_level(struct walk *walk)
{
	struct level *level = walk->top;
	walk->top = level->up;
	if (level->forced && level->folder.fd >= 0)
		fchmod(level->folder.fd, level->folder.st.st_mode & 07777);
	close_fd(&level->folder.fd);
	buf_free(&level->folder.listing);
	free(level);
}

static int descend(struct walk *walk, int parent, struct walk_entry *entry, struct error *err)
{
	const struct walker *walker = walk->walker;
	struct level *up = walk->top, *level = must_have(calloc(1, sizeof *level));
	*level = (struct level){
		.folder = { .parent = up ? &up->folder : NULL,
			    .path = buf_text(&walk->path),
			    .flags = entry ? entry->flags : walker->root_flags,
			    .context = up ? up->folder.context : NULL },
		.up = up,
		.depth = up ? up->depth + 1 : 0,
		.path_len = walk->path.len,
	};
	walk->top = level;
	level->folder.fd = open_folder(walker, parent, entry ? entry->name : NULL, level);
	if (level->folder.fd < 0 || walk_folder_list(&level->folder, level->folder.fd) < 0) {
		int cause = errno;
		drop_level(walk);
		if (entry && (cause == ENOENT || (walker->restless && cause == ENOTDIR)))
			return 0;
		if (entry && cause == EACCES && walker->unreadable)
			return walker->unreadable(walker->user, entry, err);
		errno = cause;
		return fail_errno(err, "cannot list %s", entry ? entry->path : "the folder");
	}
	if (walker->sorted)
		sort_listing(&level->folder);
	int step = walker->enter ? walker->enter(walker->user, &level->folder, err) : WALK_ON;
	if (step == WALK_SKIP)
		drop_level(walk);
	else if (up && up->depth >= HELD_DEPTH)
		close_fd(&up->folder.fd);
	return step;
}

static int ascend(struct walk *walk, struct error *err)
{
	struct level *level = walk->top, *up = level->up;
	buf_truncate(&walk->path, level->path_len);
	if (up && up->folder.fd < 0) {
		struct stat st;
		up->folder.fd = openat(level->folder.fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		if (up->folder.fd < 0 || fstat(up->folder.fd, &st) < 0 ||
		    !same_file(file_id_of(&st), file_id_of(&up->folder.st)))
			return fail(err, "%s moved while it was being read", walk->path.data);
	}
	unsigned flags = level->folder.flags;
	drop_level(walk);
	if (!up || !walk->walker->leave)
		return 0;
	const char *name = walk->path.data + up->path_len + (up->path_len > 0);
	struct walk_entry entry = { &up->folder, name, walk->path.data, DT_DIR, flags };
	return walk->walker->leave(walk->walker->user, &entry, err);
}

static int visit(struct walk *walk, const struct dirent64 *item, struct error *err)
{
	struct level *level = walk->top;
	buf_truncate(&walk->path, level->path_len);
	if (level->path_len)
		buf_add_byte(&walk->path, '/');
	buf_add_text(&walk->path, item->d_name);
	struct walk_entry entry = { &level->folder, item->d_name, walk->path.data, item->d_type,
				    0 };
	if (entry.type == DT_UNKNOWN) {
		struct stat st;
		if (fstatat(level->folder.fd, entry.name, &st, AT_SYMLINK_NOFOLLOW) < 0)
			return errno == ENOENT ? 0
					       : fail_errno(err, "cannot examine %s", entry.path);
		entry.type = (unsigned char)IFTODT(st.st_mode);
	}
	int step = walk->walker->visit(walk->walker->user, &entry, err);
	if (step != WALK_ON || entry.type != DT_DIR)
		return step;
	return descend(walk, level->folder.fd, &entry, err);
}

int walk_tree(int root, const struct walker *walker, struct error *err)
{
	struct walk walk = { .walker = walker };
	int step = descend(&walk, root, NULL, err);
	while (step != WALK_FAIL && walk.top) {
		const struct dirent64 *item = listing_at(&walk.top->folder, walk.top->next);
		if (!item) {
			step = ascend(&walk, err);
			continue;
		}
		walk.top->next += item->d_reclen;
		if (!text_equal(item->d_name, ".") && !text_equal(item->d_name, ".."))
			step = visit(&walk, item, err);
	}
	while (walk.top)
		drop_level(&walk);
	buf_free(&walk.path);
	return step == WALK_FAIL ? -1 : 0;
}
