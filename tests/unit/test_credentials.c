/* What lets the supervisor handle credentials without keeping them. */
#include "agent/clients/client.h"
#include "credentials/token_cache.h"
#include "providers/provider.h"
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
		auto_arena struct arena arena = { 0 };
		assert_true(secret_hash_from_text(secret_hash_to_text(&arena, secret.data), &hash));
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
	const char *grant = "{\"assertion\":\"made-up\"}",
		   *other = "{\"assertion\":\"made-up too\"}";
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

static void each_provider_is_whole_and_its_host_cannot_be_granted(void **state)
{
	auto_arena struct arena arena = { 0 };
	for (size_t i = 0; providers[i]; i++) {
		const struct provider *provider = providers[i];
		const struct credential_description *example = &provider->example;
		bool has_turn = false;
		assert_string_equal(provider->name, provider_names[i]);
		assert_true(is_model_host(example->host));
		if (provider->second_host.prefix)
			assert_true(is_model_host(
				provider_expand(&arena, provider->second_host.host, example)));
		for (const struct placeholder *each = provider->variables; each->name; each++)
			assert_null(strchr(provider_expand(&arena, each->value, example), '$'));
		for (const struct placeholder *each = provider->files; each && each->name; each++)
			assert_null(strchr(provider_expand(&arena, each->value,
							   &(struct credential_description){ 0 }),
					   '$'));
		for (const struct endpoint *each = provider->endpoints; each->start; each++) {
			assert_null(strchr(provider_expand(&arena, each->start, example), '$'));
			assert_true(!each->end || provider->model_letters);
			has_turn |= each->kind == ENDPOINT_TURN || each->kind == ENDPOINT_CHAT;
		}
		assert_true(has_turn);
	}
}

static void each_agent_client_is_whole_and_has_a_provider(void **state)
{
	for (size_t i = 0; agent_clients[i]; i++) {
		const struct agent_client *client = agent_clients[i];
		bool is_served = false;
		assert_string_equal(client->name, agent_kind_names[i]);
		assert_ptr_equal(agent_client_named(client->name), client);
		assert_true(client->title && client->add_arguments && client->variables &&
			    client->reserved_variables && client->settle && client->read_event &&
			    client->event_words && client->settings_files &&
			    client->settings_commands && client->settings_names);
		assert_int_equal(client->read_hook && client->answer_hook, i == AGENT_KIND_claude);
		for (size_t k = 0; providers[k]; k++)
			is_served |= provider_has_api(providers[k], client->api);
		assert_true(is_served);
	}
	assert_null(agent_clients[AGENT_COMMAND]);
	assert_null(agent_client_named("command"));
}

static void a_struct_crosses_as_json_and_what_is_missing_is_zero(void **state)
{
	auto_arena struct arena arena = { 0 };
	struct credential sent = { .about = { .kind = CREDENTIAL_PROFILE, .renews = true },
				   .value = "",
				   .oauth = { .expires_at = UINT32_MAX, .file = "/stays" } };
	struct credential got = { .header = "stale" };
	vec_push(&arena, &sent.secrets, "made-up");
	json_auto_t *message = json_from_struct(credential_members, &sent);
	json_put(message, "beta", json_integer(1));
	json_to_struct(&arena, credential_members, message, &got);
	assert_true(got.about.kind == CREDENTIAL_PROFILE && got.about.renews);
	assert_int_equal(got.oauth.expires_at, UINT32_MAX);
	assert_true(got.secrets.len == 1 && list_has(&got.secrets, "made-up"));
	assert_string_equal(got.value, "");
	assert_true(!got.header && !got.beta && !got.oauth.file && !got.more_headers.len);
}

UNIT_GROUP(credentials)
{
	const struct CMUnitTest credentials[] = {
		cmocka_unit_test(a_hash_finds_just_what_the_secret_itself_would),
		cmocka_unit_test(sealed_tokens_open_only_whole_and_with_their_grant),
		cmocka_unit_test(each_provider_is_whole_and_its_host_cannot_be_granted),
		cmocka_unit_test(each_agent_client_is_whole_and_has_a_provider),
		cmocka_unit_test(a_struct_crosses_as_json_and_what_is_missing_is_zero),
	};
	return cmocka_run_group_tests(credentials, NULL, NULL);
}
