/* opencode. */
#include "agent/clients/client.h"
#include "base/text.h"

#define STORED(provider) ".local/share/opencode/auth.json", provider ".key"

/* Of a server that it does not know, it can offer only the models that the policy names. */
static json_t *describe_server(const struct model_policy *model)
{
	json_t *models = json_object();
	vec_each(name, &model->models)
		if (!strpbrk(*name, "*?["))
			json_put(models, *name, json_object());
	return json_pack("{ssso}", "npm", "@ai-sdk/openai-compatible", "models", models);
}

static void add_provider(struct arena *arena, const struct policy *policy, size_t index,
			 json_t *all)
{
	static const char *const known[PROVIDER_COUNT][2] = {
		[PROVIDER_anthropic] = { "anthropic", "/v1" },
		[PROVIDER_openai] = { "openai", "/v1" },
		[PROVIDER_gemini] = { "google", "/v1beta" },
		[PROVIDER_azure] = { "azure", "/openai/v1" },
		[PROVIDER_compatible] = { "openrouter", "/v1" },
	};
	const struct model_policy *model = model_at(policy, index);
	const char *const *row = known[model->provider];
	bool is_unknown = model->provider == PROVIDER_compatible && !is_openrouter(model);
	if (!row[0])
		return;
	json_t *provider = is_unknown ? describe_server(model) : json_object();
	json_put(provider, "options",
		 json_pack("{ssss}", "baseURL", model_url(arena, index, row[1]), "apiKey",
			   PLACEHOLDER));
	json_put(all, is_unknown ? arena_printf(arena, "server%zu", index + 1) : row[0], provider);
}

static void settle(struct arena *arena, const struct policy *policy, bool is_attended,
		   struct client_start *start)
{
	json_t *all = json_object(), *names = json_array();
	for (size_t index = 0; index < model_count(policy); index++)
		add_provider(arena, policy, index, all);
	json_each_member(name, provider, all)
		json_push(names, json_text(name));
	json_auto_t *settings = json_pack("{sbsssoso}", "autoupdate", false, "share", "disabled",
					  "enabled_providers", names, "provider", all);
	list_printf(arena, &start->variables, "OPENCODE_CONFIG_CONTENT=%s",
		    json_as_text(arena, settings));
	/* With these it takes its plugin library, which only plugins need, for installed. */
	vec_push(arena, &start->needs->files,
		 (struct client_file){ ".config/opencode/node_modules/.keep", "" });
	vec_push(arena, &start->needs->files,
		 (struct client_file){ ".config/opencode/package-lock.json",
				       "{\"packages\":{\"\":{\"dependencies\":{\"@opencode-ai/"
				       "plugin\":\"*\"}}}}\n" });
	list_add_all(arena, &start->variables,
		     (const char *[]){ "OPENCODE_DISABLE_AUTOUPDATE=1",
				       "OPENCODE_DISABLE_MODELS_FETCH=1",
				       "OPENCODE_DISABLE_LSP_DOWNLOAD=1", NULL });
}

static const struct login logins[] = {
	{ { "ANTHROPIC_API_KEY", STORED("anthropic") }, PROVIDER_anthropic, "ANTHROPIC_BASE_URL" },
	{ { "OPENAI_API_KEY", STORED("openai") }, PROVIDER_openai, "OPENAI_BASE_URL" },
	{ { "GEMINI_API_KEY", STORED("google") }, PROVIDER_gemini },
	{ { "GOOGLE_GENERATIVE_AI_API_KEY" }, PROVIDER_gemini },
	{ { "OPENROUTER_API_KEY", STORED("openrouter") },
	  PROVIDER_compatible,
	  NULL,
	  OPENROUTER_URL },
	{ { 0 } }
};

const struct agent_client opencode_client = {
	.name = "opencode",
	.title = "opencode",
	.settle = settle,
	.logins = logins,
	.takes_several = true,
	.instructions = ".config/opencode/AGENTS.md",
	.continue_words = "--continue",
};
