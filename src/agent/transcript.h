/*
 * runs/ID/transcript.jsonl: what the agent printed, redacted. Each line has v, time and stream,
 * and then `event` for one of a client's, or else `text`. An event that is not the default
 * client's also has `client`. It is the agent's own account.
 */
#pragma once

#include "agent/clients/client.h"
#include "record/store.h"

#define TRANSCRIPT_FILE "transcript.jsonl"
enum {
	TRANSCRIPT_VERSION = 1
};

act_list transcript_acts(struct arena *arena, const json_t *line);
/* Lines for a person, escaped, each after the prefix. At most most_lines of its text are shown. */
void act_add_text(struct buf *out, const struct act *act, const char *prefix, size_t most_lines);

/* Reads a file of JSON lines as it grows. */
struct follower {
	int fd;
	struct buf pending;
	size_t taken;
	bool has_failed; /* to read the file, or a line of it */
};
#define NO_FOLLOWER ((struct follower){ .fd = -1 })
/* The next whole line, or NULL for now. It opens the file once that exists. */
json_t *follower_next(struct follower *follower, int dir, const char *name);
void follower_close(struct follower *follower);
