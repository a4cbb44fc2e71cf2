/* Which of a list of changes are listed, and which are held back. */
#pragma once

#include "workspace/view/compare.h"

int judge_changes(struct stage *stage, struct comparison *comparison, struct error *err);
