/* The bodies of requests. */
#include <stdio.h>
#include <yajl/yajl_parse.h>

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

const json_t *only_member(const json_t *parent, const char *name)
{
	if (json_is_array(parent))
		return text_only(name, DIGITS) ? json_array_get(parent, strtoul(name, NULL, 10))
					       : NULL;
	json_each_member(key, value, parent)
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

/* Where the value of stream_options lies, from the end of its key. */
struct options_search {
	yajl_handle parser;
	size_t depth, start, end;
};

static int on_start(void *search)
{
	((struct options_search *)search)->depth++;
	return true;
}

/* Returns whether to go on. */
static int on_value(void *argument)
{
	struct options_search *search = argument;
	if (search->start && search->depth == 1)
		search->end = yajl_get_bytes_consumed(search->parser);
	return !search->end;
}

static int on_end(void *search)
{
	((struct options_search *)search)->depth--;
	return on_value(search);
}

static int on_key(void *argument, const uint8_t *key, size_t len)
{
	struct options_search *search = argument;
	if (search->depth == 1 && len == strlen("stream_options") &&
	    memcmp(key, "stream_options", len) == 0)
		search->start = yajl_get_bytes_consumed(search->parser);
	return true;
}

void body_ask_for_usage(struct slice text, const json_t *body, struct buf *out)
{
	static const yajl_callbacks callbacks = { .yajl_null = on_value,
						  .yajl_start_map = on_start,
						  .yajl_map_key = on_key,
						  .yajl_end_map = on_end };
	json_t *given = json_object_get(body, "stream_options");
	json_auto_t *options = must_have(json_is_object(given) ? json_copy(given) : json_object());
	struct options_search search = { 0 };
	json_put(options, "include_usage", json_true());
	auto_free char *wanted = must_have(json_dumps(options, JSON_COMPACT));
	if (given) {
		search.parser = must_have(yajl_alloc(&callbacks, NULL, &search));
		yajl_parse(search.parser, text.ptr, text.len);
		yajl_free(search.parser);
	} else {
		search.start = search.end =
			(size_t)((const uint8_t *)memchr(text.ptr, '{', text.len) - text.ptr) + 1;
	}
	buf_add(out, text.ptr, search.start);
	buf_printf(out, given ? ":%s" : "\"stream_options\":%s,", wanted);
	buf_add(out, text.ptr + search.end, text.len - search.end);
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
