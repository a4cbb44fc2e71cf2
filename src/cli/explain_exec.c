/* `cordon explain exec`: the ruling that a fresh sandbox's gateway would give. */
#include "admission/ledger.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/cli.h"
#include "rules/evaluate.h"
#include "workspace/environment.h"

static void print_json(const struct command_request *request, const struct ruling *ruling)
{
	const struct demand *first = ruling->demands.len ? ruling->demands.at : NULL;
	json_t *demands = ruling_demands_to_json(ruling);
	for (size_t i = 0; i < ruling->demands.len; i++)
		json_put(json_array_get(demands, i), "reason",
			 json_text(ruling->demands.at[i].why));
	json_auto_t *answer = json_pack(
		"{sosssosososososo}", "argv", json_texts(request->argv.at, request->argv.len),
		"decision", verdict_names[ruling->verdict], "capability",
		json_text(first ? first->capability : NULL), "target",
		json_text(first ? first->target : NULL), "reason", json_text(ruling->why),
		"program", json_text(ruling->program), "scripts",
		json_texts(ruling->scripts.at, ruling->scripts.len), "demands", demands);
	json_print(answer);
}

static void print_text(struct arena *arena, const struct command_request *request,
		       const struct ruling *ruling)
{
	static const char *const verdicts[] = { "is allowed", "is put to a person", "is denied" };
	auto_buf struct buf command = { 0 };
	vec_each(word, &request->argv)
		buf_printf(&command, "%s ", text_shell_word(arena, *word));
	print_line("%s%s: %s", buf_text(&command), verdicts[ruling->verdict], ruling->why);
	print_line("  program: %s",
		   ruling->program ? text_shell_word(arena, ruling->program) : "not found");
	vec_each(demand, &ruling->demands) {
		bool is_first = demand == ruling->demands.at;
		print_line("  %s: %s, target %s%s%s%s%s", verdict_names[demand->verdict],
			   demand->capability, text_shell_word(arena, demand->target),
			   demand->has_amount ? ", amount " : "",
			   demand->has_amount ? decimal_format(demand->amount).text : "",
			   is_first ? "" : ": ", is_first ? "" : demand->why);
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
	vec_each(root, &plan.watch.rules.roots)
		vec_push(arena, &shares,
			 (struct share){ root->path, root->at, .write = root->write });
	if (policy->workspace.mode == WORKSPACE_EMPTY)
		vec_push(arena, &shares,
			 (struct share){ .at = policy->workspace.at, .write = true });
	if (policy->home)
		vec_push(arena, &shares,
			 (struct share){
				 arena_printf(arena, "%s/homes/%s", plan.state_path, policy->home),
				 SANDBOX_HOME, .write = true });
	struct spawn spawn = { 0 };
	furnish_command(arena, &plan, "", &spawn);
	struct command_request request = { .cwd = spawn.cwd, .env = spawn.env, .is_gateway = true };
	for (size_t i = 1; i < call->words.len; i++)
		vec_push(arena, &request.argv, call->words.at[i]);

	struct ruling ruling = judge_command(
		arena, policy,
		&(struct inside){ &shares, -1,
				  plan.image ? path_join(arena, image.path, IMAGE_ROOT) : NULL },
		&request);
	ledger_reserve(arena, &(struct ledger){ 0 }, policy, arena, &ruling);
	if (ruling.verdict == VERDICT_ASK && !policy->approvals.enabled)
		ruling_deny(&ruling, ruling.demands.at,
			    arena_printf(arena, "%s, but approvals.enabled is false", ruling.why));
	if (call->values[OPTION_JSON])
		print_json(&request, &ruling);
	else
		print_text(arena, &request, &ruling);
	return ruling.verdict == VERDICT_ALLOW ? 0 : EXIT_ANSWER_NO;
}
