#include "programs/egress/inspect.h"

#include "base/text.h"

enum {
	TLS_ALERT = 21,
	TLS_HANDSHAKE = 22,
	TLS_MAJOR_VERSION = 3
};

struct step {
	struct inspector *inspector;
	struct slice in;
	struct buf *out;
	enum finding finding;
};

/* Each stage returns whether it got further. */

static bool malformed(struct step *step, const char *fault)
{
	step->inspector->fault = fault;
	step->finding = FINDING_MALFORMED;
	return false;
}

static bool accept_name(struct step *step, const struct host *name, bool in_tls)
{
	struct inspector *inspector = step->inspector;
	if (inspector->raw || text_equal(name->text, inspector->host.text) ||
	    (host_is_localhost(name) && host_is_localhost(&inspector->host)))
		return true;
	inspector->claimed = *name;
	inspector->claimed_in_tls = in_tls;
	step->finding = FINDING_WRONG_NAME;
	return false;
}

static bool pass(struct step *step, size_t len)
{
	size_t ahead = MIN(step->inspector->sent_ahead, len);
	buf_add(step->out, step->in.ptr + ahead, len - ahead);
	step->inspector->sent_ahead -= ahead;
	return slice_skip(&step->in, len) && len > 0;
}

static bool let_everything_pass(struct step *step)
{
	step->inspector->allowance = UNCHECKED;
	return true;
}

static bool check_hello(struct step *step)
{
	struct host name;
	size_t len;
	enum parse state = tls_parse_hello(step->in, &name, &len);
	if (state != PARSE_DONE)
		return state == PARSE_BAD && malformed(step, "the TLS hello is not valid");
	return (!name.text[0] || accept_name(step, &name, true)) && let_everything_pass(step);
}

static bool mentions_http(struct slice line)
{
	for (struct slice before; slice_take_until(&line, '/', &before);)
		if (before.len >= 4 &&
		    strncasecmp((const char *)before.ptr + before.len - 4, "HTTP", 4) == 0)
			return true;
	return false;
}

/* Whatever a web server may skip before a request, or take for the gap after its method. */
static bool is_blank(uint8_t byte)
{
	return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

/* No server acts on half a line, and another protocol may be waiting for an answer. */
static bool send_ahead(struct step *step)
{
	struct inspector *inspector = step->inspector;
	buf_add(step->out, step->in.ptr + inspector->sent_ahead,
		step->in.len - inspector->sent_ahead);
	inspector->sent_ahead = step->in.len;
	return false;
}

static bool sniff(struct step *step)
{
	struct slice rest = { step->in.ptr, step->in.len < HEAD_LIMIT ? step->in.len : HEAD_LIMIT },
		     line;
	if (step->inspector->raw)
		return let_everything_pass(step);
	/* Some servers skip a warning that comes before the hello. */
	bool may_be_tls = rest.ptr[0] == TLS_HANDSHAKE || rest.ptr[0] == TLS_ALERT;
	if (may_be_tls && rest.len < 2)
		return send_ahead(step);
	if (may_be_tls && rest.ptr[1] == TLS_MAJOR_VERSION)
		return check_hello(step);
	while (rest.len && is_blank(rest.ptr[0]))
		slice_skip(&rest, 1);
	size_t method_len = 0;
	while (method_len < rest.len && rest.ptr[method_len] > ' ' && rest.ptr[method_len] < 0x7f)
		method_len++;
	if (method_len == HEAD_LIMIT || (method_len < rest.len && !is_blank(rest.ptr[method_len])))
		return let_everything_pass(step);
	if (!slice_take_until(&rest, '\n', &line))
		return step->in.len < HEAD_LIMIT
			       ? send_ahead(step)
			       : malformed(step, "the first line is over 64 KiB; a protocol like "
						 "that needs an entry with raw: true");
	if (!mentions_http(line))
		return let_everything_pass(step);
	step->inspector->stage = STAGE_HEAD;
	return true;
}

static bool check_head(struct step *step)
{
	struct inspector *inspector = step->inspector;
	struct request_head head;
	enum parse state = http_parse_head(step->in, &head);
	if (state != PARSE_DONE)
		return state == PARSE_BAD && malformed(step, head.fault);
	if (inspector->proxy_form && !head.is_absolute)
		return malformed(step,
				 "a request to a proxy must have an http:// address as its target");
	if (inspector->proxy_form &&
	    (head.port != inspector->port || !text_equal(head.target.text, inspector->host.text))) {
		inspector->claimed = head.target;
		inspector->claimed_port = head.port;
		step->finding = FINDING_NEW_TARGET;
		return false;
	}
	if (((head.is_absolute || head.is_connect) && !accept_name(step, &head.target, false)) ||
	    (head.has_host && !accept_name(step, &head.host, false)))
		return false;
	/* Its Host is not read, and neither could the bytes after it be. */
	if (head.is_connect && !inspector->raw)
		return malformed(step, "CONNECT to an allowed host needs an entry with raw: true");
	inspector->stage = head.chunked ? STAGE_CHUNK_SIZE : STAGE_HEAD;
	inspector->allowance = head.content_length;
	/* Only the first answer can be told from a body without reading them all. */
	inspector->awaits_upgrade = inspector->requests++ == 0 && head.upgrades && !head.chunked &&
				    !head.content_length;
	if (!inspector->proxy_form)
		return pass(step, head.len);
	http_add_forwarded_head(
		&head, inspector->to_parent ? authority_format(&head.target, head.port).text : NULL,
		step->out);
	return slice_skip(&step->in, head.len);
}

static bool check_chunk_size(struct step *step)
{
	struct slice rest = step->in;
	uint64_t size = 0;
	enum parse state = http_take_chunk_size(&rest, &size);
	if (state != PARSE_DONE)
		return state == PARSE_BAD && malformed(step, "a chunk's size is not valid");
	step->inspector->allowance = size;
	step->inspector->stage = size ? STAGE_CHUNK_END : STAGE_TRAILER;
	return pass(step, step->in.len - rest.len);
}

static bool check_chunk_line(struct step *step)
{
	struct inspector *inspector = step->inspector;
	struct slice rest = step->in, line;
	enum parse state = http_take_line(&rest, &line);
	if (state == PARSE_MORE && rest.len <= CHUNK_LINE_LIMIT)
		return false;
	if (state != PARSE_DONE || line.len >= CHUNK_LINE_LIMIT ||
	    (line.len && inspector->stage == STAGE_CHUNK_END))
		return malformed(step, "a chunk does not end where its size says");
	if (line.len == 0)
		inspector->stage =
			inspector->stage == STAGE_CHUNK_END ? STAGE_CHUNK_SIZE : STAGE_HEAD;
	/* Trailers are dropped: some servers would take one for a header. */
	return line.len ? slice_skip(&step->in, line.len + 2) : pass(step, 2);
}

static bool advance(struct step *step)
{
	struct inspector *inspector = step->inspector;
	if (inspector->allowance) {
		size_t len = step->in.len < inspector->allowance ? step->in.len
								 : (size_t)inspector->allowance;
		inspector->allowance -= inspector->allowance == UNCHECKED ? 0 : len;
		return pass(step, len);
	}
	switch (inspector->stage) {
	case STAGE_SNIFF:
		return sniff(step);
	case STAGE_HEAD:
		return check_head(step);
	case STAGE_CHUNK_SIZE:
		return check_chunk_size(step);
	default:
		return check_chunk_line(step);
	}
}

enum finding inspect(struct inspector *inspector, struct buf *inbox, struct buf *out)
{
	struct step step = { inspector, slice_of(inbox), out, FINDING_NONE };
	while (step.in.len && !inspector->awaits_upgrade && advance(&step))
		continue;
	buf_drop_front(inbox, inbox->len - step.in.len);
	return step.finding;
}
