/* From a request to the question for the supervisor, and on from its verdict. */
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "programs/broker/broker.h"

enum {
	LONGEST_METHOD = 32,
	SHOWN_BODY = 4096
};

struct call *call_begin(struct client *client)
{
	array_each(place, broker.calls) {
		if (*place || channel_is_congested(&broker.channel))
			continue;
		struct call *call = *place = must_have(malloc(sizeof *call));
		*call = (struct call){ .id = (uint32_t)(place - broker.calls),
				       .client = client,
				       .route = client->first,
				       .method = "",
				       .facts = must_have(json_object()),
				       .started_at = steady_clock_ms() };
		return call;
	}
	return NULL;
}

/* These decide how a body is read, so the upstream must not find another than was checked. */
static int read_headers(struct call *call, struct slice fields, struct error *err)
{
	for (struct slice line; http_take_line(&fields, &line) == PARSE_DONE;) {
		char *value = arena_strndup(&call->arena, (const char *)line.ptr, line.len);
		const char *name = strsep(&value, ":");
		bool is_single = strcasecmp(name, "content-type") == 0 ||
				 strcasecmp(name, "content-encoding") == 0;
		if (is_single && call_find_header(call, name))
			return fail(err, "%s is repeated", name);
		value += strspn(value, " \t");
		for (char *end = value + strlen(value); end > value && strchr(" \t", end[-1]);)
			*--end = '\0';
		vec_push(&call->arena, &call->headers, (struct header){ name, value });
	}
	return 0;
}

/* What follows the route's own path, or NULL. */
static const char *path_below(const struct route *route, const char *path)
{
	const char *rest =
		text_starts(path, route->config.base) ? path + strlen(route->config.base) : NULL;
	if (rest && route->config.is_git && text_starts(rest, ".git/"))
		rest += strlen(".git");
	return rest && (!*rest || *rest == '/') ? rest : NULL;
}

/* The one whose URL is the longest start of the path, among those at the first's host and port. */
static struct route *service_for(struct route *first, const char *path)
{
	struct route *found = NULL;
	for (struct route *route = first; route < broker.routes + broker.route_count; route++)
		if (!route->provider && path_below(route, path) &&
		    route->server.port == first->server.port &&
		    text_equal(route->server.host.text, first->server.host.text) &&
		    (!found || path_below(route, path) > path_below(found, path)))
			found = route;
	return found;
}

static int choose_service(struct call *call, const struct request_head *head, struct error *err)
{
	const struct host *called = &call->route->server.host;
	const char *path = call->target.decoded;
	if (head->has_host && !text_equal(head->host.text, called->text) &&
	    !(host_is_localhost(&head->host) && host_is_localhost(called)))
		return fail(err, "the request's Host is not %s", called->text);
	struct route *route = service_for(call->route, path);
	if (!route)
		return fail(err, "the path is not below the URL of a service");
	if (strstr(path, ENCODED_SLASH) &&
	    route != service_for(call->route, path_clean(&call->arena, "/",
							 with_slashes_decoded(&call->arena, path))))
		return fail(err, "with its %%2F decoded, the path is another service's");
	call->route = route;
	json_put(call->facts, "below",
		 json_text(*path_below(route, path) ? path_below(route, path) : "/"));
	return 0;
}

static bool asks_for_placeholder(const struct call *call)
{
	const struct provider *provider = call->route->provider;
	return provider && provider->token_path &&
	       text_equal(call->target.path, provider->token_path);
}

bool call_take_head(struct call *call, const struct request_head *head)
{
	struct route *route = call->route;
	struct error err;
	call->method = arena_strndup(&call->arena, (const char *)head->method.ptr,
				     MIN(head->method.len, LONGEST_METHOD));
	int status = head->is_connect || head->is_absolute
			     ? fail(&err, "the target must be a path")
			     : target_parse(&call->arena, head->path, &call->target, &err);
	if (status == 0 &&
	    (!text_only(call->method, UPPER_CASE) || head->method.len > LONGEST_METHOD ||
	     text_equal(call->method, "TRACE") || text_equal(call->method, "TRACK")))
		status = fail(&err, "the method is not one that passes");
	if (status < 0 || read_headers(call, head->fields, &err) < 0) {
		call_refuse(call, 400, err.text);
		return false;
	}
	/* On this status, Codex goes over to plain HTTP at once. */
	if (route->provider && strcasestr(call_header(call, "upgrade"), "websocket")) {
		call_refuse(call, 426, "a WebSocket cannot be screened or counted; use plain HTTP");
		return false;
	}
	if (!route->provider)
		status = choose_service(call, head, &err);
	else if (!asks_for_placeholder(call) && !is_agent_command(call))
		status =
			provider_admit(&call->arena, route->provider, route->credential.about.place,
				       call->method, &call->target, &call->inference, &err);
	if (status < 0)
		call_refuse(call, 403, err.text);
	return status == 0;
}

static int make_usage_known(struct call *call, const struct value *body, struct error *err)
{
	const struct value *options = value_member(body, "stream_options");
	struct buf changed = { 0 };
	if (value_is(value_member(options, "include_usage"), VALUE_TRUE))
		return 0;
	if (options && options->kind != VALUE_NULL && options->kind != VALUE_OBJECT)
		return fail(err, "stream_options must be an object");
	body_ask_for_usage(slice_of(&call->body), body, &changed);
	call_drop_body(call);
	call->body = changed;
	broker.body_bytes += changed.len;
	call->meter.hides_usage = true;
	return 0;
}

static bool names_user_profile(const struct call *call)
{
	return vec_any(header, &call->headers,
		       strcasestr(header->name, "user-profile") ||
			       strcasestr(header->name, "user_profile"));
}

/* A body in another encoding or character set could be read upstream as other than it is here. */
static bool is_plain_json(const struct call *call)
{
	const char *type = call_header(call, "content-type"),
		   *charset = strcasestr(type, "charset");
	size_t len = strcspn(type, "; ");
	bool is_json = strncasecmp(type, "application/", 12) == 0 && len >= 16 &&
		       strncasecmp(type + len - 4, "json", 4) == 0 && strchr("/+", type[len - 5]);
	return is_json && !*call_header(call, "content-encoding") &&
	       (!charset || strcasecmp(charset, "charset=utf-8") == 0);
}

static int examine_inference(struct call *call, struct error *err)
{
	struct vetting vetting = { .provider = call->route->provider,
				   .hosted_tools = call->route->config.hosted_tools,
				   .limits_models = call->route->config.limits_models,
				   .reply_ids = broker.reply_ids };
	if (names_user_profile(call) && vet_require(&vetting, "user_profile", err) < 0)
		return -1;
	json_put(call->facts, "listing", json_boolean(call->inference.is_listing));
	if (call->inference.is_listing)
		return call->body.len ? fail(err, "a GET must have no body") : 0;
	if (!is_plain_json(call) &&
	    (*call_header(call, "content-type") || *call_header(call, "content-encoding")))
		return fail(err,
			    "the body must be sent as application/json, in UTF-8 and uncompressed");
	auto_marks struct marks rest = { 0 };
	if (vet_body(&call->arena, &vetting, slice_of(&call->body), &rest, &call->inference, err) <
	    0)
		return -1;
	json_put(call->facts, "turn", json_boolean(call->inference.is_turn));
	json_put(call->facts, "other_models",
		 json_texts(call->inference.other_models.at, call->inference.other_models.len));
	json_put(call->facts, "most_output",
		 json_integer((json_int_t)cost_output_bound(&call->inference)));
	json_put(call->facts, "most_tokens",
		 json_integer((json_int_t)cost_bound(&call->inference, call->body.len)));
	bool is_stream = value_is(value_member(rest.root, "stream"), VALUE_TRUE);
	return call->inference.is_chat && is_stream && broker.config.counts_tokens
		       ? make_usage_known(call, rest.root, err)
		       : 0;
}

static json_t *start_of(const struct buf *body)
{
	auto_buf struct buf start = { 0 };
	/* A NUL would hide the rest. It is shown like any other byte that is not text. */
	for (size_t i = 0; i < body->len && i < SHOWN_BODY; i++)
		buf_add_byte(&start, body->data[i] ? body->data[i] : '\xff');
	return json_text(buf_text(&start));
}

/* The supervisor has the rules, so it gets every amount that one of them could want. */
static int examine_service_call(struct call *call, json_t *question, struct error *err)
{
	const string_list *pointers = &call->route->config.pointers;
	struct error ignored;
	if (body_check_override(call_header(call, "content-type"),
				call_header(call, "content-encoding"), slice_of(&call->body),
				err) < 0)
		return -1;
	json_t *amount, *amounts = json_object();
	auto_marks struct marks marks = { 0 };
	const struct value *body =
		pointers->len && is_plain_json(call) && !call->target.query
			? body_read(&marks, slice_of(&call->body), NULL, &ignored)
			: NULL;
	vec_each(pointer, pointers)
		if ((amount = body_amount(body, *pointer)))
			json_put(amounts, *pointer, amount);
	json_put(question, "amounts", amounts);
	json_put(question, "query", json_text(call->target.query));
	json_put(question, "size", json_integer((json_int_t)call->body.len));
	json_t *refs = text_ends(call->target.decoded, "/git-receive-pack") &&
				       !*call_header(call, "content-encoding")
			       ? body_pushed_refs(slice_of(&call->body))
			       : NULL;
	json_put(question, refs ? "refs" : "body", refs ? refs : start_of(&call->body));
	if (refs)
		json_put(question, "commits", pack_commits(slice_of(&call->body)));
	json_put(question, "body_is_cut", json_boolean(!refs && call->body.len > SHOWN_BODY));
	return json_dumpb(question, NULL, 0, JSON_COMPACT) > BROKER_FRAME_LIMIT
		       ? fail(err, "its target and refs are too long to be shown")
		       : 0;
}

void call_take_body(struct call *call)
{
	struct error err;
	if (asks_for_placeholder(call)) {
		reply_with_json(call, 200,
				json_pack("{sssssi}", "access_token", PLACEHOLDER, "token_type",
					  "Bearer", "expires_in", 3600));
		call_free(call, true);
		return;
	}
	if (is_agent_command(call)) {
		if (agent_command_ask(call, &err) < 0)
			call_refuse(call, 403, err.text);
		return;
	}
	if (call->route->provider && examine_inference(call, &err) < 0) {
		call_refuse(call, 403, err.text);
		return;
	}
	call_note_request(call);
	json_t *question = must_have(json_copy(call->facts));
	if (!call->route->provider && examine_service_call(call, question, &err) < 0) {
		json_decref(question);
		call_refuse(call, 400, err.text);
		return;
	}
	call->phase = CALL_ASKING;
	broker_post(&broker.channel, BROKER_ASK, call->id, question, -1);
}

void call_handle_verdict(struct call *call, const json_t *verdict)
{
	int status = (int)json_get_int(verdict, "status");
	call->phase = CALL_AWAITING_TOKEN;
	call->counts = json_get_bool(verdict, "once");
	call->allows_range = json_get_bool(verdict, "range");
	if (status)
		call_refuse(call, status, json_get_text(verdict, "reason"));
	else if (is_agent_command(call))
		call_refuse(call, 200, NULL);
	else if (!call->client)
		call_end(call, "its caller hung up");
	else
		forward_call(call);
}

void call_lose_client(struct call *call)
{
	call->client->call = NULL;
	call->client = NULL;
	/* A plain reply is paid for anyway, and only its end says how much. */
	bool reads_on = call->phase == CALL_SENT && call->inference.is_turn && !call->is_paused &&
			(call->meter.form == REPLY_PLAIN || call->meter.is_final);
	if (call->phase == CALL_ASKING && is_agent_command(call))
		broker_post(&broker.channel, BROKER_COMMAND, call->id,
			    json_pack("{sb}", "withdrawn", true), -1);
	else if (call->phase == CALL_ASKING)
		broker_post(&broker.channel, BROKER_WITHDRAW, call->id, json_object(), -1);
	else if (!reads_on)
		call_end(call, "its caller hung up");
}
