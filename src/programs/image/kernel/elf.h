/* The little that an import needs to know about a kernel's ELF files. */
#pragma once

#include "base/arena.h"
#include "base/buf.h"
#include "base/error.h"

bool is_elf(struct slice bytes);
/* Whether it is a whole kernel for this machine's architecture. */
int elf_check_kernel(struct slice bytes, struct error *err);
/* The names in a module's depends=, with commas between them, or NULL after a failure. */
char *elf_module_needs(struct arena *arena, struct slice bytes, struct error *err);
