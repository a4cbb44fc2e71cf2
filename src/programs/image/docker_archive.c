/* The older format of `docker save`, which has no manifest of its own. One is written for it. */
#include <linux/openat2.h>
#include <sys/syscall.h>

#include "base/text.h"
#include "programs/image/oci.h"

/* A layer that two images share is a link within the archive. */
static int open_within(const struct oci_source *source, const json_t *path)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT };
	auto_close int handle =
		(int)syscall(SYS_openat2, source->dir,
			     json_is_string(path) ? json_string_value(path) : "", &how, sizeof how);
	return handle < 0 ? -1 : open_regular(AT_FDCWD, fd_path(handle).text, 0);
}

static const json_t *choose_image(const json_t *images, const char *tag, const char **name,
				  struct error *err)
{
	auto_buf struct buf names = { 0 };
	json_each(image, images) {
		bool is_only = !tag && json_array_size(images) == 1;
		json_each(entry, json_object_get(image, "RepoTags")) {
			*name = json_is_string(entry) ? json_string_value(entry) : "";
			if (is_only || (tag && text_equal(tag, *name)))
				return image;
			buf_printf(&names, "%s%.100s", names.len ? ", " : "", *name);
		}
		if (is_only)
			return image;
	}
	return fail_null(err, "choose one of its images with --tag: %s",
			 names.len ? names.data : "none has a tag");
}

static int take_layers(struct draft *draft, const struct oci_source *source, const json_t *paths,
		       json_t *manifest, struct error *err)
{
	if (json_array_size(paths) > MOST_LAYERS)
		return fail(err, "an image may have at most %d layers", MOST_LAYERS);
	json_each(path, paths) {
		struct blob blob;
		auto_close int file = open_within(source, path);
		if (file < 0)
			return fail_errno(err, "cannot read layer %zu", path_index + 1);
		if (draft_add_file(draft, file, source->is_scratch, NULL, &blob, err) < 0)
			return fail_within(err, "layer %zu", path_index + 1);
		json_push(json_object_get(manifest, "layers"), descriptor_of(LAYER_TYPE, &blob));
	}
	return 0;
}

/* Only the configuration's digests vouch for these layers, so a plain one is checked at once. */
static int check_plain_layers(const struct draft *draft, const layer_list *layers,
			      struct error *err)
{
	vec_each(layer, layers) {
		auto_close int file =
			open_regular(draft->blobs, digest_hex(&layer->blob.digest), 0);
		const char *type = layer_type_of(file, err);
		if (!type)
			return -1;
		if (text_equal(type, LAYER_TYPE) &&
		    !text_equal(layer->blob.digest.text, layer->content.text))
			return fail(err,
				    "layer %td: its content does not match %s in the image's "
				    "configuration",
				    layer - layers->at + 1, layer->content.text);
	}
	return 0;
}

int docker_take_archive(struct draft *draft, const struct oci_source *source, const char *tag,
			struct error *err)
{
	auto_buf struct buf listing = { 0 };
	auto_buf struct buf bytes = { 0 };
	const char *name = "";
	struct blob blob;
	layer_list layers = { 0 };
	if (read_file(source->dir, "manifest.json", LARGEST_DOCUMENT, &listing) < 0)
		return fail_errno(err, "cannot read its manifest.json");
	json_auto_t *images = json_parse(slice_of(&listing));
	if (!json_array_size(images))
		return fail(err, "its manifest.json is not a list of images");
	const json_t *image = choose_image(images, tag, &name, err);
	if (!image)
		return -1;
	const json_t *config_path = json_object_get(image, "Config");
	auto_close int file = open_within(source, config_path);
	if (file < 0 || read_all(file, LARGEST_DOCUMENT, &bytes) < 0)
		return fail_errno(err, "cannot read its configuration");
	struct digest id = digest_of(slice_of(&bytes));
	if (!strstr(json_string_value(config_path), digest_hex(&id)))
		return fail(err, "its configuration does not match the digest in its name");
	json_auto_t *config = json_parse(slice_of(&bytes));
	json_auto_t *manifest = json_pack("{s[]}", "layers");
	if (!draft->name && is_image_name(name))
		draft->name = arena_printf(draft->arena, "%.255s", name);
	if (oci_check_platform(config, err) < 0 ||
	    take_layers(draft, source, json_object_get(image, "Layers"), manifest, err) < 0 ||
	    layers_read(draft->arena, manifest, config, &layers, err) < 0 ||
	    check_plain_layers(draft, &layers, err) < 0 || draft_unpack(draft, &layers, err) < 0 ||
	    draft_add_bytes(draft, slice_of(&bytes), &blob, err) < 0)
		return -1;
	return draft_finish_with(draft, &blob, &layers, err);
}
