/* Which of a list of changes are listed, and which are held back. */
#pragma once

#include "workspace/view/compare.h"

void judge_changes(const struct stage *stage, struct comparison *comparison);
