/* What a sandbox has spent of each capability's budget, over its whole life. */
#pragma once

#include "rules/decision.h"

struct ledger {
	VEC(struct account) accounts;
};

/*
 * Charges every demand, or none. If one does not fit, the ruling becomes a denial that says so.
 * A ruling that is a denial is not charged, and must not be released.
 */
void ledger_reserve(struct arena *lasting, struct ledger *ledger, const struct policy *policy,
		    struct arena *arena, struct ruling *ruling);
/* For a reservation whose action was then denied. */
void ledger_release(struct ledger *ledger, const struct ruling *ruling);
