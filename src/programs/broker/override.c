/*
 * Frameworks let a field such as _method turn a POST into another method, which no rule was asked
 * about. This finds one wherever a server could, and refuses a body that cannot be searched.
 */
#define ZLIB_CONST
#include <ctype.h>
#include <yajl/yajl_parse.h>
#include <zlib.h>

#include "base/text.h"
#include "base/units.h"
#include "programs/broker/parsers.h"

#define LARGEST_INFLATED (256 * MIB)
enum {
	INFLATE_STEP = 256 << 10,
	ANY_ZLIB_HEADER = 32
};

/* A field's name as PHP, Rack and qs read it: .method, [_method] and _method[0] are _method. */
struct name {
	char text[32];
	size_t len;
	bool has_ended;
};

static void name_add(struct name *name, int byte)
{
	if (!name->len && byte && strchr(" []", byte))
		return;
	name->has_ended |= !byte || byte == '[' || byte == ']';
	if (!name->has_ended && name->len + 1 < sizeof name->text)
		name->text[name->len++] = (char)(strchr(" .-", byte) ? '_' : byte);
}

/* Also starts the next. */
static bool name_overrides(struct name *name)
{
	bool overrides =
		name->len &&
		is_word_of(name->text, "_method __method _httpmethod $httpmethod x_http_method "
				       "x_http_method_override x_method_override");
	*name = (struct name){ 0 };
	return overrides;
}

static bool take_escape(struct slice *text, const char *start, size_t digits, int *byte)
{
	char hex[5] = "";
	size_t len = strlen(start);
	if (text->len < len + digits || text->ptr[0] != (uint8_t)start[0] ||
	    memcmp(text->ptr, start, len) != 0)
		return false;
	memcpy(hex, text->ptr + len, digits);
	if (strspn(hex, DIGITS "abcdefABCDEF") != digits)
		return false;
	*byte = (int)strtol(hex, NULL, 16);
	*byte = *byte > 0x7f ? '?' : *byte;
	return slice_skip(text, len + digits);
}

bool form_overrides_method(struct slice form)
{
	struct name name = { 0 };
	for (int byte; form.len;) {
		if (take_escape(&form, "%", 2, &byte)) {
			name_add(&name, byte);
			continue;
		}
		byte = form.ptr[0];
		slice_skip(&form, 1);
		if (byte == '=')
			name.has_ended = true;
		else if (byte != '&' && byte != ';')
			name_add(&name, byte == '+' ? ' ' : byte);
		else if (name_overrides(&name))
			return true;
	}
	return name_overrides(&name);
}

/* For text whose structure is not known: whether any word in it is such a name, however escaped. */
static bool mentions_override(struct slice text)
{
	struct name word = { 0 };
	for (int byte; text.len;) {
		if (!take_escape(&text, "%", 2, &byte) && !take_escape(&text, "\\u", 4, &byte) &&
		    !take_escape(&text, "\\x", 2, &byte)) {
			byte = text.ptr[0];
			slice_skip(&text, 1);
		}
		if (byte == '\\')
			continue;
		if (byte && strchr(ALPHANUMERIC "_-.$", byte))
			name_add(&word, byte);
		else if (name_overrides(&word))
			return true;
	}
	return name_overrides(&word);
}

struct json_search {
	size_t depth;
	bool has_found;
};

static int on_start(void *search)
{
	((struct json_search *)search)->depth++;
	return true;
}

static int on_end(void *search)
{
	((struct json_search *)search)->depth--;
	return true;
}

static int on_key(void *argument, const uint8_t *key, size_t len)
{
	struct json_search *search = argument;
	struct name name = { 0 };
	for (size_t i = 0; search->depth == 1 && i < len; i++)
		name_add(&name, key[i]);
	search->has_found = name_overrides(&name);
	return !search->has_found;
}

/* A key at the top counts. A laxer parser may read what this one cannot, so then any word does. */
static bool json_overrides_method(struct slice body)
{
	static const yajl_callbacks callbacks = { .yajl_start_map = on_start,
						  .yajl_map_key = on_key,
						  .yajl_end_map = on_end,
						  .yajl_start_array = on_start,
						  .yajl_end_array = on_end };
	auto_buf struct buf narrow = { 0 };
	struct json_search search = { 0 };
	yajl_handle parser = must_have(yajl_alloc(&callbacks, NULL, &search));
	yajl_config(parser, yajl_allow_multiple_values, 1);
	bool is_json = yajl_parse(parser, body.ptr, body.len) == yajl_status_ok &&
		       yajl_complete_parse(parser) == yajl_status_ok;
	yajl_free(parser);
	if (is_json || search.has_found)
		return search.has_found;
	/* Some detect UTF-16 and UTF-32. */
	for (size_t i = 0; i < body.len; i++)
		if (body.ptr[i])
			buf_add_byte(&narrow, body.ptr[i]);
	return mentions_override(slice_of(&narrow));
}

static bool starts_like_json(struct slice body)
{
	size_t at = 0;
	while (at < body.len && strchr(" \t\r\n\xef\xbb\xbf\xfe\xff", body.ptr[at]))
		at++;
	return at < body.len && body.ptr[at] == '{';
}

static bool skip_word(struct slice *text, const char *word)
{
	size_t len = strlen(word);
	return text->len >= len && tolower(text->ptr[0]) == word[0] &&
	       strncasecmp((const char *)text->ptr, word, len) == 0 && slice_skip(text, len);
}

/* RFC 2231 and 2047 can spell a name in pieces or in base64, which only a file's name needs. */
static bool hides_name(struct slice head)
{
	for (; head.len; slice_skip(&head, 1)) {
		if (skip_word(&head, "filename") || !skip_word(&head, "name"))
			continue;
		while (head.len && strchr(" \t\r\n=\"", head.ptr[0]))
			slice_skip(&head, 1);
		if (head.len && strchr("*?", head.ptr[0]))
			return true;
	}
	return false;
}

/* Parsers disagree about boundaries, so whatever could be a part's head is taken for one. */
static bool multipart_overrides_method(struct slice body)
{
	for (struct slice line; body.len;) {
		/* Rack names a part by the second if it has no other name. */
		if (!skip_word(&body, "content-disposition") && !skip_word(&body, "content-id")) {
			slice_skip(&body, 1);
			continue;
		}
		struct slice head = body;
		bool has_more = slice_take_until(&body, '\n', &line);
		while (has_more && !(body.len && body.ptr[0] == '\n') && !skip_word(&body, "\r\n"))
			has_more = slice_take_until(&body, '\n', &line);
		body.len = has_more ? body.len : 0;
		head.len -= body.len;
		if (mentions_override(head) || hides_name(head))
			return true;
	}
	return false;
}

/* Returns whether all of it was read. A gzip stream may have several members. */
static bool inflate_all(struct slice packed, int window, struct buf *out)
{
	z_stream stream = { .next_in = packed.ptr, .avail_in = (uInt)packed.len };
	int status = inflateInit2(&stream, window);
	buf_truncate(out, 0);
	while (status == Z_OK && out->len <= LARGEST_INFLATED) {
		stream.next_out = (Bytef *)buf_reserve(out, INFLATE_STEP);
		stream.avail_out = INFLATE_STEP;
		status = inflate(&stream, Z_NO_FLUSH);
		buf_commit(out, INFLATE_STEP - stream.avail_out);
		if (status == Z_STREAM_END && stream.avail_in)
			status = inflateReset(&stream);
	}
	inflateEnd(&stream);
	return status == Z_STREAM_END;
}

static bool unpack(const char *encoding, struct slice packed, struct buf *out)
{
	return is_word_of(encoding, "gzip x-gzip deflate") &&
	       (inflate_all(packed, MAX_WBITS + ANY_ZLIB_HEADER, out) ||
		(strcasecmp(encoding, "deflate") == 0 && inflate_all(packed, -MAX_WBITS, out)));
}

/* Whether ASCII is itself in each character set that the type names. */
static bool keeps_ascii(const char *type)
{
	static const char *const sets[] = { "utf-8",   "utf8",  "us-ascii",    "ascii", "iso-8859",
					    "iso8859", "latin", "windows-125", "cp125", "binary",
					    "gb",      "big5",  "euc",         "shift", "koi8" };
	for (const char *at = type; (at = strcasestr(at, "charset"));) {
		bool is_known = false;
		at += strlen("charset");
		at += strspn(at, " \t=\"'");
		array_each(set, sets)
			is_known |= strncasecmp(at, *set, strlen(*set)) == 0;
		if (!is_known)
			return false;
	}
	return true;
}

int body_check_override(const char *type, const char *encoding, struct slice body,
			struct error *err)
{
	auto_buf struct buf unpacked = { 0 };
	/* Some servers take a body without a type for a form. */
	bool is_form = !*type || strcasestr(type, "urlencoded"), is_json = strcasestr(type, "json");
	bool is_multipart = strcasestr(type, "multipart"), is_text = strcasestr(type, "text/plain");
	bool is_markup =
		strcasestr(type, "/xml") || strcasestr(type, "+xml") || strcasestr(type, "yaml");
	bool has_fields = is_form || is_json || is_multipart || is_markup;
	if (!body.len)
		return 0;
	if (has_fields && !keeps_ascii(type))
		return fail(err,
			    "the body could override the method unseen, in that character set; "
			    "send it in UTF-8");
	if (*encoding && !is_word_of(encoding, "identity aws-chunked")) {
		if (!unpack(encoding, body, &unpacked) && (has_fields || is_text))
			return fail(err,
				    "the body could override the method unseen, in that encoding; "
				    "send it plain, or as gzip or deflate of at most %s",
				    format_size(LARGEST_INFLATED).text);
		body = slice_of(&unpacked);
	}
	bool overrides =
		body.len && (((is_form || is_text) && form_overrides_method(body)) ||
			     ((is_json || starts_like_json(body)) && json_overrides_method(body)) ||
			     (is_multipart && multipart_overrides_method(body)) ||
			     (is_markup && mentions_override(body)));
	return overrides ? fail(err, "the body overrides the method") : 0;
}
