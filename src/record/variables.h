/* The values among a policy's variables that are secrets, and that no image may hold. */
#pragma once

#include "policy/policy.h"

/* Each is NAME=VALUE, where VALUE may be a part of the variable's. */
string_list policy_secrets(struct arena *arena, const struct policy *policy);
