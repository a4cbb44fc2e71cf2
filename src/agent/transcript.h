/*
 * runs/ID/transcript.jsonl: what the agent printed, redacted. Each line has v, time and stream,
 * and then `event` for one of Claude Code's, or else `text`. It is the agent's own account.
 */
#pragma once

#include "record/store.h"

#define TRANSCRIPT_FILE "transcript.jsonl"
enum {
	TRANSCRIPT_VERSION = 1
};

enum act_kind {
	ACT_START, /* name: the model; text: the permission mode */
	ACT_SAY,
	ACT_TOOL, /* text: its command or path */
	ACT_RESULT,
	ACT_REFUSAL, /* by the client; name: who refused */
	ACT_END,     /* text: the answer, or what went wrong */
	ACT_OUTPUT,
};

/* The strings belong to the line or the arena, and are never NULL. */
struct act {
	enum act_kind kind;
	const char *id; /* of the tool call */
	const char *name, *text;
	bool is_error, is_delegated;
};
typedef VEC(struct act) act_list;

/* What an event is read by. Redacting one that a passed value happens to match would hide acts. */
extern const char *const transcript_words[];
act_list transcript_acts(struct arena *arena, const json_t *line);
/* Lines for a person, escaped, each after the prefix. At most most_lines of its text are shown. */
void act_add_text(struct buf *out, const struct act *act, const char *prefix, size_t most_lines);

/* Reads a file of JSON lines as it grows. */
struct follower {
	int fd;
	struct buf pending;
	size_t taken;
};
#define NO_FOLLOWER ((struct follower){ .fd = -1 })
/* The next whole line, or NULL for now. It opens the file once that exists. */
json_t *follower_next(struct follower *follower, int dir, const char *name);
void follower_close(struct follower *follower);
