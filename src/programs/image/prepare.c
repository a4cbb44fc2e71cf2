/* `image prepare`: pulls and builds what a Compose file needs, and locks it to digests. */
#include "base/text.h"
#include "compose/compose.h"
#include "compose/lock.h"
#include "compose/sources.h"
#include "programs/image/commands.h"

/* What the policy has for the services is nothing that a build may see. */
static int amend_for_build(struct arena *arena, const void *project, const struct policy *terms,
			   struct node *root, string_list *files, struct error *err)
{
	*files = ((const struct project *)project)->files;
	remove_bound_mounts(arena, terms, project, root);
	node_remove(root, "peers");
	node_remove(root, "self");
	return 0;
}

static int run_build(const struct invocation *call, const struct lock *lock,
		     const struct build *build, struct digest *digest, struct error *err)
{
	struct invocation own = *call;
	struct recipe recipe = { .file = build->dockerfile,
				 .context = build->context,
				 .target = build->target };
	vec_each(argument, &build->arguments)
		list_printf(call->arena, &recipe.arguments, "%s=%s", argument->name,
			    argument->value);
	own.policy.amend = amend_for_build;
	own.policy.amendment = lock->project;
	return dockerfile_build(&own, lock->store, &recipe, digest, err);
}

static int build_service(const struct invocation *call, struct lock *lock,
			 const struct compose_service *service, struct error *err)
{
	struct arena *arena = call->arena;
	struct digest digest;
	int holds = call->values[OPTION_NO_CACHE] ? 0 : lock_holds(arena, lock, service, err);
	if (holds)
		return holds < 0 ? -1 : 0;
	const char *before = sources_hash(arena, lock->store, &service->build, err);
	if (!before)
		return -1;
	say("building %s from %s", service->name, service->build.dockerfile);
	int status = run_build(call, lock, &service->build, &digest, err);
	if (status)
		return status;
	const char *after = sources_hash(arena, lock->store, &service->build, err);
	if (!after)
		return -1;
	if (!text_equal(before, after))
		return fail(err,
			    "its Dockerfile or context changed during the build; prepare it again");
	*lock_pin(lock, service) = (struct pin){ arena_strdup(arena, digest.text), after };
	return 0;
}

static int obtain_service(const struct invocation *call, struct lock *lock,
			  const struct compose_service *service, struct error *err)
{
	struct digest digest;
	if (image_obtain(call, lock->store, service->image, &digest, err) < 0)
		return -1;
	lock_pin(lock, service)->digest = arena_strdup(call->arena, digest.text);
	return 0;
}

/* Pulls come first, since a wrong tag should not cost a long build. */
static int prepare(const struct invocation *call, struct lock *lock, struct error *err)
{
	const struct project *project = lock->project;
	auto_close int held = lock_take(call->arena, lock, err);
	if (held < 0 || lock_read(call->arena, lock, err) < 0)
		return -1;
	vec_each(service, &project->services)
		if (!project_builder(project, service) &&
		    obtain_service(call, lock, service, err) < 0)
			return fail_within(err, "the service %s", service->name);
	vec_each(service, &project->services) {
		int status = service->build.place ? build_service(call, lock, service, err) : 0;
		if (!status)
			continue;
		error_prefix(err, "the service %s", service->name);
		if (status > 0)
			say("%s", err->text);
		return status;
	}
	vec_each(service, &project->services) {
		const struct compose_service *builder = project_builder(project, service);
		if (builder)
			*lock_pin(lock, service) = *lock_pin(lock, builder);
	}
	return lock_write(call->arena, lock, err);
}

/* Empties each pin that could not run. */
static int examine(struct arena *arena, struct lock *lock, struct error *err)
{
	int status = 0;
	if (lock_read(arena, lock, err) < 0)
		return -1;
	vec_each(service, &lock->project->services) {
		int holds = lock_holds(arena, lock, service, err);
		if (holds < 0)
			return -1;
		if (!holds) {
			lock_pin(lock, service)->digest = NULL;
			status = EXIT_ANSWER_NO;
		}
	}
	return status;
}

static json_t *findings_to_json(struct arena *arena, const finding_list *findings)
{
	json_t *array = json_array();
	vec_each(finding, findings)
		json_push(array, json_pack("{sososo}", "service", json_text(finding->service),
					   "key", json_text(finding->key), "message",
					   json_text(finding_line(arena, finding))));
	return array;
}

static void print_json(struct arena *arena, struct lock *lock, const char *state, const char *error)
{
	const struct project *project = lock->project;
	struct error ignored;
	const struct compose_service *usual = project_choose(arena, project, NULL, &ignored);
	json_t *services = json_array();
	vec_each(service, &project->services)
		json_push(services, json_pack("{sososbso}", "name", json_text(service->name),
					      "image", json_text(service->image), "built",
					      project_builder(project, service) != NULL, "digest",
					      json_text(lock_pin(lock, service)->digest)));
	json_auto_t *answer = json_pack("{sisssososososo}", "v", LOCK_VERSION, "state", state,
					"error", json_text(error), "default",
					json_text(usual ? usual->name : NULL), "services", services,
					"refusals", findings_to_json(arena, &project->refusals),
					"notices", findings_to_json(arena, &project->notices));
	json_print(answer);
}

int image_prepare(const struct invocation *call, const struct store *store, struct error *err)
{
	struct arena *arena = call->arena;
	struct policy terms;
	struct project project;
	bool only_looks = call->values[OPTION_DRY_RUN];
	warn_of_unused_policy(call);
	if (policy_load_terms(arena, &call->policy, &terms, err) < 0)
		return -1;
	compose_open(arena, call->words.at[0], &terms, true, &project);
	struct lock lock = lock_of(arena, store, &project);
	int status = compose_report(arena, &project, err);
	if (status == 0)
		status = only_looks ? examine(arena, &lock, err) : prepare(call, &lock, err);
	bool is_answer = status == 0 || (status > 0 && only_looks);
	const char *state = project.refusals.len ? "refused"
			    : status == 0        ? "prepared"
			    : is_answer          ? "unprepared"
						 : "failed";
	if (call->values[OPTION_JSON]) {
		print_json(arena, &lock, state, is_answer ? NULL : err->text);
	} else if (is_answer) {
		vec_each(service, &project.services) {
			const char *digest = lock_pin(&lock, service)->digest;
			print_line("%s %s", service->name, digest ? digest : "not prepared");
		}
	}
	return status;
}
