#include "providers/search.h"

#include <regex.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "wire/broker.h"

const char *variable(const char *name)
{
	const char *value = getenv(name);
	return value && *value ? value : NULL;
}

const char *first_variable_of(const char *const *names)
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

const char *text_in(struct search *search, const json_t *object, const char *key)
{
	const char *text = json_get_text(object, key);
	return *text ? arena_strdup(search->arena, text) : NULL;
}

const char *read_credential_file(struct search *search, const char *path)
{
	auto_buf struct buf text = { 0 };
	const char *real = path_real(search->arena, path);
	if (!real || read_file(AT_FDCWD, real, MIB, &text) < 0)
		return fail_null_errno(
			search->err, "cannot read %s, which must be a file of at most 1 MiB", path);
	list_add_once(search->arena, &search->files, real);
	if (strlen(buf_text(&text)) != text.len)
		return fail_null(search->err, "%s is not text in UTF-8", path);
	return arena_strdup(search->arena,
			    buf_text(&text) +
				    (text_starts(buf_text(&text), "\xef\xbb\xbf") ? 3 : 0));
}

json_t *read_credential_json(struct search *search, const char *path)
{
	const char *text = read_credential_file(search, path);
	json_auto_t *object = text ? json_parse(slice_of_text(text)) : NULL;
	if (text && !json_is_object(object))
		return fail_null(search->err, "%s is not a JSON object", path);
	return json_incref(object);
}

static const char *assigned_in(struct arena *arena, const char *text, const char *name)
{
	const char *value = NULL;
	for (char *rest = arena_strdup(arena, text), *line; (line = strsep(&rest, "\n"));) {
		line += strspn(line, " \t");
		line += text_starts(line, "export ") ? strlen("export ") : 0;
		if (!text_starts(line, name) || !line[strlen(name)] ||
		    !strchr(" =", line[strlen(name)]))
			continue;
		line += strlen(name) + strspn(line + strlen(name), " =\"'");
		value = arena_strndup(arena, line, strcspn(line, "\"' \t\r#"));
	}
	return value;
}

const char *read_stored_key(struct search *search, const struct stored_key *stored)
{
	const char *home = path_from_env("HOME");
	const char *text =
		home ? read_credential_file(search, path_join(search->arena, home, stored->file))
		     : NULL;
	json_auto_t *document = text && stored->member ? json_parse(slice_of_text(text)) : NULL;
	const json_t *value = document;
	for (char *rest = value ? arena_strdup(search->arena, stored->member) : NULL; rest;)
		value = json_object_get(value, strsep(&rest, "."));
	const char *key = text && !stored->member
				  ? assigned_in(search->arena, text, stored->variable)
				  : json_string_value(value);
	return key && *key ? arena_strdup(search->arena, key) : NULL;
}

const char *take_secret(struct search *search, struct credential *credential, const char *text,
			const char *origin)
{
	if (!text)
		return NULL;
	text += strspn(text, SPACE_AROUND_SECRET);
	size_t len = strlen(text);
	while (len && strchr(SPACE_AROUND_SECRET, text[len - 1]))
		len--;
	text = arena_strndup(search->arena, text, len);
	if (text_equal(text, PLACEHOLDER))
		return fail_null(search->err, "%s holds cordon's own placeholder", origin);
	if (!is_valid_secret(text))
		return fail_null(
			search->err,
			"%s is malformed: a secret is one line of %d to %d printable ASCII "
			"characters",
			origin, SHORTEST_SECRET, LONGEST_SECRET);
	vec_push(search->arena, &credential->secrets, text);
	return text;
}

int header_from_variable(struct search *search, struct credential *credential, const char *header,
			 const char *prefix, const char *name)
{
	const char *secret = take_secret(search, credential, variable(name), name);
	if (!secret)
		return -1;
	if (strchr(secret, ' '))
		return fail(search->err, "%s is malformed: it has a space in it", name);
	credential->about.kind = CREDENTIAL_HEADER;
	credential->header = header;
	credential->value = arena_printf(search->arena, "%s%s", prefix, secret);
	return 0;
}

int add_more_header(struct search *search, struct credential *credential, const char *header,
		    const char *value)
{
	if (!value)
		return 0;
	if (!text_only(value, ALPHANUMERIC "-_."))
		return fail(search->err, "the value for %s is malformed", header);
	list_printf(search->arena, &credential->more_headers, "%s: %s", header, value);
	return 0;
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
