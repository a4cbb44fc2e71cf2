/*
 * buildah pulls nothing. Only it knows what a Dockerfile's FROM comes to, so it is run until it no
 * longer misses an image, and gets each from cordon's store.
 */
#include <sys/file.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "programs/image/dockerfile/dockerfile.h"
#include "rootfs/admit.h"
#include "rootfs/seal.h"
#include "wire/instruction.h"

#define NAME_CHARACTERS ALPHANUMERIC "._-/:@"

int bases_forget(struct building *building, struct error *err)
{
	const json_t *names = json_object_get(building->cache.note, "names");
	/* What a killed build left would keep the names in use. */
	if (names && buildah_do(building, err, "rm", "--all") < 0)
		return -1;
	json_each(name, names)
		if (json_is_string(name) &&
		    buildah_do(building, err, "rmi", "--", json_string_value(name)) < 0 &&
		    !strstr(err->text, "not known"))
			return -1;
	return cache_note(building, "names", json_array(), err);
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

static int pull(struct building *building, const char *folder, struct error *err)
{
	return buildah_do(building, err, "pull", "--quiet",
			  "--signature-policy=" BUILD_WORK "/policy.json",
			  arena_printf(building->arena, "dir:" BUILD_WORK "/%s", folder));
}

/* Only the layers stay there, since a Dockerfile can name any image by the start of its id. */
static int give_layers(struct building *building, const struct image *image, const char *name,
		       int folder, struct error *err)
{
	const struct cache *cache = &building->cache;
	layer_list layers = { 0 };
	if (layers_read(building->arena, image->manifest, image->config, &layers, err) < 0)
		return -1;
	say("giving the base to buildah, which is needed once");
	vec_each(layer, &layers)
		if (copy_blob(image, digest_hex(&layer->blob.digest), folder) < 0)
			return fail_errno(err, "cannot copy it to %s", cache->path);
	if (flock(cache->bases, LOCK_EX) < 0)
		return fail_errno(err, "cannot lock %s", cache->path);
	building->is_giving = true;
	int status = pull(building, name, err);
	building->is_giving = false;
	auto_close int images = open_beneath(cache->bases, "overlay-images", O_PATH | O_DIRECTORY);
	if (unlinkat(images, "images.json", 0) < 0 && status == 0)
		status = fail_errno(err, "cannot remove buildah's list of bases");
	flock(cache->bases, LOCK_UN);
	return status;
}

/* In the form of skopeo's `dir:`. buildah reads no blob of a layer that it has. */
static int hand_over(struct building *building, const struct image *image, struct slice config,
		     struct error *err)
{
	struct arena *arena = building->arena;
	const char *name = arena_printf(arena, "base-%zu", building->bases.len);
	struct blob blob = { digest_of(config), config.len };
	json_auto_t *manifest = json_deep_copy(image->manifest);
	auto_buf struct buf text = { 0 };
	struct error left;
	json_put(manifest, "config",
		 descriptor_of(
			 json_get_text(json_object_get(image->manifest, "config"), "mediaType"),
			 &blob));
	json_add_line(&text, manifest);
	mkdirat(building->work, name, 0700);
	auto_close int folder = open_beneath(building->work, name, O_RDONLY | O_DIRECTORY);
	if (folder < 0 || fchmod(folder, 0755) < 0 ||
	    buildah_give(folder, "manifest.json", slice_of(&text)) < 0 ||
	    buildah_give(folder, digest_hex(&blob.digest), config) < 0)
		return fail_errno(err, "cannot copy it to %s", building->cache.path);
	bool is_given = pull(building, name, err) == 0 ||
			(give_layers(building, image, name, folder, err) == 0 &&
			 pull(building, name, err) == 0);
	tree_remove(building->work, name, &left);
	return is_given ? 0 : -1;
}

static int note_name(struct building *building, const char *name, struct error *err)
{
	json_t *names = json_incref(json_object_get(building->cache.note, "names"));
	json_push(names, json_text(name));
	return cache_note(building, "names", names, err);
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
	if (hand_over(building, image, config, err) < 0)
		return -1;
	/* No image can be given a name with a digest. */
	if (strchr(name, '@') || is_digest(name)) {
		list_printf(arena, flags, "--build-context=%s=container-image://%s", name, id);
		return 0;
	}
	return note_name(building, name, err) < 0
		       ? -1
		       : buildah_do(building, err, "tag", "--", id, name);
}
