#include "base/path.h"
#include "base/text.h"
#include "rules/builtin.h"

void hear_default(struct hearing *hearing, const char *target, const char *cause)
{
	enum verdict verdict = (enum verdict)hearing->policy->commands.fallback;
	if (verdict == VERDICT_ALLOW)
		return;
	const char *why = hearing->policy->workspace.is_read_only
				  ? "each step of set-up asks, unless the build has --yes"
				  : arena_printf(hearing->arena, "%s, and commands.default is %s",
						 cause, verdict_names[verdict]);
	add_demand(hearing,
		   (struct demand){ CAPABILITY_COMMAND, target, .verdict = verdict, .why = why });
}

void hear_unseen(struct hearing *hearing, const struct call *call, const char *cause)
{
	if (!call->is_settled)
		add_opaque(hearing, call->words.at[0].text, cause);
}

static void apply_builtin_rules(struct hearing *hearing, const struct call *call)
{
	bool arguments_matter = classify_git(hearing, call);
	arguments_matter |= classify_destructive(hearing, call);
	arguments_matter |= classify_transfer(hearing, call);
	arguments_matter |= classify_client(hearing, call);
	classify_reader(hearing, call);
	if (arguments_matter && words_have_unknown(&call->words))
		hear_unseen(hearing, call, "its arguments are known only when it runs");
}

static enum sight see_through(struct hearing *hearing, const struct call *call)
{
	const struct found_program *program = &call->program;
	const char *name = call->words.at[0].text;
	enum sight sight = see_through_shell(hearing, call);
	if (sight == SIGHT_NONE)
		sight = see_through_wrapper(hearing, call);
	if (sight == SIGHT_NONE)
		sight = see_interpreter(hearing, call);
	see_through_git(hearing, call);
	if (call->is_named || call->is_module)
		return sight;
	if (program->path && program->changeable && is_script(hearing, program))
		hear_unseen(hearing, call, "it is a script that the sandbox can change");
	if (!program->path && call->setting.depth && strchr(name, '/'))
		hear_unseen(hearing, call, "its program cannot be found yet");
	return sight;
}

static const char *explain_no_match(struct hearing *hearing, const struct call *call)
{
	const struct found_program *program = &call->program;
	if (!program->path)
		return "no rule allows it, as it is not found";
	vec_each(rule, &hearing->policy->commands.rules)
		if (program->changeable && text_equal(rule->argv.at[0], program->names.at[0]))
			return arena_printf(hearing->arena,
					    "the sandbox can change or shadow %s, so only a rule "
					    "with that path can allow it",
					    program->path);
	return "no rule allows it";
}

static void hear_call(struct hearing *hearing, struct call *call)
{
	const char *name = call->words.at[0].text;
	if (++hearing->calls > MAX_CALLS)
		give_up(hearing, "commands", MAX_CALLS);
	if (call->setting.depth > MAX_NESTING)
		give_up(hearing, "commands within one another", MAX_NESTING);
	if (hearing->gave_up)
		return;
	if (call->words.at[0].unknown)
		add_opaque(hearing, name, "its program is known only when it runs");
	if (call->is_module)
		vec_push(hearing->arena, &call->program.names, path_name(name));
	else
		call->program = find_program(hearing, &call->setting, name);
	if (call->program.path ? call->program.changeable
			       : call->setting.depth && strchr(name, '/'))
		add_script(hearing, &call->setting, call->program.path ? call->program.path : name,
			   true);
	call->written = call->words;
	strip_git_options(hearing, call);
	apply_rules(hearing, call);
	if (hearing->builtin && !call->is_settled)
		apply_builtin_rules(hearing, call);
	bool is_only_a_way_in =
		see_through(hearing, call) == SIGHT_WHOLE && !call->program.changeable;
	if (!call->is_settled && !call->is_module && !is_only_a_way_in)
		hear_default(hearing, name, explain_no_match(hearing, call));
}

void hear_command(struct hearing *hearing, word_list words, struct setting setting)
{
	setting.depth++;
	if (words.len)
		hear_call(hearing, &(struct call){ .words = words, .setting = setting });
}

void hear_module(struct hearing *hearing, word_list words, struct setting setting)
{
	setting.depth++;
	hear_call(hearing, &(struct call){ .words = words, .setting = setting, .is_module = true });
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

struct ruling judge_command(struct arena *arena, const struct policy *policy,
			    const struct inside *inside, const struct command_request *request)
{
	if (!request->argv.len)
		return (struct ruling){ VERDICT_DENY, .why = "the request has no command" };
	struct hearing hearing = { arena,
				   policy,
				   inside,
				   request,
				   .ruling.why = "no rule matches, and commands.default is allow",
				   .builtin = request->is_gateway && policy->commands.builtin };
	struct call call = { .setting = { request->cwd,
					  value_of(&request->env, "PATH=", DEFAULT_SEARCH_PATH) } };
	for (size_t i = 0; i < request->argv.len; i++)
		vec_push(arena, &call.words, (struct word){ request->argv.at[i] });
	hearing.home = value_of(&request->env, "HOME=", SANDBOX_HOME);
	vec_each(variable, &request->added_env)
		hear_variable(&hearing, &call.setting, (struct word){ *variable });
	hear_call(&hearing, &call);
	hearing.ruling.program = call.program.path;
	if (hearing.ruling.verdict == VERDICT_ASK)
		refuse_unreadable_scripts(&hearing);
	return hearing.ruling;
}

struct ruling judge_read(struct arena *arena, const struct policy *policy,
			 const struct inside *inside, const char *path)
{
	struct command_request request = { .cwd = "/", .is_gateway = true };
	vec_push(arena, &request.argv, path);
	struct hearing hearing = { arena,
				   policy,
				   inside,
				   &request,
				   .ruling.why = "no rule marks it as a secret",
				   .builtin = policy->commands.builtin };
	hear_read(&hearing, &(struct setting){ .cwd = "/" }, (struct word){ path });
	return hearing.ruling;
}

struct ruling judge_unknown_host(struct arena *arena, const struct policy *policy,
				 const char *target)
{
	struct ruling ruling = { 0 };
	ruling_add(arena, &ruling,
		   demand_of(arena, policy, CAPABILITY_UNKNOWN_HOST, (struct word){ target }, NULL,
			     "it is not in network.allow"));
	return ruling;
}

bool policy_asks_about_hosts(const struct policy *policy)
{
	return policy->approvals.enabled &&
	       capability_verdict(policy, CAPABILITY_UNKNOWN_HOST) == VERDICT_ASK;
}
