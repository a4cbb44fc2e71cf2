/* Any server that copies OpenAI's API. The policy names its host, and its key if it has one. */
#include "base/text.h"
#include "providers/provider.h"

const struct provider compatible_provider = {
	.name = "openai-compatible",
	.example = { .host = "openrouter.ai" },
	.variables = openai_variables,
	.endpoints = openai_endpoints,
	.model_letters = ALPHANUMERIC ".-_:/",
};
