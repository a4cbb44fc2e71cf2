#include "unit.h"

#include "workspace/git/config.h"
#include "workspace/git/index.h"

static bool parse(struct arena *arena, struct slice text, git_settings *settings)
{
	struct error err;
	int status = git_config_parse(arena, text, settings, &err);
	assert_in_range(status, 0, 1);
	return status;
}

static bool is_inert(const char *text)
{
	auto_arena struct arena arena = { 0 };
	git_settings settings = { 0 };
	bool inert = parse(&arena, slice_of_text(text), &settings);
	vec_each(setting, &settings)
		inert &= git_setting_is_inert(setting);
	return inert;
}

static void values_are_read_as_git_reads_them(void **state)
{
	auto_arena struct arena arena = { 0 };
	git_settings settings = { 0 };
	const char *text = "\xef\xbb\xbf[User]\r\n\tNAME = \"A \\\"B\\\"\" C ; note\r\n[core] "
			   "bare\n[user]email=a\\\nb\n";
	assert_true(parse(&arena, slice_of_text(text), &settings));
	assert_string_equal(git_config_get(&settings, "user.name"), "A \"B\" C");
	assert_string_equal(git_config_get(&settings, "user.email"), "ab");
	assert_string_equal(git_config_get(&settings, "core.bare"), "true");
}

static void only_known_harmless_settings_are_inert(void **state)
{
	assert_true(is_inert("[core]\nbare = false\n[remote \"origin\"]\nurl = ssh://[::1]/a\n"));
	assert_false(is_inert("[core]\nfsmonitor = x\n"));
	assert_false(is_inert("[core] bare = false\n[CORE] HooksPath = x"));
	assert_false(is_inert("[user]\nname = a # \\\n[core]\npager = x\n"));
	assert_false(is_inert("[remote \"a]\"] url = ext::x"));
	assert_false(is_inert("[include]\npath = other\n"));
	assert_false(is_inert("[core\nbare = false\n"));
}

static void damaged_files_are_survived(void **state)
{
	static const char *const pieces[] = { "[", "]", "\"", "\\", "\n", "a",
					      " ", "=", "#",  ".",  "\r" };
	uint64_t seed = 2;
	size_t accepted = 0;
	for (int round = 0; round < 20000; round++) {
		auto_arena struct arena arena = { 0 };
		auto_buf struct buf text = { 0 };
		git_settings settings = { 0 };
		struct git_index index;
		struct error err;
		buf_add_text(&text, "[a]");
		add_random_pieces(&seed, &text, pieces, ARRAY_LEN(pieces), 12);
		accepted += parse(&arena, slice_of(&text), &settings);

		buf_truncate(&text, 0);
		buf_add_text(&text, "DIRC");
		buf_add_u32(&text, 2 + seeded_random(&seed) % 3);
		buf_add_u32(&text, UINT32_MAX);
		for (uint32_t left = seeded_random(&seed) % 300; left > 0; left--)
			buf_add_byte(&text,
				     seeded_random(&seed) % 3 ? (uint8_t)seeded_random(&seed) : 0);
		assert_int_equal(git_index_parse(&arena, slice_of(&text), (struct slice){ 0 }, 20,
						 &index, &err),
				 0);
		assert_false(index.is_whole);
		assert_int_equal(index.entries.len, 0);

		/* With few entries, the random bytes reach the extensions. */
		uint8_t digest[DIGEST_LEN];
		memset(text.data + 8, 0, 3);
		text.data[11] = (char)(round % 3);
		assert_in_range(git_index_digest(slice_of(&text), digest, &err), 0, 1);
	}
	assert_in_range(accepted, 100, 19900);
}

UNIT_GROUP(git)
{
	const struct CMUnitTest git[] = {
		cmocka_unit_test(values_are_read_as_git_reads_them),
		cmocka_unit_test(only_known_harmless_settings_are_inert),
		cmocka_unit_test(damaged_files_are_survived),
	};
	return cmocka_run_group_tests(git, NULL, NULL);
}
