/* The files of a SQLite database, which must move together. */
#pragma once

#include "base/arena.h"

enum {
	DATABASE_FILES = 4
};

bool is_database_journal(const char *path);
/* The paths of all that may belong with this one. The database itself comes first. */
void database_members(struct arena *arena, const char *path, const char *members[DATABASE_FILES]);
/* By its first bytes. */
bool is_database(int root, const char *path);
bool database_is_open(int root, const char *path);
/* Whether a journal lies beside the database that this path is, or belongs to. */
bool database_has_journal(int root, const char *path);
