#include "rules/service_call.h"

#include "base/text.h"

enum {
	GIT_PROBE_SIZE = 4
};

static struct required_capability required_by_rule(struct arena *arena, const struct policy *policy,
						   const struct service *service,
						   const struct service_rule *rule,
						   const struct service_call *call)
{
	const char *cause = arena_printf(arena, "rule %td of services.%s matches",
					 rule - service->rules.at + 1, service->name);
	struct error unread;
	if (!rule->capability)
		return (struct required_capability){
			CAPABILITY_SERVICE, service->name, .verdict = rule->decision.verdict,
			.why = arena_printf(arena, "%s, and its decision is %s", cause,
					    verdict_names[rule->decision.verdict])
		};
	struct required_capability required =
		required_by(arena, policy, rule->capability, (struct word){ .text = service->name },
			    &(struct command_rule){ .decision = rule->decision }, cause);
	required.has_amount =
		rule->amount && decimal_parse(json_get_text(call->amounts, rule->amount),
					      &required.amount, &unread) == 0;
	if (rule->amount && !required.has_amount && required.verdict != VERDICT_DENY) {
		required.verdict = VERDICT_DENY;
		required.why = arena_printf(
			arena,
			"%s, and needs an amount at %s: a plain number, not negative, in a body "
			"that is sent as application/json, with no query",
			cause, rule->amount);
	}
	return required;
}

/* Before a large push, git sends one with no ref in it, to test its credentials. */
static bool only_reads_repository(const struct service_call *call)
{
	if (text_equal(call->method, "GET"))
		return text_equal(call->path, "/info/refs") &&
		       (text_equal(call->query, "service=git-upload-pack") ||
			text_equal(call->query, "service=git-receive-pack"));
	return text_equal(call->method, "POST") && !*call->query &&
	       (text_equal(call->path, "/git-upload-pack") ||
		(text_equal(call->path, "/git-receive-pack") && call->refs &&
		 call->size == GIT_PROBE_SIZE));
}

static struct required_capability required_by_call(struct arena *arena, const struct policy *policy,
						   const struct service *service,
						   const struct service_call *call)
{
	const struct service_rule *rule = service_rule_for(service, call->method, call->path);
	struct required_capability required = { CAPABILITY_SERVICE, service->name,
						.verdict = VERDICT_DENY };
	bool is_push = service->is_git && text_equal(call->method, "POST") &&
		       text_equal(call->path, "/git-receive-pack") && !*call->query;
	if (grant_has_expired(&service->grant) || (rule && grant_has_expired(&rule->grant)))
		required.why = arena_printf(arena, "the grant in services.%s ran out (until)",
					    service->name);
	else if (strstr(call->path, ENCODED_SLASH) && !service->encoded_slashes)
		required.why = arena_printf(arena,
					    "the path has %%2F, which servers read in two ways; "
					    "services.%s.encoded_slashes: true allows it",
					    service->name);
	else if (rule)
		return required_by_rule(arena, policy, service, rule, call);
	else if (service->is_git && only_reads_repository(call))
		return (struct required_capability){ CAPABILITY_SERVICE, service->name,
						     .why = "the git preset allows fetching" };
	else if (is_push && json_array_size(call->refs))
		return required_by(arena, policy, CAPABILITY_EXTERNAL_WRITE,
				   (struct word){ .text = service->name }, NULL,
				   "it is a git push");
	else if (is_push)
		required.why =
			"a push must be unsigned and name 1 to 20,000 refs, so that they can "
			"be shown";
	else
		required.why = arena_printf(arena, "no rule of services.%s.rules matches %s %.200s",
					    service->name, call->method, call->path);
	return required;
}

struct decision evaluate_service_call(struct arena *arena, const struct policy *policy,
				      const struct service *service,
				      const struct service_call *call)
{
	struct decision decision = { 0 };
	decision_add(arena, &decision, required_by_call(arena, policy, service, call));
	json_each(ref, service->is_git ? call->refs : NULL) {
		const char *new_id =
			json_is_string(ref) ? strchr(json_string_value(ref), ' ') : NULL;
		if (new_id && new_id[1 + strspn(new_id + 1, "0")] == ' ' &&
		    decision.required.len == 1)
			decision_add(arena, &decision,
				     required_by(arena, policy, CAPABILITY_DESTRUCTIVE,
						 (struct word){ .text = service->name }, NULL,
						 "it is a git push that deletes"));
	}
	return decision;
}
