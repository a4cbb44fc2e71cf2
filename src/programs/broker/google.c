/* Google's ways to a token, and the check of what that token may do. */
#include <openssl/pem.h>

#include "base/text.h"
#include "base/units.h"
#include "programs/broker/exchange.h"

#define SCOPE "https://www.googleapis.com/auth/cloud-platform"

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

const char *google_token_request(struct arena *arena, const struct credential *credential,
				 struct error *err)
{
	json_int_t now = wall_clock_ms() / 1000;
	const char *header =
		encoded_part(arena, json_pack("{ssssss*}", "alg", "RS256", "typ", "JWT", "kid",
					      credential->google.key_id));
	const char *claims = encoded_part(
		arena, json_pack("{sssssssIsI}", "iss", credential->about.account, "scope", SCOPE,
				 "aud", "https://oauth2.googleapis.com/token", "iat", now, "exp",
				 now + ASSERTION_LIFE_S));
	const char *signed_part = arena_printf(arena, "%s.%s", header, claims);
	const char *signature = sign(arena, credential->google.key, signed_part);
	if (!signature)
		return fail_null(err,
				 "the service account's private_key is no RSA key in PEM form");
	secrets_learn(&broker.secrets, signature);
	return arena_printf(
		arena, "grant_type=%s&assertion=%s.%s",
		percent_encoded(arena, "urn:ietf:params:oauth:grant-type:jwt-bearer", ""),
		signed_part, signature);
}

/* One for each step. They last, since a look-up can outlive its transfer. */
static struct origin_server key_server = { { "oauth2.googleapis.com" }, 443, true },
			    project_server = { { "cloudresourcemanager.googleapis.com" },
					       443,
					       true },
			    source_server, exchange_server, impersonation_server;

/* Only the model's route has such a credential, and it is renewed once at a time. */
static answer_handler *on_token;

static struct exchange *begin_step(struct route *route, const struct https_request *request,
				   struct origin_server *server, const char *body, const char *type,
				   answer_handler *answered)
{
	buf_truncate(&server->addresses, 0);
	host_parse_text(request->host, &server->host);
	server->port = (uint16_t)request->port;
	server->is_tls = true;
	return exchange_begin(route, server, request->target, body, type, answered);
}

static void start_as(struct exchange *exchange, const char *token)
{
	auto_arena struct arena arena = { 0 };
	transfer_add_header(&exchange->transfer, "Authorization",
			    arena_printf(&arena, "Bearer %s", token));
	transfer_start(&exchange->transfer);
}

static void on_impersonated(struct route *route, const json_t *answer, const char *error)
{
	int64_t ends_at = 0;
	struct error ignored;
	parse_moment(json_get_text(answer, "expireTime"), &ends_at, &ignored);
	json_auto_t *usual =
		json_pack("{sssI}", "access_token", json_get_text(answer, "accessToken"),
			  "expires_in", (json_int_t)(ends_at - wall_clock_ms()) / 1000);
	on_token(route, usual, error);
}

static void on_exchanged(struct route *route, const json_t *answer, const char *error)
{
	const char *token = json_get_text(answer, "access_token");
	if (error || !is_valid_secret(token) || !route->credential.google.impersonation.host) {
		on_token(route, answer, error);
		return;
	}
	secrets_learn(&broker.secrets, token);
	start_as(begin_step(route, &route->credential.google.impersonation, &impersonation_server,
			    "{\"scope\":[\"" SCOPE "\"]}", "application/json", on_impersonated),
		 token);
}

/* RFC 8693. */
static void exchange_subject(struct route *route, const char *subject)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf form = { 0 };
	const char *const fields[][2] = {
		{ "grant_type", "urn:ietf:params:oauth:grant-type:token-exchange" },
		{ "audience", route->credential.google.audience },
		{ "scope", SCOPE },
		{ "requested_token_type", "urn:ietf:params:oauth:token-type:access_token" },
		{ "subject_token", subject },
		{ "subject_token_type", route->credential.google.subject_type },
	};
	array_each(field, fields)
		buf_printf(&form, "%s%s=%s", form.len ? "&" : "", (*field)[0],
			   percent_encoded(&arena, (*field)[1], ""));
	transfer_start(&begin_step(route, &route->credential.google.exchange, &exchange_server,
				   form.data, FORM_TYPE, on_exchanged)
				->transfer);
}

static void on_subject(struct route *route, const json_t *answer, const char *error)
{
	auto_arena struct arena arena = { 0 };
	const char *field = route->credential.google.field,
		   *text = json_get_text(answer, field ? field : "text");
	const char *subject = arena_strndup(&arena, text, strcspn(text, "\r\n"));
	if (error || !is_valid_secret(subject)) {
		on_token(route, NULL, error);
		return;
	}
	secrets_learn(&broker.secrets, subject);
	exchange_subject(route, subject);
}

static void fetch_subject(struct route *route)
{
	struct exchange *exchange = begin_step(route, &route->credential.google.source,
					       &source_server, NULL, NULL, on_subject);
	exchange->wants_text = !route->credential.google.field;
	transfer_add_headers(&exchange->transfer, &route->credential.google.source_headers);
	transfer_start(&exchange->transfer);
}

void google_ask_for_token(struct route *route, answer_handler *done)
{
	auto_arena struct arena arena = { 0 };
	struct error err;
	const char *form;
	on_token = done;
	if (route->credential.google.source.host)
		fetch_subject(route);
	else if (route->credential.google.subject_token)
		exchange_subject(route, route->credential.google.subject_token);
	else if ((form = google_token_request(&arena, &route->credential, &err)))
		transfer_start(
			&exchange_begin(route, &key_server, "/token", form, FORM_TYPE, on_token)
				 ->transfer);
	else
		on_token(route, NULL, err.text);
}

/* With any of these, a leaked token could run code in the project. */
static const char dangerous_permissions[] =
	"{\"permissions\":[\"aiplatform.customJobs.create\",\"aiplatform.trainingPipelines."
	"create\","
	"\"aiplatform.pipelineJobs.create\",\"aiplatform.hyperparameterTuningJobs.create\","
	"\"aiplatform.nasJobs.create\",\"aiplatform.reasoningEngines.create\","
	"\"aiplatform.notebookExecutionJobs.create\",\"aiplatform.notebookRuntimes.assign\","
	"\"aiplatform.models.upload\",\"aiplatform.batchPredictionJobs.create\","
	"\"aiplatform.endpoints.deploy\"]}";

static void on_permissions(struct route *route, const json_t *answer, const char *error)
{
	auto_arena struct arena arena = { 0 };
	const json_t *held = json_object_get(answer, "permissions");
	if (error)
		broker_give_up(arena_printf(
			&arena,
			"the service account's permissions cannot be checked, which needs the "
			"Cloud Resource Manager API: %s",
			error));
	if (held && (!json_is_array(held) || json_array_size(held)))
		broker_give_up(arena_printf(
			&arena,
			"the service account can create workloads (%.100s); use one whose role "
			"has only aiplatform.endpoints.predict",
			json_is_string(json_array_get(held, 0))
				? json_string_value(json_array_get(held, 0))
				: ""));
	broker_end_launch_step();
}

void google_check_permissions(struct route *route)
{
	auto_arena struct arena arena = { 0 };
	const char *path = arena_printf(&arena, "/v1/projects/%s:testIamPermissions",
					route->credential.about.project);
	start_as(exchange_begin(route, &project_server, path, dangerous_permissions,
				"application/json", on_permissions),
		 route->token);
}
