#include "programs/init/user.h"

#include <sys/syscall.h>

#include "base/file.h"
#include "base/text.h"

static void add_if_missing(struct arena *arena, string_list *env, const char *start,
			   const char *value)
{
	if (value && !vec_any(entry, env, text_starts(*entry, start)))
		list_printf(arena, env, "%s%s", start, value);
}

int user_prepare(struct arena *arena, struct spawn *spawn, const int stdio[3],
		 struct account *account, struct error *err)
{
	if (!*spawn->user)
		return 0;
	auto_close int passwd = open_regular(AT_FDCWD, "/etc/passwd", 0);
	auto_close int groups = open_regular(AT_FDCWD, "/etc/group", 0);
	if (account_find(arena, passwd, groups, spawn->user, account, err) < 0)
		return -1;
	/* Only its owner can open a pipe or a terminal again, as /dev/stdout. */
	for (int fd = 0; fd < 3; fd++)
		(void)!fchown(stdio[fd], account->uid, (gid_t)-1);
	add_if_missing(arena, &spawn->env, "HOME=", account->home);
	add_if_missing(arena, &spawn->env, "USER=", account->name);
	add_if_missing(arena, &spawn->env, "LOGNAME=", account->name);
	return 0;
}

int user_become(const struct spawn *spawn, const struct account *account)
{
	if (!*spawn->user)
		return 0;
	if (syscall(SYS_setgroups, account->groups.len, account->groups.at) < 0 ||
	    syscall(SYS_setresgid, account->gid, account->gid, account->gid) < 0)
		return -1;
	return (int)syscall(SYS_setresuid, account->uid, account->uid, account->uid);
}
