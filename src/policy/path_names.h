/* The built-in lists of secrets and of what the host executes. Each ends in NULL. */
#pragma once

#include "base/arena.h"

/* Patterns. */
extern const char *const secret_names[];
/* The same, but installed packages have code and data by these names. */
extern const char *const project_secret_names[];
/* Settings, which are secret only if a credential is written in them. */
extern const char *const suspect_names[];
/* These match one of the above, but are meant to be read. */
extern const char *const sample_names[];
/* The same, but only from the top of a grant: a whole project may lie in ~/Templates. */
extern const char *const template_names[];
extern const char *const executed_names[];

/* Paths below a home folder. */
extern const char *const executed_in_home[];

/* For an editor's or a person's copy of a file, makes name that of the original. */
bool name_strip_copy_mark(char *name);
