#include "policy/services.h"

const char *const provider_names[] = { "anthropic", "bedrock", "vertex", "openai", NULL };
