/* Who or what is to blame for an ending. */
#include "base/text.h"
#include "record/result.h"

const char *const cause_names[] = { NULL, "work", "environment", "model", "judge", "operator" };

enum cause cause_named(const char *name)
{
	for (enum cause cause = CAUSE_WORK; cause < CAUSE_COUNT; cause++)
		if (text_equal(name, cause_names[cause]))
			return cause;
	return CAUSE_NONE;
}

enum cause cause_in(const json_t *ending)
{
	const char *outcome = json_get_text(ending, "outcome"),
		   *limit = json_get_text(ending, "limit");
	enum cause stated = cause_named(json_get_text(ending, "cause"));
	if (!*outcome || text_equal(outcome, "ok"))
		return CAUSE_NONE;
	if (stated)
		return stated;
	if (text_equal(outcome, "stopped") || text_starts(limit, "total_") ||
	    text_equal(limit, "until"))
		return CAUSE_OPERATOR;
	return text_equal(outcome, "refused") || text_equal(outcome, "error") ||
			       text_equal(outcome, "lost")
		       ? CAUSE_ENVIRONMENT
		       : CAUSE_WORK;
}

enum cause result_blame(const struct result *result)
{
	if (*result->model_fault)
		return CAUSE_MODEL;
	return vec_any(target, &result->targets, !target->has_answered) ? CAUSE_ENVIRONMENT
									: CAUSE_WORK;
}

const char *describe_unanswered(struct arena *arena, const string_list *targets)
{
	return arena_printf(arena, "its granted target%s %s never answered",
			    targets->len == 1 ? "" : "s", text_list(arena, targets, ""));
}

const char *result_explain_blame(struct arena *arena, const struct result *result)
{
	string_list silent = { 0 };
	if (*result->model_fault)
		return arena_printf(arena, "its last model call failed: %s", result->model_fault);
	vec_each(target, &result->targets)
		if (!target->has_answered)
			vec_push(arena, &silent, target->name);
	return silent.len ? describe_unanswered(arena, &silent) : NULL;
}
