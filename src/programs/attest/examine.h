#pragma once

#include "base/json.h"

/* The verdict on the question of attestation/verify.c, or {error} if the policy is at fault. */
json_t *examine(const json_t *question);
