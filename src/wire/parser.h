/*
 * The supervisor's side of cordon-parser, which reads hostile text so that the process with the
 * keys does not. A question and its answer are one frame each, of the same type. An answer is as
 * hostile as the text, so its reader checks every field.
 */
#pragma once

#include <sys/types.h>

#include "base/arena.h"
#include "wire/channel.h"

/* Each payload is described where its answer is read. */
enum parser_frame {
	PARSE_SHELL = 1, /* rules/shell.c */
	PARSER_FAILED,   /* in place of an answer: why it cannot confine itself */
};

enum {
	PARSER_TIMEOUT_MS = 5000,
	PARSER_FRAME_LIMIT = 1 << 30
};

/* Holds on to the program, so that an upgrade does not change it under a running sandbox. */
int parser_open(struct error *err);
/* Starts a parser if none runs, and waits. After a failure the next question gets a new one. */
int parser_ask(struct arena *arena, enum parser_frame type, struct slice question,
	       struct slice *answer, struct error *err);
/* For an answer that cannot be read: stops the parser, and fails. */
int parser_reject(struct error *err);
/* Ends the processes that parser_ask started. */
void parser_stop_all(void);
