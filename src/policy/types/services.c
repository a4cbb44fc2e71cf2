/* Reading and showing `model` and `services`. */
#include "base/text.h"
#include "policy/keys.h"

/* No message here may repeat the text, which can hold a password. */
READER(read_url)
{
	struct url *url = field;
	if (expect_text(node, err) < 0)
		return -1;
	url->is_tls = text_starts(node->text, "https://");
	url->port = url->is_tls ? 443 : 80;
	const char *start = url->is_tls || text_starts(node->text, "http://")
				    ? strstr(node->text, "//") + 2
				    : "";
	const char *path = strchrnul(start, '/');
	url->path = arena_strndup(arena, path, strlen(path) - text_ends(path, "/"));
	const char *segments = arena_printf(arena, "%s/", url->path);
	if (!authority_parse((struct slice){ (const uint8_t *)start, (size_t)(path - start) },
			     &url->host, &url->port) ||
	    !text_only(segments, ALPHANUMERIC "/-._~@+") || strstr(segments, "//") ||
	    strstr(segments, "/./") || strstr(segments, "/../") || strlen(segments) > 1024)
		return fail(
			err,
			"write it as https://HOST[:PORT][/PATH], with no user, query or escape");
	url->text = arena_printf(
		arena, "http%s://%s%s", url->is_tls ? "s" : "",
		authority_format(&url->host, url->port == (url->is_tls ? 443 : 80) ? 0 : url->port)
			.text,
		url->path);
	return check_dialable(&url->host, err);
}

static json_t *show_url(const struct key *key, const void *field)
{
	const struct url *url = field;
	return url->text ? json_text(url->text) : NULL;
}

const struct key_type type_url = { "URL", read_url, show_url, .schema = "{\"type\":\"string\"}" };

/* Leaves *text as it is when the key is absent. allowed is NULL for any printable text. */
static int read_word(const struct node *map, const char *name, const char *allowed,
		     const char **text, struct error *err)
{
	const struct node *node = node_get(map, name);
	if (!node)
		return 0;
	if (expect_text(node, err) < 0)
		return blame_field(node, name, err);
	for (const char *letter = node->text; *letter; letter++)
		if (allowed ? !strchr(allowed, *letter) : *letter < ' ' || *letter > '~')
			return fail_at(node, err, "%s cannot have the character '%c'", name,
				       *letter);
	if ((allowed && !*node->text) || strlen(node->text) > 1024)
		return fail_at(node, err, "%s is empty, or longer than 1024 bytes", name);
	*text = node->text;
	return 0;
}

static int read_switch(const struct node *map, const char *name, bool *flag, struct error *err)
{
	const struct node *node = node_get(map, name);
	return node && read_flag(node, flag, err) < 0 ? blame_field(node, name, err) : 0;
}

READER(read_secret)
{
	static const char *const fields[] = { "from_env", "from_file",  "header",
					      "prefix",   "basic_user", NULL };
	static const char *const own[] = { "host", "content-length", "transfer-encoding",
					   "connection" };
	const struct node *file = node_get(node, "from_file");
	struct secret_source *secret = field;
	struct grant ignored;
	if (node->kind != NODE_MAP)
		return fail_at(node, err,
			       "secret: a policy holds no secret itself; write {from_env: NAME} or "
			       "{from_file: PATH}");
	if (read_grant(node, fields, &ignored, err) < 0 ||
	    read_word(node, "from_env", ALPHANUMERIC "_", &secret->from_env, err) < 0 ||
	    read_word(node, "header", ALPHANUMERIC "-_", &secret->header, err) < 0 ||
	    read_word(node, "prefix", NULL, &secret->prefix, err) < 0 ||
	    read_word(node, "basic_user", ALPHANUMERIC "-_.@+", &secret->basic_user, err) < 0)
		return -1;
	if (file && type_host_path.read(arena, NULL, file, (void *)&secret->from_file, err) < 0)
		return blame_field(file, "from_file", err);
	if (!secret->from_env == !file || ignored.until)
		return fail_at(node, err,
			       "secret needs either from_env or from_file, and its until belongs "
			       "to the service");
	if (secret->basic_user && secret->prefix)
		return fail_at(node, err, "secret takes prefix or basic_user, not both");
	if (secret->prefix &&
	    (strcasecmp(secret->prefix, "bearer") == 0 || strcasecmp(secret->prefix, "token") == 0))
		return fail_at(node, err, "secret: the prefix needs its space, as in \"%s \"",
			       secret->prefix);
	array_each(name, own)
		if (secret->header && strcasecmp(secret->header, *name) == 0)
			return fail_at(node, err, "secret: %s cannot carry a secret",
				       secret->header);
	if (!secret->prefix && !secret->basic_user)
		secret->prefix = secret->header ? "" : "Bearer ";
	secret->header = secret->header ? secret->header : "Authorization";
	return 0;
}

static int read_methods(struct arena *arena, const struct node *rule, string_list *methods,
			struct error *err)
{
	const struct node *node = node_get(rule, "method");
	size_t count = !node ? 0 : node->kind == NODE_LIST ? node->items.len : 1;
	for (size_t i = 0; i < count; i++) {
		const struct node *item = node->kind == NODE_LIST ? node->items.at[i] : node;
		if (item->kind != NODE_TEXT ||
		    (!text_only(item->text, UPPER_CASE) && !text_equal(item->text, "*")))
			return fail_at(item, err,
				       "method: expected one in capitals, like GET, or \"*\"");
		vec_push(arena, methods, item->text);
	}
	return count ? 0
		     : fail_at(rule, err,
			       "a rule needs a method, as in {method: GET, path: /v1/**}");
}

static const char *fault_of_path(const struct service *service, const char *path)
{
	const char *any = path ? strstr(path, "**") : NULL;
	any = any ? strstr(any + 2, "**") : NULL;
	if (!path || path[0] != '/')
		return "must start with a slash, like /v1/**";
	if (strchr(path, '?'))
		return "cannot have a query, since rules do not look at that";
	if (strchr(path, '{'))
		return "cannot name a parameter; * stands for any one segment";
	for (const char *at = path; (at = strchr(at, '%')); at++)
		if (!text_starts(at, ENCODED_SLASH))
			return "cannot have an escape other than %2F; write the character itself";
	if (strchr(path, '%') && !service->encoded_slashes)
		return "has %2F, so the service needs encoded_slashes: true";
	if (strpbrk(path, ";[\\") || strstr(path, "//"))
		return "cannot have a semicolon, a bracket or a doubled slash";
	return any && strstr(any + 2, "**") ? "may have ** at most twice" : NULL;
}

static int read_rule(struct arena *arena, const struct node *node, struct service *service,
		     struct error *err)
{
	static const char *const fields[] = { "method",   "path",  "capability", "amount",
					      "decision", "range", NULL };
	const struct node *amount = node_get(node, "amount");
	struct service_rule rule = { 0 };
	if (node->kind != NODE_MAP)
		return fail_at(node, err,
			       "rules: expected a mapping like {method: GET, path: /v1/**}");
	if (read_nested_grant(node, fields, &rule.grant, err) < 0 ||
	    read_methods(arena, node, &rule.methods, err) < 0 ||
	    read_word(node, "path", NULL, &rule.path, err) < 0 ||
	    read_switch(node, "range", &rule.range, err) < 0 ||
	    read_decision(node, &rule.decision, err) < 0 ||
	    read_word(node, "capability", NULL, &rule.capability, err) < 0 ||
	    (amount && read_word(amount, "json", NULL, &rule.amount, err) < 0))
		return -1;
	if (fault_of_path(service, rule.path))
		return fail_at(node, err, "a rule's path %s", fault_of_path(service, rule.path));
	if (amount &&
	    (!rule.amount || rule.amount[0] != '/' || amount->pairs.len != 1 || !rule.capability))
		return fail_at(
			amount, err,
			"amount needs a capability, and a JSON pointer like {json: /amount}");
	if (rule.grant.until && rule.decision.verdict == VERDICT_DENY)
		return fail_at(node, err,
			       "a rule that denies grants nothing, so it takes no until");
	vec_push(arena, &service->rules, rule);
	return 0;
}

static int read_service(struct arena *arena, const struct node *node, struct service *service,
			struct error *err)
{
	static const char *const fields[] = { "url",    "secret",          "env", "rules",
					      "preset", "encoded_slashes", NULL };
	const struct node *url = node_get(node, "url"), *secret = node_get(node, "secret"),
			  *rules = node_get(node, "rules"), *preset = node_get(node, "preset");
	if (node->kind == NODE_MAP && read_nested_grant(node, fields, &service->grant, err) < 0)
		return -1;
	if (!url)
		return fail_at(node, err, "the service %s needs a url", service->name);
	if (read_url(arena, NULL, url, &service->url, err) < 0)
		return blame_field(url, "url", err);
	if ((secret && read_secret(arena, NULL, secret, &service->secret, err) < 0) ||
	    read_switch(node, "encoded_slashes", &service->encoded_slashes, err) < 0 ||
	    read_word(node, "env", ALPHANUMERIC "_", &service->env, err) < 0)
		return -1;
	if ((service->is_git = preset) &&
	    (preset->kind != NODE_TEXT || !text_equal(preset->text, "git")))
		return fail_at(preset, err, "preset: the only one is git");
	if (preset && text_ends(service->url.path, ".git"))
		service->url.path = arena_strndup(arena, service->url.path,
						  strlen(service->url.path) - strlen(".git"));
	if (preset && strlen(service->url.path) < 2)
		return fail_at(url, err,
			       "the git preset needs a repository's URL, like "
			       "https://git.example/team/app");
	if (rules ? rules->kind != NODE_LIST || rules->items.len > MAX_RULES : !preset)
		return fail_at(rules ? rules : node, err,
			       "the service %s needs a preset, or a list of at most %d rules, "
			       "since no match is denied",
			       service->name, MAX_RULES);
	for (size_t i = 0; rules && i < rules->items.len; i++)
		if (read_rule(arena, rules->items.at[i], service, err) < 0)
			return -1;
	return 0;
}

READER(read_services)
{
	if (node->kind != NODE_MAP || node->pairs.len > MAX_SERVICES)
		return fail_at(node, err,
			       "services: expected a mapping from at most %d names to services",
			       MAX_SERVICES);
	vec_each(pair, &node->pairs) {
		struct service service = { .name = pair->key->text };
		if (!is_plain_name(service.name))
			return fail_at(pair->key, err, "a service's name is " PLAIN_NAME_RULE);
		if (read_service(arena, pair->value, &service, err) < 0)
			return -1;
		vec_push(arena, (service_list *)field, service);
	}
	return 0;
}

static json_t *show_rule(const struct service_rule *rule)
{
	json_t *object =
		json_pack("{sossss*}", "method", json_texts(rule->methods.at, rule->methods.len),
			  "path", rule->path, "capability", rule->capability);
	if (rule->amount)
		json_put(object, "amount", json_pack("{ss}", "json", rule->amount));
	if (rule->decision.stated)
		json_put(object, "decision", json_text(verdict_names[rule->decision.verdict]));
	if (rule->range)
		json_put(object, "range", json_true());
	show_grant(object, &rule->grant);
	return object;
}

static json_t *show_secret(const struct key *key, const void *field)
{
	const struct secret_source *secret = field;
	return !secret->header
		       ? NULL
		       : json_pack("{ss*so*ssss*ss*}", "from_env", secret->from_env, "from_file",
				   secret->from_file ? json_text(secret->from_file) : NULL,
				   "header", secret->header, "prefix", secret->prefix, "basic_user",
				   secret->basic_user);
}

static json_t *show_services(const struct key *key, const void *field)
{
	json_t *all = ((const service_list *)field)->len ? json_object() : NULL;
	vec_each(service, (const service_list *)field) {
		json_t *rules = json_array();
		json_t *object =
			json_pack("{ssss*ss*so}", "url", service->url.text, "env", service->env,
				  "preset", service->is_git ? "git" : NULL, "rules", rules);
		vec_each(rule, &service->rules)
			json_push(rules, show_rule(rule));
		if (service->secret.header)
			json_put(object, "secret", show_secret(NULL, &service->secret));
		if (service->encoded_slashes)
			json_put(object, "encoded_slashes", json_true());
		show_grant(object, &service->grant);
		json_put(all, service->name, object);
	}
	return all;
}

#define TEXT "{\"type\":\"string\"}"
#define CLOSED(required) \
	"\"type\":\"object\",\"additionalProperties\":false,\"required\":[" required "]"

#define FLAG "{\"type\":\"boolean\"}"
/* clang-format off */
#define SECRET_SCHEMA \
	"{" CLOSED("") ",\"properties\":{\"from_env\":" TEXT ",\"from_file\":" TEXT \
	",\"header\":" TEXT ",\"prefix\":" TEXT ",\"basic_user\":" TEXT "}}"
#define RULE_SCHEMA \
	"{" CLOSED("\"method\",\"path\"") ",\"properties\":{" \
	"\"method\":{\"type\":[\"string\",\"array\"]},\"path\":" TEXT ",\"capability\":" TEXT \
	",\"amount\":{" CLOSED("\"json\"") ",\"properties\":{\"json\":" TEXT "}}" \
	",\"range\":" FLAG "," DECISION_SCHEMA "," GRANT_SCHEMA "}}"
#define SERVICE_SCHEMA \
	"{" CLOSED("\"url\"") ",\"properties\":{\"url\":" TEXT ",\"env\":" TEXT \
	",\"preset\":{\"enum\":[\"git\"]},\"encoded_slashes\":" FLAG "," GRANT_SCHEMA \
	",\"secret\":" SECRET_SCHEMA ",\"rules\":{\"type\":\"array\",\"items\":" RULE_SCHEMA "}}}"
/* clang-format on */

const struct key_type type_services = {
	"mapping", read_services, show_services,
	"{\"type\":[\"object\",\"null\"],\"additionalProperties\":" SERVICE_SCHEMA "}",
	.blames_itself = true
};

const struct key_type type_secret = { "mapping", read_secret, show_secret, SECRET_SCHEMA,
				      .blames_itself = true };
