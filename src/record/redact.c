#include "record/redact.h"

#include <ctype.h>

#include "base/text.h"
#include "record/shapes.h"

/* Shorter values would blank out ordinary words. */
enum {
	SHORTEST_KNOWN = 6,
	LONGEST_NAME = 64
};

bool is_secret_name(const char *name, size_t len)
{
	static const char *const anywhere[] = { "secret",       "password",   "passwd",
						"passphrase",   "credential", "apikey",
						"authorization" };
	static const char *const endings[] = { "token", "_key",      "_auth",     "_pass",
					       "_pwd",  "_pat",      "cookie",    "signature",
					       "_sig",  "accesskey", "privatekey" };
	char plain[LONGEST_NAME + 2] = "_";
	size_t skipped = len > LONGEST_NAME ? len - LONGEST_NAME : 0;
	for (size_t i = skipped; i < len; i++)
		plain[1 + i - skipped] = (char)(name[i] == '-' ? '_' : tolower((uint8_t)name[i]));
	array_each(word, anywhere)
		if (strstr(plain, *word))
			return true;
	return array_any(word, endings, text_ends(plain, *word)) || strstr(plain, "_token_") ||
	       strstr(plain, "_key_");
}

static void learn(struct arena *arena, string_list *values, const char *value)
{
	auto_buf struct buf repaired = { 0 };
	if (!value || strlen(value) < SHORTEST_KNOWN)
		return;
	vec_push(arena, values, value);
	/* JSON holds a value that is not UTF-8 in this form. */
	if (!text_add_as_utf8(&repaired, value, strlen(value)))
		vec_push(arena, values, arena_strdup(arena, buf_text(&repaired)));
}

static bool is_path(const char *value)
{
	return value[0] == '/' && access(value, F_OK) == 0;
}

static bool is_plain_setting(const char *name)
{
	static const char *const names[] = { "LANG", "LANGUAGE", "TERM",   "COLORTERM", "TZ",
					     "USER", "LOGNAME",  "EDITOR", "PATH" };
	static const char *const endings[] = { "_ENV", "_REGION", "_LEVEL", "_VERSION", "_MODE" };
	array_each(known, names)
		if (text_equal(name, *known))
			return true;
	return array_any(ending, endings,
			 text_ends(name, *ending) && !is_secret_name(name, strlen(name))) ||
	       text_starts(name, "LC_");
}

static void learn_policy(struct arena *arena, string_list *values, const struct policy *policy)
{
	vec_each(variable, &policy->env) {
		const char *passed = variable->value ? NULL : getenv(variable->name);
		if (passed && !is_plain_setting(variable->name) && !is_path(passed))
			learn(arena, values, passed);
		if (is_secret_name(variable->name, strlen(variable->name)))
			learn(arena, values, variable->value);
	}
	vec_each(peer, &policy->peers)
		vec_each(variable, &peer->env)
			if (is_secret_name(variable->name, strlen(variable->name)))
				learn(arena, values, variable->value);
}

bool policy_gives_secrets(const struct policy *policy)
{
	auto_arena struct arena arena = { 0 };
	string_list values = { 0 };
	learn_policy(&arena, &values, policy);
	return values.len;
}

void redactor_learn(struct arena *arena, struct redactor *redactor, const struct policy *policy)
{
	string_list values = { 0 };
	for (char **entry = environ; *entry; entry++) {
		const char *equals = strchr(*entry, '=');
		if (equals && is_secret_name(*entry, (size_t)(equals - *entry)) &&
		    !text_starts(*entry, "PWD=") && !is_path(equals + 1))
			learn(arena, &values, equals + 1);
	}
	learn_policy(arena, &values, policy);
	known_add(arena, &redactor->known, &values);
}

struct redactor redactor_by_lines(struct arena *arena, const struct redactor *redactor)
{
	struct redactor wider = { .known = redactor->known };
	string_list lines = { 0 };
	vec_extend(arena, &wider.hashes, &redactor->hashes);
	/* A value of one line is not copied, since the copy would outlast a wipe. */
	vec_each(value, &redactor->known.sorted)
		for (const char *line = strpbrk(*value, "\r\n") ? *value : ""; *line;
		     line += strspn(line, "\r\n")) {
			size_t len = strcspn(line, "\r\n");
			learn(arena, &lines, arena_strndup(arena, line, len));
			line += len;
		}
	known_add(arena, &wider.known, &lines);
	return wider;
}

void redactor_learn_hash(struct arena *arena, struct redactor *redactor,
			 const struct secret_hash *hash)
{
	vec_each(known, &redactor->hashes)
		if (memcmp(known, hash, sizeof *hash) == 0)
			return;
	if (hash->len >= SHORTEST_KNOWN)
		vec_push(arena, &redactor->hashes, *hash);
}

bool bytes_hold_known_secret(const struct redactor *redactor, const char *bytes, size_t len)
{
	return known_search(&redactor->known, bytes, len, NULL) ||
	       vec_any(hash, &redactor->hashes, secret_hash_search(hash, bytes, len, NULL));
}

bool holds_known_secret(const struct redactor *redactor, json_t *value)
{
	if (json_is_string(value))
		return bytes_hold_known_secret(redactor, json_string_value(value),
					       json_string_length(value));
	json_each_member(key, item, value)
		if (holds_known_secret(redactor, item))
			return true;
	json_each(item, value)
		if (holds_known_secret(redactor, item))
			return true;
	return false;
}

static void redact_as(const struct redactor *redactor, enum text_kind kind, struct buf *out,
		      const char *bytes, size_t len)
{
	auto_arena struct arena arena = { 0 };
	const char *text = arena_strndup(&arena, bytes, len);
	bool *is_secret = arena_alloc(&arena, len + 1);
	known_search(&redactor->known, text, len, is_secret);
	vec_each(hash, &redactor->hashes)
		secret_hash_search(hash, text, len, is_secret);
	shapes_mark(text, len, kind, is_secret);
	for (size_t start = 0, end; start < len; start = end) {
		const bool *other = memchr(is_secret + start, !is_secret[start], len - start);
		end = other ? (size_t)(other - is_secret) : len;
		if (is_secret[start])
			buf_add_text(out, REDACTED);
		else
			buf_add(out, bytes + start, end - start);
	}
}

void redact_bytes(const struct redactor *redactor, struct buf *out, const char *bytes, size_t len)
{
	redact_as(redactor, TEXT_OUTPUT, out, bytes, len);
}

const char *redact_text(struct arena *arena, const struct redactor *redactor, const char *text)
{
	auto_buf struct buf clean = { 0 };
	redact_as(redactor, TEXT_COMMAND, &clean, text, strlen(text));
	return arena_strdup(arena, buf_text(&clean));
}

string_list secrets_in(struct arena *arena, const char *text)
{
	size_t len = strlen(text);
	bool *is_secret = arena_alloc(arena, len + 1);
	string_list parts = { 0 };
	shapes_mark(text, len, TEXT_COMMAND, is_secret);
	for (size_t start = 0, end; start < len; start = end + 1) {
		for (end = start; is_secret[end];)
			end++;
		if (end > start)
			vec_push(arena, &parts, arena_strndup(arena, text + start, end - start));
	}
	return parts;
}

/* Programs read these words, so they stay even when a secret happens to be the same word. */
static bool is_fixed_value(const char *key, const json_t *value)
{
	static const char *const keys[] = { "outcome", "cleanup", "limit", "tier",
					    "trust",   "runtime", "mode",  "kind" };
	array_each(fixed, keys)
		if (text_equal(key, *fixed))
			return json_is_string(value) &&
			       text_only(json_string_value(value), LOWER_CASE);
	return false;
}

static void redact_as_utf8(const struct redactor *redactor, enum text_kind kind, struct buf *out,
			   const char *bytes, size_t len)
{
	auto_buf struct buf clean = { 0 };
	redact_as(redactor, kind, &clean, bytes, len);
	text_add_as_utf8(out, buf_text(&clean), clean.len);
}

static bool is_among(const char *const *words, const char *text, size_t len)
{
	for (; words && *words; words++)
		if (len == strlen(*words) && !memcmp(text, *words, len))
			return true;
	return false;
}

/* Keys that come out alike are numbered, so that no value hides another. */
static void redact_keys(const struct redactor *redactor, const char *const *words, json_t *object)
{
	json_auto_t *renamed = must_have(json_object());
	size_t number = 1;
	json_each_member(key, item, object) {
		auto_buf struct buf clean = { 0 };
		if (is_among(words, key, strlen(key)))
			buf_add_text(&clean, key);
		else
			redact_as_utf8(redactor, TEXT_OUTPUT, &clean, key, strlen(key));
		for (size_t len = clean.len; json_object_get(renamed, buf_text(&clean));) {
			buf_truncate(&clean, len);
			buf_printf(&clean, " %zu", ++number);
		}
		json_put(renamed, buf_text(&clean), json_incref(item));
	}
	json_object_clear(object);
	must_have(json_object_update(object, renamed) == 0 ? object : NULL);
}

/* `words` is NULL for JSON whose keys are cordon's own. */
static void redact_value(const struct redactor *redactor, const char *const *words,
			 enum text_kind kind, json_t *value)
{
	const char *previous = NULL, *text = json_string_value(value);
	if (text && !is_among(words, text, json_string_length(value))) {
		auto_buf struct buf clean = { 0 };
		redact_as_utf8(redactor, kind, &clean, text, json_string_length(value));
		must_have(json_string_setn(value, buf_text(&clean), clean.len) == 0 ? value : NULL);
	}
	if (words && json_is_object(value))
		redact_keys(redactor, words, value);
	json_each_member(key, item, value)
		if (words || !is_fixed_value(key, item))
			redact_value(redactor, words,
				     text_equal(key, "command") ? TEXT_COMMAND : kind, item);
	json_each(item, value) {
		if (previous && json_is_string(item) &&
		    option_takes_secret(previous, json_string_value(item)))
			must_have(json_string_set(item, REDACTED) == 0 ? item : NULL);
		redact_value(redactor, words, kind, item);
		previous = json_string_value(item);
	}
}

void redact_json(const struct redactor *redactor, json_t *value)
{
	redact_value(redactor, NULL, TEXT_COMMAND, value);
}

void redact_foreign_json(const struct redactor *redactor, const char *const *words, json_t *value)
{
	redact_value(redactor, words, TEXT_OUTPUT, value);
}
