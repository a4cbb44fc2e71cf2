#include "base/path.h"
#include "base/text.h"
#include "rules/builtin.h"

static void apply_builtin_rules(struct evaluation *evaluation, const struct call *call)
{
	bool arguments_matter = classify_git(evaluation, call);
	arguments_matter |= classify_destructive(evaluation, call);
	arguments_matter |= classify_transfer(evaluation, call);
	arguments_matter |= classify_client(evaluation, call);
	classify_reader(evaluation, call);
	if (arguments_matter && words_have_unknown(&call->words))
		add_unseen(evaluation, call, "its arguments are known only when it runs");
}

static enum sight see_through(struct evaluation *evaluation, const struct call *call)
{
	const struct found_program *program = &call->program;
	const char *name = call->words.at[0].text;
	enum sight sight = see_through_shell(evaluation, call);
	if (sight == SIGHT_NONE)
		sight = see_through_wrapper(evaluation, call);
	if (sight == SIGHT_NONE)
		sight = see_interpreter(evaluation, call);
	see_through_git(evaluation, call);
	if (call->is_named || call->is_module)
		return sight;
	if (program->path && program->changeable && is_script(evaluation, program))
		add_unseen(evaluation, call, "it is a script that the sandbox can change");
	if (!program->path && call->setting.depth && strchr(name, '/'))
		add_unseen(evaluation, call, "its program cannot be found yet");
	return sight;
}

static const char *explain_no_match(struct evaluation *evaluation, const struct call *call)
{
	const struct found_program *program = &call->program;
	if (!program->path)
		return "no rule allows it, as it is not found";
	vec_each(rule, &evaluation->policy->commands.rules)
		if (program->changeable && text_equal(rule->argv.at[0], program->names.at[0]))
			return arena_printf(evaluation->arena,
					    "the sandbox can change or shadow %s, so only a rule "
					    "with that path can allow it",
					    program->path);
	return "no rule allows it";
}

static void check_call(struct evaluation *evaluation, struct call *call)
{
	const char *name = call->words.at[0].text;
	if (++evaluation->calls > MAX_CALLS)
		give_up(evaluation, "commands", MAX_CALLS);
	if (call->setting.depth > MAX_NESTING)
		give_up(evaluation, "commands within one another", MAX_NESTING);
	if (evaluation->gave_up)
		return;
	if (call->words.at[0].unknown)
		add_opaque(evaluation, name, "its program is known only when it runs");
	if (call->is_module)
		vec_push(evaluation->arena, &call->program.names, path_name(name));
	else
		call->program = find_program(evaluation, &call->setting, name);
	if (call->program.path ? call->program.changeable
			       : call->setting.depth && strchr(name, '/'))
		add_script(evaluation, &call->setting,
			   call->program.path ? call->program.path : name, true);
	call->written = call->words;
	strip_git_options(evaluation, call);
	apply_rules(evaluation, call);
	if (evaluation->builtin)
		note_moves_and_links(evaluation, call);
	if (evaluation->builtin && !call->is_settled)
		apply_builtin_rules(evaluation, call);
	bool is_pure_wrapper =
		see_through(evaluation, call) == SIGHT_WHOLE && !call->program.changeable;
	if (!call->is_settled && !call->is_module && !is_pure_wrapper)
		add_default(evaluation, name, explain_no_match(evaluation, call));
}

void check_command(struct evaluation *evaluation, word_list words, struct setting setting)
{
	setting.depth++;
	if (words.len)
		check_call(evaluation, &(struct call){ .words = words, .setting = setting });
}

void check_module(struct evaluation *evaluation, word_list words, struct setting setting)
{
	setting.depth++;
	check_call(evaluation,
		   &(struct call){ .words = words, .setting = setting, .is_module = true });
}

bool policy_rules_on_run(const struct policy *policy)
{
	return policy->commands.rules.len || policy->commands.fallback != VERDICT_ALLOW;
}

static const char *value_of(const string_list *env, const char *start, const char *otherwise)
{
	vec_each(variable, env)
		if (text_starts(*variable, start))
			return *variable + strlen(start);
	return otherwise;
}

struct decision evaluate_command(struct arena *arena, const struct policy *policy,
				 const struct inside *inside, const struct command_line *request)
{
	if (!request->argv.len)
		return (struct decision){ VERDICT_DENY, .why = "the request has no command" };
	struct evaluation evaluation = { arena,
					 policy,
					 inside,
					 request,
					 .decision.why =
						 "no rule matches, and commands.default is allow",
					 .builtin =
						 request->is_gateway && policy->commands.builtin };
	struct call call = { .setting = { request->cwd,
					  value_of(&request->env, "PATH=", DEFAULT_SEARCH_PATH) } };
	for (size_t i = 0; i < request->argv.len; i++)
		vec_push(arena, &call.words, (struct word){ request->argv.at[i] });
	evaluation.home = value_of(&request->env, "HOME=", SANDBOX_HOME);
	vec_each(variable, &request->added_env)
		check_variable(&evaluation, &call.setting, (struct word){ *variable });
	check_call(&evaluation, &call);
	reconsider_spared(&evaluation);
	evaluation.decision.program = call.program.path;
	if (evaluation.decision.verdict == VERDICT_ASK)
		refuse_unreadable_scripts(&evaluation);
	return evaluation.decision;
}

struct decision evaluate_read(struct arena *arena, const struct policy *policy,
			      const struct inside *inside, const char *path)
{
	struct command_line request = { .cwd = "/", .is_gateway = true };
	vec_push(arena, &request.argv, path);
	struct evaluation evaluation = { arena,
					 policy,
					 inside,
					 &request,
					 .decision.why = "no rule marks it as a secret",
					 .builtin = policy->commands.builtin };
	check_read(&evaluation, &(struct setting){ .cwd = "/" }, (struct word){ path });
	reconsider_spared(&evaluation);
	return evaluation.decision;
}

struct decision evaluate_unknown_host(struct arena *arena, const struct policy *policy,
				      const char *target)
{
	struct decision decision = { 0 };
	decision_add(arena, &decision,
		     required_by(arena, policy, CAPABILITY_UNKNOWN_HOST, (struct word){ target },
				 NULL, "it is not in network.allow"));
	return decision;
}

bool policy_asks_about_hosts(const struct policy *policy)
{
	return policy->approvals.enabled &&
	       capability_verdict(policy, CAPABILITY_UNKNOWN_HOST) == VERDICT_ASK;
}
