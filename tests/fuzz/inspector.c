/* The inspector as a whole, on a connection to a.example:80. */
#include "programs/egress/inspect.h"
#include "targets.h"

#define ALLOWED "a.example"
#define BLANKS " \t\r\n\v\f"

struct trial {
	struct inspector inspector;
	struct buf inbox, out;
	enum finding finding;
};

static void trial_free(struct trial *trial)
{
	buf_free(&trial->inbox);
	buf_free(&trial->out);
}

/* The origin declines every upgrade. */
static void feed(struct trial *trial, struct slice piece)
{
	buf_add(&trial->inbox, piece.ptr, piece.len);
	do {
		trial->inspector.awaits_upgrade = false;
		trial->finding = inspect(&trial->inspector, &trial->inbox, &trial->out);
	} while (trial->inspector.awaits_upgrade);
	require(trial->finding || trial->inbox.len < HEAD_LIMIT);
}

/* Without the half line that may have gone ahead. */
static struct slice settled(const struct trial *trial)
{
	require(trial->inspector.sent_ahead <= trial->out.len);
	return (struct slice){ slice_of(&trial->out).ptr,
			       trial->out.len - trial->inspector.sent_ahead };
}

/* From here on is a lenient web server, which shares no code with the inspector. */

static char *next_line(struct arena *arena, struct slice *in)
{
	struct slice line;
	return slice_take_until(in, '\n', &line)
		       ? arena_strndup(arena, (const char *)line.ptr, line.len)
		       : NULL;
}

static bool is_blank(const char *line)
{
	return !line[strspn(line, BLANKS)];
}

static void require_allowed(const char *authority)
{
	authority += strspn(authority, BLANKS);
	require(strncasecmp(authority, ALLOWED, strlen(ALLOWED)) == 0);
	const char *rest = authority + strlen(ALLOWED);
	rest += *rest == '.';
	rest += *rest == ':' ? 1 + strspn(rest + 1, DIGITS) : 0;
	require(strchr(BLANKS "/?", *rest));
}

/* Returns the target, or NULL if this is no request line. */
static const char *target_in(const char *line)
{
	const char *method = line + strspn(line, BLANKS),
		   *gap = method + strspn(method, ALPHANUMERIC "!#$%&'*+-.^_`|~"),
		   *target = gap + strspn(gap, BLANKS);
	return target > gap && strcasestr(target, "HTTP/") ? target : NULL;
}

static bool skip_chunks(struct arena *arena, struct slice *in)
{
	const char *line;
	for (uint64_t size; (line = next_line(arena, in)) && (size = strtoull(line, NULL, 16));)
		if (size > in->len || !slice_skip(in, (size_t)size) || !next_line(arena, in))
			return false;
	line = line ? next_line(arena, in) : NULL;
	require(!line || is_blank(line));
	return line;
}

static bool serve_request(struct slice *in, bool is_first)
{
	auto_arena struct arena arena = { 0 };
	const char *line;
	while (in->len && in->ptr[0] && strchr(BLANKS, in->ptr[0]))
		slice_skip(in, 1);
	const char *target = (line = next_line(&arena, in)) ? target_in(line) : NULL;
	require(target || !line || is_first);
	if (!target)
		return false;
	if (*target != '/' && *target != '*')
		require_allowed(target + (strncasecmp(target, "http://", 7) == 0 ? 7 : 0));
	uint64_t length = 0;
	bool chunked = false;
	while ((line = next_line(&arena, in)) && !is_blank(line)) {
		const char *value = strchr(line, ':');
		require(value && !strchr(BLANKS, line[0]));
		if (strncasecmp(line, "host:", 5) == 0)
			require_allowed(value + 1);
		if (strncasecmp(line, "content-length:", 15) == 0)
			length = strtoull(value + 1, NULL, 10);
		chunked |= strncasecmp(line, "transfer-encoding:", 18) == 0;
	}
	require(line);
	return chunked ? skip_chunks(&arena, in)
		       : length <= in->len && slice_skip(in, (size_t)length);
}

static void check_what_passed(const struct trial *trial, struct slice input)
{
	struct slice out = slice_of(&trial->out);
	struct host name;
	size_t len;
	if (trial->inspector.allowance == UNCHECKED)
		require(!trial->inspector.proxy_form && same_bytes(out, input));
	if (trial->inspector.raw)
		return;
	if (starts_with(out, slice_of_text("\x16\x03")))
		require(tls_parse_hello(out, &name, &len) == PARSE_DONE &&
			(!name.text[0] || text_equal(name.text, ALLOWED)));
	/* A first word that fills the whole limit is no method to any server. */
	if (trial->inspector.allowance == UNCHECKED && out.len >= HEAD_LIMIT &&
	    strcspn(buf_text(&trial->out), BLANKS) >= HEAD_LIMIT)
		return;
	for (bool is_first = true; serve_request(&out, is_first);)
		is_first = false;
}

static void check_mode(struct slice input, struct inspector inspector)
{
	inspector.port = 80;
	inspector.stage = inspector.proxy_form ? STAGE_HEAD : STAGE_SNIFF;
	require(host_parse_text(ALLOWED, &inspector.host));
	AUTO(trial_free) struct trial whole = { inspector };
	AUTO(trial_free) struct trial cut = { inspector };
	struct slice piece;
	feed(&whole, input);
	/* Feeding goes on after a finding, which must stay as it is and let nothing more pass. */
	for (struct cutter cutter = cutter_of(input); cutter_next(&cutter, &piece);)
		feed(&cut, piece);
	require(whole.finding == cut.finding && same_bytes(settled(&whole), settled(&cut)));
	require(same_bytes(slice_of(&whole.inbox), slice_of(&cut.inbox)));
	require(text_equal(whole.inspector.claimed.text, cut.inspector.claimed.text));
	require((cut.finding == FINDING_MALFORMED) == (cut.inspector.fault != NULL));
	check_what_passed(&cut, input);
}

static void check_inspect(struct slice input)
{
	check_mode(input, (struct inspector){ 0 });
	check_mode(input, (struct inspector){ .raw = true });
	check_mode(input, (struct inspector){ .proxy_form = true });
	check_mode(input, (struct inspector){ .proxy_form = true, .to_parent = true });
}

const struct target inspect_target = {
	"inspect",
	check_inspect,
	{ BYTES("GET / HTTP/1.1\r\nHost: a.example\r\n\r\nGET / HTTP/1.1\r\nHost: "
		"b.example\r\n\r\n"),
	  BYTES("PUT http://a.example/ HTTP/1.1\r\nContent-Length: 3\r\n\r\nabc"
		"GET http://b.example/ HTTP/1.1\r\n\r\n"),
	  BYTES("POST http://a.example HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
		"2;x\r\nab\r\n0\r\nHost: b.example\r\n\r\nGET http://A.example.:80/ "
		"HTTP/1.0\r\n\r\n"),
	  BYTES("\r\nGET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\nOPTIONS * HTTP/1.1\r\n\r\n"),
	  BYTES("CONNECT a.example:80 HTTP/1.1\r\nHost: a.example:80\r\n\r\n"),
	  BYTES("SSH-2.0-client one\r\n\0\0\0\4rest"), BYTES(HELLO_IN_TWO_RECORDS "rest") },
};
