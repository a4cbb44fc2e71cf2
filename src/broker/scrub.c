/* Keeps a secret that an upstream repeats from coming back in. Lengths stay as they are. */
#include "base/text.h"
#include "broker/parsers.h"

enum {
	SHORTEST_ENCODED = 9
};

const char *percent_encoded(struct arena *arena, const char *text, const char *kept)
{
	auto_buf struct buf out = { 0 };
	for (; *text; text++)
		if (strchr(ALPHANUMERIC "-._~", *text) || strchr(kept, *text))
			buf_add_byte(&out, *text);
		else
			buf_printf(&out, "%%%02X", (uint8_t)*text);
	return arena_strdup(arena, buf_text(&out));
}

static int longest_first(const void *left, const void *right)
{
	size_t a = strlen(*(const char *const *)left), b = strlen(*(const char *const *)right);
	return (a < b) - (a > b);
}

static void add_form(struct secrets *secrets, const char *form)
{
	if (list_has(&secrets->forms, form))
		return;
	vec_push(&secrets->arena, &secrets->forms, arena_strdup(&secrets->arena, form));
	secrets->longest = strlen(form) > secrets->longest ? strlen(form) : secrets->longest;
	/* An event ends in a line feed, which must not wait. No secret that is sent has one. */
	for (; *form; form++)
		secrets->may_hold[(uint8_t)*form] = *form != '\n';
}

static const char *json_escaped(struct arena *arena, const char *text, const char *escaped)
{
	auto_buf struct buf out = { 0 };
	for (; *text; text++)
		buf_printf(&out, "%s%c", strchr(escaped, *text) ? "\\" : "", *text);
	return arena_strdup(arena, buf_text(&out));
}

void secrets_learn(struct secrets *secrets, const char *secret)
{
	auto_arena struct arena arena = { 0 };
	size_t len = strlen(secret);
	if (!len)
		return;
	for (int byte = '!'; byte <= '~'; byte++)
		secrets->may_hold[byte] |= !strchr("\"{}[]<>,", byte);
	add_form(secrets, secret);
	add_form(secrets, percent_encoded(&arena, secret, ""));
	add_form(secrets, json_escaped(&arena, secret, "\"\\"));
	add_form(secrets, json_escaped(&arena, secret, "\"\\/"));
	/* Within a longer text, it can begin at any of three places in a group. */
	for (size_t skip = 0; skip < 3 && len >= SHORTEST_ENCODED + skip; skip++)
		add_form(secrets, base64_of(&arena,
					    (struct slice){ (const uint8_t *)secret + skip,
							    (len - skip) / 3 * 3 },
					    false));
	vec_sort(&secrets->forms, longest_first);
}

void secrets_overwrite(const struct secrets *secrets, char *bytes, size_t len)
{
	vec_each(form, &secrets->forms) {
		size_t form_len = strlen(*form);
		for (char *at = bytes;
		     len && (at = memmem(at, len - (size_t)(at - bytes), *form, form_len));
		     at += form_len)
			memset(at, '*', form_len);
	}
}

size_t secrets_undecided(const struct secrets *secrets, struct slice bytes)
{
	size_t held = 0;
	while (held < bytes.len && held + 1 < secrets->longest &&
	       secrets->may_hold[bytes.ptr[bytes.len - 1 - held]])
		held++;
	return held;
}
