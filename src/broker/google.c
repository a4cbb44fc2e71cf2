/* What a service account sends to Google. */
#include <openssl/pem.h>

#include "base/text.h"
#include "base/units.h"
#include "broker/broker.h"

enum {
	ASSERTION_LIFE_S = 3600,
	LONGEST_SIGNATURE = 2048
};

/* Takes over the object. */
static const char *encoded_part(struct arena *arena, json_t *object)
{
	auto_free char *text = must_have(json_dumps(must_have(object), JSON_COMPACT));
	json_decref(object);
	return base64_of(arena, slice_of_text(text), true);
}

static const char *sign(struct arena *arena, const char *pem, const char *text)
{
	uint8_t signature[LONGEST_SIGNATURE];
	size_t len = sizeof signature;
	BIO *source = must_have(BIO_new_mem_buf(pem, -1));
	EVP_PKEY *key = PEM_read_bio_PrivateKey(source, NULL, NULL, "");
	EVP_MD_CTX *context = must_have(EVP_MD_CTX_new());
	bool is_signed =
		key && EVP_PKEY_is_a(key, "RSA") &&
		EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key) == 1 &&
		EVP_DigestSign(context, signature, &len, (const uint8_t *)text, strlen(text)) == 1;
	EVP_MD_CTX_free(context);
	EVP_PKEY_free(key);
	BIO_free(source);
	return is_signed ? base64_of(arena, (struct slice){ signature, len }, true) : NULL;
}

const char *google_token_request(struct arena *arena, const json_t *credential, struct error *err)
{
	json_int_t now = wall_clock_ms() / 1000;
	const char *header =
		encoded_part(arena, json_pack("{sssssO*}", "alg", "RS256", "typ", "JWT", "kid",
					      json_object_get(credential, "key_id")));
	const char *claims = encoded_part(
		arena, json_pack("{sssssssIsI}", "iss", json_get_text(credential, "email"), "scope",
				 "https://www.googleapis.com/auth/cloud-platform", "aud",
				 "https://oauth2.googleapis.com/token", "iat", now, "exp",
				 now + ASSERTION_LIFE_S));
	const char *signed_part = arena_printf(arena, "%s.%s", header, claims);
	const char *signature = sign(arena, json_get_text(credential, "key"), signed_part);
	if (!signature) {
		error_format(err, 0, "the service account's private_key is no RSA key in PEM form");
		return NULL;
	}
	secrets_learn(&broker.secrets, signature);
	return arena_printf(
		arena, "grant_type=%s&assertion=%s.%s",
		percent_encoded(arena, "urn:ietf:params:oauth:grant-type:jwt-bearer", ""),
		signed_part, signature);
}

#define AND(permission) ",\"aiplatform." permission "\""

/* With any of these, a leaked token could run code in the project. */
const char *google_permissions_request(void)
{
	return "{\"permissions\":[\"aiplatform.customJobs.create\"" AND("trainingPipelines.create")
		AND("pipelineJobs.create") AND("hyperparameterTuningJobs.create")
			AND("nasJobs.create") AND("reasoningEngines.create")
				AND("notebookExecutionJobs.create") AND("notebookRuntimes.assign")
					AND("models.upload") AND("batchPredictionJobs.create")
						AND("endpoints.deploy") "]}";
}
