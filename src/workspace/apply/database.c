#include "workspace/apply/database.h"

#include <fcntl.h>
#include <signal.h>

#include "base/text.h"
#include "workspace/view/entry.h"

static const char *const suffixes[DATABASE_FILES - 1] = { "-wal", "-shm", "-journal" };

bool is_database_journal(const char *path)
{
	return array_any(suffix, suffixes, text_ends(path, *suffix));
}

void database_members(struct arena *arena, const char *path, const char *members[DATABASE_FILES])
{
	members[0] = is_database_journal(path)
			     ? arena_strndup(arena, path, (size_t)(strrchr(path, '-') - path))
			     : path;
	array_each(suffix, suffixes)
		members[1 + suffix - suffixes] = arena_printf(arena, "%s%s", members[0], *suffix);
}

static int open_file(int root, const char *path)
{
	struct stat st;
	auto_close int handle = entry_open(root, path, &st);
	return handle >= 0 && S_ISREG(st.st_mode)
		       ? open(fd_path(handle).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC)
		       : -1;
}

bool is_database(int root, const char *path)
{
	static const char header[] = "SQLite format 3";
	char start[sizeof header];
	auto_close int fd = open_file(root, path);
	return fd >= 0 && read(fd, start, sizeof start) == sizeof start &&
	       memcmp(start, header, sizeof header) == 0;
}

/* An idle connection holds no lock, but the kernel grants a lease only to a file's one user. */
bool database_is_open(int root, const char *path)
{
	struct flock lock = { .l_type = F_WRLCK };
	auto_close int fd = open_file(root, path);
	if (fd < 0)
		return false;
	if (fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK)
		return true;
	/* Whoever opens it meanwhile sends this signal, which is ignored. */
	return fcntl(fd, F_SETSIG, SIGURG) == 0 && fcntl(fd, F_SETLEASE, F_WRLCK) < 0 &&
	       errno == EAGAIN;
}

bool database_has_journal(int root, const char *path)
{
	auto_arena struct arena arena = { 0 };
	const char *members[DATABASE_FILES];
	database_members(&arena, path, members);
	return array_any(member, members, member > members && entry_mode(root, *member)) &&
	       is_database(root, members[0]);
}
