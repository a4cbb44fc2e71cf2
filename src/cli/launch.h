/* What the commands that make a sandbox share. */
#pragma once

#include "cli/cli.h"
#include "sandbox/run.h"

struct launching {
	struct store store;
	struct policy policy;
	struct redactor redactor;
	struct run_spec request;
	bool is_for_setup; /* which has no broker, but must not see its credentials either */
};
#define NO_LAUNCHING ((struct launching){ .store.fd = -1 })

/* Reads the policy and the options. Set request.is_gateway first; default_timeout may be NULL. */
int launching_prepare(const struct invocation *call, const char *default_timeout,
		      struct launching *launching, struct error *err);
void launching_close(struct launching *launching);
/* The notices and the reason, on stderr. */
void report_ending(struct arena *arena, const struct run_spec *request, const struct result *result,
		   string_list notices);
/* The same, and the result if --json asks for it. Returns the exit status. */
int report_result(const struct invocation *call, const struct run_spec *request,
		  const struct result *result, string_list notices);

/*
 * Starts a gateway in a child process, and waits until it takes requests. It ends when lifeline
 * closes; with -1 it is detached. Returns its pid.
 */
pid_t fork_supervisor(const struct invocation *call, struct launching *launching, int lifeline,
		      struct run *run, struct error *err);
