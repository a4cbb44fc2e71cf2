/* Lays the waiting changes of an earlier run over a new view. */
#pragma once

#include "workspace/options.h"
#include "workspace/view/compare.h"
#include "workspace/view/writer.h"

/* Each keeps its original, so what conflicted with the host still does. The baseline is not saved.
 */
int lay_changes(struct stage *stage, struct view_writer *writer, const struct stage *source,
		const struct comparison *changes, enum inheritance kind, struct error *err);
