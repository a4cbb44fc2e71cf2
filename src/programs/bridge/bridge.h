/* The parts of cordon-bridge. */
#pragma once

#include "wire/message.h"

/* In a child of the bridge, with the byte stream as stdin. Returns only with an error. */
int exec_runtime(char **flags, struct error *err);
/* In a child of the bridge, for a guest that works on copies. */
_Noreturn void sync_run(int requests, int stream);
/* Each place follows an 'r' if it is to be copied into MOUNT_COPIES, and a 'w' if not. */
int copy_mounts(char **places, struct error *err);
