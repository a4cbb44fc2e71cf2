/* The stream may come from the sandbox, so nothing in it is trusted. */
#include <limits.h>
#include <stdio.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "wire/bundle.h"

#define TO_THE_END UINT64_MAX
enum {
	CHUNK = 65536
};

bool bundle_header_decode(struct slice bytes, struct bundle_header *header)
{
	if (!slice_take_u32(&bytes, &header->kind) || !slice_take_u32(&bytes, &header->mode) ||
	    !slice_take_u32(&bytes, &header->path_len) || !slice_take_u64(&bytes, &header->size))
		return false;
	uint64_t largest = header->kind == BUNDLE_FILE   ? INT64_MAX
			   : header->kind == BUNDLE_LINK ? PATH_MAX - 1
							 : 0;
	return header->kind >= BUNDLE_FILE && header->kind <= BUNDLE_END && header->mode <= 0777 &&
	       header->path_len <= BUNDLE_MAX_PATH && header->size <= largest;
}

bool bundle_path_is_plain(const char *path)
{
	for (;;) {
		size_t len = strcspn(path, "/");
		if (len <= 2 && strspn(path, ".") == len)
			return false;
		if (!path[len])
			return true;
		path += len + 1;
	}
}

/* After a name, which may be a link, ".." could lead anywhere. So it may only come first. */
bool bundle_link_stays_within(const char *path, const char *target)
{
	bool has_descended = false;
	if (target[0] == '/')
		return false;
	while (*target) {
		size_t len = strcspn(target, "/"), dots = strspn(target, ".");
		if (len == 2 && dots == 2) {
			if (has_descended || !(path = strchr(path, '/')))
				return false;
			path++;
		} else {
			has_descended |= len > 1 || dots != len;
		}
		target += len + (target[len] == '/');
	}
	return true;
}

static int read_exactly(int in, void *bytes, size_t len, struct error *err)
{
	for (char *at = bytes; len > 0;) {
		ssize_t got = read(in, at, len);
		if (got <= 0)
			return got ? fail_errno(err, "cannot receive the files")
				   : fail(err, "the copy was cut short");
		at += got;
		len -= (size_t)got;
	}
	return 0;
}

static int fill(int in, int file, uint64_t size, struct error *err)
{
	auto_free char *chunk = must_have(malloc(CHUNK));
	for (uint64_t left = size; left > 0;) {
		ssize_t got = read(in, chunk, left < CHUNK ? (size_t)left : CHUNK);
		if (got == 0)
			return size == TO_THE_END ? 0 : fail(err, "the copy was cut short");
		if (got < 0 || write_all(file, chunk, (size_t)got) < 0)
			return fail(err, "%s", strerror(errno));
		left -= (size_t)got;
	}
	return 0;
}

struct draft_name {
	char text[32];
};

static struct draft_name draft_name(void)
{
	struct draft_name name;
	snprintf(name.text, sizeof name.text, ".cordon-copy-%d", getpid());
	return name;
}

static int put_in_place(int dir, const char *name, struct error *err)
{
	if (renameat(dir, draft_name().text, dir, name) == 0)
		return 0;
	error_format(err, 0, "%s", errno == EBUSY ? "it is hidden or protected" : strerror(errno));
	unlinkat(dir, draft_name().text, 0);
	return -1;
}

/* A rename would remove a device such as /dev/null, where the caller meant to write to it. */
static int check_replaceable(int dir, const char *name, struct error *err)
{
	struct stat st;
	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0 || S_ISREG(st.st_mode) ||
	    S_ISLNK(st.st_mode))
		return 0;
	return fail(err, "it is a %s", S_ISDIR(st.st_mode) ? "folder" : "socket, FIFO or device");
}

/* Only root can give a file away, and others only to a group of their own. */
static int inherit(int file, const struct stat *old)
{
	if (fchown(file, geteuid() == 0 ? old->st_uid : (uid_t)-1, old->st_gid) < 0 &&
	    errno != EPERM && errno != EINVAL)
		return -1;
	return fchmod(file, old->st_mode & 0777);
}

/* The old file stays whole until the new one is, and keeps its mode and owner. */
static int receive_file(int in, int dir, const char *name, mode_t mode, uint64_t size,
			void (*await_assent)(void), struct error *err)
{
	struct stat old;
	if (check_replaceable(dir, name, err) < 0)
		return -1;
	bool replaces = fstatat(dir, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(old.st_mode);
	if (replaces && faccessat(dir, name, W_OK, 0) < 0)
		return fail(err, "it is read-only, hidden or protected");
	/* A file with no name leaves nothing behind when the copy is killed. */
	auto_close int file = openat(dir, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
	bool is_named = file < 0;
	if (is_named)
		file = openat(dir, draft_name().text, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC,
			      mode);
	if (file < 0 || (replaces && inherit(file, &old) < 0))
		return fail(err, "%s", strerror(errno));
	if (fill(in, file, size, err) < 0) {
		if (is_named)
			unlinkat(dir, draft_name().text, 0);
		return -1;
	}
	if (await_assent)
		await_assent();
	if (!is_named &&
	    linkat(AT_FDCWD, fd_path(file).text, dir, draft_name().text, AT_SYMLINK_FOLLOW) < 0)
		return fail(err, "%s", strerror(errno));
	return put_in_place(dir, name, err);
}

static int receive_folder(int dir, const char *name, mode_t mode, struct error *err)
{
	struct stat st;
	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0)
		return S_ISDIR(st.st_mode) ? 0 : fail(err, "it is there, and is not a folder");
	return mkdirat(dir, name, mode | S_IRWXU) < 0 ? fail(err, "%s", strerror(errno)) : 0;
}

struct unpacker {
	int in;
	const char *top;
	int above; /* the folder that holds the top, once the first entry has come */
	bool keeps_outward_links;
};

static int receive_link(const struct unpacker *unpacker, int dir, const char *name,
			const char *path, size_t len, struct error *err)
{
	char target[PATH_MAX] = "";
	if (read_exactly(unpacker->in, target, len, err) < 0)
		return -1;
	if (!*path || (!unpacker->keeps_outward_links && !bundle_link_stays_within(path, target))) {
		say("left out the link %s, which leads out of the copy, to %s", path, target);
		return 0;
	}
	if (check_replaceable(dir, name, err) < 0)
		return -1;
	if (symlinkat(target, dir, draft_name().text) < 0)
		return fail(err, "%s", strerror(errno));
	return put_in_place(dir, name, err);
}

static int open_above(const char *path, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	int dir = make_dirs_beneath(slash, path_parent(&arena, path + 1), 0777);
	return dir < 0 ? fail_errno(err, "cannot write %s", path) : dir;
}

static int receive_entry(struct unpacker *unpacker, const struct bundle_header *header,
			 struct error *err)
{
	auto_arena struct arena arena = { 0 };
	char *path = arena_alloc(&arena, header->path_len + 1);
	bool is_first = unpacker->above < 0;
	if (read_exactly(unpacker->in, path, header->path_len, err) < 0)
		return -1;
	if (strlen(path) != header->path_len || (is_first ? *path : !bundle_path_is_plain(path)))
		return fail(err, "the copy holds a path that is not plain");
	if (is_first && (unpacker->above = open_above(unpacker->top, err)) < 0)
		return -1;
	const char *name, *whole = path_join(&arena, path_name(unpacker->top), path);
	auto_close int dir = open_parent_beneath(unpacker->above, whole, &name);
	int status = dir < 0 ? fail(err, "%s", strerror(errno))
		     : header->kind == BUNDLE_FILE
			     ? receive_file(unpacker->in, dir, name, header->mode, header->size,
					    NULL, err)
		     : header->kind == BUNDLE_FOLDER
			     ? receive_folder(dir, name, header->mode, err)
			     : receive_link(unpacker, dir, name, path, (size_t)header->size, err);
	return status < 0
		       ? fail_within(err, "cannot write %s", path_join(&arena, unpacker->top, path))
		       : 0;
}

static int receive_all(struct unpacker *unpacker, struct error *err)
{
	for (int count = 0; count <= BUNDLE_MAX_ENTRIES; count++) {
		uint8_t bytes[BUNDLE_HEADER_LEN];
		struct bundle_header header;
		if (read_exactly(unpacker->in, bytes, sizeof bytes, err) < 0)
			return -1;
		if (!bundle_header_decode((struct slice){ bytes, sizeof bytes }, &header))
			return fail(err, "the copy is malformed");
		if (header.kind == BUNDLE_END)
			return 0;
		if (receive_entry(unpacker, &header, err) < 0)
			return -1;
	}
	return fail(err, "a copy holds at most %d files", BUNDLE_MAX_ENTRIES);
}

int bundle_unpack(int in, const char *path, const char *name, bool keeps_outward_links,
		  struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	auto_close int folder = open_beneath(slash, path + 1, O_PATH | O_DIRECTORY);
	bool goes_within = folder >= 0 && bundle_path_is_plain(name) && !strchr(name, '/');
	struct unpacker unpacker = { in, goes_within ? path_join(&arena, path, name) : path, -1,
				     keeps_outward_links };
	int status = receive_all(&unpacker, err);
	close_fd(&unpacker.above);
	return status;
}

int stream_to_file(int in, const char *path, void (*await_assent)(void), struct error *err)
{
	auto_close int dir = open_above(path, err);
	if (dir < 0)
		return -1;
	return receive_file(in, dir, path_name(path), 0666, TO_THE_END, await_assent, err) < 0
		       ? fail_within(err, "cannot write %s", path)
		       : 0;
}
