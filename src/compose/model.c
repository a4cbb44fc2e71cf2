/* Questions about a project that has been read, and its findings. */
#include "base/text.h"
#include "compose/project.h"

/* An anchor that several services share would otherwise repeat its findings. */
static bool is_listed(const finding_list *list, const struct finding *finding)
{
	return vec_any(other, list,
		       other->place == finding->place && text_equal(other->text, finding->text));
}

void project_refuse(struct arena *arena, struct project *project, struct finding finding)
{
	if (project->refusals.len == COMPOSE_MAX_FINDINGS)
		project->unlisted++;
	else if (!is_listed(&project->refusals, &finding))
		vec_push(arena, &project->refusals, finding);
}

void project_announce(struct arena *arena, struct project *project, struct finding finding)
{
	/* A notice that cannot be shown must not pass in silence. */
	if (project->notices.len == COMPOSE_MAX_FINDINGS)
		project_refuse(arena, project, finding);
	else if (!is_listed(&project->notices, &finding))
		vec_push(arena, &project->notices, finding);
}

const char *finding_line(struct arena *arena, const struct finding *finding)
{
	const struct node *place = finding->place;
	if (!place)
		return finding->text;
	const char *line =
		place->line ? arena_printf(arena, ":%zu:%zu", place->line, place->column) : "";
	return arena_printf(arena, "%s%s: %s%s%s", place->origin->name, line, finding->key,
			    *finding->key ? ": " : "", finding->text);
}

struct compose_service *project_service(const struct project *project, const char *name)
{
	vec_each(service, &project->services)
		if (text_equal(service->name, name))
			return service;
	return NULL;
}

static const struct compose_service *usual_service(const struct project *project)
{
	const struct compose_service *found = project_service(project, "default");
	if (found || project->services.len == 1)
		return found ? found : project->services.at;
	vec_each(service, &project->services) {
		if (service->is_default && found)
			return NULL;
		found = service->is_default ? service : found;
	}
	found = found ? found : project_service(project, "main");
	return found ? found : project_service(project, "client");
}

const struct compose_service *project_choose(struct arena *arena, const struct project *project,
					     const char *name, struct error *err)
{
	const struct compose_service *chosen =
		name ? project_service(project, name) : usual_service(project);
	string_list names = { 0 };
	if (chosen)
		return chosen;
	vec_each(service, &project->services)
		vec_push(arena, &names, service->name);
	if (name && list_has(&project->disabled, name))
		return fail_null(err,
				 "%s: no profile of the service %s is enabled; add --env "
				 "COMPOSE_PROFILES=NAME",
				 project->name, name);
	if (name)
		return fail_null(err, "%s has no service '%s'; it has %s", project->name, name,
				 text_list(arena, &names, "none"));
	return fail_null(err, "%s has the services %s; say with --service which is the sandbox",
			 project->name, text_list(arena, &names, "none"));
}

const struct compose_service *project_builder(const struct project *project,
					      const struct compose_service *service)
{
	if (service->build.place)
		return service;
	vec_each(other, &project->services)
		if (other->build.place && other->image && service->image &&
		    text_equal(other->image, service->image))
			return other;
	return NULL;
}
