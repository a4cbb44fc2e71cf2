/* The words for the policy's enums, in their order. */
#include "policy/policy.h"

const char *const trust_names[] = { "trusted", "reviewed", "generated", "regulated", NULL };
const char *const tier_names[] = { "container", "gvisor", "microvm", "confidential", NULL };
const char *const workspace_mode_names[] = { "direct", "staged", "empty", "synced", NULL };
const char *const severity_names[] = { "unknown", "negligible", "low", "medium",
				       "high",    "critical",   NULL };
const char *const verdict_names[] = { "allow", "ask", "deny", NULL };

#define PROVIDER_NAME(id, name) name,
const char *const provider_names[] = { PROVIDERS(PROVIDER_NAME) NULL };
#define NAME_OF(name) #name,
const char *const agent_kind_names[] = { AGENT_CLIENTS(NAME_OF) "command", NULL };
const char *const toolchain_names[] = { TOOLCHAINS(NAME_OF) NULL };
