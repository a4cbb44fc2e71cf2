/*
 * buildah pulls nothing. Only it knows what a Dockerfile's FROM comes to, so it is run until it no
 * longer misses an image, and gets each from cordon's store.
 */
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "programs/image/dockerfile/dockerfile.h"
#include "rootfs/admit.h"
#include "rootfs/seal.h"
#include "wire/instruction.h"

#define NAMES_FILE "names.json"
#define NAME_CHARACTERS ALPHANUMERIC "._-/:@"

int bases_forget(struct building *building, struct error *err)
{
	json_auto_t *names = json_read_file(building->cache, NAMES_FILE);
	/* What a killed build left would keep the names in use. */
	if (names && buildah_do(building, err, "rm", "--all") < 0)
		return -1;
	json_each(name, names)
		if (json_is_string(name) &&
		    buildah_do(building, err, "rmi", "--", json_string_value(name)) < 0 &&
		    !strstr(err->text, "not known"))
			return -1;
	unlinkat(building->cache, NAMES_FILE, 0);
	return 0;
}

const char *bases_find_missing(struct arena *arena, const char *words)
{
	const char *end = strstr(words, ": image not known"), *start = end;
	const char *from = strstr(words, "from=");
	while (start && start > words && strchr(NAME_CHARACTERS, start[-1]))
		start--;
	if (!end && from && strstr(words, "no stage or image found")) {
		start = from + strlen("from=");
		end = start + strspn(start, NAME_CHARACTERS);
		end -= end > start && end[-1] == ':';
	}
	return start == end ? NULL : arena_strndup(arena, start, (size_t)(end - start));
}

static int copy_blob(const struct image *image, const char *hex, int folder)
{
	auto_arena struct arena arena = { 0 };
	struct stat st;
	auto_close int from = open_regular(image->dir, path_join(&arena, IMAGE_BLOBS, hex), 0);
	auto_close int to = openat(folder, hex, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
	if (to < 0)
		return errno == EEXIST ? 0 : -1;
	return fstat(from, &st) < 0 || fchmod(to, 0644) < 0 ? -1
							    : copy_content(from, to, st.st_size);
}

/* buildah finds no cached layer over a base whose history lacks a layer, or a time. */
static const char *complete_config(struct arena *arena, const struct image *image)
{
	json_auto_t *config = json_deep_copy(image->config);
	size_t layers = json_array_size(json_object_get(image->manifest, "layers")), told = 0;
	if (!json_is_array(json_object_get(config, "history")))
		json_put(config, "history", json_array());
	json_t *history = json_object_get(config, "history");
	json_each(entry, history)
		told += !json_get_bool(entry, "empty_layer");
	for (; told < layers; told++)
		json_push(history, json_object());
	json_each(entry, history)
		if (json_is_object(entry) && !*json_get_text(entry, "created"))
			json_put(entry, "created", json_text("1970-01-01T00:00:00Z"));
	auto_free char *text = must_have(json_dumps(config, JSON_COMPACT));
	return arena_strdup(arena, text);
}

/* In the form of skopeo's `dir:`, which takes Docker's manifests as well as OCI's. */
static int hand_over(struct building *building, const struct image *image, struct slice config,
		     struct error *err)
{
	struct arena *arena = building->arena;
	const char *name = arena_printf(arena, "base-%zu", building->bases.len);
	struct blob blob = { digest_of(config), config.len };
	json_auto_t *manifest = json_deep_copy(image->manifest);
	auto_buf struct buf text = { 0 };
	layer_list layers = { 0 };
	struct error left;
	if (layers_read(arena, image->manifest, image->config, &layers, err) < 0)
		return -1;
	say("giving the base to buildah, which is needed once");
	json_put(manifest, "config",
		 descriptor_of(
			 json_get_text(json_object_get(image->manifest, "config"), "mediaType"),
			 &blob));
	json_add_line(&text, manifest);
	auto_close int folder = make_dirs_beneath(building->work, name, 0755);
	bool is_whole = fchmodat(building->work, name, 0755, 0) == 0 &&
			buildah_give(building, path_join(arena, name, "manifest.json"),
				     slice_of(&text)) == 0 &&
			buildah_give(building, path_join(arena, name, digest_hex(&blob.digest)),
				     config) == 0;
	vec_each(layer, &layers)
		is_whole =
			is_whole && copy_blob(image, digest_hex(&layer->blob.digest), folder) == 0;
	if (!is_whole)
		return fail_errno(err, "cannot copy it to %s", building->cache_path);
	int status = buildah_do(building, err, "pull", "--quiet",
				"--signature-policy=" BUILD_WORK "/policy.json",
				arena_printf(arena, "dir:" BUILD_WORK "/%s", name));
	tree_remove(building->work, name, &left);
	return status;
}

static int note_name(struct building *building, const char *name, struct error *err)
{
	json_auto_t *names = json_read_file(building->cache, NAMES_FILE);
	json_auto_t *all = json_is_array(names) ? json_incref(names) : json_array();
	json_push(all, json_text(name));
	return json_write_file(building->cache, NAMES_FILE, all) < 0
		       ? fail_errno(err, "cannot write in %s", building->cache_path)
		       : 0;
}

static int admit(struct building *building, const char *name, struct image *image,
		 struct error *err)
{
	struct policy policy = building->base_policy;
	json_auto_t *facts = NULL;
	struct digest digest;
	if (image_obtain(building->call, building->draft.store, name, &digest, err) < 0)
		return -1;
	policy.image.digest = digest.text;
	policy.image.writable = false;
	return image_admit(building->arena, building->draft.store, &policy, image, &facts, err) < 0
		       ? -1
		       : seal_check(image, true, err);
}

int bases_add(struct building *building, const char *name, string_list *flags, struct error *err)
{
	struct arena *arena = building->arena;
	vec_push(arena, &building->bases, NO_IMAGE);
	struct image *image = &building->bases.at[building->bases.len - 1];
	if (admit(building, name, image, err) < 0)
		return -1;
	struct slice config = slice_of_text(complete_config(arena, image));
	struct digest digest = digest_of(config);
	const char *id = arena_strdup(arena, digest_hex(&digest));
	/* This name keeps it in the cache when the other is taken away. */
	const char *lasting = arena_printf(arena, "localhost/base:%.40s", id);
	if (buildah_do(building, err, "tag", id, lasting) < 0 &&
	    (hand_over(building, image, config, err) < 0 ||
	     buildah_do(building, err, "tag", id, lasting) < 0))
		return -1;
	/* No image can be given a name with a digest. */
	if (strchr(name, '@') || is_digest(name)) {
		list_printf(arena, flags, "--build-context=%s=container-image://%s", name, lasting);
		return 0;
	}
	return note_name(building, name, err) < 0
		       ? -1
		       : buildah_do(building, err, "tag", "--", id, name);
}
