#include "wire/control.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"

enum {
	HAS_INPUT = 1,
	JOINS_OUTPUT = 2,
	LISTS_STEPS = 4,
	IS_SHELL = 8,
	HAS_TERMINAL = 16
};

const char *const answer_names[] = { "deny", "deny-for-run", "once", "run", "project" };

struct sockaddr_un control_address(int run_dir)
{
	struct sockaddr_un address = { AF_UNIX };
	snprintf(address.sun_path, sizeof address.sun_path, "%s/" CONTROL_SOCKET,
		 fd_path(run_dir).text);
	return address;
}

void order_encode(const struct order *order, struct buf *out)
{
	const uint32_t words[] = { CONTROL_VERSION,
				   order->kind,
				   order->capture_size,
				   (uint32_t)(order->timeout_ms >> 32),
				   (uint32_t)order->timeout_ms,
				   (order->has_input ? HAS_INPUT : 0U) |
					   (order->joins_output ? JOINS_OUTPUT : 0U) |
					   (order->lists_steps ? LISTS_STEPS : 0U) |
					   (order->is_shell ? IS_SHELL : 0U) |
					   (order->has_terminal ? HAS_TERMINAL : 0U),
				   (uint32_t)order->steps.len };
	array_each(word, words)
		buf_add_u32(out, *word);
	buf_add_string(out, order->cwd ? order->cwd : "");
	buf_add_string(out, order->user ? order->user : "");
	list_encode(&order->env, out);
	vec_each(step, &order->steps)
		list_encode(step, out);
	if (!order->has_terminal)
		return;
	buf_add_u32(out, order->rows);
	buf_add_u32(out, order->columns);
	buf_add(out, &order->modes, sizeof order->modes);
}

static bool has_its_words(const struct order *order, const string_list *words)
{
	static const size_t counts[REQUEST_KIND_COUNT] = {
		[OPERATION_READ] = 1,        [OPERATION_WRITE] = 1,  [OPERATION_LIST] = 2,
		[OPERATION_PACK] = 1,        [OPERATION_UNPACK] = 2, [REQUEST_ANSWER] = 3,
		[REQUEST_RECORD_EXPORT] = 1, [REQUEST_GRANT] = 2,    [REQUEST_REVOKE] = 2,
	};
	return order->kind == OPERATION_COMMAND || order->kind == OPERATION_COMMIT
		       ? words->len > 0
		       : words->len == counts[order->kind];
}

static bool take_terminal(struct slice *in, struct order *order)
{
	struct slice modes;
	order->has_terminal = order->kind == OPERATION_COMMAND && order->steps.len == 1 &&
			      slice_take_u32(in, &order->rows) &&
			      slice_take_u32(in, &order->columns) &&
			      slice_take(in, sizeof order->modes, &modes);
	if (order->has_terminal)
		memcpy(&order->modes, modes.ptr, modes.len);
	return order->has_terminal;
}

int order_decode(struct arena *arena, struct slice payload, struct order *order, struct error *err)
{
	uint32_t version, flags, steps;
	struct slice in = { memcpy(arena_alloc(arena, payload.len + 1), payload.ptr, payload.len),
			    payload.len };
	*order = (struct order){ 0 };
	if (!slice_take_u32(&in, &version) || version != CONTROL_VERSION)
		return fail(err, "another version of cordon started this sandbox; use that one, or "
				 "start a new sandbox");
	bool is_whole = slice_take_u32(&in, &order->kind) && order->kind < REQUEST_KIND_COUNT &&
			slice_take_u32(&in, &order->capture_size) &&
			order->capture_size <= REQUEST_MAX_CAPTURE &&
			slice_take_u64(&in, &order->timeout_ms) && slice_take_u32(&in, &flags) &&
			slice_take_u32(&in, &steps) && steps > 0 &&
			steps <= (order->kind == OPERATION_COMMAND ? REQUEST_MAX_STEPS : 1) &&
			slice_take_string(&in, &order->cwd) &&
			slice_take_string(&in, &order->user) &&
			list_decode(arena, &in, &order->env);
	while (is_whole && order->steps.len < steps) {
		string_list words = { 0 };
		is_whole = list_decode(arena, &in, &words) && has_its_words(order, &words);
		vec_push(arena, &order->steps, words);
	}
	if (!is_whole || (flags & (HAS_TERMINAL | IS_SHELL) && !take_terminal(&in, order)) ||
	    in.len)
		return fail(err, "the request is malformed");
	vec_each(variable, &order->env)
		if (!strchr(*variable, '=') || **variable == '=')
			return fail(err, "'%s' is not a variable like NAME=VALUE", *variable);
	order->has_input = flags & HAS_INPUT;
	order->joins_output = flags & JOINS_OUTPUT;
	order->lists_steps = flags & LISTS_STEPS;
	order->is_shell = flags & IS_SHELL;
	return 0;
}
