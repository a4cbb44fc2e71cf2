/*
 * A value is its json_type in a byte, and then eight bytes for a number, or a count and that many
 * bytes, items, or keys with their items.
 */
#include "agent/events.h"

#include <string.h>

struct decoder {
	struct slice in;
	size_t budget; /* how many more values the lines could have held */
};

static json_t *take_value(struct decoder *decoder, int depth);

static json_t *take_items(struct decoder *decoder, int depth, bool has_keys)
{
	json_auto_t *items = must_have(has_keys ? json_object() : json_array());
	const char *key;
	uint32_t count;
	if (!slice_take_u32(&decoder->in, &count))
		return NULL;
	/* Jansson refuses a NULL item, and a key that is not UTF-8. */
	for (; count > 0; count--)
		if (has_keys ? !slice_take_string(&decoder->in, &key) ||
				       json_object_set_new(items, key, take_value(decoder, depth)) <
					       0
			     : json_array_append_new(items, take_value(decoder, depth)) < 0)
			return NULL;
	return json_incref(items);
}

static json_t *take_value(struct decoder *decoder, int depth)
{
	struct slice *in = &decoder->in, bytes;
	uint8_t type;
	uint32_t len;
	uint64_t integer;
	double real;
	if (!decoder->budget || depth >= JSON_PARSER_MAX_DEPTH || !slice_take_u8(in, &type))
		return NULL;
	decoder->budget--;
	switch (type) {
	case JSON_OBJECT:
	case JSON_ARRAY:
		return take_items(decoder, depth + 1, type == JSON_OBJECT);
	case JSON_STRING:
		return slice_take_u32(in, &len) && slice_take(in, len, &bytes)
			       ? json_stringn((const char *)bytes.ptr, len)
			       : NULL;
	case JSON_INTEGER:
		return slice_take_u64(in, &integer) ? json_integer((json_int_t)integer) : NULL;
	case JSON_REAL:
		if (!slice_take(in, sizeof real, &bytes))
			return NULL;
		memcpy(&real, bytes.ptr, sizeof real);
		return json_real(real);
	case JSON_TRUE:
	case JSON_FALSE:
		return json_boolean(type == JSON_TRUE);
	default:
		return type == JSON_NULL ? json_null() : NULL;
	}
}

json_t *events_decode(struct slice lines, struct slice answer)
{
	struct decoder decoder = { .in = answer, .budget = lines.len };
	json_auto_t *events = must_have(json_array());
	for (struct slice line; slice_take_until(&lines, '\n', &line);)
		if (json_array_append_new(events, take_value(&decoder, 0)) < 0)
			return NULL;
	return decoder.in.len ? NULL : json_incref(events);
}
