/* Becoming another user of a writable root. */
#pragma once

#include "base/account.h"
#include "wire/message.h"

/*
 * Finds the spawn's user as the root has it now, gives it the streams, and adds the variables that
 * follow from it where they are missing. Without a user it does nothing.
 */
int user_prepare(struct arena *arena, struct spawn *spawn, const int stdio[3],
		 struct account *account, struct error *err);
/* For this thread alone, so that a child which shares its parent's memory can call it. */
int user_become(const struct spawn *spawn, const struct account *account);
