/* A report as a run keeps it, with all that is needed to check it again. */
#include "attestation/attestation.h"
#include "base/base64.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

enum {
	STORED_VERSION = 1
};

static json_t *encode(struct slice bytes)
{
	auto_arena struct arena arena = { 0 };
	return json_text(bytes.len ? base64_of(&arena, bytes, false) : "");
}

int attestation_write(int dir, const char *name, const struct stored_attestation *stored,
		      struct error *err)
{
	json_auto_t *file = json_pack("{si}", "version", STORED_VERSION);
	json_put(file, "time", json_text(format_moment(stored->time).text));
	json_put(file, "provider", json_text(stored->evidence.provider));
	json_put(file, "host_key", json_text(stored->host_key));
	json_put(file, "nonce", encode((struct slice){ stored->nonce, sizeof stored->nonce }));
	json_put(file, "report", encode(slice_of(&stored->evidence.report)));
	json_put(file, "certificates", encode(slice_of(&stored->evidence.certificates)));
	json_put(file, "facts", stored->facts ? json_incref(stored->facts) : json_null());
	return json_write_file(dir, name, file) < 0 ? fail_errno(err, "cannot write %s", name) : 0;
}

static const char *text_at(const json_t *file, const char *key, size_t longest)
{
	const json_t *value = json_object_get(file, key);
	const char *text = json_string_value(value);
	return text && strlen(text) == json_string_length(value) && strlen(text) <= longest ? text
											    : NULL;
}

static bool decode(const json_t *file, const char *key, size_t largest, struct buf *out)
{
	const char *text = text_at(file, key, SIZE_MAX);
	return text && base64_read(text, out) && out->len <= largest;
}

/* Returns the key of a bad member, or NULL. */
static const char *read_members(struct arena *arena, const json_t *file,
				struct stored_attestation *stored)
{
	auto_buf struct buf nonce = { 0 };
	struct error ignored;
	const char *provider = text_at(file, "provider", LONGEST_PROVIDER),
		   *host_key = text_at(file, "host_key", LONGEST_HOST_KEY);
	if (parse_moment(json_get_text(file, "time"), &stored->time, &ignored) < 0)
		return "time";
	if (!provider && !json_is_null(json_object_get(file, "provider")))
		return "provider";
	if (!host_key)
		return "host_key";
	if (!decode(file, "nonce", sizeof stored->nonce, &nonce) ||
	    nonce.len != sizeof stored->nonce)
		return "nonce";
	if (!decode(file, "report", LARGEST_REPORT, &stored->evidence.report))
		return "report";
	if (!decode(file, "certificates", LARGEST_CERTIFICATES, &stored->evidence.certificates))
		return "certificates";
	memcpy(stored->nonce, nonce.data, nonce.len);
	stored->evidence.provider = provider ? arena_strdup(arena, provider) : NULL;
	stored->host_key = arena_strdup(arena, host_key);
	stored->facts = json_incref(json_object_get(file, "facts"));
	return NULL;
}

int attestation_parse(struct arena *arena, struct slice text, struct stored_attestation *stored,
		      struct error *err)
{
	*stored = (struct stored_attestation){ 0 };
	json_auto_t *file = json_parse(text);
	if (!json_is_integer(json_object_get(file, "version")))
		return fail(err, "it is not a stored attestation");
	if (json_get_int(file, "version") != STORED_VERSION)
		return fail(err, "it has version %lld, and this cordon reads version %d",
			    json_get_int(file, "version"), STORED_VERSION);
	const char *bad = read_members(arena, file, stored);
	return bad ? fail(err, "its `%s` is missing or malformed", bad) : 0;
}

int attestation_read(struct arena *arena, int dir, const char *name,
		     struct stored_attestation *stored, struct error *err)
{
	auto_buf struct buf text = { 0 };
	*stored = (struct stored_attestation){ 0 };
	if (read_file(dir, name, LARGEST_STORED_ATTESTATION, &text) < 0)
		return fail_errno(err, "cannot read %s", name);
	return attestation_parse(arena, slice_of(&text), stored, err) < 0
		       ? fail_within(err, "%s", name)
		       : 0;
}

void stored_attestation_free(struct stored_attestation *stored)
{
	evidence_free(&stored->evidence);
	json_decref(stored->facts);
	stored->facts = NULL;
}
