/* An agent that knows the limits wastes no turns on them. Clients cut long descriptions. */
#include "base/text.h"
#include "mcp/session.h"
#include "rules/evaluate.h"

enum {
	MOST_NAMED = 12
};

void brief_on_workspace(struct buf *out, const struct policy *policy)
{
	static const char *const modes[] = {
		[WORKSPACE_DIRECT] =
			"It is not staged: changes reach the operator's real files at "
			"once. Secret files are hidden, and those that the host executes "
			"are read-only",
		[WORKSPACE_STAGED] = "It is staged: a private copy without the secret files, and "
				     "nothing reaches the real files until the operator exports it",
		[WORKSPACE_SYNCED] = "It is not staged: changes reach the operator's real files "
				     "after each command. "
				     "Secret files are hidden, and changes to those that the host "
				     "executes are held back",
		[WORKSPACE_EMPTY] = "It is not staged: it starts empty, and is dropped at the end",
	};
	buf_printf(out, "The workspace is %s. %s. %s", policy->workspace.at,
		   modes[policy->workspace.mode],
		   policy->image.writable ? "Any other path can be used too, until the end."
					  : "Paths must lie in it or in /tmp.");
}

static void add_list(struct buf *out, const char *label, const string_list *items)
{
	for (size_t i = 0; i < items->len && i < MOST_NAMED; i++)
		buf_printf(out, "%s%s", i ? ", " : label, items->at[i]);
	if (items->len > MOST_NAMED)
		buf_printf(out, " and %zu more", items->len - MOST_NAMED);
	buf_add_text(out, items->len ? "." : "");
}

static void add_network(struct arena *arena, struct buf *out, const struct policy *policy)
{
	string_list hosts = granted_hosts(arena, policy);
	add_list(out, " The network reaches only ", &hosts);
	if (policy_asks_about_hosts(policy))
		buf_add_text(out, " A host that is not granted needs approval.");
	else if (!hosts.len)
		buf_add_text(out, " There is no network.");
}

static const char *budget_of(struct arena *arena, const struct capability *capability)
{
	auto_buf struct buf text = { 0 };
	if (capability->max_each.stated)
		buf_printf(&text, ", %s each", decimal_format(capability->max_each.value).text);
	if (capability->max_total.stated)
		buf_printf(&text, ", %s in all", decimal_format(capability->max_total.value).text);
	if (capability->max_count)
		buf_printf(&text, ", %llu times", (unsigned long long)capability->max_count);
	return text.len ? arena_printf(arena, "%s (at most%s)", capability->name, text.data + 1)
			: NULL;
}

static void add_rules(struct arena *arena, struct buf *out, const struct policy *policy)
{
	static const char *const built_in[][2] = {
		{ CAPABILITY_DESTRUCTIVE, "destructive commands" },
		{ CAPABILITY_EXTERNAL_WRITE, "writes to outside systems" },
		{ CAPABILITY_SENSITIVE_READ, "reads of sensitive paths" },
	};
	string_list by_verdict[VERDICT_DENY + 1] = { 0 }, budgets = { 0 };
	array_each(entry, built_in)
		if (policy->commands.builtin)
			vec_push(arena, &by_verdict[capability_verdict(policy, (*entry)[0])],
				 (*entry)[1]);
	enum verdict opaque = capability_verdict(policy, CAPABILITY_OPAQUE);
	if (opaque != VERDICT_ALLOW)
		vec_push(arena, &by_verdict[opaque],
			 "interpreters and scripts (such as python3, node or a shell loop)");
	vec_each(rule, &policy->commands.rules) {
		auto_buf struct buf words = { 0 };
		enum verdict verdict = rule->decision.stated
					       ? rule->decision.verdict
					       : capability_verdict(policy, rule->capability);
		vec_each(word, &rule->argv)
			buf_printf(&words, " %s", *word);
		list_printf(arena, &by_verdict[verdict], "`%.80s`", words.data + 1);
	}
	if (policy->commands.fallback != VERDICT_ALLOW) {
		vec_push(arena, &by_verdict[policy->commands.fallback], "every other command");
		add_list(out, " Allowed: ", &by_verdict[VERDICT_ALLOW]);
	}
	add_list(out, policy->approvals.enabled ? " The operator must approve: " : " Refused: ",
		 &by_verdict[VERDICT_ASK]);
	add_list(out, " Denied: ", &by_verdict[VERDICT_DENY]);
	vec_each(capability, &policy->capabilities)
		if (budget_of(arena, capability))
			vec_push(arena, &budgets, budget_of(arena, capability));
	add_list(out, " Budgets: ", &budgets);
}

void brief_on_commands(struct buf *out, const struct policy *policy)
{
	auto_arena struct arena arena = { 0 };
	add_network(&arena, out, policy);
	buf_printf(out, " A command may take %s, and the sandbox has %s of memory.",
		   format_duration(policy->commands.timeout.value).text,
		   format_size(policy->limits.memory.value).text);
	if (policy->commands.on_failure == FAILURE_STOP)
		buf_add_text(out, " The first command that fails ends the sandbox.");
	add_rules(&arena, out, policy);
	buf_add_text(out, " If something is denied, tell the user; do not look for a way round.");
}
