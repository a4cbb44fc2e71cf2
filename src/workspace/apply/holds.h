/*
 * Which staged changes an export holds back. Any of the others may or may not be exported with
 * one, so each is decided by the copy and the destination taken together.
 */
#pragma once

#include "workspace/view/stage.h"

/* The workspace, or the folder of --to. */
struct export_site {
	int fd; /* -1 if it does not exist */
	const char *path;
};

static inline struct export_site workspace_of(const struct stage *stage)
{
	return (struct export_site){ stage->host, stage->workspace };
}

/* Why the change at path is held back, or NULL. It needs no baseline, and walks nothing. */
const char *why_held(const struct stage *stage, struct export_site to, const char *path);
/* Whether that reason is only that the host could execute the file. */
bool is_held_as_executed(const char *why);
/* Whether the host's link there stands for a protected file, or for a folder on the way to one. */
bool is_protected_link(const struct stage *stage, const char *path);
