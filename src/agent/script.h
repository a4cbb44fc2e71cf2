/* What the argv of a judge or an agent runs, behind an interpreter and its flags. */
#pragma once

#include "policy/policy.h"

struct script {
	const char *path;   /* or else the program */
	const char *module; /* of Python, or NULL */
	bool is_interpreted;
};

struct script script_of(struct arena *arena, const string_list *argv);
/* Whether the interpreter, by the end of its stderr, did not find it. */
bool script_is_lacking(const struct script *script, const char *said);
