/* What cordon-broker lets pass, counts and masks. JSON is written here with ' for ". */
#include "unit.h"

#include <zlib.h>

#include "programs/broker/parsers.h"

static struct slice quoted(struct arena *arena, const char *text)
{
	char *copy = arena_strdup(arena, text);
	for (char *at = copy; (at = strchr(at, '\''));)
		*at = '"';
	return slice_of_text(copy);
}

/* Returns the refusal, or "". granted may be NULL. */
static const char *vetted(struct arena *arena, const char *path, const char *members,
			  const char *granted, struct inference *inference)
{
	const struct provider *provider =
		text_starts(path, "/model/") || text_starts(path, "/mantle/") ? &bedrock_provider
		: text_starts(path, "/v1/messages")                           ? &anthropic_provider
									      : &openai_provider;
	struct target_parts target;
	struct error err;
	string_list grants = { .at = &granted, .len = granted != NULL };
	auto_marks struct marks rest = { 0 };
	struct slice body = quoted(arena, arena_printf(arena, "{%s}", members));
	assert_int_equal(target_parse(arena, slice_of_text(path), &target, &err), 0);
	assert_int_equal(provider_admit(arena, provider, NULL, "POST", &target, inference, &err),
			 0);
	int status = vet_body(arena, &(struct vetting){ provider, grants, true }, body, &rest,
			      inference, &err);
	assert_non_null(rest.root);
	return status < 0 ? arena_strdup(arena, err.text) : "";
}

#define MESSAGES "/v1/messages"
#define RESPONSES "/v1/responses"
#define CONVERSE "/model/m/converse"
#define BLOCK(block) "'messages':[{'content':[" block "]}]"
#define ADDED(tool) \
	"{'type':'tool_addition','tool':{'type':'tool_definition','definition':" tool "}}"
#define UPDATE(tools) "'input':[{'type':'configuration_update','tools':" tools "}]"
#define TOOL(tool) "'tools':[" tool "]"

static void what_the_provider_runs_or_holds_needs_its_word(void **state)
{
	static const char *const cases[][3] = {
		{ "web_fetch", MESSAGES, BLOCK(ADDED("{'type':'web_fetch_20260318'}")) },
		{ "novel", MESSAGES, BLOCK(ADDED("{'type':'novel_20280101'}")) },
		{ "web_search", MESSAGES,
		  BLOCK("{'type':'compaction','tool_changes':[" ADDED(
			  "{'type':'web_search_1'}") "]}") },
		{ "mcp", MESSAGES, BLOCK("{'tool':{'type':'mcp_toolset_reference'}}") },
		{ "web_fetch", MESSAGES, "'new_place':{'x':{'type':'web_fetch_20260318'}}" },
		{ "tool_search_tool_bm25", MESSAGES,
		  TOOL("{'type':'tool_search_tool_bm25_20251119'}") },
		{ "web_fetch", CONVERSE,
		  "'additionalModelRequestFields':{" TOOL("{'type':'web_fetch_1'}") "}" },
		{ "novel", RESPONSES, UPDATE("{'add':[{'definition':{'type':'novel'}}]}") },
		{ "novel", RESPONSES, UPDATE("{'replace':[{'reference':{'type':'novel'}}]}") },
		{ "novel", RESPONSES, UPDATE("{'add':[{'type':'novel'}]}") },
		{ "novel", RESPONSES, UPDATE("[{'type':'novel'}]") },
		{ "novel", RESPONSES, TOOL("{'type':'namespace'," TOOL("{'type':'novel'}") "}") },
		{ "web_search", RESPONSES, TOOL("{'type':'web_search_preview_2025_03_11'}") },
		{ "web_search", RESPONSES, TOOL("{'type':'web_search','execution':'client'}") },
		{ "web_search", RESPONSES, "'model':'gpt-5-search-api'" },
		{ "tool_search", RESPONSES, TOOL("{'type':'tool_search'}") },
		{ "tool_search", RESPONSES,
		  TOOL("{'type':'tool_search','execution':'client','Execution':'server'}") },
		{ "code_execution", RESPONSES,
		  TOOL("{'type':'shell','environment':{'type':'container_auto'}}") },
		{ "stored_prompt", "/model/arn:aws:bedrock:r:1:prompt%2FABCDE12345:2/converse",
		  "" },
		{ "stored_prompt", "/mantle/anthropic/v1/messages",
		  "'model':'arn:aws:bedrock:r:1:prompt/A'" },
		{ "stored_prompt", CONVERSE, "'promptVariables':{}" },
		{ "stored_prompt", "/mantle/v1/responses", "'prompt':{'id':'p'}" },
		{ "stored_files", MESSAGES, BLOCK("{'source':{'type':'file','file_id':'f'}}") },
		{ "stored_files", MESSAGES, BLOCK("{'type':'container_upload','file_id':'f'}") },
		{ "stored_files", RESPONSES,
		  "'input':[{'content':[{'type':'input_image','file_id':'f'}]}]" },
		{ "stored_files", "/v1/chat/completions", BLOCK("{'file':{'file_id':'f'}}") },
		{ "stored_conversation", RESPONSES, "'conversation':'c'" },
		{ "stored_conversation", RESPONSES, "'previous_response_id':'r'" },
		{ "stored_conversation", RESPONSES,
		  "'input':[{'type':'item_reference','id':'m'}]" },
		{ "stored_conversation", RESPONSES, "'input':[{'id':'m'}]" },
		{ "stored_conversation", MESSAGES,
		  "'thread':{'type':'continue','previous_message_id':'m'}" },
		{ "user_profile", "/mantle/anthropic/v1/messages", "'user_profile_id':'u'" },
		{ "project", CONVERSE, "'projectIdentifier':'p'" },
	};
	auto_arena struct arena arena = { 0 };
	struct inference inference;
	array_each(row, cases) {
		const char *word = (*row)[0], *path = (*row)[1], *members = (*row)[2];
		if (!strstr(vetted(&arena, path, members, "other", &inference),
			    arena_printf(&arena, "(%s)", word)))
			assert_string_equal(members, "refused for its word");
		assert_string_equal(vetted(&arena, path, members, word, &inference), "");
	}
}

static void what_the_client_runs_or_only_mentions_needs_no_word(void **state)
{
	static const char *const cases[][2] = {
		{ MESSAGES, TOOL("{'type':'computer_toolset_20260801'},{'type':'browser_toolset_"
				 "20260801'}") },
		{ MESSAGES, TOOL("{'type':'wait_20261101'}") },
		{ MESSAGES,
		  BLOCK(ADDED("{'name':'n','input_schema':{'properties':{'file_id':{}}}}")) },
		{ MESSAGES,
		  BLOCK("{'type':'tool_removal','tool':{'type':'tool_reference','name':'n'}}") },
		{ MESSAGES, BLOCK("{'type':'tool_use','input':{'model':1,'file_id':'f'}}") },
		{ MESSAGES, "'metadata':{'tools':'a,b','container':'c','model':3}" },
		{ MESSAGES, "'diagnostics':{'previous_message_id':'m'}" },
		{ RESPONSES,
		  "'input':[{'id':'m','role':'assistant'},{'id':'f','type':'function_call'}]" },
		{ CONVERSE, "'requestMetadata':{'tools':'a'}" },
		{ "/model/meta.llama/invoke", "'prompt':'hi'" },
		{ "/v1/completions", "'prompt':['hi']" },
		{ RESPONSES, TOOL("{'type':'shell','environment':{'type':'local'}}") },
		{ RESPONSES, TOOL("{'type':'tool_search','execution':'client'},{'type':'video_read'"
				  ",'execution':'client'}") },
		{ RESPONSES, TOOL("{'type':'function','output_schema':{'tools':1}}") },
		{ RESPONSES,
		  "'tool_choice':{'type':'allowed_tools'," TOOL("{'type':'shell'}") "}" },
		{ RESPONSES, UPDATE("{'add':[{'definition':{'type':'function'}}],'remove':[{'type':"
				    "'shell'}]}") },
		{ RESPONSES, "'input':[{'type':'tool_search_call','arguments':{'tools':'x'}}]" },
		{ RESPONSES, "'input':[{'content':[{'type':'input_image','file_id':null}]}]" },
		{ RESPONSES,
		  "'model':'deep-research-7b','guided_json':{'properties':{'tools':{}}}" },
	};
	auto_arena struct arena arena = { 0 };
	struct inference inference;
	array_each(row, cases)
		if (*vetted(&arena, (*row)[0], (*row)[1], NULL, &inference))
			assert_string_equal((*row)[1], "passes");
}

static void a_refused_message_refuses_the_body_wherever_it_stands(void **state)
{
	static const char *const cases[] = {
		"'messages':[{'file_id':'f'},{'role':'user'}],'model':'m'",
		"'model':'m','messages':[{'role':'user'},1,[{'FILE_\\u0049D':'f'}]]",
		"'Messages':[{'file_id':'f'}],'messages':[{}],'model':'m'",
		"'messages':[{'input':{'file_id':'f'},'type':'text'}],'model':'m'",
	};
	auto_arena struct arena arena = { 0 };
	struct inference inference;
	array_each(members, cases) {
		assert_contains(vetted(&arena, MESSAGES, *members, NULL, &inference),
				"(stored_files)");
		assert_string_equal(inference.model, "m");
	}
	/* What makes it data may come after it. */
	assert_string_equal(vetted(&arena, MESSAGES,
				   "'messages':[{'input':{'file_id':'f'},'type':'tool_use'}]", NULL,
				   &inference),
			    "");
}

static void each_model_that_a_body_names_is_found(void **state)
{
	static const char *const cases[][2] = {
		{ "advisor", TOOL("{'type':'advisor_20260301','model':'dear'}") },
		{ "advisor", BLOCK(ADDED("{'type':'advisor_20260301','Model':'dear'}")) },
		{ "image_generation", TOOL("{'type':'image_generation','svg':{'model':'dear'}}") },
		{ NULL, "'fallbacks':[{'model':'dear'},'dear']" },
		{ NULL, "'models':['dear']" },
	};
	auto_arena struct arena arena = { 0 };
	struct inference inference;
	array_each(row, cases) {
		assert_string_equal(vetted(&arena, MESSAGES, (*row)[1], (*row)[0], &inference), "");
		assert_true(inference.other_models.len == 1 &&
			    list_has(&inference.other_models, "dear"));
	}
	assert_contains(vetted(&arena, CONVERSE, "'x':{'fallbacks':'default'}", NULL, &inference),
			"model.models");
}

static void a_calls_bound_covers_what_its_size_does_not_show(void **state)
{
	static const struct {
		const char *path, *members;
		uint64_t least, most;
	} cases[] = {
		{ MESSAGES, "'max_tokens':16", 1016, 2000 },
		{ CONVERSE, "'inferenceConfig':{'maxTokens':5000}", 6000, 7000 },
		{ "/v1/embeddings", "'input':'a'", 1000, 2000 },
		{ RESPONSES, "'metadata':{'max_tokens':1}", 128000, 130000 },
		{ RESPONSES, "'max_tokens':-1", 128000, 130000 },
		{ "/v1/chat/completions", "'max_tokens':1000,'n':20", 20000, 22000 },
		{ "/v1/completions", "'max_tokens':5000,'n':2,'prompt':['a','b']", 20000, 22000 },
		{ "/v1/completions", "'max_tokens':5000,'prompt':[1,2]", 5000, 7000 },
		{ MESSAGES, "'max_tokens':1," BLOCK("{'source':{'type':'base64'}}"), 8000, 10000 },
		{ MESSAGES, "'max_tokens':1," TOOL("{'type':'web_search_1'}"), 1000000, 1100000 },
		{ RESPONSES, "'max_output_tokens':1,'previous_response_id':'r'", 1000000, 1100000 },
	};
	auto_arena struct arena arena = { 0 };
	struct inference inference;
	array_each(row, cases) {
		vetted(&arena, row->path, row->members, "web_search", &inference);
		assert_in_range(cost_bound(&inference, 100), row->least, row->most);
	}
}

#define COUNTS(input, output) "'input_tokens':" #input ",'output_tokens':" #output
#define ITERATIONS(list) "{'usage':{" COUNTS(10, 1) ",'iterations':[" list "]}}"
#define ITERATION(type, input, output) "{'type':'" type "'," COUNTS(input, output) "}"

static void every_attempt_is_counted_once(void **state)
{
	static const struct {
		const char *reply, *input_header;
		struct tokens expected;
	} cases[] = {
		{ ITERATIONS(
			  ITERATION("message", 500, 50) "," ITERATION("fallback_message", 10, 1)),
		  "",
		  { 510, 51 } },
		{ ITERATIONS(ITERATION("fallback_message", 10, 1)), "", { 10, 1 } },
		{ ITERATIONS(ITERATION("message", 4, 1) "," ITERATION("message", 6, 0)),
		  "",
		  { 10, 1 } },
		{ ITERATIONS(ITERATION("compaction", 200, 20)), "", { 210, 21 } },
		{ ITERATIONS(ITERATION("advisor_message", 200, 20) "," ITERATION("message", 10, 1)),
		  "",
		  { 210, 21 } },
		{ "{'usage':{'prompt_tokens':8,'total_tokens':8}}", "", { 8, 0 } },
		{ "{'usage':{'prompt_tokens':8,'completion_tokens':1,'total_tokens':20}}",
		  "",
		  { 8, 12 } },
		{ "{'embedding':[1]}", "7", { 7, 0 } },
		{ "{'amazon-bedrock-invocationMetrics':{'inputTokenCount':3,'outputTokenCount':4,"
		  "'cacheReadInputTokenCount':10,'cacheWriteInputTokenCount':20}}",
		  "",
		  { 33, 4 } },
		{ ITERATIONS(""), "10", { 10, 1 } },
	};
	auto_arena struct arena arena = { 0 };
	array_each(row, cases) {
		auto_buf struct buf out = { 0 };
		struct meter meter = { 0 };
		meter_take_header(&meter, "X-Amzn-Bedrock-Input-Token-Count", row->input_header);
		meter_feed(&meter, quoted(&arena, row->reply), &out);
		meter_end(&meter, &out);
		assert_true(meter.is_final && meter.has_input);
		assert_int_equal(meter_total(&meter).input, row->expected.input);
		assert_int_equal(meter_total(&meter).output, row->expected.output);
	}
}

#define JSON "application/json"
#define FORM "application/x-www-form-urlencoded"
#define MULTIPART "multipart/form-data; boundary=b"
#define PART(head, text) "--b\r\nContent-Disposition: form-data;" head "\r\n\r\n" text "\r\n--b--"

static void an_override_is_found_in_any_body(void **state)
{
	static const struct {
		bool overrides;
		const char *type, *body;
	} cases[] = {
		{ true, JSON, "{'a':[{}],'_method':'DELETE'}" },
		{ true, JSON, "{'\\u005fMETHOD':'DELETE','a':1,'a':2}" },
		{ true, JSON, "{'a':NaN, /* ' */ _method:'DELETE'}" },
		{ true, JSON, "{}\n{'_method':'DELETE'}" },
		{ true, "application/octet-stream", "\xef\xbb\xbf {'_method':'DELETE'}" },
		{ true, JSON "; charset=utf-7", "{'+AF8-method':'DELETE'}" },
		{ true, FORM, "a=1&%5Fmethod=PUT" },
		{ true, FORM, "a=1;+++.method=PUT" },
		{ true, FORM,
		  "_method[aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa]=PUT" },
		{ true, FORM, "%5B_method%5D=PUT" },
		{ true, FORM, "_method%00x=PUT" },
		{ true, "", "X-HTTP-Method-Override=PUT" },
		{ true, "text/plain", "_HttpMethod=PUT" },
		{ true, MULTIPART, PART(" name='_method'", "DELETE") },
		{ true, MULTIPART, PART("\r\n name='\\_me\\thod'", "DELETE") },
		{ true, MULTIPART, PART(" name*0=_me; name*1=thod", "DELETE") },
		{ true, MULTIPART, PART(" name='=?utf-8?b?X21ldGhvZA==?='", "DELETE") },
		{ true, MULTIPART, "--b\nCONTENT-ID: _method\n\nDELETE\n--b--" },
		{ true, "application/xml", "<_method>DELETE</_method>" },
		{ true, "application/atom+xml", "<_method>DELETE</_method>" },
		{ false, JSON "; charset=UTF-8",
		  "{'payment_method':'a','method':'b','text':'_method'}" },
		{ false, JSON, "{'file':{'_method':'x'},'link':'?a&_method=put'}" },
		{ false, FORM, "a=_method&payment_method=card&a[_method]=1" },
		{ false, MULTIPART,
		  PART(" name=f; filename*=utf-8''a.html", "<input name='_method'>") },
		{ false, "application/octet-stream", "a&_method=put" },
	};
	auto_arena struct arena arena = { 0 };
	struct error err;
	array_each(row, cases) {
		struct slice body = quoted(&arena, row->body);
		uint8_t packed[256];
		uLongf len = sizeof packed;
		assert_int_equal(compress(packed, &len, body.ptr, body.len), Z_OK);
		/* Without its header and checksum, it is the raw deflate that some clients send. */
		if ((body_check_override(row->type, "", body, &err) < 0) != row->overrides ||
		    (body_check_override(row->type, "deflate", (struct slice){ packed, len },
					 &err) < 0) != row->overrides ||
		    (body_check_override(row->type, "deflate",
					 (struct slice){ packed + 2, len - 6 }, &err) < 0) !=
			    row->overrides)
			assert_string_equal(row->body, row->overrides ? "refused" : "passes");
	}
	static const uint8_t wide[] = "{\0\"\0_\0m\0e\0t\0h\0o\0d\0\"\0:\0\x31\0}";
	assert_int_equal(body_check_override(JSON, "", (struct slice){ wide, sizeof wide }, &err),
			 -1);
	assert_int_equal(body_check_override(JSON, "br", slice_of_text("x"), &err), -1);
	assert_int_equal(
		body_check_override("application/x-protobuf", "snappy", slice_of_text("x"), &err),
		0);
}

static bool is_masked(const char *secret, const char *part)
{
	struct secrets secrets = { 0 };
	secrets_learn(&secrets, secret);
	char *text = arena_printf(&secrets.arena, "<%s>", part);
	secrets_overwrite(&secrets, text, strlen(text));
	bool is_hidden = strspn(text + 1, "*") == strlen(part);
	assert_true(is_hidden || !strchr(text, '*'));
	arena_free(&secrets.arena);
	return is_hidden;
}

static void a_long_part_of_a_secret_is_masked_like_the_whole(void **state)
{
	uint64_t seed = 1;
	for (int round = 0; round < 500; round++) {
		auto_arena struct arena arena = { 0 };
		size_t len = 10 + seeded_random(&seed) % 150;
		char *secret = arena_alloc(&arena, len + 1);
		for (size_t i = 0; i < len; i++)
			secret[i] = ALPHANUMERIC[seeded_random(&seed) % 62];
		size_t part = len < 24 ? len - 2 : len / 2;
		size_t start = seeded_random(&seed) % (len - part + 1);
		assert_true(is_masked(secret, secret));
		assert_true(is_masked(secret, arena_strndup(&arena, secret + start, part)));
		assert_false(is_masked(secret, arena_strndup(&arena, secret + start, 7)));
	}
}

/* If it were, a guess at the next few bytes could be checked by having it echoed. */
static void the_known_start_of_a_secret_is_not_masked_alone(void **state)
{
	static const char *const cases[][2] = {
		{ "sk-ant-api03-", "Zq81mXw0LpT4vB7nKd2RfYh6c3Ju9sEa" },
		{ "xoxb-123456789012-1234567890123-", "Zq81mXw0LpT4vB7nKd2RfYh6" },
		{ "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJtYWRlLXVwIn0.", "Zq81mXw0LpT4vB7nKd2RfYh6" },
		{ "eC1hY2Nlc3MtdG9rZW46",
		  "WnE4MW1YdzBMcFQ0dkI3bktkMlJmWWg2" }, /* x-access-token: */
	};
	auto_arena struct arena arena = { 0 };
	array_each(row, cases) {
		const char *secret = arena_printf(&arena, "%s%s", (*row)[0], (*row)[1]);
		assert_false(
			is_masked(secret, arena_strndup(&arena, secret, strlen((*row)[0]) + 7)));
		assert_true(is_masked(secret, arena_strndup(&arena, secret, strlen(secret) - 2)));
	}
}

UNIT_GROUP(broker)
{
	const struct CMUnitTest broker[] = {
		cmocka_unit_test(what_the_provider_runs_or_holds_needs_its_word),
		cmocka_unit_test(what_the_client_runs_or_only_mentions_needs_no_word),
		cmocka_unit_test(a_refused_message_refuses_the_body_wherever_it_stands),
		cmocka_unit_test(each_model_that_a_body_names_is_found),
		cmocka_unit_test(a_calls_bound_covers_what_its_size_does_not_show),
		cmocka_unit_test(every_attempt_is_counted_once),
		cmocka_unit_test(an_override_is_found_in_any_body),
		cmocka_unit_test(a_long_part_of_a_secret_is_masked_like_the_whole),
		cmocka_unit_test(the_known_start_of_a_secret_is_not_masked_alone),
	};
	return cmocka_run_group_tests(broker, NULL, NULL);
}
