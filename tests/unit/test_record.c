#include "unit.h"

#include "record/capture.h"
#include "record/redact.h"
#include "record/shapes.h"

static const string_list made_up = { (const char *[]){ "made-up-value" }, 1 };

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
	known_add(&arena, &redactor.known, &made_up);
	array_each(item, cases)
		assert_string_equal(redact_text(&arena, &redactor, (*item)[0]),
				    (*item)[(*item)[1] != NULL]);
}

static const char *as_output(struct arena *arena, const char *text)
{
	auto_buf struct buf clean = { 0 };
	redact_bytes(&(struct redactor){ 0 }, &clean, text, strlen(text));
	return arena_strdup(arena, buf_text(&clean));
}

static void ordinary_output_is_stored_as_it_is(void **state)
{
	static const char *const lines[] = {
		"{\"pass\": true, \"token\": 3, \"key\": \"user-1234\", \"secret\": null}",
		"--- PASS: TestParse (0.00s)\nPASS=120 FAIL=0 pass: 12\nPWD=/home/me/a-1",
		"{\"first_pass\": \"2024-01-01\", \"llvm_pass\": \"loop-unroll\"}",
		"test_auth.py::test_token PASSED\ntest token::parse_key ... ok",
		"SyntaxError: Unexpected token: '}'; invalid token: expired; password: required",
		"def login(password: str, api_key=None, token=lexer.next()): sorted(a, key=len)",
		"password = form.password2; secret_key = os.environ[\"SECRET_KEY\"]",
		"token: TokenKindWithAVeryLongName; \"password\": \"Must have 8 characters\"",
		"  --password PASSWORD   the password\n  --token string   a bearer token",
		"Authorization: Bearer <token>; \"Authorization\": f\"Bearer {token}\"",
		"GITHUB_TOKEN=${{ secrets.GITHUB_TOKEN }} API_KEY=$KEY DB_PASSWORD=***",
		"{\"cache_key\": \"9f86d081884c7d659a2feaa0c55ad015\", \"signature\": \"(a, b)\"}",
		"nextPageToken: Cg0KC21hZGUtdXAtMTIzNA token_type=access-1 MAX_TOKEN=1000000",
		"docker run -u 1000:1000 -u root:root; git -update:refs-1",
		"postgres://user:password@db https://${USER}:${TOKEN}@h http://h:80?to=a@b",
		"ssh://continuous-integration@host sk-learn-compatible-estimator",
		"npm_config_fetch_retry_mintimeout_in_milliseconds ASIA_PACIFIC_SOUTHEAST_1",
		"hf_hub_download_with_retries_and_backoff pypi-publish-with-trusted-publishers-v2",
		"sourceMappingURL=data:application/"
		"json;base64,eyJ2ZXJzaW9uIjozLCJzb3VyY2VzIjpbXX0=",
		"if line == \"-----BEGIN RSA PRIVATE KEY-----\":\n\treturn True",
	};
	auto_arena struct arena arena = { 0 };
	array_each(line, lines)
		assert_string_equal(as_output(&arena, *line), *line);
}

static void random_secrets_in_output_are_redacted(void **state)
{
	static const char *const places[][2] = {
		{ "ghp_", "" },
		{ "sk-ant-api03-", "" },
		{ "sk-or-v1-", "." },
		{ "eyJhbGciOiJIUzI1NiJ9.e30.", " " },
		{ "AWS_SECRET_ACCESS_KEY=", "\n" },
		{ "aws_secret_access_key = ", "" },
		{ "WEATHER_KEY=", "" },
		{ "> Authorization: Bearer ", "\r\n" },
		{ "{'Authorization': 'Basic ", "=='}" },
		{ "{\"accessToken\":\"", "\"}" },
		{ "{\\\"api_key\\\": \\\"", "\\\"}" },
		{ "map[token:", "]" },
		{ "Set-Cookie: session=", "; Path=/" },
		{ "GET /a?sig=", "&b=1" },
		{ "tool --token ", " -v" },
		{ "redis://:", "@host" },
		{ "https://", "@host/" },
	};
	auto_arena struct arena arena = { 0 };
	uint64_t seed = 5;
	array_each(place, places)
		for (int round = 0; round < 200; round++) {
			char secret[41] = "";
			for (size_t i = 0; i < sizeof secret - 1; i++)
				secret[i] = (ALPHANUMERIC)[seeded_random(&seed) %
							   (round % 2 ? 62 : 16)];
			const char *line =
				arena_printf(&arena, "%s%s%s", (*place)[0], secret, (*place)[1]);
			assert_null(strstr(as_output(&arena, line), secret + 30));
		}
	assert_string_equal(as_output(&arena, "DB_PASS=hunter2"), "DB_PASS=[redacted]");
	assert_string_equal(as_output(&arena, "DB_PASSWORD=hunter2 {\"password\": \"made-up\"}"),
			    "DB_PASSWORD=[redacted] {\"password\": \"[redacted]\"}");
}

static void a_key_that_comes_by_lines_is_hidden_and_no_more(void **state)
{
	static const struct {
		const char *line;
		bool is_hidden;
	} lines[] = {
		{ "a.py:3: HEADER = '-----BEGIN PRIVATE KEY-----'" },
		{ "3 tests passed" },
		{ "made0up0made0up0made0up0made0up0made0up0" },
		{ "> -----BEGIN RSA PRIVATE KEY-----" },
		{ "> Proc-Type: 4,ENCRYPTED" },
		{ "> " },
		{ "> made0up0made0up0made0up0made0up0made0up0", true },
		{ "> bWFkZQ==", true },
		{ "> -----END RSA PRIVATE KEY-----" },
		{ "done" },
	};
	enum key_state key = KEY_OUTSIDE;
	array_each(item, lines)
		assert_int_equal(key_continues(&key, item->line), item->is_hidden);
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
		known_add(&arena, &redactor.known, &made_up);
		add_random_pieces(&seed, &text, pieces, ARRAY_LEN(pieces), 10);
		assert_null(
			strstr(redact_text(&arena, &redactor, buf_text(&text)), "made-up-value"));
	}
}

/* The values are starts of each other, overlap and repeat, and some are wiped. */
static void known_values_are_found_as_by_a_search_for_each(void **state)
{
	static const char *const pieces[] = { "a", "b", "ab", "\xfe", "aaa" };
	uint64_t seed = 5;
	for (int round = 0; round < 5000; round++) {
		auto_arena struct arena arena = { 0 };
		auto_buf struct buf text = { 0 };
		struct known_values known = { 0 };
		string_list halves[2] = { 0 };
		for (uint32_t left = seeded_random(&seed) % 24; left; left--) {
			auto_buf struct buf value = { 0 };
			add_random_pieces(&seed, &value, pieces, ARRAY_LEN(pieces), 6);
			if (value.len >= 2)
				vec_push(&arena, &halves[left % 2],
					 arena_strdup(&arena, value.data));
		}
		array_each(half, halves)
			known_add(&arena, &known, half);
		add_random_pieces(&seed, &text, pieces, ARRAY_LEN(pieces), 12);
		buf_add_byte(&text, '\0');
		add_random_pieces(&seed, &text, pieces, ARRAY_LEN(pieces), 12);
		size_t len = text.len - seeded_random(&seed) % 2;
		bool *marks = arena_alloc(&arena, len), *expected = arena_alloc(&arena, len);
		array_each(half, halves)
			vec_each(value, half) {
				size_t size = strlen(*value);
				if (seeded_random(&seed) % 4 == 0)
					memset((char *)*value, 0, size);
				for (size_t at = 0; **value && at + size <= len; at++)
					if (memcmp(text.data + at, *value, size) == 0)
						memset(expected + at, true, size);
			}
		bool is_there = memchr(expected, true, len) != NULL;
		assert_int_equal(known_search(&known, text.data, len, NULL), is_there);
		assert_int_equal(known_search(&known, text.data, len, marks), is_there);
		assert_memory_equal(marks, expected, len);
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

/*
 * ASan checks all the rest of the text at each memmem, which is quadratic by itself. arm64 is
 * tested under emulation, where the full size takes minutes.
 */
#if defined __SANITIZE_ADDRESS__ || defined __aarch64__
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
		{ "token=(a:", "" },
		{ "eyJaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.a.", "" },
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
		cmocka_unit_test(ordinary_output_is_stored_as_it_is),
		cmocka_unit_test(random_secrets_in_output_are_redacted),
		cmocka_unit_test(a_key_that_comes_by_lines_is_hidden_and_no_more),
		cmocka_unit_test(a_known_value_never_survives),
		cmocka_unit_test(known_values_are_found_as_by_a_search_for_each),
		cmocka_unit_test(a_line_of_repeats_cannot_take_hours),
		cmocka_unit_test(a_capture_keeps_both_ends_within_its_size),
		cmocka_unit_test(a_summary_keeps_the_cause_and_the_end),
	};
	return cmocka_run_group_tests(record, NULL, NULL);
}
