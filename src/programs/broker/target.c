#include "base/text.h"
#include "programs/broker/parsers.h"

#define HEX DIGITS "abcdefABCDEF"
enum {
	LONGEST_PATH = 8192,
	MOST_SEGMENTS = 128
};

static int decode(char *text, struct error *err)
{
	char *out = text;
	for (const char *at = text; *at; at++) {
		bool is_escape = *at == '%';
		if (is_escape && (!at[1] || !at[2] || !strchr(HEX, at[1]) || !strchr(HEX, at[2])))
			return fail(err, "the path has a broken escape");
		uint8_t byte = is_escape ? (uint8_t)strtol((char[]){ at[1], at[2], '\0' }, NULL, 16)
					 : (uint8_t)*at;
		if (byte < ' ' || byte == 0x7f || strchr("\\;%", byte) ||
		    (is_escape && strchr("?#", byte)))
			return fail(
				err,
				"the path has a double encoding, an encoded ? or #, a backslash, "
				"a semicolon or a control character");
		if (is_escape && byte == '/')
			out = mempcpy(out, ENCODED_SLASH, strlen(ENCODED_SLASH));
		else
			*out++ = (char)byte;
		at += is_escape ? 2 : 0;
	}
	*out = '\0';
	return 0;
}

int target_parse(struct arena *arena, struct slice text, struct target_parts *target,
		 struct error *err)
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
	if (decode(decoded, err) < 0)
		return -1;
	if (strstr(decoded, "//"))
		return fail(err, "the path has a doubled slash");
	for (const char *at = with_slashes_decoded(arena, decoded); *at;
	     at = strchrnul(at + 1, '/')) {
		size_t len = strcspn(at + 1, "/");
		/* Some servers drop dots and spaces at a name's end. */
		if (len && strspn(at + 1, ". ") == len)
			return fail(err, "the path has a dot segment");
		if (++segments > MOST_SEGMENTS)
			return fail(err, "the path has more than %d segments", MOST_SEGMENTS);
	}
	target->decoded = decoded;
	return target->query && form_overrides_method(slice_of_text(target->query))
		       ? fail(err, "the query overrides the method")
		       : 0;
}
