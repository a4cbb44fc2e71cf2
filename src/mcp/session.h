/* What the parts of the MCP server share. */
#pragma once

#include <poll.h>

#include "base/units.h"
#include "client/call.h"
#include "mcp/server.h"
#include "record/capture.h"

#define LARGEST_MESSAGE (32 * MIB)
#define LARGEST_EDITED (16 * MIB)

enum {
	MOST_JOBS = 256,
	LONGEST_WAIT_SECONDS = 45, /* clients give up after 60 */
};

struct session {
	const struct served *served;
	struct buf outbox;
	struct job *jobs; /* oldest first */
	size_t job_count;
	json_int_t last_job;
};

/* A tools/call that has not been answered. */
struct waiter {
	json_t *id; /* NULL when nobody waits */
	json_t *progress_token;
	json_int_t progress;
	int64_t progress_at, answer_by;
};

/* The work that a tool was asked for. It outlives the call if that runs out of time. */
struct job {
	struct job *next;
	struct session *session;
	struct arena arena;
	const struct tool *tool;
	json_t *arguments;
	json_int_t number;
	struct waiter waiter;
	bool has_begun;

	struct call call;
	void (*take_output)(struct job *job, struct slice bytes); /* NULL captures it */
	void (*then)(struct job *job);                            /* once the call is done */
	struct buf input;
	size_t input_sent;
	struct capture output, errors;
	json_t *approval; /* that it waits for, or NULL */

	/* Of a file that is being read. */
	struct buf content;
	struct buf image; /* its start, or all of it if that is an image's */
	uint64_t newlines, lines_taken;
	bool is_cut, is_mid_line;

	json_t *answer; /* once it has ended */
};

enum parameter_type {
	PARAMETER_PATH, /* text without NUL */
	PARAMETER_TEXT,
	PARAMETER_COUNT,
	PARAMETER_SECONDS,
	PARAMETER_FLAG,
	PARAMETER_ARGV,
	PARAMETER_STEPS,
	PARAMETER_VARIABLES,
};

struct parameter {
	const char *name;
	enum parameter_type type;
	bool is_required;
	const char *help;
};

enum tool_effect {
	TOOL_READS,
	TOOL_WRITES_FILE,
	TOOL_RUNS,
	TOOL_ENDS_JOB,
};

struct tool {
	const char *name, *title, *help;
	enum tool_effect effect;
	void (*begin)(struct job *job);
	struct parameter parameters[8];
};

/* rpc.c */
void rpc_handle(struct session *session, struct slice line);
void rpc_refuse_oversized(struct session *session);

/* outbox.c. These take over what they send. */
#define META_PREFIX "io.modelcontextprotocol/"
json_t *rpc_server_info(void);
void rpc_send(struct session *session, json_t *message);
void rpc_send_result(struct session *session, json_t *id, json_t *result);
void rpc_answer(struct session *session, json_t *id, json_t *result);
void rpc_notify(struct session *session, const char *method, json_t *parameters);

/* tools.c */
const struct tool *tool_named(const char *name);
json_t *tools_to_json(const struct policy *policy);
/* Drops the arguments that are null, and checks the rest. */
int tool_check(const struct tool *tool, json_t *arguments, struct error *err);

/* briefing.c: the policy, as an agent needs to know it. */
void brief_on_workspace(struct buf *out, const struct policy *policy);
void brief_on_commands(struct buf *out, const struct policy *policy);

/* jobs.c */
void jobs_take(struct session *session, const struct tool *tool, json_t *arguments, json_t *id,
	       json_t *progress_token);
void jobs_cancel(struct session *session, const json_t *id);
size_t jobs_interest(const struct session *session, struct pollfd *events);
/* Does all that can be done now. Returns how long the caller may sleep, or -1 for ever. */
int jobs_advance(struct session *session);
bool jobs_are_awaited(const struct session *session);
void jobs_close(struct session *session);
void job_order(struct job *job, struct order *order, void (*then)(struct job *job));
void begin_wait(struct job *job);
void begin_cancel(struct job *job);

/* answers.c */
/* Takes over structure, which may be NULL. */
void job_answer(struct job *job, const char *text, json_t *structure, bool is_error);
void job_fail(struct job *job, const char *format, ...) PRINTF_LIKE(2, 3);
struct short_text job_pending_id(const struct job *job);
json_t *answer_of(const char *text, json_t *structure, bool is_error);
json_t *answer_for_pending(const struct job *job);
/* Answers with the call's result. The lead, if any, comes first in the text. */
void answer_with_result(struct job *job, const char *lead);
/* Answers with the cause, if the call's file operation failed. */
bool answer_if_failed(struct job *job);
/* Cuts the object's changes to the most that an answer holds, and lists those in the text. */
void changes_into_answer(json_t *object, size_t most, struct buf *text);

/* commands.c, files.c and changes.c */
void begin_run_command(struct job *job);
void begin_read_file(struct job *job);
void begin_write_file(struct job *job);
void begin_edit_file(struct job *job);
void begin_list_files(struct job *job);
void begin_list_changes(struct job *job);
