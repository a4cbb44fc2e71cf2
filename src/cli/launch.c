#include "cli/launch.h"

#include "base/interrupt.h"
#include "base/path.h"
#include "base/text.h"
#include "runtime/runtime.h"
#include "workspace/private/ancestor.h"
#include "workspace/scan/held.h"

static int read_disposal(const struct invocation *call, const struct policy *policy,
			 enum disposal *disposal, struct error *err)
{
	bool exports = call->values[OPTION_EXPORT], discards = call->values[OPTION_DISCARD];
	if (exports && discards)
		return fail(err, "--export and --discard contradict each other");
	if ((exports && policy->workspace.mode != WORKSPACE_STAGED) ||
	    (discards && !policy_has_view(policy)))
		return fail(err, "--%s is for a staged workspace; add --staged",
			    exports ? "export" : "discard");
	*disposal = exports ? DISPOSAL_EXPORT : discards ? DISPOSAL_DISCARD : DISPOSAL_KEEP;
	return 0;
}

/* The name passes to the new run, and the old one's work is then easy to forget. */
static void warn_of_namesake(struct arena *arena, const struct store *store, const char *name)
{
	AUTO(run_close) struct run run = NO_RUN;
	held_list held = { 0 };
	struct error ignored;
	pid_t pid;
	if (run_find(store, name, &run, &ignored) < 0 || live_owner(store, run.id, &pid))
		return;
	json_auto_t *start = audit_first_event(&run);
	held_read(arena, &run, &held, &ignored);
	if (text_equal(json_get_text(start, "name"), name) && (held.len || run_has_stage(&run)))
		say("the earlier run named %s has changes that were never exported; `cordon diff "
		    "%s` lists them",
		    name, run.id);
}

int launching_find_credentials(const struct invocation *call, struct launching *launching,
			       struct error *err)
{
	credential_list *found = &launching->request.credentials;
	if (!policy_has_broker(&launching->policy))
		return 0;
	if (call->values[OPTION_UNSAFE_HOST])
		return fail(
			err,
			"--unsafe-host has no broker, so the policy can have no model or services");
	if (credentials_find(call->arena, &launching->policy, !launching->is_for_setup, found,
			     err) < 0)
		return -1;
	vec_each(file, &launching->policy.amended_from)
		if (list_has(&launching->policy.credential_files, *file))
			return fail(err, "the Compose file reads %s, which holds a credential",
				    *file);
	credentials_teach_redactor(call->arena, found, &launching->redactor);
	return 0;
}

/* Its workspace is the default, and so is its distrust: its code is in the changes. */
static int find_ancestor(const struct invocation *call, struct launching *launching,
			 struct policy_source *source, struct error *err)
{
	struct arena *arena = call->arena;
	bool resumes = call->values[OPTION_RESUME_RUN];
	AUTO(run_close) struct run run = NO_RUN;
	if (open_state(call, &launching->store, err) < 0 ||
	    run_find(&launching->store, call->values[resumes ? OPTION_RESUME_RUN : OPTION_FORK],
		     &run, err) < 0 ||
	    check_not_resumed(&run, err) < 0)
		return -1;
	json_auto_t *start = audit_first_event(&run);
	const json_t *workspace = json_object_get(start, "workspace");
	const char *mode = json_get_text(workspace, "mode");
	if (!text_equal(mode, "staged") && !text_equal(mode, "synced"))
		return fail(err,
			    "run %s had no private view of a folder, so there is none to go on in",
			    run.id);
	if (resumes && live_owner(&launching->store, run.id, &(pid_t){ 0 }))
		return fail(err,
			    "run %s has not ended; `cordon stop %s` ends it, and --fork starts "
			    "from a copy",
			    run.id, run.id);
	launching->request.ancestor = (struct ancestor){ resumes ? INHERIT_RESUME : INHERIT_FORK,
							 arena_strdup(arena, run.id) };
	source->default_path = arena_strdup(arena, json_get_text(workspace, "path"));
	source->default_at = arena_strdup(arena, json_get_text(workspace, "at"));
	/* Several forks that applied their changes would only conflict. */
	source->default_mode = resumes ? arena_strdup(arena, mode) : "staged";
	if (text_equal(json_get_text(start, "trust"), trust_names[TRUST_GENERATED]))
		source->default_trust = trust_names[TRUST_GENERATED];
	if (text_equal(json_get_text(start, "tier"), tier_names[TIER_CONFIDENTIAL]))
		source->default_trust = trust_names[TRUST_REGULATED];
	return 0;
}

/* What the earlier run kept from its sandbox, or held back, stays so. */
static int inherit_patterns(struct arena *arena, struct launching *launching, struct error *err)
{
	AUTO(run_close) struct run run = NO_RUN;
	if (run_open(&launching->store, launching->request.ancestor.id, &run) < 0)
		return fail_errno(err, "cannot open run %s", launching->request.ancestor.id);
	json_auto_t *start = audit_first_event(&run);
	for (int hides = 0; hides < 2; hides++) {
		pattern_list *own = hides ? &launching->policy.workspace.hide
					  : &launching->policy.workspace.protect;
		json_each(item, json_object_get(json_object_get(start, "workspace"),
						hides ? "hide" : "protect")) {
			const char *text = json_string_value(item);
			if (text && !vec_any(pattern, own, text_equal(pattern->text, text)) &&
			    patterns_add(arena, own, arena_strdup(arena, text), err) < 0)
				return -1;
		}
	}
	return 0;
}

static int check_heir(struct arena *arena, const struct policy *policy,
		      const struct policy_source *source, const char *id, struct error *err)
{
	if (!policy_has_view(policy))
		return fail(err,
			    "only a private view can go on from run %s; use --staged or --synced",
			    id);
	if (!text_equal(path_real_so_far(arena, policy->workspace.path),
			path_real_so_far(arena, source->default_path)))
		return fail(err, "run %s worked on %s, and this would work on %s", id,
			    source->default_path, policy->workspace.path);
	return 0;
}

int launching_load(const struct invocation *call, const char *default_timeout,
		   struct launching *launching, struct error *err)
{
	struct run_spec *request = &launching->request;
	struct policy_source source = call->policy;
	bool has_ancestor = call->values[OPTION_RESUME_RUN] || call->values[OPTION_FORK];
	if (request->is_gateway)
		source.default_trust = trust_names[TRUST_GENERATED];
	source.default_timeout = default_timeout;
	request->policy = &launching->policy;
	request->redactor = &launching->redactor;
	request->argv = call->words;
	request->name = call->values[OPTION_NAME];
	warn_of_unused_policy(call);
	if ((request->name && check_run_name(request->name, err) < 0) ||
	    (has_ancestor && find_ancestor(call, launching, &source, err) < 0) ||
	    policy_load(call->arena, all_runtimes, &source, &launching->policy, err) < 0 ||
	    (has_ancestor && inherit_patterns(call->arena, launching, err) < 0) ||
	    read_disposal(call, &launching->policy, &request->disposal, err) < 0 ||
	    (has_ancestor ? check_heir(call->arena, &launching->policy, &source,
				       request->ancestor.id, err)
			  : open_state(call, &launching->store, err)) < 0)
		return -1;
	if (request->name)
		warn_of_namesake(call->arena, &launching->store, request->name);
	redactor_learn(call->arena, &launching->redactor, &launching->policy);
	return 0;
}

int launching_prepare(const struct invocation *call, const char *default_timeout,
		      struct launching *launching, struct error *err)
{
	return launching_load(call, default_timeout, launching, err) < 0
		       ? -1
		       : launching_find_credentials(call, launching, err);
}

void launching_close(struct launching *launching)
{
	store_close(&launching->store);
}

int report_result(const struct invocation *call, const struct run_spec *request,
		  const struct result *result, string_list notices)
{
	report_ending(call->arena, request, result, notices);
	if (call->values[OPTION_JSON]) {
		json_auto_t *object = result_to_json(result, request->redactor);
		json_print(object);
	}
	if (result->outcome != OUTCOME_STOPPED && result->outcome != OUTCOME_REFUSED)
		interrupt_settle(result->signal);
	return result_exit_status(result);
}

int launching_run(const struct invocation *call, const struct launching *launching)
{
	struct sandbox *sandbox = sandbox_run(call->arena, &launching->store, &launching->request);
	int status = report_result(call, &launching->request, sandbox_result(sandbox),
				   sandbox_notices(sandbox));
	sandbox_close(sandbox);
	return status;
}

bool print_run_id(const struct invocation *call, const char *id)
{
	json_auto_t *answer = json_pack("{siss}", "v", RECORD_VERSION, "id", id);
	if (call->values[OPTION_JSON])
		json_print(answer);
	else
		puts(id);
	return fflush(stdout) == 0;
}
