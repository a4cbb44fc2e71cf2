#include "programs/image/trust/signatures.h"

#include <sys/file.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "programs/image/trust/claim.h"

int signature_store(int dir, const json_t *record, size_t most, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_free char *dumped = must_have(json_dumps(record, JSON_COMPACT | JSON_SORT_KEYS));
	struct slice text = slice_of_text(dumped);
	struct digest digest = digest_of(text);
	const char *name = arena_printf(&arena, "%s.json", digest_hex(&digest));
	string_list names = { 0 };
	if (text.len > LARGEST_SIGNATURE) {
		error_format(err, EFBIG, "it is over %s", format_size(LARGEST_SIGNATURE).text);
		return -1;
	}
	mkdirat(dir, IMAGE_SIGNATURES, 0700);
	auto_close int folder = open_beneath(dir, IMAGE_SIGNATURES, O_RDONLY | O_DIRECTORY);
	if (folder < 0 || flock(folder, LOCK_EX) < 0 ||
	    list_folder(&arena, folder, ".", &names) < 0)
		return fail_errno(err, "cannot store the signature");
	if (names.len >= most && !list_has(&names, name)) {
		error_format(err, 0, "the image has %zu signatures, and takes no more", names.len);
		err->code = EMLINK;
		return -1;
	}
	return replace_file(folder, name, text.ptr, text.len) < 0
		       ? fail_errno(err, "cannot store the signature")
		       : 0;
}

json_t *signatures_load(int dir)
{
	auto_arena struct arena arena = { 0 };
	string_list names = { 0 };
	json_t *records = json_array();
	list_folder(&arena, dir, IMAGE_SIGNATURES, &names);
	vec_sort(&names, compare_strings);
	for (size_t i = 0; i < names.len && i < MOST_SIGNATURES; i++) {
		auto_buf struct buf text = { 0 };
		const char *path = path_join(&arena, IMAGE_SIGNATURES, names.at[i]);
		json_t *record = read_file(dir, path, LARGEST_SIGNATURE, &text) < 0
					 ? NULL
					 : json_parse(slice_of(&text));
		json_push(records, record ? record : json_null());
	}
	return records;
}

/* These steps return 1 once there is no room for more, and otherwise 0, or -1. */
static int keep(int dir, const json_t *record, struct error *err)
{
	if (signature_store(dir, record, MOST_TAKEN_SIGNATURES, err) == 0)
		return 0;
	if (err->code != EMLINK && err->code != EFBIG)
		return -1;
	say("a signature is left out: %s", err->text);
	return err->code == EMLINK;
}

int signatures_merge(const struct draft *draft, int dir, struct error *err)
{
	json_auto_t *records = signatures_load(draft->image);
	int status = 0;
	for (size_t i = 0; !status && i < json_array_size(records); i++)
		if (json_is_object(json_array_get(records, i)))
			status = keep(dir, json_array_get(records, i), err);
	return status < 0 ? -1 : 0;
}

bool is_signature_layer(const json_t *manifest, const json_t *layer)
{
	const char *type = json_get_text(layer, "mediaType"),
		   *predicate =
			   json_get_text(json_object_get(manifest, "annotations"), PREDICATE_NOTE);
	return text_equal(type, SIMPLE_TYPE) ||
	       (text_starts(type, BUNDLE_FAMILY) &&
		(!*predicate || text_equal(predicate, APPROVAL_PREDICATE)));
}

/* Lists of lists can name one large document millions of times. */
static json_t *load_or_say(struct draft *draft, const struct oci_source *source, const char *digest,
			   struct buf *bytes)
{
	struct error err;
	if (draft->signature_documents++ == MOST_SIGNATURE_DOCUMENTS)
		say("further signatures are left out: at most %d of their documents are read",
		    MOST_SIGNATURE_DOCUMENTS);
	if (draft->signature_documents > MOST_SIGNATURE_DOCUMENTS)
		return NULL;
	json_t *document = oci_load(source, digest, bytes, &err);
	if (!document)
		say("a signature is left out: %s", err.text);
	return document;
}

static int take_layer(struct draft *draft, const struct oci_source *source, const json_t *layer,
		      struct error *err)
{
	auto_buf struct buf bytes = { 0 };
	AUTO(claim_free) struct claim claim = { 0 };
	const char *digest = json_get_text(layer, "digest"),
		   *signature = json_get_text(json_object_get(layer, "annotations"), SIMPLE_NOTE);
	json_auto_t *document = load_or_say(draft, source, digest, &bytes);
	if (!document)
		return 0;
	json_auto_t *record = text_equal(json_get_text(layer, "mediaType"), SIMPLE_TYPE)
				      ? record_of_simple(slice_of(&bytes), signature)
				      : record_of_bundle(document);
	if (!claim_read(record, NULL, &claim)) {
		say("a signature is left out: %s is in no form that cosign writes", digest);
		return 0;
	}
	return claim.is_approval ? keep(draft->image, record, err) : 0;
}

static int take_manifest(struct draft *draft, const struct oci_source *source,
			 const json_t *manifest, struct error *err)
{
	const json_t *layers = json_object_get(manifest, "layers");
	int status = 0;
	for (size_t i = 0; !status && i < json_array_size(layers) && i < MOST_SIGNATURES; i++)
		if (is_signature_layer(manifest, json_array_get(layers, i)))
			status = take_layer(draft, source, json_array_get(layers, i), err);
	return status;
}

int signatures_take(struct draft *draft, const struct oci_source *source, const char *digest,
		    struct error *err)
{
	json_auto_t *document = load_or_say(draft, source, digest, NULL);
	const json_t *entries = json_object_get(document, "manifests");
	int status = take_manifest(draft, source, document, err);
	for (size_t i = 0; !status && i < json_array_size(entries) && i < MOST_SIGNATURES; i++) {
		json_auto_t *manifest = load_or_say(
			draft, source, json_get_text(json_array_get(entries, i), "digest"), NULL);
		status = take_manifest(draft, source, manifest, err);
	}
	return status < 0 ? -1 : 0;
}

int signatures_take_unlisted(struct draft *draft, const struct oci_source *source,
			     struct error *err)
{
	auto_close int blobs =
		openat(source->dir, "blobs/sha256", O_PATH | O_DIRECTORY | O_CLOEXEC);
	string_list names = { 0 };
	int status = 0;
	list_folder(draft->arena, blobs, ".", &names);
	for (size_t i = 0; !status && i < names.len; i++) {
		auto_buf struct buf bytes = { 0 };
		if (read_file(blobs, names.at[i], LARGEST_SIGNATURE, &bytes) < 0)
			continue;
		json_auto_t *manifest = json_parse(slice_of(&bytes));
		const char *subject = json_get_text(json_object_get(manifest, "subject"), "digest");
		if (*subject && (text_equal(subject, draft->manifest.text) ||
				 list_has(&draft->indexes, subject)))
			status = take_manifest(draft, source, manifest, err);
	}
	return status < 0 ? -1 : 0;
}
