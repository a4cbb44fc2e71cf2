#include "record/shapes.h"

#include <ctype.h>

#include "base/text.h"

#define TOKEN_CHARACTERS ALPHANUMERIC "_-"
#define BASE64 ALPHANUMERIC "+/="
#define VALUE_ENDS " \t\r\n\"'&;,"

enum {
	SHORTEST_PASSWORD = 6,
	SHORTEST_PREFIX = 3,
	SHORTEST_TOKEN = 16,
	SHORTEST_KEY_LINE = 40,
	LONGEST_KEY = 16384,
	LONGEST_NAME = 64,
	/* A value is classified by its start, so that no byte is read more often than this. */
	SAMPLE_LEN = 64
};

struct search {
	const char *text;
	size_t len;
	enum text_kind kind;
	bool *secret;
	/* Where scans last ended, so that a line of repeats is not scanned once for each. */
	const char *user_end, *password_end, *footer, *bare_footer;
};

static void mark(struct search *search, const char *start, size_t len)
{
	memset(search->secret + (start - search->text), true, len);
}

struct sample {
	char text[SAMPLE_LEN + 1];
};

static struct sample sample_of(const char *value, const char *ends)
{
	struct sample sample = { 0 };
	memcpy(sample.text, value, strnlen(value, SAMPLE_LEN));
	sample.text[strcspn(sample.text, ends)] = '\0';
	return sample;
}

/* Random text switches between digits and the two cases far more often than a name does. */
static bool looks_random(const char *value)
{
	size_t len = strlen(value), switches = 0;
	if (len < SHORTEST_TOKEN || !text_only(value, BASE64 "_-.~%"))
		return false;
	for (const uint8_t *at = (const uint8_t *)value; at[1]; at++)
		switches += (isalpha(at[0]) && isdigit(at[1])) ||
			    (isdigit(at[0]) && isalpha(at[1])) ||
			    (islower(at[0]) && isupper(at[1]));
	return switches > 2 && switches * (strpbrk(value, DIGITS) ? 8 : 5) >= len;
}

/* A value itself, as against a variable, a placeholder, an expression or a type. */
static bool is_literal(const char *value)
{
	static const char *const words[] = { "true", "false",     "null", "none",
					     "nil",  "undefined", "str",  "string" };
	array_each(word, words)
		if (strcasecmp(value, *word) == 0)
			return false;
	if (value[0] == '$' && !isdigit((uint8_t)value[1]))
		return false;
	return *value && !strchr("{<[(=:`", *value) && !text_starts(value, "%s") &&
	       !text_starts(value, "%(") && !text_only(value, "*.") &&
	       !(text_only(value, DIGITS) && strlen(value) < SHORTEST_PASSWORD) &&
	       !(value[strspn(value, ALPHANUMERIC "_.:")] == '(' && strchr(value, ')'));
}

/* More than a word, a name in code, a number or a path. */
static bool looks_like_password(const char *value)
{
	return is_literal(value) && strlen(value) >= SHORTEST_PASSWORD &&
	       !text_only(value, LOWER_CASE UPPER_CASE "_.") && !text_only(value, DIGITS ".") &&
	       !strpbrk(value, " ([{`") && !strchr("/.~", *value);
}

static bool is_password(const struct search *search, const char *value)
{
	return search->kind == TEXT_COMMAND ? is_literal(value) : looks_like_password(value);
}

/* Three parts, of which the signature may be empty or cut. Other base64 of JSON starts alike. */
static size_t jwt_len(const char *word)
{
	size_t header = text_starts(word, "eyJ") ? strspn(word, TOKEN_CHARACTERS) : 0;
	if (header < SHORTEST_TOKEN || word[header] != '.' ||
	    (word[header + 1] != '.' && strspn(word + header + 1, TOKEN_CHARACTERS) < 3))
		return 0;
	return strspn(word, TOKEN_CHARACTERS ".");
}

static size_t prefixed_token_len(const char *word)
{
	static const struct {
		const char *prefix, *alphabet;
		size_t least;
	} shapes[] = {
		{ "sk-ant-", TOKEN_CHARACTERS, 12 },
		{ "sk-proj-", TOKEN_CHARACTERS, 16 },
		{ "sk-svcacct-", TOKEN_CHARACTERS, 16 },
		{ "sk-admin-", TOKEN_CHARACTERS, 16 },
		{ "sk-", ALPHANUMERIC, 20 },
		{ "sk_live_", ALPHANUMERIC, 10 },
		{ "rk_live_", ALPHANUMERIC, 10 },
		{ "sk_test_", ALPHANUMERIC, 10 },
		{ "ghp_", ALPHANUMERIC, 16 },
		{ "gho_", ALPHANUMERIC, 16 },
		{ "ghu_", ALPHANUMERIC, 16 },
		{ "ghs_", ALPHANUMERIC, 16 },
		{ "ghr_", ALPHANUMERIC, 16 },
		{ "github_pat_", ALPHANUMERIC, 16 },
		{ "glpat-", TOKEN_CHARACTERS, 16 },
		{ "AKIA", UPPER_CASE DIGITS, 16 },
		{ "ASIA", UPPER_CASE DIGITS, 16 },
		{ "xoxb-", TOKEN_CHARACTERS, 10 },
		{ "xoxp-", TOKEN_CHARACTERS, 10 },
		{ "xoxa-", TOKEN_CHARACTERS, 10 },
		{ "xapp-1-", TOKEN_CHARACTERS, 10 },
		{ "AIza", TOKEN_CHARACTERS, 30 },
		{ "npm_", ALPHANUMERIC, 36 },
		{ "pypi-AgE", TOKEN_CHARACTERS, 29 },
		{ "hf_", ALPHANUMERIC, 30 },
		{ "ya29.", TOKEN_CHARACTERS ".", 16 },
		{ "dckr_pat_", TOKEN_CHARACTERS, 16 },
	};
	array_each(shape, shapes) {
		if (word[0] != shape->prefix[0] || !text_starts(word, shape->prefix))
			continue;
		size_t len = strlen(shape->prefix), body = strspn(word + len, shape->alphabet);
		if (body >= shape->least)
			return len + body + strspn(word + len + body, TOKEN_CHARACTERS);
	}
	/* Many providers put a word of their own after it. */
	if (text_starts(word, "sk-") && looks_random(sample_of(word, VALUE_ENDS ".)]}>\\").text))
		return strspn(word, TOKEN_CHARACTERS);
	return jwt_len(word);
}

enum name_kind {
	NAME_PLAIN,
	NAME_VAGUE, /* as often a cache's key, or a checksum, as a secret */
	NAME_OF_TOKEN,
	NAME_OF_PASSWORD
};

/* Only its last word says what a value is: password_file and token_type name no secret. */
static enum name_kind kind_of_name(const char *name, size_t len)
{
	static const struct {
		const char *ending;
		enum name_kind kind;
	} endings[] = {
		{ "pagetoken", NAME_PLAIN },
		{ "nexttoken", NAME_PLAIN },
		{ "continuationtoken", NAME_PLAIN },
		{ "publickey", NAME_PLAIN },
		{ "cachekey", NAME_PLAIN },
		{ "password", NAME_OF_PASSWORD },
		{ "passwd", NAME_OF_PASSWORD },
		{ "passphrase", NAME_OF_PASSWORD },
		{ "secret", NAME_OF_PASSWORD },
		{ "token", NAME_OF_TOKEN },
		{ "apikey", NAME_OF_TOKEN },
		{ "secretkey", NAME_OF_TOKEN },
		{ "secretkeybase", NAME_OF_TOKEN },
		{ "accesskey", NAME_OF_TOKEN },
		{ "accountkey", NAME_OF_TOKEN },
		{ "privatekey", NAME_OF_TOKEN },
		{ "authorization", NAME_OF_TOKEN },
		{ "credential", NAME_OF_TOKEN },
		{ "credentials", NAME_OF_TOKEN },
		{ "cookie", NAME_OF_TOKEN },
		{ "auth", NAME_VAGUE },
		{ "key", NAME_VAGUE },
		{ "sig", NAME_VAGUE },
		{ "signature", NAME_VAGUE },
		{ "pat", NAME_VAGUE },
	};
	char plain[LONGEST_NAME + 1];
	size_t used = 0;
	for (size_t i = len > LONGEST_NAME ? len - LONGEST_NAME : 0; i < len; i++)
		if (isalpha((uint8_t)name[i]))
			plain[used++] = (char)tolower((uint8_t)name[i]);
	plain[used] = '\0';
	/* Alone, or in a longer word, these are a test's verdict and a folder. */
	if (text_ends(plain, "pwd") && len > 3 && strchr("_-", name[len - 4]))
		return NAME_OF_PASSWORD;
	/* As in "first_pass", quotes alone do not make its value a password. */
	if (text_ends(plain, "pass") && len > 4 && strchr("_-", name[len - 5]))
		return NAME_OF_TOKEN;
	array_each(item, endings)
		if (text_ends(plain, item->ending))
			return item->kind;
	return NAME_PLAIN;
}

static bool is_secret_value(enum text_kind kind, enum name_kind name, bool is_setting,
			    bool is_quoted, const char *value)
{
	if (name == NAME_VAGUE)
		return (is_setting || kind == TEXT_COMMAND) && looks_random(value);
	if (kind == TEXT_COMMAND)
		return is_literal(value);
	return looks_random(value) || ((is_setting || (is_quoted && name == NAME_OF_PASSWORD)) &&
				       looks_like_password(value));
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
	return array_any(option, options, len == strlen(*option) && text_starts(word, *option));
}

bool option_takes_secret(const char *option, const char *value)
{
	size_t len = strlen(option);
	const char *colon = strchr(value, ':');
	if (is_user_option(option, len))
		return colon && is_literal(colon + 1);
	if (!text_starts(option, "--") || !text_only(option, TOKEN_CHARACTERS) || value[0] == '-')
		return false;
	enum name_kind name = kind_of_name(option, len);
	return name != NAME_PLAIN &&
	       is_secret_value(TEXT_COMMAND, name, true, false, sample_of(value, "").text);
}

/* The password in -uUSER:password, -u USER:password and --user=USER:password. */
static void mark_user_password(struct search *search, const char *word, size_t word_len)
{
	const char *value = word + word_len;
	if (is_user_option(word, word_len))
		value += strspn(value, " =");
	else if (text_starts(word, "-u") && search->kind == TEXT_COMMAND)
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
	if (!is_password(search, sample_of(colon + 1, quoted ? "\"'\n" : " \t\r\n").text))
		return;
	size_t len = quoted ? take_value_len(&value) : strcspn(value, " \t\r\n");
	if (!quoted)
		search->password_end = value + len;
	mark(search, colon + 1, (size_t)(value + len - colon - 1));
}

static size_t scheme_len(const char *value)
{
	static const char *const schemes[] = { "bearer ", "basic ", "token " };
	array_each(scheme, schemes)
		if (strncasecmp(value, *scheme, strlen(*scheme)) == 0)
			return strlen(*scheme);
	return 0;
}

/* As in an environment, an option or a URL's query, where what follows "=" is never code. */
static bool is_setting(const struct search *search, const char *name, size_t len)
{
	return name[0] == '-' ||
	       (name[len] == '=' && (strspn(name, UPPER_CASE DIGITS "_") == len ||
				     (name > search->text && strchr("?&;", name[-1]))));
}

/* The value in NAME=value, NAME: value, "NAME": "value" and --NAME value. Returns its end. */
static const char *mark_named_value(struct search *search, const char *name, size_t name_len)
{
	const char *after = name + name_len;
	const char *value =
		after + (text_starts(after, "\\\"") ? 2 : *after == '"' || *after == '\'');
	bool is_bearer = name_len == 6 && strncasecmp(name, "bearer", 6) == 0;
	while (*value == ' ')
		value++;
	if (*value == '=' || *value == ':')
		value++;
	else if (*after != ' ' || !(is_bearer || text_starts(name, "--")) || *value == '-')
		return after;
	enum name_kind kind = is_bearer ? NAME_OF_TOKEN : kind_of_name(name, name_len);
	if (kind == NAME_PLAIN)
		return after;
	value += strspn(value, " ");
	bool has_scheme = scheme_len(value) > 0;
	value += scheme_len(value);
	size_t quote_len = text_starts(value, "\\\"") ? 2 : *value == '"' || *value == '\'';
	const char *content = value + quote_len;
	has_scheme |= scheme_len(content) > 0;
	struct sample sample =
		sample_of(content + scheme_len(content), quote_len ? "\"'\\\r\n" : VALUE_ENDS "\\");
	size_t sampled = strlen(sample.text);
	while (!quote_len && sampled && strchr("]}>", sample.text[sampled - 1]))
		sample.text[--sampled] = '\0';
	/* A cookie's value follows a name of its own. */
	const char *equals = strchr(sample.text, '=');
	/* In a sentence, "bearer" is only a word. */
	if (!is_secret_value(is_bearer ? TEXT_OUTPUT : search->kind, kind,
			     has_scheme || is_setting(search, name, name_len) ||
				     (is_bearer && search->kind == TEXT_COMMAND),
			     quote_len > 0, sample.text) &&
	    !(kind != NAME_VAGUE && equals && looks_random(equals + 1)))
		return after;
	size_t len = take_value_len(&value);
	mark(search, value, len);
	return value + len;
}

static bool is_url_password(const struct search *search, const char *password)
{
	static const char *const examples[] = { "password", "pass", "passwd", "pwd", "secret" };
	array_each(example, examples)
		if (search->kind == TEXT_OUTPUT && strcasecmp(password, *example) == 0)
			return false;
	/* In host:80?to=a@b, that is a port. */
	size_t digits = strspn(password, DIGITS);
	if (digits && digits < SHORTEST_PASSWORD)
		return !password[digits] || !strchr("?#", password[digits]);
	return is_literal(password);
}

/* The password in scheme://user:password@host, and the token in scheme://token@host. */
static void mark_url_password(struct search *search, const char *authority)
{
	const char *at = memrchr(authority, '@', strcspn(authority, "/ \t\r\n\"'"));
	if (!at)
		return;
	const char *colon = memchr(authority, ':', (size_t)(at - authority));
	if (colon && colon + 1 != at && !text_starts(colon, ":x-oauth-basic@")) {
		if (is_url_password(search, sample_of(colon + 1 + (colon[1] == '@'), "@").text))
			mark(search, colon + 1, (size_t)(at - colon - 1));
		return;
	}
	struct sample user = sample_of(authority, ":@");
	if (strlen(user.text) >= SHORTEST_TOKEN &&
	    (search->kind == TEXT_COMMAND ? is_literal(user.text) : looks_random(user.text)))
		mark(search, authority, (size_t)((colon ? colon : at) - authority));
}

static const char *const key_headers[] = { "Proc-Type:", "DEK-Info:", "Version:", "Comment:" };

/* The end of the lines that could be a key's, for one that is cut short. */
static const char *end_of_key_lines(const char *at)
{
	for (const char *end = at;; end = at) {
		while ((*at && strchr(" \t\r\n", *at)) || text_starts(at, "\\n") ||
		       text_starts(at, "\\r"))
			at += *at == '\\' ? 2 : 1;
		size_t len = strspn(at, BASE64);
		array_each(header, key_headers)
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

/* What follows the next "-----BEGIN ... PRIVATE KEY-----", or NULL. */
static const char *next_key_body(const char *at, const char *end)
{
	static const char header[] = "-----BEGIN ", label[] = "PRIVATE KEY";
	while ((at = memmem(at, (size_t)(end - at), header, strlen(header)))) {
		at += strlen(header);
		size_t len = strspn(at, UPPER_CASE DIGITS " ");
		if (memmem(at, len, label, strlen(label)) && text_starts(at + len, "-----"))
			return at + len + strlen("-----");
	}
	return NULL;
}

static void mark_private_keys(struct search *search)
{
	const char *end = search->text + search->len;
	for (const char *at = search->text, *body; (body = next_key_body(at, end));) {
		at = end_of_key(search, body);
		mark(search, body, (size_t)(at - body));
	}
}

bool key_continues(enum key_state *state, const char *line)
{
	size_t longest = 0;
	bool is_header = !strpbrk(line, LOWER_CASE UPPER_CASE) && *state == KEY_AFTER_HEADER,
	     has_ended = strstr(line, "-----END");
	for (const char *at = line; *state != KEY_OUTSIDE && *at;) {
		size_t len = strspn(at, BASE64);
		longest = MAX(len, longest);
		at += len ? len : 1;
	}
	array_each(header, key_headers)
		is_header |= *state == KEY_AFTER_HEADER && strstr(line, *header);
	bool is_full = longest >= SHORTEST_KEY_LINE;
	/* The last line is short, and may have a log's prefix like the others. */
	bool is_body =
		*state != KEY_OUTSIDE &&
		(is_full || (!has_ended && !is_header &&
			     (*state == KEY_AFTER_FULL_LINE || text_only(line, BASE64 "\r"))));
	if (has_ended || !(is_header || is_full || (is_body && text_only(line, BASE64 "\r"))))
		*state = KEY_OUTSIDE;
	else if (is_full)
		*state = KEY_AFTER_FULL_LINE;
	const char *body = next_key_body(line, line + strlen(line));
	if (body && !strstr(body, "-----END"))
		*state = KEY_AFTER_HEADER;
	return is_body;
}

/* As strspn with TOKEN_CHARACTERS, which would build a table for each byte of binary output. */
static size_t word_len_at(const char *text)
{
	const char *at = text;
	while ((unsigned)((*at | 0x20) - 'a') < 26 || (unsigned)(*at - '0') < 10 || *at == '_' ||
	       *at == '-')
		at++;
	return (size_t)(at - text);
}

void shapes_mark(const char *text, size_t len, enum text_kind kind, bool *is_secret)
{
	struct search search = { .text = text, .len = len, .kind = kind, .secret = is_secret };
	for (const char *at = text; at < text + len;) {
		size_t word_len = word_len_at(at);
		size_t token_len = word_len >= SHORTEST_PREFIX ? prefixed_token_len(at) : 0;
		if (token_len) {
			mark(&search, at, token_len);
			at += token_len;
		} else if (word_len) {
			if (*at == '-')
				mark_user_password(&search, at, word_len);
			at = mark_named_value(&search, at, word_len);
		} else {
			if (*at == ':' && text_starts(at, "://"))
				mark_url_password(&search, at + 3);
			at++;
		}
	}
	mark_private_keys(&search);
}
