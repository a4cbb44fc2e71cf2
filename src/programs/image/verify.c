/* `cordon image verify`: checks every stored byte against the digest, and trusts nothing else. */
#include <limits.h>

#include "base/path.h"
#include "base/text.h"
#include "base/walk.h"
#include "programs/image/commands.h"
#include "rootfs/seal.h"

static int rehash_layers(int blobs, const layer_list *layers, struct error *err)
{
	vec_each(layer, layers) {
		struct blob found;
		const struct digest *digest = &layer->blob.digest;
		auto_close int file = open_regular(blobs, digest_hex(digest), 0);
		if (file < 0)
			return fail_errno(err, "cannot read the layer %s", digest->text);
		if (hash_file(file, -1, layer->blob.size, "verifying", &found, err) < 0)
			return -1;
		if (!text_equal(found.digest.text, digest->text))
			return fail(err, "the layer %s does not match that digest", digest->text);
	}
	return 0;
}

static bool have_same_target(int left, int right)
{
	char ours[PATH_MAX] = "", theirs[PATH_MAX] = "";
	return readlinkat(left, "", ours, sizeof ours - 1) > 0 &&
	       readlinkat(right, "", theirs, sizeof theirs - 1) > 0 && text_equal(ours, theirs);
}

struct comparison {
	int other;
	mode_t modes; /* the bits that count */
};

static int compare_entry(void *user, struct walk_entry *entry, struct error *err)
{
	const struct comparison *with = user;
	bool is_read = entry->type == DT_REG || entry->type == DT_DIR;
	int flags = (is_read ? O_RDONLY | O_NONBLOCK : O_PATH) | O_NOFOLLOW;
	auto_close int fresh = open_beneath(entry->folder->fd, entry->name, flags);
	auto_close int stored = open_beneath(with->other, entry->path, flags);
	struct stat wanted, found;
	if (stored < 0 || fstat(stored, &found) < 0 || fstat(fresh, &wanted) < 0)
		return fail_errno(err, "cannot read /%s", entry->path);
	if ((wanted.st_mode ^ found.st_mode) & with->modes ||
	    is_opaque(fresh, OPAQUE_ATTRIBUTE) != is_opaque(stored, OPAQUE_ATTRIBUTE) ||
	    (S_ISREG(wanted.st_mode) && !have_same_bytes(fresh, stored)) ||
	    (S_ISLNK(wanted.st_mode) && !have_same_target(fresh, stored)))
		return fail(err, "/%s differs from what its layer holds", entry->path);
	return WALK_ON;
}

static int find_stranger(void *user, struct walk_entry *entry, struct error *err)
{
	auto_close int fresh = open_beneath(*(int *)user, entry->path, O_PATH | O_NOFOLLOW);
	return fresh < 0 ? fail(err, "/%s is in no layer", entry->path) : WALK_ON;
}

static int compare_tree(const struct image *image, size_t index, const char *path,
			struct error *err)
{
	auto_close int made = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	auto_close int fresh = open_beneath(made, PART_ROOT, O_PATH | O_DIRECTORY);
	/* A tree of version 1 has no bits for writing. */
	struct comparison with = { image->trees.at[index], ~(mode_t)(image->parts.len ? 0 : 0222) };
	if (walk_tree(fresh, &(struct walker){ &with, .visit = compare_entry }, err) < 0 ||
	    walk_tree(with.other, &(struct walker){ &fresh, .visit = find_stranger }, err) < 0)
		return -1;
	if (!image->parts.len)
		return 0;
	auto_close int wanted = open_regular(made, PART_OWNERS, 0);
	auto_close int found = open_regular(image->parts.at[index].dir, PART_OWNERS, 0);
	return have_same_bytes(wanted, found)
		       ? 0
		       : fail(err, "the owners of its files differ from what its layers hold");
}

static int seal_folder(int dir, const char *name, json_t *about, bool locks, struct error *err)
{
	if (seal_lift(dir, err) < 0 || seal_make(dir, about, locks, err) < 0)
		return -1;
	return json_write_file(dir, name, about) < 0 ? fail_errno(err, "cannot write its seal") : 0;
}

/* The content is right, though its times have moved, as after a restore from a backup. */
static int seal_again(const struct draft *draft, struct image *image, struct error *err)
{
	vec_each(tree, &image->parts)
		if (seal_folder(tree->dir, PART_ABOUT, tree->about, false, err) < 0)
			return -1;
	vec_each(layer, &draft->layers) {
		AUTO(part_close) struct part blob = NO_PART;
		if (json_get_int(image->about, "v") == IMAGE_FOLDER_VERSION &&
		    part_open(draft->parts, blob_part_name(draft->arena, &layer->blob.digest),
			      &blob) == 0 &&
		    seal_folder(blob.dir, PART_ABOUT, blob.about, true, err) < 0)
			return -1;
	}
	return seal_folder(image->dir, IMAGE_ABOUT, image->about, true, err);
}

/* Returns whether the image is intact, with the reason in *err if not, or -1 if it cannot tell. */
static int verify(struct arena *arena, const struct store *store, const char *digest,
		  struct error *err)
{
	AUTO(image_close) struct image image = NO_IMAGE;
	AUTO(draft_close) struct draft draft = NO_DRAFT;
	layer_list layers = { 0 };
	if (image_open(arena, store, digest, &image, err) < 0)
		return false;
	auto_close int blobs = open_beneath(image.dir, IMAGE_BLOBS, O_PATH | O_DIRECTORY);
	if (layers_read(arena, image.manifest, image.config, &layers, err) < 0 ||
	    rehash_layers(blobs, &layers, err) < 0)
		return false;
	if (draft_open(arena, store, &draft, err) < 0)
		return -1;
	draft.max_size = LARGEST_IMAGE;
	vec_each(layer, &layers)
		if (draft_borrow_layer(&draft, &image, layer, err) < 0)
			return -1;
	if (draft_unpack_afresh(&draft, &layers, layers.len + 1 - image.trees.len, err) < 0)
		return -1;
	for (size_t i = 0; i < image.trees.len; i++) {
		if (compare_tree(&image, i, draft.trees.at[i], err) < 0) {
			seal_doubt(&image);
			return false;
		}
	}
	/* What was made from it for a microVM is made again, and so needs no check. */
	unlinkat(image.dir, IMAGE_DISK_STAMP, 0);
	return seal_check(&image, true, err) == 0 || seal_again(&draft, &image, err) == 0 ? true
											  : -1;
}

static string_list all_stored(struct arena *arena, const struct store *store)
{
	string_list all = stored_digests(arena, store, IMAGES_FOLDER);
	string_list kernels = stored_digests(arena, store, KERNELS_FOLDER);
	vec_extend(arena, &all, &kernels);
	return all;
}

int image_verify(const struct invocation *call, const struct store *store, struct error *err)
{
	json_auto_t *list = json_array();
	string_list words = call->words.len ? call->words : all_stored(call->arena, store);
	int status = 0;
	vec_each(word, &words) {
		struct digest stored;
		const char *digest = find_digest(call->arena, store, *word, err);
		bool is_kernel = digest && kernel_is_stored(store, digest);
		if (!digest ||
		    (!is_kernel && image_resolve(call->arena, store, digest, &stored, err) < 0))
			return -1;
		int is_valid = is_kernel ? kernel_verify(call->arena, store, digest, err)
					 : verify(call->arena, store, digest, err);
		if (is_valid < 0)
			return fail_within(err, "cannot verify %s", digest);
		status = is_valid ? status : EXIT_ANSWER_NO;
		json_push(list, json_pack("{sssbsoss}", "digest", digest, "intact", is_valid,
					  "problem", json_text(is_valid ? NULL : err->text), "kind",
					  is_kernel ? "kernel" : "image"));
		if (!call->values[OPTION_JSON])
			print_line("%s %s%s", digest, is_valid ? "is intact" : "is damaged: ",
				   is_valid ? "" : err->text);
	}
	if (call->values[OPTION_JSON])
		json_print(list);
	return status;
}
