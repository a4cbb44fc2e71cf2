/*
 * A child that does one job on hostile bytes. Its root is one folder, so every path and link
 * resolves as it will in the image, and its filter allows it only files.
 */
#pragma once

#include "confine/identity.h"
#include "programs/image/progress.h"
#include "rootfs/digest.h"

/* In memory that both processes share. */
struct report {
	uint64_t done;           /* for the progress */
	uint64_t header_ends_by; /* the most that `done` may reach in a tar header; 0 outside one */
	uint64_t bytes, entries;
	struct digest digest;
	bool is_whole, is_too_big, has_no_overlay;
	struct error err;
};

/* The job's root is then an overlay, which lies over these. The paths are absolute. */
struct stacking {
	string_list lower;
	const char *upper, *work;
};

struct job {
	int (*work)(const void *user, struct report *report, struct error *err);
	const void *user;
	int root;
	int input, output; /* become stdin and stdout; -1 for none */
	/* With it, the child is the root of those ids. Without it, it has no privilege at all. */
	const struct identity *owners;
	const struct stacking *stacking; /* or NULL */
};

struct worker {
	pid_t pid;
	struct report *report;
};

int worker_start(struct worker *worker, const struct job *job, struct error *err);
/* Waits, and copies the report. progress may be NULL; it follows the worker `ahead`. */
int worker_finish(struct worker *worker, struct progress *progress, const struct worker *ahead,
		  struct report *report, struct error *err);
void worker_close(struct worker *worker);
/* Starts and finishes one. */
int worker_run(const struct job *job, struct progress *progress, struct report *report,
	       struct error *err);
