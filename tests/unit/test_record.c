#include "unit.h"

#include "record/capture.h"
#include "record/redact.h"

static void secrets_are_redacted_and_the_rest_is_kept(void **state)
{
	static const char *const cases[][2] = {
		{ "the made-up-value here", "the [redacted] here" },
		{ "x sk-ant-made0up0made0up0 y", "x [redacted] y" },
		{ "AKIAMADEUPMADEUP0000", "[redacted]" },
		{ "https://me:pa55@host/x?access_token=abc&page=2",
		  "https://me:[redacted]@host/x?access_token=[redacted]&page=2" },
		{ "-H 'Authorization: Bearer abc.def'", "-H 'Authorization: Bearer [redacted]'" },
		{ "{\"api_key\": \"a b\", \"n\": 1}", "{\"api_key\": \"[redacted]\", \"n\": 1}" },
		{ "tool --password hunter2 --verbose", "tool --password [redacted] --verbose" },
		{ "-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY----- z",
		  "-----BEGIN PRIVATE KEY-----[redacted]-----END PRIVATE KEY----- z" },
		{ "curl -ume:pa55 --user=me:pa55 -u 'me:a b' x",
		  "curl -ume:[redacted] --user=me:[redacted] -u 'me:[redacted]' x" },
		{ "https://made0up0made0up0@host/", "https://[redacted]@host/" },
		{ "password=\"a\\\"b c\" d", "password=\"[redacted]\" d" },
		{ "{\\\"password\\\": \\\"a b\\\"}", "{\\\"password\\\": \\\"[redacted]\\\"}" },
		{ "-----BEGIN EC PRIVATE KEY-----\nabc\nmake -j 2",
		  "-----BEGIN EC PRIVATE KEY-----[redacted]\nmake -j 2" },
		{ "-----BEGIN PRIVATE KEY-----\n> made0up0made0up0made0up0made0up0made0up0\n> "
		  "-----END",
		  "-----BEGIN PRIVATE KEY-----[redacted]-----END" },
		{ "grep 'PRIVATE KEY-----' a; grep -e '-----BEGIN PRIVATE KEY-----' b", NULL },
		{ "date -u +%H:%M; ssh://git@host/", NULL },
		{ "task-force max_tokens=5 keyboard=us http://host:80/a@b", NULL },
	};
	auto_arena struct arena arena = { 0 };
	struct redactor redactor = { 0 };
	vec_push(&arena, &redactor.known, "made-up-value");
	array_each(item, cases)
		assert_string_equal(redact_text(&arena, &redactor, (*item)[0]),
				    (*item)[(*item)[1] != NULL]);
}

static void a_known_value_never_survives(void **state)
{
	static const char *const pieces[] = {
		"made-up-value", "made-",    "token",  "=",  "\"",     " ",
		"://",           "@",        ":",      "--", "Bearer", "PRIVATE KEY",
		"-----",         "-----END", " BLOCK", "\n"
	};
	uint64_t seed = 3;
	for (int round = 0; round < 20000; round++) {
		auto_arena struct arena arena = { 0 };
		auto_buf struct buf text = { 0 };
		struct redactor redactor = { 0 };
		vec_push(&arena, &redactor.known, "made-up-value");
		add_random_pieces(&seed, &text, pieces, ARRAY_LEN(pieces), 10);
		assert_null(
			strstr(redact_text(&arena, &redactor, buf_text(&text)), "made-up-value"));
	}
}

static void a_capture_keeps_both_ends_within_its_size(void **state)
{
	uint64_t seed = 4;
	for (int round = 0; round < 500; round++) {
		AUTO(capture_free)
		struct capture capture = { .limit = 200 + seeded_random(&seed) % 500 };
		auto_buf struct buf whole = { 0 };
		auto_buf struct buf kept = { 0 };
		for (uint32_t lines = 30 + seeded_random(&seed) % 400; lines > 0; lines--) {
			size_t before = whole.len;
			buf_printf(&whole, "%u\n", lines);
			capture_add(&capture, whole.data + before, whole.len - before);
		}
		capture_join(&capture, &kept);
		assert_true(kept.len <= capture.limit);
		assert_memory_equal(kept.data, whole.data, 40);
		assert_string_equal(kept.data + kept.len - 40, whole.data + whole.len - 40);
		assert_int_equal(strstr(kept.data, "left out") != NULL, whole.len > capture.limit);
	}
}

/* ASan checks all the rest of the text at each memmem, which is quadratic by itself. */
#ifdef __SANITIZE_ADDRESS__
#define REPEATS_SIZE (64 << 10)
#else
#define REPEATS_SIZE (16 << 20)
#endif

/* A scan for each repeat would hold the supervisor. The alarm only ends a hang. */
static void a_line_of_repeats_cannot_take_hours(void **state)
{
	static const char *const pieces[][2] = {
		{ "-ua:", "" },
		{ "-ua.", "" },
		{ "-----BEGIN PRIVATE KEY-----", "" },
		{ "-----BEGIN PRIVATE KEY-----", ".-----END." },
	};
	alarm(60);
	array_each(piece, pieces) {
		auto_arena struct arena arena = { 0 };
		auto_buf struct buf text = { 0 };
		for (size_t count = 1; text.len < REPEATS_SIZE; count++)
			buf_printf(&text, "%s%s", (*piece)[0], count % 590 ? "" : (*piece)[1]);
		buf_add_text(&text, " -u me:pw");
		assert_true(text_ends(redact_text(&arena, &(struct redactor){ 0 }, text.data),
				      " -u me:" REDACTED));
	}
	alarm(0);
}

static void a_summary_keeps_the_cause_and_the_end(void **state)
{
	auto_buf struct buf text = { 0 };
	auto_buf struct buf plain = { 0 };
	auto_buf struct buf summary = { 0 };
	buf_add_text(&text, "\x1b[31ma.c:1: error: no\x1b[0m\n");
	for (int line = 0; line < 100; line++)
		buf_printf(&text, "noise %d\n", line);
	strip_control_sequences(slice_of(&text), ' ', &plain);
	summarise_errors(slice_of(&plain), &summary);
	assert_true(text_starts(summary.data, "a.c:1: error: no\n...\nnoise 94"));
	assert_true(text_ends(summary.data, "noise 99"));
}

UNIT_GROUP(record)
{
	const struct CMUnitTest record[] = {
		cmocka_unit_test(secrets_are_redacted_and_the_rest_is_kept),
		cmocka_unit_test(a_known_value_never_survives),
		cmocka_unit_test(a_line_of_repeats_cannot_take_hours),
		cmocka_unit_test(a_capture_keeps_both_ends_within_its_size),
		cmocka_unit_test(a_summary_keeps_the_cause_and_the_end),
	};
	return cmocka_run_group_tests(record, NULL, NULL);
}
