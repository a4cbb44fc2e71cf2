/* Enough of TOML for another program's settings. What it cannot be sure of, it refuses. */
#pragma once

#include "base/error.h"
#include "base/json.h"

/*
 * Tables become objects. Numbers and dates become null, since nothing here needs them. Strings of
 * several lines are refused. NULL on failure, with the line's number and none of its text.
 */
json_t *toml_parse(struct slice text, struct error *err);
