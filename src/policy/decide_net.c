#include <fnmatch.h>

#include "base/text.h"
#include "policy/network.h"

/* Parsed on first use, since every connection is checked against them all. */
struct known_range {
	const char *text;
	enum address_class class;
	struct ip_range range;
};

static const struct ip_range *range_of(struct known_range *known)
{
	if (known->range.bits == 0 && !ip_range_parse(known->text, &known->range))
		abort();
	return &known->range;
}

/* Where clouds hand out an instance's credentials. */
static struct known_range metadata_addresses[] = {
	{ "169.254.169.254" },    { "169.254.170.2" },   { "169.254.170.23" }, { "169.254.0.23" },
	{ "169.254.42.42" },      { "100.100.100.200" }, { "168.63.129.16" },  { "192.0.0.192" },
	{ "fd00:ec2::254" },      { "fd00:ec2::23" },    { "fd20:ce::254" },   { "fd00:42::42" },
	{ "fd00:c1::a9fe:a9fe" }, { "fe80::a9fe:a9fe" },
};

static const char *const metadata_names[] = {
	"metadata",      "metadata.google.internal", "metadata.goog", "metadata.tencentyun.com",
	"instance-data", "instance-data.*.internal",
};

#define AWS_HOSTS(domain) \
	"bedrock-runtime*." domain, "bedrock-agent*." domain, "bedrock-mantle*." domain

/* Their own tools can fetch any address, so each is a way round the allowlist. */
static const char *const model_hosts[] = {
	"api*.anthropic.com",
	"claude.googleapis.com",
	"claude.mtls.googleapis.com",
	"claude.*.rep.googleapis.com",
	"aws-external-anthropic*.*.api.aws",

	"api.openai.com",
	"*.api.openai.com",
	"chatgpt.com",

	"*.openai.azure.com",
	"*.openai.azure.us",
	"*.openai.azure.cn",
	"*.services.ai.azure.com",
	"*.services.ai.azure.us",
	"*.inference.ai.azure.com",
	"*.models.ai.azure.com",
	"*.cognitiveservices.azure.com",
	"*.cognitiveservices.azure.us",
	"models.github.ai",

	"*aiplatform.googleapis.com",
	"*aiplatform.mtls.googleapis.com",
	"*aiplatform*.p.googleapis.com",
	"aiplatform.*.rep.googleapis.com",
	"*.prediction.vertexai.goog",
	"generativelanguage.googleapis.com",
	"generativelanguage.mtls.googleapis.com",
	"firebasevertexai.googleapis.com",
	"cloudcode-pa.googleapis.com",

	AWS_HOSTS("*-*.amazonaws.com"),
	AWS_HOSTS("*-*.amazonaws.com.cn"),
	AWS_HOSTS("*-*.amazonaws.eu"),
	AWS_HOSTS("*.api.aws"),
	AWS_HOSTS("*.c2s.ic.gov"),
	AWS_HOSTS("*.sc2s.sgov.gov"),
	AWS_HOSTS("*.cloud.adc-e.uk"),
	AWS_HOSTS("*.csp.hci.ic.gov"),
	"vpce-*.bedrock*.*.vpce.amazonaws.com",
	"vpce-*.aws-external-anthropic*.*.vpce.amazonaws.com",

	"api.mistral.ai",
	"codestral.mistral.ai",
	"api.x.ai",
	"*.api.x.ai",
	"api.deepseek.com",
	"api.groq.com",
	"api.cohere.com",
	"api.cohere.ai",
	"api.together.xyz",
	"api.together.ai",
	"api.perplexity.ai",
	"api.fireworks.ai",
	"api.cerebras.ai",
	"api.moonshot.ai",
	"api.moonshot.cn",
	"api.z.ai",
	"openrouter.ai",
};

/* Denied too, but a wildcard that covers one is no error: it is usually meant for packages. */
static const char *const model_hosts_in_general_domains[] = {
	"*.api.cognitive.microsoft.com",
	"ai-gateway.vercel.sh",
	"gateway.ai.cloudflare.com",
};

static bool within(const struct ip *ip, const char *range_text)
{
	struct ip_range range;
	return ip_range_parse(range_text, &range) && ip_in_range(ip, &range);
}

/* NAT64, 6to4 and the old compatible form all carry packets to an IPv4 address. */
struct ip address_within(const struct ip *ip)
{
	if (within(ip, "64:ff9b::/96") || (within(ip, "::/96") && !within(ip, "::/127")))
		return ip_from_v4(ip->bytes + 12);
	return within(ip, "2002::/16") ? ip_from_v4(ip->bytes + 2) : *ip;
}

const char *metadata_address_in(const struct ip_range *range)
{
	array_each(known, metadata_addresses)
		if (ip_in_range(&range_of(known)->start, range))
			return known->text;
	return NULL;
}

enum address_class classify_address(const struct ip *ip)
{
	static struct known_range classes[] = {
		{ "127.0.0.0/8", ADDRESS_LOOPBACK },   { "::1", ADDRESS_LOOPBACK },
		{ "0.0.0.0/8", ADDRESS_UNROUTABLE },   { "::", ADDRESS_UNROUTABLE },
		{ "224.0.0.0/4", ADDRESS_UNROUTABLE }, { "255.255.255.255", ADDRESS_UNROUTABLE },
		{ "ff00::/8", ADDRESS_UNROUTABLE },    { "10.0.0.0/8", ADDRESS_PRIVATE },
		{ "172.16.0.0/12", ADDRESS_PRIVATE },  { "192.168.0.0/16", ADDRESS_PRIVATE },
		{ "169.254.0.0/16", ADDRESS_PRIVATE }, { "100.64.0.0/10", ADDRESS_PRIVATE },
		{ "192.0.0.0/24", ADDRESS_PRIVATE },   { "198.18.0.0/15", ADDRESS_PRIVATE },
		{ "240.0.0.0/4", ADDRESS_PRIVATE },    { "2001::/32", ADDRESS_PRIVATE },
	};
	struct ip plain = ip_is_v4(ip) ? *ip : address_within(ip);
	if (metadata_address_in(&(struct ip_range){ plain, 128 }))
		return ADDRESS_METADATA;
	array_each(item, classes)
		if (ip_in_range(&plain, range_of(item)))
			return item->class;
	return ip_is_v4(&plain) || within(&plain, "2000::/3") ? ADDRESS_PUBLIC : ADDRESS_PRIVATE;
}

bool is_metadata_name(const char *name)
{
	return array_any(pattern, metadata_names, fnmatch(*pattern, name, 0) == 0);
}

bool is_model_host(const char *name)
{
	array_each(pattern, model_hosts)
		if (fnmatch(*pattern, name, 0) == 0)
			return true;
	return array_any(pattern, model_hosts_in_general_domains, fnmatch(*pattern, name, 0) == 0);
}

static size_t count_dots(const char *text)
{
	size_t count = 0;
	for (; *text; text++)
		count += *text == '.';
	return count;
}

bool wildcard_covers_model_host(const char *suffix)
{
	array_each(pattern, model_hosts)
		for (const char *tail = *pattern; (tail = strchr(tail, '.')) && *++tail;)
			if (count_dots(tail) == count_dots(suffix) && fnmatch(tail, suffix, 0) == 0)
				return true;
	return false;
}

bool net_entry_covers(const struct net_entry *entry, const struct host *host, uint16_t port)
{
	size_t len = strlen(host->text), suffix_len = strlen(entry->host.text);
	if (port && (port < entry->first_port || port > entry->last_port))
		return false;
	switch (entry->kind) {
	case ENTRY_NAME:
		return text_equal(entry->host.text, "localhost")
			       ? host_is_localhost(host)
			       : text_equal(entry->host.text, host->text);
	case ENTRY_WILDCARD:
		if (entry->covers_suffix && text_equal(entry->host.text, host->text))
			return true;
		return !host->is_address && len > suffix_len &&
		       text_ends(host->text, entry->host.text) &&
		       host->text[len - suffix_len - 1] == '.';
	default:
		return host->is_address && ip_in_range(&host->address, &entry->range);
	}
}

bool net_entry_covers_hosts(const struct net_entry *outer, const struct net_entry *inner)
{
	if (inner->kind == ENTRY_RANGE && outer->kind != ENTRY_RANGE)
		return false;
	if (inner->kind == ENTRY_RANGE && outer->range.bits > inner->range.bits)
		return false;
	if (inner->kind == ENTRY_WILDCARD && outer->kind != ENTRY_WILDCARD)
		return false;
	return net_entry_covers(outer, &inner->host, 0) ||
	       (inner->kind == ENTRY_WILDCARD && !inner->covers_suffix &&
		text_equal(outer->host.text, inner->host.text));
}

bool net_entry_contains(const struct net_entry *outer, const struct net_entry *inner)
{
	return outer->first_port <= inner->first_port && inner->last_port <= outer->last_port &&
	       net_entry_covers_hosts(outer, inner);
}

static const struct net_entry *find_denial(const struct network_policy *network,
					   const struct host *host, uint16_t port)
{
	struct ip plain = host->is_address && !ip_is_v4(&host->address)
				  ? address_within(&host->address)
				  : host->address;
	struct host inner = host->is_address ? host_from_ip(&plain) : *host;
	vec_each(entry, &network->deny) {
		bool every_port = entry->first_port == 1 && entry->last_port == UINT16_MAX;
		if ((port || every_port) &&
		    (net_entry_covers(entry, host, port) || net_entry_covers(entry, &inner, port)))
			return entry;
	}
	return NULL;
}

static bool is_wider(const struct net_entry *entry, const struct net_entry *other)
{
	if (entry->raw != other->raw)
		return entry->raw;
	return other->grant.until &&
	       (!entry->grant.until || entry->grant.until > other->grant.until);
}

static const char *never_granted(const struct host *host)
{
	enum address_class class =
		host->is_address ? classify_address(&host->address) : ADDRESS_PUBLIC;
	if (class == ADDRESS_METADATA || (!host->is_address && is_metadata_name(host->text)))
		return "it is a cloud's metadata service, which can never be granted";
	if (class == ADDRESS_UNROUTABLE)
		return "it is not the address of one machine";
	if (!host->is_address && is_model_host(host->text))
		return "it is a model API, which network.allow can never grant; that is what the "
		       "`model` key is for";
	return NULL;
}

struct net_decision decide_net(struct arena *arena, const struct network_policy *network,
			       const struct host *host, uint16_t port, int64_t now_ms)
{
	struct net_decision decision = { .why = never_granted(host) };
	const struct net_entry *denial = find_denial(network, host, port), *expired = NULL;
	if (!decision.why && denial)
		decision.why = arena_printf(arena, "network.deny has '%s'", denial->text);
	if (decision.why)
		return decision;
	vec_each(entry, &network->allow) {
		if (!net_entry_covers(entry, host, port))
			continue;
		if (entry->grant.until && entry->grant.until <= now_ms)
			expired = entry;
		else if (!decision.entry || is_wider(entry, decision.entry))
			decision.entry = entry;
	}
	decision.grantable = !decision.entry;
	decision.why = decision.entry
			       ? arena_printf(arena, "network.allow has '%s'", decision.entry->text)
		       : expired ? arena_printf(arena, "the grant '%s' ran out", expired->text)
		       : network->is_of_setup ? "it is not in setup.allow"
					      : "it is not in network.allow";
	return decision;
}

const char *refuse_answer(struct arena *arena, const struct network_policy *network,
			  const struct ip *address, uint16_t port, bool is_fixed, int64_t now_ms)
{
	struct host host = host_from_ip(address);
	struct net_decision decision = decide_net(arena, network, &host, port, now_ms);
	enum address_class class = classify_address(address);
	if (!decision.entry && !decision.grantable)
		return arena_printf(arena, "it leads to %s, and %s", host.text, decision.why);
	if (decision.entry || is_fixed || class == ADDRESS_PUBLIC)
		return NULL;
	return arena_printf(arena,
			    "it leads to the %s address %s, which needs --allow %s too, or a line "
			    "in network.hosts",
			    class == ADDRESS_LOOPBACK ? "loopback" : "private", host.text,
			    authority_format(&host, port).text);
}

const struct ip *fixed_address_of(const struct network_policy *network, const struct host *name)
{
	vec_each(fixed, &network->hosts)
		if (text_equal(fixed->name.text, name->text))
			return &fixed->address;
	return NULL;
}
