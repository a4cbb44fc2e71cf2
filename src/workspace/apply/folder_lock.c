#include "workspace/apply/folder_lock.h"

#include <sys/file.h>

#include "base/text.h"
#include "workspace/view/stage.h"

enum {
	SILENT_WAIT_MS = 1000,
	LONGEST_WAIT_MS = 10 * 60 * 1000
};

static int lock_one(struct folder_lock *lock, const char *path, int operation)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return -1;
	vec_push(&lock->arena, &lock->fds, fd);
	int status =
		flock_within(fd, operation, lock->timeout_ms ? lock->timeout_ms : SILENT_WAIT_MS);
	if (status == 0 || errno != EWOULDBLOCK || lock->timeout_ms)
		return status;
	say("waiting for another export, or whatever else has locked %s", path);
	return flock_within(fd, operation, LONGEST_WAIT_MS);
}

/*
 * Shared locks on the folders above exclude their writers. Going from the top cannot deadlock. No
 * export goes to a folder that cannot be listed, so that needs no lock.
 */
int folder_lock_take(struct folder_lock *lock, const char *path, struct error *err)
{
	for (const char *end = path; (end = strchr(end + 1, '/'));) {
		const char *above = arena_strndup(&lock->arena, path, (size_t)(end - path));
		if (lock_one(lock, above, LOCK_SH) < 0 &&
		    (errno == EWOULDBLOCK || is_shortage(errno)))
			return fail_errno(err, "cannot lock %s", above);
	}
	return lock_one(lock, path, LOCK_EX) < 0 && errno != EACCES
		       ? fail_errno(err, "cannot lock %s", path)
		       : 0;
}

void folder_lock_try(struct folder_lock *lock, const char *path, int timeout_ms)
{
	struct error ignored;
	lock->timeout_ms = timeout_ms;
	folder_lock_take(lock, path, &ignored);
}

void folder_lock_release(struct folder_lock *lock)
{
	vec_each(fd, &lock->fds)
		close_fd(fd);
	arena_free(&lock->arena);
}
