#include "agent/judge.h"

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "client/supervisor.h"
#include "workspace/view/stage.h"

struct policy policy_for_checks(const struct policy *policy)
{
	struct policy narrow = *policy;
	narrow.model = (struct model_policy){ PROVIDER_NONE };
	narrow.services = (service_list){ 0 };
	narrow.network = (struct network_policy){ 0 };
	narrow.home = NULL;
	narrow.cache = false;
	narrow.peers = (peer_list){ 0 };
	narrow.self = (struct peer){ 0 };
	narrow.commands.rules = (command_rule_list){ 0 };
	narrow.commands.fallback = VERDICT_ALLOW;
	narrow.approvals.enabled = false;
	return narrow;
}

int judge_keep_workspace(struct arena *arena, const struct store *store, struct policy *policy,
			 struct error *err)
{
	if (policy->workspace.mode != WORKSPACE_EMPTY)
		return 0;
	auto_close int blanks = make_dirs_beneath(store->fd, BLANKS_FOLDER, 0700);
	policy->workspace.path =
		mkdtemp(arena_printf(arena, "%s/" BLANKS_FOLDER "/XXXXXXXXXXXX", store->path));
	policy->workspace.mode = WORKSPACE_STAGED;
	policy->workspace.is_ours = true;
	return policy->workspace.path
		       ? 0
		       : fail_errno(err, "cannot make a blank workspace in %s", store->path);
}

/* What the agent has left as it was is no longer in its copy, and the judge has the original. */
static int gather_artifacts(struct arena *arena, const struct sandbox *sandbox,
			    struct run_spec *request, struct error *err)
{
	const struct policy *policy = request->policy;
	auto_close int tree = open_beneath(sandbox_folder(sandbox)->dir,
					   STAGE_FOLDER "/" STAGE_TREE, O_PATH | O_DIRECTORY);
	if (sandbox_lost_changes(sandbox))
		return fail(err, "%s", sandbox_lost_changes(sandbox));
	vec_each(path, &policy->agent.judge.artifacts) {
		const char *name, *kind = "";
		json_each(change, sandbox_result(sandbox)->changes)
			kind = text_equal(json_get_text(change, "path"), *path)
				       ? json_get_text(change, "kind")
				       : kind;
		if (!*kind && access(path_join(arena, policy->workspace.path, *path), F_OK) == 0)
			continue;
		if (!*kind || text_equal(kind, "deleted"))
			return fail(err, "the agent left no %s", *path);
		auto_close int folder = open_parent_beneath(tree, *path, &name);
		int file = folder < 0 ? -1 : open_regular(folder, name, O_NOFOLLOW);
		if (file < 0)
			return fail(err, "the agent's %s is not a plain, readable file", *path);
		vec_push(arena, &request->seeds, (struct seed){ *path, file });
	}
	return 0;
}

static json_t *ask_judge(struct arena *arena, const struct store *store,
			 const struct run_spec *agent, const struct sandbox *sandbox)
{
	struct policy policy = policy_for_checks(agent->policy);
	struct run_spec request = { .policy = &policy,
				    .redactor = agent->redactor,
				    .argv = policy.agent.judge.argv,
				    .capture_size = MIB,
				    .disposal = DISPOSAL_DISCARD,
				    .is_trial = true };
	struct error err = { 0 };
	json_auto_t *result = gather_artifacts(arena, sandbox, &request, &err) < 0
				      ? NULL
				      : supervise_in_child(arena, store, &request, &err);
	vec_each(seed, &request.seeds)
		close(seed->file);
	bool has_passed = text_equal(json_get_text(result, "outcome"), "ok");
	const char *summary = json_get_text(result, "stderr_summary");
	const char *reason =
		!result ? err.text
		: *json_get_text(result, "reason")
			? json_get_text(result, "reason")
			: arena_printf(arena, "%s did not pass%s%s", request.argv.at[0],
				       *summary ? ": " : "", summary);
	return json_pack(
		"{sbsO?sO?sO?so}", "passed", has_passed, "run", json_object_get(result, "id"),
		"outcome", json_object_get(result, "outcome"), "exit_code",
		json_object_get(result, "exit_code"), "reason",
		json_text(has_passed ? NULL : redact_text(arena, request.redactor, reason)));
}

static json_t *ending(const char *outcome, const char *reason)
{
	return json_pack("{ssso}", "outcome", outcome, "reason", json_text(reason));
}

static int refuse(json_t *result, const struct error *err)
{
	json_object_update_new(result, ending("error", err->text));
	return EXIT_REFUSED;
}

int judge_run(struct arena *arena, const struct store *store, const struct run_spec *agent,
	      const struct sandbox *sandbox, json_t *result)
{
	enum outcome outcome = sandbox_result(sandbox)->outcome;
	int status = result_exit_status(sandbox_result(sandbox));
	struct error err;
	if (outcome != OUTCOME_OK && outcome != OUTCOME_FAILED && outcome != OUTCOME_LIMIT)
		return status;
	/* The stored result must not say `ok` while the judge works, or if it never finishes. */
	if (outcome == OUTCOME_OK &&
	    result_amend(sandbox_folder(sandbox), "agent.submit",
			 ending("failed", "the judge has not given its verdict"), &err) < 0)
		return refuse(result, &err);
	json_t *verdict = ask_judge(arena, store, agent, sandbox),
	       *fields = json_pack("{so}", "judge", verdict);
	if (outcome == OUTCOME_OK && json_get_bool(verdict, "passed")) {
		json_object_update_new(fields, ending("ok", NULL));
	} else if (outcome == OUTCOME_OK) {
		const char *reason = arena_printf(arena, "the judge failed it: %s",
						  json_get_text(verdict, "reason"));
		json_object_update_new(fields, ending("failed", reason));
		status = EXIT_ANSWER_NO;
	}
	json_object_update(result, fields);
	if (result_amend(sandbox_folder(sandbox), "agent.judge", fields, &err) < 0)
		return refuse(result, &err);
	json_auto_t *stored = json_read_file(sandbox_folder(sandbox)->dir, RESULT_FILE);
	json_object_set(result, "audit_head", json_object_get(stored, "audit_head"));
	return status;
}
