/* The gateway's file operations. They run inside, with no more rights than a command has. */
#pragma once

#include "wire/message.h"

/* Works on stdin and stdout, and says on stderr what went wrong. Returns an exit status. */
int files_do(const struct spawn *spawn, int changes);
