/* What lets the supervisor handle credentials without keeping them. */
#include "credentials/token_cache.h"
#include "record/secret_hash.h"
#include "unit.h"

static void a_hash_finds_just_what_the_secret_itself_would(void **state)
{
	static const char *const pieces[] = { "a", "b", "ab", "\xff", "aba" };
	uint64_t seed = 9;
	for (int round = 0; round < 3000; round++) {
		auto_buf struct buf secret = { 0 };
		auto_buf struct buf text = { 0 };
		struct secret_hash hash;
		bool marks[128] = { 0 }, expected[128] = { 0 };
		buf_add_byte(&secret, 'a');
		add_random_pieces(&seed, &secret, pieces, ARRAY_LEN(pieces), 3);
		add_random_pieces(&seed, &text, pieces, ARRAY_LEN(pieces), 40);
		json_auto_t *stored = secret_hash_to_json(secret.data);
		assert_true(secret_hash_from_json(stored, &hash));
		for (const char *at = buf_text(&text); (at = strstr(at, secret.data)); at++)
			memset(expected + (at - text.data), true, secret.len);
		assert_int_equal(secret_hash_search(&hash, buf_text(&text), text.len, marks),
				 strstr(buf_text(&text), secret.data) != NULL);
		assert_memory_equal(marks, expected, sizeof marks);
	}
}

static void sealed_tokens_open_only_whole_and_with_their_grant(void **state)
{
	auto_arena struct arena arena = { 0 };
	json_auto_t *grant = json_pack("{ss}", "assertion", "made-up");
	json_auto_t *other = json_pack("{ss}", "assertion", "made-up too");
	json_auto_t *tokens = json_pack("{ss}", "access_token", "made-up-token");
	char *sealed = arena_strdup(&arena, tokens_seal(&arena, grant, tokens));
	json_auto_t *opened = tokens_open(grant, sealed);
	assert_true(json_equal(opened, tokens));
	assert_null(tokens_open(other, sealed));
	assert_null(tokens_open(NULL, sealed));
	for (size_t len = strlen(sealed); len--; sealed[len] = '\0') {
		sealed[len] = sealed[len] == '0' ? '1' : '0';
		assert_null(tokens_open(grant, sealed));
	}
}

UNIT_GROUP(credentials)
{
	const struct CMUnitTest credentials[] = {
		cmocka_unit_test(a_hash_finds_just_what_the_secret_itself_would),
		cmocka_unit_test(sealed_tokens_open_only_whole_and_with_their_grant),
	};
	return cmocka_run_group_tests(credentials, NULL, NULL);
}
