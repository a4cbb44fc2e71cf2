#include "programs/image/oci.h"

#include "base/path.h"
#include "base/text.h"
#include "programs/image/trust/signatures.h"

enum {
	MOST_NAMED = 10,
	LONGEST_NAME = 255
};

int oci_check_platform(const json_t *config, struct error *err)
{
	const char *os = json_get_text(config, "os"),
		   *machine = json_get_text(config, "architecture");
	if ((*os && !text_equal(os, "linux")) ||
	    (*machine && !text_equal(machine, OCI_ARCHITECTURE)))
		return fail(
			err,
			"the image is for %.20s/%.20s, and this machine is linux/" OCI_ARCHITECTURE,
			os, machine);
	return 0;
}

static int take_layers(struct draft *draft, const struct oci_source *source,
		       const layer_list *layers, struct error *err)
{
	for (size_t i = 0; i < layers->len; i++) {
		const struct blob *expected = &layers->at[i].blob;
		struct blob found;
		const char *path = oci_blob_path(draft->arena, source, &expected->digest);
		/* A link could lead to a user's file, which must be copied, not sealed. */
		auto_close int own =
			source->is_scratch ? open_beneath(source->dir, path, O_RDONLY | O_NONBLOCK)
					   : -1;
		auto_close int file = own < 0 ? open_regular(source->dir, path, 0) : -1;
		if (own < 0 && file < 0)
			return fail_errno(err, "layer %zu: cannot read %s", i + 1,
					  expected->digest.text);
		if (draft_add_file(draft, own < 0 ? file : own, own >= 0, expected, &found, err) <
		    0)
			return fail_within(err, "layer %zu", i + 1);
	}
	return 0;
}

static int take_manifest(struct draft *draft, const struct oci_source *source,
			 const json_t *manifest, struct slice bytes, struct error *err)
{
	auto_buf struct buf config_bytes = { 0 };
	const char *type = json_get_text(manifest, "mediaType");
	struct blob blob;
	layer_list layers = { 0 };
	if (!json_array_size(json_object_get(manifest, "layers")))
		return fail(err, "the image has no layers");
	json_auto_t *config =
		oci_load(source, json_get_text(json_object_get(manifest, "config"), "digest"),
			 &config_bytes, err);
	if (!config)
		return fail_within(err, "its configuration");
	if (oci_check_platform(config, err) < 0 ||
	    layers_read(draft->arena, manifest, config, &layers, err) < 0 ||
	    take_layers(draft, source, &layers, err) < 0 ||
	    draft_add_bytes(draft, slice_of(&config_bytes), &blob, err) < 0 ||
	    draft_add_bytes(draft, bytes, &blob, err) < 0 ||
	    (!draft_is_stored(draft, &blob.digest) && draft_unpack(draft, &layers, err) < 0))
		return -1;
	return draft_finish(draft, &blob, *type ? type : MANIFEST_TYPE, err);
}

static json_t *load_listed(const void *source, const char *digest, struct buf *bytes,
			   struct error *err)
{
	return oci_load(source, digest, bytes, err);
}

int oci_take_image(struct draft *draft, const struct oci_source *source, const char *digest,
		   struct error *err)
{
	auto_buf struct buf bytes = { 0 };
	json_auto_t *manifest = oci_find_manifest(draft, load_listed, source, digest, &bytes, err);
	return manifest ? take_manifest(draft, source, manifest, slice_of(&bytes), err) : -1;
}

static const char *name_of(const json_t *descriptor)
{
	const json_t *notes = json_object_get(descriptor, "annotations");
	const char *full = json_get_text(notes, "io.containerd.image.name");
	return *full ? full : json_get_text(notes, REF_NAME);
}

static bool is_for_another(const struct draft *draft, const json_t *attachment)
{
	const json_t *notes = json_object_get(attachment, "annotations");
	const char *tag = json_get_text(notes, REF_NAME),
		   *subject =
			   text_starts(tag, "sha256-") ? tag : json_get_text(notes, SUBJECT_NOTE);
	vec_each(index, &draft->indexes)
		if (strstr(subject, *index + strlen(DIGEST_PREFIX)))
			return false;
	return *subject && !strstr(subject, digest_hex(&draft->manifest));
}

/* Whether they are one image, built for two levels of this processor. */
static bool are_variants(const json_t *left, const json_t *right)
{
	return text_equal(name_of(left), name_of(right)) && oci_level(left) && oci_level(right) &&
	       oci_level(left) != oci_level(right);
}

static const json_t *choose_image(const json_t *index, const char *tag, struct error *err)
{
	auto_buf struct buf names = { 0 };
	const json_t *chosen = NULL;
	size_t count = 0;
	json_each(entry, json_object_get(index, "manifests")) {
		const json_t *platform = json_object_get(entry, "platform");
		const char *name = name_of(entry), *digest = json_get_text(entry, "digest");
		if (oci_is_attachment(entry) || (platform && !oci_level(entry)))
			continue;
		if (entry_index < MOST_NAMED)
			buf_printf(&names, "%s%.100s", names.len ? ", " : "",
				   *name ? name : digest);
		if (tag && !text_equal(tag, name) && !text_equal(tag, digest) &&
		    !text_equal(tag,
				json_get_text(json_object_get(entry, "annotations"), REF_NAME)))
			continue;
		if (chosen && are_variants(chosen, entry)) {
			chosen = oci_level(entry) < oci_level(chosen) ? entry : chosen;
			continue;
		}
		count += !chosen || !text_equal(json_get_text(chosen, "digest"), digest);
		chosen = entry;
	}
	if (count == 1)
		return chosen;
	if (names.len)
		error_format(err, 0, "%s; choose one of these with --tag: %s",
			     count ? "it holds several images" : "it holds no image with that tag",
			     names.data);
	else
		error_format(err, 0, "it holds no image for linux/" OCI_ARCHITECTURE);
	return NULL;
}

int oci_take_layout(struct draft *draft, const struct oci_source *source, const char *tag,
		    struct error *err)
{
	auto_buf struct buf bytes = { 0 };
	if (read_file(source->dir, "index.json", LARGEST_DOCUMENT, &bytes) < 0)
		return fail_errno(err, "cannot read its index.json");
	json_auto_t *index = json_parse(slice_of(&bytes));
	if (!json_is_object(index))
		return fail(err, "its index.json is not a JSON object");
	const json_t *chosen = choose_image(index, tag, err);
	if (!chosen || oci_take_image(draft, source, json_get_text(chosen, "digest"), err) < 0)
		return -1;
	if (!draft->name && is_image_name(name_of(chosen)) &&
	    strlen(name_of(chosen)) <= LONGEST_NAME)
		draft->name = arena_strdup(draft->arena, name_of(chosen));
	json_each(entry, json_object_get(index, "manifests"))
		if (oci_is_attachment(entry) && !is_for_another(draft, entry) &&
		    signatures_take(draft, source, json_get_text(entry, "digest"), err) < 0)
			return -1;
	return signatures_take_unlisted(draft, source, err);
}
