#include "unit.h"

#include "stdio/terminal_filter.h"

static const char *filtered(struct arena *arena, const char *text, size_t step)
{
	struct terminal_filter filter = { 0 };
	auto_buf struct buf out = { 0 };
	for (size_t at = 0, len = strlen(text); at < len; at += step)
		terminal_filter_add(&filter, text + at, len - at < step ? len - at : step, &out);
	return arena_strdup(arena, buf_text(&out));
}

static void drawing_passes_unchanged(void **state)
{
	const char *text = "\x1b[1;31mr\xc3\xa9\x64\x1b[0m\r\n\t\x1b[?1049h\x1b(B\x1b\x37\x1b]0;"
			   "title\a\x1b]8;;u\x1b\\\xf0\x9f\x99\x82";
	auto_arena struct arena arena = { 0 };
	assert_string_equal(filtered(&arena, text, 1), text);
	assert_string_equal(filtered(&arena, text, 1000), text);
}

static void clipboard_and_report_sequences_are_dropped(void **state)
{
	static const char *const cases[] = { "a\x1b]52;c;eA==\ab",
					     "a\x1b]052;c;?\x1b\\b",
					     "a\x1b\x7f]52;c;eA==\ab",
					     "a\x1bP$qm\x1b\\b",
					     "a\x1b[21tb",
					     "a\x1b[021tb",
					     "a\005b",
					     "a\x1bZb",
					     "a\x1b]1337;Copy=:eA==\ab",
					     "a\x1b_Gx\x1b\\b",
					     "a\xc2\235b" };
	auto_arena struct arena arena = { 0 };
	array_each(text, cases)
		assert_string_equal(filtered(&arena, *text, 1), "ab");
}

static void no_mixture_forms_a_clipboard_sequence(void **state)
{
	static const char *const pieces[] = { "\x1b", "]",    "52;",  "0;",   "\a", "\\", "[",
					      "P",    "\x18", "\xc2", "\x9d", "\n", "m",  "\x7f" };
	uint64_t seed = 5;
	for (int round = 0; round < 50000; round++) {
		auto_arena struct arena arena = { 0 };
		auto_buf struct buf text = { 0 };
		add_random_pieces(&seed, &text, pieces, ARRAY_LEN(pieces), 12);
		const char *out = filtered(&arena, buf_text(&text), 1 + seeded_random(&seed) % 5);
		assert_null(strstr(out, "\x1b]52"));
		assert_null(strstr(out, "\x1bP"));
		assert_null(strstr(out, "\xc2\x9d"));
		assert_string_equal(filtered(&arena, out, 100), out);
	}
}

static void modes_left_on_are_turned_off(void **state)
{
	const char *text = "\x1b[?1049h\x1b[?25l\x1b[?1000;1006h\x1b[?1000l";
	struct terminal_filter filter = { 0 };
	auto_buf struct buf out = { 0 };
	terminal_filter_add(&filter, text, strlen(text), &out);
	buf_truncate(&out, 0);
	terminal_filter_restore(&filter, &out);
	assert_string_equal(out.data, "\x1b[?1049l\x1b[?25h\x1b[?1006l");
}

UNIT_GROUP(filter)
{
	const struct CMUnitTest filter[] = {
		cmocka_unit_test(drawing_passes_unchanged),
		cmocka_unit_test(clipboard_and_report_sequences_are_dropped),
		cmocka_unit_test(no_mixture_forms_a_clipboard_sequence),
		cmocka_unit_test(modes_left_on_are_turned_off),
	};
	return cmocka_run_group_tests(filter, NULL, NULL);
}
