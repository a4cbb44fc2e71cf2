#include "workspace/view/trash.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "base/walk.h"

#define TRASH_FOLDER "trash"
#define SMALL_PREFIX "small-"
/* With less free, whoever comes next may need the room at once. */
#define LEAST_FREE_BYTES GIB

enum {
	MOST_REMOVED_AT_ONCE = 200,
	MOST_TIDIED = 2 /* more than one, so that a backlog shrinks */
};

int run_open_store(const struct run *run)
{
	return openat(run->dir, "../..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void close_all_but(const int *kept, size_t count)
{
	int highest = STDERR_FILENO;
	for (size_t i = 0; i < count; i++)
		highest = MAX(highest, kept[i]);
	for (int fd = 0; fd < highest + 1; fd++) {
		bool is_kept = false;
		for (size_t i = 0; i < count; i++)
			is_kept |= kept[i] == fd;
		if (!is_kept && (fd > STDERR_FILENO || redirect_to_null(fd) < 0))
			close(fd);
	}
	close_range((unsigned)highest + 1, ~0U, 0);
}

/* The caller waits until the others are closed, since a pipe's reader or a lock waits for that. */
int detach_helper(const int *kept, size_t count)
{
	int status;
	pid_t pid = fork();
	if (pid != 0)
		return pid > 0 && waitpid(pid, &status, 0) == pid && status == 0 ? 1 : -1;
	close_all_but(kept, count);
	pid = setsid() < 0 || chdir("/") < 0 ? -1 : fork();
	if (pid != 0)
		_exit(pid < 0);
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	prctl(PR_SET_NAME, "cordon-cleanup");
	return 0;
}

static int count_entry(void *user, struct walk_entry *entry, struct error *err)
{
	return ++*(size_t *)user > MOST_REMOVED_AT_ONCE ? fail(err, "it is large") : WALK_ON;
}

static bool is_worth_leaving(int dir, const char *name)
{
	size_t count = 0;
	struct error err;
	struct statvfs disk;
	auto_close int top = open_beneath(dir, name, O_PATH | O_DIRECTORY);
	return top >= 0 &&
	       walk_tree(top,
			 &(struct walker){ .user = &count, .force = true, .visit = count_entry },
			 &err) < 0 &&
	       count > MOST_REMOVED_AT_ONCE && fstatvfs(top, &disk) == 0 &&
	       (uint64_t)disk.f_bavail * disk.f_frsize >= LEAST_FREE_BYTES;
}

static int remove_all(int trash, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	string_list names = { 0 };
	if (flock(trash, LOCK_EX) < 0 || list_folder(&arena, trash, ".", &names) < 0)
		return fail_errno(err, "cannot list the state folder's " TRASH_FOLDER);
	vec_each(name, &names)
		if (tree_remove(trash, *name, err) < 0)
			return fail_within(err, "cannot empty the state folder's " TRASH_FOLDER);
	return 0;
}

int trash_empty(int store, struct error *err)
{
	auto_close int trash = open_beneath(store, TRASH_FOLDER, O_RDONLY | O_DIRECTORY);
	return trash < 0 ? 0 : remove_all(trash, err);
}

static int open_trash(int store)
{
	mkdirat(store, TRASH_FOLDER, 0700);
	return open_beneath(store, TRASH_FOLDER, O_RDONLY | O_DIRECTORY);
}

int trash_put_small(const struct run *run, const char *name, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_close int store = run_open_store(run), trash = open_trash(store);
	return renameat(run->dir, name, trash,
			arena_printf(&arena, SMALL_PREFIX "%s-%s", run->id, name)) < 0
		       ? tree_remove(run->dir, name, err)
		       : 0;
}

void trash_tidy(int store)
{
	auto_arena struct arena arena = { 0 };
	auto_close int trash = open_beneath(store, TRASH_FOLDER, O_RDONLY | O_DIRECTORY);
	string_list names = { 0 };
	struct error ignored;
	size_t count = 0;
	if (trash < 0 || flock(trash, LOCK_EX | LOCK_NB) < 0 ||
	    list_folder(&arena, trash, ".", &names) < 0)
		return;
	vec_each(name, &names)
		if (text_starts(*name, SMALL_PREFIX) && count++ < MOST_TIDIED)
			tree_remove(trash, *name, &ignored);
}

int trash_put_in(int store, int dir, const char *name, struct error *err)
{
	uint8_t random[8];
	char slot[2 * sizeof random + 1];
	if (!is_worth_leaving(dir, name))
		return tree_remove(dir, name, err);
	randombytes_buf(random, sizeof random);
	sodium_bin2hex(slot, sizeof slot, random, sizeof random);
	auto_close int trash = open_trash(store);
	if (renameat(dir, name, trash, slot) < 0)
		return tree_remove(dir, name, err);
	int detached = detach_helper(&trash, 1);
	if (detached == 0)
		_exit(remove_all(trash, err) < 0);
	return detached < 0 ? tree_remove(trash, slot, err) : 0;
}

int trash_put(const struct run *run, int dir, const char *name, struct error *err)
{
	auto_close int store = run_open_store(run);
	return trash_put_in(store, dir, name, err);
}
