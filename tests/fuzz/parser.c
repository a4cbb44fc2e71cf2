/* The readers of cordon-parser's answers, and a stand-in for the program in all other targets. */
#include "programs/parser/parser.h"
#include "rules/shell.h"
#include "scratch.h"

static const struct slice *forged_answer;

int __wrap_parser_ask(struct arena *arena, enum parser_frame type, struct slice question,
		      struct slice *answer, struct error *err);

/* On the heap by itself, so that a read past its end is caught. */
static struct slice exact_copy(struct arena *arena, struct slice bytes)
{
	uint8_t *copy = arena_alloc(arena, bytes.len);
	if (bytes.len)
		memcpy(copy, bytes.ptr, bytes.len);
	return (struct slice){ copy, bytes.len };
}

/* Runs the real parsers in this process, where the fuzzer can see them. */
int __wrap_parser_ask(struct arena *arena, enum parser_frame type, struct slice question,
		      struct slice *answer, struct error *err)
{
	auto_arena struct arena passing = { 0 };
	auto_buf struct buf out = { 0 };
	require(forged_answer || answer_question(type, exact_copy(&passing, question), &out));
	*answer = exact_copy(arena, forged_answer ? *forged_answer : slice_of(&out));
	return 0;
}

static void check_shell(struct arena *arena, struct slice input)
{
	static const char text[] = "a line with room for this many words";
	struct shell_line line;
	struct error err = { 0 };
	size_t count = 0;
	if (shell_split(arena, text, "/h", &line, &err) < 0) {
		require_reason(&err);
		return;
	}
	if (line.unseen)
		require_printable(slice_of_text(line.unseen));
	vec_each(command, &line.commands) {
		const word_list lists[] = { command->assignments, command->words, command->inputs };
		array_each(list, lists)
			vec_each(word, list)
				require(strlen(word->text) < input.len && ++count < sizeof text);
	}
}

static void check_answers(struct slice input)
{
	static const struct parser readers[] = { { 's', check_shell }, { 0 } };
	struct slice answer = input;
	slice_skip(&answer, 1);
	forged_answer = &answer;
	check_one_of(readers, input);
	forged_answer = NULL;
}

#define NONE "\0\0\0\0"
#define ONE "\0\0\0\1"

const struct target answers_target = {
	"answers",
	check_answers,
	{ BYTES("s\0\1a loop\0"
		"\1\0\1\0" ONE "\0A=1\0" ONE "\1$x\0" NONE "\0\0\0\0" NONE NONE ONE "\0in\0") },
};
