/* A request's stdin, stdout and stderr. Its steps share them, as those of `a && b` do. */
#pragma once

#include "base/loop.h"
#include "record/capture.h"
#include "runtime/runtime.h"
#include "wire/control.h"

struct pipes {
	/* Set by the request. */
	const struct order *order;
	const struct limits *limits;
	struct channel *caller;
	struct boundary *boundary;
	uint32_t stream; /* of the latest step that was sent, or 0 */

	int inner[3], outer[3];
	struct buf input; /* has come from the caller, and not yet gone in */
	uint64_t input_taken, output_given;
	uint32_t input_dropped; /* for being over the limit */
	bool awaits_input, is_over_output;
	bool is_released;
	size_t first_chunk; /* until the caller, who only peeks at it, is told that it was read */
	int look_ms;
	uint64_t input_read; /* as a tunnel reports it, since that reads stdin ahead */
	struct tail tail;    /* of both outputs */
	struct capture captures[3];
};

int pipes_open(struct pipes *pipes, const struct identity *owner, struct error *err);
void pipes_watch(struct pipes *pipes, struct loop *loop, bool is_step_running);
/* False if the caller was not asked for these bytes. */
bool pipes_take_input(struct pipes *pipes, struct slice bytes);
void pipes_end_input(struct pipes *pipes);
/* While a step runs: tells the caller once its first chunk is read. */
void pipes_tick(struct pipes *pipes, struct loop *loop);
/* Whether the command has read up to limits.input, and there is more. */
bool pipes_are_starved(const struct pipes *pipes);
/* Takes what a step has left in them. */
void pipes_collect(struct pipes *pipes);
/* After the last step. Background processes can write on, and that is dropped. */
void pipes_release(struct pipes *pipes);
void pipes_close(struct pipes *pipes);
