/* Options are matched whole: an abbreviation that works today could be ambiguous tomorrow. */
#include "base/text.h"
#include "cli/cli.h"
#include "compose/compose.h"

static size_t option_len(const char *word)
{
	return word[1] == '-' ? strcspn(word, "=") : 2;
}

const struct option *option_in(const struct command *command, const char *word, struct error *err)
{
	size_t len = option_len(word);
	auto_free char *name = must_have(strndup(word + 2, len - 2));
	struct spelling spelling = { .word = name };
	for (size_t id = 0; id < OPTION_COUNT; id++) {
		const struct option *option = &options[id];
		if (!((command->options | WITH(HELP)) >> id & 1))
			continue;
		if (word[1] == '-' ? text_equal(name, option->name) : word[1] == option->letter)
			return option;
		spelling_consider(&spelling, option->name);
	}
	const char *key = command->options & WITH(SET) ? policy_key_named(name) : NULL;
	if (word[1] == '-' && key)
		error_format(err, 0, "%s has no option --%s; use --set %s=VALUE", command->name,
			     name, key);
	else if (word[1] == '-' && spelling.nearest)
		error_format(err, 0, "%s has no option --%s; did you mean --%s?", command->name,
			     name, spelling.nearest);
	else
		error_format(err, 0, "%s has no option %.*s; see `cordon %s --help`", command->name,
			     (int)len, word, command->name);
	return NULL;
}

/* *argv is at the option, and is left at its last word. */
static int take_option(const struct command *command, char ***argv, struct invocation *call,
		       struct error *err)
{
	const char *word = **argv;
	size_t len = option_len(word);
	const struct option *option = option_in(command, word, err);
	if (!option)
		return -1;
	const char *value = word[len] ? word + len + (word[len] == '=') : NULL;
	if (value && !option->value)
		return fail(err, "--%s takes no value", option->name);
	if (!value && option->value && (!(value = *++*argv) || text_equal(value, "--")))
		return fail(err, "--%s needs a value: --%s %s", option->name, option->name,
			    option->value);
	if (option == &options[OPTION_POLICY] && call->values[OPTION_POLICY])
		return fail(err, "--policy is given twice; policies are not merged");
	call->values[option - options] = value ? value : "";
	if (option == &options[OPTION_BUILD_ARG])
		vec_push(call->arena, &call->build_arguments, value);
	if (option->key)
		vec_push(call->arena, &call->policy.overrides,
			 (struct override){ option->effect,
					    arena_printf(call->arena, "--%s", option->name),
					    option->key, value ? value : option->fixed });
	return 0;
}

/* `explain exec` also takes its own options after the command, up to the first other option. */
static bool belongs_to_explained(const struct command *command, const struct invocation *call,
				 const char *word)
{
	struct error ignored;
	return text_equal(command->name, "explain") && call->words.len >= 2 &&
	       text_equal(call->words.at[0], "exec") && !option_in(command, word, &ignored);
}

static int take_compose(struct invocation *call, struct error *err)
{
	if (!call->values[OPTION_COMPOSE])
		return call->values[OPTION_SERVICE]
			       ? fail(err, "--service has no use without --compose")
			       : 0;
	compose_amend(call->arena, &call->policy, call->values[OPTION_COMPOSE],
		      call->values[OPTION_SERVICE]);
	return 0;
}

int parse_arguments(const struct command *command, char **argv, struct invocation *call,
		    struct error *err)
{
	for (bool options_open = true; *argv; argv++) {
		if (options_open && text_equal(*argv, "--")) {
			options_open = false;
			call->dashes_come_first = !call->words.len;
		} else if (options_open && (*argv)[0] == '-' && (*argv)[1]) {
			options_open = !belongs_to_explained(command, call, *argv);
			if (!options_open)
				vec_push(call->arena, &call->words, *argv);
			else if (take_option(command, &argv, call, err) < 0)
				return -1;
		} else {
			vec_push(call->arena, &call->words, *argv);
			options_open &= call->words.len != command->options_end_at;
		}
	}
	const char *from_env = getenv("CORDON_POLICY");
	call->policy.file = call->values[OPTION_POLICY] ? call->values[OPTION_POLICY]
			    : from_env && *from_env     ? from_env
							: NULL;
	if (call->values[OPTION_HELP])
		return 0;
	static const enum option_id rivals[][2] = { { OPTION_STAGED, OPTION_DIRECT },
						    { OPTION_SYNCED, OPTION_STAGED },
						    { OPTION_SYNCED, OPTION_DIRECT },
						    { OPTION_RESUME_RUN, OPTION_FORK },
						    { OPTION_PATCH, OPTION_STAT } };
	array_each(pair, rivals)
		if (call->values[(*pair)[0]] && call->values[(*pair)[1]])
			return fail(err, "--%s and --%s contradict each other",
				    options[(*pair)[0]].name, options[(*pair)[1]].name);
	if (call->words.len > command->most_words)
		return fail(err, "%s did not expect '%s'%s", command->name,
			    call->words.at[command->most_words],
			    text_equal(command->name, "agent") ? "; put the prompt in quotes"
			    : command->options & WITH(POLICY)  ? "; a policy is given with -p FILE"
							       : "");
	if (call->words.len < command->least_words)
		return fail(err, "something is missing: cordon %s [OPTIONS] %s", command->name,
			    command->words);
	return take_compose(call, err);
}
