#include "programs/init/wake.h"

#include <fcntl.h>

#include "base/file.h"

/* A new file is only said to be written: to create it again, it would have to vanish first. */
void wake_watchers(const char *path, enum change_kind kind)
{
	const char *name;
	struct stat st;
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	auto_close int folder = open_parent_beneath(slash, path + 1, &name);
	if (kind == CHANGE_DELETED && create_file(folder, name, 0600, "", 0) == 0)
		unlinkat(folder, name, 0);
	if (kind == CHANGE_DELETED || fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return;
	auto_close int file =
		S_ISREG(st.st_mode)
			? openat(folder, name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
			: -1;
	utimensat(folder, name, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, st.st_mtim },
		  AT_SYMLINK_NOFOLLOW);
}
