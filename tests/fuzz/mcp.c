/* What an MCP client sends. No supervisor listens, so a call ends where it would be sent on. */
#include "mcp/session.h"
#include "scratch.h"

static void check_answers(struct slice rest, size_t requests)
{
	require_printable(rest);
	for (struct slice line; slice_take_until(&rest, '\n', &line);) {
		json_auto_t *answer =
			json_loadb((const char *)line.ptr, line.len, JSON_ALLOW_NUL, NULL);
		require(text_equal(json_get_text(answer, "jsonrpc"), "2.0"));
		if (json_object_get(answer, "method"))
			continue;
		require(requests-- > 0 && json_object_get(answer, "id"));
		require(!json_object_get(answer, "result") != !json_object_get(answer, "error"));
	}
	require(!rest.len);
}

static void check_mcp(struct slice input)
{
	static struct policy place;
	struct run run = { RUN_ID, scratch_dir(), -1 };
	struct served served = { fixed_policy(&place,
					      (const char *[]){ "workspace.mode=empty", NULL }),
				 &(struct redactor){ .hashes.len = 0 }, &run, MCP_DEFAULT_CAPTURE };
	struct session session = { &served };
	size_t requests = 0;
	for (; input.len; requests++)
		rpc_handle(&session, next_part(&input));
	jobs_advance(&session);
	require(session.job_count <= MOST_JOBS && !jobs_are_awaited(&session));
	check_answers(slice_of(&session.outbox), requests);
	jobs_close(&session);
	buf_free(&session.outbox);
}

#define CALL(name, arguments) \
	"{\"id\":1,\"method\":\"tools/call\",\"params\":{\"_meta\":{\"progressToken\":2}," \
	"\"name\":\"" name "\",\"arguments\":{" arguments "}}}"

const struct target mcp_target = {
	"mcp",
	check_mcp,
	{ BYTES("{\"id\":\"a\",\"method\":\"initialize\",\"params\":{\"protocolVersion\":\"1\"}"
		"}" AND "{\"id\":2.5,\"method\":\"tools/list\"}" AND
		"{\"id\":3,\"method\":\"ping\"}"),
	  BYTES("{\"id\":1,\"method\":\"server/discover\",\"params\":{\"_meta\":{"
		"\"io.modelcontextprotocol/protocolVersion\":\"2026-07-28\","
		"\"io.modelcontextprotocol/clientCapabilities\":{}}}}"),
	  BYTES(CALL("run_command",
		     "\"argv\":[\"a\"],\"env\":{\"A\":\"b\"},\"stdin\":\"c\",\"cwd\":"
		     "\"d\",\"timeout_seconds\":1.5,\"wait_seconds\":0")
			AND CALL("wait", "\"id\":\"call-1\"")
				AND CALL("cancel", "\"id\":\"call-1\"")),
	  BYTES(CALL("read_file", "\"path\":\"a\",\"offset\":2,\"limit\":3") AND
		"{\"method\":\"notifications/cancelled\",\"params\":{\"requestId\":1}}"),
	  BYTES(CALL("write_file", "\"path\":\"a\",\"content\":\"\\u0000\"") AND CALL(
		  "edit_file", "\"path\":\"a\",\"old_text\":\"b\",\"new_text\":\"c\"")),
	  BYTES(CALL("list_files", "\"path\":null,\"depth\":2") AND CALL("list_changes", "")) },
	.weight = 5,
};
