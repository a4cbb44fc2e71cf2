/* Looks at many files of a list by their paths, on several processors if there are enough. */
#pragma once

#include "base/cursor.h"
#include "workspace/view/original.h"

/* Fewer entries are not worth a thread. */
#define EXAMINED_AT_ONCE 2000

/* Keeps the last folder open, since a list names a folder's files together. */
struct examiner {
	int root, folder;
	const char *last; /* an entry of that folder */
	struct cursor cursor;
};
/* Follows no link. -1 with errno set. */
int examine(struct examiner *examiner, const char *path, struct stat *st);
void examiner_close(struct examiner *examiner);

/* Calls visit for each entry, from several threads at once. It may write only to that entry. */
void examine_all(int root, const original_list *entries,
		 void (*visit)(const void *user, struct examiner *examiner, struct original *entry),
		 const void *user);
