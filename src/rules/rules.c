/*
 * The operator's rules. Only an exact match can allow, or end the search. A rule that restricts
 * also matches other spellings, but its verdict then adds to whatever else applies.
 */
#include "base/path.h"
#include "base/text.h"
#include "rules/evaluation.h"

/* Multi-call programs: two commands that resolve to one of these are not the same command. */
#define MULTI_CALL "busybox toybox coreutils rustup ccache snap mise volta-shim"

static const char *program_of_rule(struct evaluation *evaluation, const struct command_rule *rule)
{
	const command_rule_list *rules = &evaluation->policy->commands.rules;
	if (!evaluation->rule_programs)
		evaluation->rule_programs =
			arena_alloc(evaluation->arena, rules->len * sizeof(char *));
	const char **real = &evaluation->rule_programs[rule - rules->at];
	if (!*real) {
		struct setting setting = { evaluation->policy->workspace.at, SYSTEM_SEARCH_PATH };
		*real = find_program(evaluation, &setting, rule->argv.at[0]).real;
		*real = *real ? *real : "";
	}
	return *real;
}

static bool is_that_program(struct evaluation *evaluation, const struct command_rule *rule,
			    const struct call *call)
{
	const struct found_program *program = &call->program;
	const char *name = rule->argv.at[0];
	if (!program->path || !text_equal(path_name(name), program->names.at[0]))
		return false;
	if (!strchr(name, '/'))
		return !program->changeable;
	/* By giving a path, the operator vouches for whatever lies there. */
	if (call->setting.cwd_is_guess && call->words.at[0].text[0] != '/' && program->changeable)
		return false;
	return text_equal(program_of_rule(evaluation, rule), program->real) &&
	       (!program->changeable ||
		text_equal(path_clean(evaluation->arena, evaluation->policy->workspace.at, name),
			   path_clean(evaluation->arena, "/", program->path)));
}

static bool could_be_that_program(struct evaluation *evaluation, const struct command_rule *rule,
				  const struct call *call)
{
	const struct found_program *program = &call->program;
	return list_has(&program->names, path_name(rule->argv.at[0])) ||
	       (program->real && !is_among(path_name(program->real), MULTI_CALL) &&
		text_equal(program_of_rule(evaluation, rule), program->real));
}

static bool starts_with_words(const struct command_rule *rule, const word_list *words)
{
	for (size_t i = 1; i < rule->argv.len; i++)
		if (i >= words->len || words->at[i].unknown ||
		    !text_equal(words->at[i].text, rule->argv.at[i]))
			return false;
	return true;
}

static bool has_letter(const word_list *words, char letter)
{
	bool is_recursive = letter == 'r' || letter == 'R';
	const char *spelt = is_recursive ? "--recursive" : letter == 'f' ? "--force" : "";
	vec_each(word, words) {
		const char *text = word->text;
		if (text[0] == '-' && text[1] != '-' &&
		    (is_recursive ? strpbrk(text, "rR") : strchr(text, letter)))
			return true;
		if (strlen(text) > 2 && text_starts(spelt, text))
			return true;
	}
	return false;
}

/* Whether the words have the option, even shortened, bundled, or in another order. */
static bool has_option(const word_list *words, const char *option)
{
	size_t name_len = strcspn(option, "=");
	const char *value = option[name_len] ? option + name_len + 1 : NULL;
	vec_each(word, words) {
		size_t len = strcspn(word->text, "=");
		const char *given = word->text[len]                     ? word->text + len + 1
				    : word + 1 < words->at + words->len ? word[1].text
									: "";
		if (len > 2 && len <= name_len && strncmp(word->text, option, len) == 0 &&
		    (option[1] == '-' || len == name_len) && (!value || text_equal(value, given)))
			return true;
	}
	if (option[1] == '-')
		return is_among(option, "--force --recursive") && has_letter(words, option[2]);
	while (*++option)
		if (!has_letter(words, *option))
			return false;
	return true;
}

/* By itself, or as the value in --name=value or -nvalue. */
static bool holds_operand(const char *text, const char *operand)
{
	const char *equals = strchr(text, '=');
	if (text[0] != '-' || !text[1])
		return text_equal(text, operand);
	return (equals && text_equal(equals + 1, operand)) ||
	       (text[1] != '-' && text_equal(text + 2, operand));
}

static bool has_words_anywhere(const struct command_rule *rule, const word_list *words)
{
	word_list arguments = words_from(words, 1);
	for (size_t i = 1; i < rule->argv.len; i++) {
		const char *wanted = rule->argv.at[i];
		bool is_option = wanted[0] == '-' && wanted[1];
		bool found = is_option && has_option(&arguments, wanted);
		vec_each(word, &arguments)
			found = found || (is_option ? text_equal(word->text, wanted)
						    : holds_operand(word->text, wanted));
		if (!found)
			return false;
	}
	return true;
}

/* git's own options are gone by now, so `git stash push` is known not to be `git push`. */
static bool is_other_subcommand(const struct command_rule *rule, const struct call *call)
{
	return called(call, "git") && rule->argv.len > 1 && rule->argv.at[1][0] != '-' &&
	       call->words.len > 1 && !call->words.at[1].unknown &&
	       !text_equal(call->words.at[1].text, rule->argv.at[1]);
}

static const char *describe(struct evaluation *evaluation, const struct command_rule *rule)
{
	auto_buf struct buf text = { 0 };
	buf_printf(&text, "rule %td of commands.rules (",
		   rule - evaluation->policy->commands.rules.at + 1);
	vec_each(word, &rule->argv)
		buf_printf(&text, "%s%s", word == rule->argv.at ? "" : " ",
			   text_shell_word(evaluation->arena, *word));
	if (rule->grant.reason)
		buf_printf(&text, ": %s", rule->grant.reason);
	return arena_printf(evaluation->arena, "%s)", text.data);
}

/* It is unknown if the words are in another order, or an earlier one may expand to several. */
static struct word word_at(const struct command_rule *rule, const struct call *call, size_t place)
{
	struct word word = { place < call->words.len ? call->words.at[place].text : "",
			     !starts_with_words(rule, &call->words) };
	for (size_t i = 1; i <= place && i < call->words.len; i++)
		word.unknown |= call->words.at[i].unknown;
	return word;
}

static void read_amount(struct evaluation *evaluation, const struct command_rule *rule,
			const struct call *call, struct required_capability *required)
{
	struct word word = word_at(rule, call, rule->amount_arg);
	struct error err;
	if (word.unknown || call->setting.repeats) {
		add_opaque_call(evaluation, call, "its amount is known only when it runs");
	} else if (decimal_parse(word.text, &required->amount, &err) == 0) {
		required->has_amount = true;
	} else {
		required->verdict = VERDICT_DENY;
		required->why = arena_printf(
			evaluation->arena, "%s takes argument %zu for the amount, but %s",
			describe(evaluation, rule), rule->amount_arg, err.text);
	}
}

static struct required_capability required_by_rule(struct evaluation *evaluation,
						   const struct command_rule *rule,
						   const struct call *call)
{
	struct arena *arena = evaluation->arena;
	const char *capability = rule->capability ? rule->capability : CAPABILITY_COMMAND;
	struct word target =
		rule->target_arg ? word_at(rule, call, rule->target_arg)
				 : (struct word){ rule->target ? rule->target : rule->argv.at[0] };
	struct required_capability required =
		required_by(arena, evaluation->policy, capability, target, rule,
			    arena_printf(arena, "%s matches", describe(evaluation, rule)));
	const struct capability *named = capability_named(evaluation->policy, capability);
	if (rule->amount_arg && required.verdict != VERDICT_DENY)
		read_amount(evaluation, rule, call, &required);
	else if (named && named->max_count && call->setting.repeats)
		add_opaque_call(evaluation, call,
				"it is counted, and runs an unknown number of times");
	/* Skipping an expired rule would allow what it restricted. */
	if (grant_has_expired(&rule->grant)) {
		required.verdict = VERDICT_DENY;
		required.why = arena_printf(arena, "%s ran out", describe(evaluation, rule));
	}
	return required;
}

void apply_rules(struct evaluation *evaluation, struct call *call)
{
	string_list charged = { 0 };
	bool has_unknown = words_have_unknown(&call->words);
	vec_each(rule, &evaluation->policy->commands.rules) {
		bool restricts = rule_restricts(evaluation->policy, rule);
		bool is_exact = (starts_with_words(rule, &call->words) ||
				 starts_with_words(rule, &call->written)) &&
				is_that_program(evaluation, rule, call);
		if (restricts ? !is_exact && (is_other_subcommand(rule, call) ||
					      !could_be_that_program(evaluation, rule, call))
			      : !is_exact || grant_has_expired(&rule->grant))
			continue;
		if (!is_exact && !has_words_anywhere(rule, &call->words) &&
		    !has_words_anywhere(rule, &call->written)) {
			if (has_unknown)
				add_opaque_call(
					evaluation, call,
					arena_printf(evaluation->arena,
						     "arguments that are known only when it "
						     "runs could match %s",
						     describe(evaluation, rule)));
			continue;
		}
		struct required_capability required = required_by_rule(evaluation, rule, call);
		/* One command is charged once, however many rules it resembles. */
		if (!rule->capability || !list_has(&charged, rule->capability) ||
		    required.verdict > evaluation->decision.verdict)
			add_required(evaluation, required);
		if (rule->capability)
			vec_push(evaluation->arena, &charged, rule->capability);
		call->is_named = true;
		call->is_settled = is_exact;
		if (is_exact || evaluation->gave_up)
			return;
	}
}
