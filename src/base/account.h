/* Users and groups, as the passwd and group files of some root have them. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"
#include "base/error.h"

#define USER_NAME_RULE "a name or a number of at most 64 characters, with :GROUP if need be"
enum {
	HIGHEST_ID = 65535
};

struct account {
	uid_t uid;
	gid_t gid;
	VEC(gid_t) groups;
	const char *name; /* NULL for a number that has no entry */
	const char *home;
};

bool is_user_name(const char *text);
/* user is USER[:GROUP]. Numbers and `root` need no entry. Either file may be -1. */
int account_find(struct arena *arena, int passwd, int groups, const char *user,
		 struct account *account, struct error *err);
