#include "agent/ask.h"

#include "agent/transcript.h"
#include "base/text.h"
#include "client/supervisor.h"
#include "runtime/runtime.h"

enum {
	LONGEST_ANSWER_TOKENS = 4096
};

static json_t *describe_question(const struct provider *provider, const char *model,
				 const char *instructions, const char *question)
{
	enum api api = provider_turn(provider)->api;
	if (api == API_GEMINI)
		return json_pack("{s{s[{so}]}s[{sss[{so}]}]s{si}}", "systemInstruction", "parts",
				 "text", json_text(instructions), "contents", "role", "user",
				 "parts", "text", json_text(question), "generationConfig",
				 "maxOutputTokens", LONGEST_ANSWER_TOKENS);
	if (api == API_OPENAI)
		return json_pack("{sssis[{ssso}{ssso}]}", "model", model, "max_completion_tokens",
				 LONGEST_ANSWER_TOKENS, "messages", "role", "system", "content",
				 json_text(instructions), "role", "user", "content",
				 json_text(question));
	return json_pack("{sssisos[{ssso}]}",
			 provider->body_version ? "anthropic_version" : "model",
			 provider->body_version ? provider->body_version : model, "max_tokens",
			 LONGEST_ANSWER_TOKENS, "system", json_text(instructions), "messages",
			 "role", "user", "content", json_text(question));
}

/* HTTP/1.0, so that the reply ends with its connection and has no chunks. */
static void write_request(struct buf *out, const struct asker *asker, const char *instructions,
			  const char *question)
{
	auto_arena struct arena arena = { 0 };
	const struct provider *provider = provider_of(asker->like->policy);
	const struct credential_description *credential = asker->like->credentials.at;
	json_auto_t *body = describe_question(provider, asker->model, instructions, question);
	const char *text = json_as_text(&arena, must_have(body));
	buf_printf(out, "POST %s", provider_turn_path(&arena, provider, credential, asker->model));
	if (provider->version_parameter)
		buf_printf(out, "?%s=%s", provider->version_parameter, credential->version);
	buf_printf(out,
		   " HTTP/1.0\r\nHost: 127.0.0.1:%d\r\nAuthorization: Bearer " PLACEHOLDER
		   "\r\n%sContent-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
		   MODEL_PORT,
		   json_object_get(body, "system") && !provider->body_version
			   ? "anthropic-version: 2023-06-01\r\n"
			   : "",
		   strlen(text), text);
}

/* Nothing of the work runs there, so the lightest runtime will do. */
static int make_policy(struct arena *arena, const struct asker *asker, struct policy *policy,
		       struct error *err)
{
	static const char *const settings[] = { "workspace.mode=empty", "toolchains=[]",
						"limits.timeout=2m", "task.name=cordon monitor" };
	const struct policy *real = asker->like->policy;
	struct policy_source source = { 0 };
	array_each(setting, settings)
		vec_push(arena, &source.overrides,
			 (struct override){ OVERRIDE_SET, "the monitor", "", *setting });
	if (policy_load(arena, all_runtimes, &source, policy, err) < 0)
		return -1;
	policy->model = real->model;
	policy->model.models = policy->model.hosted_tools = (string_list){ 0 };
	policy->model.others = (struct model_list){ 0 };
	policy->network.hosts = real->network.hosts;
	policy->network.ca_file = real->network.ca_file;
	policy->network.parent_proxy = real->network.parent_proxy;
	return 0;
}

/* The caller has the record of the call from here on. */
static json_t *take_record(const struct store *store, const char *id)
{
	static const char *const framing[] = { "v", "seq", "time", "run", "event", "prev", "call" };
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(follower_close) struct follower log = NO_FOLLOWER;
	struct error ignored;
	json_t *event = NULL;
	if (!*id || run_open(store, id, &run) < 0)
		return NULL;
	while ((event = follower_next(&log, run.dir, AUDIT_FILE)) &&
	       !text_equal(json_get_text(event, "event"), "model.call"))
		json_decref(event);
	array_each(key, framing)
		json_object_del(event, *key);
	run_remove(store, id, &ignored);
	return event;
}

static const char *text_of_reply(struct arena *arena, const json_t *reply)
{
	const json_t *choice = json_array_get(json_object_get(reply, "choices"), 0),
		     *candidate = json_array_get(json_object_get(reply, "candidates"), 0);
	auto_buf struct buf text = { 0 };
	buf_add_text(&text, json_get_text(json_object_get(choice, "message"), "content"));
	json_each(part, candidate ? json_object_get(json_object_get(candidate, "content"), "parts")
				  : json_object_get(reply, "content"))
		if (!json_get_bool(part, "thought"))
			buf_add_text(&text, json_get_text(part, "text"));
	return arena_strdup(arena, buf_text(&text));
}

bool asker_is_spent(const struct asker *asker)
{
	return usage_tokens(&asker->usage) >= asker->most_tokens ||
	       budget_pools_spent(&asker->like->pools);
}

const char *ask_model(struct arena *arena, struct asker *asker, const char *instructions,
		      const char *question, json_t **call, struct error *err)
{
	auto_buf struct buf request = { 0 };
	struct policy policy;
	struct run_spec spec = { .policy = &policy,
				 .redactor = asker->like->redactor,
				 .pools = asker->like->pools,
				 .capture_size = MIB,
				 .is_trial = true };
	if (make_policy(arena, asker, &policy, err) < 0)
		return NULL;
	vec_push(arena, &spec.credentials, asker->like->credentials.at[0]);
	vec_push(arena, &spec.argv, "/proc/self/exe");
	vec_push(arena, &spec.argv, ASK_WORD);
	write_request(&request, asker, instructions, question);
	json_auto_t *result =
		supervise_in_child(arena, asker->store, &spec, slice_of(&request), err);
	if (!result)
		return NULL;
	usage_add_json(&asker->usage, json_object_get(result, "usage"));
	*call = take_record(asker->store, json_get_text(result, "id"));
	const char *body = strstr(json_get_text(result, "stdout"), "\r\n\r\n");
	json_auto_t *reply = body ? json_parse(slice_of_text(body)) : NULL;
	if (!body)
		return fail_null(err, "%s%s", json_get_text(result, "reason"),
				 json_get_text(result, "stderr_summary"));
	if (json_get_int(*call, "status") != 200)
		return fail_null(err, "its call gave %lld: %.300s", json_get_int(*call, "status"),
				 json_get_text(json_object_get(reply, "error"), "message"));
	return text_of_reply(arena, reply);
}
