#include "credentials/credentials.h"

#include <regex.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "wire/broker.h"

const char *variable(const char *name)
{
	const char *value = getenv(name);
	return value && *value ? value : NULL;
}

const char *first_variable(const char *const *names)
{
	while (*names && !variable(*names))
		names++;
	return *names ? variable(*names) : NULL;
}

const char *settings_place(struct arena *arena, const char *name, const char *below_home)
{
	const char *home = path_from_env("HOME"), *here = path_current(arena);
	if (variable(name))
		return path_clean(arena, here ? here : "/", variable(name));
	return home ? path_join(arena, home, below_home) : NULL;
}

const char *read_credential_file(struct search *search, const char *path)
{
	auto_buf struct buf text = { 0 };
	const char *real = path_real(search->arena, path);
	if (!real || read_file(AT_FDCWD, real, MIB, &text) < 0) {
		error_format(search->err, errno,
			     "cannot read %s, which must be a file of at most 1 MiB", path);
		return NULL;
	}
	list_add_once(search->arena, &search->files, real);
	if (strlen(buf_text(&text)) != text.len)
		return no_credential(search, "%s is not text in UTF-8", path);
	return arena_strdup(search->arena,
			    buf_text(&text) +
				    (text_starts(buf_text(&text), "\xef\xbb\xbf") ? 3 : 0));
}

json_t *read_credential_json(struct search *search, const char *path)
{
	const char *text = read_credential_file(search, path);
	json_auto_t *object = text ? json_parse(slice_of_text(text)) : NULL;
	if (text && !json_is_object(object))
		return no_credential(search, "%s is not a JSON object", path);
	return json_incref(object);
}

const char *sound_secret(struct search *search, const char *text, const char *origin)
{
	if (!text)
		return NULL;
	text += strspn(text, SPACE_AROUND_SECRET);
	size_t len = strlen(text);
	while (len && strchr(SPACE_AROUND_SECRET, text[len - 1]))
		len--;
	text = arena_strndup(search->arena, text, len);
	if (text_equal(text, PLACEHOLDER))
		return no_credential(search, "%s holds cordon's own placeholder", origin);
	return is_sound_secret(text)
		       ? text
		       : no_credential(search,
				       "%s is malformed: a secret is one line of %d to %d "
				       "printable ASCII characters",
				       origin, SHORTEST_SECRET, LONGEST_SECRET);
}

static json_t *credential_in_header(const char *header, const char *prefix, const char *secret)
{
	return !secret ? NULL
		       : json_pack("{sssssos[s]}", "kind", "header", "header", header, "value",
				   json_sprintf("%s%s", prefix, secret), "secrets", secret);
}

json_t *header_credential(struct search *search, const char *header, const char *prefix,
			  const char *variable_name)
{
	const char *secret = sound_secret(search, variable(variable_name), variable_name);
	if (secret && strchr(secret, ' '))
		return no_credential(search, "%s is malformed: it has a space in it",
				     variable_name);
	return credential_in_header(header, prefix, secret);
}

bool add_more_header(struct search *search, json_t *credential, const char *header,
		     const char *value)
{
	if (!credential || !value || !*value)
		return credential;
	if (!json_object_get(credential, "more_headers"))
		json_put(credential, "more_headers", json_object());
	json_put(json_object_get(credential, "more_headers"), header, json_text(value));
	return text_only(value, ALPHANUMERIC "-_.") ||
	       fail(search->err, "the value for %s is malformed", header) == 0;
}

bool matches_wholly(const char *text, const char *expression)
{
	regex_t compiled;
	if (regcomp(&compiled, expression, REG_EXTENDED | REG_NOSUB) != 0)
		abort();
	bool matches = regexec(&compiled, text, 0, NULL, 0) == 0;
	regfree(&compiled);
	return matches;
}

static json_t *credential_for_openai(struct search *search)
{
	if (!variable("OPENAI_API_KEY"))
		return no_credential(search, "there is no credential; set OPENAI_API_KEY");
	json_auto_t *credential =
		header_credential(search, "Authorization", "Bearer ", "OPENAI_API_KEY");
	if (!add_more_header(search, credential, "OpenAI-Organization",
			     variable("OPENAI_ORG_ID")) ||
	    !add_more_header(search, credential, "OpenAI-Project", variable("OPENAI_PROJECT_ID")))
		return NULL;
	json_put(credential, "host", json_text("api.openai.com"));
	return json_incref(credential);
}

static json_t *credential_for_service(struct search *search, const struct service *service)
{
	const __auto_type stated = &service->secret;
	if (!stated->header)
		return json_null();
	if (stated->from_env && !variable(stated->from_env))
		return no_credential(search, "there is no secret; set %s", stated->from_env);
	const char *secret =
		stated->from_env
			? sound_secret(search, variable(stated->from_env), stated->from_env)
			: sound_secret(search, read_credential_file(search, stated->from_file),
				       stated->from_file);
	if (!secret)
		return NULL;
	const char *sent =
		stated->basic_user
			? base64_of(search->arena,
				    slice_of_text(arena_printf(search->arena, "%s:%s",
							       stated->basic_user, secret)),
				    false)
			: secret;
	json_t *credential = credential_in_header(
		stated->header, stated->basic_user ? "Basic " : stated->prefix, sent);
	json_push(json_object_get(credential, "secrets"), json_text(secret));
	json_put(credential, "renews", json_boolean(stated->from_file));
	return credential;
}

json_t *credential_of_route(struct search *search, const struct policy *policy, size_t route)
{
	if (route != MODEL_ROUTE)
		return credential_for_service(search, &policy->services.at[route - 1]);
	switch (policy->model.provider) {
	case PROVIDER_ANTHROPIC:
		return credential_for_anthropic(search, policy);
	case PROVIDER_BEDROCK:
		return credential_for_bedrock(search);
	case PROVIDER_VERTEX:
		return credential_for_vertex(search);
	case PROVIDER_OPENAI:
		return credential_for_openai(search);
	default:
		return json_null();
	}
}
