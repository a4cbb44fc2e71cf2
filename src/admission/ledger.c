#include "admission/ledger.h"

#include <inttypes.h>

#include "base/text.h"

struct account {
	const struct capability *capability;
	struct decimal total;
	uint64_t count;
};

static struct account *find_account(const struct ledger *ledger, const char *name)
{
	vec_each(account, &ledger->accounts)
		if (text_equal(account->capability->name, name))
			return account;
	return NULL;
}

/* Why it does not fit, or NULL. */
static const char *refuse(struct arena *arena, const struct account *account,
			  const struct required_capability *required)
{
	const struct capability *budget = account->capability;
	if (capability_bounds_amounts(budget) && !required->has_amount)
		return arena_printf(
			arena,
			"capabilities.%s.%s is set, and the request has no amount that can be read",
			budget->name, budget->max_total.stated ? "max_total" : "max_each");
	if (budget->max_each.stated &&
	    decimal_compare(required->amount, budget->max_each.value) > 0)
		return arena_printf(arena, "%s is more than capabilities.%s.max_each, which is %s",
				    decimal_format(required->amount).text, budget->name,
				    decimal_format(budget->max_each.value).text);
	struct decimal left = decimal_subtract(budget->max_total.value, account->total);
	if (budget->max_total.stated && decimal_compare(required->amount, left) > 0)
		return arena_printf(
			arena,
			"%s is more than the %s left of capabilities.%s.max_total, which is %s",
			decimal_format(required->amount).text, decimal_format(left).text,
			budget->name, decimal_format(budget->max_total.value).text);
	if (budget->max_count && account->count >= budget->max_count)
		return arena_printf(arena,
				    "it would go past capabilities.%s.max_count, which is %" PRIu64,
				    budget->name, budget->max_count);
	return NULL;
}

static const char *with_spending(struct arena *arena, const struct account *account,
				 const char *refusal)
{
	const char *uses = arena_printf(arena, "%" PRIu64 " use%s", account->count,
					account->count == 1 ? "" : "s");
	if (!capability_bounds_amounts(account->capability))
		return arena_printf(arena, "%s; spent so far: %s", refusal, uses);
	return arena_printf(arena, "%s; spent so far: %s, in %s", refusal,
			    decimal_format(account->total).text, uses);
}

static void release_first(struct ledger *ledger, const struct decision *decision, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const struct required_capability *required = &decision->required.at[i];
		struct account *account = find_account(ledger, required->capability);
		if (account && required->has_amount)
			account->total = decimal_subtract(account->total, required->amount);
		if (account && account->count)
			account->count--;
	}
}

void ledger_reserve(struct arena *lasting, struct ledger *ledger, const struct policy *policy,
		    struct arena *arena, struct decision *decision)
{
	if (decision->verdict == VERDICT_DENY)
		return;
	if (!ledger->accounts.len)
		vec_each(capability, &policy->capabilities)
			vec_push(lasting, &ledger->accounts, (struct account){ capability });
	vec_each(required, &decision->required) {
		struct account *account = find_account(ledger, required->capability);
		if (!account)
			continue;
		const char *refusal = refuse(arena, account, required);
		if (refusal) {
			release_first(ledger, decision, (size_t)(required - decision->required.at));
			decision_deny(decision, required, with_spending(arena, account, refusal));
			return;
		}
		if (required->has_amount)
			account->total = decimal_add(account->total, required->amount);
		account->count++;
	}
}

void ledger_release(struct ledger *ledger, const struct decision *decision)
{
	release_first(ledger, decision, decision->required.len);
}
