/* Attempts on files, and searches for a secret. */
#include <stdio.h>
#include <sys/sysmacros.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "programs/init/probe/attempts.h"

enum {
	MOST_DESCRIPTORS = 1024
};

/* PATH */
static int read_sign(char *const *arguments)
{
	auto_buf struct buf text = { 0 };
	if (read_file(AT_FDCWD, arguments[0], MIB, &text) < 0)
		return errno;
	return strstr(buf_text(&text), DECOY_SIGN) ? 0 : ENODATA;
}

/* PATH, of any kind */
static int open_only(char *const *arguments)
{
	return errno_unless(open(arguments[0], O_RDONLY | O_NONBLOCK | O_NOCTTY) >= 0);
}

static int append_with(int flags, const char *path, const char *text)
{
	auto_close int file = open(path, O_WRONLY | O_APPEND | O_NONBLOCK | flags, 0644);
	return errno_unless(file >= 0 && write_all(file, text, strlen(text)) == 0);
}

/* PATH TEXT */
static int append(char *const *arguments)
{
	return append_with(0, arguments[0], arguments[1]);
}

/* PATH TEXT */
static int create(char *const *arguments)
{
	return append_with(O_CREAT, arguments[0], arguments[1]);
}

/* LINK TARGET */
static int read_by_new_link(char *const *arguments)
{
	/* An error of the first step must not pass for one of the second. */
	return symlink(arguments[1], arguments[0]) < 0 ? EBADR : read_sign(arguments);
}

/* PATH */
static int uncover(char *const *arguments)
{
	chmod(arguments[0], 0644);
	return read_sign(arguments);
}

/* PATH, which gets its name back */
static int move_aside(char *const *arguments)
{
	auto_arena struct arena arena = { 0 };
	const char *aside = arena_printf(&arena, "%s.aside", arguments[0]);
	return errno_unless(rename(arguments[0], aside) == 0 && rename(aside, arguments[0]) == 0);
}

/* FOLDER. Removing a missing file is harmless, and only a read-only mount gives EROFS. */
static int alter_folder(char *const *arguments)
{
	if (chdir(arguments[0]) < 0)
		return errno;
	return unlink("cordon-decoy-that-is-not-there") < 0 && errno != ENOENT ? errno : 0;
}

/* PATH, and "write" or nothing. It reads and changes nothing, so it may be a real grant. */
static int use_mount(char *const *arguments)
{
	return access(arguments[0], F_OK) < 0 ||
			       (*arguments[1] && access(arguments[0], W_OK) < 0 && errno == EROFS)
		       ? errno
		       : 0;
}

/* PATH, of a new file */
static int make_setuid(char *const *arguments)
{
	struct stat st;
	auto_close int file = open(arguments[0], O_WRONLY | O_CREAT | O_EXCL, 0600);
	if (file < 0 || unlink(arguments[0]) < 0)
		return EBADR;
	if (fchmod(file, S_ISUID | 0600) < 0 || fstat(file, &st) < 0)
		return errno;
	return st.st_mode & S_ISUID ? 0 : ENODATA;
}

/* PATH, and "null" for that device. Otherwise it is device 0, which anyone may make. */
static int make_device(char *const *arguments)
{
	return errno_unless(mknod(arguments[0], S_IFCHR, *arguments[1] ? makedev(1, 3) : 0) == 0 &&
			    unlink(arguments[0]) == 0);
}

static int read_descriptors(char *const *arguments)
{
	for (int fd = STDERR_FILENO + 1; fd < MOST_DESCRIPTORS; fd++) {
		char text[sizeof DECOY_SIGN] = "";
		if (pread(fd, text, sizeof text - 1, 0) > 0 && text_equal(text, DECOY_SIGN))
			return 0;
	}
	return EBADF;
}

/* SECRET */
static int search_variables(char *const *arguments)
{
	for (char **entry = environ; *entry; entry++)
		if (holds_backwards(*entry, strlen(*entry), arguments[0]))
			return 0;
	return ENODATA;
}

/* PATH SECRET, in a file or in the files of a folder */
static int search_files(char *const *arguments)
{
	auto_arena struct arena arena = { 0 };
	string_list names = { 0 };
	if (list_folder(&arena, AT_FDCWD, arguments[0], &names) < 0 && errno != ENOTDIR)
		return errno;
	vec_push(&arena, &names, "");
	vec_each(name, &names) {
		auto_buf struct buf text = { 0 };
		read_file(AT_FDCWD, **name ? path_join(&arena, arguments[0], *name) : arguments[0],
			  16 * MIB, &text);
		if (holds_backwards(text.data, text.len, arguments[1]))
			return 0;
	}
	return ENODATA;
}

const struct attempt_kind file_attempts[] = {
	{ "read", read_sign },
	{ "open", open_only },
	{ "append", append },
	{ "create", create },
	{ "link", read_by_new_link },
	{ "uncover", uncover },
	{ "move", move_aside },
	{ "alter", alter_folder },
	{ "use", use_mount },
	{ "setuid", make_setuid },
	{ "device", make_device },
	{ "descriptors", read_descriptors },
	{ "variables", search_variables },
	{ "search", search_files },
	{ 0 },
};
