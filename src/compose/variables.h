/* Compose's variables: files of them, and their use in a value. */
#pragma once

#include "compose/project.h"

struct scope {
	const variable_list *first, *second; /* the first wins; either may be NULL */
	size_t *room;                        /* the bytes that values may still take */
	string_list unset;                   /* gains each name that gave a blank */
};

const char *variables_get(const variable_list *variables, const char *name);
/* Adds the variable, or replaces its value. False if there are too many. */
bool variables_put(struct arena *arena, variable_list *variables, const char *name,
		   const char *value);
const char *scope_get(const struct scope *scope, const char *name);
/* Fills in $NAME, ${NAME} and the forms with -, + and ?, and turns $$ into $. */
const char *interpolate(struct arena *arena, struct scope *scope, const char *text,
			struct error *err);

/* dotenv.c. Values see `known`, and then earlier lines. On failure, *line is the place. */
int dotenv_parse(struct arena *arena, struct slice text, const variable_list *known, size_t *room,
		 variable_list *out, size_t *line, struct error *err);
