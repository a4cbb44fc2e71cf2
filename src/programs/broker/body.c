/* The bodies of requests. */
#include <stdio.h>

#include "base/text.h"
#include "programs/broker/parsers.h"

enum {
	OBJECT_ID_LEN = 40,
	LONGEST_REF_LINE = 1024
};

bool is_word_of(const char *word, const char *words)
{
	size_t len = strlen(word);
	for (const char *end; *words; words = end + (*end == ' ')) {
		end = strchrnul(words, ' ');
		if ((size_t)(end - words) == len && strncasecmp(words, word, len) == 0)
			return true;
	}
	return false;
}

const struct value *only_member(const struct value *parent, const char *name)
{
	if (value_is(parent, VALUE_LIST))
		return text_only(name, DIGITS) ? value_item(parent, strtoul(name, NULL, 10)) : NULL;
	each_member(member, parent)
		if (strcasecmp(member->key, name) == 0 && !text_equal(member->key, name))
			return NULL;
	return value_member(parent, name);
}

json_t *body_amount(const struct value *body, const char *pointer)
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
	const char *text = value_whole_text(body);
	if (text)
		return strlen(text) < sizeof number ? json_string(text) : NULL;
	if (!value_is(body, VALUE_NUMBER))
		return NULL;
	/* Fifteen digits are all that a number is sure to have kept. */
	snprintf(number, sizeof number, "%.15g", value_number(body));
	return strtod(number, NULL) == value_number(body) ? json_string(number) : NULL;
}

void body_ask_for_usage(struct slice text, const struct value *body, struct buf *out)
{
	const struct value *given = value_member(body, "stream_options");
	json_auto_t *options =
		must_have(value_is(given, VALUE_OBJECT) ? value_to_json(given) : json_object());
	json_put(options, "include_usage", json_true());
	auto_free char *wanted = must_have(json_dumps(options, JSON_COMPACT));
	size_t start = (size_t)((given ? given->source : body->source + 1) - text.ptr);
	size_t end = start + (given ? given->source_len : 0);
	buf_add(out, text.ptr, start);
	buf_printf(out, given ? "%s" : "\"stream_options\":%s,", wanted);
	buf_add(out, text.ptr + end, text.len - end);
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
		    strlen(text) > LONGEST_REF_LINE || json_array_size(refs) == MOST_PUSHED_REFS)
			return NULL;
		json_push(refs, json_text(text));
	}
	return NULL;
}
