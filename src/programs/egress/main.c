/* cordon-egress: carries a sandbox's connections to the hosts that its supervisor allows. */
#include <event2/dns.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "confine/helper.h"
#include "programs/egress/connection.h"

enum {
	FDS_FOR_A_CONNECTION = 2,
	SPARE_FDS = 96,
	ACCEPTS_AT_ONCE = 64,
	STALL_MS = 5000,
	PAUSE_MS = 20,
	REPORT_BYTES_AT_ONCE = 2048
};

static struct event *accepting, *resuming, *flushing, *reporting;

static void advance(struct connection *connection)
{
	switch (connection->phase) {
	case PHASE_GREETING:
	case PHASE_SOCKS_REQUEST:
		greet_advance(connection);
		break;
	case PHASE_NEW_TARGET:
		dial_ask(connection, connection->inspector.claimed,
			 connection->inspector.claimed_port);
		break;
	case PHASE_DIALLING:
	case PHASE_PARENT_REPLY:
		dial_advance(connection);
		break;
	case PHASE_OPEN:
	case PHASE_REFUSING:
		carry_advance(connection);
		break;
	default:
		break;
	}
}

static void time_out(struct connection *connection)
{
	if (connection->phase == PHASE_OPEN)
		carry_timer_ended(connection);
	else if (connection->phase >= PHASE_DELAYED && connection->phase <= PHASE_PARENT_REPLY)
		dial_timer_ended(connection);
	else
		connection_end(connection, "", false);
}

static _Noreturn void finish(void)
{
	struct error err;
	for (size_t id = 0; id < egress.capacity; id++) {
		struct connection *connection = egress.connections[id];
		/* What could not be delivered must look cut, to the origin and in the record. */
		bool cut = connection && connection->phase == PHASE_OPEN && !connection->up.shut &&
			   egress.finishing;
		if (connection)
			connection_end(connection,
				       cut ? "the run ended before all that it sent was delivered"
					   : "",
				       cut);
	}
	_exit(channel_flush_fully(&egress.channel, &err) < 0);
}

static void on_out_of_time(evutil_socket_t fd, short what, void *argument)
{
	finish();
}

static void on_stall_check(evutil_socket_t fd, short what, void *timer)
{
	static uint64_t before = UINT64_MAX;
	uint64_t delivered = 0;
	for (size_t id = 0; id < egress.capacity; id++)
		delivered += egress.connections[id] ? egress.connections[id]->up.total : 0;
	if (delivered == before)
		finish();
	before = delivered;
	connection_set_timer(timer, STALL_MS);
}

static void on_resume(evutil_socket_t fd, short what, void *argument)
{
	event_add(accepting, NULL);
}

static void on_time_to_flush(evutil_socket_t fd, short what, void *argument)
{
	egress.is_waiting = true;
}

static void on_client(evutil_socket_t listener, short what, void *argument)
{
	for (int count = 0; count < ACCEPTS_AT_ONCE; count++) {
		bool has_room = !channel_is_congested(&egress.channel) && connections_have_room();
		int fd =
			has_room ? accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;
		if (fd < 0 && has_room && errno == EAGAIN)
			return;
		if (fd < 0) {
			/* New clients wait in the kernel's queue meanwhile. */
			event_del(accepting);
			connection_set_timer(resuming, PAUSE_MS);
			return;
		}
		advance(connection_new(fd));
		/* accept4 makes a socket before it looks at the queue, so asking is cheaper. */
		if (!ready_now(listener, POLLIN))
			return;
	}
}

static void set_parent(const struct message *message)
{
	struct slice credentials = slice_of_text(message->text), host = credentials;
	slice_take_until(&credentials, ' ', &host);
	host_parse(host, &egress.parent);
	egress.parent_port = (uint16_t)message->number[0];
	egress.parent_credentials =
		credentials.len ? must_have(strdup((const char *)credentials.ptr)) : NULL;
}

static void carry_transparent(struct frame *frame, const struct message *message)
{
	struct host host;
	struct connection *connection = host_parse_text(message->text, &host)
						? connection_new(take_fd(&frame->fds[0]))
						: NULL;
	if (!connection)
		return;
	connection->via = VIA_TRANSPARENT;
	dial_ask(connection, host, (uint16_t)message->number[0]);
}

static void join(struct frame *frame, const struct message *message)
{
	struct connection *connection = connection_new(take_fd(&frame->fds[0]));
	if (!connection)
		return;
	connection->via = VIA_TRANSPARENT;
	connection->inspector.allowance = UNCHECKED;
	connection->inspector.port = (uint16_t)message->number[1];
	connection_attach(connection, &connection->origin, take_fd(&frame->fds[1]));
	connection_set_lifetime(connection, message->number[0]);
	carry_begin(connection);
}

static void start_finishing(uint64_t ms)
{
	if (ms == 0)
		finish();
	egress.finishing = true;
	connection_set_timer(must_have(evtimer_new(egress.base, on_out_of_time, NULL)), ms);
	on_stall_check(-1, 0,
		       must_have(evtimer_new(egress.base, on_stall_check, event_self_cbarg())));
	if (accepting)
		on_client(event_get_fd(accepting), EV_READ, NULL);
	for (size_t id = 0; id < egress.capacity; id++)
		if (egress.connections[id])
			advance(egress.connections[id]);
}

/* A client that was still waiting for its tunnel has sent nothing that must arrive. */
static bool has_more_to_deliver(void)
{
	for (size_t id = 0; id < egress.capacity; id++) {
		const struct connection *connection = egress.connections[id];
		if (connection &&
		    (connection->phase == PHASE_OPEN || connection->via == VIA_TRANSPARENT ||
		     connection->via == VIA_HTTP))
			return true;
	}
	return false;
}

static void obey(struct frame *frame, const struct message *message)
{
	struct connection *connection =
		frame->stream < egress.capacity ? egress.connections[frame->stream] : NULL;
	for (size_t i = 0; i < frame->fd_count; i++)
		set_nonblocking(frame->fds[i]);
	if (frame->type == EGRESS_PARENT) {
		set_parent(message);
	} else if (frame->type == EGRESS_LISTEN && frame->fd_count == 1 && !accepting) {
		/* A proxy's client speaks first, so one wake-up can serve for both. */
		setsockopt(frame->fds[0], IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){ 1 }, sizeof(int));
		accepting = must_have(event_new(egress.base, take_fd(&frame->fds[0]),
						EV_READ | EV_PERSIST, on_client, NULL));
		event_add(accepting, NULL);
	} else if (frame->type == EGRESS_CARRY && frame->fd_count == 1) {
		carry_transparent(frame, message);
	} else if (frame->type == EGRESS_JOIN && frame->fd_count == 2) {
		join(frame, message);
	} else if (frame->type == EGRESS_DIVERT && frame->fd_count == 1 && connection &&
		   connection->phase == PHASE_ASKING) {
		connection->via_parent = false;
		/* Only one host is behind a peer's address, whatever name the client gives it. */
		if (message->number[0] && connection->via != VIA_HTTP)
			connection->inspector.allowance = UNCHECKED;
		connection_attach(connection, &connection->origin, take_fd(&frame->fds[0]));
		connection->origin.writable = true;
		carry_begin(connection);
	} else if (frame->type == EGRESS_CUT) {
		dial_cut(message->text, (uint16_t)message->number[0]);
	} else if (frame->type == EGRESS_FINISH) {
		start_finishing(message->number[0]);
	} else if (frame->type >= EGRESS_DENY && frame->type <= EGRESS_CHAIN && connection &&
		   connection->phase == PHASE_ASKING) {
		dial_obey(connection, frame->type, message);
	} else {
		_exit(EXIT_REFUSED);
	}
}

static void on_channel_readable(evutil_socket_t fd, short what, void *argument)
{
	struct error err;
	struct frame frame;
	struct message message;
	enum channel_state state;
	while ((state = channel_receive(&egress.channel, &frame, &err)) == CHANNEL_FRAME &&
	       message_decode(frame.payload, &message)) {
		obey(&frame, &message);
		frame_close(&frame);
	}
	if (state != CHANNEL_IDLE)
		_exit(EXIT_REFUSED);
}

/* Everything that needs a file happens here, since the filter allows no file to be opened. */
static int prepare(struct error *err)
{
	struct rlimit files;
	if (raise_file_limit(&files) < 0 || files.rlim_max < 2 * (rlim_t)SPARE_FDS)
		return fail(err, "the limit on open files is too low");
	egress.capacity = (files.rlim_max - SPARE_FDS) / FDS_FOR_A_CONNECTION;
	egress.capacity = MIN(egress.capacity, EGRESS_MAX_CONNECTIONS);
	egress.base = event_base_new();
	if (!egress.base || !(event_base_get_features(egress.base) & EV_FEATURE_ET) ||
	    !(egress.resolver = evdns_base_new(egress.base, 0)))
		return fail(err, "cannot start the event loop");
	evdns_base_set_option(egress.resolver, "timeout:", "3");
	/* Without the file this falls back to a resolver on loopback, as the C library does. */
	evdns_base_resolv_conf_parse(egress.resolver, DNS_OPTIONS_ALL, "/etc/resolv.conf");
	evdns_base_set_option(egress.resolver, "randomize-case:", "0");
	evdns_base_set_option(egress.resolver, "max-timeouts:", "255");
	evutil_secure_rng_init();
	return 0;
}

int main(void)
{
	struct error err;
	struct stat st;
	if (fstat(CHANNEL_FD, &st) < 0 || !S_ISSOCK(st.st_mode)) {
		say("cordon-egress is started by a sandbox's supervisor; use `cordon run --allow "
		    "HOST`");
		return EXIT_REFUSED;
	}
	egress.channel = (struct channel){ .fd = CHANNEL_FD, .limit = FRAME_LIMIT_OUTWARD };
	egress.advance = advance;
	egress.time_out = time_out;
	prctl(PR_SET_NAME, "cordon-egress");
	(void)signal(SIGPIPE, SIG_IGN);
	if (prepare(&err) < 0 || confine_helper(&egress_filter, &err) < 0) {
		channel_post_message(&egress.channel, EGRESS_FAILED, 0,
				     (struct message){ .text = err.text }, -1);
		finish();
	}
	resuming = must_have(evtimer_new(egress.base, on_resume, NULL));
	flushing = must_have(event_new(egress.base, CHANNEL_FD, EV_WRITE, on_time_to_flush, NULL));
	reporting = must_have(evtimer_new(egress.base, on_time_to_flush, NULL));
	event_add(must_have(event_new(egress.base, CHANNEL_FD, EV_READ | EV_PERSIST,
				      on_channel_readable, NULL)),
		  NULL);
	while (event_base_loop(egress.base, EVLOOP_ONCE) == 0) {
		if (egress.finishing && !has_more_to_deliver())
			finish();
		/* Waking the supervisor is costly, so reports are batched with the next question,
		 * up to a size that does not delay it. */
		egress.is_waiting |= egress.channel.waiting_bytes >= REPORT_BYTES_AT_ONCE;
		if (egress.is_waiting && channel_flush(&egress.channel, &err) < 0)
			break;
		egress.is_waiting &= egress.channel.first != NULL;
		if (egress.is_waiting)
			event_add(flushing, NULL);
		else if (egress.channel.first && !evtimer_pending(reporting, NULL))
			connection_set_timer(reporting, PAUSE_MS);
	}
	_exit(EXIT_REFUSED);
}
