/*
 * A subreaper whose command left nothing behind waits for the next request. That saves a fork,
 * which on gVisor takes as long as the command's own start.
 */
#pragma once

#include "wire/channel.h"

struct subreaper {
	pid_t pid;
	int orders; /* it ends when this is closed */
};

/* Takes over the socket. */
void spare_keep(struct subreaper *subreaper);
/* Passes a request on. Without a spare that took all of it, nothing was started. */
bool spare_take(const struct frame *frame, struct subreaper *subreaper);
/* For a child that has stopped or ended. */
void spare_note_child(pid_t pid, int wait_status);
bool is_spare(pid_t pid);
