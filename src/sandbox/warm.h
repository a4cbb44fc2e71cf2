/* A sandbox that is launched before it is needed. */
#pragma once

#include "sandbox/spec.h"

struct sandbox;

struct sources {
	uint8_t digest[32];
	bool is_known;
	bool is_racy; /* a file was so new that a further write might not show */
};

struct warm {
	bool is_held; /* so it is not yet a run */
	bool is_listening, is_called, is_dismissed;
	struct sources sources;
};

/* warm.c. A step of the launch, before any that reads the host's files. */
int warm_begin(struct sandbox *sandbox, struct error *err);
/* Once the boundary stands: waits for the owner's call, and then logs run.start. */
int warm_hold(struct sandbox *sandbox, struct error *err);
/* In place of sandbox_finish, for one that is still held. */
void warm_discard(struct sandbox *sandbox);

/* warm_sources.c */
struct sources sources_before_launch(const struct store *store, const struct run_spec *spec);
/* It also asks the owner. Any doubt counts as a change. */
bool sources_are_unchanged(const struct store *store, const struct run_spec *spec,
			   const struct sources *before);
