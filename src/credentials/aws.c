/* Credentials for Bedrock, found as botocore finds them. */
#include "base/path.h"
#include "base/text.h"
#include "credentials/credentials.h"

#define SPACE " \t\r"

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
	array_each(key, keys)
		if (profile_value(arena, profile, *key))
			return true;
	return variable("AWS_WEB_IDENTITY_TOKEN_FILE");
}

static json_t *aws_keys(struct search *search, const struct aws_profile *profile)
{
	struct arena *arena = search->arena;
	bool is_in_variables = variable("AWS_ACCESS_KEY_ID") || variable("AWS_SECRET_ACCESS_KEY");
	const char *id = is_in_variables ? variable("AWS_ACCESS_KEY_ID")
					 : profile_value(arena, profile, "aws_access_key_id");
	const char *secret = is_in_variables
				     ? variable("AWS_SECRET_ACCESS_KEY")
				     : profile_value(arena, profile, "aws_secret_access_key");
	const char *token = is_in_variables
				    ? first_variable((const char *[]){ "AWS_SESSION_TOKEN",
								       "AWS_SECURITY_TOKEN", NULL })
				    : profile_value(arena, profile, "aws_session_token");
	token = token || is_in_variables ? token
					 : profile_value(arena, profile, "aws_security_token");
	if (!id || !secret || (!is_in_variables && prefers_role(arena, profile)))
		return no_credential(
			search,
			"there is no credential; set AWS_BEARER_TOKEN_BEDROCK, or "
			"AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the profile %s "
			"static keys and no role (`aws configure export-credentials` gives "
			"those of a role or SSO)",
			profile->name);
	if (!text_only(id, ALPHANUMERIC "_-"))
		return no_credential(search, "the AWS access key's id is malformed");
	if (!(secret = sound_secret(search, secret, "the AWS secret key")) ||
	    (token && !(token = sound_secret(search, token, "the AWS session token"))))
		return NULL;
	return json_pack("{ssssssss*sbs[ss*]}", "kind", "sigv4", "key_id", id, "secret", secret,
			 "token", token, "renews", !is_in_variables, "secrets", secret, token);
}

static json_t *bedrock_host(const char *region, bool is_fips)
{
	static const char *const partitions[][2] = {
		{ "cn-", "amazonaws.com.cn" },    { "eusc-", "amazonaws.eu" },
		{ "us-iso-", "c2s.ic.gov" },      { "us-isob-", "sc2s.sgov.gov" },
		{ "eu-isoe-", "cloud.adc-e.uk" }, { "us-isof-", "csp.hci.ic.gov" }
	};
	const char *domain = "amazonaws.com";
	array_each(partition, partitions)
		domain = text_starts(region, (*partition)[0]) ? (*partition)[1] : domain;
	return json_sprintf("bedrock-runtime%s.%s.%s", is_fips ? "-fips" : "", region, domain);
}

json_t *credential_for_bedrock(struct search *search)
{
	bool has_failed = false;
	const char *name =
		first_variable((const char *[]){ "AWS_PROFILE", "AWS_DEFAULT_PROFILE", NULL });
	struct aws_profile profile = { name ? name : "default",
				       read_if_there(search, "AWS_SHARED_CREDENTIALS_FILE",
						     ".aws/credentials", &has_failed),
				       read_if_there(search, "AWS_CONFIG_FILE", ".aws/config",
						     &has_failed) };
	const char *region =
		first_variable((const char *[]){ "AWS_REGION", "AWS_DEFAULT_REGION", NULL });
	if (has_failed &&
	    (!region || (!variable("AWS_BEARER_TOKEN_BEDROCK") && !variable("AWS_ACCESS_KEY_ID"))))
		return NULL;
	region = region ? region : profile_value(search->arena, &profile, "region");
	region = region ? region : "us-east-1";
	if (!matches_wholly(region, "^([a-z]{2}|eusc)(-[a-z]{1,16}){1,2}-[0-9]{1,2}$"))
		return no_credential(search, "'%.100s' is not an AWS region, like us-east-1",
				     region);
	json_t *credential = variable("AWS_BEARER_TOKEN_BEDROCK")
				     ? header_credential(search, "Authorization", "Bearer ",
							 "AWS_BEARER_TOKEN_BEDROCK")
				     : aws_keys(search, &profile);
	if (!credential)
		return NULL;
	json_put(credential, "region", json_text(region));
	const char *fips = variable("AWS_USE_FIPS_ENDPOINT");
	fips = fips ? fips : profile_value(search->arena, &profile, "use_fips_endpoint");
	json_put(credential, "host", bedrock_host(region, fips && strcasecmp(fips, "true") == 0));
	return credential;
}
