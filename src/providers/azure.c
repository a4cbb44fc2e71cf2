/* Azure OpenAI. The resource's host comes from the variable that its SDKs read. */
#include "base/text.h"
#include "providers/provider.h"

#define USUAL_VERSION "2024-10-21"

/* LiteLLM has names of its own, and a key goes with the host that is named alike. */
static int find_host(struct search *search, struct credential *credential, const char *key)
{
	const char *url = text_equal(key, "AZURE_API_KEY") && variable(key)
				  ? first_variable("AZURE_API_BASE", "AZURE_OPENAI_ENDPOINT")
				  : first_variable("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE");
	credential->about.host = "";
	if (search->has_endpoint)
		return 0;
	if (!url || !matches_wholly(url, "^https://"
					 "[A-Za-z0-9-]{1,63}\\.(openai|cognitiveservices|"
					 "services\\.ai)\\.azure\\.(com|us)/?$"))
		return fail(search->err,
			    "set AZURE_OPENAI_ENDPOINT to https://RESOURCE.openai.azure.com; only "
			    "the policy can choose another host, with model.endpoint");
	url += strlen("https://");
	credential->about.host = arena_strndup(search->arena, url, strcspn(url, "/"));
	return 0;
}

static int find(struct search *search, struct credential *credential)
{
	const char *version = first_variable("OPENAI_API_VERSION", "AZURE_API_VERSION");
	const char *key = search->chosen                     ? search->chosen
			  : variable("AZURE_OPENAI_API_KEY") ? "AZURE_OPENAI_API_KEY"
							     : "AZURE_API_KEY";
	if (version && !text_only(version, ALPHANUMERIC "-."))
		return fail(search->err, "OPENAI_API_VERSION is malformed");
	credential->about.version = version ? version : USUAL_VERSION;
	if (!variable(key) && !variable("AZURE_OPENAI_AD_TOKEN"))
		return fail(search->err, "there is no credential; set AZURE_OPENAI_API_KEY or "
					 "AZURE_OPENAI_AD_TOKEN");
	if (find_host(search, credential, key) < 0)
		return -1;
	return variable(key) ? header_from_variable(search, credential, "api-key", "", key)
			     : header_from_variable(search, credential, "Authorization", "Bearer ",
						    "AZURE_OPENAI_AD_TOKEN");
}

static const struct placeholder variables[] = {
	{ "AZURE_OPENAI_ENDPOINT AZURE_API_BASE", "$url" },
	{ "AZURE_OPENAI_API_KEY AZURE_API_KEY", PLACEHOLDER },
	{ "OPENAI_API_VERSION AZURE_API_VERSION", "$version" },
	{ 0 }
};

/* A deployment's name stands for the model. */
static const struct endpoint endpoints[] = {
	{ "/openai/deployments/", "/chat/completions", ENDPOINT_CHAT, API_OPENAI },
	{ "/openai/deployments/", "/completions", ENDPOINT_CHAT, API_OPENAI },
	{ "/openai/deployments/", "/embeddings", ENDPOINT_EMBEDDING, API_OPENAI },
	{ "/openai/responses", NULL, ENDPOINT_TURN, API_OPENAI },
	{ "/openai/responses/compact", NULL, ENDPOINT_TURN, API_OPENAI },
	{ "/openai/models", NULL, ENDPOINT_LISTING, API_OPENAI },
	{ "/openai/v1/chat/completions", NULL, ENDPOINT_CHAT, API_OPENAI },
	{ "/openai/v1/responses", NULL, ENDPOINT_TURN, API_OPENAI },
	{ "/openai/v1/responses/compact", NULL, ENDPOINT_TURN, API_OPENAI },
	{ "/openai/v1/embeddings", NULL, ENDPOINT_EMBEDDING, API_OPENAI },
	{ "/openai/v1/models", NULL, ENDPOINT_LISTING, API_OPENAI },
	{ 0 }
};

const struct provider azure_provider = {
	.name = "azure",
	.find = find,
	.example = { .host = "example.openai.azure.com", .version = USUAL_VERSION },
	.variables = variables,
	.endpoints = endpoints,
	.model_letters = ALPHANUMERIC ".-_",
	.version_parameter = "api-version",
	/* With this, it would reach a deployment that the path does not name. */
	.account_headers = (const char *const[]){ "azureml-model-deployment", "x-ms-oai-*", NULL },
};
