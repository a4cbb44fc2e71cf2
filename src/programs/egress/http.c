#include <strings.h>

#include "base/text.h"
#include "programs/egress/parse.h"

#define TOKEN ALPHANUMERIC "!#$%&'*+-.^_`|~"
#define LARGEST_LENGTH (1ULL << 60)

static bool is_word(struct slice text, const char *word)
{
	return text.len == strlen(word) && strncasecmp((const char *)text.ptr, word, text.len) == 0;
}

static bool is_token(struct slice text)
{
	for (size_t i = 0; i < text.len; i++)
		if (!text.ptr[i] || !strchr(TOKEN, text.ptr[i]))
			return false;
	return text.len > 0;
}

static struct slice trimmed(struct slice text)
{
	while (text.len && (text.ptr[0] == ' ' || text.ptr[0] == '\t'))
		slice_skip(&text, 1);
	while (text.len && (text.ptr[text.len - 1] == ' ' || text.ptr[text.len - 1] == '\t'))
		text.len--;
	return text;
}

enum parse http_take_line(struct slice *in, struct slice *line)
{
	if (!slice_take_until(in, '\n', line))
		return PARSE_MORE;
	if (line->len == 0 || line->ptr[--line->len] != '\r')
		return PARSE_BAD;
	for (size_t i = 0; i < line->len; i++)
		if ((line->ptr[i] < ' ' && line->ptr[i] != '\t') || line->ptr[i] == 0x7f)
			return PARSE_BAD;
	return PARSE_DONE;
}

/* Takes the leading digits. False if there are none, or the number is too large. */
static bool take_number(struct slice *text, unsigned base, uint64_t *number)
{
	static const char digits[] = DIGITS "abcdef";
	size_t before = text->len;
	for (*number = 0; text->len; slice_skip(text, 1)) {
		uint8_t byte = text->ptr[0];
		const char *digit =
			memchr(digits, byte >= 'A' && byte <= 'F' ? byte | 0x20 : byte, base);
		if (!digit)
			break;
		if (*number >= LARGEST_LENGTH / base)
			return false;
		*number = *number * base + (uint64_t)(digit - digits);
	}
	return text->len < before;
}

enum parse http_take_chunk_size(struct slice *in, uint64_t *size)
{
	struct slice line;
	enum parse state = http_take_line(in, &line);
	if (state != PARSE_DONE)
		return state == PARSE_MORE && in->len <= CHUNK_LINE_LIMIT ? PARSE_MORE : PARSE_BAD;
	/* Servers disagree about where a quoted extension ends. */
	bool valid = line.len < CHUNK_LINE_LIMIT && take_number(&line, 16, size) &&
		     (line.len == 0 || (line.ptr[0] == ';' && !memchr(line.ptr, '"', line.len)));
	return valid ? PARSE_DONE : PARSE_BAD;
}

static const char *read_target(struct slice target, struct request_head *head)
{
	struct slice scheme, authority;
	if (head->is_connect)
		return authority_parse(target, &head->target, &head->port) && head->port
			       ? NULL
			       : "the target is not HOST:PORT";
	head->path = target;
	if (target.ptr[0] == '/' || is_word(target, "*"))
		return NULL;
	if (!slice_take(&target, strlen("http://"), &scheme) || !is_word(scheme, "http://"))
		return "the target is not an http:// address; other schemes go through CONNECT";
	size_t len = 0;
	while (len < target.len && target.ptr[len] != '/' && target.ptr[len] != '?')
		len++;
	slice_take(&target, len, &authority);
	head->is_absolute = true;
	head->path = target;
	head->port = 80;
	return authority_parse(authority, &head->target, &head->port)
		       ? NULL
		       : "the target's host or port is not valid";
}

static const char *read_request_line(struct slice line, struct request_head *head)
{
	struct slice target;
	if (memchr(line.ptr, '\t', line.len) || !slice_take_until(&line, ' ', &head->method) ||
	    !is_token(head->method) || !slice_take_until(&line, ' ', &target) || target.len == 0)
		return "the request line is not valid";
	head->version = line;
	if (line.len != strlen("HTTP/1.1") || (memcmp(line.ptr, "HTTP/1.1", line.len) != 0 &&
					       memcmp(line.ptr, "HTTP/1.0", line.len) != 0))
		return "only HTTP/1 can be checked; plain HTTP/2 needs an entry with raw: true";
	head->is_connect = is_word(head->method, "CONNECT");
	return read_target(target, head);
}

static const char *read_field(struct slice line, struct request_head *head, bool *has_length)
{
	struct slice name;
	uint16_t port;
	if (!slice_take_until(&line, ':', &name) || !is_token(name))
		return "a header is not valid";
	struct slice value = trimmed(line);
	bool is_length = is_word(name, "content-length"),
	     is_coding = is_word(name, "transfer-encoding");
	if ((is_length || is_coding) && *has_length)
		return "the request states its length more than once";
	*has_length |= is_length || is_coding;
	if (is_length && (!take_number(&value, 10, &head->content_length) || value.len))
		return "Content-Length is not a valid number";
	if (is_coding &&
	    !(head->chunked = is_word(value, "chunked") && is_word(head->version, "HTTP/1.1")))
		return "the only Transfer-Encoding is chunked, with HTTP/1.1";
	head->upgrades |= is_word(name, "upgrade");
	/* Clients write this header in all manner of ways for CONNECT, where it goes no further. */
	if (!is_word(name, "host") || head->is_connect)
		return NULL;
	if (head->has_host || !authority_parse(value, &head->host, &port))
		return "Host is repeated or not valid";
	head->has_host = true;
	return NULL;
}

enum parse http_parse_head(struct slice in, struct request_head *head)
{
	struct slice rest = { in.ptr, in.len < HEAD_LIMIT ? in.len : HEAD_LIMIT }, line;
	enum parse state;
	bool has_length = false;
	*head = (struct request_head){ 0 };
	while ((state = http_take_line(&rest, &line)) == PARSE_DONE) {
		if (line.len == 0 && head->method.len) {
			head->fields.len = (size_t)(line.ptr - head->fields.ptr);
			head->len = (size_t)(rest.ptr - in.ptr);
			return PARSE_DONE;
		}
		if (head->method.len) {
			head->fault = read_field(line, head, &has_length);
		} else if (line.len) {
			head->fault = read_request_line(line, head);
			head->fields.ptr = rest.ptr;
		}
		if (head->fault)
			return PARSE_BAD;
	}
	if (state == PARSE_BAD)
		head->fault = "a line holds a control character, or does not end in CRLF";
	else if (in.len >= HEAD_LIMIT)
		head->fault = "the request's head is over 64 KiB";
	return head->fault ? PARSE_BAD : PARSE_MORE;
}

void http_add_forwarded_head(const struct request_head *head, const char *authority,
			     struct buf *out)
{
	buf_add(out, head->method.ptr, head->method.len);
	buf_add_text(out, authority ? " http://" : " ");
	buf_add_text(out, authority ? authority : "");
	buf_add_text(out, head->path.len && head->path.ptr[0] == '/' ? "" : "/");
	buf_add(out, head->path.ptr, head->path.len);
	buf_add_byte(out, ' ');
	buf_add(out, head->version.ptr, head->version.len);
	buf_add_text(out, "\r\n");
	if (!head->has_host)
		buf_printf(out, "Host: %s\r\n",
			   authority_format(&head->target, head->port == 80 ? 0 : head->port).text);
	for (struct slice rest = head->fields, line; slice_take_until(&rest, '\n', &line);)
		if (line.len < strlen("proxy-") ||
		    !is_word((struct slice){ line.ptr, strlen("proxy-") }, "proxy-"))
			buf_add(out, line.ptr, line.len + 1);
	buf_add_text(out, "\r\n");
}
