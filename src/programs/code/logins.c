#include "programs/code/logins.h"

#include "base/text.h"
#include "credentials/reader.h"

/* Any value but these turns on a switch such as CLAUDE_CODE_USE_BEDROCK. */
static bool is_set(const char *name)
{
	return variable(name) && !text_equal(variable(name), "0") &&
	       strcasecmp(variable(name), "false") != 0;
}

static json_t *list_stored(struct search *search, void *client)
{
	json_t *answers = json_array();
	for (const struct login *login = ((const struct agent_client *)client)->logins;
	     login->key.variable; login++)
		json_push(answers,
			  json_boolean(login->key.file && read_stored_key(search, &login->key)));
	return answers;
}

static int fail_without_login(struct arena *arena, const struct agent_client *client,
			      struct error *err)
{
	string_list names = { 0 };
	for (const struct login *login = client->logins; login->key.variable; login++)
		if (text_ends(login->key.variable, "_KEY") ||
		    text_ends(login->key.variable, "_TOKEN"))
			vec_push(arena, &names, login->key.variable);
	error_format(err, 0, "there is no credential for %s that could stay outside; set one of %s",
		     client->title, text_list(arena, &names, ""));
	return client->login_advice ? fail_adding(err, "%s", client->login_advice) : -1;
}

int logins_find(struct arena *arena, const struct agent_client *client, const char *provider,
		login_list *found, struct error *err)
{
	json_auto_t *stored = in_credential_reader(list_stored, (void *)client, err);
	if (!stored)
		return -1;
	for (int is_stored = 0; is_stored <= 1; is_stored++)
		for (const struct login *login = client->logins; login->key.variable; login++) {
			size_t index = (size_t)(login - client->logins);
			if ((is_stored ? json_is_true(json_array_get(stored, index))
				       : is_set(login->key.variable)) &&
			    (!provider || text_equal(provider, provider_names[login->provider])) &&
			    (client->takes_several || !found->len) &&
			    !vec_any(other, found, other->login->provider == login->provider))
				vec_push(arena, found, (struct found_login){ login, is_stored });
		}
	return found->len || provider ? 0 : fail_without_login(arena, client, err);
}

const char *login_endpoint(struct arena *arena, const struct login *login)
{
	static const char *const versions[] = { "/v1", "/v1beta" };
	char *url = NULL,
	     *names = login->url_variables ? arena_strdup(arena, login->url_variables) : NULL;
	for (const char *name; !url && (name = strsep(&names, " "));)
		url = variable(name) ? arena_strdup(arena, variable(name)) : NULL;
	if (!url)
		return login->endpoint;
	if (text_ends(url, "/"))
		url[strlen(url) - 1] = '\0';
	if (login->provider == PROVIDER_openai || login->provider == PROVIDER_compatible)
		return text_equal(url, "https://api.openai.com/v1") ? NULL : url;
	array_each(version, versions)
		if (text_ends(url, *version))
			url[strlen(url) - strlen(*version)] = '\0';
	return url;
}

json_t *login_to_model(struct arena *arena, const struct login *login)
{
	const char *endpoint = login_endpoint(arena, login);
	int provider = endpoint && login->provider == PROVIDER_openai ? PROVIDER_compatible
								      : login->provider;
	json_t *model = json_pack("{ss}", "provider", provider_names[provider]);
	if (endpoint)
		json_put(model, "endpoint", json_text(endpoint));
	if (provider == PROVIDER_compatible)
		json_put(model, "secret", json_pack("{ss}", "from_env", login->key.variable));
	return model;
}
