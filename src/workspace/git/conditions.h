/* The condition of an included file, as git inside must test it to get the host's answer. */
#pragma once

#include "workspace/scan/plan.h"

/* Adds the texts for includeIf, of which any one is enough. None if it cannot hold in a grant. */
int git_conditions_inside(struct arena *arena, const struct plan *plan,
			  const struct git_condition *condition, string_list *texts,
			  struct error *err);
