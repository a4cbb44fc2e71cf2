/* The programs of gVisor that run on the host's kernel, in a jail whose root may be an image. */
#pragma once

#include "runtime/jailing.h"

/* Whether an ELF file for this machine's word size runs with no interpreter. */
bool is_static_program(int fd);
/* The paths in the gvisor-bin folder beside runsc, from which current gVisor starts its kernel. */
int runsc_list_sidecars(struct arena *arena, const char *runsc, string_list *paths,
			struct error *err);
/* Checks runsc, and adds its sidecars to the view. Returns their digests by name, or NULL. */
json_t *runsc_admit_programs(struct arena *arena, const struct launch *launch, struct error *err);
