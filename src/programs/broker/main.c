/* cordon-broker: holds the credentials, and makes a sandbox's calls to its model and services. */
#include <malloc.h>
#include <signal.h>
#include <sodium.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/text.h"
#include "base/units.h"
#include "confine/helper.h"
#include "programs/broker/broker.h"

#define ANOTHER_VERSION "it is of another version; install cordon again"
#define KEPT_MEMORY (32 * MIB)

static struct arena lasting;

static int read_routes(const json_t *routes, struct error *err)
{
	json_each(given, routes) {
		struct route *route = &broker.routes[broker.route_count++];
		if (!json_is_object(given))
			continue;
		json_to_struct(&lasting, route_config_members, given, &route->config);
		if (!route->config.host || !route->config.base)
			return fail(err, ANOTHER_VERSION);
		route->provider = route->config.is_model ? providers[route->config.provider] : NULL;
		route->server.port = (uint16_t)route->config.port;
		route->server.is_tls = route->config.is_tls;
		host_parse_text(route->config.host, &route->server.host);
		if (route_take_credential(route, json_object_get(given, "credential"), err) < 0)
			return -1;
	}
	return 0;
}

/* Everything that needs a file happens before this, since the filter allows none to be opened. */
static int configure(struct error *err)
{
	struct frame frame;
	struct rlimit files;
	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	json_auto_t *config = channel_await(&broker.channel, &frame, -1, err) == CHANNEL_FRAME
				      ? json_parse(frame.payload)
				      : NULL;
	if (!config)
		return fail(err, ANOTHER_VERSION);
	json_to_struct(&lasting, broker_config_members, config, &broker.config);
	broker.reply_ids = must_have(json_object());
	if (sodium_init() < 0 || !(broker.base = event_base_new()))
		return fail(err, "it cannot start its event loop");
	if (upstream_prepare(err) < 0 || read_routes(json_object_get(config, "routes"), err) < 0 ||
	    !(broker.authority = authority_issue(&lasting, err)))
		return -1;
	return confine_helper(&broker_filter, err);
}

static void finish(void)
{
	array_each(call, broker.calls)
		if (*call)
			call_end(*call, "the run ended first");
	broker_exit(0);
}

static void obey(struct frame *frame)
{
	json_auto_t *message = json_parse(frame->payload);
	struct route *route =
		frame->stream < broker.route_count ? &broker.routes[frame->stream] : NULL;
	if (frame->type == BROKER_CARRY && route && frame->fd_count == 1)
		client_accept(take_fd(&frame->fds[0]), route);
	else if (frame->type == BROKER_VERDICT && frame->stream < BROKER_MAX_CALLS &&
		 broker.calls[frame->stream])
		call_handle_verdict(broker.calls[frame->stream], message);
	else if (frame->type == BROKER_CREDENTIAL && route)
		route_handle_credential(route, message);
	else if (frame->type == BROKER_FINISH)
		finish();
	else
		broker_exit(EXIT_REFUSED);
}

static void on_channel(evutil_socket_t fd, short what, void *argument)
{
	struct error err;
	struct frame frame;
	enum channel_state state;
	while ((state = channel_receive(&broker.channel, &frame, &err)) == CHANNEL_FRAME) {
		obey(&frame);
		frame_close(&frame);
	}
	if (state != CHANNEL_IDLE)
		_exit(EXIT_REFUSED);
}

int main(void)
{
	struct error err;
	struct stat st;
	if (fstat(CHANNEL_FD, &st) < 0 || !S_ISSOCK(st.st_mode)) {
		say("cordon-broker is started by a sandbox's supervisor; give a policy `model` or "
		    "`services`");
		return EXIT_REFUSED;
	}
	broker.channel = (struct channel){ .fd = CHANNEL_FD, .limit = FRAME_LIMIT_INWARD };
	prctl(PR_SET_NAME, "cordon-broker");
	/* A body's memory serves the next call too, since new pages cost more than reading it. */
	mallopt(M_MMAP_THRESHOLD, KEPT_MEMORY / 2);
	mallopt(M_TRIM_THRESHOLD, KEPT_MEMORY);
	(void)signal(SIGPIPE, SIG_IGN);
	if (prctl(PR_SET_DUMPABLE, 0) < 0 || setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) < 0)
		broker_give_up("it cannot rule out a core dump");
	if (configure(&err) < 0)
		broker_give_up(err.text);
	struct event *flushing =
		must_have(event_new(broker.base, CHANNEL_FD, EV_WRITE, on_channel, NULL));
	event_add(must_have(event_new(broker.base, CHANNEL_FD, EV_READ | EV_PERSIST, on_channel,
				      NULL)),
		  NULL);
	broker.launch_steps = 1;
	for (struct route *route = broker.routes; route < broker.routes + broker.route_count;
	     route++) {
		route_launch(route);
		if (route->config.resolves_first)
			upstream_resolve_first(route);
	}
	broker_end_launch_step();
	while (channel_flush(&broker.channel, &err) == 0) {
		if (broker.is_ready)
			upstream_warm_up();
		if (broker.channel.first)
			event_add(flushing, NULL);
		if (event_base_loop(broker.base, EVLOOP_ONCE) != 0)
			break;
	}
	_exit(EXIT_REFUSED);
}
