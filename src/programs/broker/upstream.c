/* libcurl on the event loop. Names are resolved here, so that it needs no thread and no file. */
#include <event2/dns.h>
#include <openssl/err.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "programs/broker/broker.h"

enum {
	ADDRESSES_LAST_MS = 60000,
	CONNECT_TIMEOUT_S = 30,
	SILENCE_S = 3600,
	KEPT_CONNECTIONS = 64
};

static struct {
	CURLM *multi;
	struct event *timer;
	struct evdns_base *resolver;
	struct buf system_roots;
	X509_STORE *roots;
} upstream;

static void act(curl_socket_t fd, int events)
{
	int running, left;
	curl_multi_socket_action(upstream.multi, fd, events, &running);
	for (CURLMsg *message; (message = curl_multi_info_read(upstream.multi, &left));) {
		struct transfer *transfer;
		CURLcode code = message->data.result;
		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
		transfer->ended(transfer, code == CURLE_OK ? NULL
					  : transfer->was_unanswered
						  ? "it closed the connection after the request"
					  : *transfer->error ? transfer->error
							     : curl_easy_strerror(code));
	}
}

static void on_ready(evutil_socket_t fd, short what, void *argument)
{
	act(fd < 0 ? CURL_SOCKET_TIMEOUT : fd,
	    (what & EV_READ ? CURL_CSELECT_IN : 0) | (what & EV_WRITE ? CURL_CSELECT_OUT : 0));
}

static int watch_socket(CURL *easy, curl_socket_t fd, int what, void *user, void *event)
{
	short events = (short)(EV_PERSIST | (what & CURL_POLL_IN ? EV_READ : 0) |
			       (what & CURL_POLL_OUT ? EV_WRITE : 0));
	if (event)
		event_free(event);
	event = what == CURL_POLL_REMOVE
			? NULL
			: must_have(event_new(broker.base, fd, events, on_ready, NULL));
	curl_multi_assign(upstream.multi, fd, event);
	return event ? event_add(event, NULL) : 0;
}

static int set_timer(CURLM *multi, long ms, void *user)
{
	if (ms == 0)
		event_active(upstream.timer, EV_TIMEOUT, 0);
	return ms <= 0 ? 0
		       : evtimer_add(upstream.timer,
				     (&(struct timeval){ ms / 1000, ms % 1000 * 1000 }));
}

/* Returns how many it added. */
static int add_roots(X509_STORE *store, struct slice pem)
{
	BIO *text =
		must_have(BIO_new_mem_buf(pem.len ? pem.ptr : (const uint8_t *)"", (int)pem.len));
	int count = 0;
	for (X509 *root; (root = PEM_read_bio_X509(text, NULL, NULL, NULL)); X509_free(root))
		count += X509_STORE_add_cert(store, root);
	BIO_free(text);
	ERR_clear_error();
	return count;
}

static void load_system_roots(void)
{
	if (upstream.system_roots.len)
		add_roots(upstream.roots, slice_of(&upstream.system_roots));
	buf_free(&upstream.system_roots);
}

void upstream_warm_up(void)
{
	for (size_t i = 0; upstream.system_roots.len && i < broker.route_count; i++)
		if (broker.routes[i].server.is_tls)
			load_system_roots();
}

static CURLcode give_roots(CURL *easy, void *context, void *user)
{
	load_system_roots();
	SSL_CTX_set1_cert_store(context, upstream.roots);
	SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
	return CURLE_OK;
}

int upstream_prepare(struct error *err)
{
	const char *roots = broker.config.roots;
	if (broker.config.parent.password)
		secrets_learn(&broker.secrets, broker.config.parent.password);
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ||
	    !(upstream.multi = curl_multi_init()) ||
	    !(upstream.resolver = evdns_base_new(broker.base, 0)) ||
	    !(upstream.roots = X509_STORE_new()))
		return fail(err, "it cannot start libcurl");
	const curl_version_info_data *curl = curl_version_info(CURLVERSION_NOW);
	if (!curl->ssl_version || !text_starts(curl->ssl_version, "OpenSSL"))
		return fail(err, "its libcurl must be one that is built with OpenSSL");
	if (roots && !add_roots(upstream.roots, slice_of_text(roots)))
		return fail(err, "network.ca_file holds no certificate in PEM form");
	X509_STORE_set_flags(upstream.roots, X509_V_FLAG_PARTIAL_CHAIN);
	if (curl->cainfo)
		read_file(AT_FDCWD, curl->cainfo, 16 * MIB, &upstream.system_roots);
	evdns_base_set_option(upstream.resolver, "timeout:", "3");
	evdns_base_resolv_conf_parse(upstream.resolver, DNS_OPTIONS_ALL, "/etc/resolv.conf");
	evdns_base_set_option(upstream.resolver, "randomize-case:", "0");
	evutil_secure_rng_init();
	upstream.timer = must_have(evtimer_new(broker.base, on_ready, NULL));
	curl_multi_setopt(upstream.multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
	curl_multi_setopt(upstream.multi, CURLMOPT_TIMERFUNCTION, set_timer);
	curl_multi_setopt(upstream.multi, CURLMOPT_MAXCONNECTS, (long)KEPT_CONNECTIONS);
	return 0;
}

static struct curl_slist *list_add(struct curl_slist *list, const char *between, const char *first,
				   const char *second)
{
	auto_buf struct buf line = { 0 };
	buf_add_text(&line, first);
	buf_add_text(&line, between);
	buf_add_text(&line, second);
	return must_have(curl_slist_append(list, line.data));
}

/* With a NULL value, libcurl's own header of that name is left out. */
void transfer_add_header(struct transfer *transfer, const char *name, const char *value)
{
	transfer->headers = list_add(transfer->headers,
				     !value   ? ":"
				     : *value ? ": "
					      : ";",
				     name, value ? value : "");
}

void transfer_add_headers(struct transfer *transfer, const string_list *lines)
{
	vec_each(line, lines)
		transfer->headers = must_have(curl_slist_append(transfer->headers, *line));
}

/* Left alone, libcurl sends any request again if a connection that it has kept ends unanswered. */
static int send_only_once(void *argument, char *remote, char *local, int remote_port,
			  int local_port)
{
	struct transfer *transfer = argument;
	transfer->was_unanswered = transfer->has_sent;
	transfer->has_sent = true;
	return transfer->was_unanswered ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
}

void transfer_init(struct transfer *transfer, struct origin_server *server, const char *method,
		   const char *target, const struct buf *body)
{
	auto_buf struct buf url = { 0 };
	CURL *easy = must_have(curl_easy_init());
	*transfer = (struct transfer){ easy, server };
	buf_printf(&url, "http%s://%s/", server->is_tls ? "s" : "",
		   authority_format(&server->host, server->port).text);
	curl_easy_setopt(easy, CURLOPT_URL, url.data);
	curl_easy_setopt(easy, CURLOPT_REQUEST_TARGET, target);
	curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, method);
	curl_easy_setopt(easy, CURLOPT_NOBODY, (long)text_equal(method, "HEAD"));
	if (!text_equal(method, "HEAD") && (body->len || method[0] == 'P')) {
		curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body->len);
		curl_easy_setopt(easy, CURLOPT_POSTFIELDS, buf_text(body));
	}
	/* With HTTP/2, a stream with a slow reader would block the others or fill the memory. */
	curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, "");
	curl_easy_setopt(easy, CURLOPT_CAINFO, NULL);
	curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
	curl_easy_setopt(easy, CURLOPT_SSL_CTX_FUNCTION, give_roots);
	curl_easy_setopt(easy, CURLOPT_PROXY, "");
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
	curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
	curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
	curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, (long)SILENCE_S);
	curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, send_only_once);
	curl_easy_setopt(easy, CURLOPT_PREREQDATA, transfer);
	curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer->error);
	curl_easy_setopt(easy, CURLOPT_PRIVATE, transfer);
	transfer_add_header(transfer, "Accept-Encoding", "identity");
	transfer_add_header(transfer, "Expect", NULL);
}

/* The address that the policy gives a name, or else the host itself. */
static struct host fixed_or_same(const struct host *host)
{
	const struct broker_config *config = &broker.config;
	struct host fixed;
	for (size_t i = 0; i < config->fixed_names.len; i++)
		if (text_equal(config->fixed_names.at[i], host->text) &&
		    host_parse_text(config->fixed_addresses.at[i], &fixed))
			return fixed;
	return *host;
}

/* A parent proxy's loopback is not this host's. */
static bool goes_by_parent(const struct origin_server *server)
{
	struct host host = fixed_or_same(&server->host);
	return broker.config.parent.host && !host_is_localhost(&host) &&
	       !(host.is_address && classify_address(&host.address) == ADDRESS_LOOPBACK);
}

static struct host dialled_host(const struct origin_server *server, uint16_t *port)
{
	struct host host = server->host;
	*port = server->port;
	if (goes_by_parent(server) && host_parse_text(broker.config.parent.host, &host))
		*port = (uint16_t)broker.config.parent.port;
	return host;
}

static void use_parent(struct transfer *transfer, const char *parent)
{
	const struct origin_server *server = transfer->server;
	struct host target = fixed_or_same(&server->host);
	transfer->detour = list_add(NULL, "::", "", authority_format(&target, server->port).text);
	curl_easy_setopt(transfer->easy, CURLOPT_PROXY, parent);
	curl_easy_setopt(transfer->easy, CURLOPT_HTTPPROXYTUNNEL, 1L);
	curl_easy_setopt(transfer->easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
	curl_easy_setopt(transfer->easy, CURLOPT_CONNECT_TO, transfer->detour);
	curl_easy_setopt(transfer->easy, CURLOPT_PROXYUSERNAME, broker.config.parent.user);
	curl_easy_setopt(transfer->easy, CURLOPT_PROXYPASSWORD, broker.config.parent.password);
}

static void dial(struct transfer *transfer)
{
	uint16_t port;
	struct host host = dialled_host(transfer->server, &port);
	struct authority_text authority = authority_format(&host, port);
	if (!transfer->server->addresses.len) {
		transfer->ended(
			transfer,
			"its name does not resolve, or only to an address that is never dialled");
		return;
	}
	if (goes_by_parent(transfer->server))
		use_parent(transfer, authority.text);
	if (!host.is_address)
		transfer->addresses =
			list_add(NULL, ":", authority.text, transfer->server->addresses.data);
	curl_easy_setopt(transfer->easy, CURLOPT_RESOLVE, transfer->addresses);
	curl_easy_setopt(transfer->easy, CURLOPT_HTTPHEADER, transfer->headers);
	transfer->is_running = true;
	curl_multi_add_handle(upstream.multi, transfer->easy);
}

static void take_answers(struct origin_server *server, struct evutil_addrinfo *answers)
{
	json_t *seen = json_array();
	buf_truncate(&server->addresses, 0);
	for (const struct evutil_addrinfo *answer = answers; answer && json_array_size(seen) < 16;
	     answer = answer->ai_next) {
		struct ip ip = ip_from_socket_address(answer->ai_addr);
		struct host address = host_from_ip(&ip);
		if (classify_address(&ip) > ADDRESS_PRIVATE)
			continue;
		buf_printf(&server->addresses, "%s%s", server->addresses.len ? "," : "",
			   authority_format(&address, 0).text);
		json_push(seen, json_text(address.text));
	}
	if (answers)
		evutil_freeaddrinfo(answers);
	server->resolved_at = steady_clock_ms();
	for (uint32_t route = 0; route < broker.route_count; route++)
		if (server == &broker.routes[route].server && !broker.routes[route].provider &&
		    !goes_by_parent(server))
			broker_post(&broker.channel, BROKER_ADDRESSES, route,
				    json_pack("{sO}", "addresses", seen), -1);
	json_decref(seen);
}

/* It outlives a transfer that is dropped, since the resolver calls back even then. */
struct lookup {
	struct origin_server *server;
	struct transfer *transfer;
	bool is_for_launch;
};

static void on_resolved(int status, struct evutil_addrinfo *answers, void *argument)
{
	auto_free struct lookup *lookup = argument;
	auto_arena struct arena arena = { 0 };
	take_answers(lookup->server, answers);
	if (lookup->transfer) {
		lookup->transfer->lookup = NULL;
		dial(lookup->transfer);
	}
	if (lookup->is_for_launch && !lookup->server->addresses.len)
		broker_give_up(arena_printf(
			&arena,
			"%s does not resolve, so a grant of an address could lead round "
			"the broker; give it a line in network.hosts",
			lookup->server->host.text));
	if (lookup->is_for_launch)
		broker_end_launch_step();
}

static void look_up(struct lookup wanted)
{
	struct evutil_addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_protocol = IPPROTO_TCP };
	struct lookup *lookup = must_have(malloc(sizeof *lookup));
	uint16_t port;
	struct host host = dialled_host(wanted.server, &port);
	*lookup = wanted;
	if (wanted.transfer)
		wanted.transfer->lookup = lookup;
	evdns_getaddrinfo(upstream.resolver, fixed_or_same(&host).text, NULL, &hints, on_resolved,
			  lookup);
}

void upstream_resolve_first(struct route *route)
{
	broker.launch_steps++;
	look_up((struct lookup){ &route->server, .is_for_launch = true });
}

void transfer_start(struct transfer *transfer)
{
	const struct origin_server *server = transfer->server;
	if (server->addresses.len && steady_clock_ms() - server->resolved_at < ADDRESSES_LAST_MS)
		dial(transfer);
	else
		look_up((struct lookup){ transfer->server, transfer });
}

void transfer_drop(struct transfer *transfer)
{
	if (transfer->lookup)
		transfer->lookup->transfer = NULL;
	if (transfer->is_running)
		curl_multi_remove_handle(upstream.multi, transfer->easy);
	curl_easy_cleanup(transfer->easy);
	curl_slist_free_all(transfer->headers);
	curl_slist_free_all(transfer->addresses);
	curl_slist_free_all(transfer->detour);
	*transfer = (struct transfer){ 0 };
}
