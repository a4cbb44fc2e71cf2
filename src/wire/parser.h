/*
 * The supervisor's side of cordon-parser, which reads hostile text so that the process with the
 * keys does not. A question and its answer are one frame each, of the same type. An answer is as
 * hostile as the text, so its reader checks every field.
 */
#pragma once

#include "base/arena.h"
#include "wire/channel.h"

/* Each payload is described where its answer is read. */
enum parser_frame {
	PARSE_SHELL = 1,  /* rules/shell.c */
	PARSE_GIT_CONFIG, /* workspace/git/config.c */
	PARSE_GIT_INDEX,  /* workspace/git/index.c */
	PARSE_INDEX_DIGEST,
	PARSE_EVENTS,  /* agent/events.c */
	PARSER_FAILED, /* in place of an answer: why it cannot confine itself */
};

enum {
	PARSER_TIMEOUT_MS = 5000,
	PARSER_FRAME_LIMIT = 1 << 30
};

/* Room for what expands most: a ~ in shell, and a compressed path in git's index. */
static inline size_t parser_answer_limit(size_t question_len)
{
	size_t limit = 64 * question_len + (1 << 20);
	return MIN(limit, PARSER_FRAME_LIMIT);
}

/* Holds on to the program, so that an upgrade does not change it under a running sandbox. */
int parser_open(struct error *err);
/* Starts a parser if none runs, and waits. After a failure the next question gets a new one. */
int parser_ask(struct arena *arena, enum parser_frame type, struct slice question,
	       struct slice *answer, struct error *err);
/* For an answer that cannot be read: stops the parser, and fails. */
int parser_reject(enum parser_frame type, struct error *err);
void parser_stop_all(void);

/* The steps of parser_ask, for an event loop. None blocks. A new question cancels an open one. */
int parser_send(enum parser_frame type, struct slice question, struct error *err);
/* Returns 1 with an answer that lasts until the next question, or 0 for not yet. */
int parser_receive(enum parser_frame type, struct slice *answer, struct error *err);
/* What to wait for before calling that again. */
struct parser_wait {
	int fd;
	short events;
	int64_t deadline;
};
struct parser_wait parser_wait_for(enum parser_frame type);
