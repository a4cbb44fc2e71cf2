/* `cordon explain exec`: the decision that a fresh sandbox's gateway would give. */
#include "admission/ledger.h"
#include "base/path.h"
#include "base/text.h"
#include "programs/tools/commands.h"
#include "rules/evaluate.h"
#include "workspace/environment.h"

static void print_json(const struct command_line *request, const struct decision *decision)
{
	const struct required_capability *first =
		decision->required.len ? decision->required.at : NULL;
	json_t *required = decision_required_to_json(decision);
	for (size_t i = 0; i < decision->required.len; i++)
		json_put(json_array_get(required, i), "reason",
			 json_text(decision->required.at[i].why));
	json_auto_t *answer = json_pack(
		"{sosssosososososo}", "argv", json_texts(request->argv.at, request->argv.len),
		"decision", verdict_names[decision->verdict], "capability",
		json_text(first ? first->capability : NULL), "target",
		json_text(first ? first->target : NULL), "reason", json_text(decision->why),
		"program", json_text(decision->program), "scripts",
		json_texts(decision->scripts.at, decision->scripts.len), "demands", required);
	json_print(answer);
}

static void print_text(struct arena *arena, const struct command_line *request,
		       const struct decision *decision)
{
	static const char *const verdicts[] = { "is allowed", "is put to a person", "is denied" };
	print_line("%s %s: %s", text_shell_line(arena, request->argv), verdicts[decision->verdict],
		   decision->why);
	print_line("  program: %s",
		   decision->program ? text_shell_word(arena, decision->program) : "not found");
	vec_each(required, &decision->required) {
		bool is_first = required == decision->required.at;
		print_line("  %s: %s, target %s%s%s%s%s", verdict_names[required->verdict],
			   required->capability, text_shell_word(arena, required->target),
			   required->has_amount ? ", amount " : "",
			   required->has_amount ? decimal_format(required->amount).text : "",
			   is_first ? "" : ": ", is_first ? "" : required->why);
	}
}

int explain_exec(const struct invocation *call, const struct policy *policy, struct error *err)
{
	struct arena *arena = call->arena;
	struct plan plan = { .policy = policy, .state_path = store_path(arena, err) };
	AUTO(image_close) struct image image = NO_IMAGE;
	if (!plan.state_path || plan_check(arena, &plan, err) < 0 ||
	    open_image_to_report(call, policy, &image, err) < 0)
		return -1;
	plan.image = policy->image.digest ? &image : NULL;
	share_list shares = { 0 };
	vec_each(root, &plan.sweep.rules.roots)
		vec_push(arena, &shares,
			 (struct share){ root->path, root->at, .write = root->write });
	toolchains_find(arena, &plan);
	vec_each(toolchain, &plan.toolchains.all)
		vec_extend(arena, &shares, &toolchain->shares);
	if (policy_has_blank_workspace(policy))
		vec_push(arena, &shares,
			 (struct share){ .at = policy->workspace.at, .write = true });
	if (policy->home)
		vec_push(arena, &shares,
			 (struct share){
				 arena_printf(arena, "%s/homes/%s", plan.state_path, policy->home),
				 SANDBOX_HOME, .write = true });
	struct spawn spawn = { 0 };
	environment_for_command(arena, &plan, "", &spawn);
	struct command_line request = { .cwd = spawn.cwd, .env = spawn.env, .is_gateway = true };
	for (size_t i = 1; i < call->words.len; i++)
		vec_push(arena, &request.argv, call->words.at[i]);

	struct decision decision =
		evaluate_command(arena, policy,
				 &(struct inside){ &shares, -1, plan.image ? &image.trees : NULL,
						   .is_writable = policy->image.writable },
				 &request);
	ledger_reserve(arena, &(struct ledger){ 0 }, policy, arena, &decision);
	if (decision.verdict == VERDICT_ASK && !policy->approvals.enabled)
		decision_deny(
			&decision, decision.required.at,
			arena_printf(arena, "%s, but approvals.enabled is false", decision.why));
	if (call->values[OPTION_JSON])
		print_json(&request, &decision);
	else
		print_text(arena, &request, &decision);
	return decision.verdict == VERDICT_ALLOW ? 0 : EXIT_ANSWER_NO;
}
