/* `cordon image verify`: checks every stored byte against the digest, and trusts nothing else. */
#include <limits.h>

#include "base/text.h"
#include "base/walk.h"
#include "programs/image/commands.h"
#include "rootfs/seal.h"

static int rehash_layers(int blobs, const layer_list *layers, struct error *err)
{
	vec_each(layer, layers) {
		struct blob found;
		const struct digest *digest = &layer->blob.digest;
		auto_close int file = open_regular(blobs, digest_hex(digest), O_NOFOLLOW);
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

static int compare_entry(void *user, struct walk_entry *entry, struct error *err)
{
	int flags = (entry->type == DT_REG ? O_RDONLY | O_NONBLOCK : O_PATH) | O_NOFOLLOW;
	auto_close int fresh = open_beneath(entry->folder->fd, entry->name, flags);
	auto_close int stored = open_beneath(*(int *)user, entry->path, flags);
	const mode_t compared = ~(mode_t)S_IWUSR;
	struct stat wanted, found;
	if (stored < 0 || fstat(stored, &found) < 0 || fstat(fresh, &wanted) < 0)
		return fail_errno(err, "cannot read /%s", entry->path);
	if ((wanted.st_mode & compared) != (found.st_mode & compared) ||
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

/* The content is right, though its times have moved, as after a restore from a backup. */
static int seal_again(struct image *image, struct error *err)
{
	if (seal_lift(image->dir, err) < 0 || seal_make(image->dir, image->about, err) < 0)
		return -1;
	return json_write_file(image->dir, IMAGE_ABOUT, image->about) < 0
		       ? fail_errno(err, "cannot write its seal")
		       : 0;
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
	auto_close int fresh = open_beneath(draft.image, IMAGE_ROOT, O_PATH | O_DIRECTORY);
	if (layers_unpack(&layers, &(struct unpacking){ blobs, fresh, .max_size = LARGEST_IMAGE },
			  err) < 0)
		return -1;
	if (walk_tree(fresh, &(struct walker){ &image.root, .visit = compare_entry }, err) < 0 ||
	    walk_tree(image.root, &(struct walker){ &fresh, .visit = find_stranger }, err) < 0) {
		seal_doubt(&image);
		return false;
	}
	/* What was made from it for a microVM is made again, and so needs no check. */
	unlinkat(image.dir, IMAGE_DISK_STAMP, 0);
	return seal_check(&image, true, err) == 0 || seal_again(&image, err) == 0 ? true : -1;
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
