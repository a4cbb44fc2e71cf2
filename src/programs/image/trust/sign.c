/* `cordon image sign`. */
#include "base/text.h"
#include "programs/image/base64.h"
#include "programs/image/commands.h"
#include "programs/image/trust/claim.h"
#include "programs/image/trust/keys.h"
#include "programs/image/trust/signatures.h"
#include "rootfs/seal.h"

/* ECDSA gives other bytes each time, so signing again would only fill the folder. */
static bool has_signed(const struct image *image, const struct key *key,
		       const struct digest *payload)
{
	json_auto_t *records = signatures_load(image->dir);
	json_each(record, records) {
		AUTO(claim_free) struct claim claim = { 0 };
		if (claim_read(record, image, &claim) && claim.form == FORM_SIMPLE &&
		    text_equal(claim.covers.text, payload->text) &&
		    key_verifies(key, payload, slice_of(&claim.signature)))
			return true;
	}
	return false;
}

static int sign_with(const struct image *image, const char *path, json_t *answer, struct error *err)
{
	AUTO(key_free) struct key key = { 0 };
	auto_buf struct buf payload = { 0 }, signature = { 0 };
	if (key_read_private(path, &key, err) < 0)
		return fail_within(err, "the key %s", path);
	json_put(answer, "fingerprint", json_text(key.fingerprint.text));
	simple_payload(&image->named, &payload);
	struct digest covers = digest_of(slice_of(&payload));
	if (has_signed(image, &key, &covers))
		return 0;
	if (key_sign(&key, &covers, &signature, err) < 0)
		return -1;
	json_auto_t *text = base64_text(slice_of(&signature));
	json_auto_t *record = record_of_simple(slice_of(&payload), json_string_value(text));
	return signature_store(image->dir, record, MOST_SIGNATURES, err);
}

static int attach(const struct image *image, const char *path, struct error *err)
{
	auto_buf struct buf text = { 0 };
	AUTO(claim_free) struct claim claim = { 0 };
	if (read_file(AT_FDCWD, path, LARGEST_SIGNATURE, &text) < 0)
		return fail_errno(err, "cannot read %s", path);
	json_auto_t *bundle = json_parse(slice_of(&text));
	json_auto_t *record = bundle ? record_of_bundle(bundle) : NULL;
	if (!claim_read(record, image, &claim))
		return fail(err,
			    "%s is not a sigstore bundle; `cosign sign-blob --new-bundle-format "
			    "--bundle FILE` writes one",
			    path);
	if (!claim.is_approval)
		return fail(err, "%s is an attestation, which approves nothing", path);
	if (!stands_for(&claim.subject, image))
		return fail(err,
			    "%s is a signature of %s; sign the manifest, %s/" IMAGE_BLOBS "/%s",
			    path, claim.subject.text, image->path, digest_hex(&image->digest));
	return signature_store(image->dir, record, MOST_SIGNATURES, err);
}

int image_sign(const struct invocation *call, const struct store *store, struct error *err)
{
	AUTO(image_close) struct image image = NO_IMAGE;
	const char *key = call->values[OPTION_KEY], *bundle = call->values[OPTION_ATTACH];
	if (!key == !bundle)
		return fail(err, "give either --key FILE or --attach FILE");
	if (open_named_image(call->arena, store, call->words.at[0], &image, err) < 0)
		return -1;
	json_auto_t *answer = json_pack("{sisssn}", "v", IMAGE_STORE_VERSION, "digest",
					image.named.text, "fingerprint");
	if (seal_check(&image, true, err) < 0 ||
	    (key ? sign_with(&image, key, answer, err) : attach(&image, bundle, err)) < 0)
		return fail_within(err, "cannot sign");
	if (call->values[OPTION_JSON])
		json_print(answer);
	else if (key)
		print_line("signed %s with the key %s", image.named.text,
			   json_get_text(answer, "fingerprint"));
	else
		print_line("attached to %s; each launch checks it against image.keys",
			   image.named.text);
	return 0;
}
