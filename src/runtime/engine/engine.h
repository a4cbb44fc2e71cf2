/* A local Docker or Podman engine, by way of its own client. */
#pragma once

#include "base/tool.h"
#include "runtime/guest.h"

/* The variables that tell a client which engine is meant. */
enum engine_setting {
	DOCKER_HOST,
	DOCKER_CONTEXT,
	DOCKER_CONFIG,
	CONTAINER_HOST,
	ENGINE_SETTING_COUNT
};

/* What it takes to reach the same engine again, even after a crash. */
struct engine {
	const char *client;
	const char *settings[ENGINE_SETTING_COUNT]; /* NULL where unset */
};

struct container {
	struct arena *arena;
	const struct launch *launch; /* only while it starts */
	struct engine engine;
	const char *name, *runtime, *image, *user;
	bool has_own_kernel; /* at first a guess, by the name of its runtime */
	uint64_t memory, pids, nano_cpus;
	string_list bound, scratch; /* the places of its mounts */
	pid_t client;               /* attached to it, or 0 */
	pid_t inspector;            /* a client that was started early, or 0 */
	int inspected;              /* what that prints */
	const char *id, *kernel;    /* these and tier are found once it runs */
	enum tier tier;
};

/* engine.c */
/* The path of docker or podman, or NULL. */
const char *engine_find_client(struct arena *arena);
/* The engine that this client reaches in the operator's environment. */
struct engine engine_of_client(struct arena *arena, const char *client);
/* For the live notes, from which engine_recover removes the container. */
json_t *engine_note(const struct engine *engine, const char *container);
/* Without its subcommand. */
struct tool engine_tool(struct arena *arena, const struct engine *engine);
bool engine_is_podman(const struct engine *engine);
/* The answer to `client WORDS...`, which must be JSON. */
json_t *engine_ask(struct arena *arena, const struct engine *engine, const char *const *words,
		   struct error *err);
json_t *engine_info(struct arena *arena, const struct engine *engine, struct error *err);
/* Where Docker's client finds the engine, such as unix:///PATH; or NULL. */
const char *engine_address(struct arena *arena, const struct engine *engine);
/* Fails if the environment names an engine on another host. */
int engine_check_variables(struct error *err);
/* Succeeds if the container is gone, whoever removed it. */
int engine_remove_container(const struct engine *engine, const char *name, struct error *err);
/* The id that the engine gave the image, or NULL if it has never had it. */
const char *engine_image_id(struct arena *arena, const struct image *image);
/* Gives the engine the image's files, and none of its volumes or health checks. */
const char *engine_import(struct arena *arena, const struct launch *launch,
			  const struct engine *engine, struct error *err);
/* These are members of struct runtime. */
int engine_recover(const json_t *notes, struct error *err);
int engine_list_runtimes(struct arena *arena, string_list *names, struct error *err);
void engine_add_fingerprint(struct arena *arena, json_t *parts);
int engine_forget_image(struct arena *arena, const struct image *image, struct error *err);

/* docker_check.c */
/* Compares what the engine says of the container with what was asked for. */
int container_check(const struct container *container, const json_t *found, struct error *err);
/* The tier that the kernel inside gives. */
enum tier tier_of_kernel(struct arena *arena, const struct engine *engine, const char *kernel);
/* Whether it is neither the host's nor the engine's, whatever tier it gives. */
bool kernel_is_own(struct arena *arena, const struct engine *engine, const char *kernel);
