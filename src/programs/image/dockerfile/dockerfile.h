/*
 * buildah interprets a Dockerfile, in a sandbox that has only a copy of the context and its own
 * cache. Each RUN comes out to this process, which gives it a set-up sandbox of its own.
 */
#pragma once

#include "programs/image/commands.h"
#include "programs/image/setup.h"
#include "runtime/runtime.h"

#define CACHE_BASES "bases"
#define CACHE_OWN "own"

struct cache {
	const char *path, *own_path;
	int all, context; /* locked; the second for this build alone */
	int bases, own;   /* which buildah writes */
	json_t *note;
};

struct building {
	const struct invocation *call;
	struct arena *arena;
	struct launching launching; /* with the policy that each RUN has */
	struct policy base_policy;  /* which still has what it asks of an image */
	struct draft draft;
	struct identity identity; /* buildah's, and the owner of its files */
	struct cache cache;
	int work, listener; /* work is emptied for each build */
	struct started buildah;
	VEC(struct image) bases;
	string_list steps; /* that were told */
	bool is_step_new;
	bool is_giving;   /* so buildah works on the store of bases */
	struct digest id; /* the last that buildah has printed */
	/* Of the RUN that has failed. */
	int status;
	struct error failure;
};

/* cache.c */
/* Waits for its turn, and drops what this build must not reuse. */
int cache_open(struct building *building, const struct recipe *recipe, struct error *err);
/* Opens a folder of buildah's, which is made if need be. Fails with errno set. */
int cache_own_folder(const struct building *building, int dir, const char *name);
/* Takes over the value, and stores the note. */
int cache_note(struct building *building, const char *key, json_t *value, struct error *err);
void cache_close(struct cache *cache);

/* buildah.c */
/* Opens the cache, and starts the sandbox. */
int buildah_start(struct building *building, const struct recipe *recipe, struct error *err);
/* Makes a new file, which buildah can read. Fails with errno set. */
int buildah_give(int dir, const char *name, struct slice bytes);
/* Runs buildah with these words, and serves its RUNs. Returns its status, with its last words. */
int buildah_call(struct building *building, string_list words, struct error *err);
#define buildah_do(building, err, ...) \
	buildah_do_words(building, (const char *[]){ __VA_ARGS__, NULL }, err)
/* Any status but 0 is a failure. */
int buildah_do_words(struct building *building, const char *const *words, struct error *err);
void buildah_end(struct building *building);

/* bases.c */
/* Takes away the names that an earlier build gave, so that each base is looked up and checked. */
int bases_forget(struct building *building, struct error *err);
/* The image that buildah's last words say is missing, or NULL. */
const char *bases_find_missing(struct arena *arena, const char *words);
/* Gives buildah that image. Adds to flags what it then needs to find it. */
int bases_add(struct building *building, const char *name, string_list *flags, struct error *err);

/* instruction.c. Serves one RUN on a connection from buildah's runtime. */
void instruction_serve(struct building *building, int connection);
