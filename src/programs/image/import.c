/* `cordon image import`: tells what kind of source it is given. */
#include <linux/openat2.h>
#include <sys/syscall.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/walk.h"
#include "programs/image/commands.h"
#include "programs/image/oci.h"
#include "programs/image/pack.h"

static bool has(int dir, const char *name)
{
	return faccessat(dir, name, F_OK, 0) == 0;
}

/* Returns 1, or 0 if the folder holds no image, or -1. */
static int take_images(struct draft *draft, const struct oci_source *source, const char *tag,
		       struct error *err)
{
	if (has(source->dir, "oci-layout") ||
	    (has(source->dir, "index.json") && has(source->dir, "blobs")))
		return oci_take_layout(draft, source, tag, err) < 0 ? -1 : 1;
	if (has(source->dir, "manifest.json") && !has(source->dir, "bin") &&
	    !has(source->dir, "usr"))
		return docker_take_archive(draft, source, tag, err) < 0 ? -1 : 1;
	return tag ? fail(err, "it is a root file system, so --tag has nothing to choose; --label "
			       "names it")
		   : 0;
}

static int open_scratch_file(const struct draft *draft, struct error *err)
{
	int file =
		openat(draft->scratch, "source.tar", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	return file < 0 ? fail_errno(err, "cannot write to the image store") : file;
}

static int take_folder(struct draft *draft, int dir, const char *path, const char *tag,
		       struct error *err)
{
	int found = take_images(draft, &(struct oci_source){ dir }, tag, err);
	if (found)
		return found < 0 ? -1 : 0;
	const char *real = path_real(draft->arena, path);
	if (!real || path_within(real, draft->store->path))
		return fail(err, "it holds cordon's state folder");
	auto_close int tar = open_scratch_file(draft, err);
	AUTO(progress_end) struct progress progress = { "reading the folder" };
	struct packing packing = { .own_user = geteuid(),
				   .own_group = getegid(),
				   .progress = &progress };
	if (tar < 0 || pack(dir, tar, &packing, &(struct report){ 0 }, err) < 0)
		return -1;
	progress_end(&progress);
	return draft_finish_with_layer(draft, NULL, tar, true, err);
}

/* What the archive held is read unconfined, so no link in it may lead to a file of the host's. */
static int refuse_link_out(void *user, struct walk_entry *entry, struct error *err)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_BENEATH };
	if (entry->type != DT_LNK)
		return WALK_ON;
	long target;
	/* EAGAIN: a rename or mount anywhere on the host left a ".." in doubt. */
	do
		target = syscall(SYS_openat2, *(int *)user, entry->path, &how, sizeof how);
	while (target < 0 && errno == EAGAIN);
	if (target >= 0)
		close((int)target);
	return target >= 0 || errno == ENOENT
		       ? WALK_ON
		       : fail(err, "%.500s is a link that leads out of the archive", entry->path);
}

static int take_archive(struct draft *draft, int file, bool is_scratch, const char *tag,
			struct error *err)
{
	auto_close int folder = make_dirs_beneath(draft->scratch, "archive", 0700);
	if (folder < 0)
		return fail_errno(err, "cannot write to the image store");
	int found = unpack_archive_of_images(file, folder, &draft->max_size, err);
	if (found > 0 &&
	    walk_tree(folder, &(struct walker){ &folder, .visit = refuse_link_out }, err) < 0)
		return -1;
	if (found >= 0)
		found = take_images(draft, &(struct oci_source){ found ? folder : -1, true }, tag,
				    err);
	if (found)
		return found < 0 ? -1 : 0;
	return draft_finish_with_layer(draft, NULL, file, is_scratch, err);
}

static int take_stream(struct draft *draft, int input, const char *tag, struct error *err)
{
	struct blob blob;
	if (isatty(input))
		return fail(err, "it is a terminal");
	auto_close int file = open_scratch_file(draft, err);
	if (file < 0 || hash_file(input, file, LARGEST_IMAGE, "reading", &blob, err) < 0)
		return -1;
	if (blob.size > LARGEST_IMAGE)
		return fail(err, "it is over %s", format_size(LARGEST_IMAGE).text);
	return take_archive(draft, file, true, tag, err);
}

/* `tar cf FILE DIR` puts all below one folder, where `tar -C DIR -cf FILE .` was meant. */
static int check_wrapping(const struct draft *draft, struct error *err)
{
	if (draft->trees.len != 1)
		return 0;
	auto_close int root = open(path_join(draft->arena, draft->trees.at[0], PART_ROOT),
				   O_PATH | O_DIRECTORY | O_CLOEXEC);
	string_list tops = { 0 };
	list_folder(draft->arena, root, ".", &tops);
	auto_close int top =
		tops.len == 1 ? open_beneath(root, tops.at[0], O_PATH | O_DIRECTORY) : -1;
	if (top < 0)
		return 0;
	if (has(top, "oci-layout"))
		return fail(err,
			    "its layout lies below %s/; import that folder, or pack it with `tar "
			    "-C %s`",
			    tops.at[0], tops.at[0]);
	if (has(top, "bin") && !text_equal(tops.at[0], "usr"))
		say("all of the image lies below /%s; if that is its root, pack it with `tar -C "
		    "%s`",
		    tops.at[0], tops.at[0]);
	return 0;
}

int image_import(const struct invocation *call, const struct store *store, struct error *err)
{
	AUTO(draft_close) struct draft draft = NO_DRAFT;
	const char *path = call->words.at[0], *tag = call->values[OPTION_TAG];
	bool is_stdin = text_equal(path, "-"), has_more = call->words.len > 1;
	if (has_more && !call->values[OPTION_OF_KERNEL])
		return fail(err,
			    "image import did not expect '%s'; only a kernel has several sources",
			    call->words.at[1]);
	auto_close int source =
		is_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	struct stat st;
	if (source < 0 || fstat(source, &st) < 0) {
		error_format(err, errno, "cannot open %s", path);
		if (err->code == ENOENT && strchr(path, ':') && !call->values[OPTION_OF_KERNEL])
			error_append(err, "give a plain path and --tag, or for a registry use "
					  "`cordon image pull`");
		return -1;
	}
	if (call->values[OPTION_OF_KERNEL])
		return kernel_import(call, store, source, err) < 0
			       ? fail_within(err, "cannot import %s",
					     has_more   ? "the kernel"
					     : is_stdin ? "stdin"
							: path)
			       : 0;
	if (open_draft_for(call, store, &draft, err) < 0)
		return -1;
	int status = S_ISDIR(st.st_mode) ? take_folder(&draft, source, path, tag, err)
		     : S_ISREG(st.st_mode) && !is_stdin
			     ? take_archive(&draft, source, false, tag, err)
			     : take_stream(&draft, source, tag, err);
	if (status < 0 || check_wrapping(&draft, err) < 0 || draft_commit(&draft, err) < 0)
		return fail_within(err, "cannot import %s", is_stdin ? "stdin" : path);
	print_stored(call, &draft);
	return 0;
}
