/* Which subordinate ids the user may lend to a sandbox, and the removal of their files. */
#include <pwd.h>

#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "confine/identity.h"
#include <sys/wait.h>

unsigned identity_range_in(char *lines, const char *name, const char *number)
{
	for (char *line; (line = strsep(&lines, "\n"));) {
		const char *owner = strsep(&line, ":"), *first = strsep(&line, ":");
		if (!line || (!text_equal(owner, name) && !text_equal(owner, number)))
			continue;
		/* A start that wrapped round would name other users' ids. */
		unsigned long long start = strtoull(first, NULL, 10);
		if (start && start <= UINT32_MAX - SUBORDINATE_COUNT &&
		    strtoll(line, NULL, 10) >= SUBORDINATE_COUNT)
			return (unsigned)start;
	}
	return 0;
}

static unsigned find_range(const char *path)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf text = { 0 };
	const struct passwd *user = getpwuid(geteuid());
	if (!user || read_file(AT_FDCWD, path, 64 * MIB, &text) < 0)
		return 0;
	return identity_range_in(text.data, user->pw_name, arena_printf(&arena, "%u", geteuid()));
}

int identity_add_subordinates(struct identity *identity, struct error *err)
{
	identity->uid = identity->gid = 0;
	if (geteuid() == 0) {
		identity->first_subuid = identity->first_subgid = identity_unused_range();
		return identity->first_subuid
			       ? 0
			       : fail(err, "this needs 65,535 unused user ids, and this user "
					   "namespace has none; run cordon on the host");
	}
	identity->first_subuid = find_range("/etc/subuid");
	identity->first_subgid = find_range("/etc/subgid");
	if (!identity->first_subuid || !identity->first_subgid)
		return fail(err, "you have no range of 65,535 ids in /etc/subuid and /etc/subgid, "
				 "and " SUBORDINATE_REMEDY);
	return 0;
}

int identity_remove_tree(int dir, const char *name, struct error *err)
{
	struct identity owners = identity_choose(NULL);
	struct error no_ids;
	int ends[2];
	if (tree_remove(dir, name, err) == 0)
		return 0;
	if (geteuid() == 0 || identity_add_subordinates(&owners, &no_ids) < 0 ||
	    pipe2(ends, O_CLOEXEC) < 0)
		return -1;
	pid_t pid = identity_clone(0, -1);
	if (pid == 0) {
		close(ends[1]);
		_exit(read(ends[0], &(char){ 0 }, 1) < 0 || tree_remove(dir, name, err) < 0);
	}
	close(ends[0]);
	int status = pid < 0 ? -1 : identity_write_maps(pid, &owners, err);
	close(ends[1]);
	if (pid > 0)
		waitpid(pid, NULL, 0);
	return status < 0 ? -1 : tree_remove(dir, name, err);
}
