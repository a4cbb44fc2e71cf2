/* The calls that are inference, for each provider. Nothing else on their hosts can be reached. */
#include "base/text.h"
#include "programs/broker/parsers.h"
#include "wire/broker.h"

enum {
	LONGEST_MODEL = 2048
};

enum kind {
	TURN,
	CHAT,
	EMBEDDING,
	COUNTING,
	LISTING
};

static const struct endpoint {
	enum provider provider;
	enum kind kind;
	const char *start; /* for Vertex, after the place; for Mantle, after MANTLE_PREFIX */
	const char *end;   /* what follows the model, or NULL if the path names none */
} endpoints[] = {
	{ PROVIDER_ANTHROPIC, TURN, "/v1/messages" },
	{ PROVIDER_ANTHROPIC, COUNTING, "/v1/messages/count_tokens" },
	{ PROVIDER_ANTHROPIC, LISTING, "/v1/models" },
	{ PROVIDER_ANTHROPIC, LISTING, "/v1/models/", "" },
	{ PROVIDER_BEDROCK, TURN, "/model/", "/invoke" },
	{ PROVIDER_BEDROCK, TURN, "/model/", "/invoke-with-response-stream" },
	{ PROVIDER_BEDROCK, TURN, "/model/", "/converse" },
	{ PROVIDER_BEDROCK, TURN, "/model/", "/converse-stream" },
	{ PROVIDER_BEDROCK, COUNTING, "/model/", "/count-tokens" },
	{ PROVIDER_BEDROCK, TURN, "/anthropic/v1/messages" },
	{ PROVIDER_BEDROCK, COUNTING, "/anthropic/v1/messages/count_tokens" },
	{ PROVIDER_BEDROCK, CHAT, "/openai/v1/chat/completions" },
	{ PROVIDER_BEDROCK, TURN, "/openai/v1/responses" },
	{ PROVIDER_BEDROCK, CHAT, "/v1/chat/completions" },
	{ PROVIDER_BEDROCK, TURN, "/v1/responses" },
	{ PROVIDER_BEDROCK, LISTING, "/v1/models" },
	{ PROVIDER_VERTEX, COUNTING, "/publishers/anthropic/models/count-tokens:rawPredict" },
	{ PROVIDER_VERTEX, TURN, "/publishers/anthropic/models/", ":rawPredict" },
	{ PROVIDER_VERTEX, TURN, "/publishers/anthropic/models/", ":streamRawPredict" },
	{ PROVIDER_OPENAI, CHAT, "/v1/chat/completions" },
	{ PROVIDER_OPENAI, CHAT, "/v1/completions" },
	{ PROVIDER_OPENAI, TURN, "/v1/responses" },
	{ PROVIDER_OPENAI, TURN, "/v1/responses/compact" },
	{ PROVIDER_OPENAI, COUNTING, "/v1/responses/input_tokens" },
	{ PROVIDER_OPENAI, EMBEDDING, "/v1/embeddings" },
	{ PROVIDER_OPENAI, LISTING, "/v1/models" },
	{ PROVIDER_OPENAI, LISTING, "/v1/models/", "" },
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
	const char *model =
		with_slashes_decoded(arena, arena_strndup(arena, target->decoded + strlen(start),
							  strlen(target->decoded) - around));
	const char *letters = provider == PROVIDER_VERTEX ? ALPHANUMERIC ".-_@"
			      : provider == PROVIDER_BEDROCK && text_starts(model, "arn:")
				      ? ALPHANUMERIC ".-_:/"
				      : ALPHANUMERIC ".-_:";
	return strlen(model) <= LONGEST_MODEL && text_only(model, letters) && !strstr(model, "//")
		       ? model
		       : NULL;
}

static int check_query(struct arena *arena, enum kind kind, const char *query, struct error *err)
{
	if (!query || text_equal(query, "beta=true") || text_equal(query, "alt=sse"))
		return 0;
	if (kind != LISTING)
		return fail(err, "a model call can have no query but beta=true or alt=sse");
	for (char *rest = arena_strdup(arena, query), *pair; (pair = strsep(&rest, "&"));)
		if (!is_word_of(strsep(&pair, "=[%"),
				"beta limit after after_id before_id lifecycle client_version"))
			return fail(err,
				    "a list of models can have no query but that for its pages");
	return 0;
}

int provider_admit(struct arena *arena, enum provider provider, const char *place,
		   const char *method, const struct target_parts *target,
		   struct inference *inference, struct error *err)
{
	bool is_mantle =
		provider == PROVIDER_BEDROCK && text_starts(target->path, MANTLE_PREFIX "/");
	const char *prefix = provider == PROVIDER_VERTEX ? arena_printf(arena, "/v1/%s", place)
			     : is_mantle                 ? MANTLE_PREFIX
							 : "";
	array_each(endpoint, endpoints) {
		enum kind kind = endpoint->kind;
		if (endpoint->provider != provider || (is_mantle && endpoint->end) ||
		    !text_equal(method, kind == LISTING ? "GET" : "POST"))
			continue;
		const char *start = arena_printf(arena, "%s%s", prefix, endpoint->start);
		const char *model =
			endpoint->end ? model_between(arena, provider, start, endpoint->end, target)
				      : NULL;
		if (endpoint->end ? !model : !text_equal(target->path, start))
			continue;
		*inference = (struct inference){ .model = model,
						 .is_turn = kind != COUNTING && kind != LISTING,
						 .has_no_output = kind == EMBEDDING,
						 .is_listing = kind == LISTING,
						 .is_openai = provider == PROVIDER_OPENAI ||
							      kind == CHAT ||
							      text_ends(start, "/responses"),
						 .is_chat = kind == CHAT,
						 .is_mantle = is_mantle };
		return check_query(arena, kind, target->query, err);
	}
	return fail(err, "%s %.200s is not an inference call; cordon forwards only those to %s%s%s",
		    method, target->path, provider_names[provider], *place ? " in " : "", place);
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
