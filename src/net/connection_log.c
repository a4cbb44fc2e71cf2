#include "net/connection_log.h"

#include <string.h>

enum {
	MOST_LOGGED_CONNECTIONS = 100000,
	MOST_TOTALLED_TARGETS = 10000
};

const char *const via_names[VIA_COUNT] = { "connect", "http", "socks5", "transparent" };

json_t *connection_describe(const struct connection_entry *entry)
{
	return json_pack("{sIsssiss}", "connection", entry->number, "host", entry->host.text,
			 "port", entry->port, "via", via_names[entry->via]);
}

/* Past MOST_TOTALLED_TARGETS, the rest share the totals of "*". */
static json_t *totals_of(const struct connection_log *log, const struct connection_entry *entry)
{
	json_t *totals =
		json_object_get(log->totals, authority_format(&entry->host, entry->port).text);
	return totals ? totals : json_object_get(log->totals, "*");
}

json_t *connection_log_open(struct connection_log *log, struct connection_entry *entry)
{
	entry->number = log->last_number < MOST_LOGGED_CONNECTIONS ? ++log->last_number : 0;
	if (entry->number)
		return connection_describe(entry);
	if (totals_of(log, entry))
		return NULL;
	log->totals = log->totals ? log->totals : json_object();
	if (json_object_size(log->totals) < MOST_TOTALLED_TARGETS)
		json_put(log->totals, authority_format(&entry->host, entry->port).text,
			 json_pack("{sssi}", "host", entry->host.text, "port", entry->port));
	else
		json_put(log->totals, "*", json_pack("{sssn}", "host", "*", "port"));
	return connection_describe(entry);
}

static void add_to(json_t *object, const char *key, uint64_t amount)
{
	uint64_t sum = (uint64_t)json_get_int(object, key) + (amount & (UINT64_MAX >> 8));
	json_put(object, key, json_integer((json_int_t)(sum & INT64_MAX)));
}

void connection_log_close(struct connection_log *log, struct context *context,
			  const struct connection_entry *entry, const struct message *closed)
{
	json_t *fields = entry->number ? connection_describe(entry) : totals_of(log, entry);
	add_to(fields, "bytes_sent", closed->number[0]);
	add_to(fields, "bytes_received", closed->number[1]);
	add_to(fields, "duration_ms", closed->number[2]);
	if (!entry->number) {
		add_to(fields, "connections", 1);
		return;
	}
	size_t len = strcspn(closed->text, " ");
	const char *error = closed->text[len] ? closed->text + len + 1 : "";
	struct host address;
	bool was_dialled =
		host_parse((struct slice){ (const uint8_t *)closed->text, len }, &address);
	json_put(fields, "address", json_text(was_dialled ? address.text : NULL));
	json_put(fields, "error", json_text(*error ? error : NULL));
	context_record(context, "net.allow", fields);
}

void connection_log_finish(struct connection_log *log, struct context *context)
{
	json_each_member(target, totals, log->totals)
		context_record(context, "net.allow", json_incref(totals));
	json_decref(log->totals);
	log->totals = NULL;
}
