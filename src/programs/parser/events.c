/* The lines of JSON that an agent prints. */
#include <string.h>

#include "base/json.h"
#include "programs/parser/parser.h"

/* Whether this is the escape of a surrogate whose second hex digit is among `digits`. */
static bool is_surrogate(const char *at, const char *digits)
{
	return at[0] == '\\' && at[1] == 'u' && (at[2] == 'd' || at[2] == 'D') && at[3] &&
	       strchr(digits, at[3]) && at[4] && at[5];
}

/* Each half that stands alone becomes U+FFFD. */
static void mend_surrogates(struct buf *json)
{
	static const char high[] = "89abAB", low[] = "cdefCDEF";
	for (char *at = json->data; at && (at = strchr(at, '\\')) && at[1]; at += 2) {
		if (is_surrogate(at, high) && is_surrogate(at + 6, low))
			at += 6;
		else if (is_surrogate(at, high) || is_surrogate(at, low))
			memcpy(at + 2, (char[]){ 'f', 'f', 'f', 'd' }, 4);
	}
}

/* A client may escape half a surrogate pair, which must not hide a tool call. */
static json_t *parse_event(struct slice line)
{
	auto_buf struct buf mended = { 0 };
	json_t *event = json_parse(line);
	if (event)
		return event;
	buf_add(&mended, line.ptr, line.len);
	mend_surrogates(&mended);
	event = json_parse(slice_of(&mended));
	/* Nor must an integer that has more than 64 bits. */
	return event ? event
		     : json_loadb(buf_text(&mended), mended.len,
				  JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL,
				  NULL);
}

static void add_value(struct buf *out, json_t *value)
{
	double real = json_real_value(value);
	buf_add_byte(out, (int)json_typeof(value));
	if (json_is_integer(value))
		buf_add_u64(out, (uint64_t)json_integer_value(value));
	else if (json_is_real(value))
		buf_add(out, &real, sizeof real);
	else if (!json_is_boolean(value) && !json_is_null(value))
		buf_add_u32(out, (uint32_t)(json_string_length(value) + json_array_size(value) +
					    json_object_size(value)));
	buf_add(out, json_string_value(value), json_string_length(value));
	json_each(item, value)
		add_value(out, item);
	json_each_member(key, item, value) {
		buf_add_string(out, key);
		add_value(out, item);
	}
}

bool answer_events(struct slice question, struct buf *out)
{
	for (struct slice line; slice_take_until(&question, '\n', &line);) {
		json_auto_t *event = parse_event(line);
		add_value(out, json_is_object(event) ? event : json_null());
	}
	return question.len == 0;
}
