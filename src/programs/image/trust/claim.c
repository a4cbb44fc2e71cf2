#include "programs/image/trust/claim.h"

#include "base/text.h"
#include "programs/image/base64.h"

#define SIMPLE_KIND "cosign container image signature"
#define STATEMENT_TYPE "application/vnd.in-toto+json"

json_t *record_of_simple(struct slice payload, const char *signature)
{
	return json_pack("{sisoso}", "v", IMAGE_STORE_VERSION, "payload", base64_text(payload),
			 "signature", json_text(signature));
}

json_t *record_of_bundle(json_t *bundle)
{
	return json_pack("{sisO}", "v", IMAGE_STORE_VERSION, "bundle", bundle);
}

/* A stored image belongs to no repository, and cosign does not check that field. */
void simple_payload(const struct digest *subject, struct buf *payload)
{
	buf_printf(payload,
		   "{\"critical\":{\"identity\":{\"docker-reference\":\"\"},"
		   "\"image\":{\"docker-manifest-digest\":\"%s\"},"
		   "\"type\":\"" SIMPLE_KIND "\"},\"optional\":null}",
		   subject->text);
}

bool stands_for(const struct digest *digest, const struct image *image)
{
	return digest->text[0] &&
	       (text_equal(digest->text, image->digest.text) || image_is_listed_by(image, digest));
}

static bool read_simple(const json_t *record, struct claim *claim)
{
	auto_buf struct buf payload = { 0 };
	if (!base64_get(record, "payload", &payload) ||
	    !base64_get(record, "signature", &claim->signature))
		return false;
	json_auto_t *document = json_parse(slice_of(&payload));
	const json_t *critical = json_object_get(document, "critical");
	claim->form = FORM_SIMPLE;
	claim->covers = digest_of(slice_of(&payload));
	claim->is_approval = text_equal(json_get_text(critical, "type"), SIMPLE_KIND);
	return digest_parse(
		json_get_text(json_object_get(critical, "image"), "docker-manifest-digest"),
		&claim->subject);
}

static bool read_envelope(const json_t *envelope, const struct image *image, struct claim *claim)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf payload = { 0 }, covered = { 0 };
	const char *type = json_get_text(envelope, "payloadType");
	/* A sigstore bundle's envelope has exactly one signature. */
	if (!base64_get(envelope, "payload", &payload) ||
	    !base64_get(json_array_get(json_object_get(envelope, "signatures"), 0), "sig",
			&claim->signature))
		return false;
	buf_printf(&covered, "DSSEv1 %zu %s %zu ", strlen(type), type, payload.len);
	buf_add(&covered, payload.data, payload.len);
	json_auto_t *statement = json_parse(slice_of(&payload));
	claim->form = FORM_DSSE;
	claim->covers = digest_of(slice_of(&covered));
	claim->is_approval =
		text_equal(type, STATEMENT_TYPE) &&
		text_equal(json_get_text(statement, "predicateType"), APPROVAL_PREDICATE);
	json_each(subject, json_object_get(statement, "subject")) {
		const char *hex = json_get_text(json_object_get(subject, "digest"), "sha256");
		struct digest digest;
		if (!digest_parse(arena_printf(&arena, DIGEST_PREFIX "%s", hex), &digest))
			continue;
		claim->subject = digest;
		if (!image || stands_for(&digest, image))
			break;
	}
	return claim->subject.text[0];
}

static bool read_message(const json_t *message, struct claim *claim)
{
	auto_buf struct buf hash = { 0 };
	const json_t *digest = json_object_get(message, "messageDigest");
	if (!text_equal(json_get_text(digest, "algorithm"), "SHA2_256") ||
	    !base64_get(digest, "digest", &hash) || hash.len != DIGEST_BYTES)
		return false;
	claim->form = FORM_BLOB;
	claim->covers = claim->subject = digest_from_hash((uint8_t *)hash.data);
	claim->is_approval = true;
	return base64_get(message, "signature", &claim->signature);
}

bool claim_read(const json_t *record, const struct image *image, struct claim *claim)
{
	const json_t *bundle = json_object_get(record, "bundle"),
		     *envelope = json_object_get(bundle, "dsseEnvelope");
	if (json_get_int(record, "v") != IMAGE_STORE_VERSION)
		return false;
	if (!bundle)
		return read_simple(record, claim);
	return envelope ? read_envelope(envelope, image, claim)
			: read_message(json_object_get(bundle, "messageSignature"), claim);
}

void claim_free(struct claim *claim)
{
	buf_free(&claim->signature);
}
