/* The cordon-egress process, which is started when the first connection needs it. */
#include <signal.h>
#include <sys/wait.h>

#include "base/text.h"
#include "base/units.h"
#include "sandbox/sandbox.h"

enum {
	FRAMES_AT_ONCE = 256,
	DELIVERY_MS = 60000,
	TIMEOUT_MS = 2000
};

static void post(struct network *network, struct frame frame, struct message message)
{
	auto_buf struct buf payload = { 0 };
	message_encode(message, &payload);
	frame.payload = slice_of(&payload);
	channel_post(&network->egress, &frame);
}

static void send_parent(struct sandbox *sandbox)
{
	auto_arena struct arena arena = { 0 };
	const struct parent_proxy *parent = &rules_of(sandbox)->parent_proxy;
	const char *pair =
		parent->user ? arena_printf(&arena, "%s:%s", parent->user, parent->password) : "";
	const char *encoded = base64_of(&arena, slice_of_text(pair), false);
	post(&sandbox->network, (struct frame){ EGRESS_PARENT },
	     (struct message){ { parent->port },
			       arena_printf(&arena, "%s %s", parent->host.text, encoded) });
}

static int start(struct sandbox *sandbox, struct error *err)
{
	struct network *network = &sandbox->network;
	network->slots = must_have(calloc(EGRESS_MAX_CONNECTIONS, sizeof *network->slots));
	if ((network->egress_pid = helper_start(&network->program, &network->egress, err)) < 0)
		return -1;
	if (rules_of(sandbox)->parent_proxy.port)
		send_parent(sandbox);
	return 0;
}

/* Returns whether it had ended well by itself. */
static bool end_process(struct network *network)
{
	int status = -1;
	channel_close(&network->egress);
	if (network->egress_pid > 0) {
		kill(network->egress_pid, SIGKILL);
		waitpid(network->egress_pid, &status, 0);
	}
	network->egress_pid = 0;
	return status == 0;
}

static void lose(struct sandbox *sandbox, const struct error *err)
{
	end_process(&sandbox->network);
	sandbox_conclude(
		sandbox, OUTCOME_ERROR,
		arena_printf(
			sandbox->arena,
			"cordon-egress failed, so the network is closed and the run is ended: %s",
			err->text));
}

void egress_post(struct sandbox *sandbox, enum egress_message type, uint32_t stream,
		 struct message message, int first_fd, int second_fd)
{
	struct network *network = &sandbox->network;
	struct frame frame = { type, stream, .fds = { first_fd, second_fd },
			       .fd_count = (size_t)(first_fd >= 0) + (second_fd >= 0) };
	struct error err;
	if (!network->slots && !sandbox->concluded && start(sandbox, &err) < 0)
		lose(sandbox, &err);
	/* Once the run's end is settled, nothing new is dialled. */
	bool dials = type == EGRESS_RESOLVE || type == EGRESS_DIAL || type == EGRESS_CHAIN;
	if (network->egress.fd < 0 || (dials && sandbox->concluded))
		frame_close(&frame);
	else
		post(network, frame, message);
}

bool egress_serve(struct sandbox *sandbox)
{
	struct network *network = &sandbox->network;
	struct error err;
	enum channel_state state = CHANNEL_IDLE;
	if (network->egress.fd < 0)
		return false;
	for (int count = 0;
	     count < FRAMES_AT_ONCE && network->egress.waiting_bytes < FRAME_LIMIT_INWARD;
	     count++) {
		struct frame frame;
		struct message message;
		if ((state = channel_receive(&network->egress, &frame, &err)) != CHANNEL_FRAME)
			break;
		int status = message_decode(frame.payload, &message)
				     ? network_handle_egress(sandbox, &frame, &message, &err)
				     : fail(&err, "it sent a malformed frame");
		frame_close(&frame);
		if (status < 0) {
			state = CHANNEL_BROKEN;
			break;
		}
	}
	if (state == CHANNEL_CLOSED)
		error_format(&err, 0, "it died");
	if (state == CHANNEL_CLOSED && network->finishing && end_process(network))
		return false;
	if (state <= CHANNEL_CLOSED)
		lose(sandbox, &err);
	else
		channel_flush(&network->egress, &err); /* a failure shows when it is next read */
	return state == CHANNEL_FRAME;
}

void egress_finish(struct sandbox *sandbox)
{
	struct network *network = &sandbox->network;
	/* A guest is still alive here, and could keep cordon-egress busy. */
	bool is_guest = sandbox->boundary.needs_sync;
	while (egress_serve(sandbox) && !sandbox->concluded && !is_guest)
		continue;
	int64_t time_left = is_guest ? sandbox->deadline - steady_clock_ms() : DELIVERY_MS;
	bool is_cut = sandbox->concluded || (is_guest && sandbox->runtime_error) || time_left < 0;
	uint64_t delivery_ms =
		is_cut ? 0 : (uint64_t)(time_left < DELIVERY_MS ? time_left : DELIVERY_MS);
	int64_t end = steady_clock_ms() + (int64_t)delivery_ms + TIMEOUT_MS;
	network->finishing = true;
	if (network->egress.fd >= 0)
		post(network, (struct frame){ EGRESS_FINISH }, (struct message){ { delivery_ms } });
	for (int64_t left; network->egress.fd >= 0 && (left = end - steady_clock_ms()) > 0;) {
		if (egress_serve(sandbox) || network->egress.fd < 0)
			continue;
		struct pollfd events[] = { { network->egress.fd, channel_events(&network->egress) },
					   { sandbox->signals, POLLIN } };
		poll(events, ARRAY_LEN(events), (int)left);
		if (events[1].revents && sandbox_is_asked_to_end(sandbox)) {
			sandbox_conclude(sandbox, OUTCOME_STOPPED,
					 "the run was ended before all that it sent was delivered");
			post(network, (struct frame){ EGRESS_FINISH }, (struct message){ 0 });
		}
	}
	end_process(network);
	network_record_totals(sandbox);
}
