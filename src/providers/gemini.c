/* Google's Gemini API, with a key from AI Studio. */
#include "base/text.h"
#include "providers/provider.h"

#define HOST "generativelanguage.googleapis.com"

static int find(struct search *search, struct credential *credential)
{
	static const char *const names[] = { "GEMINI_API_KEY", "GOOGLE_API_KEY",
					     "GOOGLE_GENERATIVE_AI_API_KEY" };
	credential->about.host = HOST;
	array_each(name, names)
		if (variable(*name) && (!search->chosen || text_equal(search->chosen, *name)))
			return header_from_variable(search, credential, "x-goog-api-key", "",
						    *name);
	return fail(search->err, "there is no credential; set GEMINI_API_KEY");
}

static const struct placeholder variables[] = { { "GOOGLE_GEMINI_BASE_URL", "$url" },
						{ "GEMINI_API_BASE", "$url/v1beta" },
						{ "GEMINI_API_KEY GOOGLE_GENERATIVE_AI_API_KEY",
						  PLACEHOLDER },
						{ 0 } };

/* clang-format off */
#define ENDPOINTS(models) \
	{ models "/", ":generateContent", ENDPOINT_TURN, API_GEMINI }, \
	{ models "/", ":streamGenerateContent", ENDPOINT_TURN, API_GEMINI }, \
	{ models "/", ":countTokens", ENDPOINT_COUNTING, API_GEMINI }, \
	{ models "/", ":embedContent", ENDPOINT_EMBEDDING, API_GEMINI }, \
	{ models "/", ":batchEmbedContents", ENDPOINT_EMBEDDING, API_GEMINI }, \
	{ models, NULL, ENDPOINT_LISTING, API_GEMINI }, \
	{ models "/", "", ENDPOINT_LISTING, API_GEMINI }
/* clang-format on */

static const struct endpoint endpoints[] = {
	ENDPOINTS("/v1beta/models"), ENDPOINTS("/v1/models"), ENDPOINTS("/v1alpha/models"), { 0 }
};

const struct provider gemini_provider = {
	.name = "gemini",
	.find = find,
	.example = { .host = HOST },
	.variables = variables,
	.endpoints = endpoints,
	.model_letters = ALPHANUMERIC ".-_",
	.key_parameter = "key",
	.account_headers =
		(const char *const[]){ "x-goog-user-project", "x-goog-request-params", NULL },
	/* The prompt's count includes what was cached, and only the total includes thinking. */
	.usage = { "usageMetadata",
		   { .input = "promptTokenCount", .output = "candidatesTokenCount" } },
};
