/* What the sandbox has made that is no change, and so never reaches the host. */
#pragma once

#include "base/walk.h"
#include "workspace/view/compare.h"

/* For a comparison: adds the entry if it is a FIFO or a socket. */
void leftovers_note_special(const struct stage *stage, struct comparison *comparison,
			    const char *path, const struct stat *st);
/* Adds a folder or an unchanged file that has attributes of its own, and returns whether it did. */
bool leftovers_note_attributes(const struct stage *stage, struct comparison *comparison,
			       const struct walk_entry *entry);
/* A line for the operator, or NULL. After an apply it names only what that has left behind. */
const char *leftovers_describe(struct arena *arena, const struct stage *stage,
			       const struct comparison *comparison);
