/* What cordon-broker reads: targets and bodies from inside, and replies from upstream. */
#include "programs/broker/parsers.h"
#include "targets.h"

#define PLACE "projects/p/locations/r"

static void check_path(struct slice input)
{
	auto_arena struct arena arena = { 0 };
	struct target_parts target;
	struct inference inference;
	struct error err;
	for (const struct provider *const *each = providers; *each; each++) {
		const struct provider *provider = *each;
		if (target_parse(&arena, input, &target, &err) < 0)
			continue;
		const char *sent =
			target.query ? arena_printf(&arena, "%s?%s", target.path, target.query)
				     : target.path;
		const char *ended =
			arena_printf(&arena, "%s/", with_slashes_decoded(&arena, target.decoded));
		require(same_bytes(slice_of_text(sent), input) && !strpbrk(sent, " \r\n#"));
		require(target.decoded[0] == '/' && !strpbrk(target.decoded, "\\;?#\r\n"));
		require(!strchr(ended, '%') && !strstr(target.decoded, "//") &&
			!strstr(ended, "/./") && !strstr(ended, "/../"));
		if (provider_admit(&arena, provider, PLACE, "POST", &target, &inference, &err) < 0)
			continue;
		require(text_starts(target.path, provider == &bedrock_provider
							 ? (inference.model ? "/model/" : "/")
						 : provider == &vertex_provider
							 ? "/v1/" PLACE
							   "/publishers/anthropic/models/"
							 : "/v1/"));
		require(inference.model ? strstr(ended, inference.model) != NULL
					: !strchr(target.path, '%'));
	}
}

const struct target url_target = {
	"url",
	check_path,
	{ BYTES("/v1/messages?beta=true"), BYTES("/model/arn:aws:bedrock:r:1:p%2Fm/invoke"),
	  BYTES("/v1/" PLACE "/publishers/anthropic/models/m@1:streamRawPredict?alt=sse"),
	  BYTES("/a/%2e%2E/b%20c/..;/?_%6dethod=x"), BYTES("/v1/responses/compact"),
	  BYTES("/mantle/anthropic/v1/messages") },
};

/* Jansson is the judge of what is JSON, except that it takes no lone surrogate. */
static void check_against_jansson(struct slice input, const json_t *body)
{
	json_error_t error;
	auto_marks struct marks marks = { 0 };
	json_auto_t *lenient = value_to_json(reply_read(&marks, input));
	json_auto_t *expected = json_loadb(
		input.len ? (const char *)input.ptr : "", input.len,
		JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
	require(!body || json_equal(body, lenient));
	/* It overlooks a NUL after a number or a word. */
	if (input.len && memchr(input.ptr, 0, input.len))
		require(!body);
	else if (expected)
		require(json_equal(body, expected));
	else
		require(!body || text_starts(error.text, "invalid Unicode"));
}

/* Nothing changes but stream_options. */
static void check_asking_for_usage(struct slice input, const struct value *root, const json_t *body)
{
	const json_t *options = json_object_get(body, "stream_options");
	auto_buf struct buf asking = { 0 };
	auto_marks struct marks marks = { 0 };
	struct error err;
	if (!json_object_size(body) ||
	    (options && !json_is_null(options) && !json_is_object(options)))
		return;
	body_ask_for_usage(input, root, &asking);
	json_auto_t *changed = value_to_json(body_read(&marks, slice_of(&asking), NULL, &err)),
		    *expected = json_deep_copy(body);
	if (!json_is_object(options))
		json_put(expected, "stream_options", json_object());
	json_put(json_object_get(expected, "stream_options"), "include_usage", json_true());
	require(json_equal(changed, expected));
}

static void check_overrides(struct slice input, const json_t *body)
{
	static const char *const types[] = { "", "application/json", "multipart/form-data",
					     "text/xml" };
	struct error err;
	array_each(type, types) {
		int status = body_check_override(*type, "", input, &err);
		require(status < 0 || !json_object_get(body, "_method"));
	}
	body_check_override("", "deflate", input, &err);
}

static bool take_item(void *lists, const char *key, const struct value *item)
{
	if (!json_object_get(lists, key))
		json_object_set_new_nocheck(lists, key, json_array());
	json_push(json_object_get(lists, key), value_to_json(item));
	return true;
}

/* The items that are taken and the rest make up the same body. */
static void check_taking_items(struct slice input, const json_t *body)
{
	auto_marks struct marks marks = { 0 };
	struct error err;
	json_auto_t *lists = json_object();
	json_auto_t *rest = value_to_json(
		body_read(&marks, input, &(struct item_taker){ take_item, lists }, &err));
	json_each_member(key, items, lists)
		json_array_extend(json_object_get(rest, key), items);
	require(body ? json_equal(body, rest) : !rest);
}

static bool passes_vetting(struct arena *arena, const struct provider *provider, struct slice input,
			   struct inference *inference)
{
	auto_marks struct marks rest = { 0 };
	struct error err;
	return vet_body(arena, &(struct vetting){ provider }, input, &rest, inference, &err) == 0;
}

static void check_body(struct slice input)
{
	auto_arena struct arena arena = { 0 };
	auto_marks struct marks marks = { 0 };
	struct error err;
	const struct value *root = body_read(&marks, input, NULL, &err);
	json_auto_t *refs = body_pushed_refs(input), *body = value_to_json(root);
	json_auto_t *amount = body_amount(root, "/a~1b/0/amount");
	json_auto_t *commits = pack_commits(input);
	require(json_array_size(commits) <= 10);
	check_against_jansson(input, body);
	check_taking_items(input, body);
	check_asking_for_usage(input, root, body);
	check_overrides(input, body);
	require(json_array_size(refs) <= MOST_PUSHED_REFS && (!amount || json_is_string(amount)));
	require(!passes_vetting(&arena, &gemini_provider, input,
				&(struct inference){ .api = API_GEMINI }) ||
		json_is_object(body));
	for (const struct provider *const *each = providers; *each; each++) {
		struct inference inference = { 0 };
		size_t index;
		json_t *tool;
		if (!passes_vetting(&arena, *each, input, &inference))
			continue;
		require(json_is_object(body));
		json_each(message, json_object_get(body, "messages"))
			require(!json_is_string(json_object_get(message, "container")));
		require(cost_bound(&inference, input.len) > input.len);
		require(!json_array_size(json_object_get(body, "mcp_servers")));
		json_array_foreach(json_object_get(body, "tools"), index, tool)
			require(!text_starts(json_get_text(tool, "type"), "web_") &&
				!text_starts(json_get_text(tool, "type"), "code_"));
		require(text_equal(inference.model ? inference.model : "",
				   json_get_text(body, "model")));
	}
}

const struct target body_target = {
	"body",
	check_body,
	{ BYTES("{\"model\":\"m\",\"tools\":[{\"type\":\"custom\"},{\"name\":\"n\"}]}"),
	  BYTES("{\"tools\":[{\"t\\u0079pe\":\"web_search_20250305\"}],\"mcp_servers\":[{}]}"),
	  BYTES("{\"messages\":[{\"content\":[{\"source\":{\"type\":\"url\",\"url\":\"u\"}}]}]}"),
	  BYTES("{\"input\":{\"invokeModel\":{\"body\":\"eyJ0b29scyI6W119\"}}}"),
	  BYTES("{\"a/b\":[{\"amount\":1.25e1,\"other\":\"3\"}]}"),
	  BYTES("{\"a\":[\"\\ud83d\\ude00\\\\ud83d\\u0000\\n\xc3\xa9\",-0.1e-2,true,null]} \n"),
	  BYTES("{\"messages\":[{\"container\":\"c\"},\"over a block\\n\\\\n\\\"\\t of text "
		"\\\\\"],\"input\":[1]}"),
	  BYTES("{\"a\":1,\"b\":1,\"c\":1,\"d\":1,\"e\":1,\"f\":1,\"g\":1,\"h\":1,\"i\":1,\"j\":1,"
		"\"k\":1,\"l\":1,\"m\":1,\"aa\":1}"),
	  BYTES("[\"\\ud83dx\\ude00\\ud83d\\u0041\"]"),
	  BYTES("{\"stream_options\":{\"a\":[null,{}]},\"_method\":\"PUT\",\"n\":2}"),
	  BYTES("--b\r\nContent-Disposition: form-data; "
		"name=\"%5fmethod\"\r\n\r\na=1&.method[]=PUT"),
	  BYTES("\x78\x9c\x8b\xcf\x4d\x2d\xc9\xc8\x4f\x01\x00\x0b\x57\x02\xe1"),
	  BYTES("0059"
		"0000000000000000000000000000000000000000 1111111111111111111111111111111111111111 "
		"r\0y0000"),
	  BYTES("0000PACK\000\000\000\002\000\000\000\002\032x\001\001\012\000\365\377tree\012\012O"
		"ne\012\022G\002\361g\026x\001\001\007\000\370\377\012\010\220\006\002Tw\004\212"
		"\001v"),
	  BYTES("{\"tools\":{\"url_context\":{}},\"model\":\"models/"
		"m\",\"contents\":[{\"parts\":[{\"inlineData\":{}},{\"functionCall\":{\"args\":1}}]"
		"}]}") },
};

static struct meter metered(struct meter meter, struct slice input, bool in_pieces, struct buf *out)
{
	struct slice piece;
	json_auto_t *ids = json_object();
	meter.reply_ids = ids;
	if (!in_pieces)
		meter_feed(&meter, input, out);
	for (struct cutter cutter = cutter_of(input); in_pieces && cutter_next(&cutter, &piece);)
		meter_feed(&meter, piece, out);
	meter_end(&meter, out);
	return meter;
}

/* However a reply is cut, the same is counted and the same is passed on. */
static void check_stream(struct slice input)
{
	static const struct meter kinds[] = { { REPLY_PLAIN },
					      { REPLY_EVENTS },
					      { REPLY_FRAMES },
					      { REPLY_EVENTS, .hides_usage = true } };
	array_each(kind, kinds) {
		auto_buf struct buf whole_out = { 0 }, cut_out = { 0 };
		struct meter whole = metered(*kind, input, false, &whole_out),
			     cut = metered(*kind, input, true, &cut_out);
		require(meter_total(&whole).input == meter_total(&cut).input &&
			meter_total(&whole).output == meter_total(&cut).output);
		require(whole.is_final == cut.is_final);
		require(same_bytes(slice_of(&whole_out), slice_of(&cut_out)));
		require(kind->hides_usage ? whole_out.len <= input.len
					  : same_bytes(slice_of(&whole_out), input));
	}
}

const struct target stream_target = {
	"stream",
	check_stream,
	{ BYTES("{\"usage\":{\"input_tokens\":3,\"output_tokens\":4,\"iterations\":[{\"input_"
		"tokens\":1}]}}"),
	  BYTES("event: a\r\ndata: {\"message\":{\"usage\":{\"input_tokens\":3}}}\r\n\r\n"
		"data:{\"usage\":{\"output_tokens\":9}}\n\n"),
	  BYTES("data: {\"choices\":[],\"usage\":{\"completion_tokens\":2}}\n\ndata: [DONE]\n\n"),
	  BYTES("\0\0\0\x2d\0\0\0\1crc1h{\"usage\":{\"outputTokens\":7}}crc2"),
	  BYTES("\0\0\0\x44\0\0\0\0crc1{\"bytes\":\"eyJ1c2FnZSI6eyJvdXRwdXRfdG9rZW5zIjo1fX0=\"}"
		"crc2") },
};

#define SECRET "s3cr/t+made-up"

/* However a reply is cut, the same is passed on, with no form of the secret and no long part. */
static void check_scrub(struct slice input)
{
	static struct secrets secrets;
	struct scrubber scrubber = { 0 };
	auto_buf struct buf out = { 0 }, at_once = { 0 };
	struct slice piece;
	secrets_learn(&secrets, SECRET);
	for (struct cutter cutter = cutter_of(input); cutter_next(&cutter, &piece);) {
		auto_buf struct buf next = { 0 };
		buf_add(&scrubber.held, piece.ptr, piece.len);
		scrub_take(&scrubber, &secrets, NULL, !cutter.rest.len, &next);
		buf_add(&out, buf_text(&next), next.len);
	}
	buf_free(&scrubber.held);
	buf_add(&at_once, input.ptr, input.len);
	secrets_overwrite(&secrets, at_once.data, at_once.len);
	require(out.len == input.len && same_bytes(slice_of(&out), slice_of(&at_once)));
	vec_each(form, &secrets.forms)
		require(!memmem(buf_text(&out), out.len, form->text, form->len - 2));
}

const struct target scrub_target = {
	"scrub",
	check_scrub,
	{ BYTES("{\"a\":\"" SECRET SECRET "\"}"), BYTES("s3cr%2Ft%2Bmade-up s3cr\\/t+made-up"),
	  BYTES("Basic czNjci90K21hZGUtdXA=") },
};
