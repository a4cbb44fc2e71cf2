/* From a finished draft into the store. */
#include <sys/file.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "programs/image/trust/signatures.h"
#include "rootfs/seal.h"

static void drop_dead_ends(int images, json_t *names)
{
	auto_arena struct arena arena = { 0 };
	string_list entries = { 0 };
	const char *name;
	json_t *value;
	void *next;
	list_folder(&arena, images, ".", &entries);
	vec_each(entry, &entries)
		if (faccessat(images, *entry, F_OK, 0) < 0 && errno == ENOENT)
			unlinkat(images, *entry, 0);
	json_object_foreach_safe(names, next, name, value)
	{
		struct digest digest;
		if (!json_is_string(value) || !digest_parse(json_string_value(value), &digest) ||
		    faccessat(images, digest_hex(&digest), F_OK, 0) < 0)
			json_object_del(names, name);
	}
}

int store_name(const struct store *store, const char *name, const char *digest, struct error *err)
{
	auto_close int images = open_beneath(store->fd, IMAGES_FOLDER, O_RDONLY | O_DIRECTORY);
	if (images < 0 || flock(images, LOCK_EX) < 0)
		return fail_errno(err, "cannot lock the image store");
	json_auto_t *names = image_names(store);
	if (name)
		json_put(names, name, json_text(digest));
	else
		drop_dead_ends(images, names);
	json_auto_t *file = json_pack("{sisO}", "v", IMAGE_STORE_VERSION, "names", names);
	return json_write_file(images, IMAGE_NAMES, file) < 0
		       ? fail_errno(err, "cannot write the images' names")
		       : 0;
}

static int seal_draft(struct draft *draft, struct error *err)
{
	json_auto_t *about =
		json_pack("{sisssIsI}", "v", IMAGE_FOLDER_VERSION, "stored",
			  format_moment(wall_clock_ms()).text, "bytes", (json_int_t)draft->bytes,
			  "files", (json_int_t)draft->entries);
	/* Removing a blob's other link later would count as a change to it. */
	if (tree_remove(draft->dir, DRAFT_SCRATCH, err) < 0 || parts_store_trees(draft, err) < 0 ||
	    parts_store_blobs(draft, err) < 0 || seal_make(draft->image, about, true, err) < 0)
		return -1;
	/* After a power cut, no seal may vouch for files that never reached the disk. */
	if (json_write_file(draft->image, IMAGE_ABOUT, about) < 0 || syncfs(draft->image) < 0)
		return fail_errno(err, "cannot write to the image store");
	return 0;
}

static int merge_folder(const struct draft *draft, int stored, const char *name, struct error *err)
{
	string_list files = { 0 };
	list_folder(draft->arena, draft->image, name, &files);
	vec_each(file, &files) {
		const char *path = path_join(draft->arena, name, *file);
		if ((mkdirat(stored, name, 0700) < 0 && errno != EEXIST) ||
		    renameat(draft->image, path, stored, path) < 0)
			return fail_errno(err, "cannot add to the stored image");
	}
	return 0;
}

static int merge(const struct draft *draft, struct error *err)
{
	AUTO(image_close) struct image image = NO_IMAGE;
	if (image_open(draft->arena, draft->store, draft->manifest.text, &image, err) < 0 ||
	    seal_check(&image, true, err) < 0 ||
	    merge_folder(draft, image.dir, IMAGE_INDEXES, err) < 0)
		return -1;
	return signatures_merge(draft, image.dir, err);
}

static int move_in(struct draft *draft, struct error *err)
{
	const char *place = path_join(draft->arena, IMAGES_FOLDER, digest_hex(&draft->manifest));
	if (draft_is_stored(draft, &draft->manifest))
		return merge(draft, err);
	if (!draft->entries)
		return fail(err, "the image was removed from the store meanwhile; try again");
	if (seal_draft(draft, err) < 0)
		return -1;
	if (renameat(draft->dir, DRAFT_IMAGE, draft->store->fd, place) == 0)
		return 0;
	return errno == EEXIST || errno == ENOTEMPTY
		       ? merge(draft, err)
		       : fail_errno(err, "cannot write to the image store");
}

int draft_commit(struct draft *draft, struct error *err)
{
	const char *named = draft->indexes.len ? draft->indexes.at[0] : draft->manifest.text;
	struct error unnamed;
	if (move_in(draft, err) < 0)
		return -1;
	vec_each(index, &draft->indexes)
		if (symlinkat(digest_hex(&draft->manifest), draft->store->fd,
			      path_join(draft->arena, IMAGES_FOLDER,
					*index + strlen(DIGEST_PREFIX))) < 0 &&
		    errno != EEXIST)
			return fail_errno(err, "cannot write to the image store");
	if (draft->name && store_name(draft->store, draft->name, named, &unnamed) < 0)
		say("the image is stored, but %s", unnamed.text);
	return 0;
}
