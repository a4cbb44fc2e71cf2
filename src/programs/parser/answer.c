#include "programs/parser/parser.h"
#include "workspace/git/config.h"

bool answer_question(enum parser_frame type, struct slice question, struct buf *out)
{
	auto_arena struct arena arena = { 0 };
	switch (type) {
	case PARSE_SHELL:
		return answer_shell(&arena, question, out);
	case PARSE_GIT_CONFIG:
		git_config_split(&arena, question, out);
		return true;
	case PARSE_GIT_INDEX:
		return answer_git_index(&arena, question, out);
	case PARSE_INDEX_DIGEST:
		return answer_index_digest(&arena, question, out);
	case PARSE_EVENTS:
		return answer_events(question, out);
	default:
		return false;
	}
}
