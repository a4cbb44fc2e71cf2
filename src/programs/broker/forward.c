/* The request that goes upstream is made anew, from the parts that were checked. */
#include <fnmatch.h>

#include "base/text.h"
#include "programs/broker/broker.h"

#define BETA_HEADER "anthropic-beta"
enum {
	FRESH_ENOUGH_S = 1
};

static bool is_among(const char *name, const char *const *patterns)
{
	/* Some servers take the one for the other. */
	auto_free char *plain = must_have(strdup(name));
	for (char *at = plain; (at = strchr(at, '_'));)
		*at = '-';
	for (size_t i = 0; patterns && patterns[i]; i++)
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
		/* These could make it another request than the one that was evaluated. */
		"x-http-method*",
		"x-method-override",
		"x-original-*",
		"x-rewrite-url",
		"x-forwarded-*",
		"forwarded",
		"x-host",
		NULL,
	};
	/* Pieces of a reply are too short to be known for pieces of a secret. */
	static const char *const of_a_range[] = { "range", "*-range", NULL };
	const char *own = call->route->credential.header;
	if (!call->allows_range && is_among(name, of_a_range) &&
	    strcasecmp(name, "content-range") != 0)
		return false;
	if (is_among(name, dropped) || (own && strcasecmp(name, own) == 0))
		return false;
	if (!call->route->provider)
		return true;
	for (const struct provider *const *each = providers; *each; each++)
		if (is_among(name, (*each)->account_headers))
			return false;
	return !is_among(name, (const char *const[]){ BETA_HEADER, NULL });
}

/* As one header, with the feature that the credential needs. */
static void add_betas(struct call *call)
{
	const char *needed = call->route->credential.beta;
	auto_buf struct buf betas = { 0 };
	vec_each(header, &call->headers)
		if (strcasecmp(header->name, BETA_HEADER) == 0)
			buf_printf(&betas, "%s%s", betas.len ? "," : "", header->value);
	if (needed && !strstr(buf_text(&betas), needed))
		buf_printf(&betas, "%s%s", betas.len ? "," : "", needed);
	if (betas.len)
		transfer_add_header(&call->transfer, BETA_HEADER, betas.data);
}

static void authorise(struct call *call, const char *path)
{
	const struct route *route = call->route;
	const struct credential *credential = &route->credential;
	if (route->token)
		transfer_add_header(&call->transfer, "Authorization",
				    arena_printf(&call->arena, "Bearer %s", route->token));
	else if (credential->about.kind == CREDENTIAL_SIGV4)
		call->signature = sigv4_sign(call, path);
	else if (credential->header)
		transfer_add_header(&call->transfer, credential->header, credential->value);
	transfer_add_headers(&call->transfer, &credential->more_headers);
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
	call->status = 0;
	call->upstream_status = 0;
	call->is_failed_upstream = false;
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
	call->is_failed_upstream = error && !call->wants_retry;
	if (call->wants_retry) {
		call->wants_retry = false;
		call->is_retried = true;
		call->needs_renewal = true;
		ask_to_resend(call, "unauthorized");
	} else if (transfer->was_unanswered && may_repeat(call) && !call->is_resent) {
		call->is_resent = true;
		call->may_have_arrived = true;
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

/* model.endpoint takes the place of both of a provider's hosts. */
static struct origin_server *server_for(struct call *call)
{
	static struct origin_server second = { .port = 443, .is_tls = true };
	struct route *route = call->route;
	const struct credential_description *about = &route->credential.about;
	if (!call->inference.is_for_second_host || *route->config.base ||
	    route->server.port != second.port || !text_equal(route->server.host.text, about->host))
		return &route->server;
	host_parse_text(provider_expand(&call->arena, route->provider->second_host.host, about),
			&second.host);
	return &second;
}

static void send_call(struct call *call)
{
	struct transfer *transfer = &call->transfer;
	const struct provider *provider = call->route->provider;
	bool is_model = provider != NULL;
	size_t skipped = is_model && call->inference.is_for_second_host
				 ? strlen(provider->second_host.prefix)
			 : call->route->config.has_version ? strlen("/v1")
							   : 0;
	const char *path =
		arena_printf(&call->arena, "%s%s", is_model ? call->route->config.base : "",
			     call->target.path + skipped);
	const char *query = is_model ? call->inference.query : call->target.query;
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
	/* A server may close an idle connection, and this call could not be sent again. */
	if (!is_model && !may_repeat(call))
		curl_easy_setopt(transfer->easy, CURLOPT_MAXAGE_CONN, (long)FRESH_ENOUGH_S);
	transfer->ended = on_ended;
	transfer_start(transfer);
}

static void forward_waiting(struct route *route, const char *error)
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

void forward_call(struct call *call)
{
	bool is_stale = call->needs_renewal && call->generation == call->route->generation;
	call->needs_renewal = false;
	if (is_stale || call->route->is_renewing || route_needs_renewal(call->route))
		route_renew(call->route, forward_waiting);
	else
		send_call(call);
}
