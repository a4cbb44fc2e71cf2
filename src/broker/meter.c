/* Reads the tokens that a reply states, as it passes. */
#include "base/text.h"
#include "base/units.h"
#include "broker/parsers.h"

#define LARGEST_PIECE (32 * MIB)
enum {
	PRELUDE_LEN = 12,
	CHECKSUM_LEN = 4
};

/* Counts are running totals, so a later one replaces an earlier one. */
static bool take_count(const json_t *usage, const char *names, uint64_t *count)
{
	auto_free char *copy = must_have(strdup(names));
	for (char *rest = copy, *name; (name = strsep(&rest, " "));) {
		double stated = json_number_value(json_object_get(usage, name));
		if (json_is_number(json_object_get(usage, name)) && stated >= 0 && stated < 1e12) {
			*count = (uint64_t)stated > *count ? (uint64_t)stated : *count;
			return true;
		}
	}
	return false;
}

/* Work such as compaction is listed apart, and is in no other count. */
static void take_iterations(struct meter *meter, const json_t *iterations)
{
	size_t index;
	json_t *part;
	if (json_array_size(iterations))
		meter->more_input = meter->more_output = 0;
	json_array_foreach(iterations, index, part) {
		uint64_t counts[4] = { 0 };
		if (text_equal(json_get_text(part, "type"), "message"))
			continue;
		take_count(part, "input_tokens", &counts[0]);
		take_count(part, "cache_creation_input_tokens", &counts[1]);
		take_count(part, "cache_read_input_tokens", &counts[2]);
		take_count(part, "output_tokens", &counts[3]);
		meter->more_input += counts[0] + counts[1] + counts[2];
		meter->more_output += counts[3];
	}
}

static bool take_usage(struct meter *meter, const json_t *usage)
{
	meter->has_input |= take_count(
		usage, "input_tokens prompt_tokens inputTokens inputTokenCount", &meter->input);
	take_count(usage,
		   "cache_creation_input_tokens cacheWriteInputTokens cacheWriteInputTokenCount",
		   &meter->cache_written);
	take_count(usage, "cache_read_input_tokens cacheReadInputTokens cacheReadInputTokenCount",
		   &meter->cache_read);
	take_iterations(meter, json_object_get(usage, "iterations"));
	return take_count(usage, "output_tokens completion_tokens outputTokens outputTokenCount",
			  &meter->output);
}

/* Returns whether the event is nothing but a chat's usage. */
static bool read_event(struct meter *meter, struct slice text)
{
	if (!text.len || (!memmem(text.ptr, text.len, "\"usage\"", 7) &&
			  !memmem(text.ptr, text.len, "invocationMetrics", 17)))
		return false;
	json_auto_t *event = reply_parse(text);
	const json_t *choices = json_object_get(event, "choices");
	take_usage(meter, json_object_get(json_object_get(event, "message"), "usage"));
	bool is_stated = take_usage(meter, json_object_get(event, "usage"));
	meter->is_final |= is_stated;
	meter->is_final |=
		take_usage(meter, json_object_get(json_object_get(event, "response"), "usage"));
	meter->is_final |=
		take_usage(meter, json_object_get(event, "amazon-bedrock-invocationMetrics"));
	return is_stated && json_is_array(choices) && !json_array_size(choices);
}

static void keep(struct meter *meter, struct slice bytes, struct buf *out)
{
	meter->is_skipping |= meter->pending.len + bytes.len > LARGEST_PIECE;
	buf_add(&meter->pending, bytes.ptr, bytes.len);
	if (meter->is_skipping && meter->hides_usage)
		buf_add(out, meter->pending.data, meter->pending.len);
	if (meter->is_skipping)
		buf_free(&meter->pending);
}

static void end_line(struct meter *meter, struct buf *out)
{
	struct slice line = slice_of(&meter->pending), field;
	bool is_usage = slice_take(&line, 5, &field) && memcmp(field.ptr, "data:", 5) == 0 &&
			read_event(meter, line);
	if (meter->hides_usage && !is_usage)
		buf_add(out, buf_text(&meter->pending), meter->pending.len);
	buf_truncate(&meter->pending, 0);
	meter->is_skipping = false;
}

static void read_lines(struct meter *meter, struct slice bytes, struct buf *out)
{
	for (struct slice part; bytes.len;) {
		const uint8_t *end = memchr(bytes.ptr, '\n', bytes.len);
		slice_take(&bytes, end ? (size_t)(end - bytes.ptr) + 1 : bytes.len, &part);
		keep(meter, part, out);
		if (end)
			end_line(meter, out);
	}
}

static void read_payload(struct meter *meter, struct slice payload)
{
	auto_buf struct buf event = { 0 };
	json_auto_t *wrapper = json_parse(payload);
	const char *wrapped = json_get_text(wrapper, "bytes");
	read_event(meter, *wrapped && base64_read(wrapped, &event) ? slice_of(&event) : payload);
}

/* The checksums are the client's to check. */
static void read_frames(struct meter *meter)
{
	struct slice rest = slice_of(&meter->pending), frame;
	for (uint32_t total, headers;;) {
		struct slice prelude = rest;
		if (!slice_take_u32(&prelude, &total) || !slice_take_u32(&prelude, &headers))
			break;
		meter->is_skipping = total < PRELUDE_LEN + CHECKSUM_LEN ||
				     headers > total - PRELUDE_LEN - CHECKSUM_LEN;
		if (meter->is_skipping || !slice_take(&rest, total, &frame))
			break;
		slice_skip(&frame, PRELUDE_LEN + (size_t)headers);
		frame.len -= CHECKSUM_LEN;
		read_payload(meter, frame);
	}
	buf_drop_front(&meter->pending, meter->pending.len - rest.len);
}

void meter_feed(struct meter *meter, struct slice bytes, struct buf *out)
{
	meter->hides_usage &= meter->form == REPLY_EVENTS;
	if (!meter->hides_usage)
		buf_add(out, bytes.ptr, bytes.len);
	if (meter->form == REPLY_EVENTS)
		read_lines(meter, bytes, out);
	else
		keep(meter, bytes, out);
	if (meter->form == REPLY_FRAMES && !meter->is_skipping)
		read_frames(meter);
}

void meter_end(struct meter *meter, struct buf *out)
{
	if (meter->form == REPLY_EVENTS)
		end_line(meter, out);
	else if (meter->form == REPLY_PLAIN)
		read_event(meter, slice_of(&meter->pending));
	buf_free(&meter->pending);
}
