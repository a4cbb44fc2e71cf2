#include "runtime/engine/engine.h"

#include <signal.h>
#include <sys/wait.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "runtime/guest.h"

enum {
	TIMEOUT_MS = 60000,
	REMOVAL_TRIES = 20
};

static const char *const setting_names[ENGINE_SETTING_COUNT] = {
	[DOCKER_HOST] = "DOCKER_HOST",
	[DOCKER_CONTEXT] = "DOCKER_CONTEXT",
	[DOCKER_CONFIG] = "DOCKER_CONFIG",
	[CONTAINER_HOST] = "CONTAINER_HOST",
};

static const char *unless_empty(const char *text)
{
	return text && *text ? text : NULL;
}

static const char *setting_from_env(enum engine_setting setting)
{
	return unless_empty(getenv(setting_names[setting]));
}

const char *engine_find_client(struct arena *arena)
{
	const char *docker = tool_find(arena, "docker"), *podman = tool_find(arena, "podman");
	/* Only Podman's client would reach the engine that is meant. */
	bool prefers_podman = setting_from_env(CONTAINER_HOST) && !setting_from_env(DOCKER_HOST);
	return podman && (!docker || prefers_podman) ? podman : docker;
}

/* What `docker context use` chose last. */
static const char *current_context(struct arena *arena)
{
	const char *folder = setting_from_env(DOCKER_CONFIG), *home = path_from_env("HOME");
	auto_buf struct buf text = { 0 };
	if (!folder && !home)
		return NULL;
	folder = folder ? folder : path_join(arena, home, ".docker");
	read_file(AT_FDCWD, path_join(arena, folder, "config.json"), 16 * MIB, &text);
	json_auto_t *config = text.len ? json_parse(slice_of(&text)) : NULL;
	const char *name = json_get_text(config, "currentContext");
	return *name ? arena_strdup(arena, name) : "default";
}

struct engine engine_of_client(struct arena *arena, const char *client)
{
	struct engine engine = { .client = client };
	for (enum engine_setting i = 0; i < ENGINE_SETTING_COUNT; i++)
		engine.settings[i] = setting_from_env(i);
	if (!engine.settings[DOCKER_HOST] && !engine.settings[DOCKER_CONTEXT])
		engine.settings[DOCKER_CONTEXT] = current_context(arena);
	return engine;
}

json_t *engine_note(const struct engine *engine, const char *container)
{
	json_t *note =
		json_pack("{soss}", "client", json_text(engine->client), "container", container);
	for (int i = 0; i < ENGINE_SETTING_COUNT; i++)
		json_put(note, setting_names[i], json_text(engine->settings[i]));
	return json_pack("{so}", "engine", note);
}

int engine_recover(const json_t *notes, struct error *err)
{
	const json_t *note = json_object_get(notes, "engine");
	struct engine engine = { .client = json_get_text(note, "client") };
	for (int i = 0; i < ENGINE_SETTING_COUNT; i++)
		engine.settings[i] = unless_empty(json_get_text(note, setting_names[i]));
	return note ? engine_remove_container(&engine, json_get_text(note, "container"), err) : 0;
}

bool engine_is_podman(const struct engine *engine)
{
	return text_equal(path_name(engine->client), "podman");
}

struct tool engine_tool(struct arena *arena, const struct engine *engine)
{
	struct tool tool = { .is_apart = true, .timeout_ms = TIMEOUT_MS };
	tool_add(arena, &tool, engine->client);
	for (int i = 0; i < ENGINE_SETTING_COUNT; i++) {
		const char *name = setting_names[i], *value = engine->settings[i];
		vec_push(arena, &tool.env,
			 value ? arena_printf(arena, "%s=%s", name, value) : name);
	}
	return tool;
}

json_t *engine_ask(struct arena *arena, const struct engine *engine, const char *const *words,
		   struct error *err)
{
	struct tool tool = engine_tool(arena, engine);
	tool_add_words(arena, &tool, words);
	return tool_ask(&tool, 16 * MIB, err);
}

json_t *engine_info(struct arena *arena, const struct engine *engine, struct error *err)
{
	return engine_ask(arena, engine, (const char *[]){ "info", "--format", "{{json .}}", NULL },
			  err);
}

void engine_add_fingerprint(struct arena *arena, json_t *parts)
{
	static const char *const lasting[] = { "ID",           "ServerVersion", "KernelVersion",
					       "Runtimes",     "RuncCommit",    "SecurityOptions",
					       "CgroupDriver", "version" };
	struct engine engine = engine_of_client(arena, engine_find_client(arena));
	struct error ignored;
	json_auto_t *info = engine.client ? engine_info(arena, &engine, &ignored) : NULL;
	array_each(key, lasting)
		json_array_append(parts, json_object_get(info, *key));
}

static int require_local(const char *what, const char *address, struct error *err)
{
	return address && *address && !text_starts(address, "unix://")
		       ? fail(err, "%s is not a local socket, and the engine must be on this host",
			      what)
		       : 0;
}

int engine_check_variables(struct error *err)
{
	static const char *const addresses[] = { "DOCKER_HOST", "CONTAINER_HOST",
						 "CONTAINER_CONNECTION" };
	array_each(name, addresses)
		if (require_local(*name, getenv(*name), err) < 0)
			return -1;
	return 0;
}

const char *engine_address(struct arena *arena, const struct engine *engine)
{
	struct error none;
	if (engine_is_podman(engine))
		return NULL;
	if (engine->settings[DOCKER_HOST] && !engine->settings[DOCKER_CONTEXT])
		return engine->settings[DOCKER_HOST];
	json_auto_t *all =
		engine_ask(arena, engine, (const char *[]){ "context", "inspect", NULL }, &none);
	const json_t *endpoints = json_object_get(json_array_get(all, 0), "Endpoints");
	return unless_empty(
		arena_strdup(arena, json_get_text(json_object_get(endpoints, "docker"), "Host")));
}

/* It costs a start of the client, so it is asked only before an image is given. Podman has none. */
static int check_context(struct arena *arena, const struct engine *engine, struct error *err)
{
	return require_local("the client's context", engine_address(arena, engine), err);
}

int engine_list_runtimes(struct arena *arena, string_list *names, struct error *err)
{
	struct engine engine = engine_of_client(arena, engine_find_client(arena));
	if (!engine.client)
		return fail(err, "there is no docker or podman on the PATH");
	json_auto_t *info = engine_info(arena, &engine, err);
	const json_t *problem = json_array_get(json_object_get(info, "ServerErrors"), 0);
	/* These are other names for runc. */
	json_each_member(name, ignored, json_object_get(info, "Runtimes"))
		if (!text_starts(name, "io.containerd.run") && is_plain_name(name))
			vec_push(arena, names, arena_strdup(arena, name));
	const char *name =
		json_get_text(json_object_get(json_object_get(info, "host"), "ociRuntime"), "name");
	if (is_plain_name(name))
		vec_push(arena, names, arena_strdup(arena, name));
	if (info && !names->len)
		error_format(err, 0, "%s",
			     json_is_string(problem) ? json_string_value(problem)
						     : "the engine lists no runtime");
	return names->len ? 0 : -1;
}

int engine_remove_container(const struct engine *engine, const char *name, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf ignored = { 0 };
	struct tool tool = engine_tool(&arena, engine);
	tool_add(&arena, &tool, "rm", "--force", "--volumes", name);
	for (int tries = 0; tries < REMOVAL_TRIES; tries++, usleep(100000)) {
		if (tool_capture(tool, MIB, &ignored, err) == 0 ||
		    strcasestr(err->text, "no such container"))
			return 0;
		if (!strstr(err->text, "already in progress"))
			break;
	}
	return fail_within(err, "cannot remove the container %s", name);
}

const char *engine_image_id(struct arena *arena, const struct image *image)
{
	auto_buf struct buf id = { 0 };
	return read_file(image->dir, IMAGE_ENGINE_ID, KIB, &id) == 0 && is_digest(buf_text(&id))
		       ? arena_strdup(arena, id.data)
		       : NULL;
}

int engine_forget_image(struct arena *arena, const struct image *image, struct error *err)
{
	struct engine engine = engine_of_client(arena, engine_find_client(arena));
	struct tool tool = engine_tool(arena, &engine);
	const char *id = engine_image_id(arena, image);
	auto_buf struct buf ignored = { 0 };
	if (!id || !engine.client)
		return 0;
	tool_add(arena, &tool, "rmi", id);
	return tool_capture(tool, MIB, &ignored, err);
}

static int pipe_root_into(struct arena *arena, const struct launch *launch, struct tool import,
			  struct buf *answer, struct error *err)
{
	struct tool tar = { .is_apart = true };
	int ends[2], status = -1;
	tool_add(arena, &tar, "tar", "--create", "--owner=0", "--group=0", "--numeric-owner", "-C",
		 path_join(arena, launch->image->trees_folder, launch->image->tree_paths.at[0]),
		 ".");
	tool_show_image(&tar, launch->image);
	vec_push(arena, &tar.env, "TAR_OPTIONS");
	if (launch->find_program(launch->user, "tar", &tar.argv.at[0], err) < 0)
		return -1;
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(err, "cannot make a pipe");
	tar.output = ends[1];
	import.input = &ends[0];
	pid_t pid = tool_start(&tar, STDERR_FILENO, err);
	close(ends[1]);
	bool is_imported = pid > 0 && tool_capture(import, MIB, answer, err) == 0;
	close(ends[0]);
	if (pid > 0)
		waitpid(pid, &status, 0);
	return !is_imported ? -1 : status ? fail(err, "tar could not read it all") : 0;
}

const char *engine_import(struct arena *arena, const struct launch *launch,
			  const struct engine *engine, struct error *err)
{
	const struct image *image = launch->image;
	struct tool import = engine_tool(arena, engine);
	auto_buf struct buf answer = { 0 };
	import.timeout_ms = 0;
	import.watch = launch->check;
	import.user = launch->user;
	tool_add(arena, &import, "import", "-",
		 arena_printf(arena, "localhost/cordon:%.12s", digest_hex(&image->digest)));
	if (isatty(STDERR_FILENO))
		say("giving the image to the engine, which is needed once and can take minutes");
	if (check_context(arena, engine, err) < 0 ||
	    pipe_root_into(arena, launch, import, &answer, err) < 0) {
		error_prefix(err, "cannot give the image to the engine");
		return NULL;
	}
	const char *start = strstr(buf_text(&answer), DIGEST_PREFIX);
	/* Podman's service tells Docker's client the id twice, on one line. */
	const char *id = arena_printf(arena, "%.*s", (int)strlen(DIGEST_PREFIX) + DIGEST_HEX_LEN,
				      start ? start : "");
	if (!is_digest(id))
		error_format(err, 0, "the engine gave the image no id");
	else if (replace_file(image->dir, IMAGE_ENGINE_ID, id, strlen(id)) < 0)
		error_format(err, errno, "cannot store the engine's id for the image");
	else
		return id;
	return NULL;
}
