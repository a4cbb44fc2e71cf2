/* Reads the state folder without store_open, which would make it and mend it. */
#include <sys/file.h>
#include <sys/statvfs.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/walk.h"
#include "programs/doctor/host.h"
#include "rootfs/kernel.h"
#include "rootfs/seal.h"

#define LEAST_FREE_BYTES GIB
#define RUN_GC "run `cordon gc`"
enum {
	LEAST_FREE_FILES = 10000
};

static int examine_disk(struct findings *findings, const char *state, struct error *err)
{
	static const char remedy[] = "free some with `cordon gc --older-than 7d` or `cordon image "
				     "remove`, or set CORDON_STATE to a larger disk";
	struct statvfs disk;
	for (const char *path = state; statvfs(path, &disk) < 0;
	     path = path_parent(findings->arena, path))
		if (errno != ENOENT || !*path)
			return fail_errno(err, "cannot measure the disk under %s", state);
	uint64_t bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
	/* A total of 0 means that the file system has no such bound. */
	if (disk.f_blocks && bytes < LEAST_FREE_BYTES)
		finding_add(findings, "disk", remedy, "only %ju MiB are free under %s",
			    (uintmax_t)(bytes / MIB), state);
	if (disk.f_files && disk.f_favail < LEAST_FREE_FILES)
		finding_add(findings, "disk", remedy, "only %ju more files fit under %s",
			    (uintmax_t)disk.f_favail, state);
	return 0;
}

static int list_if_there(struct arena *arena, const struct store *store, const char *folder,
			 string_list *names, struct error *err)
{
	if (list_folder(arena, store->fd, folder, names) < 0 && errno != ENOENT)
		return fail_errno(err, "cannot list %s/%s", store->path, folder);
	return 0;
}

static int examine_runs(struct findings *findings, const struct store *store, struct error *err)
{
	string_list ids = { 0 };
	pid_t pid;
	if (list_if_there(findings->arena, store, "live", &ids, err) < 0)
		return -1;
	vec_each(id, &ids)
		if (strlen(*id) == RUN_ID_LEN && !live_owner(store, *id, &pid) &&
		    faccessat(store->fd, path_join(findings->arena, "live", *id), F_OK, 0) == 0)
			finding_add(findings, "leftover-run", RUN_GC,
				    "run %s has ended without being cleaned up", *id);
	return 0;
}

static int examine_drafts(struct findings *findings, const struct store *store, struct error *err)
{
	static const char folder[] = IMAGES_FOLDER "/" IMAGE_DRAFTS;
	auto_close int drafts = open_beneath(store->fd, folder, O_RDONLY | O_DIRECTORY);
	string_list ids = { 0 };
	/* An import holds this lock until its new draft has its own. */
	flock(drafts, LOCK_EX);
	if (list_if_there(findings->arena, store, folder, &ids, err) < 0)
		return -1;
	vec_each(id, &ids) {
		auto_close int draft = open_beneath(drafts, *id, O_RDONLY | O_DIRECTORY);
		if (draft >= 0 && flock(draft, LOCK_SH | LOCK_NB) == 0)
			finding_add(findings, "leftover-import", RUN_GC,
				    "an import that was cut off left %s/%s/%s", store->path, folder,
				    *id);
	}
	return 0;
}

static int refuse_writable(void *user, struct walk_entry *entry, struct error *err)
{
	struct stat st;
	if (entry->type == DT_LNK ||
	    fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
	    !(st.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)))
		return WALK_ON;
	*(bool *)user = true;
	return fail(err, "%s", entry->path);
}

static void examine_image(struct findings *findings, const struct store *store, const char *digest)
{
	struct arena *arena = findings->arena;
	AUTO(image_close) struct image image = NO_IMAGE;
	const char *replace =
		arena_printf(arena, "run `cordon image remove %s`, and import it again", digest);
	struct error err;
	bool is_writable = false;
	if (image_open(arena, store, digest, &image, &err) < 0) {
		finding_add(findings, "image-changed", replace, "%s", err.text);
		return;
	}
	if (seal_inspect(&image, &err) < 0)
		finding_add(findings, "image-changed",
			    arena_printf(arena, "compare its content with `cordon image verify %s`",
					 digest),
			    "the image %s is not as it was stored: %s", digest, err.text);
	auto_close int content = open_beneath(image.dir, IMAGE_CONTENT, O_PATH | O_DIRECTORY);
	if (walk_tree(content, &(struct walker){ &is_writable, .visit = refuse_writable }, &err) <
		    0 &&
	    is_writable)
		finding_add(findings, "image-writable", replace, "the image %s is writable at %s",
			    digest, err.text);
	examine_writers(findings, "image-writable", path_join(arena, image.path, IMAGE_CONTENT));
	examine_writers(findings, "image-writable", path_join(arena, image.path, IMAGE_ABOUT));
	vec_each(part, &image.parts)
		examine_writers(findings, "image-writable",
				arena_printf(arena, "%s/" PARTS_FOLDER "/%s/" PART_ABOUT,
					     store->path, part->name));
}

static void examine_kernel(struct findings *findings, const struct store *store, const char *digest)
{
	struct arena *arena = findings->arena;
	AUTO(kernel_close) struct kernel kernel = NO_KERNEL;
	const char *replace =
		arena_printf(arena, "run `cordon image remove %s`, and import it again", digest);
	struct error err;
	bool is_writable = false;
	if (kernel_open_rehashing(arena, store, digest, &kernel, &err) < 0) {
		finding_add(findings, "image-changed", replace, "%s", err.text);
		return;
	}
	if (walk_tree(kernel.dir, &(struct walker){ &is_writable, .visit = refuse_writable },
		      &err) < 0 &&
	    is_writable)
		finding_add(findings, "image-writable", replace, "the kernel %s is writable at %s",
			    digest, err.text);
	examine_writers(findings, "image-writable",
			arena_printf(arena, "%s/" KERNELS_FOLDER "/%s/" KERNEL_PROGRAM, store->path,
				     digest_hex(&kernel.digest)));
}

static int examine_stored(struct findings *findings, const struct store *store, const char *folder,
			  void (*examine)(struct findings *, const struct store *, const char *),
			  struct error *err)
{
	struct arena *arena = findings->arena;
	string_list names = { 0 };
	struct stat st;
	if (list_if_there(arena, store, folder, &names, err) < 0)
		return -1;
	vec_sort(&names, compare_strings);
	vec_each(name, &names) {
		const char *digest = arena_printf(arena, DIGEST_PREFIX "%s", *name);
		/* A link is an index's name for an image that is listed too. */
		if (is_digest(digest) &&
		    fstatat(store->fd, path_join(arena, folder, *name), &st, AT_SYMLINK_NOFOLLOW) ==
			    0 &&
		    !S_ISLNK(st.st_mode))
			examine(findings, store, digest);
	}
	return 0;
}

int examine_state(struct findings *findings, struct error *err)
{
	const char *path = store_path(findings->arena, err);
	struct stat st;
	if (!path)
		return -1;
	AUTO(store_close) struct store store = { path_real_so_far(findings->arena, path), -1 };
	if (examine_disk(findings, store.path, err) < 0)
		return -1;
	store.fd = open(store.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (store.fd < 0 || fstat(store.fd, &st) < 0)
		return errno == ENOENT ? 0
				       : fail_errno(err, "cannot open the state folder %s", path);
	if (st.st_uid != geteuid() || st.st_mode & S_ISVTX) {
		finding_add(findings, "state", "set CORDON_STATE to a folder of your own",
			    "the state folder %s is shared or belongs to another user, so every "
			    "run is refused",
			    path);
		return 0;
	}
	if (examine_runs(findings, &store, err) < 0 || examine_drafts(findings, &store, err) < 0)
		return -1;
	if (examine_stored(findings, &store, IMAGES_FOLDER, examine_image, err) < 0)
		return -1;
	return examine_stored(findings, &store, KERNELS_FOLDER, examine_kernel, err);
}
