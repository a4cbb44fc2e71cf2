#include "base/text.h"
#include "broker/parsers.h"

#define HEX DIGITS "abcdefABCDEF"
enum {
	LONGEST_PATH = 8192,
	MOST_SEGMENTS = 128,
	LONGEST_FIELD_NAME = 64
};

static int decode(char *text, bool allows_slash, struct error *err)
{
	char *out = text;
	for (const char *at = text; *at; at++) {
		bool is_escape = *at == '%';
		if (is_escape && (!at[1] || !at[2] || !strchr(HEX, at[1]) || !strchr(HEX, at[2])))
			return fail(err, "the path has a broken escape");
		uint8_t byte = is_escape ? (uint8_t)strtol((char[]){ at[1], at[2], '\0' }, NULL, 16)
					 : (uint8_t)*at;
		if (byte < ' ' || byte == 0x7f || strchr("\\;%", byte) ||
		    (is_escape && (strchr("?#", byte) || (byte == '/' && !allows_slash))))
			return fail(
				err,
				"the path has an encoded slash, a double encoding, a backslash, "
				"a semicolon or a control character");
		*out++ = (char)byte;
		at += is_escape ? 2 : 0;
	}
	*out = '\0';
	return 0;
}

static bool names_method(struct slice text)
{
	char name[LONGEST_FIELD_NAME + 1] = "";
	struct error ignored;
	while (text.len && text.ptr[0] == ' ')
		slice_skip(&text, 1);
	if (text.len > LONGEST_FIELD_NAME)
		return false;
	memcpy(name, text.ptr, text.len);
	decode(name, true, &ignored);
	return strcasecmp(name, "_method") == 0 || strcasecmp(name, "$httpMethod") == 0;
}

bool form_overrides_method(struct slice form)
{
	size_t start = 0;
	bool is_in_name = true;
	for (size_t i = 0; i <= form.len; i++) {
		bool ends_pair = i == form.len || form.ptr[i] == '&' || form.ptr[i] == ';';
		if (!ends_pair && form.ptr[i] != '=')
			continue;
		if (is_in_name && names_method((struct slice){ form.ptr + start, i - start }))
			return true;
		is_in_name = ends_pair;
		start = i + 1;
	}
	return false;
}

int target_parse(struct arena *arena, struct slice text, bool allows_encoded_slash,
		 struct target_parts *target, struct error *err)
{
	char *rest = arena_strndup(arena, (const char *)text.ptr, text.len);
	size_t segments = 0;
	*target = (struct target_parts){ strsep(&rest, "?"), "", rest };
	for (size_t i = 0; i < text.len; i++)
		if (text.ptr[i] <= ' ' || text.ptr[i] > '~' || text.ptr[i] == '#')
			return fail(err, "the target has a character that must be escaped");
	if (target->path[0] != '/' || strlen(target->path) > LONGEST_PATH)
		return fail(err, "the target must be a path of at most %d bytes", LONGEST_PATH);
	char *decoded = arena_strdup(arena, target->path);
	if (decode(decoded, allows_encoded_slash, err) < 0)
		return -1;
	for (const char *at = decoded; *at; at = strchrnul(at + 1, '/')) {
		size_t len = strcspn(at + 1, "/");
		/* Some servers drop dots and spaces at a name's end. */
		if (len ? strspn(at + 1, ". ") == len : at[1] != '\0')
			return fail(err, "the path has a dot segment or a doubled slash");
		if (++segments > MOST_SEGMENTS)
			return fail(err, "the path has more than %d segments", MOST_SEGMENTS);
	}
	target->decoded = decoded;
	return target->query && form_overrides_method(slice_of_text(target->query))
		       ? fail(err, "the query overrides the method")
		       : 0;
}
