#include "providers/provider.h"

#include "base/text.h"

#define ADDRESS_OF(id, name) &id##_provider,
const struct provider *const providers[] = { PROVIDERS(ADDRESS_OF) NULL };

const struct provider *provider_of(const struct policy *policy)
{
	return policy->model.provider == PROVIDER_NONE ? NULL : providers[policy->model.provider];
}

const char *provider_expand(struct arena *arena, const char *template,
			    const struct credential_description *credential)
{
	return provider_expand_for(arena, template, credential, 0);
}

const char *provider_expand_for(struct arena *arena, const char *template,
				const struct credential_description *credential, size_t model)
{
	auto_buf struct buf out = { 0 };
	if (!strchr(template, '$'))
		return template;
	const struct placeholder words[] = {
		{ "$url", arena_printf(arena, "http://127.0.0.1:%zu", MODEL_PORT + model) },
		{ "$region", credential->region },
		{ "$project", credential->project },
		{ "$place", credential->place },
		{ "$version", credential->version },
	};
	while (*template) {
		const struct placeholder *found = NULL;
		array_each(word, words)
			if (word->value && text_starts(template, word->name))
				found = word;
		buf_add(&out, found ? found->value : template, found ? strlen(found->value) : 1);
		template += found ? strlen(found->name) : 1;
	}
	return arena_strdup(arena, buf_text(&out));
}

bool provider_has_api(const struct provider *provider, enum api api)
{
	for (const struct endpoint *endpoint = provider->endpoints; endpoint->start; endpoint++)
		if (endpoint->api == api)
			return true;
	return false;
}

bool is_startup_probe(const char *path)
{
	for (const struct provider *const *each = providers; *each; each++)
		if ((*each)->startup_probe && text_starts(path, (*each)->startup_probe))
			return true;
	return false;
}

const struct endpoint *provider_turn(const struct provider *provider)
{
	const struct endpoint *turn = provider->endpoints;
	while (turn->kind != ENDPOINT_TURN && turn->kind != ENDPOINT_CHAT)
		turn++;
	return turn;
}

const char *provider_turn_path(struct arena *arena, const struct provider *provider,
			       const struct credential_description *credential, const char *model)
{
	const struct endpoint *turn = provider_turn(provider);
	auto_buf struct buf path = { 0 };
	buf_add_text(&path, provider_expand(arena, turn->start, credential));
	for (const char *at = model; turn->end && *at; at++)
		buf_printf(&path, *at == '/' ? "%%2F" : "%c", *at);
	return arena_printf(arena, "%s%s", path.data, turn->end ? turn->end : "");
}
