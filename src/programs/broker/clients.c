/* Connections from inside. A request is read whole, within bounds, before it is examined. */
#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <netinet/tcp.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "programs/broker/broker.h"

#define LARGEST_MODEL_BODY (64 * MIB)
#define LARGEST_SERVICE_BODY (256 * MIB)
#define ALL_BODIES (512 * MIB)
enum {
	MOST_CLIENTS = 1024,
	READ_AHEAD = 2 * HEAD_LIMIT,
	SILENCE_S = 60,
	LINGER_S = 2
};

static struct client *clients[MOST_CLIENTS];

static void drop(struct client *client)
{
	if (client->call)
		call_lose_client(client->call);
	clients[client->place] = NULL;
	bufferevent_free(client->stream);
	free(client);
}

static void set_timeout(struct client *client, time_t seconds)
{
	bufferevent_set_timeouts(client->stream, seconds ? &(struct timeval){ seconds, 0 } : NULL,
				 NULL);
}

static struct slice peek(struct client *client, size_t most)
{
	struct evbuffer *input = bufferevent_get_input(client->stream);
	size_t len = evbuffer_get_length(input) < most ? evbuffer_get_length(input) : most;
	return (struct slice){ len ? evbuffer_pullup(input, (ssize_t)len) : (const uint8_t *)"",
			       len };
}

static void consume(struct client *client, size_t len)
{
	evbuffer_drain(bufferevent_get_input(client->stream), len);
}

/* Each reader returns whether to go on. After a refusal the client is closing. */

static bool refuse(struct client *client, int status, const char *reason)
{
	call_refuse(client->call, status, reason);
	return false;
}

static bool expect(struct client *client, uint64_t len)
{
	const struct call *call = client->call;
	uint64_t most = call->route->provider ? LARGEST_MODEL_BODY : LARGEST_SERVICE_BODY;
	auto_arena struct arena arena = { 0 };
	if (len > most - call->body.len)
		return refuse(client, 413,
			      arena_printf(&arena, "the body is over %s", format_size(most).text));
	client->owed = len;
	client->stage = READ_BODY;
	return true;
}

static bool read_head(struct client *client)
{
	static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
	struct request_head head;
	enum parse state = http_parse_head(peek(client, HEAD_LIMIT), &head);
	if (state == PARSE_MORE)
		return false;
	if (!(client->call = call_begin(client))) {
		client_end_reply(client, false);
		return false;
	}
	if (state == PARSE_BAD)
		return refuse(client, 400, head.fault);
	client->takes_chunks = head.version.ptr[head.version.len - 1] == '1';
	client->sends_chunks = head.chunked;
	if (!call_take_head(client->call, &head) || !expect(client, head.content_length))
		return false;
	consume(client, head.len);
	set_timeout(client, SILENCE_S);
	client->keeps_alive = client->takes_chunks &&
			      !strcasestr(call_header(client->call, "connection"), "close");
	client->stage = head.chunked ? READ_CHUNK_SIZE : READ_BODY;
	if (client->takes_chunks &&
	    strcasecmp(call_header(client->call, "expect"), "100-continue") == 0)
		client_write(client, go_on, strlen(go_on));
	return true;
}

static bool end_request(struct client *client)
{
	client->stage = READ_NOTHING;
	set_timeout(client, 0);
	call_take_body(client->call);
	return false;
}

/* libevent reads 4 KiB in a round. An error or the end is left for it to find. */
static void read_directly(struct client *client)
{
	struct buf *body = &client->call->body;
	size_t most = client->owed < READ_AHEAD ? (size_t)client->owed : READ_AHEAD;
	ssize_t len =
		broker.body_bytes + most > ALL_BODIES
			? 0
			: read(bufferevent_getfd(client->stream), buf_reserve(body, most), most);
	if (len <= 0)
		return;
	buf_commit(body, (size_t)len);
	broker.body_bytes += (size_t)len;
	client->owed -= (size_t)len;
}

static bool read_body(struct client *client)
{
	struct evbuffer *input = bufferevent_get_input(client->stream);
	struct buf *body = &client->call->body;
	size_t len = evbuffer_get_length(input) < client->owed ? evbuffer_get_length(input)
							       : (size_t)client->owed;
	if (broker.body_bytes + len > ALL_BODIES)
		return refuse(client, 503, "the bodies of all calls under way are over 512 MiB");
	evbuffer_remove(input, buf_reserve(body, len), len);
	buf_commit(body, len);
	broker.body_bytes += len;
	client->owed -= len;
	if (client->owed && !client->first->inside)
		read_directly(client);
	if (client->owed)
		return false;
	client->stage = READ_CHUNK_END;
	return client->sends_chunks || end_request(client);
}

static bool read_framing(struct client *client)
{
	struct slice in = peek(client, 2 * (size_t)CHUNK_LINE_LIMIT), line = { 0 };
	size_t before = in.len;
	uint64_t size = 0;
	enum parse state = client->stage == READ_CHUNK_SIZE ? http_take_chunk_size(&in, &size)
							    : http_take_line(&in, &line);
	if (state == PARSE_MORE && before <= CHUNK_LINE_LIMIT)
		return false;
	/* Trailers could carry what the headers may not. */
	if (state != PARSE_DONE || line.len)
		return refuse(client, 400, "a chunk is malformed, or has a trailer");
	consume(client, before - in.len);
	if (client->stage == READ_TRAILER)
		return end_request(client);
	client->stage = client->stage == READ_CHUNK_END ? READ_CHUNK_SIZE : READ_TRAILER;
	return !size || expect(client, size);
}

static void on_readable(struct bufferevent *stream, void *argument)
{
	struct client *client = argument;
	if (client->stage == CLOSING)
		consume(client, evbuffer_get_length(bufferevent_get_input(stream)));
	else if (client->stage != READ_HEAD)
		client->received_at = steady_clock_ms();
	/* A client that sends requests and reads no reply must not pile replies up. */
	while (client->stage < READ_NOTHING && !client_is_behind(client) &&
	       (!client->call                ? read_head(client)
		: client->stage == READ_BODY ? read_body(client)
					     : read_framing(client)))
		continue;
}

/* Closing with unread bytes would reset the client, and lose the reply. */
static void say_goodbye(struct client *client)
{
	SSL *tls = bufferevent_openssl_get_ssl(client->stream);
	int fd = bufferevent_getfd(client->stream);
	if (client->is_cut && !client->takes_chunks) {
		setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 },
			   sizeof(struct linger));
		drop(client);
		return;
	}
	if (tls && !client->is_cut)
		SSL_shutdown(tls);
	shutdown(fd, SHUT_WR);
	set_timeout(client, LINGER_S);
	on_readable(client->stream, client);
}

static void on_drained(struct bufferevent *stream, void *argument)
{
	struct client *client = argument;
	struct call *call = client->call;
	if (evbuffer_get_length(bufferevent_get_output(stream)))
		return;
	if (client->stage == CLOSING) {
		say_goodbye(client);
	} else if (call && call->is_paused) {
		call->is_paused = false;
		curl_easy_pause(call->transfer.easy, CURLPAUSE_CONT);
	} else if (client->stage < READ_NOTHING) {
		/* No idle timeout: it could race with the client's next call. */
		set_timeout(client, client->stage == READ_HEAD ? 0 : SILENCE_S);
		on_readable(stream, client);
	}
}

static void on_event(struct bufferevent *stream, short what, void *argument)
{
	if (!(what & BEV_EVENT_CONNECTED))
		drop(argument);
}

/* A flood of clients that say nothing must not keep out one that has something to say. */
static struct client **find_place(void)
{
	struct client **idlest = NULL;
	array_each(place, clients) {
		if (!*place)
			return place;
		if ((*place)->stage != READ_NOTHING &&
		    (!idlest || (*place)->received_at < (*idlest)->received_at))
			idlest = place;
	}
	if (idlest)
		drop(*idlest);
	return idlest;
}

void client_accept(int fd, struct route *first)
{
	struct client **place = find_place();
	if (!place || set_nonblocking(fd) < 0) {
		close(fd);
		return;
	}
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	struct client *client = *place = must_have(malloc(sizeof *client));
	*client = (struct client){
		must_have(first->inside
				  ? bufferevent_openssl_socket_new(
					    broker.base, fd, must_have(SSL_new(first->inside)),
					    BUFFEREVENT_SSL_ACCEPTING, BEV_OPT_CLOSE_ON_FREE)
				  : bufferevent_socket_new(broker.base, fd, BEV_OPT_CLOSE_ON_FREE)),
		first, .received_at = steady_clock_ms(), .place = (size_t)(place - clients)
	};
	bufferevent_setcb(client->stream, on_readable, on_drained, on_event, client);
	bufferevent_setwatermark(client->stream, EV_READ, 0, READ_AHEAD);
	bufferevent_set_max_single_write(client->stream, MOST_UNSENT);
	bufferevent_enable(client->stream, EV_READ);
	set_timeout(client, SILENCE_S);
}
