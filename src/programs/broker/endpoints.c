/* Matches a call to one of its provider's endpoints. Nothing else on that host can be reached. */
#include "base/text.h"
#include "programs/broker/parsers.h"

enum {
	LONGEST_MODEL = 2048
};

/* The path as it is sent must have the same shape, so that only the model's id holds an escape. */
static const char *model_between(struct arena *arena, const struct provider *provider,
				 const char *start, const char *end,
				 const struct target_parts *target)
{
	size_t around = strlen(start) + strlen(end);
	if (strlen(target->decoded) <= around || !text_starts(target->path, start) ||
	    !text_ends(target->path, end) ||
	    memchr(target->path + strlen(start), '/', strlen(target->path) - around))
		return NULL;
	const char *model =
		with_slashes_decoded(arena, arena_strndup(arena, target->decoded + strlen(start),
							  strlen(target->decoded) - around));
	const char *letters = provider->takes_arns && text_starts(model, "arn:")
				      ? ALPHANUMERIC ".-_:/"
				      : provider->model_letters;
	return strlen(model) <= LONGEST_MODEL && text_only(model, letters) && !strstr(model, "//")
		       ? model
		       : NULL;
}

static bool is_parameter(const char *pair, const char *name)
{
	return name && text_starts(pair, name) && pair[strlen(name)] == '=';
}

static bool passes(const struct provider *provider, enum endpoint_kind kind, char *pair)
{
	if (text_equal(pair, "beta=true") || text_equal(pair, "alt=sse"))
		return true;
	if (is_parameter(pair, provider->version_parameter))
		return text_only(strchr(pair, '=') + 1, ALPHANUMERIC "-.");
	return kind == ENDPOINT_LISTING &&
	       is_word_of(strsep(&pair, "=[%"), "beta limit after after_id before_id lifecycle "
						"client_version pageSize pageToken");
}

static int take_query(struct arena *arena, const struct provider *provider, enum endpoint_kind kind,
		      const char *query, struct inference *inference, struct error *err)
{
	auto_buf struct buf kept = { 0 };
	for (char *rest = query ? arena_strdup(arena, query) : NULL, *pair;
	     (pair = strsep(&rest, "&"));) {
		if (is_parameter(pair, provider->key_parameter))
			continue;
		buf_printf(&kept, "%s%s", kept.len ? "&" : "", pair);
		if (!passes(provider, kind, pair))
			return fail(err, kind == ENDPOINT_LISTING
						 ? "a list of models can have no query but that "
						   "for its pages"
						 : "a model call can have no query but beta=true, "
						   "alt=sse or its API's version");
	}
	inference->query = kept.len ? arena_strdup(arena, kept.data) : NULL;
	return 0;
}

int provider_admit(struct arena *arena, const struct provider *provider, const char *place,
		   const char *method, const struct target_parts *target,
		   struct inference *inference, struct error *err)
{
	const struct credential_description credential = { .place = place };
	const char *prefix = provider->second_host.prefix;
	bool is_second = prefix && text_starts(target->path, arena_printf(arena, "%s/", prefix));
	for (const struct endpoint *endpoint = provider->endpoints; endpoint->start; endpoint++) {
		enum endpoint_kind kind = endpoint->kind;
		if ((is_second && endpoint->end) ||
		    !text_equal(method, kind == ENDPOINT_LISTING ? "GET" : "POST"))
			continue;
		const char *start =
			arena_printf(arena, "%s%s", is_second ? prefix : "",
				     provider_expand(arena, endpoint->start, &credential));
		const char *model =
			endpoint->end ? model_between(arena, provider, start, endpoint->end, target)
				      : NULL;
		if (endpoint->end ? !model : !text_equal(target->path, start))
			continue;
		*inference = (struct inference){
			.model = model,
			.is_turn = kind != ENDPOINT_COUNTING && kind != ENDPOINT_LISTING,
			.has_no_output = kind == ENDPOINT_EMBEDDING,
			.is_listing = kind == ENDPOINT_LISTING,
			.api = endpoint->api,
			.is_chat = kind == ENDPOINT_CHAT,
			.is_for_second_host = is_second,
		};
		return take_query(arena, provider, kind, target->query, inference, err);
	}
	return fail(err, "%s %.200s is not an inference call; cordon forwards only those to %s%s%s",
		    method, target->path, provider->name, place ? " in " : "", place ? place : "");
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
