/* The request that goes upstream is made anew, from the parts that were checked. */
#include <fnmatch.h>

#include "base/text.h"
#include "programs/broker/broker.h"

#define OAUTH_BETA "oauth-2025-04-20"
enum {
	FRESH_ENOUGH_S = 1
};

static bool is_among(const char *name, const char *const *patterns, size_t count)
{
	/* Some servers take the one for the other. */
	auto_free char *plain = must_have(strdup(name));
	for (char *at = plain; (at = strchr(at, '_'));)
		*at = '-';
	for (size_t i = 0; i < count; i++)
		if (strchr(patterns[i], '*') ? fnmatch(patterns[i], plain, FNM_CASEFOLD) == 0
					     : strcasecmp(patterns[i], plain) == 0)
			return true;
	return false;
}

static bool passes(const struct call *call, const char *name)
{
	static const char *const dropped[] = {
		/* Of this hop. */
		"host",
		"connection",
		"keep-alive",
		"te",
		"trailer",
		"transfer-encoding",
		"upgrade",
		"http2-settings",
		"content-length",
		"expect",
		"accept-encoding",
		"proxy-*",
		/* The caller's own keys. */
		"authorization",
		"cookie",
		"x-api-key",
		"api-key",
		"private-token",
		"x-auth-token",
		"x-goog-api-key",
		/* These could make it another request than the one that was judged. */
		"x-http-method*",
		"x-method-override",
		"x-original-*",
		"x-rewrite-url",
		"x-forwarded-*",
		"forwarded",
		"x-host",
	};
	static const char *const of_an_account[] = { "x-amz-*",
						     "x-goog-*",
						     "openai-organization",
						     "openai-project",
						     "anthropic-workspace*",
						     "anthropic-organization*",
						     "x-amzn-bedrock-project*",
						     "anthropic-beta" };
	/* Pieces of a reply are too short to be known for pieces of a secret. */
	static const char *const of_a_range[] = { "range", "*-range" };
	if (!call->allows_range && is_among(name, of_a_range, ARRAY_LEN(of_a_range)) &&
	    strcasecmp(name, "content-range") != 0)
		return false;
	return !is_among(name, dropped, ARRAY_LEN(dropped)) &&
	       strcasecmp(name, json_get_text(call->route->credential, "header")) != 0 &&
	       (call->route->provider == PROVIDER_NONE ||
		!is_among(name, of_an_account, ARRAY_LEN(of_an_account)));
}

static void add_betas(struct call *call)
{
	auto_buf struct buf betas = { 0 };
	vec_each(header, &call->headers)
		if (strcasecmp(header->name, "anthropic-beta") == 0)
			buf_printf(&betas, "%s%s", betas.len ? "," : "", header->value);
	if (json_is_true(json_object_get(call->route->credential, "oauth")) &&
	    !strstr(buf_text(&betas), OAUTH_BETA))
		buf_printf(&betas, "%s" OAUTH_BETA, betas.len ? "," : "");
	if (betas.len)
		transfer_add_header(&call->transfer, "anthropic-beta", betas.data);
}

static void authorise(struct call *call, const char *path)
{
	const struct route *route = call->route;
	const json_t *credential = route->credential;
	const char *name;
	json_t *value;
	if (route->token)
		transfer_add_header(&call->transfer, "Authorization",
				    arena_printf(&call->arena, "Bearer %s", route->token));
	else if (text_equal(json_get_text(credential, "kind"), "sigv4"))
		call->signature = sigv4_sign(call, path, credential);
	else if (json_object_get(credential, "header"))
		transfer_add_header(&call->transfer, json_get_text(credential, "header"),
				    json_get_text(credential, "value"));
	json_object_foreach(json_object_get(credential, "more_headers"), name, value)
		transfer_add_header(&call->transfer, name, json_string_value(value));
	call->generation = route->generation;
}

static bool may_repeat(const struct call *call)
{
	return !call->counts && is_word_of(call->method, "GET HEAD OPTIONS");
}

/* The supervisor records each sending before it is made. */
static void ask_to_resend(struct call *call, const char *why)
{
	transfer_drop(&call->transfer);
	/* The first try says nothing about what the second costs. */
	call->status = call->upstream_status = 0;
	call->meter = (struct meter){ .hides_usage = call->meter.hides_usage };
	call->phase = CALL_ASKING;
	broker_post(&broker.channel, BROKER_RESEND, call->id, json_pack("{ss}", "why", why), -1);
}

static void on_ended(struct transfer *transfer, const char *error)
{
	struct call *call = (struct call *)transfer;
	/* libcurl takes a head that ends with the connection for a whole reply. */
	if (call->fault || (!error && !call->has_head))
		error = call->fault ? call->fault : "its head was cut";
	if (call->wants_retry) {
		call->wants_retry = false;
		call->is_retried = call->needs_renewal = true;
		ask_to_resend(call, "unauthorized");
	} else if (transfer->was_unanswered && may_repeat(call) && !call->is_resent) {
		call->is_resent = call->may_have_arrived = true;
		ask_to_resend(call, "unanswered");
	} else if (error && !call->has_replied) {
		call_refuse(call, 502,
			    arena_printf(&call->arena, "no %sreply came from %s: %s",
					 call->upstream_status ? "usable " : "",
					 transfer->server->host.text, error));
	} else {
		call_end(call,
			 error ? arena_printf(&call->arena, "the reply was cut: %s", error) : NULL);
	}
}

/* Mantle has a host of its own, unless model.endpoint takes the place of both. */
static struct origin_server *server_for(const struct call *call)
{
	static struct origin_server mantle = { .port = 443, .is_tls = true };
	auto_arena struct arena arena = { 0 };
	struct route *route = call->route;
	if (!call->inference.is_mantle || *route->base || route->server.port != mantle.port ||
	    !text_equal(route->server.host.text, json_get_text(route->credential, "host")))
		return &route->server;
	host_parse_text(arena_printf(&arena, "bedrock-mantle.%s.api.aws",
				     json_get_text(route->credential, "region")),
			&mantle.host);
	return &mantle;
}

static void send_call(struct call *call)
{
	struct transfer *transfer = &call->transfer;
	bool is_model = call->route->provider != PROVIDER_NONE;
	const char *path = arena_printf(
		&call->arena, "%s%s", is_model ? call->route->base : "",
		call->target.path + (call->inference.is_mantle ? strlen(MANTLE_PREFIX) : 0));
	const char *query = call->target.query;
	call->phase = CALL_SENT;
	call->sent = call->body.len;
	call->meter.reply_ids = broker.reply_ids;
	transfer_init(transfer, server_for(call), call->method,
		      query ? arena_printf(&call->arena, "%s?%s", path, query) : path, &call->body);
	vec_each(header, &call->headers)
		if (passes(call, header->name))
			transfer_add_header(transfer, header->name, header->value);
	if (!*call_header(call, "content-type"))
		transfer_add_header(transfer, "Content-Type",
				    is_model && call->body.len ? "application/json" : NULL);
	if (is_model)
		add_betas(call);
	authorise(call, path);
	curl_easy_setopt(transfer->easy, CURLOPT_HEADERFUNCTION, reply_take_header);
	curl_easy_setopt(transfer->easy, CURLOPT_HEADERDATA, call);
	curl_easy_setopt(transfer->easy, CURLOPT_WRITEFUNCTION, reply_take_body);
	curl_easy_setopt(transfer->easy, CURLOPT_WRITEDATA, call);
	curl_easy_setopt(transfer->easy, CURLOPT_FRESH_CONNECT, (long)call->is_resent);
	/* What cannot be sent again should not meet a server just as it closes an idle connection.
	 */
	if (!is_model && !may_repeat(call))
		curl_easy_setopt(transfer->easy, CURLOPT_MAXAGE_CONN, (long)FRESH_ENOUGH_S);
	transfer->ended = on_ended;
	transfer_start(transfer);
}

void forward_call(struct call *call)
{
	bool is_stale = call->needs_renewal && call->generation == call->route->generation;
	call->needs_renewal = false;
	if (is_stale || call->route->is_renewing || route_needs_renewal(call->route))
		route_renew(call->route);
	else
		send_call(call);
}

void forward_waiting(struct route *route, const char *error)
{
	array_each(place, broker.calls) {
		struct call *call = *place;
		if (!call || call->route != route || call->phase != CALL_AWAITING_TOKEN)
			continue;
		/* The old token may serve a little longer. */
		if (!error || (route_has_token(route) && !call->is_retried))
			send_call(call);
		else
			call_refuse(call, 502,
				    arena_printf(&call->arena,
						 "the credential cannot be renewed: %s", error));
	}
}
