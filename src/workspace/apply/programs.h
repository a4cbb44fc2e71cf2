/* What the host has come to execute since the launch. Changes to those files are held too. */
#pragma once

#include "workspace/view/compare.h"

/* Looks at git's settings above each change, and for links wherever the host was not followed. */
int learn_new_programs(struct stage *stage, const struct comparison *comparison, struct error *err);
/* For links on the host. A new one is any that the launch's scan may not have seen. */
bool is_new_link(const struct stage *stage, const struct original *link);
int learn_linked_programs(struct stage *stage, const original_list *links, struct error *err);
