/* The tasks file: one JSON object a line. */
#pragma once

#include "base/units.h"
#include "policy/policy.h"

#define LONGEST_TASK_LINE (16 * MIB)
#define LARGEST_TASKS_FILE (4 * GIB)
enum {
	MOST_TASKS = 1000000
};

struct batch_task {
	size_t number; /* among the tasks, from 1 */
	json_t *json;  /* what the rest points into */
	const char *id, *prompt, *workspace;
	string_list argv;
	const json_t *files, *input, *env, *allow, *services; /* each NULL if it is absent */
	uint64_t timeout_ms;                                  /* or 0 */
};

int task_parse(struct arena *arena, struct slice line, struct batch_task *task, struct error *err);
void task_close(struct batch_task *task);

/* Keeps its own place in the file, so that neither a fork nor another reader moves it. */
struct line_reader {
	int fd;
	off_t offset;
	struct buf held;
	size_t used;
	size_t line;   /* the number of the last one */
	bool is_whole; /* that one ended in a newline */
};
/* Passes over blank lines, and leaves out a byte-order mark. Returns 1, 0 at the end, or -1. */
int line_reader_next(struct line_reader *reader, struct slice *line, struct error *err);
void line_reader_close(struct line_reader *reader);
