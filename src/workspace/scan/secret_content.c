#include "workspace/scan/secret_content.h"

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "record/redact.h"

#define NAME_CHARACTERS ALPHANUMERIC "_-."
#define LARGEST_SETTINGS MIB
#define LARGEST_CERTIFICATES (4 * MIB)

enum {
	LONGEST_WORD = 256,
	SHORTEST_VALUE = 4,
	SHORTEST_TOKEN = 16
};

/* TOKEN_FILE and apiKeyHelper say where a credential is. */
static bool names_credential(const char *name, size_t len)
{
	static const char *const pointers[] = { "file",  "path",  "dir",     "name",
						"_id",   "_arn",  "url",     "_var",
						"type",  "store", "helper",  "limit",
						"alias", "ttl",   "command", "_cmd" };
	array_each(ending, pointers)
		if (len > strlen(*ending) &&
		    strncasecmp(name + len - strlen(*ending), *ending, strlen(*ending)) == 0)
			return false;
	return is_secret_name(name, len);
}

/* A translation's, such as "Password" or "Forgot it?". */
static bool is_label(const char *value)
{
	for (const char *at = value; *at; at++)
		if (*at == ' ' || (uint8_t)*at >= 0x80)
			return true;
	return *value && strchr(UPPER_CASE, value[0]) && text_only(value + 1, LOWER_CASE);
}

/* One such key in 64 starts with a slash, like a path. */
static bool is_base64_key(const char *value)
{
	return strlen(value) >= SHORTEST_TOKEN && text_only(value, ALPHANUMERIC "/+=") &&
	       strpbrk(value, UPPER_CASE) && strpbrk(value, LOWER_CASE);
}

/* Not a reference, a path or a switch. A shell expands nothing within single quotes. */
static bool is_literal(const char *value, bool is_single_quoted)
{
	static const char *const switches[] = { "true", "false", "null", "none" };
	static const char *const references[] = { "/", "./", "~/", "${", "$(", "{{", "<", "op://" };
	array_each(word, switches)
		if (strcasecmp(value, *word) == 0)
			return false;
	if (strlen(value) < SHORTEST_VALUE)
		return false;
	if (is_base64_key(value))
		return true;
	array_each(start, references)
		if (text_starts(value, *start))
			return false;
	return is_single_quoted || !strchr("$`{[(%~", value[0]);
}

static const char *value_after(struct arena *arena, const char *sign)
{
	const char *at = sign + 1 + strspn(sign + 1, " \t-");
	bool is_quoted = *at == '"' || *at == '\'';
	char *value = arena_strndup(arena, at + is_quoted, strnlen(at + is_quoted, LONGEST_WORD));
	value[strcspn(value, is_quoted ? (const char[]){ *at, '\n', '\0' } : " \t\r\n,;\"'}")] =
		'\0';
	return text_starts(value, "Bearer ") || text_starts(value, "Basic ")
		       ? strchr(value, ' ') + 1
		       : value;
}

static bool assigns_credential(const char *text, const char *sign)
{
	auto_arena struct arena arena = { 0 };
	const char *end = sign, *name;
	while (end > text && strchr(" \t\"'", end[-1]))
		end--;
	for (name = end; name > text && strchr(NAME_CHARACTERS, name[-1]);)
		name--;
	/* ${TOKEN:?message} only asks for one. */
	if (sign[1] == '?' || !names_credential(name, (size_t)(end - name)))
		return false;
	const char *value = value_after(&arena, sign);
	bool is_single_quoted = text_starts(sign, "='");
	return is_literal(value, is_single_quoted) && (*sign == '=' || !is_label(value));
}

/* A token or an address with a password, whatever it is assigned to. */
static bool has_token(const char *text)
{
	static const char ends[] = " \t\r\n\"'=";
	for (size_t len; *(text += strspn(text, ends)); text += len) {
		auto_arena struct arena arena = { 0 };
		len = strcspn(text, ends);
		if (len >= SHORTEST_TOKEN && !memchr(text, '$', len) &&
		    secrets_in(&arena, arena_strndup(&arena, text, len)).len)
			return true;
	}
	return false;
}

bool text_holds_credential(const char *text)
{
	/* A webhook's address is its credential. */
	static const char *const marks[] = { "PRIVATE KEY-----", "hooks.slack.com/services/",
					     "discord.com/api/webhooks/" };
	for (const char *sign = text; (sign = strpbrk(sign, "=:")); sign++)
		if (assigns_credential(text, sign))
			return true;
	return array_any(mark, marks, strstr(text, *mark)) || has_token(text);
}

bool content_holds_credential(struct slice content)
{
	const char *text = content.len ? (const char *)content.ptr : "";
	return content.len > LARGEST_SETTINGS || strlen(text) < content.len ||
	       text_holds_credential(text);
}

/* What cannot be read through counts as a secret. */
static bool file_holds_credential(int dir, const char *name)
{
	auto_buf struct buf text = { 0 };
	auto_close int fd = open_regular(dir, name, 0);
	if (fd < 0)
		return errno == EACCES || is_shortage(errno);
	return read_all(fd, LARGEST_SETTINGS, &text) < 0 ||
	       content_holds_credential(slice_of(&text));
}

struct secrecy secrecy_of_file(const struct path_rules *rules, const struct place *place, int dir,
			       const char *name)
{
	struct secrecy secrecy = decide_secrecy(rules, place);
	if (!secrecy.pattern && secrecy.suspect && file_holds_credential(dir, name))
		secrecy.pattern = secrecy.suspect;
	return secrecy;
}

/* The text is followed by a NUL. */
bool text_is_public_keys(const char *name, struct slice text)
{
	const char *start = (const char *)text.ptr;
	return text_ends(name, ".pem") && text.len && text.len <= LARGEST_CERTIFICATES &&
	       strlen(start) == text.len &&
	       (strstr(start, "-----BEGIN CERTIFICATE") || strstr(start, "PUBLIC KEY-----")) &&
	       !strstr(start, "PRIVATE KEY");
}

bool holds_only_public_keys(int dir, const char *name)
{
	auto_buf struct buf text = { 0 };
	auto_close int fd = text_ends(name, ".pem") ? open_regular(dir, name, O_NOFOLLOW) : -1;
	return fd >= 0 && read_all(fd, LARGEST_CERTIFICATES, &text) == 0 &&
	       text_is_public_keys(name, slice_of(&text));
}
