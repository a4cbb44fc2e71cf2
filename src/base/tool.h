/* Runs an outside program on the host, such as skopeo, and says why it failed. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/json.h"

enum {
	TOOL_TIMEOUT_MS = 6 * 3600 * 1000
};

struct tool {
	string_list argv;
	string_list env;    /* NAME=VALUE, over the operator's own; a bare NAME removes it */
	const char *folder; /* to run in; never the current one, whose files could configure it */
	int output;         /* for its stdout */
	const int *input;   /* for its stdin, or NULL */
	bool is_apart;      /* from the terminal, whose Ctrl-C is for its caller to act on */
	bool is_received; /* its stderr is the operator's; otherwise its end goes into the error */
	/* Called several times a second while it runs. A failure ends it. */
	int (*watch)(void *user, struct error *err);
	void *user;
	/* Runs in the child, before the program. A failure sets errno. */
	int (*enter)(const void *place);
	const void *place;
	int64_t timeout_ms; /* 0 for TOOL_TIMEOUT_MS. When it passes, the error's code is
			       ETIMEDOUT. */
};

/* Its path on the absolute entries of PATH, or NULL. */
const char *tool_find(struct arena *arena, const char *name);
const char *tool_find_on(struct arena *arena, const char *search_path, const char *name);
/* argv[0] is a name or an absolute path. Only exit 0 is success. It dies with this process. */
int tool_run(const struct tool *tool, struct error *err);
/* Does not wait. errors is for its stderr. Returns its pid, or -1. */
pid_t tool_start(const struct tool *tool, int errors, struct error *err);
/* Like tool_run, keeping its stdout. More than limit bytes end it. */
int tool_capture(struct tool tool, size_t limit, struct buf *out, struct error *err);
/* The same for output in JSON. NULL on failure. */
json_t *tool_ask(const struct tool *tool, size_t limit, struct error *err);

#define tool_add(arena, tool, ...) \
	tool_add_words(arena, tool, (const char *[]){ __VA_ARGS__, NULL })
void tool_add_words(struct arena *arena, struct tool *tool, const char *const *words);
