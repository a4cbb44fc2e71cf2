/* The bodies of requests. */
#include <stdio.h>

#include "base/text.h"
#include "broker/parsers.h"

enum {
	OBJECT_ID_LEN = 40,
	MOST_REFS = 100,
	LONGEST_REF_LINE = 1024
};

/* Some servers take a key in any case. */
static const json_t *only_member(const json_t *parent, const char *name)
{
	const char *key;
	json_t *value;
	if (json_is_array(parent))
		return text_only(name, DIGITS) ? json_array_get(parent, strtoul(name, NULL, 10))
					       : NULL;
	json_object_foreach((json_t *)parent, key, value)
		if (strcasecmp(key, name) == 0 && !text_equal(key, name))
			return NULL;
	return json_object_get(parent, name);
}

json_t *body_amount(const json_t *body, const char *pointer)
{
	auto_free char *copy = must_have(strdup(pointer + 1));
	char number[32];
	for (char *rest = copy, *name; body && (name = strsep(&rest, "/"));) {
		for (char *tilde = name; (tilde = strchr(tilde, '~')) && tilde[1]; tilde++) {
			*tilde = tilde[1] == '1' ? '/' : '~';
			memmove(tilde + 1, tilde + 2, strlen(tilde + 2) + 1);
		}
		body = only_member(body, name);
	}
	if (json_is_string(body) && json_string_length(body) < sizeof number)
		return strlen(json_string_value(body)) == json_string_length(body)
			       ? json_deep_copy(body)
			       : NULL;
	if (!json_is_number(body))
		return NULL;
	/* Fifteen digits are all that a number is sure to have kept. */
	snprintf(number, sizeof number, "%.15g", json_number_value(body));
	return strtod(number, NULL) == json_number_value(body) ? json_string(number) : NULL;
}

json_t *body_pushed_refs(struct slice body)
{
	json_auto_t *refs = json_array();
	for (struct slice length, line; slice_take(&body, 4, &length);) {
		char digits[5] = "";
		memcpy(digits, length.ptr, length.len);
		size_t len = strtoul(digits, NULL, 16);
		if (strspn(digits, DIGITS "abcdef") != length.len)
			return NULL;
		if (len == 0)
			return json_incref(refs);
		if (len < 4 || !slice_take(&body, len - 4, &line))
			return NULL;
		auto_free char *text = must_have(strndup((const char *)line.ptr, line.len));
		if (text_ends(text, "\n"))
			text[strlen(text) - 1] = '\0';
		if (text_starts(text, "shallow "))
			continue;
		if (strspn(text, DIGITS "abcdef") < OBJECT_ID_LEN ||
		    strlen(text) > LONGEST_REF_LINE || json_array_size(refs) == MOST_REFS)
			return NULL;
		json_push(refs, json_text(text));
	}
	return NULL;
}
