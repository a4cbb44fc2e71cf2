/* Reviews a container that someone else set up, from what its engine says of it. */
#pragma once

#include "base/error.h"
#include "programs/doctor/findings.h"

/* *engine is the program that was asked. */
int examine_container(struct findings *findings, const char *name, const char **engine,
		      struct error *err);
/* container_mounts.c: for one entry of its Mounts. */
void examine_mount(struct findings *findings, const json_t *mount);
