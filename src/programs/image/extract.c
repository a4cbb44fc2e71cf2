#include "programs/image/extract.h"

#include <archive_entry.h>
#include <limits.h>
#include <sodium.h>
#include <sys/syscall.h>
#include <time.h>

#include "base/owners.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/walk.h"

#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"
enum {
	LEAST_COST = 4096,
	OWNERS_CHUNK = 64 << 10,
	FIRST_MARKS = 1024,
	LONGEST_HEADER = 4 << 20,
	FREE_SECONDS = 10,
	ENTRIES_PER_SECOND = 500
};

struct extractor {
	struct archive *tar;
	const struct extraction *how;
	struct report *report;
	/* The folder that the last entry went into. Its time is put back when it is left. */
	struct buf folder_path;
	int folder;
	struct stat folder_st;
	char real_folder[PATH_MAX]; /* without links */
	struct buf owners;          /* not yet written */
	/* The names that this layer has written, which its own whiteouts leave alone. */
	uint64_t *marks;
	size_t mark_count, mark_room;
	uint8_t key[crypto_shorthash_KEYBYTES];
};

static uint64_t *place_of_mark(uint64_t *marks, size_t room, uint64_t mark)
{
	size_t at = mark % room;
	while (marks[at] && marks[at] != mark)
		at = (at + 1) % room;
	return &marks[at];
}

static uint64_t mark_of(const struct extractor *extractor, ino_t folder, const char *name)
{
	auto_buf struct buf text = { 0 };
	uint64_t mark;
	buf_add(&text, &folder, sizeof folder);
	buf_add_text(&text, name);
	crypto_shorthash((uint8_t *)&mark, slice_of(&text).ptr, text.len, extractor->key);
	return mark | !mark;
}

static bool is_marked(const struct extractor *extractor, ino_t folder, const char *name)
{
	return extractor->mark_room && *place_of_mark(extractor->marks, extractor->mark_room,
						      mark_of(extractor, folder, name));
}

static void add_mark(struct extractor *extractor, ino_t folder, const char *name)
{
	if (!extractor->how->has_lower)
		return;
	if (4 * extractor->mark_count >= 3 * extractor->mark_room) {
		size_t room = 2 * extractor->mark_room + FIRST_MARKS;
		uint64_t *marks = must_have(calloc(room, sizeof *marks));
		for (size_t i = 0; i < extractor->mark_room; i++)
			if (extractor->marks[i])
				*place_of_mark(marks, room, extractor->marks[i]) =
					extractor->marks[i];
		free(extractor->marks);
		extractor->marks = marks;
		extractor->mark_room = room;
	}
	uint64_t mark = mark_of(extractor, folder, name);
	uint64_t *place = place_of_mark(extractor->marks, extractor->mark_room, mark);
	extractor->mark_count += !*place;
	*place = mark;
}

/* Chains of links and repeated whiteouts can make a few bytes cost hours of processor time. */
static int check_pace(const struct extractor *extractor, struct error *err)
{
	const struct report *report = extractor->report;
	uint64_t entries = report->entries + extractor->how->entries_before;
	struct timespec used;
	if (clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) == 0 &&
	    (uint64_t)used.tv_sec >
		    FREE_SECONDS + entries / ENTRIES_PER_SECOND + report->done / MIB)
		return fail(err, "it takes far longer to unpack than a real layer of its size");
	return 0;
}

static int charge(struct extractor *extractor, uint64_t bytes, struct error *err)
{
	struct report *report = extractor->report;
	if (++report->entries + extractor->how->entries_before > MOST_ENTRIES)
		return fail(err, "an image may have at most %d files", MOST_ENTRIES);
	bytes = MAX(bytes, LEAST_COST);
	if (bytes > extractor->how->allowance - report->bytes) {
		error_format(err, 0, TOO_BIG);
		report->is_too_big = true;
		return -1;
	}
	report->bytes += bytes;
	return check_pace(extractor, err);
}

static void leave_folder(struct extractor *extractor)
{
	const struct timespec times[] = { { 0, UTIME_OMIT }, extractor->folder_st.st_mtim };
	if (extractor->folder >= 0)
		futimens(extractor->folder, times);
	close_fd(&extractor->folder);
}

/* A place too deep to be named keeps the stored owner. */
static void find_real_path(int folder, char path[PATH_MAX])
{
	if (fchdir(folder) < 0 || syscall(SYS_getcwd, path, PATH_MAX) < 0)
		path[0] = '\0';
	(void)!chdir("/");
}

static int list_owner(struct extractor *extractor, const char *folder, const char *name,
		      struct ownership ownership, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct buf *list = &extractor->owners;
	if (!extractor->how->lists_owners || !*folder)
		return 0;
	ownership.path = arena_printf(&arena, "%s/%s", folder[1] ? folder : "", name);
	owners_add(list, &ownership);
	if (list->len < OWNERS_CHUNK)
		return 0;
	int status = write_all(STDOUT_FILENO, list->data, list->len);
	buf_truncate(list, 0);
	return status < 0 ? fail_errno(err, "cannot note its owner") : 0;
}

/* An earlier layer may have had another owner for a folder of that name. */
static int make_parent(struct extractor *extractor, int dir, const char *name, struct error *err)
{
	char real[PATH_MAX];
	mkdirat(dir, name, 0755);
	find_real_path(dir, real);
	return charge(extractor, 0, err) < 0
		       ? -1
		       : list_owner(extractor, real, name,
				    (struct ownership){ .mode = S_IFDIR | 0755 }, err);
}

/* Links are followed, as they will be in the running image. */
static int enter_folder(struct extractor *extractor, const char *path, bool makes,
			struct error *err)
{
	const int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
	if (extractor->folder >= 0 && text_equal(buf_text(&extractor->folder_path), path))
		return 0;
	leave_folder(extractor);
	auto_free char *copy = must_have(strdup(path));
	auto_close int dir = openat(AT_FDCWD, "/", flags);
	for (char *rest = copy, *name; dir >= 0 && *path && (name = strsep(&rest, "/"));) {
		struct stat st;
		if (extractor->how->has_lower && fstat(dir, &st) == 0)
			add_mark(extractor, st.st_ino, name);
		int next = openat(dir, name, flags);
		if (next < 0 && errno == ENOENT && makes) {
			if (make_parent(extractor, dir, name, err) < 0)
				return -1;
			next = openat(dir, name, flags);
		}
		close_fd(&dir);
		dir = next;
	}
	if (dir < 0 || fstat(dir, &extractor->folder_st) < 0)
		return fail_errno(err, "cannot enter its folder");
	buf_truncate(&extractor->folder_path, 0);
	buf_add_text(&extractor->folder_path, path);
	find_real_path(dir, extractor->real_folder);
	extractor->folder = take_fd(&dir);
	return 0;
}

static int hide_visited(void *user, struct walk_entry *entry, struct error *err)
{
	if (is_marked(user, entry->folder->st.st_ino, entry->name))
		return WALK_ON;
	return tree_remove(entry->folder->fd, entry->name, err) < 0 ? WALK_FAIL : WALK_SKIP;
}

/* Removes what lower layers have at the name, or with NULL, in the whole folder. */
static int hide_lower(struct extractor *extractor, const char *name, struct error *err)
{
	if (name && (!*name || text_equal(name, ".") || text_equal(name, "..")))
		return fail(err, "it is a whiteout of no file");
	if (name && !is_marked(extractor, extractor->folder_st.st_ino, name))
		return tree_remove(extractor->folder, name, err);
	auto_close int dir =
		open_beneath(extractor->folder, name ? name : "", O_PATH | O_DIRECTORY);
	return dir < 0 ? 0
		       : walk_tree(dir, &(struct walker){ extractor, .visit = hide_visited }, err);
}

/* Without "." and doubled or leading slashes. ".." could only be meant to climb out. */
static const char *plain_path(struct arena *arena, const char *text, struct error *err)
{
	if (!text || strlen(text) >= PATH_MAX)
		return fail_null(err, "a path must have fewer than %d bytes", PATH_MAX);
	if (strstr(arena_printf(arena, "/%s/", text), "/../"))
		return fail_null(err, "%s climbs out of its folder with '..'", text);
	return path_clean(arena, "/", text) + 1;
}

/* An id that no sandbox has becomes root, and the file then runs as nobody else. */
static struct ownership ownership_of(struct archive_entry *entry, mode_t type)
{
	int64_t uid = archive_entry_uid(entry), gid = archive_entry_gid(entry);
	bool is_mapped =
		uid >= 0 && uid <= SUBORDINATE_COUNT && gid >= 0 && gid <= SUBORDINATE_COUNT;
	struct ownership ownership = { is_mapped ? (unsigned)uid : 0, is_mapped ? (unsigned)gid : 0,
				       type | (archive_entry_perm(entry) &
					       (is_mapped ? 07777 : 01777)) };
	const char *name;
	const void *value;
	size_t len;
	archive_entry_xattr_reset(entry);
	while (archive_entry_xattr_next(entry, &name, &value, &len) == ARCHIVE_OK)
		if (text_equal(name, CAPABILITY_ATTRIBUTE) && len <= sizeof ownership.capabilities)
			memcpy(ownership.capabilities, value, ownership.capabilities_len = len);
	return ownership;
}

static int dress(const struct extractor *extractor, const char *name, struct archive_entry *entry,
		 const struct ownership *ownership)
{
	const struct timespec time = { archive_entry_mtime(entry),
				       archive_entry_mtime_nsec(entry) };
	if (extractor->how->keeps_owners
		    ? ownership_apply(extractor->folder, name, ownership) < 0
		    : S_ISDIR(ownership->mode) && fchmodat(extractor->folder, name,
							   stored_mode(ownership->mode), 0) < 0)
		return -1;
	return utimensat(extractor->folder, name, (struct timespec[]){ time, time },
			 AT_SYMLINK_NOFOLLOW);
}

static int fill(const struct extractor *extractor, int file, int64_t size, struct error *err)
{
	const void *block;
	size_t len;
	int64_t at = 0, end = 0;
	for (int status; (status = archive_read_data_block(extractor->tar, &block, &len, &at)) !=
			 ARCHIVE_EOF;) {
		if (status != ARCHIVE_OK || at < 0 || at > size || (int64_t)len > size - at)
			return fail(err, "its content is damaged or cut short");
		if ((at != end && lseek(file, at, SEEK_SET) < 0) || write_all(file, block, len) < 0)
			return fail_errno(err, "cannot write it");
		end = at + (int64_t)len;
	}
	return end < size && ftruncate(file, size) < 0 ? fail_errno(err, "cannot write it") : 0;
}

/* Returns a descriptor for a regular file, and 0 for the other kinds. */
static int create(const struct extractor *extractor, const char *name, struct archive_entry *entry,
		  const char *linked)
{
	mode_t type = archive_entry_filetype(entry);
	if (linked)
		return linkat(AT_FDCWD, linked, extractor->folder, name, 0);
	if (type == AE_IFDIR)
		return mkdirat(extractor->folder, name, 0755);
	if (type == AE_IFLNK)
		return symlinkat(archive_entry_symlink(entry) ? archive_entry_symlink(entry) : "",
				 extractor->folder, name);
	/* A device, socket or FIFO would be a way to the host, and is left out. */
	if (type != AE_IFREG) {
		errno = EEXIST;
		return -1;
	}
	return openat(extractor->folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
		      stored_mode(archive_entry_mode(entry)));
}

static bool is_folder_at(const struct extractor *extractor, const char *name)
{
	struct stat st;
	return fstatat(extractor->folder, name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	       S_ISDIR(st.st_mode);
}

static int place(struct extractor *extractor, const char *name, struct archive_entry *entry,
		 const char *linked, struct error *err)
{
	mode_t type = linked ? 0 : archive_entry_filetype(entry);
	bool is_left_out = !linked && type != AE_IFDIR && type != AE_IFLNK && type != AE_IFREG;
	int made = create(extractor, name, entry, linked);
	if (made < 0 && errno == EEXIST) {
		bool stays = type == AE_IFDIR && is_folder_at(extractor, name);
		if (!stays && tree_remove(extractor->folder, name, err) < 0)
			return -1;
		made = stays || is_left_out ? 0 : create(extractor, name, entry, linked);
	}
	if (made < 0)
		return linked ? fail_errno(err, "cannot link it to %s", linked)
			      : fail_errno(err, "cannot make it");
	auto_close int file = type == AE_IFREG ? made : -1;
	if (file >= 0 && fill(extractor, file, archive_entry_size(entry), err) < 0)
		return -1;
	add_mark(extractor, extractor->folder_st.st_ino, name);
	struct ownership ownership = ownership_of(entry, linked ? S_IFREG : type);
	if (is_left_out)
		return 0;
	if (!linked && dress(extractor, name, entry, &ownership) < 0)
		return fail_errno(err, "cannot set its owner, mode or time");
	return list_owner(extractor, extractor->real_folder, name, ownership, err);
}

/* The overlay copies a lower layer's file before it links to it. */
static uint64_t cost_of_link(const struct extractor *extractor, struct arena *arena,
			     const char *linked)
{
	struct stat folder, st;
	return extractor->how->has_lower && lstat(linked, &st) == 0 &&
			       stat(arena_printf(arena, "/%s", path_parent(arena, linked)),
				    &folder) == 0 &&
			       !is_marked(extractor, folder.st_ino, path_name(linked))
		       ? (uint64_t)st.st_size
		       : 0;
}

static int apply(struct extractor *extractor, struct arena *arena, const char *path,
		 struct archive_entry *entry, struct error *err)
{
	const char *name = path_name(path), *linked = archive_entry_hardlink(entry);
	bool is_deletion = text_starts(name, WHITEOUT);
	int64_t size = archive_entry_size(entry);
	if ((linked && !(linked = plain_path(arena, linked, err))) ||
	    charge(extractor,
		   (uint64_t)MAX(size, 0) + (linked ? cost_of_link(extractor, arena, linked) : 0),
		   err) < 0)
		return -1;
	if (!*path)
		return archive_entry_filetype(entry) == AE_IFDIR ? 0
								 : fail(err, "it is not a folder");
	if ((is_deletion && !extractor->how->has_lower) || (linked && text_equal(linked, path)))
		return 0;
	if (enter_folder(extractor, path_parent(arena, path), !is_deletion, err) < 0)
		return is_deletion && (err->code == ENOENT || err->code == ENOTDIR) ? 0 : -1;
	if (!is_deletion)
		return place(extractor, name, entry, linked, err);
	return hide_lower(extractor, text_equal(name, OPAQUE) ? NULL : name + strlen(WHITEOUT),
			  err);
}

static bool could_hold_images(const char *path)
{
	static const char *const tops[] = { "blobs",         "index.json",   "oci-layout",
					    "manifest.json", "repositories", "ingest" };
	array_each(top, tops)
		if (path_within(*top, path))
			return true;
	/* macOS adds such a file beside each. */
	return !*path || text_starts(path, "._") ||
	       strspn(path + (text_starts(path, DIGEST_PREFIX) ? strlen(DIGEST_PREFIX) : 0),
		      DIGITS "abcdef") == DIGEST_HEX_LEN;
}

/* libarchive holds a sparse file's whole map in memory, at many times its size. */
static int read_header(struct extractor *extractor, struct archive_entry **entry)
{
	/* What the last entry left unread is no part of the header. */
	if (*entry && archive_read_data_skip(extractor->tar) != ARCHIVE_OK)
		return ARCHIVE_FATAL;
	extractor->report->header_ends_by = extractor->report->done + LONGEST_HEADER;
	int status = archive_read_next_header(extractor->tar, entry);
	extractor->report->header_ends_by = 0;
	return status;
}

static int extract_all(struct extractor *extractor, struct error *err)
{
	struct archive_entry *entry = NULL;
	for (int status; (status = read_header(extractor, &entry)) != ARCHIVE_EOF;) {
		auto_arena struct arena arena = { 0 };
		/* A warning is a name that is not ASCII, which then stays as its bytes. */
		if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
			return fail(err, "it is not a whole tar archive: %s",
				    archive_error_string(extractor->tar)
					    ? archive_error_string(extractor->tar)
					    : "it is cut short");
		const char *path = plain_path(&arena, archive_entry_pathname(entry), err);
		if (!path)
			return -1;
		if (extractor->how->expects_images && !could_hold_images(path))
			return 0;
		if (apply(extractor, &arena, path, entry, err) < 0)
			return extractor->report->is_too_big ? -1
							     : fail_within(err, "/%.500s", path);
	}
	extractor->report->is_whole = true;
	return 0;
}

int extract(struct archive *tar, const struct extraction *how, struct report *report,
	    struct error *err)
{
	struct extractor extractor = { tar, how, report, .folder = -1 };
	crypto_shorthash_keygen(extractor.key);
	int status = extract_all(&extractor, err);
	if (status == 0 &&
	    write_all(STDOUT_FILENO, extractor.owners.data, extractor.owners.len) < 0)
		status = fail_errno(err, "cannot note the owners");
	leave_folder(&extractor);
	buf_free(&extractor.owners);
	buf_free(&extractor.folder_path);
	free(extractor.marks);
	return status;
}
