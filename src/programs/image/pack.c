#include "programs/image/pack.h"

#include <archive.h>
#include <archive_entry.h>
#include <limits.h>

#include "base/path.h"
#include "base/text.h"
#include "base/walk.h"

enum {
	CHUNK = 256 << 10
};

struct packer {
	const struct packing *packing;
	struct report *report;
	struct archive *tar;
	struct archive_entry_linkresolver *links;
	int root;
	dev_t device;
	char chunk[CHUNK];
};

static int fail_writing(const struct packer *packer, struct error *err)
{
	error_format(err, archive_errno(packer->tar) > 0 ? archive_errno(packer->tar) : 0,
		     "cannot write it to the image store");
	return -1;
}

static int write_content(struct packer *packer, const char *path, int64_t size, struct error *err)
{
	auto_close int file = open_beneath(packer->root, path, O_RDONLY | O_NONBLOCK);
	if (file < 0)
		return fail_errno(err, "cannot read it");
	while (size > 0) {
		ssize_t got = read(file, packer->chunk, size < CHUNK ? (size_t)size : CHUNK);
		if (got <= 0)
			return got ? fail_errno(err, "cannot read it")
				   : fail(err, "it shrank as it was read");
		if (archive_write_data(packer->tar, packer->chunk, (size_t)got) != got)
			return fail_writing(packer, err);
		size -= got;
		packer->report->done += (uint64_t)got;
		if (packer->packing->progress)
			progress_show(packer->packing->progress, packer->report->done);
	}
	return 0;
}

static void free_entry(struct archive_entry **entry)
{
	archive_entry_free(*entry);
}

static int write_entry(struct packer *packer, const char *path, const struct stat *st,
		       struct error *err)
{
	AUTO(free_entry) struct archive_entry *entry = must_have(archive_entry_new());
	struct archive_entry *spare = NULL;
	char target[PATH_MAX] = "";
	if (S_ISLNK(st->st_mode) && readlinkat(packer->root, path, target, sizeof target - 1) < 0)
		return fail_errno(err, "cannot read it");
	archive_entry_copy_stat(entry, st);
	archive_entry_copy_pathname(entry, path);
	archive_entry_copy_symlink(entry, *target ? target : NULL);
	archive_entry_set_uid(entry, st->st_uid == packer->packing->own_user ? 0 : st->st_uid);
	archive_entry_set_gid(entry, st->st_gid == packer->packing->own_group ? 0 : st->st_gid);
	if (S_ISREG(st->st_mode))
		archive_entry_linkify(packer->links, &entry, &spare);
	if (archive_write_header(packer->tar, entry) < ARCHIVE_WARN)
		return fail_writing(packer, err);
	return S_ISREG(st->st_mode) && !archive_entry_hardlink(entry)
		       ? write_content(packer, path, st->st_size, err)
		       : 0;
}

static int list_sorted(struct arena *arena, int root, const char *path, string_list *names)
{
	auto_close int fd = open_beneath(root, path, O_RDONLY | O_DIRECTORY);
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);
	if (!folder)
		return -1;
	take_fd(&fd);
	for (const struct dirent *item; (errno = 0, item = readdir(folder));)
		if (!text_equal(item->d_name, ".") && !text_equal(item->d_name, ".."))
			vec_push(arena, names, arena_strdup(arena, item->d_name));
	int cause = errno;
	closedir(folder);
	vec_sort(names, compare_strings);
	return (errno = cause) ? -1 : 0;
}

/* PATH_MAX bounds the depth. */
static int write_folder(struct packer *packer, const char *folder, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	string_list names = { 0 };
	if (list_sorted(&arena, packer->root, folder, &names) < 0)
		return fail_errno(err, "cannot list /%s", folder);
	vec_each(name, &names) {
		const char *path = *folder ? path_join(&arena, folder, *name) : *name;
		struct stat st;
		if (fstatat(packer->root, path, &st, AT_SYMLINK_NOFOLLOW) < 0)
			return fail_errno(err, "cannot examine /%.500s", path);
		if (!S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode) && !S_ISLNK(st.st_mode))
			continue;
		if (text_starts(*name, ".wh."))
			return fail(err, "/%.500s: in an image, that name would mean a deletion",
				    path);
		if (write_entry(packer, path, &st, err) < 0)
			return fail_within(err, "/%.500s", path);
		if (S_ISDIR(st.st_mode) && st.st_dev == packer->device &&
		    write_folder(packer, path, err) < 0)
			return -1;
	}
	return 0;
}

int pack(int root, int out, const struct packing *packing, struct report *report, struct error *err)
{
	struct stat st;
	if (fstat(root, &st) < 0)
		return fail_errno(err, "cannot open it");
	auto_free struct packer *packer = must_have(calloc(1, sizeof *packer));
	packer->packing = packing;
	packer->report = report;
	packer->root = root;
	packer->device = st.st_dev;
	packer->tar = must_have(archive_write_new());
	packer->links = must_have(archive_entry_linkresolver_new());
	/* GNU's format takes names as bytes, where pax would want them in UTF-8. */
	archive_write_set_format_gnutar(packer->tar);
	archive_write_set_bytes_per_block(packer->tar, CHUNK);
	archive_write_set_bytes_in_last_block(packer->tar, 1);
	archive_entry_linkresolver_set_strategy(packer->links, ARCHIVE_FORMAT_TAR_GNUTAR);
	int status = archive_write_open_fd(packer->tar, out) == ARCHIVE_OK
			     ? write_folder(packer, "", err)
			     : fail_writing(packer, err);
	if (status == 0 && archive_write_close(packer->tar) != ARCHIVE_OK)
		status = fail_writing(packer, err);
	archive_entry_linkresolver_free(packer->links);
	archive_write_free(packer->tar);
	return status;
}
