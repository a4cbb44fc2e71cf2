#include "rules/evaluation.h"

#include "base/path.h"
#include "base/text.h"

void deny_request(struct evaluation *evaluation, const char *why)
{
	if (evaluation->gave_up)
		return;
	evaluation->gave_up = true;
	decision_add(evaluation->arena, &evaluation->decision,
		     (struct required_capability){ .capability = CAPABILITY_COMMAND,
						   .target = evaluation->request->argv.at[0],
						   .verdict = VERDICT_DENY,
						   .why = why });
}

void give_up(struct evaluation *evaluation, const char *what, int limit)
{
	if (!evaluation->gave_up)
		deny_request(evaluation,
			     arena_printf(evaluation->arena,
					  "a request may have at most %d %s; split it up", limit,
					  what));
}

void add_required(struct evaluation *evaluation, struct required_capability required)
{
	/* Nothing counts these, so a second one would only be noise. */
	bool is_plain = text_equal(required.capability, CAPABILITY_COMMAND) ||
			text_equal(required.capability, CAPABILITY_OPAQUE);
	vec_each(earlier, &evaluation->decision.required)
		if (is_plain && !required.has_amount && earlier->verdict == required.verdict &&
		    text_equal(earlier->capability, required.capability) &&
		    text_equal(earlier->target, required.target))
			return;
	if (evaluation->decision.required.len >= MAX_REQUIRED)
		give_up(evaluation, "targets", MAX_REQUIRED);
	else
		decision_add(evaluation->arena, &evaluation->decision, required);
}

bool is_scratch(const struct evaluation *evaluation, struct word target)
{
	const struct policy *policy = evaluation->policy;
	if (target.unknown || *target.text != '/' ||
	    vec_any(share, evaluation->inside->shares,
		    share->source && (path_within(share->at, target.text) ||
				      path_within(target.text, share->at))))
		return false;
	return array_any(folder, scratch_folders, path_within(*folder, target.text)) ||
	       (policy_has_blank_workspace(policy) &&
		path_within(policy->workspace.at, target.text));
}

void add_builtin(struct evaluation *evaluation, const char *capability, struct word target,
		 const char *rule)
{
	bool is_about_files = text_equal(capability, CAPABILITY_DESTRUCTIVE) ||
			      text_equal(capability, CAPABILITY_SENSITIVE_READ);
	if (!evaluation->builtin || evaluation->gave_up)
		return;
	struct required_capability required = required_by(
		evaluation->arena, evaluation->policy, capability, target, NULL,
		arena_printf(evaluation->arena, "the built-in rule for %s matches", rule));
	if (is_about_files && !capability_named(evaluation->policy, capability) &&
	    is_scratch(evaluation, target))
		vec_push(evaluation->arena, &evaluation->spared, required);
	else
		add_required(evaluation, required);
}

void add_default(struct evaluation *evaluation, const char *target, const char *cause)
{
	enum verdict verdict = (enum verdict)evaluation->policy->commands.fallback;
	if (verdict == VERDICT_ALLOW)
		return;
	const char *why =
		evaluation->policy->setup.is_running
			? "each step of set-up asks, unless the build has --yes"
			: arena_printf(evaluation->arena, "%s, and commands.default is %s", cause,
				       verdict_names[verdict]);
	add_required(evaluation, (struct required_capability){ CAPABILITY_COMMAND, target,
							       .verdict = verdict, .why = why });
}

void add_opaque(struct evaluation *evaluation, const char *target, const char *cause)
{
	if (evaluation->gave_up)
		return;
	if (evaluation->request->is_gateway)
		add_required(evaluation,
			     required_by(evaluation->arena, evaluation->policy, CAPABILITY_OPAQUE,
					 (struct word){ target }, NULL, cause));
	else
		add_default(evaluation, target, cause);
}

void add_opaque_call(struct evaluation *evaluation, const struct call *call, const char *cause)
{
	add_opaque(evaluation, call->words.at[0].text, cause);
}

void add_unseen(struct evaluation *evaluation, const struct call *call, const char *cause)
{
	if (!call->is_settled)
		add_opaque_call(evaluation, call, cause);
}

struct destination follow(struct evaluation *evaluation, const char *cwd, const char *path)
{
	if (evaluation->lookups > MAX_FILE_LOOKUPS) {
		give_up(evaluation, "files to look up", MAX_FILE_LOOKUPS);
		return (struct destination){ .changeable = true };
	}
	struct destination end = inside_follow(evaluation->arena, evaluation->inside, cwd, path);
	/* Long paths count for more, which also bounds the memory that they take. */
	evaluation->lookups += (end.lookups + 1) * (1 + (strlen(cwd) + strlen(path)) / 256);
	return end;
}

bool add_script(struct evaluation *evaluation, const struct setting *setting, const char *path,
		bool even_if_missing)
{
	const char *folders[] = { setting->cwd, evaluation->request->cwd };
	bool exists = false;
	for (size_t i = 0; i <= setting->cwd_is_guess; i++) {
		struct destination end = follow(evaluation, folders[i], path);
		bool is_file = end.st.st_mode && !S_ISDIR(end.st.st_mode);
		const char *whole =
			path_join(evaluation->arena, path[0] == '/' ? "" : folders[i],
				  path + (text_starts(path, "./") && path[2] != '/' ? 2 : 0));
		if (evaluation->decision.scripts.len >= MAX_REQUIRED)
			give_up(evaluation, "scripts", MAX_REQUIRED);
		else if (end.changeable && (is_file || even_if_missing))
			list_add_once(evaluation->arena, &evaluation->decision.scripts, whole);
		exists |= is_file;
	}
	return exists;
}

struct word path_target(struct evaluation *evaluation, const struct setting *setting,
			struct word path)
{
	if (path.unknown || (setting->cwd_is_guess && path.text[0] != '/'))
		return (struct word){ path.text, true };
	const char *real = follow(evaluation, setting->cwd, path.text).path;
	return (struct word){ real ? real : path.text, !real };
}

void change_folder(struct evaluation *evaluation, struct setting *setting, struct word folder)
{
	const char *real =
		folder.unknown ? NULL : follow(evaluation, setting->cwd, folder.text).path;
	setting->cwd_is_guess = !real || (setting->cwd_is_guess && folder.text[0] != '/');
	if (real)
		setting->cwd = real;
}
