#pragma once

#include "base/error.h"

/* Shows the text, and fails unless a person then types the words. option names what needs that. */
int confirm_at_terminal(const char *option, const char *text, const char *words, struct error *err);
