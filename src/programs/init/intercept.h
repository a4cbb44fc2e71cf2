/* A thread of cordon-init that sees certain system calls before the kernel does. */
#pragma once

#include <linux/seccomp.h>
#include <stdbool.h>

#include "base/error.h"

enum {
	PASS_ON = -1 /* in place of an errno: the kernel is to carry the call out */
};

/* Returns the call's errno, or PASS_ON. */
typedef int interceptor(const struct seccomp_notif *call);

/*
 * load_filter returns a listener. From then on the calls that it catches, of this thread and its
 * children, wait for the handler. A process can have only one.
 */
int intercept_start(int (*load_filter)(void), interceptor *handle, struct error *err);
/* Whether the caller still waits, so that what was read of it is not another process's. */
bool intercept_is_current(const struct seccomp_notif *call);
