#include "rootfs/catalog.h"

#include <sys/file.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "rootfs/kernel.h"

json_t *image_names(const struct store *store)
{
	json_auto_t *file = json_read_file(store->fd, IMAGES_FOLDER "/" IMAGE_NAMES);
	json_t *names = json_object_get(file, "names");
	return json_is_object(names) ? json_incref(names) : json_object();
}

/* "debian" and "debian:12" also find "registry.example/library/debian:12". */
static bool is_short_for(const char *tag, const char *name)
{
	for (const char *at = name; at; at = strchr(at, '/')) {
		at += *at == '/';
		if (text_starts(at, tag) && (!at[strlen(tag)] || at[strlen(tag)] == ':'))
			return true;
	}
	return false;
}

static bool suggest_whole_digest(const struct store *store, const char *word, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	const char *start = text_starts(word, DIGEST_PREFIX) ? word + strlen(DIGEST_PREFIX) : word;
	string_list stored = { 0 };
	bool found = false;
	if (strlen(start) >= SHORTEST_DIGEST_START && text_only(start, DIGITS "abcdef"))
		list_folder(&arena, store->fd, IMAGES_FOLDER, &stored);
	vec_each(hex, &stored) {
		if (text_starts(*hex, start))
			error_append(err, "the store has " DIGEST_PREFIX "%s", *hex);
		found |= text_starts(*hex, start);
	}
	return found;
}

static int refuse_tag(const struct store *store, const char *tag, struct error *err)
{
	json_auto_t *names = image_names(store);
	const char *pinned = strchr(tag, '@');
	error_format(err, 0, "an image is named by its whole digest, which '%s' is not", tag);
	if (pinned && is_digest(pinned + 1))
		return fail_adding(err, "use %s", pinned + 1);
	if (suggest_whole_digest(store, tag, err))
		return -1;
	for (int exact = 1; exact >= 0; exact--) {
		json_each_member(name, digest, names) {
			if (!json_is_string(digest) ||
			    !(exact ? text_equal(tag, name) : is_short_for(tag, name)))
				continue;
			return fail_adding(err, "the store has %s as %s", name,
					   json_string_value(digest));
		}
	}
	return fail_adding(err, "`cordon image list` shows the digests");
}

int image_resolve(struct arena *arena, const struct store *store, const char *named,
		  struct digest *digest, struct error *err)
{
	char target[sizeof digest->text] = DIGEST_PREFIX;
	if (!digest_parse(named, digest))
		return refuse_tag(store, named, err);
	if (readlinkat(store->fd, path_join(arena, IMAGES_FOLDER, digest_hex(digest)),
		       target + strlen(target), DIGEST_HEX_LEN) > 0)
		digest_parse(target, digest);
	if (faccessat(store->fd, path_join(arena, IMAGES_FOLDER, digest_hex(digest)), F_OK, 0) == 0)
		return 0;
	if (kernel_is_stored(store, named))
		return fail(err,
			    "%s is a kernel, not an image; `cordon image list` shows the images",
			    named);
	return fail(err,
		    "the image %s is not in the store, and is never pulled unasked; `cordon image "
		    "list` shows what is there",
		    named);
}

bool image_listed_through(const struct image *image, const struct digest *index,
			  struct digest *next)
{
	auto_arena struct arena arena = { 0 };
	struct error ignored;
	json_auto_t *document = document_load(
		image->dir, path_join(&arena, IMAGE_INDEXES, digest_hex(index)), index, &ignored);
	json_each(entry, json_object_get(document, "manifests"))
		if (digest_parse(json_get_text(entry, "digest"), next) &&
		    (text_equal(next->text, image->digest.text) || image_is_listed_by(image, next)))
			return true;
	return false;
}

bool image_is_listed_by(const struct image *image, const struct digest *index)
{
	struct digest next;
	return image_listed_through(image, index, &next);
}

static json_t *load_blob(struct arena *arena, const struct image *image,
			 const struct digest *digest, struct error *err)
{
	return document_load(image->dir, path_join(arena, IMAGE_BLOBS, digest_hex(digest)), digest,
			     err);
}

static int read_image(struct arena *arena, struct image *image, struct error *err)
{
	struct digest config;
	if (!(image->about = json_read_file(image->dir, IMAGE_ABOUT)))
		return fail_errno(err, "cannot read its " IMAGE_ABOUT);
	if (!(image->manifest = load_blob(arena, image, &image->digest, err)))
		return -1;
	if (!digest_parse(json_get_text(json_object_get(image->manifest, "config"), "digest"),
			  &config))
		return fail(err, "its manifest names no configuration");
	if (!(image->config = load_blob(arena, image, &config, err)))
		return -1;
	if (!text_equal(image->named.text, image->digest.text) &&
	    !image_is_listed_by(image, &image->named))
		return fail(err, "the stored index does not list it");
	return 0;
}

static int add_tree(struct arena *arena, struct image *image, int folder, const char *path,
		    struct error *err)
{
	vec_push(arena, &image->tree_paths, path);
	vec_push(arena, &image->trees, open_beneath(folder, path, O_PATH | O_DIRECTORY));
	return image->trees.at[image->trees.len - 1] < 0 ? fail_errno(err, "cannot open its files")
							 : 0;
}

static int open_trees(struct arena *arena, const struct store *store, struct image *image,
		      struct error *err)
{
	string_list names = tree_part_names(arena, image->config);
	auto_close int parts = open_beneath(store->fd, PARTS_FOLDER, O_PATH | O_DIRECTORY);
	if (json_get_int(image->about, "v") < IMAGE_FOLDER_VERSION &&
	    (!names.len || faccessat(parts, names.at[names.len - 1], F_OK, 0) < 0)) {
		image->trees_folder = image->path;
		return add_tree(arena, image, image->dir, IMAGE_ROOT, err);
	}
	image->trees_folder = path_join(arena, store->path, PARTS_FOLDER);
	for (size_t i = names.len; i-- > 0;) {
		struct part part;
		if (part_open(parts, names.at[i], &part) < 0)
			return fail_errno(err, "cannot open its layer %zu", i + 1);
		vec_push(arena, &image->parts, part);
		if (add_tree(arena, image, parts, path_join(arena, part.name, PART_ROOT), err) < 0)
			return -1;
		if (part_is_whole(&part))
			return 0;
	}
	return fail(err, "its lowest layer is missing");
}

int image_open(struct arena *arena, const struct store *store, const char *digest,
	       struct image *image, struct error *err)
{
	*image = NO_IMAGE;
	if (image_resolve(arena, store, digest, &image->digest, err) < 0)
		return -1;
	digest_parse(digest, &image->named);
	const char *below = path_join(arena, IMAGES_FOLDER, digest_hex(&image->digest));
	image->path = path_join(arena, store->path, below);
	image->dir = open_beneath(store->fd, below, O_RDONLY | O_DIRECTORY);
	if (image->dir < 0 || flock(image->dir, LOCK_SH) < 0)
		return fail_errno(err, "cannot open the image %s", digest);
	int status = read_image(arena, image, err) < 0 ? -1 : open_trees(arena, store, image, err);
	if (json_get_int(image->about, "v") > IMAGE_FOLDER_VERSION)
		return fail(err, "a newer version of cordon stored the image %s", digest);
	if (status == 0)
		return 0;
	error_prefix(err, "the stored image %s is damaged", digest);
	return fail_adding(err, "remove it with `cordon image remove`, and import it again");
}

void image_close(struct image *image)
{
	json_decref(image->about);
	json_decref(image->manifest);
	json_decref(image->config);
	trees_close(&image->trees);
	parts_close(&image->parts);
	close_fd(&image->dir);
	*image = NO_IMAGE;
}

const json_t *image_settings(const struct image *image)
{
	return json_object_get(image->config, "config");
}

string_list image_variables(struct arena *arena, const struct image *image)
{
	string_list variables = { 0 };
	json_each(entry, json_object_get(image_settings(image), "Env")) {
		const char *text = json_string_value(entry);
		if (text && *text != '=' && strchr(text, '='))
			vec_push(arena, &variables, arena_strdup(arena, text));
	}
	return variables;
}

bool is_image_name(const char *text)
{
	return text_only(text, ALPHANUMERIC "._-/:") && !text_starts(text, DIGEST_PREFIX);
}

string_list stored_digests(struct arena *arena, const struct store *store, const char *folder)
{
	string_list entries = { 0 }, digests = { 0 };
	list_folder(arena, store->fd, folder, &entries);
	vec_sort(&entries, compare_strings);
	vec_each(hex, &entries) {
		const char *digest = arena_printf(arena, DIGEST_PREFIX "%s", *hex);
		struct stat st;
		if (is_digest(digest) &&
		    fstatat(store->fd, path_join(arena, folder, *hex), &st, AT_SYMLINK_NOFOLLOW) ==
			    0 &&
		    S_ISDIR(st.st_mode))
			vec_push(arena, &digests, digest);
	}
	return digests;
}
