/* The end of a call: its refusal, and its report to the supervisor. */
#include "base/text.h"
#include "base/units.h"
#include "programs/broker/broker.h"

enum {
	LONGEST_LOGGED_PATH = 8192,
	REQUEST_BYTES_A_TOKEN = 4,
	REPLY_BYTES_A_TOKEN = 16
};

void call_note_request(struct call *call)
{
	json_put(call->facts, "route", json_integer(call->route - broker.routes));
	json_put(call->facts, "method", json_text(call->method));
	json_put(call->facts, "path",
		 json_text(arena_printf(&call->arena, "%.*s", LONGEST_LOGGED_PATH,
					call->target.path ? call->target.path : "")));
	if (call->route->provider)
		json_put(call->facts, "model", json_text(call->inference.model));
}

void call_free(struct call *call, bool is_whole)
{
	if (call->client)
		client_end_reply(call->client, is_whole);
	broker.calls[call->id] = NULL;
	transfer_drop(&call->transfer);
	call_drop_body(call);
	json_decref(call->facts);
	buf_free(&call->head);
	buf_free(&call->scrubber.held);
	buf_free(&call->meter.pending);
	arena_free(&call->arena);
	free(call);
}

void call_refuse(struct call *call, int status, const char *reason)
{
	if (is_agent_command(call)) {
		agent_command_answer(call, reason);
		call_free(call, true);
		return;
	}
	const struct provider *provider = call->route->provider;
	char *text = arena_printf(&call->arena, "cordon: %s", reason);
	secrets_overwrite(&broker.secrets, text, strlen(text));
	reply_with_json(call,
			status == 403 && provider && provider->forbidden_status
				? provider->forbidden_status
				: status,
			refusal_body(status, text));
	call_end(call, text + strlen("cordon: "));
}

static void note_tokens(struct call *call)
{
	const struct meter *meter = &call->meter;
	bool is_spent =
		call->inference.is_turn && call->may_have_arrived && call->upstream_status < 300;
	struct tokens stated = meter_total(meter);
	uint64_t guess = call->inference.has_no_output ? 0 : call->received / REPLY_BYTES_A_TOKEN;
	uint64_t input = meter->has_input ? stated.input : call->sent / REQUEST_BYTES_A_TOKEN;
	uint64_t output = meter->is_final || stated.output > guess ? stated.output : guess;
	json_put(call->facts, "input_tokens", json_integer(is_spent ? (json_int_t)input : 0));
	json_put(call->facts, "output_tokens", json_integer(is_spent ? (json_int_t)output : 0));
	json_put(call->facts, "cache_read_tokens",
		 json_integer(is_spent ? (json_int_t)stated.cache_read : 0));
	json_put(call->facts, "cache_write_tokens",
		 json_integer(is_spent ? (json_int_t)stated.cache_written : 0));
	json_put(call->facts, "estimated",
		 json_boolean(is_spent && !(meter->is_final && meter->has_input)));
	json_put(call->facts, "spent", json_boolean(is_spent));
}

/* How the provider failed the call, or NULL. A request that it finds fault with is the caller's. */
static const char *provider_fault(struct call *call, const char *reason)
{
	int status = call->upstream_status;
	if (status == 400 && call->meter.is_about_account)
		return "answered 400, about the account's key, credit or quota";
	if (status >= 300)
		return status == 400 || status == 413 || status == 422
			       ? NULL
			       : arena_printf(&call->arena, "answered %d", status);
	if (call->meter.has_error)
		return "broke off its reply with an error";
	if (!reason || (!call->is_failed_upstream && call->status != 502))
		return NULL;
	return status ? "broke off its reply" : "gave no answer";
}

void call_end(struct call *call, const char *reason)
{
	bool is_whole = !reason || call->is_answered_here;
	if (is_agent_command(call)) {
		call_free(call, false);
		return;
	}
	call->may_have_arrived |= call->transfer.has_sent;
	reply_end(call, is_whole);
	call_note_request(call);
	json_put(call->facts, "spent", json_boolean(call->may_have_arrived));
	if (call->route->provider) {
		const char *fault = provider_fault(call, reason);
		note_tokens(call);
		if (fault)
			json_put(call->facts, "fault", json_text(fault));
	}
	json_object_update_new(
		call->facts,
		json_pack("{sososIsIsI}", "reason", json_text(reason), "status",
			  call->status ? json_integer(call->status) : json_null(), "bytes_sent",
			  (json_int_t)(call->may_have_arrived ? call->sent : 0), "bytes_received",
			  (json_int_t)call->received, "duration_ms",
			  (json_int_t)(steady_clock_ms() - call->started_at)));
	broker_post(&broker.channel, BROKER_DONE, call->id, json_incref(call->facts), -1);
	call_free(call, is_whole);
}
