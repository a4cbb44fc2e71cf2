#include "compose/lock.h"

#include <sys/file.h>

#include "base/file.h"
#include "base/text.h"
#include "compose/sources.h"
#include "rootfs/catalog.h"

static json_t *describe_source(const struct project *project, const struct compose_service *service)
{
	const struct compose_service *builder = project_builder(project, service);
	json_t *source = json_object();
	if (!builder) {
		json_put(source, "image", json_text(service->image));
		return source;
	}
	const struct build *build = &builder->build;
	json_t *arguments = json_object();
	vec_each(argument, &build->arguments)
		json_put_bytes(arguments, argument->name, argument->value, strlen(argument->value));
	json_put_bytes(source, "context", build->context, strlen(build->context));
	json_put_bytes(source, "dockerfile", build->dockerfile, strlen(build->dockerfile));
	json_put(source, "target", json_text(build->target));
	json_put(source, "args", arguments);
	return source;
}

struct lock lock_of(struct arena *arena, const struct store *store, const struct project *project)
{
	json_auto_t *sources = json_object();
	vec_each(service, &project->services)
		json_put(sources, service->name, describe_source(project, service));
	auto_free char *text = must_have(json_dumps(sources, JSON_COMPACT | JSON_SORT_KEYS));
	struct digest key = digest_of(slice_of_text(text));
	return (struct lock){ store, project, arena_strdup(arena, digest_hex(&key)) };
}

int lock_take(struct arena *arena, const struct lock *lock, struct error *err)
{
	auto_close int folder = make_dirs_beneath(lock->store->fd, COMPOSE_FOLDER, 0700);
	auto_close int fd = folder < 0 ? -1
				       : openat(folder, arena_printf(arena, "%s.busy", lock->key),
						O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
		say("waiting for another process that prepares %s", lock->project->name);
	if (fd < 0 || flock(fd, LOCK_EX) < 0)
		return fail_errno(err, "cannot write to %s/" COMPOSE_FOLDER, lock->store->path);
	return take_fd(&fd);
}

int lock_read(struct arena *arena, struct lock *lock, struct error *err)
{
	const char *path = arena_printf(arena, COMPOSE_FOLDER "/%s.json", lock->key);
	json_auto_t *stored = json_read_file(lock->store->fd, path);
	/* One that is damaged is made again, like one that is missing. */
	if (!stored && errno != ENOENT && errno != EBADMSG)
		return fail_errno(err, "cannot read %s/%s", lock->store->path, path);
	if (json_get_int(stored, "v") > LOCK_VERSION)
		return fail(err, "a newer version of cordon prepared %s", lock->project->name);
	vec_each(service, &lock->project->services) {
		const json_t *pin =
			json_object_get(json_object_get(stored, "services"), service->name);
		if (is_digest(json_get_text(pin, "digest")))
			*lock_pin(lock, service) =
				(struct pin){ arena_strdup(arena, json_get_text(pin, "digest")),
					      arena_strdup(arena, json_get_text(pin, "sources")) };
	}
	return 0;
}

int lock_write(struct arena *arena, const struct lock *lock, struct error *err)
{
	json_t *services = json_object();
	json_auto_t *stored = json_pack("{siso}", "v", LOCK_VERSION, "services", services);
	for (size_t i = 0; i < lock->project->services.len; i++) {
		const struct compose_service *service = &lock->project->services.at[i];
		json_t *pin = describe_source(lock->project, service);
		json_object_del(pin, "args"); /* one may be a token */
		json_put(pin, "digest", json_text(lock->pins[i].digest));
		if (service->build.place)
			json_put(pin, "sources", json_text(lock->pins[i].sources));
		json_put(services, service->name, pin);
	}
	auto_close int folder = make_dirs_beneath(lock->store->fd, COMPOSE_FOLDER, 0700);
	if (folder < 0 ||
	    json_write_file(folder, arena_printf(arena, "%s.json", lock->key), stored) < 0)
		return fail_errno(err, "cannot write to %s/" COMPOSE_FOLDER, lock->store->path);
	return 0;
}

int lock_holds(struct arena *arena, struct lock *lock, const struct compose_service *service,
	       struct error *err)
{
	const struct pin *pin = lock_pin(lock, service);
	AUTO(image_close) struct image image = NO_IMAGE;
	if (!pin->digest) {
		error_format(err, 0, "it has no lock for these image tags and build arguments");
		return 0;
	}
	if (image_open(arena, lock->store, pin->digest, &image, err) < 0) {
		error_format(err, 0, "the image of %s is no longer stored, or is damaged",
			     service->name);
		return 0;
	}
	if (!service->build.place)
		return 1;
	const char *sources = sources_hash(arena, lock->store, &service->build, err);
	if (!sources)
		return -1;
	error_format(err, 0, "the Dockerfile or the context of %s has changed", service->name);
	return text_equal(sources, pin->sources);
}
