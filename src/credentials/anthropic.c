/* Anthropic's credentials, in the order in which its SDKs look for them. */
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "credentials/credentials.h"
#include "wire/broker.h"

#define HOST "api.anthropic.com"

/* The file's value, or else the variable's, or NULL. */
static const char *setting(const json_t *object, const char *key, const char *name)
{
	return *json_get_text(object, key) ? json_get_text(object, key) : variable(name);
}

/* config is a profile's, or NULL. */
static json_t *federation(struct search *search, const json_t *config)
{
	const json_t *way = json_object_get(config, "authentication");
	const char *rule = setting(way, "federation_rule_id", "ANTHROPIC_FEDERATION_RULE_ID");
	const char *organisation = setting(config, "organization_id", "ANTHROPIC_ORGANIZATION_ID");
	const char *file = setting(json_object_get(way, "identity_token"), "path",
				   "ANTHROPIC_IDENTITY_TOKEN_FILE");
	if (!rule || !organisation || (!file && !variable("ANTHROPIC_IDENTITY_TOKEN")))
		return no_credential(
			search,
			"federation needs ANTHROPIC_FEDERATION_RULE_ID, ANTHROPIC_ORGANIZATION_ID "
			"and ANTHROPIC_IDENTITY_TOKEN_FILE");
	const char *assertion =
		file ? sound_secret(search, read_credential_file(search, file), file)
		     : sound_secret(search, variable("ANTHROPIC_IDENTITY_TOKEN"),
				    "ANTHROPIC_IDENTITY_TOKEN");
	if (!assertion)
		return NULL;
	search->replaced_file = file ? path_real(search->arena, file) : NULL;
	json_t *credential = json_pack(
		"{sssbsbs[s]s{ssssssssss*ss*}}", "kind", "federation", "oauth", true, "renews",
		true, "secrets", assertion, "grant", "grant_type",
		"urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion", assertion,
		"federation_rule_id", rule, "organization_id", organisation, "service_account_id",
		setting(way, "service_account_id", "ANTHROPIC_SERVICE_ACCOUNT_ID"), "workspace_id",
		setting(config, "workspace_id", "ANTHROPIC_WORKSPACE_ID"));
	json_object_set_new(credential, "is_from_variable", json_boolean(!file));
	return credential ? credential
			  : no_credential(search, "a setting for federation is not UTF-8");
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
static json_int_t expiry_in(const json_t *stored)
{
	double seconds = json_number_value(json_object_get(stored, "expires_at"));
	return seconds < 0 ? 1 : seconds > UINT32_MAX ? UINT32_MAX : (json_int_t)seconds;
}

static json_t *user_tokens(struct search *search, const json_t *config, const char *usual_path)
{
	const json_t *way = json_object_get(config, "authentication");
	const char *stated = json_get_text(way, "credentials_path"),
		   *path = *stated ? stated : usual_path;
	json_auto_t *stored =
		check_mode(search, path, 077) < 0 ? NULL : read_credential_json(search, path);
	const char *token =
		stored ? sound_secret(search, json_get_text(stored, "access_token"), path) : NULL;
	const char *refresh = json_get_text(stored, "refresh_token");
	if (!token)
		return NULL;
	search->replaced_file = path_real(search->arena, path);
	json_auto_t *credential =
		json_pack("{sssbsbsssIsos[s]}", "kind", "profile", "oauth", true, "renews", true,
			  "access_token", token, "expires_at", expiry_in(stored), "file",
			  json_text(search->replaced_file), "secrets", token);
	if (is_sound_secret(refresh) && *json_get_text(way, "client_id")) {
		json_push(json_object_get(credential, "secrets"), json_text(refresh));
		json_put(credential, "grant",
			 json_pack("{ssssss}", "grant_type", "refresh_token", "refresh_token",
				   refresh, "client_id", json_get_text(way, "client_id")));
	}
	return add_more_header(search, credential, "anthropic-workspace-id",
			       setting(config, "workspace_id", "ANTHROPIC_WORKSPACE_ID"))
		       ? json_incref(credential)
		       : NULL;
}

static json_t *profile(struct search *search, const struct policy *policy, const char *folder,
		       const char *name)
{
	struct arena *arena = search->arena;
	const char *path = arena_printf(arena, "%s/configs/%s.json", folder, name);
	if (!is_plain_name(name))
		return no_credential(search, "a profile's name is " PLAIN_NAME_RULE);
	json_auto_t *config =
		check_mode(search, path, 022) < 0 ? NULL : read_credential_json(search, path);
	const char *type = json_get_text(json_object_get(config, "authentication"), "type");
	const char *base = json_get_text(config, "base_url");
	if (!config)
		return NULL;
	if (*base && !policy->model.endpoint.text && !text_equal(base, "https://" HOST) &&
	    !text_equal(base, "https://" HOST "/"))
		return no_credential(search,
				     "%s is for another host, and only the policy can choose that; "
				     "set model.endpoint",
				     path);
	if (text_equal(type, "oidc_federation"))
		return federation(search, config);
	return text_equal(type, "user_oauth")
		       ? user_tokens(search, config,
				     arena_printf(arena, "%s/credentials/%s.json", folder, name))
		       : no_credential(search, "%s has no authentication of a known type", path);
}

static json_t *find(struct search *search, const struct policy *policy)
{
	struct arena *arena = search->arena;
	const char *settings = settings_place(arena, "XDG_CONFIG_HOME", ".config");
	const char *folder =
		variable("ANTHROPIC_CONFIG_DIR")
			? settings_place(arena, "ANTHROPIC_CONFIG_DIR", "")
			: path_join(arena, settings ? settings : "/nonexistent", "anthropic");
	auto_buf struct buf active = { 0 };
	if (variable("ANTHROPIC_API_KEY"))
		return header_credential(search, "x-api-key", "", "ANTHROPIC_API_KEY");
	if (variable("ANTHROPIC_AUTH_TOKEN"))
		return header_credential(search, "Authorization", "Bearer ",
					 "ANTHROPIC_AUTH_TOKEN");
	if (variable("CLAUDE_CODE_OAUTH_TOKEN")) {
		json_t *credential = header_credential(search, "Authorization", "Bearer ",
						       "CLAUDE_CODE_OAUTH_TOKEN");
		json_object_set(credential, "oauth", json_true());
		return credential;
	}
	if (variable("ANTHROPIC_PROFILE"))
		return profile(search, policy, folder, variable("ANTHROPIC_PROFILE"));
	if (variable("ANTHROPIC_FEDERATION_RULE_ID"))
		return federation(search, NULL);
	read_file(AT_FDCWD, path_join(arena, folder, "active_config"), KIB, &active);
	const char *name =
		arena_strndup(arena, buf_text(&active), strcspn(buf_text(&active), " \r\n"));
	if (*name || access(path_join(arena, folder, "configs/default.json"), F_OK) == 0)
		return profile(search, policy, folder, *name ? name : "default");
	return no_credential(
		search, "there is no credential; set ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN or "
			"ANTHROPIC_PROFILE, or the variables for federation");
}

json_t *credential_for_anthropic(struct search *search, const struct policy *policy)
{
	json_auto_t *credential = find(search, policy);
	/* A profile has its own setting, and federation names the workspace in its exchange. */
	bool is_fixed = text_equal(json_get_text(credential, "kind"), "header");
	if (!add_more_header(search, credential, "anthropic-workspace-id",
			     is_fixed ? variable("ANTHROPIC_WORKSPACE_ID") : NULL))
		return NULL;
	json_put(credential, "host", json_text(HOST));
	return json_incref(credential);
}

int credential_save_tokens(const json_t *credential, const json_t *tokens, struct error *err)
{
	static const char *const keys[] = { "access_token", "refresh_token", "expires_at" };
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf text = { 0 };
	const char *path = json_get_text(credential, "file");
	auto_close int folder = open(path_parent(&arena, path), O_PATH | O_DIRECTORY | O_CLOEXEC);
	json_auto_t *stored = json_read_file(folder, path_name(path));
	array_each(key, keys)
		json_object_set(stored, *key, json_object_get(tokens, *key));
	if (json_is_object(stored))
		json_add_line(&text, stored);
	return !text.len || replace_file(folder, path_name(path), text.data, text.len) < 0
		       ? fail_errno(err,
				    "cannot write the profile's new token to %s, so you may have "
				    "to log in again",
				    path)
		       : 0;
}
