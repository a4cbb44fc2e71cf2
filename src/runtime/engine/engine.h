/* A local Docker or Podman engine, by way of its own client. */
#pragma once

#include "base/tool.h"
#include "runtime/guest.h"

struct container {
	struct arena *arena;
	const struct launch *launch;
	const char *name, *runtime, *image, *user;
	uint64_t memory, pids, nano_cpus;
	string_list bound, scratch; /* the places of its mounts */
	const json_t *engine;
	pid_t inspector; /* a client that was started early, or 0 */
	int inspected;   /* what that prints */
};

/* engine.c */
/* Without its subcommand. engine is what engine_note has given. */
struct tool engine_tool(struct arena *arena, const json_t *engine);
/* What it takes to reach the same engine again, even after a crash. */
json_t *engine_note(const char *client, const char *container);
bool engine_is_podman(const json_t *engine);
/* For an engine that has turned out to be Podman: client is Podman's own, for the same socket. */
void engine_turn_to_podman(json_t *engine, const char *client);
/* The answer to `client WORDS...`, which must be JSON. */
json_t *engine_ask(struct arena *arena, const json_t *engine, const char *const *words,
		   struct error *err);
/* Fails if the environment names an engine on another host. */
int engine_check_variables(struct error *err);
/* The names of the runtimes that the engine on the PATH has. */
int engine_list_runtimes(struct arena *arena, string_list *names, struct error *err);
/* Succeeds if the container is gone, whoever removed it. */
int engine_remove_container(const json_t *engine, struct error *err);
/* The id that the engine gave the image, or NULL if it has never had it. */
const char *engine_image_id(struct arena *arena, const struct image *image);
/* Gives the engine the image's files, and none of its volumes or health checks. */
const char *engine_import(struct arena *arena, const struct launch *launch, const json_t *engine,
			  struct error *err);

/* docker_check.c */
/* Compares what the engine says of the container with what was asked for. */
int container_check(const struct container *container, const json_t *found, struct error *err);
/* The tier that the kernel inside gives. */
enum tier tier_of_kernel(struct arena *arena, const json_t *engine, const char *kernel);
