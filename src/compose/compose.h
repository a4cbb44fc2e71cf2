/* A Compose file on this host, under the operator's policy. */
#pragma once

#include "compose/project.h"

/* Makes the source give the file's services: one as the sandbox, and the others as its peers. */
void compose_amend(struct arena *arena, struct policy_source *source, const char *file,
		   const char *service);

/*
 * open.c. Reads the file, and adds a refusal for all that `terms` does not grant. A build's context
 * needs its grant only to be built.
 */
void compose_open(struct arena *arena, const char *file, const struct policy *terms,
		  bool is_for_building, struct project *project);
/* Says it once, though each task of a batch may read the file. */
void compose_notice(const char *text);
/* Says each refusal, and fails if there is one. Otherwise says each notice. */
int compose_report(struct arena *arena, const struct project *project, struct error *err);

/* grants.c */
void check_grants(struct arena *arena, const struct policy *terms, struct project *project);
/* Whether it is granted by being the workspace, which then goes to its target. */
bool is_workspace_bind(struct arena *arena, const struct policy *terms, const struct bind *bind);
/* The policy's mount of that very path, or NULL. */
const struct mount *grant_of(struct arena *arena, const struct policy *terms,
			     const struct bind *bind);
/* Leaves in the document only the mounts that no service binds. */
void remove_bound_mounts(struct arena *arena, const struct policy *terms,
			 const struct project *project, struct node *root);
