/* An engine may drop a setting with only a warning, and a runtime's name proves nothing. */
#include "base/text.h"
#include "runtime/engine/engine.h"

static bool is_empty(const json_t *value)
{
	return !json_array_size(value) && !json_object_size(value) && !json_string_length(value) &&
	       !json_is_true(value);
}

static bool is_number(const json_t *object, const char *key, uint64_t wanted)
{
	return json_get_int(object, key) == (json_int_t)wanted;
}

static bool lists(const json_t *array, const char *wanted)
{
	json_each(item, array)
		if (json_is_string(item) && text_equal(json_string_value(item), wanted))
			return true;
	return false;
}

static bool is_private(const json_t *host, const char *key)
{
	const char *mode = json_get_text(host, key);
	/* Podman calls a container's own IPC namespace shareable, whatever was asked for. */
	return !*mode || text_equal(mode, "private") || text_equal(mode, "shareable");
}

static bool has_only_own_mounts(const struct container *container, const json_t *found)
{
	json_each(mount, json_object_get(found, "Mounts")) {
		const char *type = json_get_text(mount, "Type"),
			   *at = json_get_text(mount, "Destination");
		if (text_equal(type, "bind")
			    ? !list_has(&container->bound, at) ||
				      !json_is_false(json_object_get(mount, "RW"))
			    : !text_equal(type, "tmpfs") || !list_has(&container->scratch, at))
			return false;
	}
	return json_is_array(json_object_get(found, "Mounts"));
}

static bool has_health_check(const json_t *config)
{
	const json_t *test = json_object_get(json_object_get(config, "Healthcheck"), "Test");
	return !is_empty(test) && !lists(test, "NONE");
}

/* Podman spells ALL out as a list, and says what is left. */
static bool drops_capabilities(const json_t *found, const json_t *host)
{
	const json_t *left = json_object_get(found, "BoundingCaps");
	return is_empty(json_object_get(host, "CapAdd")) &&
	       (left ? is_empty(left) : lists(json_object_get(host, "CapDrop"), "ALL"));
}

int container_check(const struct container *container, const json_t *found, struct error *err)
{
	const json_t *host = json_object_get(found, "HostConfig"),
		     *config = json_object_get(found, "Config");
	const char *image = json_get_text(found, "Image"),
		   *runtime = json_get_text(found, "OCIRuntime");
	const struct {
		bool holds;
		const char *what;
	} checks[] = {
		{ text_equal(*runtime ? runtime : json_get_text(host, "Runtime"),
			     container->runtime),
		  "runtime" },
		{ strlen(image) >= 64 && text_ends(container->image, image), "image" },
		{ text_equal(json_get_text(host, "NetworkMode"), "none"), "network" },
		{ json_get_bool(host, "ReadonlyRootfs"), "read-only root" },
		{ json_is_false(json_object_get(host, "Privileged")), "privileged mode" },
		{ drops_capabilities(found, host), "capabilities" },
		{ lists(json_object_get(host, "SecurityOpt"), "no-new-privileges"),
		  "no-new-privileges" },
		{ text_equal(json_get_text(config, "User"), container->user), "user" },
		{ is_private(host, "PidMode") && is_private(host, "IpcMode") &&
			  is_private(host, "UTSMode"),
		  "namespaces" },
		{ is_empty(json_object_get(host, "Devices")), "devices" },
		{ has_only_own_mounts(container, found), "mounts" },
		{ text_equal(json_get_text(json_object_get(host, "LogConfig"), "Type"), "none"),
		  "logging" },
		{ !has_health_check(config), "health check" },
		{ is_number(host, "Memory", container->memory), "limits.memory" },
		{ is_number(host, "MemorySwap", container->memory) || !host_has_swap(),
		  "limits.memory, for swap" },
		{ is_number(host, "PidsLimit", container->pids), "limits.pids" },
		{ is_number(host, "NanoCpus", container->nano_cpus), "limits.cpus" },
	};
	array_each(check, checks)
		if (!check->holds)
			return fail(
				err,
				"the engine did not make the container as it was asked to (%s), so "
				"nothing was run; `docker info` shows what it lacks",
				check->what);
	return 0;
}

static const char *line_of(struct arena *arena, const char *text, int number)
{
	for (; number > 0 && strchr(text, '\n'); number--)
		text = strchr(text, '\n') + 1;
	return number ? "" : arena_strndup(arena, text, strcspn(text, "\n"));
}

/* "" if it does not say. */
static const char *release_of_engine(struct arena *arena, const struct engine *engine)
{
	struct error unknown;
	json_auto_t *info = engine_info(arena, engine, &unknown);
	const char *release = json_get_text(info, "KernelVersion");
	return arena_strdup(
		arena, *release ? release : json_get_text(json_object_get(info, "host"), "kernel"));
}

bool kernel_is_own(struct arena *arena, const struct engine *engine, const char *kernel)
{
	const char *host = describe_kernel(arena), *release = line_of(arena, kernel, 0);
	/* A guest may boot the host's own release. Its boot id still differs. */
	return !text_equal(line_of(arena, kernel, 2), line_of(arena, host, 2)) &&
	       (text_equal(release, line_of(arena, host, 0)) ||
		!text_equal(release, release_of_engine(arena, engine)));
}

enum tier tier_of_kernel(struct arena *arena, const struct engine *engine, const char *kernel)
{
	const char *host = describe_kernel(arena), *release = line_of(arena, kernel, 0);
	if (text_equal(release, line_of(arena, host, 0)) ||
	    text_equal(line_of(arena, kernel, 2), line_of(arena, host, 2)))
		return TIER_CONTAINER;
	if (text_equal(line_of(arena, kernel, 3), "gvisor"))
		return TIER_GVISOR;
	/* An engine that is itself in a VM still shares that one kernel among its containers. */
	const char *engines = release_of_engine(arena, engine);
	return *engines && !text_equal(engines, release) &&
			       text_equal(line_of(arena, kernel, 3), "virtio")
		       ? TIER_MICROVM
		       : TIER_CONTAINER;
}
