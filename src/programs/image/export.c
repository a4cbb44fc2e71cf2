/* `cordon image export`: a layout as `cosign save` writes it, with tags for skopeo. */
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "programs/image/base64.h"
#include "programs/image/commands.h"
#include "programs/image/trust/claim.h"
#include "programs/image/trust/signatures.h"

#define KIND(name) "dev.cosignproject.cosign/" name
#define EMPTY_TYPE "application/vnd.oci.empty.v1+json"

struct export
{
	struct arena *arena;
	const struct image *image;
	int blobs;
	json_t *entries; /* of index.json */
	int cause;       /* the errno of the first small blob that could not be written */
};

static json_t *add_bytes(struct export *export, const char *type, struct slice bytes)
{
	struct blob blob = { digest_of(bytes), bytes.len };
	if (create_file(export->blobs, digest_hex(&blob.digest), 0644, bytes.ptr, bytes.len) < 0 &&
	    errno != EEXIST && !export->cause)
		export->cause = errno;
	return descriptor_of(type, &blob);
}

/* Takes over the document. */
static json_t *add_document(struct export *export, const char *type, json_t *document)
{
	auto_free char *text = must_have(json_dumps(document, JSON_COMPACT));
	json_decref(document);
	return add_bytes(export, type, slice_of_text(text));
}

static void add_entry(struct export *export, json_t *descriptor, const char *tag, const char *kind)
{
	json_put(descriptor, "annotations", json_pack("{ssss*}", REF_NAME, tag, "kind", kind));
	json_push(export->entries, descriptor);
}

static json_t *manifest_of(struct export *export, const char *config_type, json_t *layers)
{
	return json_pack("{sisssosO}", "schemaVersion", 2, "mediaType", MANIFEST_TYPE, "config",
			 add_bytes(export, config_type, slice_of_text("{}")), "layers", layers);
}

static json_t *add_simple(struct export *export, const json_t *record)
{
	auto_buf struct buf payload = { 0 };
	base64_get(record, "payload", &payload);
	json_t *layer = add_bytes(export, SIMPLE_TYPE, slice_of(&payload));
	json_put(layer, "annotations",
		 json_pack("{ss}", SIMPLE_NOTE, json_get_text(record, "signature")));
	return layer;
}

static json_t *add_bundle(struct export *export, const json_t *record)
{
	return add_document(export, BUNDLE_TYPE, json_incref(json_object_get(record, "bundle")));
}

static json_t *add_referrer(struct export *export, const json_t *record, const json_t *subject)
{
	json_auto_t *layers = json_pack("[o]", add_bundle(export, record));
	json_t *manifest = manifest_of(export, EMPTY_TYPE, layers);
	json_put(manifest, "artifactType", json_text(BUNDLE_TYPE));
	json_put(manifest, "subject", json_deep_copy(subject));
	json_put(manifest, "annotations",
		 json_pack("{ssss}", "dev.sigstore.bundle.content", "dsse-envelope", PREDICATE_NOTE,
			   APPROVAL_PREDICATE));
	json_t *descriptor = add_document(export, MANIFEST_TYPE, manifest);
	json_put(descriptor, "artifactType", json_text(BUNDLE_TYPE));
	return descriptor;
}

/* Returns how many of the records are about the subject, which is a descriptor. */
static size_t add_signatures(struct export *export, const json_t *records, const json_t *subject)
{
	json_auto_t *simple = json_array(), *referrers = json_array(), *detached = json_array();
	const char *digest = json_get_text(subject, "digest");
	const char *tag = arena_printf(export->arena, "sha256-%s", digest + strlen(DIGEST_PREFIX));
	json_each(record, records) {
		AUTO(claim_free) struct claim claim = { 0 };
		if (!claim_read(record, export->image, &claim) || !claim.is_approval ||
		    !text_equal(claim.subject.text, digest))
			continue;
		if (claim.form == FORM_SIMPLE)
			json_push(simple, add_simple(export, record));
		else if (claim.form == FORM_DSSE)
			json_push(referrers, add_referrer(export, record, subject));
		else
			json_push(detached, add_bundle(export, record));
	}
	if (json_array_size(simple))
		add_entry(export,
			  add_document(export, MANIFEST_TYPE,
				       manifest_of(export, CONFIG_TYPE, simple)),
			  arena_printf(export->arena, "%s.sig", tag),
			  text_equal(digest, export->image->named.text) ? KIND("sigs") : NULL);
	if (json_array_size(referrers))
		add_entry(export,
			  add_document(export, INDEX_TYPE,
				       json_pack("{sisssO}", "schemaVersion", 2, "mediaType",
						 INDEX_TYPE, "manifests", referrers)),
			  tag, NULL);
	/* Apart from the referrers, where cosign would take them for the image's only signatures.
	 */
	if (json_array_size(detached))
		add_entry(export,
			  add_document(export, MANIFEST_TYPE,
				       manifest_of(export, EMPTY_TYPE, detached)),
			  arena_printf(export->arena, "%s.blob", tag), NULL);
	return json_array_size(simple) + json_array_size(referrers) + json_array_size(detached);
}

static int copy_blob(const struct export *export, const json_t *descriptor, struct error *err)
{
	struct digest digest;
	struct blob found;
	if (!digest_parse(json_get_text(descriptor, "digest"), &digest))
		return fail(err, "its manifest is damaged");
	const char *hex = digest_hex(&digest);
	auto_close int from =
		open_regular(export->image->dir, path_join(export->arena, IMAGE_BLOBS, hex), 0);
	auto_close int to = from < 0 ? -1
				     : openat(export->blobs, hex,
					      O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
	if (to < 0)
		return errno == EEXIST ? 0 : fail_errno(err, "cannot copy %s", digest.text);
	if (hash_file(from, to, LARGEST_IMAGE, "exporting", &found, err) < 0)
		return -1;
	return text_equal(found.digest.text, digest.text)
		       ? 0
		       : fail(err, "the stored %s does not match that digest", digest.text);
}

static json_t *copy_document(struct export *export, const char *folder, const struct digest *digest,
			     const char *usual_type, struct error *err)
{
	auto_buf struct buf bytes = { 0 };
	if (document_read(export->image->dir, path_join(export->arena, folder, digest_hex(digest)),
			  digest, &bytes, err) < 0)
		return NULL;
	json_auto_t *document = json_parse(slice_of(&bytes));
	const char *type = json_get_text(document, "mediaType");
	return add_bytes(export, *type ? type : usual_type, slice_of(&bytes));
}

static int fill_layout(struct export *export, struct error *err)
{
	const struct image *image = export->image;
	bool has_index = !text_equal(image->named.text, image->digest.text);
	json_auto_t *records = signatures_load(image->dir);
	json_each(layer, json_object_get(image->manifest, "layers"))
		if (copy_blob(export, layer, err) < 0)
			return -1;
	if (copy_blob(export, json_object_get(image->manifest, "config"), err) < 0)
		return -1;
	json_auto_t *manifest =
		copy_document(export, IMAGE_BLOBS, &image->digest, MANIFEST_TYPE, err);
	json_auto_t *top = manifest && has_index ? copy_document(export, IMAGE_INDEXES,
								 &image->named, INDEX_TYPE, err)
						 : json_incref(manifest);
	if (!top)
		return -1;
	for (struct digest at = image->named, next;
	     image_listed_through(image, &at, &next) && !text_equal(next.text, image->digest.text);
	     at = next) {
		json_auto_t *inner = copy_document(export, IMAGE_INDEXES, &next, INDEX_TYPE, err);
		if (!inner)
			return -1;
	}
	add_entry(export, json_deep_copy(top), "latest",
		  has_index ? KIND("imageIndex") : KIND("image"));
	size_t left = json_array_size(records) - add_signatures(export, records, top);
	if (has_index)
		left -= add_signatures(export, records, manifest);
	if (left)
		say("left out %zu signature%s of other digests; for those of an index, export the "
		    "index's digest",
		    left, left == 1 ? "" : "s");
	errno = export->cause;
	return export->cause ? fail_errno(err, "cannot write the image's layout") : 0;
}

static int write_export(struct arena *arena, const struct image *image, const char *path,
			struct error *err)
{
	auto_close int dir = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	auto_close int blobs = dir < 0 ? -1 : make_dirs_beneath(dir, "blobs/sha256", 0755);
	json_auto_t *entries = json_array();
	if (blobs < 0)
		return fail_errno(err, "cannot write there");
	/* index.json comes last, so that what a killed export leaves is no layout. */
	return fill_layout(&(struct export){ arena, image, blobs, entries }, err) < 0
		       ? -1
		       : write_layout(dir, json_incref(entries), err);
}

int image_export(const struct invocation *call, const struct store *store, struct error *err)
{
	AUTO(image_close) struct image image = NO_IMAGE;
	const char *path = call->words.at[1];
	struct error ignored;
	if (open_named_image(call->arena, store, call->words.at[0], &image, err) < 0)
		return -1;
	if (text_equal(path, "-") || text_ends(path, ".tar"))
		return fail(
			err,
			"export writes a folder; for an archive, then run `tar -C DIR -cf FILE .`");
	if (mkdir(path, 0755) < 0)
		return fail_errno(err, "cannot make the new folder %s", path);
	if (write_export(call->arena, &image, path, err) == 0)
		return 0;
	tree_remove(AT_FDCWD, path, &ignored);
	return fail_within(err, "cannot export to %s", path);
}
