/* What no grant may expose: home folders, credential folders, engine sockets and cordon's state. */
#pragma once

#include "confine/view.h"

struct forbidden_place {
	const char *path, *what;
	struct file_id id;
	bool within_too; /* a grant may not lie inside it either */
};

struct forbidden {
	VEC(struct forbidden_place) places;
	string_list homes;
};

/* owner is the workspace's. When root launches, that user's home counts too. */
int forbidden_collect(struct arena *arena, const char *state_path, uid_t owner,
		      struct forbidden *forbidden, struct error *err);
/* Compares by device and inode, so that no link or bind mount gives a way round. */
int forbidden_check_root(struct arena *arena, const struct forbidden *forbidden, const char *path,
			 const struct stat *st, struct error *err);
/* For a folder or socket that the walk of a grant finds. */
int forbidden_check_found(const struct forbidden *forbidden, const char *path,
			  const struct stat *st, struct error *err);
/* Whether the descriptor is on a file system that shows the host's kernel or devices. */
bool is_kernel_interface(int fd);
