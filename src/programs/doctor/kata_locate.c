/*
 * The way from a runtime's name to Kata's configuration. Docker tells its clients neither the
 * shim nor its options, so those come from the daemon's own file.
 */
#include <sys/socket.h>
#include <sys/un.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "programs/doctor/kata.h"
#include "runtime/engine/engine.h"
#include "workspace/scan/trail.h"

#define NAME_THE_FILES \
	"register it in Docker's daemon.json with the shim's path as runtimeType, and the " \
	"configuration's as options.ConfigPath; run doctor as a user who can read those"

void kata_unknown(const struct kata *kata, const char *remedy, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	const char *what = arena_vprintf(kata->findings->arena, format, args);
	va_end(args);
	finding_add(kata->findings, "kata-unknown", remedy, "%s: %s", kata->runtime, what);
}

/* The process that made the engine's socket, or 0. */
static pid_t find_listener(struct arena *arena, const struct engine *engine)
{
	struct sockaddr_un address = { AF_UNIX };
	struct ucred peer = { 0 };
	const char *host = engine_address(arena, engine);
	if (!host || !text_starts(host, "unix://"))
		return 0;
	host += strlen("unix://");
	if (strlen(host) >= sizeof address.sun_path)
		return 0;
	memcpy(address.sun_path, host, strlen(host));
	auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
		getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer });
	return peer.pid;
}

/* NULL unless that process is Docker's daemon. */
static const char *file_of_daemon(struct arena *arena, long pid)
{
	auto_buf struct buf line = { 0 };
	const char *word, *path = "/etc/docker/daemon.json";
	read_file(AT_FDCWD, arena_printf(arena, "/proc/%ld/cmdline", pid), MIB, &line);
	struct slice words = slice_of(&line);
	if (!slice_take_string(&words, &word) || !text_equal(path_name(word), "dockerd"))
		return NULL;
	while (slice_take_string(&words, &word))
		if (text_starts(word, "--config-file="))
			path = strchr(word, '=') + 1;
		else if (text_equal(word, "--config-file"))
			slice_take_string(&words, &path);
	return path[0] == '/' ? arena_strdup(arena, path) : NULL;
}

static const char *find_daemon_file(struct arena *arena)
{
	struct engine engine = engine_of_client(arena, engine_find_client(arena));
	auto_buf struct buf pid = { 0 };
	pid_t listener = engine.client ? find_listener(arena, &engine) : 0;
	const char *path = file_of_daemon(arena, listener);
	/* systemd makes the socket, and hands it to the daemon. */
	if (!path && listener == 1 && read_file(AT_FDCWD, "/run/docker.pid", KIB, &pid) == 0)
		path = file_of_daemon(arena, strtol(buf_text(&pid), NULL, 10));
	return path;
}

/* containerd looks for io.containerd.NAME.v2 on its PATH, which is taken to be a service's. */
static const char *find_shim(struct arena *arena, const char *type)
{
	static const char *const folders[] = { "/usr/local/sbin", "/usr/local/bin", "/usr/sbin",
					       "/usr/bin",        "/sbin",          "/bin" };
	if (type[0] == '/')
		return type;
	char *rest = arena_strdup(arena, type), *version = strrchr(rest, '.');
	if (!version)
		return NULL;
	*version++ = '\0';
	const char *name = strrchr(rest, '.') ? strrchr(rest, '.') + 1 : rest;
	array_each(folder, folders) {
		const char *path =
			arena_printf(arena, "%s/containerd-shim-%s-%s", *folder, name, version);
		if (access(path, F_OK) == 0)
			return path;
	}
	return NULL;
}

static string_list default_files(const struct kata *kata, const char *shim)
{
	static const char *const tops[] = { "/etc", "/usr/share/defaults",
					    "/opt/kata/share/defaults" };
	struct arena *arena = kata->findings->arena;
	string_list files = { 0 };
	if (kata->is_rust) {
		array_each(top, tops)
			list_printf(arena, &files,
				    "%s/kata-containers/runtime-rs/configuration.toml", *top);
		return files;
	}
	/* The Go shim's are fixed when it is built, and the tool that is built with it has them. */
	const char *tool = path_join(arena, path_parent(arena, shim), "kata-runtime");
	char *lines = ask_program(kata->findings, tool, "--show-default-config-paths");
	for (const char *line; (line = strsep(&lines, "\n"));)
		if (line[0] == '/')
			vec_push(arena, &files, line);
	if (!files.len)
		vec_push(arena, &files, "/etc/kata-containers/configuration.toml");
	return files;
}

static void choose_file(struct kata *kata, const char *shim, const json_t *options)
{
	struct arena *arena = kata->findings->arena;
	string_list files = { 0 };
	json_each_member(key, value, options)
		if (strcasecmp(key, "ConfigPath") == 0 && json_string_length(value))
			vec_push(arena, &files, json_string_value(value));
	if (!files.len)
		files = default_files(kata, shim);
	vec_each(file, &files) {
		if (**file != '/')
			break;
		/* Whoever can make an earlier one chooses the configuration too. */
		examine_writers(kata->findings, "kata-writable", *file);
		if ((kata->path = path_real(arena, *file)))
			return;
		if (errno != ENOENT)
			break;
	}
	kata_unknown(kata, NAME_THE_FILES, "its configuration cannot be found at %s",
		     text_list(arena, &files, ""));
}

static void follow_shim(struct kata *kata, const char *type, const json_t *options)
{
	struct arena *arena = kata->findings->arena;
	const char *named = find_shim(arena, type), *shim = named ? path_real(arena, named) : NULL;
	if (!shim) {
		kata_unknown(kata, NAME_THE_FILES, "its shim, %s, cannot be found", type);
		return;
	}
	examine_writers(kata->findings, "kata-writable", named);
	if (interpreter_of(arena, shim)) {
		kata_unknown(kata, NAME_THE_FILES,
			     "its shim, %s, is a script, which may choose any configuration", shim);
		return;
	}
	const char *version = ask_program(kata->findings, shim, "--version");
	kata->is_rust = strstr(version, "(Rust)");
	if (text_starts(version, "Kata Containers containerd shim"))
		choose_file(kata, shim, options);
	else
		kata_unknown(kata, NAME_THE_FILES,
			     "%s could not be asked which of Kata's shims it is", shim);
}

bool kata_locate(struct kata *kata, const struct trial *trial)
{
	const char *name = strchr(trial->runtime, ':');
	if (!name++ || runtime_named(trial->runtime)->list_variants != engine_list_runtimes)
		return false;
	const char *file = find_daemon_file(kata->findings->arena);
	json_auto_t *daemon = file ? json_read_file(AT_FDCWD, file) : NULL;
	const json_t *entry = json_object_get(json_object_get(daemon, "runtimes"), name);
	/* Docker takes a shim's full name without any entry. */
	const char *type = !entry && daemon && text_starts(name, "io.containerd.")
				   ? name
				   : json_get_text(entry, "runtimeType");
	if (!strstr(type, "kata") && !strstr(json_get_text(entry, "path"), "kata") &&
	    (entry || (!strstr(name, "kata") && trial->tier != TIER_MICROVM)))
		return false;
	if (file)
		examine_writers(kata->findings, "kata-writable", file);
	if (*type)
		follow_shim(kata, type, json_object_get(entry, "options"));
	else if (daemon)
		kata_unknown(kata, NAME_THE_FILES, "%s names no shim for it", file);
	else
		kata_unknown(kata, NAME_THE_FILES,
			     "%s cannot be read, so Kata's settings are unknown",
			     file ? file : "the engine's own configuration");
	return true;
}
