/* Finds a secret that an upstream repeats, whole or in part, and overwrites it. */
#include "base/text.h"
#include "programs/broker/parsers.h"

enum {
	SHORTEST_ENCODED = 9,
	PROBE_LEN = sizeof(uint64_t),
	UNGUESSABLE = 12, /* bytes */
	LONGEST_LABEL = 16,
	SHORTEST_ID = 9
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

static const char *json_escaped(struct arena *arena, const char *text, const char *escaped)
{
	auto_buf struct buf out = { 0 };
	for (; *text; text++)
		buf_printf(&out, "%s%c", strchr(escaped, *text) ? "\\" : "", *text);
	return arena_strdup(arena, buf_text(&out));
}

static size_t least(size_t a, size_t b)
{
	return MIN(a, b);
}

static size_t most(size_t a, size_t b)
{
	return MAX(a, b);
}

/* Labels and accounts' ids, as in sk-ant-api03- and xoxb-1234567890-1234567890123-. */
static size_t label_length(const char *secret)
{
	size_t len = strlen(secret), at = 0;
	for (;;) {
		const char *word = secret + at;
		size_t letters = most(strspn(word, LOWER_CASE), strspn(word, UPPER_CASE));
		size_t digits = strspn(word + letters, DIGITS), end = at + letters + digits + 1;
		bool is_label = letters && digits <= 2 && end <= least(LONGEST_LABEL, len / 3);
		bool is_id = !letters && digits >= SHORTEST_ID;
		if ((!is_label && !is_id) || end > len || !strchr("-_.:", secret[end - 1]))
			return least(at, len / 2);
		at = end;
	}
}

/*
 * How much of its start others may know. That is ordinary text in a reply. And whoever can have a
 * guess echoed, and sees whether it is masked, could go on from there a byte at a time.
 */
static size_t public_length(const char *secret)
{
	auto_buf struct buf pair = { 0 };
	size_t tag = text_starts(secret, "ABSK") ? strlen("ABSK") : 0; /* Bedrock's long-term key */
	if (text_starts(secret, "eyJ") && strchr(secret, '.'))
		return (size_t)(strrchr(secret, '.') - secret);
	if (text_starts(secret, "bedrock-api-key-"))
		return strlen(secret) / 2;
	/* USER:PASSWORD, as for basic authentication. */
	size_t user = base64_read(secret + tag, &pair)
			      ? strspn(buf_text(&pair), ALPHANUMERIC "-_.@+")
			      : 0;
	if (user && pair.data[user] == ':')
		return tag + (user + 1 + label_length(pair.data + user + 1)) * 4 / 3;
	return label_length(secret);
}

static size_t probe_hash(const char *bytes)
{
	uint64_t word;
	memcpy(&word, bytes, sizeof word);
	return (size_t)(word * 0x9e3779b97f4a7c15U >> 40) % SECRET_FILTER_BITS;
}

/* plain is the secret as it is, and text is an encoding of it. */
static void add_form(struct secrets *secrets, const struct secret_form *plain, const char *text)
{
	size_t len = strlen(text);
	vec_each(known, &secrets->forms)
		if (text_equal(known->text, text))
			return;
	struct secret_form form = { .text = arena_strdup(&secrets->arena, text), .len = len };
	if (plain->shortest_part) {
		form.public_len = plain->public_len * len / plain->len;
		form.shortest_part = plain->shortest_part * len / plain->len;
		form.least_private = plain->least_private * len / plain->len;
		size_t stride = form.least_private - PROBE_LEN + 1;
		secrets->stride = secrets->stride ? least(secrets->stride, stride) : stride;
	}
	for (size_t at = form.public_len; form.shortest_part && at + PROBE_LEN <= len; at++)
		secrets->filter[probe_hash(text + at) / 8] |=
			(uint8_t)(1U << probe_hash(text + at) % 8);
	vec_push(&secrets->arena, &secrets->forms, form);
	secrets->longest = most(len, secrets->longest);
	/* An event ends in a line feed, which must not wait. No secret that is sent has one. */
	for (; *text; text++)
		secrets->may_hold[(uint8_t)*text] = *text != '\n';
}

static struct secret_form measure(const char *secret)
{
	struct secret_form plain = { .len = strlen(secret) };
	if (plain.len < PROBE_LEN + 2 || strchr(secret, '\n'))
		return plain;
	plain.least_private = least(plain.len - 2, UNGUESSABLE);
	plain.shortest_part =
		most(plain.least_private, most(least(plain.len / 2, 16), plain.len / 4));
	plain.public_len = least(public_length(secret), plain.len - 2 - plain.least_private);
	return plain;
}

void secrets_learn(struct secrets *secrets, const char *secret)
{
	auto_arena struct arena arena = { 0 };
	struct secret_form plain = measure(secret);
	if (!plain.len)
		return;
	for (int byte = '!'; byte <= '~'; byte++)
		secrets->may_hold[byte] |= !strchr("\"{}[]<>,", byte);
	add_form(secrets, &plain, secret);
	add_form(secrets, &plain, percent_encoded(&arena, secret, ""));
	add_form(secrets, &plain, json_escaped(&arena, secret, "\"\\"));
	add_form(secrets, &plain, json_escaped(&arena, secret, "\"\\/"));
	/* Within a longer text, it can begin at any of three places in a group. */
	for (size_t skip = 0; skip < 3 && plain.len >= SHORTEST_ENCODED + skip; skip++) {
		struct slice groups = { (const uint8_t *)secret + skip,
					(plain.len - skip) / 3 * 3 };
		add_form(secrets, &plain, base64_of(&arena, groups, false));
		add_form(secrets, &plain, base64_of(&arena, groups, true));
	}
}

/* The bytes at `at` are those of the form at `place`. Masks the run round them if it is long. */
static void mask_run(const struct secret_form *form, size_t place, struct slice text, size_t at,
		     char *out)
{
	size_t before = 0, after = PROBE_LEN;
	while (before < least(at, place) &&
	       text.ptr[at - before - 1] == (uint8_t)form->text[place - before - 1])
		before++;
	while (after < least(text.len - at, form->len - place) &&
	       text.ptr[at + after] == (uint8_t)form->text[place + after])
		after++;
	if (before + after >= form->shortest_part &&
	    least(before, place - form->public_len) + after >= form->least_private)
		memset(out + at - before, '*', before + after);
}

static void mask_parts_at(const struct secrets *secrets, struct slice text, size_t at, char *out)
{
	vec_each(form, &secrets->forms)
		for (const char *found = form->text + form->public_len,
				*end = form->text + form->len;
		     form->shortest_part &&
		     (found = memmem(found, (size_t)(end - found), text.ptr + at, PROBE_LEN));
		     found++)
			mask_run(form, (size_t)(found - form->text), text, at, out);
}

void mask_whole(const char *secret, struct slice text, char *out)
{
	size_t len = strlen(secret);
	for (const uint8_t *at = text.ptr;
	     text.len && (at = memmem(at, text.len - (size_t)(at - text.ptr), secret, len)); at++)
		memset(out + (at - text.ptr), '*', len);
}

void secrets_overwrite(const struct secrets *secrets, char *bytes, size_t len)
{
	/* One mask must not hide a secret that overlaps it. */
	auto_buf struct buf copy = { 0 };
	buf_add(&copy, len ? bytes : "", len);
	vec_each(form, &secrets->forms)
		if (!form->shortest_part)
			mask_whole(form->text, slice_of(&copy), bytes);
	/* Every part that is long enough holds one of these probes. */
	for (size_t at = 0; secrets->stride && at + PROBE_LEN <= len; at += secrets->stride) {
		size_t hash = probe_hash(copy.data + at);
		if (secrets->filter[hash / 8] >> hash % 8 & 1)
			mask_parts_at(secrets, slice_of(&copy), at, bytes);
	}
}
