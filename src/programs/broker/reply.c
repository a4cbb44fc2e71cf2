/* The upstream's reply on its way in: decoded, counted, scrubbed, and passed on as it comes. */
#include <event2/buffer.h>
#include <stdio.h>

#include "base/text.h"
#include "programs/broker/broker.h"

void client_write(struct client *client, const void *bytes, size_t len)
{
	if (client && len && bufferevent_write(client->stream, bytes, len) < 0)
		abort();
}

/* libevent would wait for the loop's next round, after all that ends a call. It finds any error. */
static void client_flush(struct client *client)
{
	if (!client || client->first->inside)
		return;
	struct evbuffer *output = bufferevent_get_output(client->stream);
	evbuffer_unfreeze(output, true);
	evbuffer_write(output, bufferevent_getfd(client->stream));
	evbuffer_freeze(output, true);
}

bool client_is_behind(const struct client *client)
{
	return client && evbuffer_get_length(bufferevent_get_output(client->stream)) > MOST_UNSENT;
}

void client_end_reply(struct client *client, bool is_whole)
{
	bool goes_on = is_whole && client->keeps_alive && client->stage == READ_NOTHING;
	client->call = NULL;
	client->is_cut = !is_whole;
	client->stage = goes_on ? READ_HEAD : CLOSING;
	client->received_at = steady_clock_ms();
	if (!evbuffer_get_length(bufferevent_get_output(client->stream)))
		bufferevent_trigger(client->stream, EV_WRITE, BEV_TRIG_DEFER_CALLBACKS);
}

static bool has_body(const struct call *call)
{
	return call->status != 204 && call->status != 304 && !text_equal(call->method, "HEAD");
}

static void end_head(struct call *call)
{
	struct client *client = call->client;
	bool keeps_length =
		call->length && !call->is_encoded && !call->is_framed && !call->meter.hides_usage;
	call->is_chunked = has_body(call) && !keeps_length && client && client->takes_chunks;
	if (keeps_length)
		buf_printf(&call->head, "Content-Length: %s\r\n", call->length);
	else if (call->is_chunked)
		buf_add_text(&call->head, "Transfer-Encoding: chunked\r\n");
	if (client && (!client->keeps_alive || client->stage != READ_NOTHING))
		buf_add_text(&call->head, "Connection: close\r\n");
	buf_add_text(&call->head, "\r\n");
	client_write(client, call->head.data, call->head.len);
	buf_free(&call->head);
	call->has_replied = true;
}

static bool is_renewable(const struct call *call)
{
	/* AWS answers an expired key with 403. */
	bool is_unauthorised = call->status == 401 || (call->status == 403 && call->signature);
	return is_unauthorised && !call->is_retried && call->client &&
	       call->route->credential.about.renews;
}

static void take_field(struct call *call, char *line)
{
	/* A cookie is a credential too. */
	static const char *const dropped[] = { "connection",        "keep-alive",
					       "transfer-encoding", "trailer",
					       "upgrade",           "alt-svc",
					       "set-cookie",        "proxy-authenticate",
					       "content-length",    "content-encoding" };
	const char *name = strsep(&line, ":");
	if (!line || !text_only(name, ALPHANUMERIC "-_."))
		return;
	line += strspn(line, " \t");
	if (strcasecmp(name, "content-length") == 0 && text_only(line, DIGITS))
		call->length = arena_strdup(&call->arena, line);
	call->is_encoded |= strcasecmp(name, "content-encoding") == 0 && *line &&
			    strcasecmp(line, "identity") != 0;
	if (strcasecmp(name, "transfer-encoding") == 0) {
		call->is_framed = true;
		if (strcasecmp(line, "chunked") != 0)
			call->fault = "its Transfer-Encoding is other than chunked";
	}
	if (strcasecmp(name, "content-type") == 0)
		call->meter.form = strcasestr(line, "text/event-stream")    ? REPLY_EVENTS
				   : strcasestr(line, "amazon.eventstream") ? REPLY_FRAMES
									    : REPLY_PLAIN;
	meter_take_header(&call->meter, name, line);
	if (!call->allows_range && strcasecmp(name, "accept-ranges") == 0)
		return;
	array_each(other, dropped)
		if (strcasecmp(name, *other) == 0)
			return;
	buf_printf(&call->head, "%s: %s\r\n", name, line);
}

/* The head of an encoded reply waits for its first bytes, which show whether it can be decoded. */
static void take_end_of_head(struct call *call)
{
	call->has_head = true;
	if (!call->is_encoded || !has_body(call))
		end_head(call);
	/* libcurl does not tell whether a compressed stream came to its end. */
	else if (!call->length && !call->is_framed)
		call->fault =
			"it is compressed and has no length or chunks, so a cut would not show";
}

size_t reply_take_header(char *bytes, size_t size, size_t len, void *argument)
{
	struct call *call = argument;
	auto_free char *line = must_have(strndup(bytes, len));
	line[strcspn(line, "\r\n")] = '\0';
	for (char *end = line + strlen(line); end > line + 1 && strchr(" \t", end[-1]);)
		*--end = '\0';
	scrub_text(&broker.secrets, call->signature, line, strlen(line));
	if (call->has_head)
		return len;
	if (!call->head.len) {
		const char *status = strchr(line, ' ') ? strchr(line, ' ') + 1 : "502";
		call->upstream_status = (int)strtol(status, NULL, 10);
		call->status = call->upstream_status;
		call->length = NULL;
		call->is_encoded = false;
		call->is_framed = false;
		buf_printf(&call->head, "HTTP/1.1 %s%s\r\n", status,
			   strchr(status, ' ') ? "" : " ");
	} else if (*line) {
		take_field(call, line);
	} else if (call->status < 200 || (call->wants_retry = is_renewable(call))) {
		buf_truncate(&call->head, 0);
	} else {
		take_end_of_head(call);
	}
	if (call->head.len > HEAD_LIMIT)
		call->fault = "its head is over 64 KiB";
	return call->wants_retry || call->fault ? 0 : len;
}

static void pass_on(struct call *call, bool is_last)
{
	auto_buf struct buf out = { 0 };
	char size[24];
	/* A whole frame ends in a checksum, and no secret goes on from there. */
	bool is_at_frames_end = call->meter.form == REPLY_FRAMES && call->inference.is_turn &&
				!call->meter.pending.len;
	scrub_take(&call->scrubber, &broker.secrets, call->signature, is_last || is_at_frames_end,
		   &out);
	if (out.len && call->is_chunked)
		client_write(call->client, size,
			     (size_t)snprintf(size, sizeof size, "%zx\r\n", out.len));
	client_write(call->client, out.data, out.len);
	client_write(call->client, "\r\n", out.len && call->is_chunked ? 2 : 0);
}

size_t reply_take_body(char *bytes, size_t size, size_t len, void *argument)
{
	struct call *call = argument;
	curl_off_t uploaded = 0;
	if ((call->is_paused = client_is_behind(call->client)))
		return CURL_WRITEFUNC_PAUSE;
	if (!call->has_replied)
		end_head(call);
	/* An upstream may answer before it has read all. */
	if (call->body.len &&
	    curl_easy_getinfo(call->transfer.easy, CURLINFO_SIZE_UPLOAD_T, &uploaded) == CURLE_OK &&
	    (uint64_t)uploaded >= call->body.len)
		call_drop_body(call);
	call->received += len;
	if (call->inference.is_turn)
		meter_feed(&call->meter, (struct slice){ (const uint8_t *)bytes, len },
			   &call->scrubber.held);
	else
		buf_add(&call->scrubber.held, bytes, len);
	pass_on(call, false);
	client_flush(call->client);
	return len;
}

void reply_end(struct call *call, bool is_whole)
{
	meter_end(&call->meter, &call->scrubber.held);
	/* What waits at a cut could be the start of a secret. */
	if (!is_whole)
		return;
	if (!call->has_replied)
		end_head(call);
	pass_on(call, true);
	client_write(call->client, "0\r\n\r\n", call->is_chunked ? 5 : 0);
}

void reply_with_json(struct call *call, int status, json_t *body)
{
	auto_buf struct buf text = { 0 };
	json_add_line(&text, must_have(body));
	json_decref(body);
	call->status = status;
	call->length = arena_printf(&call->arena, "%zu", text.len);
	call->is_encoded = false;
	call->is_framed = false;
	call->meter.hides_usage = false;
	call->is_answered_here = true;
	buf_truncate(&call->head, 0);
	buf_printf(&call->head, "HTTP/1.1 %d %s\r\nContent-Type: application/json\r\n%s", status,
		   status == 200 ? "OK" : "Refused by cordon",
		   status < 500 ? "x-should-retry: false\r\n" : "");
	end_head(call);
	client_write(call->client, text.data, text_equal(call->method, "HEAD") ? 0 : text.len);
}
