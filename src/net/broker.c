/* The cordon-broker process. */
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/text.h"
#include "base/units.h"
#include "credentials/credentials.h"
#include "credentials/delivery.h"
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

static json_t *describe_route(const struct url *url, int provider, json_t *credential)
{
	return json_pack("{sisbsssissso}", "provider", provider, "tls", url->is_tls, "host",
			 url->host.text, "port", url->port, "base", url->path, "credential",
			 json_incref(credential));
}

/* Whether some grant could reach a host by its address, and not by a name that is checked. */
static bool grants_addresses(const struct network_policy *network, uint16_t port)
{
	vec_each(entry, &network->allow)
		if (port >= entry->first_port && port <= entry->last_port &&
		    (entry->raw || entry->kind >= ENTRY_ADDRESS))
			return true;
	return false;
}

static json_t *describe_service(struct sandbox *sandbox, const struct service *service,
				json_t *credential)
{
	const struct network_policy *network = rules_of(sandbox);
	const struct url *url = &service->url;
	const struct ip *fixed =
		url->host.is_address ? &url->host.address : fixed_address_of(network, &url->host);
	json_t *route = describe_route(url, PROVIDER_NONE, credential), *pointers = json_array();
	if (fixed)
		note_address(sandbox, service, fixed);
	vec_each(rule, &service->rules)
		if (rule->amount)
			json_push(pointers, json_text(rule->amount));
	json_put(route, "pointers", pointers);
	json_put(route, "git", json_boolean(service->is_git));
	json_put(route, "resolve_first",
		 json_boolean(host_is_localhost(&url->host) ||
			      (!fixed && !network->parent_proxy.port &&
			       grants_addresses(network, url->port))));
	return route;
}

static json_t *describe_config(struct sandbox *sandbox)
{
	const struct policy *policy = sandbox->spec->policy;
	const struct parent_proxy *parent = &policy->network.parent_proxy;
	const json_t *credentials = sandbox->spec->credentials;
	json_t *routes = json_array(), *hosts = json_object(),
	       *model = json_array_get(credentials, MODEL_ROUTE);
	struct url usual = { .is_tls = true, .port = 443, .path = "" };
	host_parse_text(json_get_text(model, "host"), &usual.host);
	json_push(routes,
		  policy->model.provider == PROVIDER_NONE
			  ? json_null()
			  : describe_route(policy->model.endpoint.text ? &policy->model.endpoint
								       : &usual,
					   policy->model.provider, model));
	vec_each(service, &policy->services)
		json_push(routes,
			  describe_service(sandbox, service,
					   json_array_get(credentials, json_array_size(routes))));
	vec_each(fixed, &policy->network.hosts)
		json_put(hosts, fixed->name.text, json_text(host_from_ip(&fixed->address).text));
	json_t *config =
		json_pack("{sosososbsb}", "routes", routes, "hosts", hosts, "hosted_tools",
			  json_texts(policy->model.hosted_tools.at, policy->model.hosted_tools.len),
			  "limits_models", policy->model.models.len > 0, "counts_tokens",
			  policy->limits.tokens.value > 0);
	json_put(config, "takes_commands",
		 json_boolean(sandbox->spec->observer && policy->agent.is_ruled));
	if (parent->port)
		json_put(config, "parent",
			 json_pack("{sssisoso}", "host", parent->host.text, "port", parent->port,
				   "user", json_text(parent->user), "password",
				   json_text(parent->password)));
	return config;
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
		   json_is_object(json_array_get(sandbox->spec->credentials, frame->stream))) {
		broker_renew(sandbox, frame->stream, message);
	} else if (frame->type == BROKER_SAVE) {
		broker_end_renewal(sandbox, message);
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

static int send_config(struct sandbox *sandbox, struct error *err)
{
	const char *ca_file = rules_of(sandbox)->ca_file;
	auto_buf struct buf roots = { 0 };
	if (ca_file && read_file(AT_FDCWD, ca_file, 4 * MIB, &roots) < 0)
		return fail_errno(err, "cannot read network.ca_file, %s, which may have 4 MiB",
				  ca_file);
	json_auto_t *config = describe_config(sandbox);
	if (ca_file)
		json_put(config, "roots", json_text(buf_text(&roots)));
	return broker_send_config(sandbox, config, err);
}

int broker_start(struct sandbox *sandbox, struct error *err)
{
	struct brokering *broker = &sandbox->broker;
	if (!policy_has_broker(sandbox->spec->policy)) {
		credentials_forget(sandbox->spec->credentials);
		return 0;
	}
	if (program_open(sandbox->arena, "cordon-broker", &broker->program, err) < 0 ||
	    (broker->pid = helper_start(&broker->program, &broker->channel, err)) < 0 ||
	    send_config(sandbox, err) < 0)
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
	broker_add_files(sandbox);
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
	broker_end_renewal(sandbox, NULL);
	agent_commands_finish(sandbox);
	if (broker->calls)
		calls_finish(sandbox);
	broker->calls = NULL;
	close_fd(&broker->program.fd);
}
