/* Between the two halves of the splitter: shell.c reads commands, and shell_word.c their words. */
#pragma once

#include "rules/shell.h"

struct here_document {
	const char *end;
	bool is_literal, strips_tabs;
};

struct shell_parser {
	struct arena *arena;
	const char *at, *home;
	struct shell_line *line;
	size_t depth, loops;
	VEC(struct here_document) documents; /* whose bodies start on the next line */
};

struct shell_word {
	struct word word;
	bool quoted;
};

void shell_note_unseen(struct shell_parser *parser, const char *what);
/* Reads commands to the end or, if nested, past the closing parenthesis. */
void shell_read_list(struct shell_parser *parser, bool nested, bool follows_success);
struct shell_word shell_read_word(struct shell_parser *parser);
void shell_skip_documents(struct shell_parser *parser);
