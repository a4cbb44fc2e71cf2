/* `cordon image build`: runs the set-up steps in a sandbox with a writable root over the base. */
#include <sys/file.h>

#include "base/interrupt.h"
#include "base/path.h"
#include "base/text.h"
#include "client/converse.h"
#include "policy/decide.h"
#include "programs/image/agent.h"
#include "programs/image/commands.h"
#include "programs/image/setup.h"
#include "rootfs/admit.h"
#include "rootfs/seal.h"
#include "runtime/runtime.h"
#include "workspace/scan/plan.h"
#include <sys/wait.h>

struct build {
	const struct invocation *call;
	struct launching launching;
	struct image base;
	struct draft draft;
	struct setup setup;
	struct started sandbox;
	const char *specification; /* for an agent, or NULL */
	int unfinished;            /* locked until the outcome is on record */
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
	if (call->words.len || call->build_arguments.len || call->values[OPTION_TARGET] ||
	    call->values[OPTION_NO_CACHE])
		return fail(err, "a context, --build-arg, --target and --no-cache are for a "
				 "Dockerfile; name it with -f");
	if (setup_read_policy(call, &build->launching, err) < 0)
		return -1;
	if (call->values[OPTION_MIRROR] && !suite)
		return fail(err, "--mirror has no use without --debian");
	if (suite && call->values[OPTION_IMAGE])
		return fail(err, "--debian and --image both name the base; give one");
	if (!suite && !policy->image.digest)
		return fail(err, "set-up needs a base: give image.digest or --image, or make one "
				 "with --debian bookworm");
	if (!suite && !policy->setup.steps.len && !call->values[OPTION_INTERACTIVE] &&
	    !call->values[OPTION_SETUP_AGENT])
		return fail(err, "there is nothing to do: give a policy with setup.steps (-p "
				 "FILE), --interactive or --agent");
	return call->values[OPTION_SETUP_AGENT]
		       ? setup_agent_check(call, &build->specification, err)
		       : 0;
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
	return setup_narrow(build->call, &build->launching, err) < 0
		       ? -1
		       : plan_check(build->call->arena, &plan, err);
}

static int start_setup(struct build *build, struct error *err)
{
	const struct invocation *call = build->call;
	struct launching *launching = &build->launching;
	json_auto_t *facts = NULL;
	if (image_admit(call->arena, &launching->store, &launching->policy, &build->base, &facts,
			err) < 0 ||
	    seal_check(&build->base, true, err) < 0 ||
	    open_draft_for(call, &launching->store, &build->draft, err) < 0)
		return -1;
	launching->request.setup = &build->setup;
	sigset_t finish = SIGNAL_SET(FINISH_SIGNAL);
	sigprocmask(SIG_BLOCK, &finish, NULL);
	build->setup.finisher = call->values[OPTION_INTERACTIVE] ? getpid() : 0;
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

/* The supervisor passes `cordon stop` on, unless that cuts a step short. */
static void await_stop(const struct build *build)
{
	sigset_t awaited = SIGNAL_SET(FINISH_SIGNAL);
	siginfo_t info = { 0 };
	while (waitid(P_PID, (id_t)build->sandbox.supervisor, &info, WEXITED | WNOHANG | WNOWAIT) ==
		       0 &&
	       !info.si_pid &&
	       sigtimedwait(&awaited, NULL, &(struct timespec){ .tv_nsec = 50000000 }) < 0)
		continue;
}

/* A limit, a signal or a fault may have cut a step short. */
static int check_ending(struct build *build, struct error *err)
{
	started_finish(&build->sandbox);
	json_auto_t *result = json_read_file(build->sandbox.run.dir, RESULT_FILE);
	const char *reason = json_get_text(result, "reason");
	return text_equal(json_get_text(result, "outcome"), "ok")
		       ? 0
		       : fail(err, "set-up did not end in good order%s%s", *reason ? ": " : "",
			      reason);
}

static int store_result(struct build *build, struct error *err)
{
	static const char *const scratch[] = { "/tmp/", "/var/tmp/", SANDBOX_HOME };
	struct draft *draft = &build->draft;
	string_list left_out = { 0 };
	array_each(path, scratch)
		vec_push(draft->arena, &left_out, *path);
	draft->max_size = LARGEST_IMAGE;
	auto_close int tar = setup_fetch_layer(draft, &build->sandbox.run, left_out, err);
	bool is_at_limit = tar < 0 && err->code == EDQUOT;
	if (check_ending(build, err) < 0 || tar < 0 ||
	    draft_finish_with_layer(draft, &build->base, tar, true, err) < 0 ||
	    result_amend(&build->sandbox.run, "image.build",
			 json_pack("{ssss}", "base", build->base.digest.text, "digest",
				   draft->manifest.text),
			 err) < 0 ||
	    draft_commit(draft, err) < 0) {
		error_prefix(err, "no image was made");
		error_format(err, 0, "%s",
			     redact_text(draft->arena, &build->launching.redactor, err->text));
		return is_at_limit ? EXIT_LIMIT : -1;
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
	if (status == 0 && build->specification)
		status = setup_agent_run(build->call, build->specification, &build->sandbox.run,
					 err);
	if (status != 0)
		return status;
	if (is_interactive && invite_steps(build, err) < 0)
		return -1;
	if (is_interactive)
		await_stop(build);
	return store_result(build, err);
}

static int build_dockerfile(const struct invocation *call, const struct store *store,
			    struct error *err)
{
	struct arena *arena = call->arena;
	const char *file = call->values[OPTION_DOCKERFILE], *current = path_current(arena);
	struct digest digest;
	if (call->values[OPTION_DEBIAN] || call->values[OPTION_MIRROR] ||
	    call->values[OPTION_IMAGE] || call->values[OPTION_INTERACTIVE] ||
	    call->values[OPTION_SETUP_AGENT])
		return fail(err,
			    "a Dockerfile names its own base and steps, so -f takes no --debian, "
			    "--mirror, --image, --interactive or --agent");
	if (!current)
		return fail_errno(err, "cannot find the current folder");
	file = path_clean(arena, current, file);
	struct recipe recipe = { file,
				 call->words.len ? path_clean(arena, current, call->words.at[0])
						 : path_clean(arena, file, ".."),
				 call->values[OPTION_TARGET], call->values[OPTION_LABEL],
				 call->build_arguments };
	int status = dockerfile_build(call, store, &recipe, &digest, err);
	if (status > 0)
		say("%s", err->text);
	if (status == 0)
		print_stored(call, &(struct draft){ .name = recipe.label, .manifest = digest });
	return status;
}

int image_build(const struct invocation *call, const struct store *store, struct error *err)
{
	if (call->values[OPTION_DOCKERFILE])
		return build_dockerfile(call, store, err);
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
	bool has_setup =
		is_interactive || build.specification || build.launching.policy.setup.steps.len;
	if ((has_setup && prepare_setup(&build, err) < 0) ||
	    (call->values[OPTION_DEBIAN] && make_debian_base(&build, !has_setup, err) < 0))
		return -1;
	if (!has_setup)
		return 0;
	if (start_setup(&build, err) < 0)
		return -1;
	int status = set_up(&build, err);
	if (status != 0)
		status = setup_record_failure(&build.sandbox, status, err->text);
	if (status > 0)
		say("%s", err->text);
	return status;
}
