/* cordon-broker's reader of JSON. */
#include "unit.h"

#include "programs/broker/json/value.h"

/* Returns the refusal, or "". */
static const char *refusal_of(struct slice text, const struct item_taker *taker)
{
	static struct error err;
	auto_marks struct marks marks = { 0 };
	return body_read(&marks, text, taker, &err) ? "" : err.text;
}

static void what_could_be_read_in_two_ways_is_refused(void **state)
{
	static const char *const cases[][2] = {
		{ "{\"a\":1,\"a\":2}", "repeats a key, at byte 12" },
		{ "[{\"a\":{\"a\":1},\"b\":1,\"\\u0061\":[]}]", "repeats a key" },
		{ "{\"\xc3\xa9\":1,\"\\u00E9\":2}", "repeats a key" },
		{ "{\"a\\u0000\":1}", "has a NUL or half a character in a key" },
		{ "{\"a\\ud83d\":1}", "has a NUL or half a character in a key" },
		{ "{\"a\\ude00\\ud83d\":1}", "has a NUL or half a character in a key" },
		{ "[\"\xc0\x80\"]", "is not JSON in UTF-8, at byte 2" },
		{ "[\"\xed\xa0\x80 and more than a block of text\"]", "is not JSON in UTF-8" },
		{ "[\v1]", "is not JSON in UTF-8" },
		{ "[1e999]", "has too large a number" },
		{ "\"text\"", "is no object or list" },
		{ "", "is not JSON" },
		{ "{}{}", "is not JSON" },
		{ "\xef\xbb\xbf{}", "is not JSON" },
		{ "[1,]", "is not JSON" },
		{ "[01]", "is not JSON" },
		{ "[1.]", "is not JSON" },
		{ "[NaN]", "is not JSON" },
		{ "[\"\\x41\"]", "is not JSON" },
		{ "[\"\\u004g\"]", "is not JSON" },
		{ "[\"a\nline and more than a block of text\"]", "is not JSON" },
	};
	array_each(row, cases)
		if (!strstr(refusal_of(slice_of_text((*row)[0]), NULL), (*row)[1]))
			fail_msg("%s should be refused: it %s", (*row)[0], (*row)[1]);
	assert_string_equal(
		refusal_of(slice_of_text("{\"\\ud83d\\ude00\":\"\\ud83d\\u0000\",\"A\":1,\"a\":1}"),
			   NULL),
		"");
}

static void a_repeated_key_is_found_among_any_number(void **state)
{
	uint64_t seed = 1;
	for (uint32_t count = 1; count < 300; count++) {
		auto_buf struct buf text = { 0 };
		for (uint32_t i = 0; i < count; i++)
			buf_printf(&text, "%c\"k%u\":{\"k0\":0}", i ? ',' : '{', i);
		buf_add_byte(&text, '}');
		assert_string_equal(refusal_of(slice_of(&text), NULL), "");
		buf_truncate(&text, text.len - 1);
		buf_printf(&text, ",\"\\u006b%u\":0}", seeded_random(&seed) % count);
		assert_contains(refusal_of(slice_of(&text), NULL), "repeats a key");
	}
}

static void add_times(struct buf *text, const char *piece, size_t times)
{
	while (times--)
		buf_add_text(text, piece);
}

static bool take_any(void *count, const char *key, const struct value *item)
{
	++*(size_t *)count;
	return true;
}

static void depth_and_size_are_bounded(void **state)
{
	for (size_t depth = 2048; depth <= 2049; depth++) {
		auto_buf struct buf deep = { 0 };
		add_times(&deep, "[", depth);
		add_times(&deep, "]", depth);
		assert_string_equal(refusal_of(slice_of(&deep), NULL),
				    depth == 2048 ? ""
						  : "the body is too large a tree, at byte 2049");
	}
	auto_buf struct buf wide = { 0 };
	size_t taken = 0;
	buf_add_text(&wide, "{\"a\":[");
	add_times(&wide, "{},", 1200000);
	buf_add_text(&wide, "{}]}");
	assert_contains(refusal_of(slice_of(&wide), &(struct item_taker){ take_any, &taken }),
			"is too large a tree");
	assert_true(taken > 1000000);
}

/* Each piece falls at every place in a block, and across two. */
static void a_string_ends_and_decodes_as_jansson_has_it(void **state)
{
	static const char *const pieces[] = {
		"a",     "n",   "text ",   "longer text", "\\n",  "\\t",      "\\\\",
		"\\\"",  "\\/", "\\u0041", "\\r",         "\x7f", "\xc3\xa9", "\\uD83D\\ude00",
		"\",\"", "\\"
	};
	uint64_t seed = 2;
	size_t passed = 0;
	for (int round = 0; round < 50000; round++) {
		auto_buf struct buf text = { 0 };
		auto_marks struct marks marks = { 0 };
		struct error err;
		buf_add_text(&text, "[\"");
		add_random_pieces(&seed, &text, pieces, ARRAY_LEN(pieces), 20);
		buf_add_text(&text, "\"]");
		if (round % 4 == 0)
			text.data[seeded_random(&seed) % text.len] = "\x1f\x80\"\\"[round / 4 % 4];
		json_error_t error;
		json_auto_t *expected = json_loadb(text.data, text.len, 0, &error);
		json_auto_t *read = value_to_json(body_read(&marks, slice_of(&text), NULL, &err));
		/* Jansson takes no half of a pair. */
		if (expected ? !json_equal(read, expected)
			     : read && !text_starts(error.text, "invalid Unicode"))
			fail_msg("%s is read otherwise", text.data);
		passed += read != NULL;
	}
	assert_in_range(passed, 10000, 45000);
}

UNIT_GROUP(broker_json)
{
	const struct CMUnitTest broker_json[] = {
		cmocka_unit_test(what_could_be_read_in_two_ways_is_refused),
		cmocka_unit_test(a_repeated_key_is_found_among_any_number),
		cmocka_unit_test(depth_and_size_are_bounded),
		cmocka_unit_test(a_string_ends_and_decodes_as_jansson_has_it),
	};
	return cmocka_run_group_tests(broker_json, NULL, NULL);
}
