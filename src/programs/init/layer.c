/* cordon-init takes no library, so this writes the little of GNU's format that a layer needs. */
#include "programs/init/layer.h"

#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "base/owners.h"
#include "base/path.h"
#include "base/text.h"
#include "base/trees.h"
#include "base/walk.h"

#define WHITEOUT ".wh."
enum {
	BLOCK = 512,
	CHUNK = 256 << 10
};

struct header {
	char name[100], mode[8], uid[8], gid[8], size[12], time[12], sum[8], type, target[100];
	char magic[8], rest[247];
};
_Static_assert(sizeof(struct header) == BLOCK, "a header is one block");

struct linked {
	struct file_id id;
	const char *path;
};

struct writer {
	struct arena arena;
	const string_list *left_out, *secrets;
	int out;
	struct buf pending;
	struct buf window; /* the end of what was searched, in which a secret may have begun */
	void *links;
};

static int search(struct writer *writer, const char *bytes, size_t len, struct error *err)
{
	struct buf *window = &writer->window;
	size_t longest = 0;
	if (!writer->secrets->len)
		return 0;
	buf_add(window, bytes, len);
	vec_each(secret, writer->secrets) {
		const char *value = strchr(*secret, '=') + 1;
		longest = MAX(longest, strlen(value));
		if (memmem(window->data, window->len, value, strlen(value)))
			return fail(err,
				    "it holds the value of %.*s, and an image may hold no secret; "
				    "remove it in a later step",
				    (int)(value - 1 - *secret), *secret);
	}
	if (window->len > longest)
		buf_drop_front(window, window->len - longest);
	return 0;
}

static int flush(struct writer *writer, size_t least, struct error *err)
{
	struct buf *pending = &writer->pending;
	if (pending->len < least)
		return 0;
	int status = write_all(writer->out, pending->data, pending->len);
	buf_truncate(pending, 0);
	return status < 0 ? fail_errno(err, "cannot send it") : 0;
}

static void pad(struct writer *writer, uint64_t size)
{
	static const char zeros[BLOCK];
	buf_add(&writer->pending, zeros, -size % BLOCK);
}

/* What octal digits cannot hold is written in base 256. */
static void put_number(char *field, size_t len, uint64_t value)
{
	bool is_large = value >> 3 * (len - 1);
	for (size_t i = len - !is_large; i-- > 0; value >>= is_large ? 8 : 3)
		field[i] = (char)(is_large ? value & 0xff : '0' + (value & 7));
	field[0] = (char)(field[0] | (is_large ? 0x80 : 0));
}

static void add_block(struct writer *writer, char type, const char *path, const char *target,
		      const struct stat *st, uint64_t size)
{
	struct header header = { .type = type, .magic = "ustar  " };
	uint64_t sum = 0;
	memcpy(header.name, path, strnlen(path, sizeof header.name));
	memcpy(header.target, target, strnlen(target, sizeof header.target));
	put_number(header.mode, sizeof header.mode, st->st_mode & 07777);
	put_number(header.uid, sizeof header.uid, st->st_uid);
	put_number(header.gid, sizeof header.gid, st->st_gid);
	put_number(header.size, sizeof header.size, size);
	put_number(header.time, sizeof header.time, (uint64_t)MAX(st->st_mtime, 0));
	memset(header.sum, ' ', sizeof header.sum);
	for (size_t i = 0; i < sizeof header; i++)
		sum += ((const uint8_t *)&header)[i];
	header.sum[sizeof header.sum - 2] = '\0';
	put_number(header.sum, sizeof header.sum - 1, sum);
	buf_add(&writer->pending, &header, sizeof header);
}

/* An entry that says something about the next one. */
static void add_extension(struct writer *writer, char type, const char *bytes, size_t len)
{
	add_block(writer, type, "././@LongLink", "", &(struct stat){ 0 }, len);
	buf_add(&writer->pending, bytes, len);
	pad(writer, len);
}

static void add_header(struct writer *writer, char type, const char *path, const char *target,
		       const struct stat *st)
{
	if (strlen(target) >= sizeof((struct header *)0)->target)
		add_extension(writer, 'K', target, strlen(target) + 1);
	if (strlen(path) >= sizeof((struct header *)0)->name)
		add_extension(writer, 'L', path, strlen(path) + 1);
	add_block(writer, type, path, target, st, type == '0' ? (uint64_t)st->st_size : 0);
}

static void add_whiteout(struct writer *writer, const char *folder, size_t len, const char *name)
{
	auto_buf struct buf path = { 0 };
	buf_printf(&path, "%.*s%s" WHITEOUT "%s", (int)len, folder,
		   len && folder[len - 1] != '/' ? "/" : "", name);
	add_header(writer, '0', path.data, "", &(struct stat){ 0 });
}

static void add_capabilities(struct writer *writer, int file)
{
	static const char key[] = " SCHILY.xattr." CAPABILITY_ATTRIBUTE "=";
	auto_buf struct buf record = { 0 };
	char value[sizeof((struct ownership *)0)->capabilities];
	ssize_t len = fgetxattr(file, CAPABILITY_ATTRIBUTE, value, sizeof value);
	if (len <= 0)
		return;
	/* Its length has two digits, and counts them and the line's end. */
	buf_printf(&record, "%zu%s", 2 + strlen(key) + (size_t)len + 1, key);
	buf_add(&record, value, (size_t)len);
	buf_add_byte(&record, '\n');
	add_extension(writer, 'x', record.data, record.len);
}

/* The name under which the same file was written before, or NULL. */
static const char *earlier_name(struct writer *writer, const char *path, const struct stat *st)
{
	if (st->st_nlink < 2)
		return NULL;
	struct linked *fresh = arena_alloc(&writer->arena, sizeof *fresh);
	*fresh = (struct linked){ file_id_of(st), arena_strdup(&writer->arena, path) };
	struct linked **found = must_have(tsearch(fresh, &writer->links, compare_file_ids));
	return *found == fresh ? NULL : (*found)->path;
}

static int add_file(struct writer *writer, const struct walk_entry *entry, const struct stat *st,
		    struct error *err)
{
	const char *earlier = earlier_name(writer, entry->path, st);
	auto_close int file = open_regular(entry->folder->fd, entry->name, O_NOFOLLOW);
	if (file < 0)
		return fail_errno(err, "cannot read it");
	add_capabilities(writer, file);
	add_header(writer, earlier ? '1' : '0', entry->path, earlier ? earlier : "", st);
	if (earlier)
		return 0;
	for (off_t left = st->st_size; left > 0;) {
		char *chunk = buf_reserve(&writer->pending, CHUNK);
		ssize_t got = read(file, chunk, (size_t)MIN(left, CHUNK));
		if (got <= 0)
			return got ? fail_errno(err, "cannot read it")
				   : fail(err, "it shrank as it was read");
		buf_commit(&writer->pending, (size_t)got);
		left -= got;
		if (search(writer, chunk, (size_t)got, err) < 0 || flush(writer, CHUNK, err) < 0)
			return -1;
	}
	pad(writer, (uint64_t)st->st_size);
	return 0;
}

static void add_folder(struct writer *writer, const struct walk_entry *entry, const struct stat *st)
{
	auto_close int folder =
		openat(entry->folder->fd, entry->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	add_header(writer, '5', entry->path, "", st);
	/* The second is gVisor's. */
	if (is_opaque(folder, OPAQUE_ATTRIBUTE) || is_opaque(folder, "trusted.overlay.opaque"))
		add_whiteout(writer, entry->path, strlen(entry->path), WHITEOUT ".opq");
}

/* A socket, FIFO or device is in no image, but may have replaced a file that is. */
static int add_entry(struct writer *writer, const struct walk_entry *entry, struct error *err)
{
	char target[PATH_MAX] = "";
	struct stat st;
	if (fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
	    (S_ISLNK(st.st_mode) &&
	     readlinkat(entry->folder->fd, entry->name, target, sizeof target - 1) < 0))
		return fail_errno(err, "cannot read it");
	if (text_starts(entry->name, WHITEOUT))
		return fail(err, "in an image, that name would mean a deletion");
	if (search(writer, entry->path, strlen(entry->path) + 1, err) < 0 ||
	    search(writer, target, strlen(target) + 1, err) < 0)
		return -1;
	if (S_ISREG(st.st_mode))
		return add_file(writer, entry, &st, err);
	if (S_ISDIR(st.st_mode))
		add_folder(writer, entry, &st);
	else if (S_ISLNK(st.st_mode))
		add_header(writer, '2', entry->path, target, &st);
	else
		add_whiteout(writer, entry->path, strlen(entry->path) - strlen(entry->name),
			     entry->name);
	return 0;
}

static bool is_left_out(const char *pattern, const char *path)
{
	return text_ends(pattern, "/") ? pattern[1] && text_starts(path, pattern + 1)
				       : text_equal(path, pattern + 1);
}

static int visit(void *user, struct walk_entry *entry, struct error *err)
{
	struct writer *writer = user;
	if (vec_any(pattern, writer->left_out, is_left_out(*pattern, entry->path)))
		return WALK_SKIP;
	return add_entry(writer, entry, err) < 0 || flush(writer, CHUNK, err) < 0
		       ? fail_within(err, "/%.500s", entry->path)
		       : WALK_ON;
}

static void keep_node(void *node)
{
}

int layer_write(int upper, const string_list *left_out, const string_list *secrets, int out,
		struct error *err)
{
	static const char end[2 * BLOCK];
	struct writer writer = { .left_out = left_out, .secrets = secrets, .out = out };
	int status =
		walk_tree(upper, &(struct walker){ &writer, .sorted = true, .visit = visit }, err);
	buf_add(&writer.pending, end, sizeof end);
	status = status < 0 ? -1 : flush(&writer, 0, err);
	tdestroy(writer.links, keep_node);
	buf_free(&writer.pending);
	buf_free(&writer.window);
	arena_free(&writer.arena);
	return status;
}
