#include "record/store.h"

#include <sodium.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "policy/policy.h"
#include "record/batches.h"
#include "record/last.h"

#define HEX_DIGITS DIGITS "abcdef"
enum {
	SHORTEST_ID_LIKE_NAME = 6
};

struct entry_path {
	char text[96];
};

static struct entry_path entry_path(const char *folder, const char *name)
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
	error_format(
		err, 0,
		"there is no place for the record; set HOME or CORDON_STATE to an absolute path");
	return NULL;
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

int store_open(struct arena *arena, struct store *store, struct error *err)
{
	static const char *const folders[] = { "runs", "names", "homes", "live" };
	const char *path = store_path(arena, err);
	*store = (struct store){ .fd = -1 };
	if (!path)
		return -1;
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

int check_run_name(const char *name, struct error *err)
{
	if (!is_plain_name(name))
		return fail(err, "--name: a name is " PLAIN_NAME_RULE);
	if (text_equal(name, "last") ||
	    (text_only(name, HEX_DIGITS) && strlen(name) >= SHORTEST_ID_LIKE_NAME))
		return fail(err, "--name: '%s' would be mistaken for %s; choose another", name,
			    name[0] == 'l' ? "the latest run" : "a run's id");
	return 0;
}

static bool read_name(const struct store *store, const char *name, char id[RUN_ID_LEN + 1])
{
	id[RUN_ID_LEN] = '\0';
	return readlinkat(store->fd, entry_path("names", name).text, id, RUN_ID_LEN) ==
		       RUN_ID_LEN &&
	       text_only(id, HEX_DIGITS);
}

static int point_name(const struct store *store, const char *name, const char *id)
{
	struct entry_path draft = entry_path("names", id);
	if (symlinkat(id, store->fd, draft.text) < 0)
		return -1;
	return renameat(store->fd, draft.text, store->fd, entry_path("names", name).text);
}

static int take_name(const struct store *store, const char *name, const char *id, struct error *err)
{
	char holder[RUN_ID_LEN + 1];
	pid_t pid;
	auto_close int names = openat(store->fd, "names", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (names < 0 || flock(names, LOCK_EX) < 0)
		return fail_errno(err, "cannot record the name");
	if (read_name(store, name, holder) && live_owner(store, holder, &pid))
		return fail(err,
			    "the name '%s' belongs to the running sandbox %s; stop it or choose "
			    "another name",
			    name, holder);
	return point_name(store, name, id) < 0 ? fail_errno(err, "cannot record the name") : 0;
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

static int create_live_entry(const struct store *store, const char *id, struct run *run)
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

static int create(const struct store *store, const char *id, const char *name, bool is_last,
		  const char *workspace, struct run *run, struct error *err)
{
	*run = NO_RUN;
	int status = create_live_entry(store, id, run);
	if (status == 0 && name && take_name(store, name, run->id, err) < 0) {
		status = -1;
	} else if (status < 0 || mkdirat(store->fd, entry_path("runs", run->id).text, 0700) < 0 ||
		   run_open(store, run->id, run) < 0 ||
		   (is_last && last_note(store, run->id, workspace) < 0)) {
		status = fail_errno(err, "cannot write the record in %s, so nothing was run",
				    store->path);
		unlinkat(store->fd, entry_path("runs", run->id).text, AT_REMOVEDIR);
	}
	if (status < 0) {
		live_release(store, run);
		run_close(run);
		*run = NO_RUN;
	}
	return status;
}

int run_create(const struct store *store, const char *name, const char *workspace, struct run *run,
	       struct error *err)
{
	return create(store, NULL, name, true, workspace, run, err);
}

int run_create_aside(const struct store *store, struct run *run, struct error *err)
{
	return create(store, NULL, NULL, false, NULL, run, err);
}

int run_create_as(const struct store *store, const char *id, struct run *run, struct error *err)
{
	return create(store, id, NULL, false, NULL, run, err);
}

int run_open(const struct store *store, const char *id, struct run *run)
{
	memmove(run->id, id, strnlen(id, RUN_ID_LEN));
	run->dir = open_beneath(store->fd, entry_path("runs", id).text, O_RDONLY | O_DIRECTORY);
	return run->dir < 0 ? -1 : 0;
}

int run_find(const struct store *store, const char *reference, struct run *run, struct error *err)
{
	*run = NO_RUN;
	char id[RUN_ID_LEN + 1];
	if (text_equal(reference, "last"))
		return last_find(store, run, err);
	if (is_plain_name(reference) && read_name(store, reference, id)) {
		if (run_open(store, id, run) == 0)
			return 0;
		if (is_shortage(errno))
			return fail_errno(err, "cannot open run %s", id);
	}
	if (text_only(reference, HEX_DIGITS)) {
		if (strlen(reference) == RUN_ID_LEN && run_open(store, reference, run) == 0)
			return 0;
		auto_arena struct arena arena = { 0 };
		string_list ids = { 0 };
		const char *match = NULL;
		if (list_folder(&arena, store->fd, "runs", &ids) < 0)
			return fail_errno(err, "cannot list the runs in %s", store->path);
		vec_each(candidate, &ids) {
			if (!text_starts(*candidate, reference))
				continue;
			if (match)
				return fail(err, "'%s' starts both %s and %s; give more of the id",
					    reference, match, *candidate);
			match = *candidate;
		}
		if (match && run_open(store, match, run) == 0)
			return 0;
	}
	if (text_starts(reference, BATCH_PREFIX))
		return fail(err,
			    "there is no run '%s' in %s; only watch, review, stop and export take "
			    "a batch, and its lines name its runs",
			    reference, store->path);
	return fail(err, "there is no run '%s' in %s; `cordon ps --all` lists the runs", reference,
		    store->path);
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

void store_prune_names(const struct store *store)
{
	auto_arena struct arena arena = { 0 };
	string_list names = { 0 };
	char id[RUN_ID_LEN + 1];
	pid_t pid;
	list_folder(&arena, store->fd, "names", &names);
	vec_each(name, &names)
		if (read_name(store, *name, id) && !live_owner(store, id, &pid) &&
		    faccessat(store->fd, entry_path("runs", id).text, F_OK, 0) < 0)
			unlinkat(store->fd, entry_path("names", *name).text, 0);
	last_prune(store);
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
	*pid = lock.l_pid > 0 ? lock.l_pid : 0;
	return true;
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
