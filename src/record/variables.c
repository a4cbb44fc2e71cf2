#include "record/variables.h"

#include <ctype.h>

#include "record/redact.h"
#include <string.h>

enum {
	SHORTEST_SOUGHT = 6
};

/* The file may exist only in the image. A key in base64 can start with a slash too. */
static bool looks_like_path(struct arena *arena, const char *value)
{
	return value[0] == '/' && value[1] != '/' &&
	       access(arena_strndup(arena, value, 1 + strcspn(value + 1, "/")), F_OK) == 0;
}

static void add(struct arena *arena, string_list *secrets, const char *name, const char *value)
{
	while (isspace((uint8_t)*value))
		value++;
	size_t len = strlen(value);
	while (len && isspace((uint8_t)value[len - 1]))
		len--;
	if (len >= SHORTEST_SOUGHT && !looks_like_path(arena, value))
		list_printf(arena, secrets, "%s=%.*s", name, (int)len, value);
}

string_list policy_secrets(struct arena *arena, const struct policy *policy)
{
	string_list secrets = { 0 };
	vec_each(variable, &policy->env) {
		const char *name = variable->name,
			   *value = variable->value ? variable->value : getenv(name);
		if (!value)
			continue;
		/* A tool may store a token, or the password of a URL, apart from the rest. */
		string_list parts = secrets_in(arena, value);
		if (parts.len || is_secret_name(name, strlen(name)))
			add(arena, &secrets, name, value);
		vec_each(part, &parts)
			add(arena, &secrets, name, *part);
	}
	return secrets;
}
