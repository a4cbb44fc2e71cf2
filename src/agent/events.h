/*
 * PARSE_EVENTS. The question is whole lines of an agent's output. The answer has a value for each:
 * its JSON object, or else null. The events come back in full and are redacted here, because the
 * secrets to look for must not go to cordon-parser.
 */
#pragma once

#include "base/json.h"

/* An array with one value for each of the lines, or NULL if the answer is malformed. */
json_t *events_decode(struct slice lines, struct slice answer);
