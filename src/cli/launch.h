/* What the commands that make a sandbox share. */
#pragma once

#include "cli/cli.h"
#include "client/start.h"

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
/* Its two halves, for a command that adds to the policy between them. */
int launching_load(const struct invocation *call, const char *default_timeout,
		   struct launching *launching, struct error *err);
int launching_find_credentials(const struct invocation *call, struct launching *launching,
			       struct error *err);
void launching_close(struct launching *launching);
/* The notices and the reason, and the result if --json asks for it. Returns the exit status. */
int report_result(const struct invocation *call, const struct run_spec *request,
		  const struct result *result, string_list notices);
/* Supervises the sandbox in this process, and reports its result. Returns the exit status. */
int launching_run(const struct invocation *call, const struct launching *launching);
/* A new sandbox's id on stdout, as --json asks. Returns whether it was written. */
bool print_run_id(const struct invocation *call, const char *id);
