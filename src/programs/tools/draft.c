/* `cordon init --from RUN`: the grants that a run lacked, for the operator to choose from. */
#include "base/text.h"
#include "programs/tools/commands.h"
#include "record/audit.h"

static bool is_drafted_with_port(const string_list *drafted, const char *name)
{
	return vec_any(entry, drafted, text_starts(*entry, name) && (*entry)[strlen(name)] == ':');
}

/* What the workload asked for is hostile text, so only what parses as a host is written. */
static void add_draft(struct arena *arena, const json_t *event, string_list *drafted,
		      struct buf *out)
{
	struct host host;
	uint16_t port = 0;
	bool is_direct = text_equal(json_get_text(event, "event"), "net.direct");
	if (!authority_parse(slice_of_text(json_get_text(event, "grant")), &host, &port) ||
	    (!port && is_drafted_with_port(drafted, host.text)))
		return;
	const char *entry =
		arena_strdup(arena, authority_format(&host, port ? port : DEFAULT_PORT).text);
	if (list_has(drafted, entry))
		return;
	vec_push(arena, drafted, entry);
	buf_printf(out, "    # - \"%s\"%s\n", entry,
		   is_direct ? "   # tried directly"
		   : port    ? ""
			     : "   # only looked up, so the port is a guess");
}

int draft_grants(const struct invocation *call, struct buf *out, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(audit_reader_close) struct audit_reader reader = { 0 };
	string_list drafted = { 0 };
	if (open_state(call, &store, err) < 0 ||
	    run_find(&store, call->values[OPTION_FROM], &run, err) < 0 ||
	    audit_reader_open(&reader, &run, err) < 0)
		return -1;
	buf_printf(
		out,
		"# What run %s was denied. The workload chose these, so uncomment only what the\n"
		"# task needs. To add them to a policy, copy those lines into its "
		"network.allow.\nversion: 1\nnetwork:\n  allow:\n",
		run.id);
	while (audit_reader_next(&reader)) {
		json_auto_t *event =
			json_parse((struct slice){ (const uint8_t *)reader.line, reader.len });
		add_draft(call->arena, event, &drafted, out);
	}
	if (drafted.len == 0)
		say("run %s was denied nothing that network.allow could grant", run.id);
	return 0;
}
