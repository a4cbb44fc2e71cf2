#include "record/context.h"

#include "base/text.h"
#include "base/units.h"

const char *describe_limit(struct arena *arena, const struct policy *policy, const char *name)
{
	const struct limits *limits = &policy->limits;
	if (text_equal(name, "until"))
		return arena_printf(arena, "the grant of %s ran out (until)",
				    policy_first_expiry(policy)->path);
	if (text_equal(name, "timeout"))
		return arena_printf(arena, "the time ran out after %s (limits.timeout, --timeout)",
				    format_duration(limits->timeout.value).text);
	if (text_equal(name, "memory"))
		return arena_printf(
			arena, "the sandbox ran out of its %s of memory (limits.memory, --memory)",
			format_size(limits->memory.value).text);
	if (text_equal(name, "pids"))
		return arena_printf(
			arena,
			"the sandbox reached its %llu processes and threads (limits.pids, --pids)",
			(unsigned long long)limits->pids.value);
	if (text_equal(name, "disk"))
		return arena_printf(arena, "the %s grew by more than %s (limits.disk)",
				    policy->setup.is_running ? "image"
				    : policy->image.writable ? "writable root or the workspace"
				    : policy->workspace.mode == WORKSPACE_SYNCED
					    ? "workspace"
					    : "staged workspace",
				    format_size(limits->disk.value).text);
	if (text_equal(name, "home"))
		return arena_printf(arena, "the agent's home grew by more than %s (limits.disk)",
				    format_size(limits->disk.value).text);
	if (text_equal(name, "cache"))
		return arena_printf(
			arena, "the cache grew past %s (limits.cache and limits.disk together)",
			format_size(limits->cache.value + limits->disk.value).text);
	if (text_equal(name, "turns") || text_equal(name, "tokens"))
		return arena_printf(arena, "the budget of %llu is spent (limits.%s)",
				    (unsigned long long)(text_equal(name, "turns")
								 ? limits->turns.value
								 : limits->tokens.value),
				    name);
	if (text_equal(name, "cost"))
		return arena_printf(arena, "the budget of %s is spent (limits.cost)",
				    format_amount(limits->cost.value).text);
	if (text_equal(name, "total_tokens"))
		return "the batch's budget of tokens is spent (--total-tokens)";
	if (text_equal(name, "total_cost"))
		return "the batch's budget is spent (--total-cost)";
	if (text_equal(name, "tmp"))
		return arena_printf(arena,
				    "the sandbox filled its %s of scratch space (limits.tmp)",
				    format_size(limits->tmp.value).text);
	const struct limit *stream = text_equal(name, "input") ? &limits->input : &limits->output;
	return arena_printf(arena, "the %s went over %s (limits.%s)", name,
			    format_size(stream->value).text, name);
}

void context_conclude(struct context *context, enum outcome outcome, const char *reason)
{
	result_conclude(context->arena, &context->result, ending_of(outcome, reason));
}

void context_blame(struct context *context, enum outcome outcome, enum cause cause,
		   const char *reason)
{
	struct ending ending = ending_of(outcome, reason);
	ending.cause = cause;
	result_conclude(context->arena, &context->result, ending);
}

void context_note_target(struct context *context, const char *name, bool has_answered)
{
	vec_each(target, &context->result.targets)
		if (text_equal(target->name, name)) {
			target->has_answered |= has_answered;
			return;
		}
	vec_push(context->arena, &context->result.targets,
		 (struct target_health){ arena_strdup(context->arena, name), has_answered });
}

void context_hit_limit(struct context *context, const char *limit)
{
	if (context->result.rank < RANK_CAUSE)
		result_conclude(
			context->arena, &context->result,
			(struct ending){ RANK_CAUSE, OUTCOME_LIMIT,
					 describe_limit(context->arena, context->policy, limit),
					 limit });
}

void context_fall_short(struct context *context, int code, const char *action)
{
	struct error err;
	error_format(&err, code, "the supervisor cannot %s", action);
	context_conclude(context, OUTCOME_ERROR, err.text);
}

void context_fail(struct context *context, const struct error *err)
{
	struct result *result = &context->result;
	if (result->outcome == OUTCOME_REFUSED)
		return;
	if (result->reason)
		vec_push(context->arena, &context->notices, result->reason);
	result_conclude(context->arena, result,
			(struct ending){ RANK_OVERRULING, OUTCOME_ERROR, err->text });
}

void context_lose_runtime(struct context *context, const char *cause)
{
	const struct policy *policy = context->policy;
	if (!context->runtime_error)
		context->runtime_error =
			policy->host ? arena_printf(context->arena,
						    "the sandbox on %s was lost: %.1500s",
						    policy->host, cause)
				     : arena_printf(context->arena, "%s failed: %.1500s",
						    policy->runtime, cause);
}

bool context_record(struct context *context, const char *event, json_t *fields)
{
	struct error err;
	/* Calls that are allowed are each logged, so a workload could fill the host's disk. */
	if ((uint64_t)context->audit.size > LARGEST_AUDIT_LOG && !context_is_concluded(context))
		context_conclude(context, OUTCOME_ERROR,
				 arena_printf(context->arena,
					      "the audit log is over %s, so the run is ended",
					      format_size(LARGEST_AUDIT_LOG).text));
	if (audit_write(&context->audit, event, fields, &err) == 0)
		return true;
	if (context->result.outcome != OUTCOME_ERROR)
		context_fail(context, &err);
	return false;
}

void context_add_notice(struct context *context, const char *notice)
{
	if (!notice)
		return;
	vec_push(context->arena, &context->notices, notice);
	vec_push(context->arena, &context->result.notices, notice);
}
