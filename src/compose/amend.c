/* --compose: from a file and its lock to the keys of a policy. It pulls and builds nothing. */
#include "base/text.h"
#include "compose/compose.h"
#include "compose/lock.h"
#include "compose/translate.h"
#include "rootfs/catalog.h"

struct request {
	const char *file, *service;
};

static int check_prepared(struct arena *arena, struct lock *lock, struct error *err)
{
	const char *file = lock->project->name;
	if (lock_read(arena, lock, err) < 0)
		return -1;
	vec_each(service, &lock->project->services) {
		int holds = lock_holds(arena, lock, service, err);
		if (holds < 0)
			return -1;
		if (!holds) {
			error_prefix(err, "%s is not prepared", file);
			return fail_adding(err, "run `cordon image prepare %s`",
					   text_shell_word(arena, file));
		}
	}
	return 0;
}

static int check_sandbox(struct arena *arena, const struct compose_service *service,
			 const struct node *root, struct error *err)
{
	const struct node *digest = policy_node(root, "image.digest");
	const struct node *allow = policy_node(root, "network.allow");
	if (digest)
		return fail_at(digest, err, "with --compose, the file names the image");
	if (service->runs_once)
		return fail_at(service->place, err,
			       "another service waits for %s to end, so it cannot be the sandbox",
			       service->name);
	if (service->is_offline && allow && (allow->items.len || allow->kind == NODE_TEXT))
		compose_notice(arena_printf(arena,
					    "the service %s is on no network that leads outside, "
					    "so network.allow does not "
					    "apply to it",
					    service->name));
	return 0;
}

static int add_service(const struct translation *to, struct lock *lock,
		       const struct compose_service *service, bool is_peer, struct error *err)
{
	AUTO(image_close) struct image image = NO_IMAGE;
	const char *digest = lock_pin(lock, service)->digest;
	if (image_open(to->arena, lock->store, digest, &image, err) < 0)
		return -1;
	struct process process = process_of(to->arena, service, image_settings(&image));
	if (is_peer && !process.argv.len)
		return fail_at(service->place, err,
			       "neither the service %s nor its image has a command", service->name);
	size_t workspaces = is_peer;
	vec_each(bind, &service->binds)
		if (is_workspace_bind(to->arena, to->terms, bind) && workspaces++)
			return fail_at(bind->place, err,
				       "only the sandbox has the workspace, and in one place; "
				       "--mount %s:private gives copies of it",
				       text_shell_word(to->arena, bind->path));
	bool has_rules = policy_node(to->root, "commands.rules") ||
			 policy_node(to->root, "commands.default");
	if (!is_peer && has_rules && (process.argv.len || process.ready.len))
		compose_notice(arena_printf(to->arena,
					    "the command and health check of the service %s run "
					    "without commands.rules; "
					    "--set self.argv=[] and self.ready=[] leave them out",
					    service->name));
	(is_peer ? translate_peer : translate_sandbox)(to, service, digest, &process);
	return 0;
}

static int amend(struct arena *arena, const void *amendment, const struct policy *terms,
		 struct node *root, string_list *files, struct error *err)
{
	const struct request *request = amendment;
	AUTO(store_close) struct store store = { .fd = -1 };
	struct project project;
	const struct translation to = { arena, terms, &project, root };
	compose_open(arena, request->file, terms, false, &project);
	if (compose_report(arena, &project, err) < 0)
		return -1;
	*files = project.files;
	const struct compose_service *chosen =
		project_choose(arena, &project, request->service, err);
	if (!chosen || check_sandbox(arena, chosen, root, err) < 0 ||
	    store_open(arena, &store, err) < 0)
		return -1;
	struct lock lock = lock_of(arena, &store, &project);
	if (check_prepared(arena, &lock, err) < 0)
		return -1;
	vec_each(service, &project.services)
		if (add_service(&to, &lock, service, service != chosen, err) < 0)
			return -1;
	return 0;
}

void compose_amend(struct arena *arena, struct policy_source *source, const char *file,
		   const char *service)
{
	struct request *request = arena_alloc(arena, sizeof *request);
	*request = (struct request){ file, service };
	source->amend = amend;
	source->amendment = request;
}
