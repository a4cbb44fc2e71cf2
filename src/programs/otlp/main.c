/*
 * cordon-otlp URL: sends the audit log on its stdin to an OpenTelemetry collector, as OTLP/HTTP
 * with JSON. It is a program of its own so that cordon parses no HTTP or TLS.
 */
#include <curl/curl.h>
#include <stdio.h>

#include "base/json.h"
#include "base/text.h"
#include "base/units.h"

#define LOGS_PATH "/v1/logs"
/* Of lines. As records they take several times as much. */
#define LARGEST_PART (256 * KIB)
#define LARGEST_REPLY (64 * KIB)
enum {
	TRIES = 4,
	TIMEOUT_S = 30,
	SEVERITY_INFO = 9,
	SEVERITY_WARN = 13
};

struct exporter {
	struct arena arena;
	CURL *curl;
	struct curl_slist *headers;
	struct buf reply;
	json_t *resource, *records;
	size_t size; /* of the lines among the records */
};

static json_t *any_value(const json_t *value);

static json_t *key_values(const json_t *object, const char *prefix)
{
	json_t *list = json_array();
	json_each_member(key, value, object)
		if (!json_is_null(value))
			json_push(list,
				  json_pack("{soso}", "key", json_sprintf("%s%s", prefix, key),
					    "value", any_value(value)));
	return list;
}

static json_t *any_value(const json_t *value)
{
	json_t *items;
	switch (json_typeof(value)) {
	case JSON_OBJECT:
		return json_pack("{s{so}}", "kvlistValue", "values", key_values(value, ""));
	case JSON_ARRAY:
		items = json_array();
		json_each(item, value)
			json_push(items, any_value(item));
		return json_pack("{s{so}}", "arrayValue", "values", items);
	case JSON_INTEGER:
		return json_pack("{so}", "intValue",
				 json_sprintf("%lld", json_integer_value(value)));
	case JSON_NULL:
		return json_object();
	default:
		return json_pack("{sO}",
				 json_is_string(value) ? "stringValue"
				 : json_is_real(value) ? "doubleValue"
						       : "boolValue",
				 value);
	}
}

static bool is_warning(const json_t *event)
{
	static const char *const kinds[] = { "net.deny",       "net.direct", "exec.deny",
					     "review.finding", "limit.hit",  "monitor.fail" };
	return array_any(kind, kinds, text_equal(*kind, json_get_text(event, "event"))) ||
	       json_is_false(json_object_get(event, "allowed")) ||
	       text_equal(json_get_text(event, "verdict"), "flag");
}

/* The body is the line itself, so that the hash chain can be checked at the other end. */
static json_t *describe_line(const char *line, const json_t *event)
{
	int64_t ms = 0;
	bool warns = !event || is_warning(event);
	parse_moment(json_get_text(event, "time"), &ms, &(struct error){ 0 });
	return json_pack(
		"{sososisssos{so}so}", "timeUnixNano",
		json_sprintf("%llu", (unsigned long long)ms * 1000000), "observedTimeUnixNano",
		json_sprintf("%lld000000", (long long)wall_clock_ms()), "severityNumber",
		warns ? SEVERITY_WARN : SEVERITY_INFO, "severityText", warns ? "WARN" : "INFO",
		"eventName",
		json_sprintf("cordon.%s", event ? json_get_text(event, "event") : "damaged"),
		"body", "stringValue", json_text(line), "attributes", key_values(event, "cordon."));
}

static json_t *describe_resource(const json_t *start)
{
	const json_t *batch = json_object_get(start, "batch");
	json_auto_t *facts = json_pack("{sssO?sO?sO?sO?}", "service.name", "cordon",
				       "service.version", json_object_get(start, "cordon"),
				       "cordon.run", json_object_get(start, "run"), "cordon.batch",
				       json_object_get(batch, "id"), "cordon.task",
				       json_object_get(batch, "task"));
	return json_pack("{so}", "attributes", key_values(facts, ""));
}

static size_t take_reply(char *bytes, size_t size, size_t len, void *reply)
{
	if (((struct buf *)reply)->len < LARGEST_REPLY)
		buf_add(reply, bytes, len);
	return len;
}

/* The one for logs wins over the general one. */
static const char *setting(struct arena *arena, const char *name)
{
	const char *own = getenv(arena_printf(arena, "OTEL_EXPORTER_OTLP_LOGS_%s", name));
	const char *value =
		own && *own ? own : getenv(arena_printf(arena, "OTEL_EXPORTER_OTLP_%s", name));
	return value && *value ? value : NULL;
}

static int add_headers(struct exporter *exporter, struct error *err)
{
	struct arena *arena = &exporter->arena;
	const char *stated = setting(arena, "HEADERS");
	char *rest = stated ? arena_strdup(arena, stated) : NULL;
	exporter->headers = must_have(curl_slist_append(NULL, "Content-Type: application/json"));
	for (char *value; (value = strsep(&rest, ","));) {
		const char *name = strsep(&value, "=");
		char *plain = value ? curl_easy_unescape(exporter->curl, value, 0, NULL) : NULL;
		const char *header =
			plain ? arena_printf(arena, "%s: %s", name + strspn(name, " "), plain)
			      : NULL;
		curl_free(plain);
		if (!header || strpbrk(header, "\r\n"))
			return fail(
				err,
				"OTEL_EXPORTER_OTLP_HEADERS must be like NAME=VALUE,NAME=VALUE");
		must_have(curl_slist_append(exporter->headers, header));
	}
	return 0;
}

static int prepare(struct exporter *exporter, const char *url, struct error *err)
{
	struct arena *arena = &exporter->arena;
	CURL *curl = exporter->curl;
	if (!text_starts(url, "http://") && !text_starts(url, "https://"))
		return fail(err, "--otlp takes the URL of a collector's HTTP port, like "
				 "http://localhost:4318");
	if (!strstr(url, LOGS_PATH))
		url = arena_printf(arena, "%.*s" LOGS_PATH, (int)strlen(url) - text_ends(url, "/"),
				   url);
	if (add_headers(exporter, err) < 0)
		return -1;
	const char *roots = setting(arena, "CERTIFICATE");
	if (curl_easy_setopt(curl, CURLOPT_URL, url) ||
	    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, exporter->headers) ||
	    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)TIMEOUT_S) ||
	    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_reply) ||
	    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exporter->reply) ||
	    curl_easy_setopt(curl, CURLOPT_SSLCERT, setting(arena, "CLIENT_CERTIFICATE")) ||
	    curl_easy_setopt(curl, CURLOPT_SSLKEY, setting(arena, "CLIENT_KEY")) ||
	    (roots && curl_easy_setopt(curl, CURLOPT_CAINFO, roots)))
		return fail(err, "libcurl lacks a setting that is needed");
	return 0;
}

static int check_reply(const struct exporter *exporter, long status, struct error *err)
{
	json_auto_t *reply = json_parse(slice_of(&exporter->reply));
	const json_t *partial = json_object_get(reply, "partialSuccess");
	const char *text = json_get_text(partial, "rejectedLogRecords");
	long long rejected =
		*text ? strtoll(text, NULL, 10) : json_get_int(partial, "rejectedLogRecords");
	if (status < 200 || status > 299)
		return fail(err, "the collector answered %ld: %.300s", status,
			    buf_text(&exporter->reply));
	if (*buf_text(&exporter->reply) == '<')
		return fail(err, "what answered is no collector");
	return rejected ? fail(err, "the collector rejected %lld records: %.300s", rejected,
			       json_get_text(partial, "errorMessage"))
			: 0;
}

static int send_records(struct exporter *exporter, struct error *err)
{
	auto_buf struct buf body = { 0 };
	json_auto_t *request = json_pack("{s[{sOs[{s{ss}sO}]}]}", "resourceLogs", "resource",
					 exporter->resource, "scopeLogs", "scope", "name",
					 "cordon.audit", "logRecords", exporter->records);
	long status = 0;
	json_add_line(&body, must_have(request));
	json_array_clear(exporter->records);
	exporter->size = 0;
	curl_easy_setopt(exporter->curl, CURLOPT_POSTFIELDS, body.data);
	for (unsigned tries = 0; tries < TRIES; tries++) {
		sleep(tries);
		buf_truncate(&exporter->reply, 0);
		CURLcode code = curl_easy_perform(exporter->curl);
		if (code != CURLE_OK)
			return fail(err, "cannot reach the collector: %s",
				    curl_easy_strerror(code));
		curl_easy_getinfo(exporter->curl, CURLINFO_RESPONSE_CODE, &status);
		if (status != 429 && (status < 502 || status > 504))
			break;
	}
	return check_reply(exporter, status, err);
}

static int send_log(struct exporter *exporter, struct error *err)
{
	auto_free char *line = NULL;
	size_t cap = 0;
	for (ssize_t len; (len = getline(&line, &cap, stdin)) > 0;) {
		line[strcspn(line, "\n")] = '\0';
		json_auto_t *event = json_parse(slice_of_text(line));
		if (!exporter->resource)
			exporter->resource = describe_resource(event);
		json_push(exporter->records, describe_line(line, event));
		if ((exporter->size += (size_t)len) >= LARGEST_PART &&
		    send_records(exporter, err) < 0)
			return -1;
	}
	if (!feof(stdin))
		return fail_errno(err, "cannot read the audit log");
	return exporter->size ? send_records(exporter, err) : 0;
}

int main(int argc, char **argv)
{
	struct error err;
	struct exporter exporter = { .curl = must_have(curl_easy_init()), .records = json_array() };
	bool is_done = (argc == 2 || fail(&err, "this is a part of `cordon logs --otlp`") == 0) &&
		       prepare(&exporter, argv[1], &err) == 0 && send_log(&exporter, &err) == 0;
	if (!is_done)
		say("%s", err.text);
	curl_easy_cleanup(exporter.curl);
	curl_slist_free_all(exporter.headers);
	json_decref(exporter.resource);
	json_decref(exporter.records);
	buf_free(&exporter.reply);
	arena_free(&exporter.arena);
	return is_done ? 0 : EXIT_REFUSED;
}
