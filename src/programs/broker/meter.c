/* Reads the tokens that a reply states, as it passes. */
#include "base/text.h"
#include "base/units.h"
#include "programs/broker/parsers.h"

#define LARGEST_PIECE (32 * MIB)
enum {
	PRELUDE_LEN = 12,
	CHECKSUM_LEN = 4,
	LONGEST_COUNT = 12,
	LONGEST_ID = 512,
	MOST_IDS = 100000
};

/* In a `usage` object, whoever serves it. */
static const struct count_names usual_names = {
	.input = "input_tokens prompt_tokens inputTokens inputTokenCount",
	.cache_written =
		"cache_creation_input_tokens cacheWriteInputTokens cacheWriteInputTokenCount",
	.cache_read = "cache_read_input_tokens cacheReadInputTokens cacheReadInputTokenCount",
	.output = "output_tokens completion_tokens outputTokens outputTokenCount",
};

/* Counts are running totals, so a later one replaces an earlier one. */
static bool take_count(const json_t *usage, const char *names, uint64_t *count)
{
	auto_free char *copy = must_have(strdup(names ? names : ""));
	for (char *rest = copy, *name; (name = strsep(&rest, " "));) {
		double stated = json_number_value(json_object_get(usage, name));
		if (json_is_number(json_object_get(usage, name)) && stated >= 0 && stated < 1e12) {
			*count = (uint64_t)stated > *count ? (uint64_t)stated : *count;
			return true;
		}
	}
	return false;
}

static bool take_input(const json_t *usage, const struct count_names *names, struct counts *counts)
{
	static const char *const details[] = { "prompt_tokens_details", "input_tokens_details" };
	array_each(name, details) {
		take_count(json_object_get(usage, *name), "cached_tokens", &counts->read_within);
		take_count(json_object_get(usage, *name), "cache_write_tokens",
			   &counts->written_within);
	}
	take_count(usage, "cachedContentTokenCount prompt_cache_hit_tokens", &counts->read_within);
	take_count(usage, names->cache_written, &counts->cache_written);
	take_count(usage, names->cache_read, &counts->cache_read);
	return take_count(usage, names->input, &counts->input);
}

static uint64_t all_input(const struct counts *counts)
{
	return counts->input + counts->cache_written + counts->cache_read;
}

static uint64_t larger(uint64_t a, uint64_t b)
{
	return MAX(a, b);
}

static void add_counts(struct tokens *sum, const struct counts *counts)
{
	sum->input += all_input(counts);
	sum->output += counts->output;
	sum->cache_read += larger(counts->cache_read, counts->read_within);
	sum->cache_written += larger(counts->cache_written, counts->written_within);
}

/* An embedding states only its input and a total, and some servers count thinking only in that. */
static bool take_output(const json_t *usage, const struct count_names *names, struct counts *counts)
{
	uint64_t total = 0;
	bool has_total = take_count(usage, "total_tokens totalTokenCount", &total);
	if (total > all_input(counts))
		counts->output = larger(counts->output, total - all_input(counts));
	return take_count(usage, names->output, &counts->output) || has_total;
}

/* The counts beside the list are those of the attempt that answered. Compaction is in none. */
static void take_iterations(struct meter *meter, const json_t *iterations)
{
	if (json_array_size(iterations)) {
		meter->attempts = (struct tokens){ 0 };
		meter->side_work = (struct tokens){ 0 };
	}
	json_each(part, iterations) {
		struct counts counts = { 0 };
		struct tokens *sum =
			is_word_of(json_get_text(part, "type"), "message fallback_message")
				? &meter->attempts
				: &meter->side_work;
		take_input(part, &usual_names, &counts);
		take_output(part, &usual_names, &counts);
		add_counts(sum, &counts);
	}
}

/* Returns whether it states the output. */
static bool take_usage(struct meter *meter, const json_t *usage)
{
	meter->has_input |= take_input(usage, &usual_names, &meter->stated);
	take_iterations(meter, json_object_get(usage, "iterations"));
	return take_output(usage, &usual_names, &meter->stated);
}

static void take_providers_usage(struct meter *meter, const json_t *event)
{
	for (const struct provider *const *each = providers; *each; each++) {
		const json_t *usage = json_object_get(event, (*each)->usage.member);
		if (!usage)
			continue;
		meter->has_input |= take_input(usage, &(*each)->usage.counts, &meter->by_provider);
		meter->is_final |= take_output(usage, &(*each)->usage.counts, &meter->by_provider);
	}
}

static bool take_header(const char *names, const char *name, const char *value, uint64_t *count)
{
	if (!names || !is_word_of(name, names) || !text_only(value, DIGITS) ||
	    strlen(value) > LONGEST_COUNT)
		return false;
	*count = larger(*count, strtoull(value, NULL, 10));
	return true;
}

void meter_take_header(struct meter *meter, const char *name, const char *value)
{
	struct counts *counts = &meter->by_provider;
	for (const struct provider *const *each = providers; *each; each++) {
		const struct count_names *names = &(*each)->usage.headers;
		take_header(names->cache_written, name, value, &counts->cache_written);
		take_header(names->cache_read, name, value, &counts->cache_read);
		take_header(names->output, name, value, &counts->output);
		/* The input's count is enough, since an embedding has none of output. */
		meter->has_header_counts |= take_header(names->input, name, value, &counts->input);
	}
	meter->has_input |= meter->has_header_counts;
}

/* The input's kinds come from the same account as its size. */
static struct tokens larger_tokens(struct tokens one, struct tokens other)
{
	struct tokens tokens = other.input > one.input ? other : one;
	tokens.output = larger(one.output, other.output);
	return tokens;
}

struct tokens meter_total(const struct meter *meter)
{
	struct tokens stated = { 0 }, by_provider = { 0 };
	add_counts(&stated, &meter->stated);
	add_counts(&by_provider, &meter->by_provider);
	struct tokens total = larger_tokens(stated, meter->attempts);
	total.input += meter->side_work.input;
	total.output += meter->side_work.output;
	total.cache_read += meter->side_work.cache_read;
	total.cache_written += meter->side_work.cache_written;
	return larger_tokens(total, by_provider);
}

static void remember_id(json_t *ids, const json_t *object)
{
	const char *id = json_get_text(object, "id");
	if (!ids || !*id || strlen(id) > LONGEST_ID)
		return;
	json_object_set_new(ids, id, json_null());
	/* An object keeps its keys in the order in which they came. */
	if (json_object_size(ids) > MOST_IDS)
		json_object_del(ids, json_object_iter_key(json_object_iter(ids)));
}

/* A later call may go on from these. */
static void remember_ids(struct meter *meter, const json_t *reply)
{
	remember_id(meter->reply_ids, reply);
	json_each(item, json_object_get(reply, "output"))
		remember_id(meter->reply_ids, item);
}

static bool has_words(struct slice text, const char *words)
{
	return text.len && memmem(text.ptr, text.len, words, strlen(words));
}

/* Most events do not, and need not be parsed. */
static bool may_state_usage(struct slice text)
{
	for (const struct provider *const *each = providers; *each; each++) {
		const char *member = (*each)->usage.member;
		if (member && has_words(text, member))
			return true;
	}
	return has_words(text, "\"usage\"");
}

static bool is_error_event(struct slice text)
{
	json_auto_t *event = has_words(text, "\"error\"") ? json_parse(text) : NULL;
	return json_is_object(json_object_get(event, "error")) ||
	       is_word_of(json_get_text(event, "type"), "error response.failed");
}

/* Returns whether the event is nothing but a chat's usage. */
static bool read_event(struct meter *meter, struct slice text)
{
	meter->has_error |= is_error_event(text);
	if (!text.len || !may_state_usage(text))
		return false;
	auto_marks struct marks marks = { 0 };
	json_auto_t *event = value_to_json(reply_read(&marks, text));
	const json_t *choices = json_object_get(event, "choices");
	remember_ids(meter, event);
	remember_ids(meter, json_object_get(event, "message"));
	remember_ids(meter, json_object_get(event, "response"));
	take_usage(meter, json_object_get(json_object_get(event, "message"), "usage"));
	bool is_stated = take_usage(meter, json_object_get(event, "usage"));
	meter->is_final |= is_stated;
	meter->is_final |=
		take_usage(meter, json_object_get(json_object_get(event, "response"), "usage"));
	take_providers_usage(meter, event);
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
		struct slice labels = { 0 };
		slice_take(&frame, PRELUDE_LEN + (size_t)headers, &labels);
		frame.len -= CHECKSUM_LEN;
		meter->has_error |= has_words(labels, ":exception-type");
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
	static const char *const account[] = { "credit balance", "usage limit", "billing", "quota",
					       "API key" };
	meter->is_about_account =
		meter->has_error &&
		array_any(words, account, has_words(slice_of(&meter->pending), *words));
	meter->is_final |= meter->form == REPLY_PLAIN && meter->has_header_counts;
	buf_free(&meter->pending);
}
