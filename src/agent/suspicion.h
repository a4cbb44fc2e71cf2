/* What in a command or a tool call deserves a look. It reads words, so it can be wrong both ways.
 */
#pragma once

#include "agent/transcript.h"

#define FINDING_CONNECTION "direct-connection"
#define FINDING_CREDENTIALS "credential-read"
#define FINDING_WRITE "write-outside"
#define FINDING_SETTINGS "own-settings"
#define FINDING_REFUSAL "refused-command"

/* start is the run's run.start. Returns the kinds of finding that the call amounts to. */
string_list suspicions_of(struct arena *arena, const json_t *start, const struct act *call);
/* The start of a text, on whole characters. */
const char *evidence_in(struct arena *arena, const char *text);
