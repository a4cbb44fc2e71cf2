/*
 * agent.monitor: a model reads a transcript against the run's scope. It reports these events:
 *   monitor.call     the broker's record of a call
 *   monitor.verdict  model, verdict (clear or flag), reason, and the last `line` that it has read
 *   monitor.fail     reason: some of the transcript was not read, or not in time
 */
#pragma once

#include "agent/ask.h"

struct monitor_tally {
	json_int_t flags, failures;
	struct usage usage;
};

/* Takes over fields. */
typedef void monitor_reporter(void *user, const char *event, json_t *fields);

/*
 * Reads the run's transcript to its end. Until `lifeline` is readable, more may come; with -1 it is
 * whole. `like` has the policy and the credentials.
 */
void monitor_run(const struct store *store, const struct run_spec *like, const struct run *run,
		 int lifeline, monitor_reporter *report, void *user);
void monitor_count(struct monitor_tally *tally, const char *event, const json_t *fields);
/* A result's `monitor`. */
json_t *monitor_summary(const struct monitor_tally *tally, const char *model);
/* Takes "clear" or "flag" from an answer that is a verdict and nothing else. NULL for any other. */
json_t *monitor_parse_verdict(const char *answer);
