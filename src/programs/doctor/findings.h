/* What weakens a boundary, each with its remedy. */
#pragma once

#include "base/json.h"

struct finding {
	const char *check; /* a stable name, for programs */
	const char *problem, *remedy;
};
typedef VEC(struct finding) finding_list;

struct findings {
	struct arena *arena;
	finding_list list;
	finding_list warnings; /* advice, which does not count against the host */
};

/* The format gives the problem. One that is already listed is left out. */
void finding_add(struct findings *findings, const char *check, const char *remedy,
		 const char *format, ...) PRINTF_LIKE(4, 5);
void warning_add(struct findings *findings, const char *check, const char *remedy,
		 const char *format, ...) PRINTF_LIKE(4, 5);
json_t *findings_to_json(const finding_list *findings);
