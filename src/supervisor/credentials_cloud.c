/* Credentials for Bedrock and Vertex. A region or project becomes part of a host's name or a path.
 */
#include "base/path.h"
#include "base/text.h"
#include "supervisor/credentials.h"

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

static json_t *aws_keys(struct search *search, const struct aws_profile *profile)
{
	struct arena *arena = search->arena;
	bool is_in_variables = variable("AWS_ACCESS_KEY_ID") || variable("AWS_SECRET_ACCESS_KEY");
	const char *id = is_in_variables ? variable("AWS_ACCESS_KEY_ID")
					 : profile_value(arena, profile, "aws_access_key_id");
	const char *secret = is_in_variables
				     ? variable("AWS_SECRET_ACCESS_KEY")
				     : profile_value(arena, profile, "aws_secret_access_key");
	const char *token = is_in_variables ? variable("AWS_SESSION_TOKEN")
					    : profile_value(arena, profile, "aws_session_token");
	if (!id || !secret || (!is_in_variables && profile_value(arena, profile, "role_arn")))
		return no_credential(
			search,
			"there is no credential; set AWS_BEARER_TOKEN_BEDROCK, or "
			"AWS_ACCESS_KEY_ID and "
			"AWS_SECRET_ACCESS_KEY, or give the profile %s static keys "
			"(`aws configure export-credentials` gives those of a role or SSO)",
			profile->name);
	if (!text_only(id, ALPHANUMERIC "_-"))
		return no_credential(search, "the AWS access key's id is malformed");
	if (!(secret = sound_secret(search, secret, "the AWS secret key")) ||
	    (token && !(token = sound_secret(search, token, "the AWS session token"))))
		return NULL;
	return json_pack("{ssssssss*sbs[ss*]}", "kind", "sigv4", "key_id", id, "secret", secret,
			 "token", token, "renews", !is_in_variables, "secrets", secret, token);
}

static json_t *bedrock_host(const char *region)
{
	static const char *const partitions[][2] = {
		{ "cn-", "amazonaws.com.cn" },    { "eusc-", "amazonaws.eu" },
		{ "us-iso-", "c2s.ic.gov" },      { "us-isob-", "sc2s.sgov.gov" },
		{ "eu-isoe-", "cloud.adc-e.uk" }, { "us-isof-", "csp.hci.ic.gov" }
	};
	const char *domain = "amazonaws.com";
	array_each(partition, partitions)
		domain = text_starts(region, (*partition)[0]) ? (*partition)[1] : domain;
	return json_sprintf("bedrock-runtime.%s.%s", region, domain);
}

json_t *credential_for_bedrock(struct search *search)
{
	bool has_failed = false;
	struct aws_profile profile = {
		variable("AWS_PROFILE") ? variable("AWS_PROFILE") : "default",
		read_if_there(search, "AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials",
			      &has_failed),
		read_if_there(search, "AWS_CONFIG_FILE", ".aws/config", &has_failed)
	};
	const char *region =
		variable("AWS_REGION") ? variable("AWS_REGION") : variable("AWS_DEFAULT_REGION");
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
	json_put(credential, "host", bedrock_host(region));
	return credential;
}

static json_t *vertex_host(const char *region)
{
	if (text_equal(region, "global"))
		return json_text("aiplatform.googleapis.com");
	return strchr(region, '-') ? json_sprintf("%s-aiplatform.googleapis.com", region)
				   : json_sprintf("aiplatform.%s.rep.googleapis.com", region);
}

json_t *credential_for_vertex(struct search *search)
{
	const char *folder = settings_place(search->arena, "CLOUDSDK_CONFIG", ".config/gcloud");
	const char *path = variable("GOOGLE_APPLICATION_CREDENTIALS"),
		   *region = variable("CLOUD_ML_REGION");
	if (!path && (!folder || access(path = path_join(search->arena, folder,
							 "application_default_credentials.json"),
					F_OK) < 0))
		return no_credential(search,
				     "there is no credential; set GOOGLE_APPLICATION_CREDENTIALS "
				     "to a service account's key");
	json_auto_t *key = read_credential_json(search, path);
	const char *project = variable("ANTHROPIC_VERTEX_PROJECT_ID")
				      ? variable("ANTHROPIC_VERTEX_PROJECT_ID")
				      : json_get_text(key, "project_id");
	if (!key)
		return NULL;
	if (!text_equal(json_get_text(key, "type"), "service_account"))
		return no_credential(search,
				     "%s is not a service account's key; a user's own credentials "
				     "can do far more than "
				     "call a model, and are refused",
				     path);
	if (!*json_get_text(key, "client_email") || !*json_get_text(key, "private_key"))
		return no_credential(search,
				     "%s is malformed: it lacks client_email or private_key", path);
	if (!region ||
	    !matches_wholly(region, "^(global|us|eu|[a-z]{1,20}-[a-z]{1,20}[0-9]{1,2})$"))
		return no_credential(search,
				     "CLOUD_ML_REGION must be a region, like us-east5 or global");
	if (!matches_wholly(project, "^([a-z][a-z0-9-]{4,28}[a-z0-9]|[0-9]{1,20})$"))
		return no_credential(
			search,
			"ANTHROPIC_VERTEX_PROJECT_ID must be a project's id, like my-project");
	return json_pack(
		"{sssbsOsOsO*sssssosos[O]}", "kind", "google", "renews", true, "email",
		json_object_get(key, "client_email"), "key", json_object_get(key, "private_key"),
		"key_id", json_object_get(key, "private_key_id"), "project", project, "region",
		region, "place", json_sprintf("projects/%s/locations/%s", project, region), "host",
		vertex_host(region), "secrets", json_object_get(key, "private_key"));
}
