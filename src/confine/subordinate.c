/* The further users and groups that root inside needs, since packages own files and drop
 * privileges. */
#include <spawn.h>
#include <sys/wait.h>

#include "base/text.h"
#include "confine/identity.h"

/* It is setuid, so it is looked for only where the system keeps it. */
static int call_mapper(const char *name, pid_t pid, unsigned own, unsigned first, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	const char *argv[] = { arena_printf(&arena, "/usr/bin/%s", name),
			       arena_printf(&arena, "%d", pid),
			       "0",
			       arena_printf(&arena, "%u", own),
			       "1",
			       "1",
			       arena_printf(&arena, "%u", first),
			       arena_printf(&arena, "%d", SUBORDINATE_COUNT),
			       NULL };
	pid_t child;
	int status = -1;
	if (posix_spawn(&child, argv[0], NULL, NULL, (char **)argv, (char *[]){ NULL }) != 0)
		return fail(err, "there is no %s, and " SUBORDINATE_REMEDY, argv[0]);
	if (waitpid(child, &status, 0) < 0 || status != 0)
		return fail(err, "%s failed, and " SUBORDINATE_REMEDY, name);
	return 0;
}

static int write_map(pid_t pid, const char *name, unsigned own, unsigned first, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	const char *map = arena_printf(&arena, "0 %u 1\n1 %u %d\n", own, first, SUBORDINATE_COUNT);
	if (geteuid() != 0)
		return call_mapper(arena_printf(&arena, "new%smap", name), pid, own, first, err);
	if (write_control(AT_FDCWD, arena_printf(&arena, "/proc/%d/%s_map", pid, name), map) < 0)
		return fail_errno(err, "cannot map the sandbox's further users");
	return 0;
}

int identity_write_subordinate_maps(pid_t pid, const struct identity *identity, struct error *err)
{
	return write_map(pid, "uid", identity->host_uid, identity->first_subuid, err) < 0
		       ? -1
		       : write_map(pid, "gid", identity->host_gid, identity->first_subgid, err);
}
