/* No link is ever followed. A folder that has to be opened up gets its mode back at the end. */
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "wire/sync.h"

#define MOST_OWED_BYTES (512 * MIB)

struct owed_mode {
	const char *path;
	mode_t mode;
	bool is_stated; /* by an entry, which outranks what was found on the way */
	struct timespec time;
	size_t order;
};

int reach_owe(struct reach *reach, const char *path, mode_t mode, const struct timespec *time)
{
	reach->owed_bytes += strlen(path) + sizeof(struct owed_mode);
	errno = E2BIG;
	if (reach->owed_bytes > MOST_OWED_BYTES)
		return -1;
	/* A folder is often owed as it is made, and again as it is entered. */
	const char *last = reach->owed.len ? reach->owed.at[reach->owed.len - 1].path : NULL;
	path = last && text_equal(last, path) ? last : arena_strdup(&reach->arena, path);
	vec_push(&reach->arena, &reach->owed,
		 (struct owed_mode){ path, mode & 01777, time != NULL,
				     time ? *time : (struct timespec){ 0 }, reach->owed.len });
	return 0;
}

static int open_up(struct reach *reach, int folder, const char *path)
{
	struct stat st;
	if (folder < 0 || fstat(folder, &st) < 0)
		return -1;
	/* If it is not ours to change, the step that needs it says so. */
	if ((st.st_mode & reach->need) == reach->need || geteuid() == 0 ||
	    chmod(fd_path(folder).text, (st.st_mode & 01777) | reach->need) < 0)
		return 0;
	return reach_owe(reach, path, st.st_mode, NULL);
}

static int open_step_by_step(struct reach *reach, char *path)
{
	auto_close int folder = fcntl(reach->top, F_DUPFD_CLOEXEC, 0);
	if (open_up(reach, folder, "") < 0)
		return -1;
	for (char *name = path, *end; *name; name = *end ? end + 1 : end) {
		end = strchrnul(name, '/');
		char cut = *end;
		*end = '\0';
		auto_close int above = folder;
		folder = open_beneath(above, name, O_PATH | O_DIRECTORY);
		int status = open_up(reach, folder, path);
		*end = cut;
		if (status < 0)
			return -1;
	}
	return take_fd(&folder);
}

int reach_parent(struct reach *reach, const char *path, const char **name)
{
	struct buf *known = &reach->parent_path;
	const char *slash = strrchr(path, '/');
	size_t len = slash ? (size_t)(slash - path) : 0;
	*name = slash ? slash + 1 : path;
	if (reach->parent >= 0 && known->len == len && memcmp(known->data, path, len) == 0)
		return reach->parent;
	close_fd(&reach->parent);
	buf_truncate(known, 0);
	buf_add(known, path, len);
	reach->parent = cursor_open(&reach->cursor, reach->top, known->data, O_PATH | O_DIRECTORY);
	if (reach->parent < 0 && errno == EACCES)
		reach->parent = open_step_by_step(reach, known->data);
	else if (open_up(reach, reach->parent, known->data) < 0)
		close_fd(&reach->parent);
	return reach->parent;
}

/* The deepest come first, since a closed folder bars the way to them. */
static int compare_owed(const void *left, const void *right)
{
	const struct owed_mode *a = left, *b = right;
	int by_path = strcmp(b->path, a->path);
	if (by_path || a->is_stated != b->is_stated)
		return by_path ? by_path : b->is_stated - a->is_stated;
	return (a->order < b->order) - (a->order > b->order);
}

void reach_end(struct reach *reach)
{
	vec_sort(&reach->owed, compare_owed);
	vec_each(owed, &reach->owed) {
		if (owed > reach->owed.at && text_equal(owed->path, owed[-1].path))
			continue;
		auto_close int folder =
			cursor_open(&reach->cursor, reach->top, owed->path, O_PATH | O_DIRECTORY);
		if (folder >= 0 && owed->is_stated)
			utimensat(AT_FDCWD, fd_path(folder).text,
				  (struct timespec[]){ owed->time, owed->time }, 0);
		if (folder >= 0)
			chmod(fd_path(folder).text, owed->mode);
	}
	close_fd(&reach->parent);
	cursor_close(&reach->cursor);
	buf_free(&reach->parent_path);
	arena_free(&reach->arena);
	*reach = NEW_REACH(reach->top, reach->need);
}
