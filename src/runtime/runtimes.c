/* The table of runtimes, and what is done in the same way for each. */
#include "base/tool.h"
#include "base/tree.h"
#include "runtime/guest.h"

/* The first of each tier is its default. */
#define RUNTIMES(ROW) \
	ROW(runtime_native) \
	ROW(runtime_runsc) \
	ROW(runtime_firecracker) \
	ROW(runtime_qemu) \
	ROW(runtime_qemu_tcg) \
	ROW(runtime_docker)

#define DECLARE(name) extern const struct runtime name;
#define TRAITS(name) &(name).traits,
RUNTIMES(DECLARE)
DECLARE(runtime_host) /* `host` chooses it, and no name does */
const struct runtime_traits *const all_runtimes[] = { RUNTIMES(TRAITS) NULL };
_Static_assert(offsetof(struct runtime, traits) == 0, "traits are cast to their runtime");

const struct runtime *runtime_at(size_t index)
{
	return (const struct runtime *)all_runtimes[index];
}

const struct runtime *runtime_named(const char *name)
{
	const struct runtime_traits *traits = runtime_traits_named(all_runtimes, name);
	if (!traits)
		abort();
	return (const struct runtime *)traits;
}

const struct runtime *runtime_of(const struct policy *policy)
{
	return policy->host ? &runtime_host : runtime_named(policy->runtime);
}

const char *runtime_find_program(struct arena *arena, const struct runtime *runtime)
{
	if (runtime->find_program)
		return runtime->find_program(arena);
	return runtime->program ? tool_find(arena, runtime->program) : NULL;
}

string_list runtime_list_programs(struct arena *arena, const struct runtime *runtime)
{
	const char *program = runtime_find_program(arena, runtime);
	string_list paths = { 0 };
	struct error ignored;
	if (program)
		vec_push(arena, &paths, program);
	if (program && runtime->list_sidecars)
		runtime->list_sidecars(arena, program, &paths, &ignored);
	return paths;
}

void runtimes_prune(const struct store *store, int64_t since_ms)
{
	const struct runtime *runtime;
	for (size_t i = 0; (runtime = runtime_at(i)); i++)
		if (runtime->prune)
			runtime->prune(store, since_ms);
}

int boundary_end(const struct runtime *runtime, struct boundary *boundary, const struct run *run,
		 bool has_command_failed, struct error *err)
{
	int status = 0;
	jail_end(&boundary->inner);
	jail_end(&boundary->process);
	channel_close(&boundary->channel);
	if (boundary->state && runtime->stop)
		status = runtime->stop(boundary, has_command_failed, err);
	if (status == 0 && (runtime->traits.works_on_copies || boundary->has_own_root))
		status = identity_remove_tree(run->dir, GUEST_FOLDER, err);
	channel_close(&boundary->sync.channel);
	return status;
}

void boundary_free(const struct runtime *runtime, struct boundary *boundary)
{
	if (boundary->state && runtime->release)
		runtime->release(boundary->state);
	boundary->state = NULL;
}

int boundary_recover(const struct run *run, const json_t *notes, struct error *err)
{
	const struct runtime *runtime;
	for (size_t i = 0; (runtime = runtime_at(i)); i++)
		if (runtime->recover && runtime->recover(notes, err) < 0)
			return -1;
	return run->dir < 0 ? 0 : identity_remove_tree(run->dir, GUEST_FOLDER, err);
}
