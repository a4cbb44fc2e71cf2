#include "base/text.h"
#include "base/tool.h"
#include "runtime/runtime.h"

const struct runtime *runtime_named(const char *name)
{
	static const struct runtime *const runtimes[] = { &runtime_native, &runtime_runsc,
							  &runtime_firecracker, &runtime_qemu,
							  &runtime_qemu_tcg };
	if (text_starts(name, ENGINE_PREFIX))
		return &runtime_docker;
	array_each(runtime, runtimes)
		if (text_equal((*runtime)->name, name))
			return *runtime;
	abort();
}

static bool is_set(const char *variable)
{
	const char *value = getenv(variable);
	return value && *value;
}

const char *runtime_find_program(struct arena *arena, const struct runtime *runtime)
{
	const char *path = runtime->program ? tool_find(arena, runtime->program) : NULL;
	/* Only Podman's client would reach the engine that is meant. */
	bool prefers_other = is_set("CONTAINER_HOST") && !is_set("DOCKER_HOST");
	const char *other = runtime->other_program && (!path || prefers_other)
				    ? tool_find(arena, runtime->other_program)
				    : NULL;
	return other ? other : path;
}
