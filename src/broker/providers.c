/* The calls that are inference, for each provider. Nothing else on their hosts can be reached. */
#include "base/text.h"
#include "broker/parsers.h"

enum {
	LONGEST_MODEL = 2048
};

static const struct {
	enum provider provider;
	bool is_turn;
	const char *start; /* for Vertex, after the place */
	const char *end;   /* what follows the model, or NULL if the body names that */
} calls[] = {
	{ PROVIDER_ANTHROPIC, true, "/v1/messages" },
	{ PROVIDER_ANTHROPIC, false, "/v1/messages/count_tokens" },
	{ PROVIDER_BEDROCK, true, "/model/", "/invoke" },
	{ PROVIDER_BEDROCK, true, "/model/", "/invoke-with-response-stream" },
	{ PROVIDER_BEDROCK, true, "/model/", "/converse" },
	{ PROVIDER_BEDROCK, true, "/model/", "/converse-stream" },
	{ PROVIDER_BEDROCK, false, "/model/", "/count-tokens" },
	{ PROVIDER_VERTEX, false, "/publishers/anthropic/models/count-tokens:rawPredict" },
	{ PROVIDER_VERTEX, true, "/publishers/anthropic/models/", ":rawPredict" },
	{ PROVIDER_VERTEX, true, "/publishers/anthropic/models/", ":streamRawPredict" },
	{ PROVIDER_OPENAI, true, "/v1/chat/completions" },
	{ PROVIDER_OPENAI, true, "/v1/responses" },
	{ PROVIDER_OPENAI, true, "/v1/responses/compact" },
	{ PROVIDER_OPENAI, false, "/v1/responses/input_tokens" },
};

/* The path as it is sent must have the same shape, so that only the model's id holds an escape. */
static const char *model_between(struct arena *arena, enum provider provider, const char *start,
				 const char *end, const struct target_parts *target)
{
	size_t around = strlen(start) + strlen(end);
	if (strlen(target->decoded) <= around || !text_starts(target->path, start) ||
	    !text_ends(target->path, end) ||
	    memchr(target->path + strlen(start), '/', strlen(target->path) - around))
		return NULL;
	const char *model = arena_strndup(arena, target->decoded + strlen(start),
					  strlen(target->decoded) - around);
	bool is_arn = provider == PROVIDER_BEDROCK && text_starts(model, "arn:");
	return strlen(model) <= LONGEST_MODEL && text_only(model, is_arn ? ALPHANUMERIC ".-_:/"
								  : provider == PROVIDER_BEDROCK
									  ? ALPHANUMERIC ".-_:"
									  : ALPHANUMERIC ".-_@")
		       ? model
		       : NULL;
}

int provider_admit(struct arena *arena, enum provider provider, const char *place,
		   const char *method, const struct target_parts *target,
		   struct inference *inference, struct error *err)
{
	if (target->query && !text_equal(target->query, "beta=true") &&
	    !text_equal(target->query, "alt=sse"))
		return fail(err, "a model call can have no query but beta=true or alt=sse");
	array_each(call, calls) {
		if (call->provider != provider || !text_equal(method, "POST"))
			continue;
		const char *start = provider == PROVIDER_VERTEX
					    ? arena_printf(arena, "/v1/%s%s", place, call->start)
					    : call->start;
		*inference = (struct inference){
			call->end ? model_between(arena, provider, start, call->end, target) : NULL,
			call->is_turn, text_ends(call->start, "/completions")
		};
		if (call->end ? inference->model != NULL : text_equal(target->path, start))
			return 0;
	}
	return fail(err, "only inference passes, and this is no such call to %s%s%s",
		    provider_names[provider], *place ? " in " : "", place);
}

json_t *refusal_body(int status, const char *message)
{
	const char *type = status == 429   ? "rate_limit_error"
			   : status >= 500 ? "api_error"
			   : status == 403 ? "permission_error"
					   : "invalid_request_error";
	json_t *text = json_text(message);
	/* Bedrock's clients read the outer message, and the others the inner one. */
	return json_pack("{sssOs{ssso}}", "type", "error", "message", text, "error", "type", type,
			 "message", text);
}
