/* What a sandbox has spent of each capability's budget, over its whole life. */
#pragma once

#include "rules/decision.h"

struct ledger {
	VEC(struct account) accounts;
};

/*
 * Charges every required capability, or none. If one does not fit, the decision becomes a denial
 * that says so. A decision that is a denial is not charged, and must not be released.
 */
void ledger_reserve(struct arena *lasting, struct ledger *ledger, const struct policy *policy,
		    struct arena *arena, struct decision *decision);
/* For a reservation whose action was then denied. */
void ledger_release(struct ledger *ledger, const struct decision *decision);
