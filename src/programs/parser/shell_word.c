/* Quotes, expansions and here-documents. */
#include "base/text.h"
#include "programs/parser/shell_parser.h"

#define NAME_CHARACTERS ALPHANUMERIC "_"

static void read_backquotes(struct shell_parser *parser)
{
	auto_buf struct buf inner = { 0 };
	const char *at = parser->at + 1;
	for (; *at && *at != '`'; at++) {
		at += at[0] == '\\' && at[1] && strchr("`\\$", at[1]);
		buf_add_byte(&inner, *at);
	}
	parser->at = at + (*at != '\0');
	struct shell_parser nested = { parser->arena, buf_text(&inner), parser->home,
				       parser->line,  parser->depth,    parser->loops };
	shell_read_list(&nested, false, false);
}

/* At a dollar sign or a backquote. Returns false, having read nothing, if it stands for itself. */
static bool read_expansion(struct shell_parser *parser, struct buf *text)
{
	const char *start = parser->at, *next = start + 1;
	size_t braced = *next == '{' ? strspn(next + 1, NAME_CHARACTERS) : 0;
	if (*start == '`' || *next == '(') {
		shell_note_unseen(parser, "a substitution");
		parser->at += *start == '`' ? 0 : 2;
		*start == '`' ? read_backquotes(parser) : shell_read_list(parser, true, false);
	} else if (braced && next[braced + 1] == '}') {
		parser->at = next + braced + 2;
	} else if (*next && strchr("{[\\=~^+", *next)) {
		shell_note_unseen(parser, "a complex expansion");
		parser->at++;
	} else if (*next && strchr(NAME_CHARACTERS "@*#?-$!", *next)) {
		parser->at = next + 1;
	} else {
		return false;
	}
	buf_add(text, start, (size_t)(parser->at - start));
	return true;
}

/* Up to the closing quote or, with '\0' for it, to the end. Returns whether anything expands. */
static bool read_expanding(struct shell_parser *parser, char quote, struct buf *text)
{
	bool expands = false;
	while (*parser->at && *parser->at != quote) {
		const char *at = parser->at;
		if (strchr("$`", *at) && read_expansion(parser, text)) {
			expands = true;
			continue;
		}
		bool escapes = at[0] == '\\' && at[1] && strchr("$`\"\\\n", at[1]);
		if (!escapes || at[1] != '\n')
			buf_add_byte(text, at[escapes]);
		parser->at += 1 + escapes;
	}
	return expands;
}

static void read_quoted(struct shell_parser *parser, struct buf *text, struct shell_word *out)
{
	bool has_escapes = *parser->at == '$';
	if (has_escapes) {
		shell_note_unseen(parser, "quotes that shells read differently");
		out->word.unknown = true;
		parser->at++;
	}
	char quote = *parser->at++;
	if (quote == '"')
		out->word.unknown |= read_expanding(parser, quote, text);
	for (; *parser->at && *parser->at != quote; parser->at++) {
		parser->at += has_escapes && parser->at[0] == '\\' && parser->at[1];
		buf_add_byte(text, *parser->at);
	}
	if (*parser->at)
		parser->at++;
	else
		shell_note_unseen(parser, "an unclosed quote");
	out->quoted = true;
}

/* What has been met, outside quotes, of a pattern like [ab] or {a,b}. */
struct opened {
	bool bracket, brace, choice;
};

static bool completes_pattern(struct opened *opened, const char *at)
{
	opened->bracket |= *at == '[';
	opened->brace |= *at == '{';
	opened->choice |= opened->brace && (*at == ',' || *at == '.');
	return *at == '*' || *at == '?' || (*at == ']' && opened->bracket) ||
	       (*at == '}' && opened->choice);
}

struct shell_word shell_read_word(struct shell_parser *parser)
{
	static const char ends[] = " \t\n;&|()<>";
	auto_buf struct buf text = { 0 };
	struct shell_word out = { 0 };
	struct opened opened = { 0 };
	if (*parser->at == '~' && (parser->at[1] == '/' || strchr(ends, parser->at[1]))) {
		buf_add_text(&text, parser->home);
		parser->at++;
	} else {
		out.word.unknown = *parser->at == '~';
	}
	while (!strchr(ends, *parser->at)) {
		const char *at = parser->at, *quote = at + (*at == '$');
		if (*quote == '\'' || *quote == '"') {
			read_quoted(parser, &text, &out);
		} else if (at[0] == '\\' && at[1]) {
			out.quoted |= at[1] != '\n';
			buf_add(&text, at + 1, at[1] != '\n');
			parser->at += 2;
		} else if (strchr("$`", *at) && read_expansion(parser, &text)) {
			out.word.unknown = true;
		} else {
			out.word.unknown |= completes_pattern(&opened, at);
			buf_add_byte(&text, *parser->at++);
		}
	}
	out.word.text = arena_strdup(parser->arena, buf_text(&text));
	return out;
}

static void skip_document(struct shell_parser *parser, const struct here_document *document)
{
	auto_buf struct buf body = { 0 };
	auto_buf struct buf ignored = { 0 };
	while (*parser->at) {
		const char *row =
			parser->at + (document->strips_tabs ? strspn(parser->at, "\t") : 0);
		size_t len = strcspn(row, "\n");
		parser->at = row + len + (row[len] != '\0');
		if (strncmp(row, document->end, len) == 0 && !document->end[len])
			break;
		/* Shells disagree on whether the rows that this joins can end the document. */
		if (!document->is_literal && len && row[len - 1] == '\\')
			shell_note_unseen(parser, "a continued line in a here-document");
		buf_add(&body, row, (size_t)(parser->at - row));
	}
	struct shell_parser nested = { parser->arena, buf_text(&body), parser->home,
				       parser->line,  parser->depth,   parser->loops };
	if (!document->is_literal)
		read_expanding(&nested, '\0', &ignored);
}

void shell_skip_documents(struct shell_parser *parser)
{
	vec_each(document, &parser->documents)
		skip_document(parser, document);
	parser->documents.len = 0;
}
