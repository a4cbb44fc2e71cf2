/* Lists, pipelines, redirections and reserved words. */
#include "base/text.h"
#include "programs/parser/parser.h"
#include "programs/parser/shell_parser.h"

/* The command that is being read. */
struct draft {
	struct shell_command command;
	bool is_heading;      /* of a `for` or `case`, whose words are no command */
	bool after_group;     /* the operator that follows speaks of the whole group */
	bool after_both_sent; /* &>, which ends the command in a plain sh */
};

void shell_note_unseen(struct shell_parser *parser, const char *what)
{
	if (!parser->line->unseen)
		parser->line->unseen = what;
}

static void stop(struct shell_parser *parser, bool *cause)
{
	*cause = true;
	shell_note_unseen(parser, "too much to read");
	parser->at += strlen(parser->at);
}

static bool take(struct shell_parser *parser, const char *text)
{
	bool found = text_starts(parser->at, text);
	parser->at += found ? strlen(text) : 0;
	return found;
}

static void skip_blanks(struct shell_parser *parser)
{
	do
		parser->at += strspn(parser->at, " \t");
	while (take(parser, "\\\n"));
}

static bool is_empty(const struct shell_command *command)
{
	return !command->words.len && !command->assignments.len && !command->inputs.len &&
	       !command->writes;
}

static void finish(struct shell_parser *parser, struct draft *draft)
{
	draft->command.repeats = parser->loops > 0;
	if (parser->line->commands.len == SHELL_MAX_COMMANDS)
		stop(parser, &parser->line->too_long);
	else if (!is_empty(&draft->command))
		vec_push(parser->arena, &parser->line->commands, draft->command);
	*draft = (struct draft){ 0 };
}

static void read_separator(struct shell_parser *parser, struct draft *draft)
{
	struct shell_command next = { 0 };
	if (take(parser, "&&")) {
		next.follows_success = !draft->after_group;
	} else if (take(parser, "||")) {
		next.may_not_count = true;
	} else if (take(parser, "|&") || take(parser, "|")) {
		next.follows_success = draft->command.follows_success && !draft->after_group;
		next.may_not_count = draft->command.may_not_count = true;
	} else if (take(parser, "\n")) {
		shell_skip_documents(parser);
		/* A line may break after an operator. */
		if (is_empty(&draft->command) && !draft->is_heading && !draft->after_group)
			return;
	} else {
		parser->at++;
	}
	finish(parser, draft);
	draft->command = next;
}

static void read_redirection(struct shell_parser *parser, struct draft *draft)
{
	static const char *const signs[] = { "<<<", "<<-", "<<", "<>", "<&", "<",
					     "&>>", "&>",  ">>", ">|", ">&", ">" };
	const char *const *sign = signs;
	while (!take(parser, *sign))
		sign++;
	skip_blanks(parser);
	struct shell_word file = shell_read_word(parser);
	const char *name = file.word.text;
	bool is_descriptor = text_ends(*sign, "&") && text_only(name, DIGITS "-");
	draft->after_both_sent |= **sign == '&';
	if (is_among(*sign, "<< <<-") && file.word.unknown)
		shell_note_unseen(parser, "an odd end for a here-document");
	if (is_among(*sign, "<< <<-"))
		vec_push(parser->arena, &parser->documents,
			 (struct here_document){ name, file.quoted, text_ends(*sign, "-") });
	if (is_among(*sign, "< <>"))
		vec_push(parser->arena, &draft->command.inputs, file.word);
	if (strchr(*sign, '>') && !is_descriptor && !text_equal(name, "/dev/null"))
		draft->command.writes = true;
}

/* Returns whether the word was a reserved one. */
static bool take_reserved(struct shell_parser *parser, struct draft *draft, const char *text)
{
	if (is_among(text, "for select while until function coproc")) {
		shell_note_unseen(parser,
				  is_among(text, "function coproc") ? "a function" : "a loop");
		parser->loops++;
	} else if (text_equal(text, "case")) {
		shell_note_unseen(parser, "a case statement");
	} else if (text_equal(text, "done")) {
		parser->loops -= parser->loops > 0;
	} else if (!is_among(text, "if then elif else fi do esac { } !")) {
		return false;
	}
	if (text_equal(text, "function")) {
		skip_blanks(parser);
		shell_read_word(parser);
	}
	draft->is_heading = is_among(text, "for select case");
	draft->after_group = is_among(text, "fi done esac }");
	draft->command.follows_success = false;
	draft->command.may_not_count |= text_equal(text, "!");
	return true;
}

static void read_command_word(struct shell_parser *parser, struct draft *draft)
{
	struct shell_command *command = &draft->command;
	const char *start = parser->at;
	size_t name_len = strchr(DIGITS, *start) ? 0 : strspn(start, ALPHANUMERIC "_");
	size_t earlier = parser->line->commands.len;
	struct shell_word read = shell_read_word(parser);
	struct word word = read.word;
	command->follows_success &= earlier == parser->line->commands.len;
	if (!read.quoted && *parser->at && strchr("<>", *parser->at)) {
		/* To bash, 10> and {name}> name a descriptor; to a plain sh they are words. */
		if (text_only(word.text, DIGITS) && !word.text[1])
			return;
		word.unknown |= text_only(word.text, DIGITS) || word.text[0] == '{';
	}
	if (draft->after_both_sent)
		shell_note_unseen(parser, "words after &>");
	if (draft->is_heading) {
		draft->is_heading = !text_equal(word.text, "do");
		return;
	}
	bool is_first = !command->words.len;
	bool is_timed = command->words.len == 1 && text_equal(command->words.at[0].text, "time");
	if ((is_first || is_timed) && !read.quoted && !command->assignments.len &&
	    take_reserved(parser, draft, word.text)) {
		command->words = (word_list){ 0 };
	} else if (is_first && name_len &&
		   (start[name_len] == '=' || text_starts(start + name_len, "+="))) {
		if (start[name_len] == '+')
			shell_note_unseen(parser, "an assignment that adds");
		vec_push(parser->arena, &command->assignments, word);
	} else {
		/* It could be an assignment whose name goes on in the next line. */
		word.unknown |= is_first && start[name_len] == '\\' && strchr(word.text, '=');
		vec_push(parser->arena, &command->words, word);
	}
}

static void read_group(struct shell_parser *parser, struct draft *draft)
{
	bool follows_success = draft->command.follows_success;
	if (*parser->at == '(' || !is_empty(&draft->command))
		shell_note_unseen(parser, "a function, an array or arithmetic");
	if (draft->command.words.len == 1)
		parser->loops++;
	finish(parser, draft);
	shell_read_list(parser, true, follows_success);
	draft->after_group = true;
}

void shell_read_list(struct shell_parser *parser, bool nested, bool follows_success)
{
	struct draft draft = { .command.follows_success = follows_success };
	if (++parser->depth > SHELL_MAX_DEPTH)
		stop(parser, &parser->line->too_deep);
	for (skip_blanks(parser); *parser->at && !(nested && *parser->at == ')');
	     skip_blanks(parser)) {
		if (*parser->at == '#') {
			parser->at += strcspn(parser->at, "\n");
		} else if (take(parser, "<(") || take(parser, ">(")) {
			shell_note_unseen(parser, "a substitution");
			shell_read_list(parser, true, false);
			vec_push(parser->arena, &draft.command.words,
				 (struct word){ "/dev/fd/N", true });
		} else if (strchr("<>", *parser->at) || text_starts(parser->at, "&>")) {
			read_redirection(parser, &draft);
		} else if (take(parser, "(")) {
			read_group(parser, &draft);
		} else if (strchr(";&|\n)", *parser->at)) {
			if (*parser->at == ')')
				shell_note_unseen(parser, "an unmatched parenthesis");
			read_separator(parser, &draft);
		} else {
			read_command_word(parser, &draft);
		}
	}
	if (nested && !take(parser, ")"))
		shell_note_unseen(parser, "an unmatched parenthesis");
	finish(parser, &draft);
	parser->depth--;
}

static void add_words(struct buf *out, const word_list *words)
{
	buf_add_u32(out, (uint32_t)words->len);
	vec_each(word, words) {
		buf_add_byte(out, word->unknown);
		buf_add_string(out, word->text);
	}
}

bool answer_shell(struct arena *arena, struct slice question, struct buf *out)
{
	struct shell_line line = { 0 };
	struct shell_parser parser = { .arena = arena, .line = &line };
	if (!slice_take_string(&question, &parser.home) ||
	    !slice_take_string(&question, &parser.at))
		return false;
	shell_read_list(&parser, false, false);
	buf_add(out, (bool[]){ line.too_deep, line.too_long }, 2);
	buf_add_string(out, line.unseen ? line.unseen : "");
	vec_each(command, &line.commands) {
		buf_add_byte(out, command->writes);
		buf_add_byte(out, command->follows_success);
		buf_add_byte(out, command->may_not_count);
		buf_add_byte(out, command->repeats);
		add_words(out, &command->assignments);
		add_words(out, &command->words);
		add_words(out, &command->inputs);
	}
	return true;
}
