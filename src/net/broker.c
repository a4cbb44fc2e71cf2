/* The cordon-broker process. */
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/text.h"
#include "base/units.h"
#include "credentials/placeholders.h"
#include "sandbox/sandbox.h"

enum {
	FRAMES_AT_ONCE = 256,
	START_TIMEOUT_MS = 90000,
	END_TIMEOUT_MS = 2000,
	MOST_ADDRESSES = 4096
};

int broker_route_at(const struct policy *policy, const struct host *host, uint16_t port)
{
	const struct service *service = service_at(policy, host, port);
	if (policy->model.provider != PROVIDER_NONE && port == MODEL_PORT &&
	    host_is_localhost(host))
		return MODEL_ROUTE;
	return service ? (int)(service - policy->services.at) + 1 : -1;
}

void broker_carry(struct sandbox *sandbox, int route, int fd)
{
	if (sandbox->broker.channel.fd >= 0)
		broker_post(&sandbox->broker.channel, BROKER_CARRY, (uint32_t)route, json_object(),
			    fd);
	else
		close(fd);
}

const struct service *broker_service_at(const struct sandbox *sandbox, const struct ip *address,
					uint16_t port)
{
	vec_each(known, &sandbox->broker.addresses)
		if (known->service->url.port == port &&
		    memcmp(&known->address, address, sizeof *address) == 0)
			return known->service;
	return NULL;
}

static void note_address(struct sandbox *sandbox, const struct service *service,
			 const struct ip *address)
{
	if (sandbox->broker.addresses.len < MOST_ADDRESSES &&
	    !broker_service_at(sandbox, address, service->url.port))
		vec_push(sandbox->arena, &sandbox->broker.addresses,
			 (struct service_address){ *address, service });
}

static void end_renewal(struct sandbox *sandbox, json_t *message)
{
	struct error err;
	if (delivery_end_renewal(&sandbox->broker.delivery, message, &err) < 0)
		list_add_once(sandbox->arena, &sandbox->notices,
			      arena_strdup(sandbox->arena, err.text));
}

static int handle(struct sandbox *sandbox, const struct frame *frame, struct error *err)
{
	const struct policy *policy = sandbox->spec->policy;
	json_auto_t *message = json_parse(frame->payload);
	bool is_of_route = frame->stream <= policy->services.len;
	size_t index;
	json_t *text;
	struct ip address;
	if (!json_is_object(message) || frame->type == BROKER_FAILED)
		return fail(err, "%s",
			    message ? json_get_text(message, "reason")
				    : "it sent a malformed frame");
	if (frame->type == BROKER_READY && !sandbox->broker.authority) {
		sandbox->broker.authority =
			arena_strdup(sandbox->arena, json_get_text(message, "ca"));
	} else if (frame->type == BROKER_RENEW &&
		   delivery_renew(&sandbox->broker.delivery, frame->stream, message)) {
		return 0;
	} else if (frame->type == BROKER_SAVE) {
		end_renewal(sandbox, message);
	} else if (frame->type == BROKER_ADDRESSES && is_of_route && frame->stream != MODEL_ROUTE) {
		json_array_foreach(json_object_get(message, "addresses"), index, text)
			if (json_is_string(text) && ip_parse(json_string_value(text), &address))
				note_address(sandbox, &policy->services.at[frame->stream - 1],
					     &address);
	} else if (frame->type == BROKER_COMMAND && sandbox->spec->observer &&
		   sandbox->gateway.listener >= 0) {
		agent_command_handle(sandbox, frame->stream, message);
	} else {
		return calls_handle(sandbox, frame->type, frame->stream, message, err);
	}
	return 0;
}

static enum channel_state exchange(struct sandbox *sandbox, struct error *err)
{
	struct channel *channel = &sandbox->broker.channel;
	enum channel_state state = CHANNEL_IDLE;
	struct frame frame;
	struct error unsent;
	for (int count = 0; count < FRAMES_AT_ONCE && channel->waiting_bytes < FRAME_LIMIT_INWARD &&
			    (state = channel_receive(channel, &frame, err)) == CHANNEL_FRAME;
	     count++) {
		frame_close(&frame);
		if (handle(sandbox, &frame, err) < 0)
			return CHANNEL_BROKEN;
		/* A call waits for this. */
		channel_flush(channel, &unsent);
	}
	channel_flush(channel, &unsent);
	if (state == CHANNEL_CLOSED)
		error_format(err, 0, "cordon-broker died");
	return state;
}

static void end_process(struct brokering *broker)
{
	channel_close(&broker->channel);
	if (broker->pid > 0) {
		kill(broker->pid, SIGKILL);
		waitpid(broker->pid, NULL, 0);
	}
	broker->pid = 0;
}

int broker_start(struct sandbox *sandbox, struct error *err)
{
	struct brokering *broker = &sandbox->broker;
	const struct run_spec *spec = sandbox->spec;
	const struct policy *policy = spec->policy;
	if (!policy_has_broker(policy)) {
		credentials_forget(&spec->credentials);
		return 0;
	}
	broker->delivery = (struct delivery){ .arena = sandbox->arena,
					      .policy = policy,
					      .store = sandbox->store,
					      .credentials = &spec->credentials,
					      .redactor = spec->redactor,
					      .channel = &broker->channel,
					      .exchange_lock = -1 };
	vec_each(service, &policy->services) {
		const struct ip *fixed = service_fixed_address(&policy->network, service);
		if (fixed)
			note_address(sandbox, service, fixed);
	}
	if (program_open(sandbox->arena, "cordon-broker", &broker->program, err) < 0 ||
	    (broker->pid = helper_start(&broker->program, &broker->channel, err)) < 0 ||
	    delivery_send_config(&broker->delivery, spec->observer && policy->agent.is_ruled, err) <
		    0)
		return -1;
	broker->channel.limit = BROKER_FRAME_LIMIT;
	broker->calls = arena_alloc(sandbox->arena, BROKER_MAX_CALLS * sizeof(void *));
	for (int64_t end = steady_clock_ms() + START_TIMEOUT_MS; !broker->authority;) {
		int64_t left = end - steady_clock_ms();
		if (left <= 0)
			return fail(err, "cordon-broker was not ready after %d seconds",
				    START_TIMEOUT_MS / 1000);
		poll(&(struct pollfd){ broker->channel.fd, channel_events(&broker->channel) }, 1,
		     (int)left);
		if (exchange(sandbox, err) <= CHANNEL_CLOSED)
			return -1;
	}
	broker_add_files(sandbox->arena, policy, broker->authority,
			 sandbox->plan.image ? sandbox->image.root : -1, &sandbox->view.files);
	return 0;
}

bool broker_serve(struct sandbox *sandbox)
{
	struct error err;
	enum channel_state state =
		sandbox->broker.channel.fd < 0 ? CHANNEL_IDLE : exchange(sandbox, &err);
	if (state > CHANNEL_CLOSED)
		return state == CHANNEL_FRAME;
	end_process(&sandbox->broker);
	sandbox_conclude(sandbox, OUTCOME_ERROR,
			 arena_printf(sandbox->arena, "the broker failed, so the run is ended: %s",
				      err.text));
	return false;
}

void broker_finish(struct sandbox *sandbox)
{
	struct brokering *broker = &sandbox->broker;
	struct error err;
	int64_t end = steady_clock_ms() + END_TIMEOUT_MS;
	if (broker->channel.fd >= 0 && sandbox->launched) {
		broker_post(&broker->channel, BROKER_FINISH, 0, json_object(), -1);
		for (enum channel_state state;
		     (state = exchange(sandbox, &err)) > CHANNEL_CLOSED && steady_clock_ms() < end;)
			poll(&(struct pollfd){ broker->channel.fd,
					       channel_events(&broker->channel) },
			     1, state == CHANNEL_IDLE ? 100 : 0);
	}
	end_process(broker);
	end_renewal(sandbox, NULL);
	agent_commands_finish(sandbox);
	if (broker->calls)
		calls_finish(sandbox);
	broker->calls = NULL;
	close_fd(&broker->program.fd);
}
