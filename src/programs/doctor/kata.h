/* An engine's runtime that is Kata Containers. */
#pragma once

#include "programs/doctor/host.h"

struct kata {
	struct findings *findings;
	const char *runtime; /* as --runtime names it */
	const char *path;    /* of its main configuration file, without links */
	bool is_rust;        /* Kata has two shims, which differ in paths and keys */
};

/* kata_locate.c */
/* Whether it is Kata, or may be. If path is then unset, a finding says why. */
bool kata_locate(struct kata *kata, const struct trial *trial);
/* The format says what could not be told. */
void kata_unknown(const struct kata *kata, const char *remedy, const char *format, ...)
	PRINTF_LIKE(3, 4);
