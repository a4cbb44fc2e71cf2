#include "credentials/broker_config.h"

#include "base/file.h"
#include "base/units.h"
#include "wire/broker.h"

static json_t *describe_route(const struct url *url, int provider)
{
	return json_pack("{sisbsssiss}", "provider", provider, "tls", url->is_tls, "host",
			 url->host.text, "port", url->port, "base", url->path);
}

static json_t *describe_model(const struct model_policy *model, const credential_list *credentials)
{
	struct url usual = { .is_tls = true, .port = 443, .path = "" };
	if (model->provider == PROVIDER_NONE)
		return json_null();
	host_parse_text(credentials->at[MODEL_ROUTE].host, &usual.host);
	return describe_route(model->endpoint.text ? &model->endpoint : &usual, model->provider);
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

static json_t *describe_service(const struct network_policy *network, const struct service *service)
{
	const struct url *url = &service->url;
	json_t *route = describe_route(url, PROVIDER_NONE), *pointers = json_array();
	vec_each(rule, &service->rules)
		if (rule->amount)
			json_push(pointers, json_text(rule->amount));
	json_put(route, "pointers", pointers);
	json_put(route, "git", json_boolean(service->is_git));
	json_put(route, "resolve_first",
		 json_boolean(host_is_localhost(&url->host) ||
			      (!service_fixed_address(network, service) &&
			       !network->parent_proxy.port &&
			       grants_addresses(network, url->port))));
	return route;
}

json_t *broker_config(const struct policy *policy, const credential_list *credentials,
		      bool takes_commands, struct error *err)
{
	const struct network_policy *network = &policy->network;
	const struct parent_proxy *parent = &network->parent_proxy;
	auto_buf struct buf roots = { 0 };
	if (network->ca_file && read_file(AT_FDCWD, network->ca_file, 4 * MIB, &roots) < 0) {
		error_format(err, errno, "cannot read network.ca_file, %s, which may have 4 MiB",
			     network->ca_file);
		return NULL;
	}
	json_t *routes = json_array(), *hosts = json_object();
	json_push(routes, describe_model(&policy->model, credentials));
	vec_each(service, &policy->services)
		json_push(routes, describe_service(network, service));
	vec_each(fixed, &network->hosts)
		json_put(hosts, fixed->name.text, json_text(host_from_ip(&fixed->address).text));
	json_t *config =
		json_pack("{sosososbsbsb}", "routes", routes, "hosts", hosts, "hosted_tools",
			  json_texts(policy->model.hosted_tools.at, policy->model.hosted_tools.len),
			  "limits_models", policy->model.models.len > 0, "counts_tokens",
			  policy->limits.tokens.value > 0, "takes_commands", takes_commands);
	if (parent->port)
		json_put(config, "parent",
			 json_pack("{sssisoso}", "host", parent->host.text, "port", parent->port,
				   "user", json_text(parent->user), "password",
				   json_text(parent->password)));
	if (network->ca_file)
		json_put(config, "roots", json_text(buf_text(&roots)));
	return config;
}
