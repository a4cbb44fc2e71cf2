#include "record/store.h"

#include <sodium.h>
#include <stdio.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"

struct entry_path entry_path(const char *folder, const char *name)
{
	struct entry_path path;
	snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
	return path;
}

const char *store_path(struct arena *arena, struct error *err)
{
	const char *stated = getenv("CORDON_STATE"), *xdg = path_from_env("XDG_STATE_HOME");
	const char *home = path_from_env("HOME");
	if (stated && *stated) {
		const char *current = stated[0] == '/' ? "/" : path_current(arena);
		if (current)
			return path_clean(arena, current, stated);
	} else if (xdg || home) {
		return path_clean(arena, xdg ? xdg : home, xdg ? "cordon" : ".local/state/cordon");
	}
	return fail_null(
		err,
		"there is no place for the record; set HOME or CORDON_STATE to an absolute path");
}

static int open_state_folder(const char *path)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd >= 0 || errno != ENOENT)
		return fd;
	auto_close int root = open("/", O_PATH | O_CLOEXEC);
	auto_close int made = make_dirs_beneath(root, path + 1, 0700);
	return made < 0 ? -1 : openat(made, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

const char *store_path_in_memory(struct arena *arena)
{
	return arena_printf(arena, "/dev/shm/cordon-%u", geteuid());
}

int store_open(struct arena *arena, struct store *store, struct error *err)
{
	const char *path = store_path(arena, err);
	*store = (struct store){ .fd = -1 };
	return path ? store_open_at(arena, path, store, err) : -1;
}

int store_open_at(struct arena *arena, const char *path, struct store *store, struct error *err)
{
	static const char *const folders[] = { "runs", "names", "homes", "live" };
	*store = (struct store){ .fd = -1 };
	store->path = path_real_so_far(arena, path);
	auto_close int fd = open_state_folder(store->path);
	struct stat st;
	if (fd < 0 || fstat(fd, &st) < 0)
		return fail_errno(
			err, "cannot open the state folder %s (CORDON_STATE sets another)", path);
	if (st.st_uid != geteuid() || st.st_mode & S_ISVTX)
		return fail(err,
			    "the state folder %s is shared or belongs to another user; set "
			    "CORDON_STATE to a folder of your own",
			    path);
	if (st.st_mode & 077 && fchmod(fd, st.st_mode & 0700) < 0)
		return fail_errno(err, "cannot make the state folder %s private", path);
	array_each(folder, folders)
		if (mkdirat(fd, *folder, 0700) < 0 && errno != EEXIST)
			return fail_errno(err, "cannot write in the state folder %s", path);
	store->fd = take_fd(&fd);
	return 0;
}

void store_close(struct store *store)
{
	close_fd(&store->fd);
}

/* A POSIX lock, because a child never inherits one and the kernel can name its holder. */
static int lock_entry(int fd, int command)
{
	return fcntl(fd, command, &(struct flock){ .l_type = F_WRLCK });
}

static bool is_linked(int fd)
{
	struct stat st;
	return fstat(fd, &st) == 0 && st.st_nlink > 0;
}

int live_create(const struct store *store, const char *id, struct run *run)
{
	/* Another command may clear the new entry away before it is locked. */
	do {
		uint8_t random[RUN_ID_LEN / 2];
		randombytes_buf(random, sizeof random);
		sodium_bin2hex(run->id, sizeof run->id, random, sizeof random);
		if (id)
			snprintf(run->id, sizeof run->id, "%s", id);
		close_fd(&run->live);
		run->live = openat(store->fd, entry_path("live", run->id).text,
				   O_RDWR | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600);
		if (run->live < 0 || lock_entry(run->live, F_SETLKW) < 0)
			return -1;
	} while (!is_linked(run->live));
	return 0;
}

int run_open(const struct store *store, const char *id, struct run *run)
{
	memmove(run->id, id, strnlen(id, RUN_ID_LEN));
	run->dir = open_beneath(store->fd, entry_path("runs", id).text, O_RDONLY | O_DIRECTORY);
	return run->dir < 0 ? -1 : 0;
}

void run_close(struct run *run)
{
	close_fd(&run->dir);
	close_fd(&run->live);
}

int run_remove(const struct store *store, const char *id, struct error *err)
{
	return tree_remove(store->fd, entry_path("runs", id).text, err);
}

int live_note(const struct run *run, json_t *notes, struct error *err)
{
	auto_buf struct buf line = { 0 };
	json_put(notes, "v", json_integer(RECORD_VERSION));
	json_add_line(&line, notes);
	json_decref(notes);
	if (write_all(run->live, line.data, line.len) < 0)
		return fail_errno(err, "cannot write the record, so nothing was run");
	return 0;
}

json_t *live_read(const struct run *run)
{
	auto_buf struct buf text = { 0 };
	if (lseek(run->live, 0, SEEK_SET) < 0 || read_all(run->live, GIB, &text) < 0)
		return NULL;
	json_t *notes = must_have(json_object());
	for (struct slice rest = slice_of(&text), line; slice_take_until(&rest, '\n', &line);)
		json_object_update_new(notes, json_parse(line));
	return notes;
}

static int open_live_entry(const struct store *store, const char *id)
{
	return openat(store->fd, entry_path("live", id).text, O_RDWR | O_APPEND | O_CLOEXEC);
}

bool live_owner(const struct store *store, const char *id, pid_t *pid)
{
	auto_close int fd = open_live_entry(store, id);
	struct flock lock = { .l_type = F_RDLCK };
	if (fd < 0 && is_shortage(errno)) {
		*pid = -1;
		return true;
	}
	if (fd < 0 || fcntl(fd, F_GETLK, &lock) < 0 || lock.l_type == F_UNLCK)
		return false;
	*pid = MAX(lock.l_pid, 0);
	return true;
}

bool live_is_warm(const struct store *store, const char *id)
{
	auto_close int fd = open_live_entry(store, id);
	json_auto_t *notes = fd < 0 ? NULL : live_read(&(struct run){ .live = fd });
	return json_get_bool(notes, WARM_NOTE);
}

int live_claim(const struct store *store, const char *id, struct run *run, struct error *err)
{
	auto_close int fd = open_live_entry(store, id);
	*run = NO_RUN;
	if (fd < 0 && is_shortage(errno))
		return fail_errno(err, "cannot open its live entry");
	if (fd < 0 || lock_entry(fd, F_SETLK) < 0 || !is_linked(fd))
		return 0;
	run->live = take_fd(&fd);
	return run_open(store, id, run) < 0 && is_shortage(errno)
		       ? fail_errno(err, "cannot open its folder")
		       : 1;
}

void live_wait(const struct store *store, const char *id)
{
	auto_close int fd = open_live_entry(store, id);
	if (fd >= 0)
		fcntl(fd, F_SETLKW, &(struct flock){ .l_type = F_RDLCK });
}

void live_release(const struct store *store, struct run *run)
{
	if (run->live >= 0)
		unlinkat(store->fd, entry_path("live", run->id).text, 0);
	close_fd(&run->live);
}
