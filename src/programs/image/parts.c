/* The parts that images share: moving a draft's into the store, and removing those left over. */
#include <sys/file.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "programs/image/draft.h"
#include "rootfs/seal.h"

/* From an image's blobs to the state folder. */
#define WAY_UP "../../../../../../"

void parts_doubt(const struct store *store)
{
	create_file(store->fd, PARTS_IN_DOUBT, 0600, "", 0);
}

bool parts_are_in_doubt(const struct store *store)
{
	return faccessat(store->fd, PARTS_IN_DOUBT, F_OK, 0) == 0;
}

/* A part that another import has stored meanwhile holds the same. */
static int store_part(struct draft *draft, const char *name, bool locks, struct error *err)
{
	AUTO(part_close) struct part part = NO_PART;
	auto_close int own = open_beneath(draft->dir, DRAFT_PARTS, O_PATH | O_DIRECTORY);
	if (faccessat(draft->parts, name, F_OK, 0) == 0)
		return 0;
	if (part_open(own, name, &part) < 0)
		return fail_errno(err, "cannot read the image store");
	if (seal_make(part.dir, part.about, locks, err) < 0)
		return -1;
	parts_doubt(draft->store);
	/* After a power cut, no seal may vouch for files that never reached the disk. */
	if (json_write_file(part.dir, PART_ABOUT, part.about) < 0 || syncfs(part.dir) < 0 ||
	    (renameat(own, name, draft->parts, name) < 0 && errno != EEXIST && errno != ENOTEMPTY))
		return fail_errno(err, "cannot write to the image store");
	return 0;
}

int parts_store_trees(struct draft *draft, struct error *err)
{
	for (size_t i = draft->trees.len; i-- > 0;)
		if (store_part(draft, path_name(draft->trees.at[i]), false, err) < 0)
			return -1;
	return 0;
}

/* A borrowed one is copied only from an image of version 1, which has it for itself. */
static int gather_blob(struct draft *draft, const struct layer *layer, const char *name,
		       struct error *err)
{
	const char *hex = digest_hex(&layer->blob.digest);
	const char *folder = path_join(draft->arena, DRAFT_PARTS, name);
	struct blob found;
	struct stat st;
	json_auto_t *about = json_pack("{siss}", "v", PART_VERSION, "content", layer->content.text);
	auto_close int content =
		make_dirs_beneath(draft->dir, path_join(draft->arena, folder, IMAGE_CONTENT), 0755);
	auto_close int dir = open_beneath(draft->dir, folder, O_PATH | O_DIRECTORY);
	auto_close int file = open_regular(draft->blobs, hex, 0);
	if (content < 0 || file < 0 || fstatat(draft->blobs, hex, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return fail_errno(err, "cannot write to the image store");
	if (S_ISLNK(st.st_mode) &&
	    draft_add_file(draft, file, false, &layer->blob, &found, err) < 0)
		return -1;
	return renameat(draft->blobs, hex, dir, PART_BLOB) < 0 ||
			       json_write_file(dir, PART_ABOUT, about) < 0
		       ? fail_errno(err, "cannot write to the image store")
		       : 0;
}

int parts_store_blobs(struct draft *draft, struct error *err)
{
	vec_each(layer, &draft->layers) {
		const char *hex = digest_hex(&layer->blob.digest);
		const char *name = blob_part_name(draft->arena, &layer->blob.digest);
		if (faccessat(draft->parts, name, F_OK, 0) < 0 &&
		    (gather_blob(draft, layer, name, err) < 0 ||
		     store_part(draft, name, true, err) < 0))
			return -1;
		unlinkat(draft->blobs, hex, 0);
		if (symlinkat(
			    arena_printf(draft->arena, WAY_UP PARTS_FOLDER "/%s/" PART_BLOB, name),
			    draft->blobs, hex) < 0)
			return fail_errno(err, "cannot write to the image store");
	}
	return 0;
}

/* Returns false for an image whose documents are damaged, and which may have any part. */
static bool add_parts_of(const struct store *store, const char *digest, json_t *used)
{
	auto_arena struct arena arena = { 0 };
	AUTO(image_close) struct image image = NO_IMAGE;
	struct error ignored;
	image_open(&arena, store, digest, &image, &ignored);
	string_list trees = tree_part_names(&arena, image.config);
	vec_each(name, &trees)
		json_put(used, *name, json_true());
	json_each(layer, json_object_get(image.manifest, "layers")) {
		struct digest blob;
		if (digest_parse(json_get_text(layer, "digest"), &blob))
			json_put(used, blob_part_name(&arena, &blob), json_true());
	}
	return image.config && json_get_int(image.about, "v") <= IMAGE_FOLDER_VERSION;
}

void parts_sweep(const struct draft *draft)
{
	const struct store *store = draft->store;
	json_auto_t *used = json_object();
	string_list names = { 0 }, images = { 0 };
	auto_close int parts = open_beneath(store->fd, PARTS_FOLDER, O_RDONLY | O_DIRECTORY);
	if (parts >= 0 && flock(parts, LOCK_EX | LOCK_NB) < 0)
		return;
	/* An image that cannot be listed or read may have any part. */
	if (list_folder(draft->arena, store->fd, IMAGES_FOLDER, &images) < 0 ||
	    list_folder(draft->arena, parts, ".", &names) < 0)
		return;
	vec_each(hex, &images) {
		const char *digest = arena_printf(draft->arena, DIGEST_PREFIX "%s", *hex);
		const char *path = path_join(draft->arena, IMAGES_FOLDER, *hex);
		bool is_index = readlinkat(store->fd, path, &(char){ 0 }, 1) > 0;
		if (is_digest(digest) && !is_index && !add_parts_of(store, digest, used))
			return;
	}
	vec_each(name, &names)
		if (**name != '.' && !json_object_get(used, *name))
			renameat(parts, *name, draft->dir, *name);
	unlinkat(store->fd, PARTS_IN_DOUBT, 0);
}
