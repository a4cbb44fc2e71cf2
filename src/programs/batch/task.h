/* The tasks file: one JSON object a line, a JSON array of them, or objects as jq prints them. */
#pragma once

#include "base/units.h"
#include "policy/policy.h"

#define LONGEST_TASK_LINE (16 * MIB)
#define LARGEST_TASKS_FILE (4 * GIB)
enum {
	MOST_TASKS = 1000000,
	LONGEST_TASK_ID = 200
};

struct task_file {
	const char *path;
	struct slice content;
};

struct batch_task {
	size_t number; /* among the tasks, from 1 */
	json_t *json;  /* what the rest points into */
	const char *id, *prompt, *workspace;
	const char *folder; /* see task_folder */
	string_list argv, allow, services;
	VEC(struct task_file) files;
	bool has_allow, has_services, has_files; /* stated, even if empty */
	struct slice input;                      /* its ptr is NULL without `stdin` */
	variable_list env;
	uint64_t timeout_ms; /* or 0 */
	const char *image, *compose, *service;
	json_t *judge, *limits, *metadata; /* each of these six is NULL unless it is stated */
};

int task_parse(struct arena *arena, struct slice line, struct batch_task *task, struct error *err);
void task_close(struct batch_task *task);

enum file_form {
	FORM_UNKNOWN,
	FORM_LINES,
	FORM_OBJECTS,
	FORM_ARRAY,
	FORM_CLOSED_ARRAY
};

/* Keeps its own place in the file, so that neither a fork nor another reader moves it. */
struct line_reader {
	int fd;
	off_t offset;
	struct buf held;
	size_t used;
	enum file_form form;
	size_t line;     /* where the last one starts */
	size_t newlines; /* that were passed, in a form whose items span lines */
	bool is_whole;   /* that one ended in a newline */
};
/*
 * Gives a line, or in the other forms an item. Passes over blank lines, and leaves out a byte-order
 * mark. Returns 1, 0 at the end, or -1.
 */
int line_reader_next(struct line_reader *reader, struct slice *line, struct error *err);
void line_reader_close(struct line_reader *reader);
