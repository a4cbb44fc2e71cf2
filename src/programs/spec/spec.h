/* The operator's document, from the effective policy and the stored evidence. */
#pragma once

#include "document/document.h"
#include "programs/verify/evidence.h"

struct spec {
	struct document document;
	struct arena *arena;
	const struct store *store;
	const struct policy *policy;
	const char *verify; /* the command that would renew the evidence */
	struct found_evidence found;
	const json_t *fresh; /* the evidence, unless it is stale */
};

/* Returns the document's root. */
json_t *spec_write(struct arena *arena, const struct store *store, const struct policy *policy,
		   const char *options, const char *verify, struct error *err);

/* grants.c */
void spec_files(struct spec *spec);
void spec_network(struct spec *spec);
void spec_approvals(struct spec *spec);
json_t *spec_picture(struct spec *spec);

/* agent.c */
void spec_agent(struct spec *spec);

/* evidence.c */
void spec_host(struct spec *spec);
void spec_dry_run(struct spec *spec);
int spec_escape_test(struct spec *spec, struct error *err);

/* usage.c */
void spec_usage(struct spec *spec);
