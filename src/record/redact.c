#include "record/redact.h"

#include <ctype.h>

#include "base/text.h"

#define TOKEN_CHARACTERS ALPHANUMERIC "_-"
#define BASE64 ALPHANUMERIC "+/="
#define VALUE_ENDS " \t\r\n\"'&;,"

/* Shorter values would blank out ordinary words. */
enum {
	SHORTEST_KNOWN = 6,
	SHORTEST_TOKEN = 16,
	SHORTEST_KEY_LINE = 40,
	LONGEST_KEY = 16384,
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
	array_each(word, endings)
		if (text_ends(plain, *word))
			return true;
	return strstr(plain, "_token_") || strstr(plain, "_key_");
}

static void learn(struct arena *arena, struct redactor *redactor, const char *value)
{
	auto_buf struct buf repaired = { 0 };
	if (!value || strlen(value) < SHORTEST_KNOWN)
		return;
	list_add_once(arena, &redactor->known, value);
	/* JSON holds a value that is not UTF-8 in this form. */
	text_add_as_utf8(&repaired, value, strlen(value));
	if (!list_has(&redactor->known, buf_text(&repaired)))
		vec_push(arena, &redactor->known, arena_strdup(arena, buf_text(&repaired)));
}

static bool is_path(const char *value)
{
	return value[0] == '/' && access(value, F_OK) == 0;
}

static bool is_plain_setting(const char *name)
{
	static const char *const names[] = { "LANG", "LANGUAGE", "TERM",   "COLORTERM", "TZ",
					     "USER", "LOGNAME",  "EDITOR", "PATH" };
	array_each(known, names)
		if (text_equal(name, *known))
			return true;
	return text_starts(name, "LC_");
}

void redactor_learn(struct arena *arena, struct redactor *redactor, const struct policy *policy)
{
	for (char **entry = environ; *entry; entry++) {
		const char *equals = strchr(*entry, '=');
		if (equals && is_secret_name(*entry, (size_t)(equals - *entry)) &&
		    !text_starts(*entry, "PWD=") && !is_path(equals + 1))
			learn(arena, redactor, equals + 1);
	}
	vec_each(variable, &policy->env) {
		const char *passed = variable->value ? NULL : getenv(variable->name);
		if (passed && !is_plain_setting(variable->name) && !is_path(passed))
			learn(arena, redactor, passed);
		if (is_secret_name(variable->name, strlen(variable->name)))
			learn(arena, redactor, variable->value);
	}
}

struct redactor redactor_by_lines(struct arena *arena, const struct redactor *redactor)
{
	struct redactor wider = { 0 };
	vec_each(value, &redactor->known)
		vec_push(arena, &wider.known, *value);
	vec_each(value, &redactor->known)
		for (const char *line = *value; *line; line += strspn(line, "\r\n")) {
			size_t len = strcspn(line, "\r\n");
			learn(arena, &wider, arena_strndup(arena, line, len));
			line += len;
		}
	return wider;
}

void redactor_learn_secrets(struct arena *arena, struct redactor *redactor,
			    const json_t *credential)
{
	size_t index;
	json_t *secret;
	json_array_foreach(json_object_get(credential, "secrets"), index, secret)
		if (!list_has(&redactor->known, json_string_value(secret)))
			learn(arena, redactor, arena_strdup(arena, json_string_value(secret)));
}

bool holds_known_secret(const struct redactor *redactor, json_t *value)
{
	const char *key;
	size_t index;
	json_t *item;
	vec_each(known, &redactor->known)
		if (json_is_string(value) &&
		    memmem(json_string_value(value), json_string_length(value), *known,
			   strlen(*known)))
			return true;
	json_object_foreach(value, key, item)
		if (holds_known_secret(redactor, item))
			return true;
	json_array_foreach(value, index, item)
		if (holds_known_secret(redactor, item))
			return true;
	return false;
}

/* The text being searched, with a NUL after it, and a flag for each byte that is secret. */
struct search {
	const char *text;
	size_t len;
	bool *secret;
	/* Where scans last ended, so that a line of repeats is not scanned once for each. */
	const char *user_end, *password_end, *footer, *bare_footer;
};

static void mark(struct search *search, const char *start, size_t len)
{
	memset(search->secret + (start - search->text), true, len);
}

static size_t prefixed_token_len(const char *word)
{
	static const struct {
		const char *prefix;
		size_t least;
	} shapes[] = {
		{ "sk-", 16 },   { "sk_live_", 10 },    { "rk_live_", 10 }, { "sk_test_", 10 },
		{ "ghp_", 16 },  { "gho_", 16 },        { "ghu_", 16 },     { "ghs_", 16 },
		{ "ghr_", 16 },  { "github_pat_", 16 }, { "glpat-", 16 },   { "AKIA", 16 },
		{ "ASIA", 16 },  { "xoxb-", 10 },       { "xoxp-", 10 },    { "xoxa-", 10 },
		{ "xapp-", 10 }, { "AIza", 30 },        { "npm_", 36 },     { "pypi-", 32 },
		{ "hf_", 30 },   { "ya29.", 16 },       { "eyJ", 24 },      { "dckr_pat_", 16 },
	};
	array_each(shape, shapes) {
		if (word[0] != shape->prefix[0] || !text_starts(word, shape->prefix))
			continue;
		size_t prefix_len = strlen(shape->prefix);
		bool dotted = word[0] == 'e' || word[0] == 'y';
		size_t body =
			strspn(word + prefix_len, dotted ? TOKEN_CHARACTERS "." : TOKEN_CHARACTERS);
		if (body >= shape->least)
			return prefix_len + body;
	}
	return 0;
}

/* Moves *value past an opening quote, which may itself be escaped, as in JSON within a script. */
static size_t take_value_len(const char **value)
{
	bool nested = text_starts(*value, "\\\"");
	char quote = (*value)[nested];
	if (quote != '"' && quote != '\'')
		return strcspn(*value, VALUE_ENDS);
	const char *at = *value += 1 + nested;
	while (*at && *at != '\n' && *at != quote && !(nested && text_starts(at, "\\\""))) {
		if (nested && text_starts(at, "\\\\\\\""))
			at += 4;
		else
			at += *at == '\\' && at[1] ? 2 : 1;
	}
	return (size_t)(at - *value);
}

static bool is_user_option(const char *word, size_t len)
{
	static const char *const options[] = { "-u", "--user", "--proxy-user" };
	array_each(option, options)
		if (len == strlen(*option) && text_starts(word, *option))
			return true;
	return false;
}

/* The password in -uUSER:password, -u USER:password and --user=USER:password. */
static void mark_user_password(struct search *search, const char *word, size_t word_len)
{
	const char *value = word + word_len;
	if (is_user_option(word, word_len))
		value += strspn(value, " =");
	else if (text_starts(word, "-u"))
		value = word + 2;
	else
		return;
	bool quoted = *value == '"' || *value == '\'';
	const char *user = value + quoted;
	if (!search->user_end || search->user_end < user)
		search->user_end = user + strspn(user, TOKEN_CHARACTERS ".@");
	const char *colon = search->user_end;
	if (*colon != ':' || (!quoted && search->password_end && colon < search->password_end))
		return;
	size_t len = quoted ? take_value_len(&value) : strcspn(value, " \t\r\n");
	if (!quoted)
		search->password_end = value + len;
	mark(search, colon + 1, (size_t)(value + len - colon - 1));
}

/* The value in NAME=value, NAME: value, "NAME": "value" and --NAME value. Returns its end. */
static const char *mark_named_value(struct search *search, const char *name, size_t name_len)
{
	const char *after = name + name_len;
	const char *value =
		after + (text_starts(after, "\\\"") ? 2 : *after == '"' || *after == '\'');
	bool is_scheme = name_len == 6 && strncasecmp(name, "bearer", 6) == 0;
	value += strspn(value, " ");
	if (*value == '=' || *value == ':')
		value++;
	else if (*after != ' ' || !(is_scheme || text_starts(name, "--")) || *value == '-')
		return after;
	if (!is_scheme && !is_secret_name(name, name_len))
		return after;
	value += strspn(value, " ");
	if (!strncasecmp(value, "bearer ", 7) || !strncasecmp(value, "basic ", 6) ||
	    !strncasecmp(value, "token ", 6))
		value = strchr(value, ' ') + 1;
	size_t len = take_value_len(&value);
	mark(search, value, len);
	return value + len;
}

/* The password in scheme://user:password@host, and the token in scheme://token@host. */
static void mark_url_password(struct search *search, const char *authority)
{
	const char *at = memrchr(authority, '@', strcspn(authority, "/ \t\r\n\"'"));
	const char *colon = at ? memchr(authority, ':', (size_t)(at - authority)) : NULL;
	if (colon)
		mark(search, colon + 1, (size_t)(at - colon - 1));
	bool has_password = colon && colon + 1 != at && !text_starts(colon, ":x-oauth-basic@");
	size_t user_len = at ? (size_t)((colon ? colon : at) - authority) : 0;
	if (!has_password && user_len >= SHORTEST_TOKEN)
		mark(search, authority, user_len);
}

/* The end of the lines that could be a key's, for one that is cut short. */
static const char *end_of_key_lines(const char *at)
{
	static const char *const headers[] = { "Proc-Type:", "DEK-Info:", "Version:", "Comment:" };
	for (const char *end = at;; end = at) {
		while ((*at && strchr(" \t\r\n", *at)) || text_starts(at, "\\n") ||
		       text_starts(at, "\\r"))
			at += *at == '\\' ? 2 : 1;
		size_t len = strspn(at, BASE64);
		array_each(header, headers)
			if (text_starts(at, *header))
				len = strcspn(at, "\r\n\\");
		if (!len || (len < SHORTEST_TOKEN && !strchr("\r\n\\\"'-", at[len])))
			return end;
		at += len;
	}
}

/* A key may be broken up by quotes or a log's prefixes, so a long line and a footer are enough. */
static const char *end_of_key(struct search *search, const char *body)
{
	static const char label[] = "-----END";
	const char *lines_end = end_of_key_lines(body), *end = search->text + search->len;
	if (!search->footer || search->footer < lines_end) {
		const char *next =
			memmem(lines_end, (size_t)(end - lines_end), label, strlen(label));
		search->footer = next ? next : end;
	}
	const char *footer = search->footer;
	if (footer == end || (size_t)(footer - lines_end) + strlen(label) > LONGEST_KEY)
		return lines_end;
	if (lines_end + strspn(lines_end, " \t\r\n") == footer)
		return footer;
	if (footer == search->bare_footer)
		return lines_end;
	for (const char *at = body; at < footer; at += strspn(at, BASE64) + 1)
		if (strspn(at, BASE64) >= SHORTEST_KEY_LINE)
			return footer;
	search->bare_footer = footer;
	return lines_end;
}

static void mark_private_keys(struct search *search)
{
	static const char header[] = "-----BEGIN ", label[] = "PRIVATE KEY";
	const char *end = search->text + search->len;
	for (const char *at = search->text;
	     (at = memmem(at, (size_t)(end - at), header, strlen(header)));) {
		at += strlen(header);
		size_t len = strspn(at, UPPER_CASE DIGITS " ");
		if (!memmem(at, len, label, strlen(label)) || !text_starts(at + len, "-----"))
			continue;
		const char *body = at + len + strlen("-----");
		at = end_of_key(search, body);
		mark(search, body, (size_t)(at - body));
	}
}

static void mark_shapes(struct search *search)
{
	for (const char *at = search->text; at < search->text + search->len;) {
		size_t word_len = strspn(at, TOKEN_CHARACTERS);
		size_t token_len = word_len ? prefixed_token_len(at) : 0;
		if (token_len) {
			mark(search, at, token_len);
			at += token_len;
		} else if (word_len) {
			mark_user_password(search, at, word_len);
			at = mark_named_value(search, at, word_len);
		} else {
			if (text_starts(at, "://"))
				mark_url_password(search, at + 3);
			at++;
		}
	}
	mark_private_keys(search);
}

void redact_bytes(const struct redactor *redactor, struct buf *out, const char *bytes, size_t len)
{
	auto_arena struct arena arena = { 0 };
	struct search search = { arena_strndup(&arena, bytes, len), len,
				 arena_alloc(&arena, len + 1) };
	vec_each(value, &redactor->known) {
		size_t value_len = strlen(*value);
		for (const char *at = search.text;
		     (at = memmem(at, len - (size_t)(at - search.text), *value, value_len)); at++)
			mark(&search, at, value_len);
	}
	mark_shapes(&search);
	for (size_t start = 0, end; start < len; start = end) {
		for (end = start; end < len && search.secret[end] == search.secret[start];)
			end++;
		if (search.secret[start])
			buf_add_text(out, REDACTED);
		else
			buf_add(out, bytes + start, end - start);
	}
}

const char *redact_text(struct arena *arena, const struct redactor *redactor, const char *text)
{
	auto_buf struct buf clean = { 0 };
	redact_bytes(redactor, &clean, text, strlen(text));
	return arena_strdup(arena, buf_text(&clean));
}

string_list secrets_in(struct arena *arena, const char *text)
{
	struct search search = { text, strlen(text), arena_alloc(arena, strlen(text) + 1) };
	string_list parts = { 0 };
	mark_shapes(&search);
	for (size_t start = 0, end; start < search.len; start = end + 1) {
		for (end = start; end < search.len && search.secret[end];)
			end++;
		if (end > start)
			vec_push(arena, &parts, arena_strndup(arena, text + start, end - start));
	}
	return parts;
}

static bool takes_secret(const char *option, const char *value)
{
	if (is_user_option(option, strlen(option)))
		return strchr(value, ':') != NULL;
	return text_starts(option, "--") && text_only(option, TOKEN_CHARACTERS) &&
	       value[0] != '-' && is_secret_name(option, strlen(option));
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

static void redact_as_utf8(const struct redactor *redactor, struct buf *out, const char *bytes,
			   size_t len)
{
	auto_buf struct buf clean = { 0 };
	redact_bytes(redactor, &clean, bytes, len);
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
	const char *key;
	size_t number = 1;
	json_t *item;
	json_object_foreach(object, key, item) {
		auto_buf struct buf clean = { 0 };
		if (is_among(words, key, strlen(key)))
			buf_add_text(&clean, key);
		else
			redact_as_utf8(redactor, &clean, key, strlen(key));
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
static void redact_value(const struct redactor *redactor, const char *const *words, json_t *value)
{
	const char *key, *previous = NULL, *text = json_string_value(value);
	size_t index;
	json_t *item;
	if (text && !is_among(words, text, json_string_length(value))) {
		auto_buf struct buf clean = { 0 };
		redact_as_utf8(redactor, &clean, text, json_string_length(value));
		must_have(json_string_setn(value, buf_text(&clean), clean.len) == 0 ? value : NULL);
	}
	if (words && json_is_object(value))
		redact_keys(redactor, words, value);
	json_object_foreach(value, key, item)
		if (words || !is_fixed_value(key, item))
			redact_value(redactor, words, item);
	json_array_foreach(value, index, item) {
		if (previous && json_is_string(item) &&
		    takes_secret(previous, json_string_value(item)))
			must_have(json_string_set(item, REDACTED) == 0 ? item : NULL);
		redact_value(redactor, words, item);
		previous = json_string_value(item);
	}
}

void redact_json(const struct redactor *redactor, json_t *value)
{
	redact_value(redactor, NULL, value);
}

void redact_foreign_json(const struct redactor *redactor, const char *const *words, json_t *value)
{
	redact_value(redactor, words, value);
}
