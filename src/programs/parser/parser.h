/* The parsers of cordon-parser. Each appends its answer, or is false for a malformed question. */
#pragma once

#include "wire/parser.h"

bool answer_question(enum parser_frame type, struct slice question, struct buf *out);

bool answer_shell(struct arena *arena, struct slice question, struct buf *out);
bool answer_events(struct slice question, struct buf *out);
bool answer_git_index(struct arena *arena, struct slice question, struct buf *out);
bool answer_index_digest(struct arena *arena, struct slice question, struct buf *out);
