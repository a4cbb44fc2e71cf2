/* OpenAI's own API. */
#include "base/text.h"
#include "providers/provider.h"

#define HOST "api.openai.com"

/* A ChatGPT workspace's access token for Codex is for another host than a key is. */
static int access_token(struct search *search, struct credential *credential)
{
	if (!text_starts(variable("CODEX_ACCESS_TOKEN"), "at-"))
		return fail(search->err, "CODEX_ACCESS_TOKEN must be a token that starts with at-");
	credential->about.host = "chatgpt.com";
	credential->about.base = "/backend-api/codex";
	if (header_from_variable(search, credential, "Authorization", "Bearer ",
				 "CODEX_ACCESS_TOKEN") < 0)
		return -1;
	return add_more_header(search, credential, "ChatGPT-Account-ID",
			       variable("CHATGPT_ACCOUNT_ID"));
}

int add_openai_account(struct search *search, struct credential *credential)
{
	if (add_more_header(search, credential, "OpenAI-Organization", variable("OPENAI_ORG_ID")) <
	    0)
		return -1;
	return add_more_header(search, credential, "OpenAI-Project", variable("OPENAI_PROJECT_ID"));
}

static int find(struct search *search, struct credential *credential)
{
	credential->about.host = HOST;
	if (!variable("OPENAI_API_KEY"))
		return variable("CODEX_ACCESS_TOKEN")
			       ? access_token(search, credential)
			       : fail(search->err, "there is no credential; set OPENAI_API_KEY");
	if (header_from_variable(search, credential, "Authorization", "Bearer ", "OPENAI_API_KEY") <
	    0)
		return -1;
	return add_openai_account(search, credential);
}

const struct placeholder openai_variables[] = { { "OPENAI_BASE_URL OPENAI_API_BASE", "$url/v1" },
						{ "OPENAI_API_KEY", PLACEHOLDER },
						{ 0 } };

const struct endpoint openai_endpoints[] = {
	{ "/v1/chat/completions", NULL, ENDPOINT_CHAT, API_OPENAI },
	{ "/v1/completions", NULL, ENDPOINT_CHAT, API_OPENAI },
	{ "/v1/responses", NULL, ENDPOINT_TURN, API_OPENAI },
	{ "/v1/responses/compact", NULL, ENDPOINT_TURN, API_OPENAI },
	{ "/v1/responses/input_tokens", NULL, ENDPOINT_COUNTING, API_OPENAI },
	{ "/v1/embeddings", NULL, ENDPOINT_EMBEDDING, API_OPENAI },
	{ "/v1/models", NULL, ENDPOINT_LISTING, API_OPENAI },
	{ "/v1/models/", "", ENDPOINT_LISTING, API_OPENAI },
	{ 0 }
};

const struct provider openai_provider = {
	.name = "openai",
	.find = find,
	.example = { .host = HOST },
	.variables = openai_variables,
	.endpoints = openai_endpoints,
	.model_letters = ALPHANUMERIC ".-_:",
	.account_headers = (const char *const[]){ "openai-organization", "openai-project",
						  "chatgpt-account-id", NULL },
};
