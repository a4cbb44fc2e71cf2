/* The request that goes upstream is made anew, from the parts that were checked. */
#include <fnmatch.h>

#include "base/text.h"
#include "broker/broker.h"

#define OAUTH_BETA "oauth-2025-04-20"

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
						     "anthropic-workspace-id",
						     "anthropic-beta" };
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

static void on_ended(struct transfer *transfer, const char *error)
{
	struct call *call = (struct call *)transfer;
	struct route *route = call->route;
	/* libcurl takes a head that ends with the connection for a whole reply. */
	if (call->fault || (!error && !call->has_head))
		error = call->fault ? call->fault : "its head was cut";
	if (call->wants_retry) {
		transfer_drop(transfer);
		call->wants_retry = false;
		call->is_retried = true;
		/* The refusal says nothing about what the second try costs. */
		call->status = call->upstream_status = 0;
		call->meter.form = REPLY_PLAIN;
		call->phase = CALL_AWAITING_TOKEN;
		if (call->generation == route->generation)
			route_renew(route);
		else
			forward_call(call);
	} else if (error && !call->has_replied) {
		call_refuse(call, 502,
			    arena_printf(&call->arena, "no %sreply came from %s: %s",
					 call->upstream_status ? "usable " : "",
					 route->server.host.text, error));
	} else {
		call_end(call,
			 error ? arena_printf(&call->arena, "the reply was cut: %s", error) : NULL);
	}
}

static void send_call(struct call *call)
{
	struct transfer *transfer = &call->transfer;
	bool is_model = call->route->provider != PROVIDER_NONE;
	const char *path = arena_printf(&call->arena, "%s%s", is_model ? call->route->base : "",
					call->target.path);
	const char *query = call->target.query;
	call->phase = CALL_SENT;
	call->sent = call->body.len;
	transfer_init(transfer, &call->route->server, call->method,
		      query ? arena_printf(&call->arena, "%s?%s", path, query) : path, &call->body);
	vec_each(header, &call->headers)
		if (passes(call, header->name))
			transfer_add_header(transfer, header->name, header->value);
	if (!*call_header(call, "content-type"))
		transfer_add_header(transfer, "Content-Type", is_model ? "application/json" : NULL);
	if (is_model)
		add_betas(call);
	authorise(call, path);
	curl_easy_setopt(transfer->easy, CURLOPT_HEADERFUNCTION, reply_take_header);
	curl_easy_setopt(transfer->easy, CURLOPT_HEADERDATA, call);
	curl_easy_setopt(transfer->easy, CURLOPT_WRITEFUNCTION, reply_take_body);
	curl_easy_setopt(transfer->easy, CURLOPT_WRITEDATA, call);
	/* libcurl sends a request again if a connection that it has kept ends without a reply. */
	curl_easy_setopt(transfer->easy, CURLOPT_FRESH_CONNECT, (long)call->counts);
	transfer->ended = on_ended;
	transfer_start(transfer);
}

void forward_call(struct call *call)
{
	if (call->route->is_renewing || route_needs_renewal(call->route))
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
