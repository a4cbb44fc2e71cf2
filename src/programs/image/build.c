/* `cordon image build`: runs the set-up steps in a sandbox on a writable copy of the base. */
#include <sys/file.h>

#include "base/text.h"
#include "cli/launch.h"
#include "client/converse.h"
#include "programs/image/commands.h"
#include "programs/image/setup_root.h"
#include "rootfs/admit.h"
#include "rootfs/seal.h"
#include "workspace/scan/plan.h"

struct build {
	const struct invocation *call;
	struct launching launching;
	struct image base;
	struct draft draft;
	struct setup_root root;
	struct started sandbox;
	int unfinished; /* locked until the outcome is on record */
};

static void build_close(struct build *build)
{
	started_close(&build->sandbox);
	close_fd(&build->unfinished);
	draft_close(&build->draft);
	image_close(&build->base);
	launching_close(&build->launching);
}

static int read_policy(struct build *build, struct error *err)
{
	const struct invocation *call = build->call;
	struct policy *policy = &build->launching.policy;
	const char *suite = call->values[OPTION_DEBIAN];
	/* The advice after a denial names --allow, so here it grants to set-up. */
	vec_each(override, &call->policy.overrides)
		if (override->kind == OVERRIDE_APPEND && text_equal(override->key, "network.allow"))
			override->key = "setup.allow";
	build->launching.is_for_setup = true;
	if (launching_prepare(call, NULL, &build->launching, err) < 0)
		return -1;
	build->launching.request.is_gateway = true;
	if (call->values[OPTION_MIRROR] && !suite)
		return fail(err, "--mirror has no use without --debian");
	if (suite && call->values[OPTION_IMAGE])
		return fail(err, "--debian and --image both name the base; give one");
	if (!suite && !policy->image.digest)
		return fail(err, "set-up needs a base: give image.digest or --image, or make one "
				 "with --debian bookworm");
	if (!suite && !policy->setup.steps.len && !call->values[OPTION_INTERACTIVE])
		return fail(err, "there is nothing to do: give a policy with setup.steps (-p "
				 "FILE), or --interactive");
	return 0;
}

/* Nobody can have signed or scanned a base that is made just now. */
static int make_debian_base(struct build *build, bool is_last, struct error *err)
{
	const struct invocation *call = build->call;
	struct policy *policy = &build->launching.policy;
	AUTO(draft_close) struct draft draft = NO_DRAFT;
	if (open_draft_for(call, &build->launching.store, &draft, err) < 0)
		return -1;
	draft.name = is_last ? draft.name : NULL;
	if (debian_bootstrap(&draft, call->values[OPTION_DEBIAN], call->values[OPTION_MIRROR],
			     err) < 0)
		return -1;
	policy->image.digest = arena_strdup(call->arena, draft.manifest.text);
	policy->image.keys = (string_list){ 0 };
	policy->image.fail_on = SEVERITY_UNSTATED;
	if (is_last)
		print_stored(call, &draft);
	else
		say("the base is %s", draft.manifest.text);
	return 0;
}

static int prepare_setup(struct build *build, struct error *err)
{
	struct policy *policy = &build->launching.policy;
	struct plan plan = { .policy = policy, .state_path = build->launching.store.path };
	if (policy_narrow_to_setup(build->call->arena, policy, !build->call->values[OPTION_YES],
				   err) < 0 ||
	    plan_check(build->call->arena, &plan, err) < 0)
		return -1;
	secret_list secrets = secrets_of(build->call->arena, policy);
	vec_each(secret, &secrets)
		list_add_once(build->call->arena, &build->launching.redactor.known, secret->value);
	build->root.setup.identity = plan.identity;
	return identity_for_setup(&build->root.setup.identity, err);
}

static int start_setup(struct build *build, struct error *err)
{
	const struct invocation *call = build->call;
	struct launching *launching = &build->launching;
	json_auto_t *facts = NULL;
	if (image_admit(call->arena, &launching->store, &launching->policy, &build->base, &facts,
			err) < 0 ||
	    seal_check(&build->base, true, err) < 0 ||
	    open_draft_for(call, &launching->store, &build->draft, err) < 0 ||
	    setup_root_make(&build->draft, &build->base, &launching->policy, &build->root, err) < 0)
		return -1;
	launching->request.setup = &build->root.setup;
	launching->request.is_attached = true;
	return start_sandbox(call->arena, &launching->store, launching->request, &build->sandbox,
			     err);
}

/* Returns the status of the first step that fails, or 0, or -1. stdout is kept for the digest. */
static int run_steps(struct build *build, struct error *err)
{
	const step_list *steps = &build->launching.policy.setup.steps;
	for (size_t i = 0; i < steps->len; i++) {
		AUTO(call_close) struct call request = NO_CALL;
		struct order order = order_of(build->call->arena, OPERATION_COMMAND,
					      steps->at[i].at, steps->at[i].len);
		json_auto_t *shown =
			json_pack("{so}", "argv", json_texts(steps->at[i].at, steps->at[i].len));
		redact_json(&build->launching.redactor, shown);
		say("step %zu of %zu: %s", i + 1, steps->len,
		    shown_command(build->call->arena, shown));
		request.is_announced_elsewhere = true;
		if (converse(&request, &build->sandbox.run, &order, -1, STDERR_FILENO, err) < 0)
			return explain_failed_call(build->call->arena, &build->sandbox.run, err);
		say_notices(request.reply);
		if (request.status) {
			error_format(err, 0, "step %zu failed, so no image was made", i + 1);
			return request.status;
		}
	}
	return 0;
}

static int invite_steps(const struct build *build, struct error *err)
{
	const char *id = build->sandbox.run.id;
	say("set-up takes steps by `cordon exec %s -- COMMAND`; `cordon stop %s` makes the image, "
	    "and Ctrl-C drops it",
	    id, id);
	return print_run_id(build->call, id) ? 0 : fail_errno(err, "cannot write the sandbox's id");
}

/* A limit, a signal or a fault may have cut a step short. */
static int check_ending(const struct build *build, struct error *err)
{
	json_auto_t *result = json_read_file(build->sandbox.run.dir, RESULT_FILE);
	bool is_finished = build->call->values[OPTION_INTERACTIVE]
				   ? text_equal(json_get_text(result, "reason"), STOPPED_BY_COMMAND)
				   : text_equal(json_get_text(result, "outcome"), "ok");
	const char *reason = json_get_text(result, "reason");
	return is_finished ? 0
			   : fail(err, "set-up did not end in good order, so no image was made%s%s",
				  *reason ? ": " : "", reason);
}

/* A step can pass the limit and end between two of the supervisor's checks. */
static int check_size(struct build *build, struct error *err)
{
	int over = setup_root_is_over(&build->root, err);
	if (over > 0)
		error_format(err, 0, "%s",
			     describe_limit(build->call->arena, &build->launching.policy, "disk"));
	if (over)
		error_prefix(err, "no image was made");
	return over > 0 ? EXIT_LIMIT : over;
}

static int store_result(struct build *build, struct error *err)
{
	struct draft *draft = &build->draft;
	auto_close int tar =
		openat(draft->scratch, "root.tar", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	if (tar < 0)
		return fail_errno(err, "cannot write to the image store");
	draft->max_size = LARGEST_IMAGE;
	if (setup_root_pack(&build->root, &build->base, &build->launching.policy, tar, err) < 0 ||
	    draft_finish_with_root(draft, tar, true, json_object_get(build->base.config, "config"),
				   err) < 0 ||
	    result_amend(&build->sandbox.run, "image.build",
			 json_pack("{ssss}", "base", build->base.digest.text, "digest",
				   draft->manifest.text),
			 err) < 0 ||
	    draft_commit(draft, err) < 0) {
		error_prefix(err, "no image was made");
		return fail(err, "%s",
			    redact_text(draft->arena, &build->launching.redactor, err->text));
	}
	print_stored(build->call, draft);
	return 0;
}

/* Returns 0, the status of a failed step or a limit, or -1. With the last two, *err says why. */
static int set_up(struct build *build, struct error *err)
{
	bool is_interactive = build->call->values[OPTION_INTERACTIVE];
	build->unfinished =
		openat(build->sandbox.run.dir, SETUP_LOCK, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (build->unfinished < 0 || flock(build->unfinished, LOCK_EX) < 0)
		return fail_errno(err, "cannot write in the folder of run %s",
				  build->sandbox.run.id);
	int status = run_steps(build, err);
	if (status != 0)
		return status;
	if (is_interactive && invite_steps(build, err) < 0)
		return -1;
	if (!is_interactive)
		close_fd(&build->sandbox.lifeline);
	started_wait(&build->sandbox);
	if (check_ending(build, err) < 0)
		return -1;
	status = check_size(build, err);
	return status != 0 ? status : store_result(build, err);
}

/* The sandbox itself may have ended well, which must not pass for the build's outcome. */
static int record_failure(struct build *build, int status, const char *reason)
{
	struct error err;
	close_fd(&build->sandbox.lifeline);
	started_wait(&build->sandbox);
	/* A limit has the same status whether it was reached in a step or between two. */
	json_auto_t *result = json_read_file(build->sandbox.run.dir, RESULT_FILE);
	if (status < 0 && text_equal(json_get_text(result, "outcome"), "limit"))
		status = (int)json_get_int(result, "exit_code");
	json_t *fields = json_pack("{sssiso}", "outcome", "failed", "exit_code",
				   status < 0 ? EXIT_REFUSED : status, "reason", json_text(reason));
	if (result_amend(&build->sandbox.run, "image.fail", fields, &err) < 0)
		say("%s", err.text);
	return status;
}

int image_build(const struct invocation *call, const struct store *store, struct error *err)
{
	AUTO(build_close)
	struct build build = { .call = call,
			       .launching = NO_LAUNCHING,
			       .base = NO_IMAGE,
			       .draft = NO_DRAFT,
			       .sandbox = NO_STARTED,
			       .unfinished = -1 };
	bool is_interactive = call->values[OPTION_INTERACTIVE];
	if (read_policy(&build, err) < 0)
		return -1;
	bool has_setup = is_interactive || build.launching.policy.setup.steps.len;
	if ((has_setup && prepare_setup(&build, err) < 0) ||
	    (call->values[OPTION_DEBIAN] && make_debian_base(&build, !has_setup, err) < 0))
		return -1;
	if (!has_setup)
		return 0;
	if (start_setup(&build, err) < 0)
		return -1;
	int status = set_up(&build, err);
	if (status != 0)
		status = record_failure(&build, status, err->text);
	if (status > 0)
		say("%s", err->text);
	return status;
}
