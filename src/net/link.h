/* The supervisor's end of cordon-egress or cordon-broker. */
#pragma once

#include "base/programs.h"
#include "wire/reader.h"

struct link {
	struct program program;
	pid_t pid; /* 0 unless it runs */
	struct channel channel;
	struct reader reader;
};
#define NO_LINK ((struct link){ .program.fd = -1, .channel = NO_CHANNEL })

static inline bool link_is_up(const struct link *link)
{
	return link->channel.fd >= 0;
}

void link_watch(struct link *link, struct loop *loop);
/* Kills the process. Returns whether it had already ended well. */
bool link_end(struct link *link);
