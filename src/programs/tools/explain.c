#include "base/path.h"
#include "base/text.h"
#include "programs/tools/commands.h"
#include "workspace/scan/plan.h"

/* The patterns give the rule. What a launch would really do also depends on the files. */
static void apply_plan(const struct plan *plan, const char *path, bool exists,
		       struct path_decision *decision)
{
	const struct share *share = &plan->shares.at[decision->root - plan->sweep.rules.roots.at];
	enum guard_kind strongest = GUARD_PIN;
	vec_each(guard, &share->guards)
		if (guard->kind > strongest &&
		    path_within(guard->path, path_within(share->source, path)))
			strongest = guard->kind;
	enum access access = strongest >= GUARD_COMMITTED ? ACCESS_HIDDEN
			     : !share->write
				     ? (decision->root->is_private ? ACCESS_WRITE : ACCESS_READ)
			     : strongest == GUARD_READ_ONLY ? ACCESS_PROTECTED
							    : ACCESS_WRITE;
	if (access == decision->access || (!exists && strongest == GUARD_PIN))
		return;
	if (list_has(&plan->tracked_secrets, path))
		decision->why = "it matches a secret pattern, but git holds the same content";
	else if (access == ACCESS_HIDDEN)
		decision->why = "it holds a credential, is another name for a secret, is a socket "
				"or FIFO, or cannot be searched";
	else if (access == ACCESS_PROTECTED)
		decision->why = "the host, cordon or git relies on it, a protected link leads to "
				"it, or it is setuid "
				"or hard-linked to the outside";
	else
		decision->why = "it matches a secret pattern, but the launch finds no secret in it";
	decision->access = access;
}

static int explain_path(const struct invocation *call, const struct policy *policy,
			struct error *err)
{
	static const char *const verdicts[] = { "does not exist inside", "is hidden",
						"is read-only", "is protected (read-only)",
						"is writable" };
	struct arena *arena = call->arena;
	struct plan plan = { .policy = policy, .state_path = store_path(arena, err) };
	if (policy->file)
		vec_push(arena, &plan.own_files, policy->file);
	if (!plan.state_path || plan_make(arena, &plan, err) < 0)
		return -1;
	sweep_plan_close(&plan.sweep);
	toolchains_find(arena, &plan);
	const char *named = call->words.at[1];
	const char *path = path_real_so_far(
		arena, named[0] == '/' ? named : path_join(arena, path_current(arena), named));
	struct stat st;
	bool exists = lstat(path, &st) == 0;
	struct path_decision decision =
		decide_path(arena, &plan.sweep.rules, path, exists && S_ISDIR(st.st_mode));
	const struct toolchain *toolchain = toolchain_holding(&plan.toolchains, path);
	if (decision.root) {
		apply_plan(&plan, path, exists, &decision);
	} else if (toolchain) {
		decision = (struct path_decision){ ACCESS_READ, path,
						   arena_printf(arena, "it is in the toolchain %s",
								toolchain->name) };
		vec_each(share, &toolchain->shares)
			if (vec_any(guard, &share->guards,
				    text_equal(path_join(arena, share->at, guard->path), path)))
				decision = (struct path_decision){ ACCESS_HIDDEN, path,
								   "it holds a credential" };
	} else if (policy->image.digest) {
		path = path_clean(arena, path_current(arena), named);
		decision.why = "no grant covers the host's file, and the image may have one of its "
			       "own there";
	}

	bool allowed = decision.access > ACCESS_HIDDEN,
	     moved = decision.inside && !text_equal(decision.inside, path);
	json_auto_t *answer =
		json_pack("{sosssssoso}", "path", json_text(path), "decision",
			  allowed ? "allow" : "deny", "access", access_names[decision.access],
			  "inside", json_text(decision.inside), "reason", json_text(decision.why));
	bool is_held =
		decision.access == ACCESS_PROTECTED && decision.root && decision.root->is_private;
	if (call->values[OPTION_JSON])
		json_print(answer);
	else
		print_line("%s %s%s%s: %s", path,
			   is_held ? "is protected (changes are held)" : verdicts[decision.access],
			   moved ? " at " : "", moved ? decision.inside : "", decision.why);
	return allowed ? 0 : EXIT_ANSWER_NO;
}

int command_explain(const struct invocation *call, struct error *err)
{
	struct policy policy;
	const char *kind = call->words.at[0];
	bool is_net = text_equal(kind, "net"), is_exec = text_equal(kind, "exec");
	if (!is_net && !is_exec && !text_equal(kind, "path"))
		return fail(err,
			    "cordon explains `path PATH`, `net HOST:PORT` and `exec -- "
			    "COMMAND...`, not '%s'",
			    kind);
	if (!is_exec && call->words.len > 2)
		return fail(err, "explain %s takes one %s, and did not expect '%s'", kind,
			    is_net ? "host" : "path", call->words.at[2]);
	if (load_policy_to_report(call, &policy, err) < 0)
		return -1;
	if (is_exec)
		return explain_exec(call, &policy, err);
	return is_net ? explain_net(call, &policy, err) : explain_path(call, &policy, err);
}
