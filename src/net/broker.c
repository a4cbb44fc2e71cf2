#include "net/broker.h"

#include <string.h>

#include "wire/helper.h"

enum {
	MOST_ADDRESSES = 4096
};

void broker_carry(struct broker_link *broker, uint32_t route, int fd)
{
	if (link_is_up(&broker->link))
		broker_post(&broker->link.channel, BROKER_CARRY, route, json_object(), fd);
	else
		close(fd);
}

const struct service *broker_service_at(const struct broker_link *broker, const struct ip *address,
					uint16_t port)
{
	vec_each(known, &broker->addresses)
		if (known->service->url.port == port &&
		    memcmp(&known->address, address, sizeof *address) == 0)
			return known->service;
	return NULL;
}

static void add_address(struct broker_link *broker, const struct service *service,
			const struct ip *address)
{
	if (broker->addresses.len < MOST_ADDRESSES &&
	    !broker_service_at(broker, address, service->url.port))
		vec_push(broker->context->arena, &broker->addresses,
			 (struct service_address){ *address, service });
}

static bool take_addresses(struct broker_link *broker, uint32_t route, const json_t *message)
{
	const struct service *service = service_of_route(broker->context->policy, route);
	struct ip address;
	if (!service)
		return false;
	json_each(text, json_object_get(message, "addresses"))
		if (json_is_string(text) && ip_parse(json_string_value(text), &address))
			add_address(broker, service, &address);
	return true;
}

static void end_renewal(struct broker_link *broker, uint32_t route, json_t *message)
{
	struct context *context = broker->context;
	struct error err;
	if (delivery_end_renewal(&broker->delivery, route, message, &err) < 0)
		list_add_once(context->arena, &context->notices,
			      arena_strdup(context->arena, err.text));
}

/* False if it is out of order. */
static bool dispatch(struct broker_link *broker, uint32_t type, uint32_t stream, json_t *message)
{
	switch (type) {
	case BROKER_READY:
		if (broker->authority)
			return false;
		broker->authority =
			arena_strdup(broker->context->arena, json_get_text(message, "ca"));
		return true;
	case BROKER_RENEW:
		return delivery_renew(&broker->delivery, stream, message);
	case BROKER_SAVE:
		end_renewal(broker, stream, message);
		return true;
	case BROKER_ADDRESSES:
		return take_addresses(broker, stream, message);
	case BROKER_COMMAND:
		if (broker->commands.agent)
			agent_commands_handle(&broker->commands, stream, message);
		return broker->commands.agent;
	default:
		return calls_handle(&broker->calls, type, stream, message);
	}
}

static int handle_frame(void *user, struct frame *frame, struct error *err)
{
	struct broker_link *broker = user;
	json_auto_t *message = json_parse(frame->payload);
	if (!json_is_object(message))
		return fail(err, "it sent a malformed frame");
	if (frame->type == BROKER_FAILED)
		return fail(err, "%s", json_get_text(message, "reason"));
	if (!dispatch(broker, frame->type, frame->stream, message))
		return fail(err, "it sent a frame of type %u out of order", frame->type);
	/* A call waits for this. A failure shows when the channel is next read. */
	channel_flush(&broker->link.channel, err);
	return 0;
}

static void lose(void *user, const struct error *err)
{
	struct broker_link *broker = user;
	struct context *context = broker->context;
	const char *cause = err ? err->text : "cordon-broker died";
	link_end(&broker->link);
	/* Until the run has its folder, the launch is waiting for the broker, and is refused. */
	if (context->run.dir < 0)
		broker->failure = arena_strdup(context->arena, cause);
	else if (context->phase < PHASE_ENDING)
		context_conclude(context, OUTCOME_ERROR,
				 arena_printf(context->arena,
					      "the broker failed, so the run is ended: %s", cause));
}

void broker_init(struct broker_link *broker, struct admission *admission,
		 const credential_list *credentials)
{
	struct context *context = admission->context;
	struct channel *channel = &broker->link.channel;
	*broker = (struct broker_link){
		.context = context,
		.link = NO_LINK,
		.delivery = { .arena = context->arena,
			      .policy = context->policy,
			      .store = context->store,
			      .credentials = credentials,
			      .redactor = context->redactor,
			      .channel = channel,
			      .exchange_lock = -1 },
		.calls = { .admission = admission, .channel = channel, .budget.context = context },
		.commands = { .admission = admission, .channel = channel },
	};
	broker->link.reader = (struct reader){ channel, handle_frame, lose, broker };
}

int broker_start(struct broker_link *broker, struct error *err)
{
	const struct policy *policy = broker->context->policy;
	struct link *link = &broker->link;
	vec_each(service, &policy->services) {
		const struct ip *fixed = service_fixed_address(&policy->network, service);
		if (fixed)
			add_address(broker, service, fixed);
	}
	if (program_open(broker->context->arena, "cordon-broker", &link->program, err) < 0 ||
	    (link->pid = helper_start(&link->program, &link->channel, err)) < 0)
		return -1;
	link->channel.limit = BROKER_FRAME_LIMIT;
	return delivery_send_config(&broker->delivery, broker->commands.agent, err);
}

void broker_ask_to_finish(struct broker_link *broker)
{
	if (link_is_up(&broker->link))
		broker_post(&broker->link.channel, BROKER_FINISH, 0, json_object(), -1);
}

void broker_finish(struct broker_link *broker)
{
	link_end(&broker->link);
	end_renewal(broker, MODEL_ROUTE, NULL);
	calls_finish(&broker->calls);
	close_fd(&broker->link.program.fd);
	/* Verdicts that came too late. */
	channel_close(&broker->link.channel);
}
