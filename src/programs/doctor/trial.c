/* Only a real start shows that a runtime works: one that is installed may still not boot. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/utsname.h>

#include "base/interrupt.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tool.h"
#include "base/tree.h"
#include "base/units.h"
#include "programs/doctor/host.h"
#include "programs/doctor/trial.h"
#include "record/audit.h"
#include "sandbox/recover.h"

static void examine_protections(const struct trial *trial, const json_t *protections,
				struct findings *findings)
{
	json_each_member(key, why, json_object_get(protections, "no_cgroup"))
		if (json_is_string(why) &&
		    !text_equal(json_get_text(json_object_get(protections, "limits_by"), key),
				"host-size"))
			finding_add(findings, "cgroup",
				    "run cordon in a systemd user session, or name a delegated "
				    "cgroup in CORDON_CGROUP",
				    "no cgroup enforces limits.%s: %s", key,
				    json_string_value(why));
	/* The other tiers go without it on every host. */
	if (runtime_named(trial->runtime)->traits.is_jail_only &&
	    !json_is_integer(json_object_get(protections, "landlock")))
		finding_add(findings, "landlock",
			    "use Linux 5.19 or later, with landlock in its lsm= list",
			    "Landlock is missing, so only mounts keep the container tier from the "
			    "host's files");
}

static const char *daemon_remedy(struct arena *arena, const struct runtime *runtime)
{
	return runtime->daemon_remedy && runtime_find_program(arena, runtime)
		       ? runtime->daemon_remedy
		       : runtime->remedy;
}

/* A refusal usually carries its own remedy, after the cause. */
static void blame(struct arena *arena, struct trial *trial, const char *cause)
{
	const struct runtime *runtime = runtime_named(trial->runtime);
	const char *last = strrchr(cause, ';');
	const char *program = runtime_find_program(arena, runtime);
	bool needs_kvm = trial->tier == TIER_MICROVM && strstr(cause, " hung");
	if (needs_kvm) {
		trial->cause = arena_strdup(arena, cause);
		trial->remedy = "this host's KVM opens but boots no stock kernel, as in some cloud "
				"machines; switch on nested virtualisation, or use --tier gvisor";
	} else if (runtime->daemon_remedy && (!last || strcasestr(cause, "connect"))) {
		trial->cause = arena_strdup(arena, cause);
		trial->remedy = daemon_remedy(arena, runtime);
	} else if (program && (runtime->has_raw_errors || !last)) {
		trial->cause = arena_strdup(arena, cause);
		trial->remedy =
			arena_printf(arena, "if %s is at fault, %s", program, runtime->remedy);
	} else if (last && last[1] == ' ') {
		trial->cause = arena_strndup(arena, cause, (size_t)(last - cause));
		trial->remedy = arena_strdup(arena, last + 2);
	} else {
		trial->cause = arena_strdup(arena, cause);
		trial->remedy = "check that this user may make user and mount namespaces, and that "
				"no outer container or security module forbids them";
	}
}

static void compare_kernels(struct arena *arena, struct trial *trial, const char *inside)
{
	struct utsname host = { 0 };
	uname(&host);
	trial->kernel = arena_strndup(arena, inside, strcspn(inside, " \n"));
	if (trial->tier != TIER_CONTAINER &&
	    text_equal(inside, arena_printf(arena, "%s %s\n", host.release, host.version)))
		blame(arena, trial,
		      arena_printf(
			      arena,
			      "the kernel inside is the host's, which the %s tier must not share",
			      tier_names[trial->tier]));
}

static int start_and_judge(struct trial *trial, const struct store *store, const char *image,
			   const char *kernel, struct findings *findings, struct error *err)
{
	struct arena *arena = findings->arena;
	struct tool tool = trial_tool(arena, store);
	auto_close int output = tool.output = memfd_create("result", MFD_CLOEXEC);
	auto_buf struct buf text = { 0 };
	struct error failed = { 0 };
	if (!tool.argv.len || output < 0)
		return fail_errno(err, "cannot start cordon's own program");
	tool_add(arena, &tool, "run", "--json", "--trust", "reviewed", "--runtime", trial->runtime,
		 "--set", "workspace.mode=empty");
	if (kernel)
		tool_add(arena, &tool, "--memory", "128MiB", "--set",
			 arena_printf(arena, "image.kernel=%s", kernel));
	if (image)
		tool_add(arena, &tool, "--image", image, "--", TRIAL_PROGRAM, KERNEL_WORD);
	else
		tool_add(arena, &tool, "--", "uname", "-rv");
	int status = tool_run(&tool, &failed);
	if (lseek(output, 0, SEEK_SET) < 0 || read_all(output, 16 * MIB, &text) < 0)
		return fail_errno(err, "cannot read the trial's result");

	json_auto_t *result = json_parse(slice_of(&text));
	const char *reason = json_get_text(result, "reason");
	if (status == 0)
		compare_kernels(arena, trial, json_get_text(result, "stdout"));
	else if (failed.code == ETIMEDOUT)
		blame(arena, trial,
		      arena_printf(arena, "%s hung: a trial run had not finished after %s",
				   trial->runtime, format_duration(TRIAL_TIMEOUT_MS).text));
	else if (*reason || !result)
		blame(arena, trial, *reason ? reason : failed.text);
	else
		blame(arena, trial,
		      arena_printf(arena, "the trial's command failed inside: %s",
				   json_get_text(result, "stderr_summary")));
	if (trial->cause)
		return 0;

	AUTO(run_close) struct run run = NO_RUN;
	if (run_find(store, json_get_text(result, "id"), &run, err) < 0)
		return -1;
	json_auto_t *start = audit_first_event(&run);
	const json_t *protections = json_object_get(start, "protections");
	if (!json_is_object(protections))
		return fail(err, "the trial's record names no protections");
	/* An engine's runtime gives the tier that was found. */
	for (enum tier tier = 0; tier_names[tier]; tier++)
		if (text_equal(tier_names[tier], json_get_text(start, "tier")))
			trial->tier = tier;
	examine_protections(trial, protections, findings);
	return 0;
}

static int equip_and_start(struct trial *trial, const struct store *store,
			   struct findings *findings, struct error *err)
{
	struct arena *arena = findings->arena;
	const struct runtime *runtime = runtime_named(trial->runtime);
	const char *image = NULL, *kernel = NULL;
	if (runtime->traits.works_on_copies && !runtime_find_program(arena, runtime)) {
		trial->cause = arena_printf(arena, "there is no %s on the PATH", runtime->program);
		trial->remedy = runtime->remedy;
		return 0;
	}
	if (runtime->traits.needs_kernel && !(kernel = trial_kernel_lend(arena, store, err))) {
		blame(arena, trial, err->text);
		return 0;
	}
	if (runtime->traits.works_on_copies && !(image = trial_image_make(arena, store, err)))
		return -1;
	int status = start_and_judge(trial, store, image, kernel, findings, err);
	/* A trial that had to be killed leaves cgroups, which only this folder knows of. */
	recover_runs(arena, store, true);
	if (image)
		trial_image_remove(arena, runtime, store, image);
	return status;
}

static int try_in_scratch(struct trial *trial, struct findings *findings, struct error *err)
{
	struct arena *arena = findings->arena;
	const char *parent = path_from_env("TMPDIR") ? path_from_env("TMPDIR") : "/tmp";
	char *path = arena_printf(arena, "%s/cordon-doctor-XXXXXX", parent);
	struct error left;
	if (!mkdtemp(path))
		return fail_errno(err, "cannot make a folder in %s (TMPDIR sets another)", parent);
	AUTO(store_close)
	struct store store = { path, open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) };
	int status = store.fd < 0 ? fail_errno(err, "cannot open %s", path)
				  : equip_and_start(trial, &store, findings, err);
	auto_close int above = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (tree_remove(above, path_name(path), &left) < 0)
		say("cannot remove %s: %s", path, left.text);
	return status;
}

int trial_run(struct trial *trial, struct findings *findings, struct error *err)
{
	/* Blocked until the scratch folder is removed. The trial's supervisor still gets them. */
	sigset_t set = SIGNAL_SET(SIGINT, SIGTERM, SIGHUP), before;
	sigprocmask(SIG_BLOCK, &set, &before);
	int status = try_in_scratch(trial, findings, err);
	sigprocmask(SIG_SETMASK, &before, NULL);
	return status < 0 ? fail_within(err, "cannot try %s", trial->runtime) : 0;
}

static void plan_variants(struct arena *arena, const struct runtime *runtime, trial_list *trials)
{
	struct trial trial = { .tier = runtime->traits.tier, .is_optional = true };
	string_list names = { 0 };
	struct error err;
	if (runtime->list_variants(arena, &names, &err) < 0) {
		vec_push(arena, &names, runtime->usual_variant);
		trial.cause = arena_strdup(arena, err.text);
		trial.remedy = daemon_remedy(arena, runtime);
	}
	vec_each(name, &names) {
		trial.runtime = arena_printf(arena, "%s:%s", runtime->traits.name, *name);
		vec_push(arena, trials, trial);
	}
}

trial_list trials_plan(struct arena *arena)
{
	trial_list trials = { 0 };
	const struct runtime *runtime;
	for (size_t i = 0; (runtime = runtime_at(i)); i++)
		if (runtime->traits.has_variants)
			plan_variants(arena, runtime, &trials);
		else
			vec_push(arena, &trials,
				 (struct trial){ .runtime = runtime->traits.name,
						 .tier = runtime->traits.tier,
						 .is_optional = runtime->traits.works_on_copies });
	return trials;
}
