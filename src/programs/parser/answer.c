#include "programs/parser/parser.h"

bool answer_question(enum parser_frame type, struct slice question, struct buf *out)
{
	auto_arena struct arena arena = { 0 };
	switch (type) {
	case PARSE_SHELL:
		return answer_shell(&arena, question, out);
	default:
		return false;
	}
}
