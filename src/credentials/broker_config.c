#include "credentials/broker_config.h"

#include "base/file.h"
#include "base/units.h"
#include "wire/broker.h"

#define ROUTE(name) MEMBER(route_config, name)
const struct member route_config_members[] = { ROUTE(provider),
					       ROUTE(host),
					       ROUTE(base),
					       ROUTE(port),
					       ROUTE(is_tls),
					       ROUTE(is_git),
					       ROUTE(resolves_first),
					       ROUTE(pointers),
					       ROUTE(is_model),
					       ROUTE(has_version),
					       ROUTE(limits_models),
					       ROUTE(hosted_tools),
					       { 0 } };

#define OWN(name) MEMBER(broker_config, name)
const struct member broker_config_members[] = { OWN(fixed_names),
						OWN(fixed_addresses),
						OWN(counts_tokens),
						OWN(takes_commands),
						OWN(agent_kind),
						OWN(roots),
						OWN(parent.host),
						OWN(parent.user),
						OWN(parent.password),
						OWN(parent.port),
						{ 0 } };

static struct route_config route_to(const struct url *url)
{
	return (struct route_config){
		.host = url->host.text, .base = url->path, .port = url->port, .is_tls = url->is_tls
	};
}

static json_t *describe_model(const struct model_policy *model,
			      const struct credential_description *about)
{
	struct route_config route = { .host = about->host,
				      .base = about->base ? about->base : "",
				      .port = 443,
				      .is_tls = true };
	if (model->provider == PROVIDER_NONE)
		return json_null();
	if (model->endpoint.text)
		route = route_to(&model->endpoint);
	route.is_model = true;
	route.provider = (unsigned)model->provider;
	route.has_version =
		model->endpoint.text ? endpoint_has_version(model) : about->base != NULL;
	route.limits_models = model->models.len > 0;
	route.hosted_tools = model->hosted_tools;
	return json_from_struct(route_config_members, &route);
}

static json_t *describe_service(const struct network_policy *network, const struct service *service)
{
	auto_arena struct arena arena = { 0 };
	const struct url *url = &service->url;
	struct route_config route = route_to(url);
	vec_each(rule, &service->rules)
		if (rule->amount)
			vec_push(&arena, &route.pointers, rule->amount);
	route.is_git = service->is_git;
	route.resolves_first =
		host_is_localhost(&url->host) ||
		(!service_fixed_address(network, service) && !network->parent_proxy.port &&
		 vec_any(entry, &network->allow, net_entry_reaches_addresses(entry, url->port)));
	return json_from_struct(route_config_members, &route);
}

static bool has_prices(const struct policy *policy)
{
	for (size_t i = 0; i < model_count(policy); i++)
		if (model_at(policy, i)->prices.len)
			return true;
	return false;
}

json_t *broker_config_json(const struct policy *policy, const credential_list *credentials,
			   bool takes_commands, struct error *err)
{
	const struct network_policy *network = &policy->network;
	const struct parent_proxy *parent = &network->parent_proxy;
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf roots = { 0 };
	if (network->ca_file && read_file(AT_FDCWD, network->ca_file, 4 * MIB, &roots) < 0)
		return fail_null_errno(err, "cannot read network.ca_file, %s, which may have 4 MiB",
				       network->ca_file);
	struct broker_config config = {
		.counts_tokens = policy->limits.tokens.value || policy->model.is_pooled ||
				 has_prices(policy),
		.takes_commands = takes_commands && policy->agent.kind <= AGENT_KIND_claude,
		.agent_kind =
			policy->agent.kind == AGENT_UNSTATED ? 0 : (unsigned)policy->agent.kind,
		.roots = network->ca_file ? buf_text(&roots) : NULL,
		.parent = { .host = parent->port ? parent->host.text : NULL,
			    .user = parent->user,
			    .password = parent->password,
			    .port = parent->port },
	};
	vec_each(fixed, &network->hosts) {
		vec_push(&arena, &config.fixed_names, fixed->name.text);
		vec_push(&arena, &config.fixed_addresses,
			 arena_strdup(&arena, host_from_ip(&fixed->address).text));
	}
	json_t *message = json_from_struct(broker_config_members, &config), *routes = json_array();
	json_push(routes, describe_model(&policy->model, &credentials->at[MODEL_ROUTE]));
	vec_each(service, &policy->services)
		json_push(routes, describe_service(network, service));
	for (size_t index = 1; index < model_count(policy); index++)
		json_push(routes, describe_model(model_at(policy, index),
						 &credentials->at[route_of_model(policy, index)]));
	json_put(message, "routes", routes);
	return message;
}
