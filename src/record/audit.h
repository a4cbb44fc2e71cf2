/* The audit log: one JSON object a line, each holding the SHA-256 of the line before it. */
#pragma once

#include <stdio.h>

#include "record/redact.h"
#include "record/store.h"

#define AUDIT_FILE "audit.jsonl"
/* Past it a run ends, and its last lines are still written. */
#define LARGEST_AUDIT_LOG (4ULL << 30)
enum {
	AUDIT_HASH_LEN = 64
};

struct audit {
	int fd;
	const char *run;
	const struct redactor *redactor;
	json_int_t lines;
	off_t size;
	char head[AUDIT_HASH_LEN + 1]; /* of the last line */
	json_t *last_event;            /* that was written through this handle */
};
#define NO_AUDIT ((struct audit){ .fd = -1 })

/* Opens the log at its end, making it if need be. */
int audit_open(struct audit *audit, const struct run *run, const struct redactor *redactor,
	       struct error *err);
/* Takes over fields. After a failure the log is as it was, and the action must not happen. */
int audit_write(struct audit *audit, const char *event, json_t *fields, struct error *err);
/* The same in two steps, for a caller that must store the line's hash before the line. */
struct audit_line {
	json_t *entry;
	struct buf text;
	char hash[AUDIT_HASH_LEN + 1];
};
struct audit_line audit_compose(const struct audit *audit, const char *event, json_t *fields);
int audit_append(struct audit *audit, const struct audit_line *line, struct error *err);
void audit_line_free(struct audit_line *line);
/* Adds a line that another host wrote, given without its newline, if it continues the chain. */
int audit_adopt(struct audit *audit, struct slice line, struct error *err);
void audit_close(struct audit *audit);

struct audit_reader {
	FILE *file;
	char *line; /* with its newline, unless the log is cut */
	size_t len, cap;
};
int audit_reader_open(struct audit_reader *reader, const struct run *run, struct error *err);
bool audit_reader_next(struct audit_reader *reader);
void audit_reader_close(struct audit_reader *reader);
/* The `time` of a line of a log, transcript or journal, or 0. */
int64_t time_of_line(const json_t *line);
json_t *audit_first_event(const struct run *run);

struct audit_check {
	json_int_t lines;
	char head[AUDIT_HASH_LEN + 1];
	json_int_t wanted_line; /* the line whose hash is the wanted one, or 0 */
};
/* Checks the chain, and looks for the line with the wanted hash. */
int audit_verify(const struct run *run, const char *wanted, struct audit_check *check,
		 struct error *err);
