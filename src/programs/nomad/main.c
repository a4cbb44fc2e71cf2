/*
 * cordon-nomad METHOD PATH MOST_BYTES: one call of Nomad's HTTP API, so that cordon itself parses
 * no HTTP or TLS. The body of a POST is stdin, and the reply goes to stdout.
 */
#include <curl/curl.h>
#include <stdio.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"

#define LARGEST_BODY (64 * MIB)
enum {
	CONNECT_TIMEOUT_S = 10,
	SILENCE_TIMEOUT_S = 20,
	LONGEST_COMPLAINT = 300
};

struct call {
	struct arena arena;
	CURL *curl;
	struct curl_slist *headers, *routes;
	bool is_ill_set;
	uint64_t room; /* for the reply */
	struct buf complaint;
};
#define SET(call, option, value) \
	((call)->is_ill_set |= curl_easy_setopt((call)->curl, CURLOPT_##option, value) != CURLE_OK)

static const char *setting(const char *name)
{
	const char *value = getenv(name);
	return value && *value ? value : NULL;
}

static long status_of(const struct call *call)
{
	long status = 0;
	curl_easy_getinfo(call->curl, CURLINFO_RESPONSE_CODE, &status);
	return status;
}

static size_t take_reply(char *bytes, size_t size, size_t len, void *user)
{
	struct call *call = user;
	if (status_of(call) != 200) {
		buf_add(&call->complaint, bytes, len);
		return call->complaint.len > LONGEST_COMPLAINT ? 0 : len;
	}
	if (len > call->room) {
		buf_add_text(&call->complaint, "the reply is larger than it may be");
		return 0;
	}
	call->room -= len;
	return write_all(STDOUT_FILENO, bytes, len) < 0 ? 0 : len;
}

static void set_tls(struct call *call)
{
	const char *skips = setting("NOMAD_SKIP_VERIFY");
	/* As for Nomad's own client, stated roots replace the system's. */
	if (setting("NOMAD_CACERT") || setting("NOMAD_CAPATH")) {
		SET(call, CAINFO, setting("NOMAD_CACERT"));
		SET(call, CAPATH, NULL);
	}
	SET(call, SSLCERT, setting("NOMAD_CLIENT_CERT"));
	SET(call, SSLKEY, setting("NOMAD_CLIENT_KEY"));
	SET(call, SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
	if (skips && (text_equal(skips, "1") || strcasecmp(skips, "true") == 0)) {
		SET(call, SSL_VERIFYPEER, 0L);
		SET(call, SSL_VERIFYHOST, 0L);
	}
}

/* libcurl wants a folder with hashed names, and Nomad takes any folder of PEM files. */
static int set_root_folder(struct call *call, struct error *err)
{
	const char *folder = setting("NOMAD_CAPATH");
	auto_buf struct buf roots = { 0 };
	string_list names = { 0 };
	if (!folder || setting("NOMAD_CACERT"))
		return 0;
	list_folder(&call->arena, AT_FDCWD, folder, &names);
	vec_each(name, &names)
		if (read_file(AT_FDCWD, path_join(&call->arena, folder, *name), MIB, &roots) == 0)
			buf_add_byte(&roots, '\n');
	if (!roots.len)
		return fail(err, "NOMAD_CAPATH holds no certificate");
	SET(call, CAINFO_BLOB, (&(struct curl_blob){ roots.data, roots.len, CURL_BLOB_COPY }));
	return 0;
}

static CURLUcode add_query(struct call *call, CURLU *url, const char *key, const char *variable)
{
	return setting(variable)
		       ? curl_url_set(url, CURLUPART_QUERY,
				      arena_printf(&call->arena, "%s=%s", key, setting(variable)),
				      CURLU_APPENDQUERY | CURLU_URLENCODE)
		       : CURLUE_OK;
}

/* The URL gets the name that the certificate must have, and the connection the real address. */
static CURLUcode set_server_name(struct call *call, CURLU *url)
{
	char *host;
	CURLUcode code = curl_url_get(url, CURLUPART_HOST, &host, 0);
	if (code != CURLUE_OK)
		return code;
	call->routes =
		must_have(curl_slist_append(NULL, arena_printf(&call->arena, "::%s:", host)));
	curl_free(host);
	SET(call, CONNECT_TO, call->routes);
	return curl_url_set(url, CURLUPART_HOST, setting("NOMAD_TLS_SERVER_NAME"), 0);
}

static int set_url(struct call *call, CURLU *url, const char *path, struct error *err)
{
	const char *address =
		setting("NOMAD_ADDR") ? setting("NOMAD_ADDR") : "http://127.0.0.1:4646";
	if (text_starts(address, "unix://")) {
		SET(call, UNIX_SOCKET_PATH, address + strlen("unix://"));
		address = "http://localhost";
	}
	bool is_tls = text_starts(address, "https://");
	const char *whole =
		arena_printf(&call->arena, "%.*s%s", (int)strlen(address) - text_ends(address, "/"),
			     address, path);
	if ((!is_tls && !text_starts(address, "http://")) ||
	    curl_url_set(url, CURLUPART_URL, whole, 0) ||
	    add_query(call, url, "namespace", "NOMAD_NAMESPACE") ||
	    add_query(call, url, "region", "NOMAD_REGION") ||
	    (is_tls && setting("NOMAD_TLS_SERVER_NAME") && set_server_name(call, url)))
		return fail(err, "NOMAD_ADDR must be like https://HOST:4646, and "
				 "NOMAD_TLS_SERVER_NAME a host's name");
	SET(call, CURLU, url);
	return 0;
}

static int set_identity(struct call *call, struct error *err)
{
	const char *token = setting("NOMAD_TOKEN");
	if (token && !text_only(token, ALPHANUMERIC "-_."))
		return fail(err, "NOMAD_TOKEN is malformed");
	call->headers = must_have(curl_slist_append(NULL, "Content-Type: application/json"));
	if (token)
		must_have(curl_slist_append(
			call->headers, arena_printf(&call->arena, "X-Nomad-Token: %s", token)));
	SET(call, HTTPHEADER, call->headers);
	SET(call, USERPWD, setting("NOMAD_HTTP_AUTH"));
	set_tls(call);
	return set_root_folder(call, err);
}

static int perform(struct call *call, const char *method, struct error *err)
{
	auto_buf struct buf body = { 0 };
	char detail[CURL_ERROR_SIZE] = "";
	if (text_equal(method, "POST")) {
		if (read_all(STDIN_FILENO, LARGEST_BODY, &body) < 0)
			return fail_errno(err, "cannot read the request");
		SET(call, POSTFIELDS, buf_text(&body));
	}
	SET(call, CUSTOMREQUEST, method);
	SET(call, PROXY, "");
	SET(call, CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
	SET(call, LOW_SPEED_LIMIT, 1L);
	SET(call, LOW_SPEED_TIME, (long)SILENCE_TIMEOUT_S);
	SET(call, WRITEFUNCTION, take_reply);
	SET(call, WRITEDATA, call);
	SET(call, ERRORBUFFER, detail);
	if (call->is_ill_set)
		return fail(err, "libcurl lacks a setting that is needed");
	CURLcode code = curl_easy_perform(call->curl);
	for (char *at = call->complaint.data; at && (at = strpbrk(at, "\n\t"));)
		*at = ' ';
	if (call->complaint.len || (code == CURLE_OK && status_of(call) != 200))
		return fail(err, "HTTP %ld: %.*s", status_of(call), LONGEST_COMPLAINT,
			    buf_text(&call->complaint));
	return code == CURLE_OK ? 0 : fail(err, "%s", *detail ? detail : curl_easy_strerror(code));
}

int main(int argc, char **argv)
{
	struct error err;
	struct call call = { .curl = must_have(curl_easy_init()) };
	CURLU *url = must_have(curl_url());
	bool is_done = (argc == 4 || fail(&err, "this is a part of `cordon batch`") == 0) &&
		       parse_count(argv[3], &call.room, &err) == 0 &&
		       set_url(&call, url, argv[2], &err) == 0 && set_identity(&call, &err) == 0 &&
		       perform(&call, argv[1], &err) == 0;
	if (!is_done)
		say("%s", err.text);
	curl_easy_cleanup(call.curl);
	curl_url_cleanup(url);
	curl_slist_free_all(call.headers);
	curl_slist_free_all(call.routes);
	buf_free(&call.complaint);
	arena_free(&call.arena);
	return is_done ? 0 : EXIT_REFUSED;
}
