/* For targets whose parsers read files, or that hold several parsers. */
#pragma once

#include "base/file.h"
#include "base/json.h"
#include "base/path.h"
#include "policy/policy.h"
#include "record/store.h"
#include "targets.h"

/* In seeds. The parts of an input, such as several files, have this between them. */
#define AND "\f"
#define RUN_ID "0123456789ab"
#define ZEROS_32 "00000000000000000000000000000000"
#define ZEROS_64 ZEROS_32 ZEROS_32
#define STAGE_HEADER \
	"{\"v\":1,\"watch\":{\"roots\":[],\"guarded\":[{\"path\":\"/w/" \
	"g\",\"ino\":1}],\"awaited\":[]," \
	"\"protect\":[{\"path\":\"a/*\"}],\"unprotect\":[],\"workspace\":\"/w\"}," \
	"\"hidden\":[{\"path\":\".env\"}],\"pinned\":[]}"

/* The input's first byte picks one of a target's parsers, which gets the rest. */
struct parser {
	char letter;
	void (*check)(struct arena *arena, struct slice input);
};
void check_one_of(const struct parser *parsers, struct slice input); /* up to a zeroed one */

/* Empty once the input is used up. As text, it ends at a NUL. */
struct slice next_part(struct slice *input);
const char *next_text(struct arena *arena, struct slice *input);

/* Empties this process's own folder, and returns it. */
int scratch_clear(void);
int scratch_dir(void);
const char *scratch_path(void);
struct run scratch_run(void);
void scratch_put(const char *path, struct slice bytes);
/*
 * Makes the folder the root and the current one, for a parser that follows paths in its input.
 * False where this process can have no root of its own.
 */
bool scratch_enter(void);
void scratch_leave(void);

/* From pairs like "KEY=YAML", up to a NULL. It is loaded once, and lasts. */
const struct policy *fixed_policy(struct policy *place, const char *const *settings);
/* A failure says why. */
void require_reason(const struct error *err);
/* Nothing in it but a newline can act on a terminal. */
void require_printable(struct slice text);
