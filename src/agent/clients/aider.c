/* aider. */
#include "agent/clients/client.h"
#include "policy/decide.h"

static void settle(struct arena *arena, const struct policy *policy, bool is_attended,
		   struct client_start *start)
{
	/* Its history would otherwise lie in the project. */
	list_add_all(
		arena, &start->variables,
		(const char *[]){ "AIDER_ANALYTICS=false", "AIDER_CHECK_UPDATE=false",
				  "AIDER_SHOW_RELEASE_NOTES=false", "AIDER_GITIGNORE=false",
				  "AIDER_CHAT_HISTORY_FILE=" SANDBOX_HOME "/.aider.chat.history.md",
				  "AIDER_INPUT_HISTORY_FILE=" SANDBOX_HOME "/.aider.input.history",
				  "LITELLM_LOCAL_MODEL_COST_MAP=True", NULL });
	/* With a list of prices that has none, it takes LiteLLM's own in place of a download. */
	vec_push(arena, &start->needs->files,
		 (struct client_file){ ".aider/caches/model_prices_and_context_window.json",
				       "{\"none\":{}}\n" });
	for (size_t index = 0; index < model_count(policy); index++)
		if (is_openrouter(model_at(policy, index))) {
			vec_push(arena, &start->variables, "OPENROUTER_API_KEY=" PLACEHOLDER);
			list_printf(arena, &start->variables, "OPENROUTER_API_BASE=%s",
				    model_url(arena, index, "/v1"));
		}
}

static const struct login logins[] = {
	{ { "ANTHROPIC_API_KEY" }, PROVIDER_anthropic, "ANTHROPIC_API_BASE ANTHROPIC_BASE_URL" },
	{ { "OPENAI_API_KEY" }, PROVIDER_openai, "OPENAI_BASE_URL OPENAI_API_BASE" },
	{ { "GEMINI_API_KEY" }, PROVIDER_gemini, "GEMINI_API_BASE" },
	{ { "AZURE_API_KEY" }, PROVIDER_azure },
	{ { "OPENROUTER_API_KEY", ".aider/oauth-keys.env" },
	  PROVIDER_compatible,
	  "OPENROUTER_API_BASE",
	  OPENROUTER_URL },
	{ { 0 } }
};

const struct agent_client aider_client = {
	.name = "aider",
	.title = "aider",
	.settle = settle,
	.logins = logins,
	.takes_several = true,
	.continue_words = "--restore-chat-history",
	.model_variables = "AIDER_*MODEL",
};
