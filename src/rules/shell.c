/*
 * PARSE_SHELL. The question is the home folder and the line, as strings. The answer has too_deep,
 * too_long and unseen, and then the commands: each is four flags and three counted lists of words.
 */
#include "rules/shell.h"

#include "base/text.h"
#include "wire/parser.h"

enum {
	LONGEST_UNSEEN = 64
};

/* *budget is how many more words the line could have held. */
static bool take_words(struct arena *arena, struct slice *in, size_t *budget, word_list *words)
{
	uint32_t count;
	if (!slice_take_u32(in, &count) || count > *budget)
		return false;
	*budget -= count;
	for (struct word word; words->len < count && slice_take_bool(in, &word.unknown) &&
			       slice_take_string(in, &word.text);)
		vec_push(arena, words, word);
	return words->len == count;
}

static bool take_line(struct arena *arena, struct slice in, size_t budget, struct shell_line *line)
{
	const char *unseen;
	if (!slice_take_bool(&in, &line->too_deep) || !slice_take_bool(&in, &line->too_long) ||
	    !slice_take_string(&in, &unseen) || strlen(unseen) > LONGEST_UNSEEN ||
	    (*unseen && !text_only(unseen, LOWER_CASE " ,-&>")))
		return false;
	line->unseen = *unseen ? unseen : NULL;
	while (in.len) {
		struct shell_command command = { 0 };
		if (line->commands.len == SHELL_MAX_COMMANDS ||
		    !slice_take_bool(&in, &command.writes) ||
		    !slice_take_bool(&in, &command.follows_success) ||
		    !slice_take_bool(&in, &command.may_not_count) ||
		    !slice_take_bool(&in, &command.repeats) ||
		    !take_words(arena, &in, &budget, &command.assignments) ||
		    !take_words(arena, &in, &budget, &command.words) ||
		    !take_words(arena, &in, &budget, &command.inputs))
			return false;
		vec_push(arena, &line->commands, command);
	}
	return true;
}

int shell_split(struct arena *arena, const char *text, const char *home, struct shell_line *line,
		struct error *err)
{
	auto_buf struct buf question = { 0 };
	struct slice answer;
	*line = (struct shell_line){ 0 };
	buf_add_string(&question, home);
	buf_add_string(&question, text);
	if (parser_ask(arena, PARSE_SHELL, slice_of(&question), &answer, err) < 0)
		return -1;
	return take_line(arena, answer, strlen(text), line) ? 0 : parser_reject(PARSE_SHELL, err);
}
