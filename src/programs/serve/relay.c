/* Between the supervisor's ssh and the guest. What the guest sends is hostile here too. */
#include <poll.h>

#include "base/text.h"
#include "base/units.h"
#include "programs/serve/server.h"
#include "sandbox/watchdog.h"
#include "wire/tunnel.h"

enum {
	POLL_PERIOD_MS = 50,
	FRAMES_AT_ONCE = 64,
	LAST_FLUSH_MS = 2000
};

struct relay {
	struct server *server;
	struct channel guest;
	struct growth growth;
	uint64_t state; /* a set of enum guest_state, as the supervisor was told */
	int64_t heard_at, poll_at, watchdog_at;
	bool has_begun; /* cordon-bridge is at the other end, so the guest may speak */
};

static uint32_t wrapped_type(const struct frame *frame)
{
	struct slice rest = frame->payload;
	uint32_t type;
	return frame->type == TUNNEL_FRAME && slice_take_u32(&rest, &type) ? type : 0;
}

static void post_wrapped(struct channel *to, enum message_type type, uint64_t number)
{
	auto_buf struct buf wrapped = { 0 };
	buf_add_u32(&wrapped, type);
	buf_add_u32(&wrapped, 0);
	message_encode((struct message){ { number } }, &wrapped);
	channel_post(to, &(struct frame){ TUNNEL_FRAME, 0, slice_of(&wrapped) });
}

static void report(struct relay *relay, uint64_t state)
{
	if (state & ~relay->state)
		post_wrapped(&relay->server->link, MESSAGE_HOST_STATE, relay->state |= state);
	/* The supervisor ends the run, but may be stopped or far away, and this machine is at
	 * stake. */
	if (relay->state & (GUEST_OVER_DISK | GUEST_OUT_OF_MEMORY) && !relay->guest.first)
		post_wrapped(&relay->guest, MESSAGE_PAUSE, 0);
}

static bool is_over_memory(struct relay *relay)
{
	const struct boundary *boundary = &relay->server->boundary;
	if (!boundary->needs_watchdog || steady_clock_ms() < relay->watchdog_at)
		return cgroups_ran_out_of_memory(&boundary->cgroups, boundary->memory_limit);
	auto_close int root = open_root_of(boundary->inner.pid);
	bool is_over = root >= 0 && watchdog_over_limit(root, boundary->memory_limit);
	relay->watchdog_at = steady_clock_ms() + WATCHDOG_PERIOD_MS;
	return is_over;
}

static int check_limits(struct relay *relay, struct error *err)
{
	const struct boundary *boundary = &relay->server->boundary;
	int over = relay->growth.tree < 0 ? 0
					  : growth_check(&relay->growth, boundary->inner.pid,
							 steady_clock_ms(), err);
	report(relay,
	       (over > 0 ? GUEST_OVER_DISK : 0) |
		       (is_over_memory(relay) ? GUEST_OUT_OF_MEMORY : 0) |
		       (cgroups_ran_out_of_pids(&boundary->cgroups) ? GUEST_OUT_OF_PIDS : 0));
	relay->poll_at = steady_clock_ms() + POLL_PERIOD_MS;
	return over < 0 ? -1 : 0;
}

/* A microVM's guest measures its own disk. */
static int begin_growth(struct relay *relay, struct error *err)
{
	const struct server *server = relay->server;
	const struct jailed *jail = &server->boundary.inner;
	if (!server->boundary.has_own_root || relay->growth.tree >= 0)
		return 0;
	relay->growth.tree = open_beneath(server->run.dir, OWN_ROOT_FOLDER, O_RDONLY | O_DIRECTORY);
	return growth_begin_for_jail(&relay->growth, jail->pid, &jail->pidfd,
				     server->policy.limits.disk.value, err);
}

static int pass_inward(struct relay *relay, struct frame *frame, struct error *err)
{
	relay->heard_at = steady_clock_ms();
	relay->has_begun = true;
	if (wrapped_type(frame) == MESSAGE_FILLED)
		return begin_growth(relay, err);
	if (frame->type != TUNNEL_HEARTBEAT)
		channel_post(&relay->guest, frame);
	return 0;
}

static int pass_outward(struct relay *relay, struct frame *frame, struct error *err)
{
	uint32_t type = wrapped_type(frame);
	if (frame->fd_count || type == MESSAGE_HOST_STATE)
		return fail(err, "the guest sent a frame that is not its to send");
	/* The command's own status must not arrive before the limit that it has passed. */
	if (type == MESSAGE_EXITED) {
		relay->growth.rest_until = 0;
		if (check_limits(relay, err) < 0)
			return -1;
	}
	channel_post(&relay->server->link, frame);
	return 0;
}

/* Returns CHANNEL_FRAME if more may be waiting. */
static enum channel_state pass_on(struct relay *relay, struct channel *from, struct channel *to,
				  struct error *err)
{
	struct frame frame;
	if (channel_is_congested(to))
		return CHANNEL_IDLE;
	for (int count = 0; count < FRAMES_AT_ONCE && !channel_is_congested(to); count++) {
		enum channel_state state = channel_receive(from, &frame, err);
		if (state != CHANNEL_FRAME)
			return state;
		int status = (to == &relay->guest ? pass_inward : pass_outward)(relay, &frame, err);
		frame_close(&frame);
		if (status < 0)
			return CHANNEL_BROKEN;
	}
	return CHANNEL_FRAME;
}

static void await_events(struct relay *relay)
{
	struct channel *link = &relay->server->link;
	struct stderr_tail *output = &relay->server->guest.ends.output;
	bool reads_guest = relay->has_begun && !channel_is_congested(link);
	struct pollfd events[] = {
		{ output->fd, POLLIN },
		{ channel_is_congested(&relay->guest) ? -1 : link->fd, POLLIN },
		{ link->first ? link->output : -1, POLLOUT },
		{ reads_guest ? relay->guest.fd : -1, POLLIN },
		{ relay->guest.first ? relay->guest.fd : -1, POLLOUT },
	};
	poll(events, ARRAY_LEN(events), POLL_PERIOD_MS);
	if (events[0].revents)
		stderr_tail_read(output);
}

/* Returns 1 while it goes on, and 0 once the supervisor has hung up. */
static int take_turn(struct relay *relay, struct error *err)
{
	struct server *server = relay->server;
	struct error unsent; /* a side that has gone shows when it is read */
	enum channel_state inward = pass_on(relay, &server->link, &relay->guest, err);
	if (inward <= CHANNEL_CLOSED)
		return inward;
	/* A link that is cut without a word would otherwise leave the sandbox for hours. */
	if (steady_clock_ms() - relay->heard_at > HOST_SILENCE_MS)
		return fail(err, "the host heard nothing from this machine for %s",
			    format_duration(HOST_SILENCE_MS).text);
	enum channel_state outward =
		relay->has_begun ? pass_on(relay, &relay->guest, &server->link, err) : CHANNEL_IDLE;
	if (outward == CHANNEL_CLOSED)
		return fail(err, "%s ended: %s", server->policy.runtime,
			    stderr_tail_line(&server->guest.ends.output));
	if (outward == CHANNEL_BROKEN ||
	    (steady_clock_ms() >= relay->poll_at &&
	     (server_check(server, err) < 0 || check_limits(relay, err) < 0)))
		return -1;
	bool was_congested =
		channel_is_congested(&relay->guest) || channel_is_congested(&server->link);
	channel_flush(&relay->guest, &unsent);
	channel_flush(&server->link, &unsent);
	bool has_room = was_congested && !channel_is_congested(&relay->guest) &&
			!channel_is_congested(&server->link);
	if (inward == CHANNEL_IDLE && outward == CHANNEL_IDLE && !has_room)
		await_events(relay);
	return 1;
}

int server_relay(struct server *server, struct error *err)
{
	struct relay relay = { server,
			       { .fd = take_fd(&server->guest.ends.stream),
				 .limit = FRAME_LIMIT_OUTWARD + TUNNEL_OVERHEAD },
			       .growth.tree = -1,
			       .heard_at = steady_clock_ms() };
	struct error ignored;
	int status;
	server->is_relaying = true;
	while ((status = take_turn(&relay, err)) > 0)
		continue;
	/* A limit may be why the guest has ended. */
	close_fd(&relay.growth.tree);
	check_limits(&relay, &ignored);
	channel_close(&relay.guest);
	jail_end(&server->boundary.inner);
	while (status < 0 && channel_flush(&server->link, &ignored) == 0 && server->link.first &&
	       poll(&(struct pollfd){ server->link.output, POLLOUT }, 1, LAST_FLUSH_MS) > 0)
		continue;
	return status;
}
