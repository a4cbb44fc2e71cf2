/* Anthropic's own API. Its credentials are sought in the order in which its SDKs seek them. */
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "providers/provider.h"

#define HOST "api.anthropic.com"
#define OAUTH_BETA "oauth-2025-04-20"

/* The file's value, or else the variable's, or NULL. */
static const char *setting(struct search *search, const json_t *object, const char *key,
			   const char *name)
{
	const char *value = text_in(search, object, key);
	return value ? value : variable(name);
}

/* Takes over grant, which may be NULL. */
static void use_oauth(struct search *search, struct credential *credential,
		      enum credential_kind kind, json_t *grant)
{
	/* Shared tokens are sealed with this text, so its form must not change. */
	auto_free char *text = json_dumps(grant, JSON_COMPACT | JSON_SORT_KEYS);
	json_decref(grant);
	credential->about.kind = kind;
	credential->about.renews = true;
	credential->beta = OAUTH_BETA;
	credential->oauth.grant = text ? arena_strdup(search->arena, text) : NULL;
	credential->oauth.path = "/v1/oauth/token";
	vec_push(search->arena, &credential->oauth.headers,
		 kind == CREDENTIAL_FEDERATION ? "anthropic-beta: " OAUTH_BETA
						 ",oidc-federation-2026-04-01"
					       : "anthropic-beta: " OAUTH_BETA);
}

/* config is a profile's, or NULL. */
static int federation(struct search *search, struct credential *credential, const json_t *config)
{
	const json_t *way = json_object_get(config, "authentication");
	const char *rule =
		setting(search, way, "federation_rule_id", "ANTHROPIC_FEDERATION_RULE_ID");
	const char *organisation =
		setting(search, config, "organization_id", "ANTHROPIC_ORGANIZATION_ID");
	const char *file = setting(search, json_object_get(way, "identity_token"), "path",
				   "ANTHROPIC_IDENTITY_TOKEN_FILE");
	const char *token = variable("ANTHROPIC_IDENTITY_TOKEN");
	if (!rule || !organisation || (!file && !token))
		return fail(
			search->err,
			"federation needs ANTHROPIC_FEDERATION_RULE_ID, ANTHROPIC_ORGANIZATION_ID "
			"and ANTHROPIC_IDENTITY_TOKEN_FILE");
	const char *assertion =
		take_secret(search, credential, file ? read_credential_file(search, file) : token,
			    file ? file : "ANTHROPIC_IDENTITY_TOKEN");
	if (!assertion)
		return -1;
	search->replaced_file = file ? path_real(search->arena, file) : NULL;
	json_t *grant = json_pack(
		"{ssssssssss*ss*}", "grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer",
		"assertion", assertion, "federation_rule_id", rule, "organization_id", organisation,
		"service_account_id",
		setting(search, way, "service_account_id", "ANTHROPIC_SERVICE_ACCOUNT_ID"),
		"workspace_id", setting(search, config, "workspace_id", "ANTHROPIC_WORKSPACE_ID"));
	if (!grant)
		return fail(search->err, "a setting for federation is not UTF-8");
	use_oauth(search, credential, CREDENTIAL_FEDERATION, grant);
	credential->about.is_from_variable = !file;
	return 0;
}

static int check_mode(struct search *search, const char *path, mode_t forbidden)
{
	struct stat st;
	if (stat(path, &st) == 0 && st.st_mode & forbidden)
		return fail(search->err, "other users can %s %s; run `chmod 600` on it",
			    forbidden & S_IROTH ? "reach" : "write", path);
	return 0;
}

/* In seconds, and 0 if none is stated. A time out of range is long past, or far off. */
static unsigned expiry_in(const json_t *stored)
{
	double seconds = json_number_value(json_object_get(stored, "expires_at"));
	return seconds < 0 ? 1 : seconds > UINT32_MAX ? UINT32_MAX : (unsigned)seconds;
}

static int user_tokens(struct search *search, struct credential *credential, const json_t *config,
		       const char *usual_path)
{
	const json_t *way = json_object_get(config, "authentication");
	const char *stated = text_in(search, way, "credentials_path");
	const char *path = stated ? stated : usual_path;
	json_auto_t *stored =
		check_mode(search, path, 077) < 0 ? NULL : read_credential_json(search, path);
	const char *refresh = text_in(search, stored, "refresh_token");
	const char *client = text_in(search, way, "client_id");
	json_t *grant = NULL;
	if (!stored || !(credential->oauth.access_token = take_secret(
				 search, credential, json_get_text(stored, "access_token"), path)))
		return -1;
	search->replaced_file = path_real(search->arena, path);
	credential->oauth.file = search->replaced_file;
	credential->oauth.expires_at = expiry_in(stored);
	if (refresh && is_valid_secret(refresh) && client) {
		vec_push(search->arena, &credential->secrets, refresh);
		grant = json_pack("{ssssss}", "grant_type", "refresh_token", "refresh_token",
				  refresh, "client_id", client);
	}
	use_oauth(search, credential, CREDENTIAL_PROFILE, grant);
	return add_more_header(search, credential, "anthropic-workspace-id",
			       setting(search, config, "workspace_id", "ANTHROPIC_WORKSPACE_ID"));
}

static int profile(struct search *search, struct credential *credential, const char *folder,
		   const char *name)
{
	struct arena *arena = search->arena;
	const char *path = arena_printf(arena, "%s/configs/%s.json", folder, name);
	if (!is_plain_name(name))
		return fail(search->err, "a profile's name is " PLAIN_NAME_RULE);
	json_auto_t *config =
		check_mode(search, path, 022) < 0 ? NULL : read_credential_json(search, path);
	const char *type = json_get_text(json_object_get(config, "authentication"), "type");
	const char *base = json_get_text(config, "base_url");
	if (!config)
		return -1;
	if (*base && !search->has_endpoint && !text_equal(base, "https://" HOST) &&
	    !text_equal(base, "https://" HOST "/"))
		return fail(search->err,
			    "%s is for another host, and only the policy can choose that; set "
			    "model.endpoint",
			    path);
	if (text_equal(type, "oidc_federation"))
		return federation(search, credential, config);
	if (!text_equal(type, "user_oauth"))
		return fail(search->err, "%s has no authentication of a known type", path);
	return user_tokens(search, credential, config,
			   arena_printf(arena, "%s/credentials/%s.json", folder, name));
}

static int fixed_key(struct search *search, struct credential *credential, const char *header,
		     const char *prefix, const char *name)
{
	if (header_from_variable(search, credential, header, prefix, name) < 0)
		return -1;
	return add_more_header(search, credential, "anthropic-workspace-id",
			       variable("ANTHROPIC_WORKSPACE_ID"));
}

static int find(struct search *search, struct credential *credential)
{
	struct arena *arena = search->arena;
	const char *settings = settings_place(arena, "XDG_CONFIG_HOME", ".config");
	const char *folder =
		variable("ANTHROPIC_CONFIG_DIR")
			? settings_place(arena, "ANTHROPIC_CONFIG_DIR", "")
			: path_join(arena, settings ? settings : "/nonexistent", "anthropic");
	auto_buf struct buf active = { 0 };
	credential->about.host = HOST;
	if (variable("ANTHROPIC_API_KEY"))
		return fixed_key(search, credential, "x-api-key", "", "ANTHROPIC_API_KEY");
	if (variable("ANTHROPIC_AUTH_TOKEN"))
		return fixed_key(search, credential, "Authorization", "Bearer ",
				 "ANTHROPIC_AUTH_TOKEN");
	if (variable("CLAUDE_CODE_OAUTH_TOKEN")) {
		credential->beta = OAUTH_BETA;
		return fixed_key(search, credential, "Authorization", "Bearer ",
				 "CLAUDE_CODE_OAUTH_TOKEN");
	}
	if (variable("ANTHROPIC_PROFILE"))
		return profile(search, credential, folder, variable("ANTHROPIC_PROFILE"));
	if (variable("ANTHROPIC_FEDERATION_RULE_ID"))
		return federation(search, credential, NULL);
	read_file(AT_FDCWD, path_join(arena, folder, "active_config"), KIB, &active);
	const char *name =
		arena_strndup(arena, buf_text(&active), strcspn(buf_text(&active), " \r\n"));
	if (*name || access(path_join(arena, folder, "configs/default.json"), F_OK) == 0)
		return profile(search, credential, folder, *name ? name : "default");
	return fail(search->err,
		    "there is no credential; set ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN or "
		    "ANTHROPIC_PROFILE, or the variables for federation");
}

static const struct placeholder variables[] = { { "ANTHROPIC_BASE_URL", "$url" },
						{ "ANTHROPIC_API_KEY", PLACEHOLDER },
						{ 0 } };

static const struct endpoint endpoints[] = {
	{ "/v1/messages", NULL, ENDPOINT_TURN, API_ANTHROPIC },
	{ "/v1/messages/count_tokens", NULL, ENDPOINT_COUNTING, API_ANTHROPIC },
	{ "/v1/models", NULL, ENDPOINT_LISTING, API_ANTHROPIC },
	{ "/v1/models/", "", ENDPOINT_LISTING, API_ANTHROPIC },
	{ 0 }
};

const struct provider anthropic_provider = {
	.name = "anthropic",
	.find = find,
	.example = { .host = HOST },
	.variables = variables,
	.endpoints = endpoints,
	.model_letters = ALPHANUMERIC ".-_:",
	.account_headers =
		(const char *const[]){ "anthropic-workspace*", "anthropic-organization*", NULL },
};
