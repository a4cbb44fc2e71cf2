/* What is done for the workspace of a long-lived sandbox, before and after each request. */
#pragma once

#include "base/error.h"
#include "base/json.h"

struct sandbox;
struct refresh;

/* What a request is told beside its own result. The strings are in the caller's arena. */
struct refresh_report {
	json_t *changes; /* the caller's to release; NULL when they are not known */
	string_list held, notices;
	bool defers_news; /* set by the caller, to leave those two for a later request */
};

/* Once the sandbox is up, and before its first request. */
int refresh_begin(struct sandbox *sandbox, struct error *err);
/*
 * Before anything starts inside. was_idle says that no process has run there since the last
 * refresh_after. After a failure the request must not run.
 */
int refresh_before(struct sandbox *sandbox, bool was_idle, struct arena *arena,
		   struct refresh_report *report, struct error *err);
/*
 * After a request, and with a NULL aftermath when the last background process has gone. is_idle
 * says that no process is left. After a failure the sandbox must end.
 */
int refresh_after(struct sandbox *sandbox, bool is_idle, struct arena *arena,
		  struct refresh_report *report, struct error *err);
/* Once nothing runs. Leaves sandbox->plan as the closing sweep should find it. */
void refresh_finish(struct sandbox *sandbox);
void refresh_close(struct sandbox *sandbox);
