#include "client/call.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/text.h"
#include "base/units.h"
#include "record/result.h"
#include "sandbox/recover.h"

enum {
	TIMEOUT_MS = 30000,
	ENDING_MS = 10000,
	ENDING_CHECK_MS = 5
};

struct order order_of(struct arena *arena, uint32_t kind, const char *const *words, size_t count)
{
	struct order order = { .kind = kind };
	string_list step = { 0 };
	for (size_t i = 0; i < count; i++)
		vec_push(arena, &step, words[i]);
	vec_push(arena, &order.steps, step);
	return order;
}

int order_take_steps(struct arena *arena, const json_t *steps, struct order *order,
		     struct error *err)
{
	if (json_array_size(steps) == 0 || json_array_size(steps) > REQUEST_MAX_STEPS)
		return fail(err,
			    "steps are a list of 1 to %d commands, like [[\"make\"], [\"make\", "
			    "\"test\"]]",
			    REQUEST_MAX_STEPS);
	json_each(step, steps) {
		string_list words = { 0 };
		json_each(word, step)
			if (json_is_string(word) &&
			    strlen(json_string_value(word)) == json_string_length(word))
				vec_push(arena, &words,
					 arena_strdup(arena, json_string_value(word)));
		if (words.len == 0 || words.len != json_array_size(step))
			return fail(err,
				    "command %zu must be a list of strings without NUL, like "
				    "[\"make\", \"test\"]; no shell splits it",
				    step_index + 1);
		vec_push(arena, &order->steps, words);
	}
	order->lists_steps = true;
	return 0;
}

static int connect_to(struct call *call, const struct run *run, struct error *err)
{
	struct sockaddr_un address = control_address(run->dir);
	call->channel = (struct channel){ .fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0),
					  .limit = CONTROL_LARGEST_FRAME };
	if (call->channel.fd >= 0 &&
	    connect(call->channel.fd, (struct sockaddr *)&address, sizeof address) == 0)
		return 0;
	if (errno != ENOENT && errno != ECONNREFUSED)
		return fail_errno(err, "cannot reach the supervisor of run %s", run->id);
	error_format(err, 0,
		     "run %s is not a live sandbox that takes requests, so nothing was done; "
		     "`cordon start` makes one",
		     run->id);
	err->code = ECONNREFUSED;
	return -1;
}

int call_open(struct call *call, const struct run *run, const struct order *order,
	      struct error *err)
{
	auto_buf struct buf payload = { 0 };
	order_encode(order, &payload);
	if (payload.len >
	    (order->kind < OPERATION_COUNT ? REQUEST_MAX_BYTES : CONTROL_LARGEST_FRAME))
		return fail(err, "a request's words and variables may be at most %s together",
			    format_size(REQUEST_MAX_BYTES).text);
	if (call->channel.fd < 0 && connect_to(call, run, err) < 0)
		return -1;
	channel_post(&call->channel, &(struct frame){ CONTROL_REQUEST, 0, slice_of(&payload) });
	return 0;
}

static enum call_event take_frame(struct call *call, const struct frame *frame, struct error *err)
{
	struct message message;
	switch (frame->type) {
	case CONTROL_STDOUT:
		return CALL_STDOUT;
	case CONTROL_STDERR:
		return CALL_STDERR;
	case CONTROL_WAITING:
		return frame->stream ? CALL_ASKS : CALL_CONGESTED;
	case CONTROL_ANSWERED:
		return CALL_ANSWERED;
	case CONTROL_QUEUED:
		call->is_queued = true;
		return CALL_IDLE;
	case CONTROL_WANT_INPUT:
		call->wants_input = true;
		return CALL_IDLE;
	case CONTROL_INPUT_READ:
		call->input_read = message_decode(frame->payload, &message) ? message.number[0] : 0;
		return CALL_IDLE;
	case CONTROL_REPLY:
		buf_add(&call->reply_text, frame->payload.ptr, frame->payload.len);
		return CALL_IDLE;
	case CONTROL_DONE:
		call->status = (int)frame->stream;
		call->wants_input = call->is_queued = false;
		json_decref(call->reply);
		call->reply = json_parse(slice_of(&call->reply_text));
		buf_free(&call->reply_text);
		return call->reply ? CALL_DONE : fail(err, "the supervisor's reply is malformed");
	default:
		return fail(err, "the supervisor sent a frame of type %u", frame->type);
	}
}

enum call_event call_next(struct call *call, struct slice *bytes, struct error *err)
{
	struct frame frame;
	enum channel_state state;
	/* If the supervisor has gone, its last frames may still be there to read. */
	channel_flush(&call->channel, err);
	while ((state = channel_receive(&call->channel, &frame, err)) == CHANNEL_FRAME) {
		enum call_event event = take_frame(call, &frame, err);
		*bytes = frame.payload;
		frame_close(&frame);
		if (event != CALL_IDLE)
			return event;
	}
	if (state == CHANNEL_CLOSED) {
		error_format(err, 0,
			     "the sandbox ended before it answered; `cordon logs` shows how far "
			     "the request got");
		err->code = ECONNRESET;
	}
	return state == CHANNEL_IDLE ? CALL_IDLE : CALL_FAILED;
}

void call_send_input(struct call *call, const void *bytes, size_t len)
{
	call->wants_input = false;
	channel_post(&call->channel, &(struct frame){ CONTROL_INPUT, 0, { bytes, len } });
}

void call_signal(struct call *call, int number)
{
	channel_post(&call->channel, &(struct frame){ CONTROL_SIGNAL, (uint32_t)number });
}

void call_close(struct call *call)
{
	channel_close(&call->channel);
	buf_free(&call->reply_text);
	json_decref(call->reply);
	*call = NO_CALL;
}

int call_briefly(struct call *call, const struct run *run, const struct order *order,
		 struct error *err)
{
	struct slice bytes;
	enum call_event event;
	if (call_open(call, run, order, err) < 0)
		return -1;
	while ((event = call_next(call, &bytes, err)) != CALL_DONE) {
		struct pollfd ready = { call->channel.fd, channel_events(&call->channel) };
		if (event == CALL_FAILED)
			return -1;
		if (event == CALL_IDLE && poll(&ready, 1, call->is_queued ? -1 : TIMEOUT_MS) == 0)
			return fail(err, "the supervisor does not answer; it may be suspended");
	}
	return call->status ? fail(err, "%s", json_get_text(call->reply, "reason")) : 0;
}

void say_notices(const json_t *result)
{
	json_each(notice, json_object_get(result, "notices"))
		say("%s", json_string_value(notice));
	if (*json_get_text(result, "reason"))
		say("%s", json_get_text(result, "reason"));
}

/* A sandbox that is ending refuses calls, and keeps its socket until it has written why. */
static void wait_for_result(const struct run *run)
{
	int64_t end = steady_clock_ms() + ENDING_MS;
	while (faccessat(run->dir, CONTROL_SOCKET, F_OK, 0) == 0 && steady_clock_ms() < end)
		poll(NULL, 0, ENDING_CHECK_MS);
}

int explain_failed_call(struct arena *arena, const struct run *run, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	struct error ignored;
	if (store_open(arena, &store, &ignored) == 0) {
		recover_runs(arena, &store, false);
		if (err->code == ECONNRESET)
			live_wait(&store, run->id);
	}
	if (err->code == ECONNREFUSED)
		wait_for_result(run);
	json_auto_t *result = json_read_file(run->dir, RESULT_FILE);
	const char *reason = json_get_text(result, "reason");
	if (result && err->code == ECONNREFUSED)
		return fail(err,
			    "run %s has ended%s, so nothing was done; `cordon start` makes a new "
			    "sandbox",
			    run->id, *reason ? arena_printf(arena, " (%s)", reason) : "");
	if (*reason)
		error_append(err, "it ended because %s", reason);
	return -1;
}
