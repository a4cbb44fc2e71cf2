/* Paths as text. Only path_real and path_current look at the file system. */
#pragma once

#include "base/arena.h"

const char *path_join(struct arena *arena, const char *dir, const char *name);
/* path, made absolute against base, without ".", ".." or doubled slashes. */
const char *path_clean(struct arena *arena, const char *base, const char *path);
const char *path_parent(struct arena *arena, const char *path); /* "" when there is no slash */
const char *path_name(const char *path);
/* What follows dir in path ("" when they are equal), or NULL when path is not within dir. */
const char *path_within(const char *dir, const char *path);
/* Orders a folder directly before all that it holds. */
int path_compare(const char *left, const char *right);

const char *path_real(struct arena *arena, const char *path); /* NULL with errno set */
/* Like path_real for the part of an absolute path that exists, followed by the rest. */
const char *path_real_so_far(struct arena *arena, const char *path);
const char *path_current(struct arena *arena);
/* The variable's value if it is an absolute path, or NULL. */
const char *path_from_env(const char *name);
