/* JSON-RPC 2.0, and the methods of the protocol that a server of tools needs. */
#include "base/text.h"
#include "mcp/session.h"

enum rpc_error {
	NOT_JSON = -32700,
	BAD_REQUEST = -32600,
	NO_SUCH_METHOD = -32601,
	BAD_PARAMETERS = -32602,
	UNSUPPORTED_VERSION = -32022,
};

/* The first has no handshake: each of its requests names it. The others begin with `initialize`. */
static const char *const versions[] = { "2026-07-28", "2025-11-25", "2025-06-18",
					"2025-03-26", "2024-11-05", "2024-10-07" };

/* These name the sandbox and describe its policy, so no other server process may reuse them. */
static void answer_uncached(struct session *session, json_t *id, json_t *result)
{
	json_put(result, "ttlMs", json_integer(0));
	json_put(result, "cacheScope", json_text("private"));
	rpc_answer(session, id, result);
}

static void refuse(struct session *session, json_t *id, enum rpc_error code, const char *why)
{
	rpc_send(session, json_pack("{sO?s{siso}}", "id", id, "error", "code", code, "message",
				    json_text(why)));
}

void rpc_refuse_oversized(struct session *session)
{
	auto_arena struct arena arena = { 0 };
	refuse(session, NULL, BAD_REQUEST,
	       arena_printf(&arena, "a message may be at most %s",
			    format_size(LARGEST_MESSAGE).text));
}

static json_t *introduce(const struct served *served)
{
	auto_buf struct buf instructions = { 0 };
	buf_printf(&instructions, "These tools work in the sandbox %s. ", served->run->id);
	brief_on_workspace(&instructions, served->policy);
	return json_pack("{s{s{}}so}", "capabilities", "tools", "instructions",
			 json_text(instructions.data));
}

static void initialize(struct session *session, json_t *id, const char *wanted)
{
	json_t *result = introduce(session->served);
	const char *version = versions[1];
	for (size_t i = 1; i < ARRAY_LEN(versions); i++)
		version = text_equal(versions[i], wanted) ? versions[i] : version;
	json_put(result, "protocolVersion", json_text(version));
	json_put(result, "serverInfo", rpc_server_info());
	rpc_send_result(session, id, result);
}

static void discover(struct session *session, json_t *id)
{
	json_t *result = introduce(session->served);
	json_put(result, "supportedVersions", json_texts(versions, ARRAY_LEN(versions)));
	answer_uncached(session, id, result);
}

/* Returns whether the request can be served. One from before 2026-07-28 names no version. */
static bool check_version(struct session *session, json_t *id, const char *method,
			  const json_t *meta)
{
	json_t *named = json_object_get(meta, META_PREFIX "protocolVersion");
	bool is_known = false;
	if (!named && !text_equal(method, "server/discover"))
		return true;
	array_each(known, versions)
		is_known |= text_equal(*known, json_get_text(meta, META_PREFIX "protocolVersion"));
	if (json_is_string(named) && !is_known)
		rpc_send(session,
			 json_pack("{sOs{sisss{sosO}}}", "id", id, "error", "code",
				   UNSUPPORTED_VERSION, "message", "Unsupported protocol version",
				   "data", "supported", json_texts(versions, ARRAY_LEN(versions)),
				   "requested", named));
	else if (!is_known ||
		 !json_is_object(json_object_get(meta, META_PREFIX "clientCapabilities")))
		refuse(session, id, BAD_PARAMETERS,
		       "_meta needs " META_PREFIX "protocolVersion and " META_PREFIX
		       "clientCapabilities");
	else
		return true;
	return false;
}

static bool is_id(const json_t *value)
{
	return json_is_string(value) || json_is_number(value);
}

static void call_tool(struct session *session, json_t *id, const json_t *parameters)
{
	auto_arena struct arena arena = { 0 };
	const char *name = json_get_text(parameters, "name");
	const struct tool *tool = tool_named(name);
	json_t *given = json_object_get(parameters, "arguments");
	json_t *token = json_object_get(json_object_get(parameters, "_meta"), "progressToken");
	json_auto_t *arguments = !given || json_is_null(given) ? json_object() : json_incref(given);
	struct error err;
	if (!tool)
		refuse(session, id, BAD_PARAMETERS,
		       arena_printf(&arena, "there is no tool '%.100s'", name));
	/* A model sees a tool's error, and can correct itself. It never sees the protocol's. */
	else if (tool_check(tool, arguments, &err) < 0)
		rpc_answer(session, id, answer_of(err.text, NULL, true));
	else
		jobs_take(session, tool, arguments, id, is_id(token) ? token : NULL);
}

static void serve_request(struct session *session, json_t *id, const char *method,
			  const json_t *parameters)
{
	if (text_equal(method, "initialize"))
		initialize(session, id, json_get_text(parameters, "protocolVersion"));
	else if (!check_version(session, id, method, json_object_get(parameters, "_meta")))
		return;
	else if (text_equal(method, "tools/call"))
		call_tool(session, id, parameters);
	else if (text_equal(method, "server/discover"))
		discover(session, id);
	else if (text_equal(method, "tools/list"))
		answer_uncached(session, id,
				json_pack("{so}", "tools", tools_to_json(session->served->policy)));
	else if (text_equal(method, "ping"))
		rpc_send_result(session, id, json_object());
	else
		refuse(session, id, NO_SUCH_METHOD, "Method not found");
}

void rpc_handle(struct session *session, struct slice line)
{
	json_error_t problem;
	if (line.len >= 3 && memcmp(line.ptr, "\xef\xbb\xbf", 3) == 0)
		slice_skip(&line, 3);
	while (line.len && line.ptr[0] && strchr(" \t\r", line.ptr[0]))
		slice_skip(&line, 1);
	if (!line.len)
		return;
	json_auto_t *message =
		json_loadb((const char *)line.ptr, line.len,
			   JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &problem);
	json_t *id = json_object_get(message, "id"),
	       *parameters = json_object_get(message, "params");
	const char *method = json_get_text(message, "method");
	if (!message)
		refuse(session, NULL, NOT_JSON, problem.text);
	else if (json_object_get(message, "result") || json_object_get(message, "error"))
		return;
	else if (!*method || (id && !is_id(id)))
		refuse(session, is_id(id) ? id : NULL, BAD_REQUEST,
		       "a message is one object with a method, and a string or number as its id");
	else if (id)
		serve_request(session, id, method, parameters);
	else if (text_equal(method, "notifications/cancelled"))
		jobs_cancel(session, json_object_get(parameters, "requestId"));
}
