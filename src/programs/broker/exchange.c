/* A request of the broker's own, to a server that issues or checks tokens. */
#include "programs/broker/exchange.h"

enum {
	EXCHANGE_TIMEOUT_S = 30,
	LONGEST_ANSWER = 1 << 20
};

static size_t take_answer(char *bytes, size_t size, size_t len, void *exchange)
{
	struct buf *answer = &((struct exchange *)exchange)->answer;
	buf_add(answer, bytes, len);
	return answer->len > LONGEST_ANSWER ? 0 : len;
}

static void on_ended(struct transfer *transfer, const char *error)
{
	auto_arena struct arena arena = { 0 };
	auto_free struct exchange *exchange = (struct exchange *)transfer;
	json_auto_t *answer =
		exchange->wants_text
			? json_pack("{so}", "text", json_text(buf_text(&exchange->answer)))
			: json_parse(slice_of(&exchange->answer));
	const json_t *problem = json_object_get(answer, "error");
	const char *host = transfer->server->host.text;
	long status = 0;
	curl_easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &status);
	if (error)
		error = arena_printf(&arena, "no reply came from %s: %s", host, error);
	else if (status != 200 || !json_is_object(answer))
		error = arena_printf(&arena, "%s answered with status %ld %s", host, status,
				     json_is_string(problem) ? json_string_value(problem)
							     : json_get_text(problem, "message"));
	/* It is scrubbed before it is shortened, or a part of a secret could stay. */
	if (error)
		secrets_overwrite(&broker.secrets, (char *)error, strlen(error));
	transfer_drop(transfer);
	buf_free(&exchange->request);
	buf_free(&exchange->answer);
	exchange->answered(exchange->route, answer,
			   error ? arena_printf(&arena, "%.500s", error) : NULL);
}

struct exchange *exchange_begin(struct route *route, struct origin_server *server, const char *path,
				const char *body, const char *type, answer_handler *answered)
{
	struct exchange *exchange = must_have(calloc(1, sizeof *exchange));
	exchange->route = route;
	exchange->answered = answered;
	buf_add_text(&exchange->request, body ? body : "");
	transfer_init(&exchange->transfer, server, body ? "POST" : "GET", path, &exchange->request);
	transfer_add_header(&exchange->transfer, "Content-Type", type);
	curl_easy_setopt(exchange->transfer.easy, CURLOPT_WRITEFUNCTION, take_answer);
	curl_easy_setopt(exchange->transfer.easy, CURLOPT_WRITEDATA, exchange);
	curl_easy_setopt(exchange->transfer.easy, CURLOPT_TIMEOUT, (long)EXCHANGE_TIMEOUT_S);
	exchange->transfer.ended = on_ended;
	return exchange;
}
