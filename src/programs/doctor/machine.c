/* Settings of the whole machine, which no sandbox can make up for. */
#include <time.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "programs/doctor/host.h"

#define CORE_PATTERN "/proc/sys/kernel/core_pattern"
#define SMT "/sys/devices/system/cpu/smt"
#define KSM "/sys/kernel/mm/ksm/run"

/* "" where the kernel lacks the feature, or after a warning. */
static char *read_setting(struct findings *findings, const char *check, const char *path)
{
	auto_buf struct buf text = { 0 };
	if (read_file(AT_FDCWD, path, MIB, &text) < 0 && errno != ENOENT)
		warning_add(findings, check, "run doctor as a user who can read it",
			    "this is unknown, since %s cannot be read: %s", path, strerror(errno));
	return arena_strdup(findings->arena, buf_text(&text));
}

/* A sandbox's core limit of 1 stops a file and a pipe. The kernel ignores it for a socket. */
void examine_crashes(struct findings *findings)
{
	const char *pattern = read_setting(findings, "core-pattern", CORE_PATTERN);
	struct rlimit limit;
	if (pattern[0] == '@')
		finding_add(findings, "core-pattern", "set kernel.core_pattern to a file or a pipe",
			    "kernel.core_pattern names a socket, so a service on the host is given "
			    "whatever crashes in a sandbox");
	if (pattern[0] == '|' && getrlimit(RLIMIT_CORE, &limit) == 0 && !limit.rlim_max)
		finding_add(findings, "core-pattern",
			    "start cordon with a hard core limit above 0, or set "
			    "kernel.core_pattern to a file",
			    "kernel.core_pattern names a program, and under a hard core limit of 0 "
			    "cordon cannot keep a sandbox's crashes from it");
}

static bool swaps_to_disk(struct findings *findings)
{
	char *lines = read_setting(findings, "swap", "/proc/swaps");
	strsep(&lines, "\n");
	for (const char *line; (line = strsep(&lines, "\n"));)
		if (*line && !text_starts(line, "/dev/zram"))
			return true;
	return false;
}

/* From Firecracker's docs/prod-host-setup.md. It holds for any VMM. */
void examine_vm_host(struct findings *findings)
{
	if (*read_setting(findings, "smt", SMT "/active") == '1')
		warning_add(findings, "smt", "boot with nosmt, or write `off` to " SMT "/control",
			    "SMT is on, so a guest can share a core with other work, which many "
			    "side channels need");
	if (*read_setting(findings, "ksm", KSM) == '1')
		warning_add(findings, "ksm", "write 2 to " KSM ", and disable what switches it on",
			    "KSM merges equal pages, so a guest may learn what others have in "
			    "memory");
	if (swaps_to_disk(findings))
		warning_add(findings, "swap",
			    "run `swapoff -a`, or encrypt swap with a new key at each boot",
			    "swap is in use, so a guest's memory can be left on a disk");
}

/*
 * From Firecracker's docs/RELEASE_POLICY.md of August 2026. A release has support for six months,
 * and for up to a year while it is one of the last two. Those before these have lost it.
 */
static const struct release {
	unsigned long minor;
	const char *promised_until, *ends_by;
} releases[] = {
	{ 15, "2026-09-09", "2027-03-09" },
	{ 16, "2026-12-03", "2027-06-03" },
};

static void examine_release(struct findings *findings, const char *program)
{
	static const char prefix[] = "Firecracker v",
			  remedy[] = "install a release that Firecracker's release policy lists as "
				     "supported";
	char *version = ask_program(findings, program, "--version"), *end = "";
	char today[sizeof "2026-01-01"] = "";
	unsigned long major =
		text_starts(version, prefix) ? strtoul(version + strlen(prefix), &end, 10) : 0;
	if (*end != '.') {
		warning_add(findings, "vmm-release", remedy,
			    "%s does not tell its release, so its support is unknown", program);
		return;
	}
	unsigned long minor = strtoul(end + 1, NULL, 10);
	bool has_ended = !major || (major == 1 && minor < releases[0].minor);
	const char *promised = NULL;
	strftime(today, sizeof today, "%F", gmtime(&(time_t){ time(NULL) }));
	array_each(release, releases)
		if (major == 1 && minor == release->minor) {
			has_ended = strcmp(today, release->ends_by) > 0;
			promised = release->promised_until;
		}
	if (has_ended)
		warning_add(findings, "vmm-release", remedy,
			    "%s is Firecracker %lu.%lu, which no longer gets security fixes",
			    program, major, minor);
	else if (promised && strcmp(today, promised) > 0)
		warning_add(findings, "vmm-release", remedy,
			    "%s is Firecracker %lu.%lu, whose support was certain only until %s",
			    program, major, minor, promised);
}

void examine_vmm(struct findings *findings, const char *kind, const char *program)
{
	if (text_equal(kind, "firecracker"))
		examine_release(findings, program);
}
