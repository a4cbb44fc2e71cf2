/* Amazon Bedrock. Its credentials are sought as botocore seeks them. */
#include "base/path.h"
#include "base/text.h"
#include "providers/provider.h"

#define SPACE " \t\r"
#define MANTLE "/mantle"

/* A key's value in one section of an INI file, or NULL. */
static const char *ini_value(struct arena *arena, const char *text, const char *section,
			     const char *key)
{
	char *rest = text ? arena_strdup(arena, text) : NULL;
	bool is_within = false;
	for (char *line; (line = strsep(&rest, "\n"));) {
		if (line[0] == '[') {
			is_within =
				text_starts(line + 1, section) && line[1 + strlen(section)] == ']';
			continue;
		}
		const char *name = strsep(&line, "=");
		if (is_within && line && strcspn(name, SPACE) == strlen(key) &&
		    strncasecmp(name, key, strlen(key)) == 0)
			return arena_strndup(arena, line + strspn(line, SPACE),
					     strcspn(line + strspn(line, SPACE), SPACE));
	}
	return NULL;
}

struct aws_profile {
	const char *name, *credentials, *config; /* the two files' text, or NULL */
};

static const char *read_if_there(struct search *search, const char *name, const char *below_home,
				 bool *has_failed)
{
	const char *path = settings_place(search->arena, name, below_home);
	if (!path || access(path, F_OK) < 0)
		return NULL;
	const char *text = read_credential_file(search, path);
	*has_failed |= !text;
	return text;
}

static const char *profile_value(struct arena *arena, const struct aws_profile *profile,
				 const char *key)
{
	const char *value = ini_value(arena, profile->credentials, profile->name, key);
	value = value ? value
		      : ini_value(arena, profile->config,
				  arena_printf(arena, "profile %s", profile->name), key);
	return value || !text_equal(profile->name, "default")
		       ? value
		       : ini_value(arena, profile->config, "default", key);
}

/* AWS's own tools would then pass over the profile's keys, and act as someone else. */
static bool prefers_role(struct arena *arena, const struct aws_profile *profile)
{
	static const char *const keys[] = { "role_arn", "web_identity_token_file",
					    "sso_role_name" };
	return array_any(key, keys, profile_value(arena, profile, *key)) ||
	       variable("AWS_WEB_IDENTITY_TOKEN_FILE");
}

static int aws_keys(struct search *search, struct credential *credential,
		    const struct aws_profile *profile)
{
	struct arena *arena = search->arena;
	const char *id = variable("AWS_ACCESS_KEY_ID"), *secret = variable("AWS_SECRET_ACCESS_KEY");
	const char *token = first_variable("AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN");
	bool is_from_profile = !id && !secret;
	if (is_from_profile) {
		id = profile_value(arena, profile, "aws_access_key_id");
		secret = profile_value(arena, profile, "aws_secret_access_key");
		token = profile_value(arena, profile, "aws_session_token");
		token = token ? token : profile_value(arena, profile, "aws_security_token");
	}
	if (!id || !secret || (is_from_profile && prefers_role(arena, profile)))
		return fail(search->err,
			    "there is no credential; set AWS_BEARER_TOKEN_BEDROCK, or "
			    "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the profile %s "
			    "static keys and no role (`aws configure export-credentials` gives "
			    "those of a role or SSO)",
			    profile->name);
	if (!text_only(id, ALPHANUMERIC "_-"))
		return fail(search->err, "the AWS access key's id is malformed");
	credential->about.kind = CREDENTIAL_SIGV4;
	credential->about.renews = is_from_profile;
	credential->aws.key_id = id;
	if (!(credential->aws.secret =
		      take_secret(search, credential, secret, "the AWS secret key")))
		return -1;
	credential->aws.token = take_secret(search, credential, token, "the AWS session token");
	return token && !credential->aws.token ? -1 : 0;
}

static const char *host_in(struct arena *arena, const char *region, bool is_fips)
{
	static const char *const partitions[][2] = {
		{ "cn-", "amazonaws.com.cn" },    { "eusc-", "amazonaws.eu" },
		{ "us-iso-", "c2s.ic.gov" },      { "us-isob-", "sc2s.sgov.gov" },
		{ "eu-isoe-", "cloud.adc-e.uk" }, { "us-isof-", "csp.hci.ic.gov" }
	};
	const char *domain = "amazonaws.com";
	array_each(partition, partitions)
		domain = text_starts(region, (*partition)[0]) ? (*partition)[1] : domain;
	return arena_printf(arena, "bedrock-runtime%s.%s.%s", is_fips ? "-fips" : "", region,
			    domain);
}

static int find(struct search *search, struct credential *credential)
{
	bool has_failed = false;
	const char *name = first_variable("AWS_PROFILE", "AWS_DEFAULT_PROFILE");
	struct aws_profile profile = { name ? name : "default",
				       read_if_there(search, "AWS_SHARED_CREDENTIALS_FILE",
						     ".aws/credentials", &has_failed),
				       read_if_there(search, "AWS_CONFIG_FILE", ".aws/config",
						     &has_failed) };
	const char *region = first_variable("AWS_REGION", "AWS_DEFAULT_REGION");
	if (has_failed &&
	    (!region || (!variable("AWS_BEARER_TOKEN_BEDROCK") && !variable("AWS_ACCESS_KEY_ID"))))
		return -1;
	region = region ? region : profile_value(search->arena, &profile, "region");
	region = region ? region : "us-east-1";
	if (!matches_wholly(region, "^([a-z]{2}|eusc)(-[a-z]{1,16}){1,2}-[0-9]{1,2}$"))
		return fail(search->err, "'%.100s' is not an AWS region, like us-east-1", region);
	const char *fips = variable("AWS_USE_FIPS_ENDPOINT");
	fips = fips ? fips : profile_value(search->arena, &profile, "use_fips_endpoint");
	credential->about.region = region;
	credential->about.host =
		host_in(search->arena, region, fips && strcasecmp(fips, "true") == 0);
	if (!variable("AWS_BEARER_TOKEN_BEDROCK"))
		return aws_keys(search, credential, &profile);
	return header_from_variable(search, credential, "Authorization", "Bearer ",
				    "AWS_BEARER_TOKEN_BEDROCK");
}

/* A gateway's name says neither, so then the path that the client asked for decides. */
static const char *sigv4_service(const char *host, bool is_for_mantle)
{
	return strstr(host, "bedrock-mantle") || (is_for_mantle && !strstr(host, "bedrock-runtime"))
		       ? "bedrock-mantle"
		       : "bedrock";
}

static const struct placeholder variables[] = {
	{ "ANTHROPIC_BEDROCK_BASE_URL AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "$url" },
	{ "ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "$url" MANTLE "/anthropic" },
	{ "AWS_BEDROCK_BASE_URL", "$url" MANTLE "/openai/v1" },
	{ "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY", PLACEHOLDER },
	{ "AWS_REGION AWS_DEFAULT_REGION", "$region" },
	{ "AWS_EC2_METADATA_DISABLED", "true" },
	{ "CLAUDE_CODE_USE_BEDROCK CLAUDE_CODE_SKIP_BEDROCK_AUTH", "1" },
	{ 0 }
};

static const struct endpoint endpoints[] = {
	{ "/model/", "/invoke", ENDPOINT_TURN, API_ANTHROPIC },
	{ "/model/", "/invoke-with-response-stream", ENDPOINT_TURN, API_ANTHROPIC },
	{ "/model/", "/converse", ENDPOINT_TURN, API_ANTHROPIC },
	{ "/model/", "/converse-stream", ENDPOINT_TURN, API_ANTHROPIC },
	{ "/model/", "/count-tokens", ENDPOINT_COUNTING, API_ANTHROPIC },
	{ "/anthropic/v1/messages", NULL, ENDPOINT_TURN, API_ANTHROPIC },
	{ "/anthropic/v1/messages/count_tokens", NULL, ENDPOINT_COUNTING, API_ANTHROPIC },
	{ "/openai/v1/chat/completions", NULL, ENDPOINT_CHAT, API_OPENAI },
	{ "/openai/v1/responses", NULL, ENDPOINT_TURN, API_OPENAI },
	{ "/v1/chat/completions", NULL, ENDPOINT_CHAT, API_OPENAI },
	{ "/v1/responses", NULL, ENDPOINT_TURN, API_OPENAI },
	{ "/v1/models", NULL, ENDPOINT_LISTING, API_OPENAI },
	{ 0 }
};

const struct provider bedrock_provider = {
	.name = "bedrock",
	.find = find,
	.example = { .host = "bedrock-runtime.us-east-1.amazonaws.com", .region = "us-east-1" },
	.variables = variables,
	.endpoints = endpoints,
	.body_version = "bedrock-2023-05-31",
	.model_letters = ALPHANUMERIC ".-_:",
	.takes_arns = true,
	.data_key = "json",
	.second_host = { .prefix = MANTLE, .host = "bedrock-mantle.$region.api.aws" },
	.sigv4_service = sigv4_service,
	.forbidden_status = 402, /* its clients retry a 403, whatever they are told */
	.account_headers = (const char *const[]){ "x-amz-*", "x-amzn-bedrock-project*", NULL },
	/* These are there whatever form the model's own reply has. */
	.usage = { .member = "amazon-bedrock-invocationMetrics",
		   .counts = { .input = "inputTokenCount",
			       .cache_written = "cacheWriteInputTokenCount",
			       .cache_read = "cacheReadInputTokenCount",
			       .output = "outputTokenCount" },
		   .headers = { .input = "x-amzn-bedrock-input-token-count",
				.cache_written = "x-amzn-bedrock-cache-write-input-token-count",
				.cache_read = "x-amzn-bedrock-cache-read-input-token-count",
				.output = "x-amzn-bedrock-output-token-count" } },
	.startup_probe = "/inference-profiles", /* Claude Code's */
};
