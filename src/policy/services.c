/* The pure decisions about services, and the checks that tie them to the rest of a policy. */
#include <fnmatch.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/keys.h"

bool policy_has_broker(const struct policy *policy)
{
	return policy->model.provider != PROVIDER_NONE || policy->services.len;
}

size_t model_count(const struct policy *policy)
{
	return policy->model.provider == PROVIDER_NONE ? 0 : 1 + policy->model.others.len;
}

const struct model_policy *model_at(const struct policy *policy, size_t index)
{
	return index ? &policy->model.others.at[index - 1] : &policy->model;
}

size_t route_count(const struct policy *policy)
{
	return 1 + policy->services.len + policy->model.others.len;
}

size_t route_of_model(const struct policy *policy, size_t index)
{
	return index ? policy->services.len + index : 0;
}

const struct model_policy *model_of_route(const struct policy *policy, size_t route)
{
	for (size_t index = 0; index < model_count(policy); index++)
		if (route_of_model(policy, index) == route)
			return model_at(policy, index);
	return NULL;
}

const struct service *service_of_route(const struct policy *policy, size_t route)
{
	return route && route <= policy->services.len ? &policy->services.at[route - 1] : NULL;
}

bool endpoint_has_version(const struct model_policy *model)
{
	if (model->provider != PROVIDER_compatible || !model->endpoint.text)
		return false;
	for (const char *at = model->endpoint.path; (at = strstr(at, "/v")); at++)
		if (at[2] && strchr(DIGITS, at[2]))
			return true;
	return false;
}

const struct service *service_at(const struct policy *policy, const struct host *host,
				 uint16_t port)
{
	vec_each(service, &policy->services)
		if ((!port || service->url.port == port) &&
		    (text_equal(service->url.host.text, host->text) ||
		     (host_is_localhost(host) && host_is_localhost(&service->url.host))))
			return service;
	return NULL;
}

/* Both start after a slash, or are NULL at their end. A pattern has at most two of `**`. */
static bool segments_match(const char *pattern, const char *path, int flags)
{
	for (; pattern; path = strchr(path, '/') ? strchr(path, '/') + 1 : NULL) {
		auto_free char *wanted = must_have(strndup(pattern, strcspn(pattern, "/")));
		const char *rest = strchr(pattern, '/') ? strchr(pattern, '/') + 1 : NULL;
		bool is_any = text_equal(wanted, "**");
		if (is_any && (!rest || segments_match(rest, path, flags)))
			return true;
		if (!path)
			return false;
		auto_free char *found = must_have(strndup(path, strcspn(path, "/")));
		if (!is_any && fnmatch(wanted, found, flags) != 0)
			return false;
		pattern = is_any ? pattern : rest;
	}
	return !path;
}

const struct ip *service_fixed_address(const struct network_policy *network,
				       const struct service *service)
{
	const struct host *host = &service->url.host;
	return host->is_address ? &host->address : fixed_address_of(network, host);
}

const char *with_slashes_decoded(struct arena *arena, const char *path)
{
	char *decoded = arena_strdup(arena, path), *out = decoded;
	while (*path) {
		bool is_slash = text_starts(path, ENCODED_SLASH);
		*out++ = (char)(is_slash ? '/' : *path);
		path += is_slash ? strlen(ENCODED_SLASH) : 1;
	}
	*out = '\0';
	return decoded;
}

static bool matches_loosely(struct arena *arena, const char *pattern, const char *path)
{
	return segments_match(path_clean(arena, "/", pattern) + 1, path_clean(arena, "/", path) + 1,
			      FNM_CASEFOLD);
}

/* A rule that restricts must hold however the server reads the path. */
static bool covers(const struct service_rule *rule, const char *method, const char *path)
{
	auto_arena struct arena arena = { 0 };
	bool restricts = rule->capability || rule->decision.verdict != VERDICT_ALLOW;
	if (!list_has(&rule->methods, "*") && !list_has(&rule->methods, method) &&
	    !(text_equal(method, "HEAD") && list_has(&rule->methods, "GET")))
		return false;
	if (!restricts)
		return segments_match(rule->path + 1, path + (*path == '/'), 0);
	return matches_loosely(&arena, rule->path, path) ||
	       matches_loosely(&arena, with_slashes_decoded(&arena, rule->path),
			       with_slashes_decoded(&arena, path));
}

const struct service_rule *service_rule_for(const struct service *service, const char *method,
					    const char *path)
{
	vec_each(rule, &service->rules)
		if (covers(rule, method, path))
			return rule;
	return NULL;
}

static int check_upstream(const struct policy *policy, const struct url *url, bool needs_tls,
			  const struct node *node, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	const struct ip *fixed = url->host.is_address
					 ? &url->host.address
					 : fixed_address_of(&policy->network, &url->host);
	struct host address = fixed ? host_from_ip(fixed) : url->host;
	if (needs_tls && !url->is_tls && !host_is_localhost(&url->host) &&
	    !(fixed && classify_address(fixed) == ADDRESS_LOOPBACK))
		return fail_at(node, err, "%s must be https, since it is not on loopback",
			       url->text);
	vec_each(entry, &policy->network.deny)
		if (net_entry_covers(entry, &url->host, url->port) ||
		    net_entry_covers(entry, &address, url->port))
			return fail_at(node, err, "%s is ruled out by '%s' in network.deny",
				       url->text, entry->text);
	return 0;
}

/* A budget or a denial that no call can meet would be silently missing. */
static int check_rule(const struct policy *policy, const struct service *service,
		      const struct service_rule *rule, struct error *err)
{
	const struct capability *capability =
		rule->capability ? capability_named(policy, rule->capability) : NULL;
	const struct service_rule *first = NULL;
	bool is_shadowed = rule->capability || rule->decision.verdict != VERDICT_ALLOW;
	vec_each(method, &rule->methods) {
		first = service_rule_for(service, *method, rule->path);
		is_shadowed &= first && first < rule && !first->capability &&
			       first->decision.verdict == VERDICT_ALLOW &&
			       (!strstr(rule->path, "**") || text_ends(first->path, "/**"));
	}
	if (is_shadowed && first)
		return fail_at(rule->grant.source, err,
			       "this rule is never reached, since the first match decides; move it "
			       "above the one for %s",
			       first->path);
	if (capability && capability_bounds_amounts(capability) && !rule->amount &&
	    rule->decision.verdict != VERDICT_DENY)
		return fail_at(rule->grant.source, err,
			       "%s has a budget, so this rule needs an amount like {json: /amount}",
			       rule->capability);
	return 0;
}

int check_spares_models(const struct policy *policy, const struct net_entry *entry,
			struct error *err)
{
	for (size_t index = 0; index < model_count(policy); index++) {
		const struct url *url = &model_at(policy, index)->endpoint;
		if (!url->text)
			continue;
		const struct ip *fixed = fixed_address_of(&policy->network, &url->host);
		struct host address = fixed ? host_from_ip(fixed) : url->host, loopback;
		host_parse_text(url->host.is_address ? "localhost" : "127.0.0.1", &loopback);
		if (net_entry_covers(entry, &url->host, url->port) ||
		    net_entry_covers(entry, &address, url->port) ||
		    (host_is_localhost(&url->host) &&
		     net_entry_covers(entry, &loopback, url->port)))
			return fail_at(
				node_get(model_at(policy, index)->source, "endpoint"), err,
				"'%s' in network.allow covers model.endpoint, and so leads round "
				"the broker; inside, the model is at http://127.0.0.1:%zu",
				entry->text, MODEL_PORT + index);
	}
	return 0;
}

static int check_endpoint(const struct policy *policy, const struct model_policy *model,
			  struct error *err)
{
	const struct node *node = node_get(model->source, "endpoint");
	const struct url *url = &model->endpoint;
	bool is_compatible = model->provider == PROVIDER_compatible;
	if (is_compatible &&
	    (strstr(url->path, "/chat/completions") || text_ends(url->path, "/responses")))
		return fail_at(
			node, err,
			"model.endpoint is the server's base URL, as in http://localhost:11434/v1");
	if (!is_compatible && (text_ends(url->path, "/v1") || text_ends(url->path, "/v1beta") ||
			       strstr(url->path, "/v1/messages") || strstr(url->path, "/v1/chat/")))
		return fail_at(node, err,
			       "model.endpoint must end before /v1, which each call brings along");
	if (model->provider == PROVIDER_azure && strstr(url->path, "/openai"))
		return fail_at(
			node, err,
			"model.endpoint must end before /openai, which each call brings along");
	/* A server of one's own often has no certificate, and then no key is to cross the network.
	 */
	return check_upstream(policy, url, !is_compatible || model->secret.header, node, err);
}

static int check_model(struct arena *arena, struct policy *policy, size_t index, struct error *err)
{
	const struct model_policy *model = model_at(policy, index);
	bool is_compatible = model->provider == PROVIDER_compatible;
	if (node_get(model->source, "models") && !model->models.len)
		return fail_at(
			node_get(model->source, "models"), err,
			"model.models lists no model; add one, or remove the key to allow all");
	if (is_compatible && !model->endpoint.text)
		return fail_at(
			node_get(model->source, "provider"), err,
			"openai-compatible needs model.endpoint, as in http://localhost:11434/v1");
	if (!is_compatible && model->secret.header)
		return fail_at(node_get(model->source, "secret"), err,
			       "model.secret is for openai-compatible; %s finds its own credential",
			       provider_names[model->provider]);
	for (size_t earlier = 0; earlier < index && !is_compatible; earlier++)
		if (model_at(policy, earlier)->provider == model->provider)
			return fail_at(model->source, err, "model.others names %s again",
				       provider_names[model->provider]);
	if (model->secret.from_file)
		vec_push(arena, &policy->credential_files,
			 path_real_so_far(arena, model->secret.from_file));
	return model->endpoint.text ? check_endpoint(policy, model, err) : 0;
}

static int check_service(struct arena *arena, struct policy *policy, const struct service *service,
			 struct error *err)
{
	const struct node *url = node_get(service->grant.source, "url");
	if (is_model_host(service->url.host.text))
		return fail_at(url, err, "%s is a model API, which is what the `model` key is for",
			       service->url.host.text);
	if (host_is_localhost(&service->url.host) && service->url.port >= MODEL_PORT &&
	    service->url.port <= MODEL_PORT + policy->model.others.len)
		return fail_at(url, err, "port %d is the model's inside; give the service another",
			       service->url.port);
	for (const struct service *other = policy->services.at; other < service; other++)
		if (other->url.port == service->url.port &&
		    text_equal(other->url.host.text, service->url.host.text) &&
		    (other->url.is_tls != service->url.is_tls ||
		     text_equal(other->url.path, service->url.path)))
			return fail_at(url, err, "the services %s and %s cannot be told apart",
				       other->name, service->name);
	vec_each(rule, &service->rules)
		if (check_rule(policy, service, rule, err) < 0)
			return -1;
	if (service->secret.from_file)
		vec_push(arena, &policy->credential_files,
			 path_real_so_far(arena, service->secret.from_file));
	return check_upstream(policy, &service->url, true, url, err);
}

int complete_services(struct arena *arena, const struct node *root, struct policy *policy,
		      struct error *err)
{
	static const char *const need_a_model[] = { "model.endpoint",     "model.models",
						    "model.hosted_tools", "model.secret",
						    "model.others",       "limits.turns",
						    "limits.tokens",      "limits.cost",
						    "model.prices",       "agent.monitor" };
	array_each(key, need_a_model)
		if (policy->model.provider == PROVIDER_NONE && policy_node(root, *key))
			return fail_at(policy_node(root, *key), err,
				       "%s has no use without model.provider", *key);
	policy->model.source = node_get(root, "model");
	for (size_t index = 0; index < model_count(policy); index++)
		if (check_model(arena, policy, index, err) < 0)
			return -1;
	vec_each(entry, &policy->network.allow)
		if (check_spares_models(policy, entry, err) < 0)
			return -1;
	vec_each(service, &policy->services)
		if (check_service(arena, policy, service, err) < 0)
			return -1;
	return 0;
}
