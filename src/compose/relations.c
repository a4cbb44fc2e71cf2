/* What services say about each other, and about the networks and volumes that they share. */
#include "base/text.h"
#include "compose/reader.h"

_Static_assert(COMPOSE_MAX_SERVICES <= 64, "a set of services is the bits of one number");

static const struct declared *find_declared(const declared_list *list, const char *name)
{
	vec_each(declared, list)
		if (text_equal(declared->name, name))
			return declared;
	return NULL;
}

static void settle_networks(struct reader *reader, struct compose_service *service)
{
	reader->key = "networks";
	if (!service->has_network_mode)
		service->is_offline = true;
	vec_each(name, &service->networks) {
		const struct declared *network = find_declared(&reader->networks, *name);
		if (!network && !text_equal(*name, DEFAULT_NETWORK))
			refuse(reader, service->place, "the file declares no network %s", *name);
		service->is_offline &= network && network->is_internal;
	}
}

static bool has_volume(const struct compose_service *service, const char *name)
{
	return vec_any(volume, &service->volumes, volume->name && text_equal(volume->name, name));
}

static void check_volume(struct reader *reader, const struct volume *volume)
{
	const struct compose_service *service = reader->service,
				     *other = reader->project->services.at;
	const struct volume *earlier = service->volumes.at;
	while (other < service && !has_volume(other, volume->name))
		other++;
	while (earlier < volume && !(earlier->name && text_equal(earlier->name, volume->name)))
		earlier++;
	reader->key = "volumes";
	if (!find_declared(&reader->volumes, volume->name))
		refuse(reader, volume->place, "the file declares no volume %s", volume->name);
	else if (other < service)
		refuse(reader, volume->place,
		       "%s and %s share the volume %s, and two sandboxes cannot share a folder",
		       other->name, service->name, volume->name);
	else if (earlier < volume)
		refuse(reader, volume->place, "the volume %s cannot be at both %s and %s",
		       volume->name, earlier->at, volume->at);
}

/* Returns the set of services that this one waits for. */
static uint64_t settle_dependencies(struct reader *reader, const struct compose_service *service)
{
	struct project *project = reader->project;
	uint64_t needed = 0;
	reader->key = "depends_on";
	vec_each(dependency, &service->dependencies) {
		struct compose_service *other = project_service(project, dependency->name);
		if (!other && !dependency->is_optional)
			refuse(reader, dependency->place,
			       list_has(&project->disabled, dependency->name)
				       ? "no profile of the service %s is enabled"
				       : "there is no service %s",
			       dependency->name);
		if (!other)
			continue;
		needed |= 1ULL << (other - project->services.at);
		other->runs_once |= dependency->awaits_end;
		if (dependency->alias)
			list_add_once(reader->arena, &other->aliases, dependency->alias);
	}
	return needed;
}

void check_relations(struct reader *reader)
{
	struct compose_service *services = reader->project->services.at;
	size_t count = reader->project->services.len;
	uint64_t needs[COMPOSE_MAX_SERVICES] = { 0 };
	for (size_t i = 0; i < count; i++) {
		reader->service = &services[i];
		settle_networks(reader, &services[i]);
		vec_each(volume, &services[i].volumes)
			if (volume->name)
				check_volume(reader, volume);
		needs[i] = settle_dependencies(reader, &services[i]);
	}
	for (size_t through = 0; through < count; through++)
		for (size_t i = 0; i < count; i++)
			needs[i] |= needs[i] >> through & 1 ? needs[through] : 0;
	for (size_t i = 0; i < count; i++) {
		reader->service = &services[i];
		if (needs[i] >> i & 1)
			refuse(reader, services[i].place, "in the end, %s waits for itself",
			       services[i].name);
	}
	reader->service = NULL;
}
