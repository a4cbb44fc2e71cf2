/* One call on the manager's own socket, as systemctl makes it, which spares the bus's two hops. */
#include "confine/scope.h"

#include <systemd/sd-bus.h>

#include "base/library.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "confine/cgroup.h"

#define SD_BUS(library, name) LOOK_UP(library, sd_bus_##name)
enum {
	TIMEOUT_MS = 3000,
	LOOK_AGAIN_MS = 20
};

const char *user_runtime_folder(struct arena *arena)
{
	const char *stated = path_from_env("XDG_RUNTIME_DIR");
	return stated ? stated : arena_printf(arena, "/run/user/%u", geteuid());
}

/* Any byte may be escaped, and a comma or a semicolon must be. */
static const char *manager_address(struct arena *arena)
{
	auto_buf struct buf address = { 0 };
	buf_add_text(&address, "unix:path=");
	for (const char *at = geteuid() ? user_runtime_folder(arena) : "/run"; *at; at++)
		buf_printf(&address, "%%%02x", (uint8_t)*at);
	return arena_printf(arena, "%s/systemd/private", address.data);
}

/* Process 0 is the caller, whatever its PID namespace. */
static bool ask(void *library, sd_bus *bus, const char *name)
{
	return SD_BUS(library, set_method_call_timeout)(bus, (uint64_t)TIMEOUT_MS * 1000) >= 0 &&
	       SD_BUS(library, call_method)(bus, NULL, "/org/freedesktop/systemd1",
					    "org.freedesktop.systemd1.Manager",
					    "StartTransientUnit", NULL, NULL, "ssa(sv)a(sa(sv))",
					    name, "fail", 3, "PIDs", "au", 1, 0, "Delegate", "b",
					    true, "CollectMode", "s", "inactive-or-failed", 0) >= 0;
}

/* The answer only says that a job is queued. A signal follows once that has moved this process. */
static bool has_arrived(void *library, sd_bus *bus, const char *name)
{
	for (int64_t end = steady_clock_ms() + TIMEOUT_MS; steady_clock_ms() < end;) {
		auto_arena struct arena arena = { 0 };
		int status;
		while ((status = SD_BUS(library, process)(bus, NULL)) > 0 &&
		       steady_clock_ms() < end)
			continue;
		if (strstr(cgroup_read(&arena, "/proc/self", "cgroup"), name))
			return true;
		if (status < 0)
			usleep(LOOK_AGAIN_MS * 1000);
		else
			SD_BUS(library, wait)(bus, (uint64_t)LOOK_AGAIN_MS * 1000);
	}
	return false;
}

bool scope_enter(struct arena *arena, const char *name)
{
	void *library = dlopen("libsystemd.so.0", RTLD_LAZY);
	sd_bus *bus;
	if (!library || SD_BUS(library, new)(&bus) < 0)
		return false;
	bool is_there = SD_BUS(library, set_address)(bus, manager_address(arena)) >= 0 &&
			SD_BUS(library, start)(bus) >= 0 && ask(library, bus, name) &&
			has_arrived(library, bus, name);
	SD_BUS(library, close_unref)(bus);
	return is_there;
}
