/* AWS's request signatures. libcurl's own do not encode the path twice, which Bedrock needs. */
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <sodium.h>
#include <time.h>

#include "base/text.h"
#include "programs/broker/broker.h"

static const char *hex_of(struct arena *arena, const uint8_t hash[SHA256_DIGEST_LENGTH])
{
	size_t size = 2 * SHA256_DIGEST_LENGTH + 1;
	return sodium_bin2hex(arena_alloc(arena, size), size, hash, SHA256_DIGEST_LENGTH);
}

static const char *hash_of(struct arena *arena, struct slice bytes)
{
	uint8_t hash[SHA256_DIGEST_LENGTH];
	return hex_of(arena, must_have(SHA256(bytes.ptr, bytes.len, hash)));
}

/* Each step is signed with the result of the one before. */
static const char *sign_in_turn(struct arena *arena, const char *secret, const char *const steps[5])
{
	struct slice key = slice_of_text(arena_printf(arena, "AWS4%s", secret));
	for (int i = 0; i < 5; i++)
		key = (struct slice){ must_have(HMAC(EVP_sha256(), key.ptr, (int)key.len,
						     (const uint8_t *)steps[i], strlen(steps[i]),
						     arena_alloc(arena, SHA256_DIGEST_LENGTH),
						     NULL)),
				      SHA256_DIGEST_LENGTH };
	return hex_of(arena, key.ptr);
}

const char *sigv4_sign(struct call *call, const char *path)
{
	struct arena *arena = &call->arena;
	const struct origin_server *server = call->transfer.server;
	const struct credential *credential = &call->route->credential;
	const char *region = credential->about.region;
	const char *service = call->route->provider->sigv4_service(
		server->host.text, call->inference.is_for_second_host);
	const char *content = hash_of(arena, slice_of(&call->body));
	auto_buf struct buf names = { 0 };
	auto_buf struct buf lines = { 0 };
	struct authority_text host = authority_format(
		&server->host, server->port == (server->is_tls ? 443 : 80) ? 0 : server->port);
	char moment[20];
	strftime(moment, sizeof moment, "%Y%m%dT%H%M%SZ",
		 gmtime_r(&(time_t){ time(NULL) }, &(struct tm){ 0 }));
	const struct header headers[] = { { "host", host.text },
					  { "x-amz-content-sha256", content },
					  { "x-amz-date", moment },
					  { "x-amz-security-token", credential->aws.token } };
	array_each(header, headers) {
		if (!header->value)
			continue;
		buf_printf(&names, "%s%s", names.len ? ";" : "", header->name);
		buf_printf(&lines, "%s:%s\n", header->name, header->value);
		transfer_add_header(&call->transfer, header->name, header->value);
	}
	const char *day = arena_strndup(arena, moment, strlen("YYYYMMDD"));
	const char *scope = arena_printf(arena, "%s/%s/%s/aws4_request", day, region, service);
	const char *request = arena_printf(
		arena, "%s\n%s\n%s\n%s\n%s\n%s", call->method, percent_encoded(arena, path, "/"),
		call->target.query ? call->target.query : "", lines.data, names.data, content);
	const char *text = arena_printf(arena, "AWS4-HMAC-SHA256\n%s\n%s\n%s", moment, scope,
					hash_of(arena, slice_of_text(request)));
	const char *signature =
		sign_in_turn(arena, credential->aws.secret,
			     (const char *[]){ day, region, service, "aws4_request", text });
	transfer_add_header(
		&call->transfer, "Authorization",
		arena_printf(arena,
			     "AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%s",
			     credential->aws.key_id, scope, names.data, signature));
	return signature;
}
