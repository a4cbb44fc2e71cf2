#include "unit.h"

#include "base/file.h"
#include "base/path.h"
#include "base/pattern.h"
#include "base/read_ahead.h"
#include "base/units.h"

struct reading {
	const char *text;
	uint64_t value;      /* when it is accepted */
	const char *refusal; /* part of the error otherwise */
};

static void check_reading(int (*parse)(const char *, uint64_t *, struct error *),
			  const struct reading *reading)
{
	struct error err;
	uint64_t value = 0;
	assert_int_equal(parse(reading->text, &value, &err), reading->refusal ? -1 : 0);
	if (reading->refusal)
		assert_contains(err.text, reading->refusal);
	assert_int_equal(value, reading->value);
}

static void sizes_are_binary_and_need_a_unit(void **state)
{
	static const struct reading readings[] = {
		{ "512MiB", 512 * MIB },
		{ "512m", 512 * MIB },
		{ "4G", 4 * GIB },
		{ "4 GB", 4 * GIB },
		{ "1.5k", 1536 },
		{ "7B", 7 },
		{ "512", 0, "no unit" },
		{ "0", 0, "zero" },
		{ "0G", 0, "zero" },
		{ "-1G", 0, "negative" },
		{ "unlimited", 0, "state a bound" },
		{ "4 gigs", 0, "unknown unit" },
		{ "1,5G", 0, "unknown unit" },
		{ "", 0, "not a size" },
		{ "99999999999999999999999999T", 0, "largest" },
	};
	array_each(reading, readings)
		check_reading(parse_size, reading);
}

static void durations_add_up_their_parts(void **state)
{
	static const struct reading readings[] = {
		{ "90", 90000 },
		{ "90s", 90000 },
		{ "1h30m", 5400000 },
		{ "1h 30m", 5400000 },
		{ "0.5", 500 },
		{ "30d", 2592000000 },
		{ "250ms", 250 },
		{ "0s", 0, "zero" },
		{ "-5", 0, "negative" },
		{ "1h30", 0, "not a time" },
		{ "5 weeks", 0, "not a time" },
		{ "99999999999999999999d", 0, "largest" },
	};
	array_each(reading, readings)
		check_reading(parse_duration, reading);
}

static void formatted_units_read_back(void **state)
{
	uint64_t seed = 1, back;
	struct error err;
	for (int round = 0; round < 2000; round++) {
		uint64_t value = ((uint64_t)seeded_random(&seed) % 100000 + 1)
				 << seeded_random(&seed) % 21;
		assert_int_equal(parse_size(format_size(value).text, &back, &err), 0);
		assert_int_equal(back, value);
		assert_int_equal(parse_duration(format_duration(value).text, &back, &err), 0);
		assert_int_equal(back, value);
	}
}

static void a_date_lasts_to_the_end_of_its_day(void **state)
{
	struct error err;
	int64_t moment;
	assert_int_equal(parse_moment("2027-03-01", &moment, &err), 0);
	assert_string_equal(format_moment(moment).text, "2027-03-02T00:00:00.000Z");
	assert_int_equal(parse_moment("2027-03-01T18:00+02:00", &moment, &err), 0);
	assert_string_equal(format_moment(moment).text, "2027-03-01T16:00:00.000Z");
	assert_int_equal(parse_moment("2027-03-01T18:00:01.2509Z", &moment, &err), 0);
	assert_string_equal(format_moment(moment).text, "2027-03-01T18:00:01.250Z");
	assert_int_equal(parse_moment("2027-02-30", &moment, &err), -1);
	assert_int_equal(parse_moment("01/03/2027", &moment, &err), -1);
}

static void paths_compare_by_component(void **state)
{
	auto_arena struct arena arena = { 0 };
	assert_string_equal(path_clean(&arena, "/a/b", "../c/./d//"), "/a/c/d");
	assert_string_equal(path_clean(&arena, "/a", "../../.."), "/");
	assert_string_equal(path_within("/app", "/app/a"), "a");
	assert_null(path_within("/app", "/app-other/a"));
	assert_true(path_compare("a/z", "a-b") < 0);
}

static void patterns_match_as_in_gitignore(void **state)
{
	static const struct {
		const char *pattern, *path;
		bool is_folder, matches;
	} cases[] = {
		{ "*.tfstate", "a/b/c.tfstate", false, true },
		{ "*.tfstate", "c.TFSTATE", false, true },
		{ "a/b", "a/b", false, true },
		{ "a/b", "x/a/b", false, false },
		{ "/b", "a/b", false, false },
		{ "./b", "b", false, true },
		{ "**/a/b", "x/y/a/b", false, true },
		{ "**/a/b", "a/b", false, true },
		{ "a/**/b", "a/b", false, true },
		{ "a/**", "a/x/y", false, true },
		{ "a/**", "a", true, false },
		{ "a/*", "a/x/y", false, false },
		{ "keys/", "x/keys", true, true },
		{ "keys/", "keys", false, false },
	};
	auto_arena struct arena arena = { 0 };
	struct pattern pattern;
	struct error err;
	array_each(item, cases) {
		struct subject subject = subject_of(item->path, item->is_folder);
		assert_int_equal(pattern_compile(&arena, item->pattern, &pattern, &err), 0);
		assert_int_equal(pattern_matches(&pattern, &subject), item->matches);
	}
	assert_int_equal(pattern_compile(&arena, "../up", &pattern, &err), -1);
	assert_int_equal(pattern_compile(&arena, "!not", &pattern, &err), -1);
}

static void escaping_shows_what_would_act_or_hide(void **state)
{
	static const char text[] = "a\x1b[2J\n\xff\xe2\x80\x8b\xc2\x9b\xc3\xa9";
	auto_buf struct buf out = { 0 };
	text_add_escaped(&out, text, sizeof text - 1);
	assert_string_equal(out.data, "a\\x1b[2J\\n\\xff\\u200b\\u009b\xc3\xa9");
}

static void a_long_error_keeps_its_cause(void **state)
{
	struct error err;
	error_format(&err, ENOENT, "cannot open %05000d", 1);
	assert_true(text_starts(err.text, "cannot open"));
	assert_true(text_ends(err.text, strerror(ENOENT)));
}

static void two_readers_of_a_pipe_drop_nothing(void **state)
{
	int ends[2];
	char chunks[2][16], rest[16] = "";
	assert_int_equal(pipe2(ends, O_CLOEXEC | O_NONBLOCK), 0);
	auto_close int reader = ends[0], writer = ends[1];
	struct read_ahead first = { reader, .peeks = true }, second = first;
	assert_int_equal(write(writer, "one\n", 4), 4);
	assert_int_equal(read_ahead_next(&first, chunks[0], sizeof chunks[0]), 4);
	assert_int_equal(read_ahead_next(&second, chunks[1], sizeof chunks[1]), 4);
	assert_int_equal(write(writer, "two\n", 4), 4);
	assert_true(read_ahead_note(&first, 4));
	assert_false(read_ahead_note(&second, 4));
	assert_int_equal(read(reader, rest, sizeof rest), 4);
	assert_string_equal(rest, "two\n");
}

UNIT_GROUP(base)
{
	const struct CMUnitTest base[] = {
		cmocka_unit_test(sizes_are_binary_and_need_a_unit),
		cmocka_unit_test(durations_add_up_their_parts),
		cmocka_unit_test(formatted_units_read_back),
		cmocka_unit_test(a_date_lasts_to_the_end_of_its_day),
		cmocka_unit_test(paths_compare_by_component),
		cmocka_unit_test(patterns_match_as_in_gitignore),
		cmocka_unit_test(escaping_shows_what_would_act_or_hide),
		cmocka_unit_test(a_long_error_keeps_its_cause),
		cmocka_unit_test(two_readers_of_a_pipe_drop_nothing),
	};
	return cmocka_run_group_tests(base, NULL, NULL);
}
