#include "unit.h"

#include "base/file.h"
#include "base/json.h"
#include "base/units.h"

static json_t *random_json(uint64_t *seed, int depth)
{
	static const char *const pieces[] = { "a",        "\"",           "\\",
					      "/",        "\b\f\n\r\t",   "\x01\x1f\x7f",
					      "\xc2\x80", "\xef\xbf\xbd", "\xf4\x8f\xbf\xbf" };
	auto_buf struct buf text = { 0 };
	uint32_t kind = seeded_random(seed) % (depth ? 7 : 5);
	if (kind < 2) {
		add_random_pieces(seed, &text, pieces, ARRAY_LEN(pieces),
				  seeded_random(seed) % 50 ? 8 : 40000);
		return json_stringn(buf_text(&text), text.len + kind);
	}
	if (kind < 5)
		return kind == 2   ? json_integer((int32_t)seeded_random(seed))
		       : kind == 3 ? json_real(seeded_random(seed) / 10.0)
				   : json_null();
	json_t *value = kind == 5 ? json_array() : json_object();
	for (uint32_t left = seeded_random(seed) % 4; left; left--) {
		add_random_pieces(seed, &text, pieces, ARRAY_LEN(pieces), 2);
		if (kind == 5)
			json_push(value, random_json(seed, depth - 1));
		else
			json_put(value, buf_text(&text), random_json(seed, depth - 1));
	}
	return value;
}

static void a_line_of_json_is_what_jansson_writes(void **state)
{
	char path[] = "/tmp/cordon-unit-XXXXXX";
	auto_close int folder = open(mkdtemp(path), O_PATH | O_CLOEXEC);
	uint64_t seed = 7;
	for (int round = 0; round < 1000; round++) {
		auto_buf struct buf line = { 0 };
		auto_buf struct buf stored = { 0 };
		json_auto_t *value = random_json(&seed, 3);
		auto_free char *expected =
			json_dumps(value, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_ENCODE_ANY |
						  json_exact_reals(value));
		json_add_line(&line, value);
		assert_int_equal(json_write_file(folder, "line", value), 0);
		assert_int_equal(read_file(folder, "line", GIB, &stored), 0);
		assert_int_equal(unlinkat(folder, "line", 0), 0);
		assert_string_equal(stored.data, line.data);
		assert_int_equal(line.data[line.len - 1], '\n');
		buf_truncate(&line, line.len - 1);
		assert_string_equal(line.data, expected);
	}
	assert_int_equal(rmdir(path), 0);
}

UNIT_GROUP(json)
{
	const struct CMUnitTest json[] = {
		cmocka_unit_test(a_line_of_json_is_what_jansson_writes),
	};
	return cmocka_run_group_tests(json, NULL, NULL);
}
