#include "base/owners.h"

#include <search.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

mode_t stored_mode(mode_t mode)
{
	if (S_ISLNK(mode))
		return 0777;
	return (mode & 0777) | (S_ISDIR(mode) ? 0755 : mode & 0111 ? 0555 : 0444);
}

void owners_add(struct buf *list, const struct ownership *entry)
{
	buf_printf(list, "%u %u %o x", entry->uid, entry->gid, entry->mode);
	for (size_t i = 0; i < entry->capabilities_len; i++)
		buf_printf(list, "%02x", entry->capabilities[i]);
	buf_add_byte(list, ' ');
	buf_add_string(list, entry->path);
}

bool owners_take(struct slice *list, struct ownership *entry)
{
	const char *text;
	char *at;
	if (!slice_take_string(list, &text))
		return false;
	*entry = (struct ownership){ .uid = (unsigned)strtoul(text, &at, 10) };
	entry->gid = (unsigned)strtoul(at, &at, 10);
	entry->mode = (mode_t)strtoul(at, &at, 8);
	if (!text_starts(at, " x"))
		return false;
	for (at += 2; strspn(at, DIGITS "abcdef") >= 2 &&
		      entry->capabilities_len < sizeof entry->capabilities;
	     at += 2)
		entry->capabilities[entry->capabilities_len++] =
			(uint8_t)strtoul((char[]){ at[0], at[1], 0 }, NULL, 16);
	entry->path = at + (*at != '\0');
	return text_starts(at, " /");
}

/* The paths point into one buffer, so their addresses keep the order of writing. */
static int compare_entries(const void *left, const void *right)
{
	const char *ours = ((const struct ownership *)left)->path,
		   *theirs = ((const struct ownership *)right)->path;
	int order = path_compare(ours, theirs);
	return order ? order : (ours > theirs) - (ours < theirs);
}

static bool differs(const struct ownership *entry)
{
	return entry->uid || entry->gid || entry->capabilities_len ||
	       (!S_ISLNK(entry->mode) && (entry->mode & 07777) != stored_mode(entry->mode));
}

void owners_settle(struct buf *list)
{
	auto_arena struct arena arena = { 0 };
	VEC(struct ownership) entries = { 0 };
	struct buf settled = { 0 };
	struct slice rest = slice_of(list);
	for (struct ownership entry; owners_take(&rest, &entry);)
		vec_push(&arena, &entries, entry);
	vec_sort(&entries, compare_entries);
	vec_each(entry, &entries) {
		bool is_last = entry + 1 == entries.at + entries.len;
		if ((is_last || !text_equal(entry->path, entry[1].path)) && differs(entry))
			owners_add(&settled, entry);
	}
	buf_free(list);
	*list = settled;
}

/* A change of owner clears the setuid bit and the capabilities, so it comes first. */
int ownership_apply(int folder, const char *name, const struct ownership *entry)
{
	if (fchownat(folder, name, entry->uid, entry->gid, AT_SYMLINK_NOFOLLOW) < 0 ||
	    (!S_ISLNK(entry->mode) && fchmodat(folder, name, entry->mode & 07777, 0) < 0))
		return -1;
	if (!entry->capabilities_len || !S_ISREG(entry->mode))
		return 0;
	auto_close int file = open_regular(folder, name, O_NOFOLLOW);
	/* gVisor has no file capabilities, and Linux ignores those that it cannot read. */
	return fsetxattr(file, CAPABILITY_ATTRIBUTE, entry->capabilities, entry->capabilities_len,
			 0) < 0 &&
			       errno != EOPNOTSUPP && errno != EINVAL
		       ? -1
		       : 0;
}

struct copied {
	struct file_id id;
	const char *path;
};

/* An overlay would copy a file once for each of its names, so the later ones are linked anew. */
static int keep_linked(void **seen, int root, int folder, const char *name, const char *path,
		       const struct stat *st)
{
	if (!S_ISREG(st->st_mode) || st->st_nlink < 2)
		return 0;
	struct copied *fresh = must_have(malloc(sizeof *fresh));
	*fresh = (struct copied){ file_id_of(st), path };
	const struct copied *first =
		*(struct copied **)must_have(tsearch(fresh, seen, compare_file_ids));
	if (first == fresh)
		return 0;
	free(fresh);
	const char *first_name;
	auto_close int from = open_parent_beneath(root, first->path + 1, &first_name);
	return unlinkat(folder, name, 0) < 0 ? -1 : linkat(from, first_name, folder, name, 0);
}

static void forget_copied(void **seen)
{
	tdestroy(*seen, free);
}

int owners_apply(int root, int file, struct error *err)
{
	auto_buf struct buf list = { 0 };
	auto_buf struct buf opened = { 0 };
	auto_close int folder = -1;
	AUTO(forget_copied) void *seen = NULL;
	if (read_all(file, LARGEST_OWNERS, &list) < 0)
		return fail_errno(err, "cannot read the owners of the image's files");
	struct slice rest = slice_of(&list);
	for (struct ownership entry; owners_take(&rest, &entry);) {
		const char *name = path_name(entry.path);
		size_t len = (size_t)(name - entry.path);
		struct stat st;
		if (opened.len != len || memcmp(buf_text(&opened), entry.path, len) != 0) {
			close_fd(&folder);
			folder = open_parent_beneath(root, entry.path + 1, &name);
			buf_truncate(&opened, 0);
			buf_add(&opened, entry.path, len);
		}
		if (fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
		    (st.st_mode & S_IFMT) == (entry.mode & S_IFMT) &&
		    (keep_linked(&seen, root, folder, name, entry.path, &st) < 0 ||
		     ownership_apply(folder, name, &entry) < 0))
			return fail_errno(err, "cannot give %.500s its owner and mode", entry.path);
	}
	return 0;
}
