/* Writes an agent's transcript as it comes, acts on what is in it, and settles the outcome. */
#pragma once

#include "agent/monitor_link.h"
#include "agent/tool_log.h"
#include "agent/transcript.h"
#include "record/shapes.h"
#include "stdio/observer.h"

struct transcript_writer {
	struct observer observer;          /* first, so that its callbacks find the writer */
	const struct agent_client *client; /* NULL for any other program */
	int file;
	uint64_t written;
	struct buf lines[3]; /* by stream, not yet whole */
	struct buf unparsed; /* whole lines of stdout that wait for cordon-parser */
	int parser_failures;
	enum key_state key_states[3];
	struct tool_log tools;
	struct monitor_link monitor;
	bool has_started, has_ended, has_failed, is_saying;
	struct buf last_message;
	json_int_t refusals;
	json_t *summary;
};

void transcript_writer_init(struct transcript_writer *writer, const struct agent_client *client);
void transcript_writer_close(struct transcript_writer *writer);
