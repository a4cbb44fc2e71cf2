/* The answer holds the container's variables too, so only named fields are ever quoted. */
#include "programs/doctor/container.h"

#include "base/text.h"
#include "base/tool.h"
#include "rootfs/digest.h"

enum {
	TIMEOUT_MS = 20000
};

static void examine_privileges(struct findings *findings, const json_t *host)
{
	if (json_get_bool(host, "Privileged"))
		finding_add(findings, "privileged", "leave out --privileged",
			    "it is privileged, with every capability and the host's devices");
	json_each(entry, json_object_get(host, "CapAdd"))
		if (json_is_string(entry))
			finding_add(findings, "capabilities",
				    "leave out --cap-add, and use --cap-drop ALL",
				    "it adds the capability %s", json_string_value(entry));
	json_each(entry, json_object_get(host, "SecurityOpt")) {
		const char *option = json_is_string(entry) ? json_string_value(entry) : "";
		if (text_equal(option, "seccomp=unconfined") ||
		    text_equal(option, "seccomp:unconfined"))
			finding_add(findings, "seccomp",
				    "leave out --security-opt seccomp=unconfined",
				    "no seccomp filter limits its system calls");
	}
}

static void examine_namespaces(struct findings *findings, const json_t *host)
{
	static const struct {
		const char *field, *check, *shared, *remedy;
	} namespaces[] = {
		{ "NetworkMode", "host-network", "network", "use --network none" },
		{ "PidMode", "host-pid", "PID", "leave out --pid host" },
		{ "IpcMode", "host-ipc", "IPC", "leave out --ipc host" },
	};
	array_each(kind, namespaces)
		if (text_equal(json_get_text(host, kind->field), "host"))
			finding_add(findings, kind->check, kind->remedy,
				    "it shares the host's %s namespace", kind->shared);
}

static bool is_set(const json_t *host, const char *limit)
{
	return json_get_int(host, limit) > 0;
}

static void examine_limits(struct findings *findings, const json_t *host)
{
	if (!is_set(host, "Memory"))
		finding_add(findings, "memory-limit", "set --memory", "its memory has no limit");
	if (!is_set(host, "PidsLimit"))
		finding_add(findings, "pids-limit", "set --pids-limit",
			    "its processes have no limit");
	if (!is_set(host, "NanoCpus") && !is_set(host, "CpuQuota") &&
	    !*json_get_text(host, "CpusetCpus"))
		finding_add(findings, "cpu-limit", "set --cpus", "its processor time has no limit");
}

static void examine_config(struct findings *findings, const json_t *config)
{
	const char *user = json_get_text(config, "User"), *image = json_get_text(config, "Image");
	const char *pin = strrchr(image, '@');
	user = arena_strndup(findings->arena, user, strcspn(user, ":"));
	if (!*user || text_equal(user, "root") ||
	    text_only(user + (*user == '+' || *user == '-'), "0"))
		finding_add(findings, "root-user", "set --user to an id other than 0",
			    "it runs as root");
	if (!is_digest(pin ? pin + 1 : image) &&
	    !is_digest(arena_printf(findings->arena, DIGEST_PREFIX "%s", image)))
		finding_add(findings, "unpinned-image",
			    "name it as NAME@sha256:DIGEST, or by its whole id",
			    "its image %s is not pinned by digest", image);
}

int examine_container(struct findings *findings, const char *name, const char **engine,
		      struct error *err)
{
	struct arena *arena = findings->arena;
	struct tool tool = { .timeout_ms = TIMEOUT_MS };
	auto_buf struct buf text = { 0 };
	if (!text_only(name, ALPHANUMERIC "_.-") || !strchr(ALPHANUMERIC, name[0]))
		return fail(err, "--container: '%s' is not a container's name or id", name);
	*engine = tool_find(arena, "docker") ? "docker" : "podman";
	if (!tool_find(arena, *engine))
		return fail(err, "neither docker nor podman is on the PATH");
	tool_add(arena, &tool, *engine, "container", "inspect", name);
	if (tool_capture(tool, 16 * MIB, &text, err) < 0)
		return fail_within(err, "cannot inspect the container %s", name);
	json_auto_t *answer = json_parse(slice_of(&text));
	const json_t *container = json_array_get(answer, 0);
	const json_t *host = json_object_get(container, "HostConfig");
	const json_t *config = json_object_get(container, "Config");
	if (json_array_size(answer) != 1 || !json_is_object(host) || !json_is_object(config))
		return fail(err, "the answer of %s does not describe one container", *engine);
	examine_privileges(findings, host);
	examine_namespaces(findings, host);
	json_each(mount, json_object_get(container, "Mounts"))
		examine_mount(findings, mount);
	examine_limits(findings, host);
	examine_config(findings, config);
	return 0;
}
