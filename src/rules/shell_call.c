/* Checks a call of a shell, and each command in its line. */
#include "base/text.h"
#include "rules/evaluation.h"
#include "rules/shell.h"
#include "wire/parser.h"

#define SHELLS "sh dash ash bash rbash ksh ksh93 mksh zsh"

static void follow_cd(struct evaluation *evaluation, const struct shell_command *command,
		      struct setting *setting)
{
	const word_list *words = &command->words;
	struct word folder = words->len == 2 ? words->at[1] : (struct word){ "", true };
	folder.unknown |= strchr("-+", folder.text[0]) != NULL;
	change_folder(evaluation, setting, folder);
	/* A shell resolves .. in the logical path, without following links. */
	setting->cwd_is_guess |= command->may_not_count || strstr(folder.text, "..");
}

/* Returns whether the command is a builtin. */
static bool check_builtin(struct evaluation *evaluation, const struct call *shell,
			  const struct shell_command *command, struct setting *setting)
{
	const char *name = command->words.at[0].text;
	word_list rest = words_from(&command->words, 1);
	if (is_among(name, "cd pushd popd")) {
		follow_cd(evaluation, command, setting);
	} else if (is_among(name, "export readonly unset")) {
		vec_each(word, &rest)
			check_variable(evaluation, setting, *word);
	} else if (is_among(name, "eval trap")) {
		struct setting later = *setting;
		later.repeats |= text_equal(name, "trap");
		rest.len = later.repeats && rest.len > 1 ? rest.len - 1 : rest.len;
		add_unseen(evaluation, shell,
			   arena_printf(evaluation->arena, "its line uses %s", name));
		check_line(evaluation, shell, words_joined(evaluation->arena, &rest), later);
		setting->cwd_is_guess = true;
	} else if (is_among(name, ". source") && rest.len) {
		add_unseen(evaluation, shell, "its line reads commands from a file");
		add_script(evaluation, setting, rest.at[0].text, true);
		check_read(evaluation, setting, rest.at[0]);
		setting->cwd_is_guess = true;
	} else if (is_among(name, "alias hash enable shopt declare typeset local let read mapfile "
				  "readarray getopts [[") ||
		   (rest.len && text_equal(name, "printf") && text_starts(rest.at[0].text, "-v"))) {
		add_unseen(evaluation, shell,
			   arena_printf(evaluation->arena, "its line uses %s", name));
	} else if (text_equal(name, "set")) {
		vec_each(word, &rest)
			if (word->unknown || text_equal(word->text, "keyword") ||
			    (word->text[0] == '-' && strchr(word->text, 'k')))
				add_unseen(evaluation, shell,
					   "its line changes how words are read");
	} else {
		return is_among(name, ": exit return shift wait umask ulimit break continue") ||
		       (text_equal(name, "exec") && !rest.len);
	}
	return true;
}

static void check_simple_command(struct evaluation *evaluation, const struct call *shell,
				 struct shell_command command, struct setting *setting)
{
	word_list *words = &command.words;
	/* A builtin is still a builtin after these. */
	while (words->len > 1 && is_among(words->at[0].text, "command builtin") &&
	       words->at[1].text[0] != '-')
		*words = words_from(words, 1);
	struct setting own = *setting;
	own.repeats |= command.repeats;
	vec_each(assignment, &command.assignments)
		check_variable(evaluation, &own, *assignment);
	vec_each(input, &command.inputs) {
		check_read(evaluation, &own, *input);
		/* It may be the script of a shell or interpreter. */
		if (words->len == 1 && !input->unknown)
			add_script(evaluation, &own, input->text, false);
	}
	if (command.writes && !shell->is_settled)
		add_default(evaluation, shell->words.at[0].text,
			    "its line writes to a file, which no rule allows");
	if (words->len &&
	    (words->at[0].unknown || !check_builtin(evaluation, shell, &command, &own))) {
		check_command(evaluation, *words, own);
		return;
	}
	own.repeats = setting->repeats;
	*setting = own;
}

/* Returns false once the request is denied, as it is when a line cannot be read. */
static bool read_line(struct evaluation *evaluation, const char *text, struct shell_line *line)
{
	struct error err;
	evaluation->line_bytes += strlen(text);
	if (evaluation->line_bytes > MAX_LINE_BYTES)
		give_up(evaluation, "bytes of shell, counted at each level", MAX_LINE_BYTES);
	if (evaluation->parsing_ms > PARSER_TIMEOUT_MS)
		deny_request(evaluation, "cordon-parser took too long over its lines of shell");
	if (evaluation->gave_up)
		return false;
	int64_t start = steady_clock_ms();
	if (shell_split(evaluation->arena, text, evaluation->home, line, &err) < 0)
		deny_request(evaluation,
			     arena_printf(evaluation->arena, "its line of shell cannot be read: %s",
					  err.text));
	evaluation->parsing_ms += steady_clock_ms() - start;
	return !evaluation->gave_up;
}

void check_line(struct evaluation *evaluation, const struct call *shell, const char *text,
		struct setting setting)
{
	struct shell_line line;
	if (++setting.depth > MAX_NESTING)
		give_up(evaluation, "commands within one another", MAX_NESTING);
	if (!read_line(evaluation, text, &line))
		return;
	if (line.too_deep)
		give_up(evaluation, "levels of parentheses", SHELL_MAX_DEPTH - 1);
	if (line.too_long)
		give_up(evaluation, "commands", SHELL_MAX_COMMANDS - 1);
	if (line.unseen)
		add_unseen(evaluation, shell,
			   arena_printf(evaluation->arena, "its line has %s", line.unseen));
	bool has_moved = false;
	vec_each(command, &line.commands) {
		const char *before = setting.cwd;
		setting.cwd_is_guess |= has_moved && !command->follows_success;
		check_simple_command(evaluation, shell, *command, &setting);
		has_moved |= before != setting.cwd;
	}
}

struct shell_start {
	size_t operand; /* the place of the first word that is no option */
	bool has_line, reads_more, only_reports;
};

static struct shell_start read_shell_options(const word_list *words)
{
	struct shell_start start = { 1 };
	while (start.operand < words->len) {
		const char *text = words->at[start.operand].text;
		if (text[0] != '-' && text[0] != '+')
			break;
		start.reads_more |= words->at[start.operand++].unknown;
		if (is_among(text, "- --"))
			break;
		if (text[1] == '-') {
			start.only_reports = words->len == 2 && is_among(text, "--version --help");
			start.reads_more |= !is_among(text, "--norc --noprofile --posix");
			start.operand += is_among(text, "--rcfile --init-file");
			continue;
		}
		start.has_line |= strchr(text, 'c') != NULL;
		start.reads_more |= !text_only(text + 1, "aCcefhmnopuvx");
		for (; *text && start.operand < words->len; text++)
			if (*text == 'o' || *text == 'O')
				start.reads_more |= !is_among(
					words->at[start.operand++].text,
					"pipefail errexit nounset xtrace noglob noclobber posix");
	}
	return start;
}

enum sight see_through_shell(struct evaluation *evaluation, const struct call *call)
{
	const char *name = called(call, SHELLS);
	if (!name)
		return SIGHT_NONE;
	struct shell_start start = read_shell_options(&call->words);
	const struct word *operand =
		start.operand < call->words.len ? &call->words.at[start.operand] : NULL;
	if (start.only_reports)
		return SIGHT_PART;
	if (!start.has_line || !operand) {
		add_unseen(evaluation, call, "it reads its commands from a file or from stdin");
		if (operand)
			add_script(evaluation, &call->setting, operand->text, true);
		return SIGHT_PART;
	}
	if (start.reads_more || text_equal(name, "zsh"))
		add_unseen(evaluation, call,
			   "start-up files or its options can change what its line does");
	if (operand->unknown)
		add_unseen(evaluation, call, "its line is known only when it runs");
	check_line(evaluation, call, operand->text, call->setting);
	return SIGHT_WHOLE;
}
