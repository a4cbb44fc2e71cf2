/* Which subordinate ids the user may lend to set-up. */
#include <pwd.h>

#include "base/text.h"
#include "base/units.h"
#include "confine/identity.h"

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

int identity_for_setup(struct identity *identity, struct error *err)
{
	identity->uid = identity->gid = 0;
	if (geteuid() == 0) {
		identity->first_subuid = identity->first_subgid = identity_unused_range();
		return identity->first_subuid
			       ? 0
			       : fail(err, "set-up needs 65,535 unused user ids, and this user "
					   "namespace has none; build the image on the host");
	}
	identity->first_subuid = find_range("/etc/subuid");
	identity->first_subgid = find_range("/etc/subgid");
	if (!identity->first_subuid || !identity->first_subgid)
		return fail(err, "you have no range of 65,535 ids in /etc/subuid and /etc/subgid, "
				 "and " SUBORDINATE_REMEDY);
	return 0;
}
