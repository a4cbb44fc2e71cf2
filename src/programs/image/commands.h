/* The commands of cordon-image. Each returns the exit status, or -1. */
#pragma once

#include "cli/cli.h"
#include "programs/image/draft.h"
#include "rootfs/kernel.h"

typedef int image_command(const struct invocation *call, const struct store *store,
			  struct error *err);
image_command image_import, image_pull, image_build, image_list, image_sign, image_scan,
	image_verify, image_export, image_remove, image_commit, image_prepare;

/* For a command's word: a digest, or a unique start of one. */
const char *find_digest(struct arena *arena, const struct store *store, const char *word,
			struct error *err);
int open_named_image(struct arena *arena, const struct store *store, const char *word,
		     struct image *image, struct error *err);
/* Opens a draft, with what --max-size and --label say. */
int open_draft_for(const struct invocation *call, const struct store *store, struct draft *draft,
		   struct error *err);
/* Prints the digest of a committed draft. */
void print_stored(const struct invocation *call, const struct draft *draft);

/* pull.c. The stored image that has this tag or digest; if there is none, it is pulled. */
int image_obtain(const struct invocation *call, const struct store *store, const char *reference,
		 struct digest *digest, struct error *err);

struct recipe {
	const char *file, *context; /* absolute */
	const char *target, *label; /* or NULL */
	string_list arguments;      /* NAME=VALUE */
};
/* dockerfile/build.c. Under the call's policy. Returns 0, the status of a failed step, or -1. */
int dockerfile_build(const struct invocation *call, const struct store *store,
		     const struct recipe *recipe, struct digest *digest, struct error *err);

/* kernels.c */
int kernel_import(const struct invocation *call, const struct store *store, int source,
		  struct error *err);
void kernels_list(const struct invocation *call, const struct store *store);
/* Whether it is intact, with the reason in *err if not. */
bool kernel_verify(struct arena *arena, const struct store *store, const char *digest,
		   struct error *err);

/* approval.c: prints which of the keys signed the image, in JSON, or fails. keys ends in NULL. */
int check_signature(const struct image *image, char **keys, struct error *err);
