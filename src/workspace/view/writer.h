/* Writes into a view, following no link. Failures are -1 with errno set. */
#pragma once

#include "confine/overlay.h"
#include "wire/sync.h"
#include "workspace/view/stage.h"

struct view_writer {
	const struct stage *stage;
	const struct overlay *overlay; /* if reach.top is that, and not the stage's tree */
	struct owner owner;            /* as files there have it */
	struct reach reach;
	struct cursor on_host;
	bool keeps_times; /* folders get the host's, as they should before a sandbox starts */
};

/* With a NULL overlay it writes the tree itself. identity is needed only with one. */
struct view_writer writer_open(const struct stage *stage, const struct overlay *overlay,
			       const struct identity *identity);
/* Gives the folders their modes. It can then be used again. */
void writer_end(struct view_writer *writer);
/* As open_beneath, in the host's folder. */
int writer_open_on_host(struct view_writer *writer, const char *path, int flags);
/* Around each step that may make a file. Nothing else may run between the two. */
void writer_begin_step(const struct view_writer *writer);
void writer_end_step(const struct view_writer *writer);
/* The folder that holds path, which stays the writer's. What is missing is made like the host's. */
int writer_enter(struct view_writer *writer, const char *path, const char **name);
/* Makes the folder unless it is there, and gives it this mode at the end. time may be NULL. */
int writer_add_folder(struct view_writer *writer, const char *path, mode_t mode,
		      const struct timespec *time);
