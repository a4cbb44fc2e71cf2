/* The JSON-RPC messages that the server sends. */
#include "mcp/session.h"

void rpc_send(struct session *session, json_t *message)
{
	json_put(must_have(message), "jsonrpc", json_text("2.0"));
	json_add_line(&session->outbox, message);
	json_decref(message);
}

void rpc_send_result(struct session *session, json_t *id, json_t *result)
{
	rpc_send(session, json_pack("{sOso}", "id", id, "result", result));
}

json_t *rpc_server_info(void)
{
	return json_pack("{ssss}", "name", "cordon", "version", CORDON_VERSION);
}

/* Earlier revisions allow the fields that the newest one needs, so all get the same result. */
void rpc_answer(struct session *session, json_t *id, json_t *result)
{
	if (!json_object_get(result, "_meta"))
		json_put(result, "_meta", json_object());
	json_put(json_object_get(result, "_meta"), META_PREFIX "serverInfo", rpc_server_info());
	json_put(result, "resultType", json_text("complete"));
	rpc_send_result(session, id, result);
}

void rpc_notify(struct session *session, const char *method, json_t *parameters)
{
	rpc_send(session, json_pack("{ssso}", "method", method, "params", parameters));
}
