/*
 * The built-in rules. Each classifier adds the required capabilities of one family of programs, and
 * returns whether the arguments matter to it, so that unknown ones make the command opaque.
 */
#pragma once

#include "rules/evaluation.h"
#include "rules/options.h"

bool classify_destructive(struct evaluation *evaluation, const struct call *call);
bool classify_git(struct evaluation *evaluation, const struct call *call);
bool classify_transfer(struct evaluation *evaluation, const struct call *call);
bool classify_client(struct evaluation *evaluation, const struct call *call);
void classify_reader(struct evaluation *evaluation, const struct call *call);

/* An address without the user and password that it may hold. */
const char *without_user(struct arena *arena, const char *address);
/* The HOST[:PORT] of a URL, whose scheme may be missing. */
struct word host_of_url(struct arena *arena, struct word url);

static inline void leave_to_broker(struct evaluation *evaluation)
{
	if (!evaluation->decision.required.len)
		evaluation->decision.why =
			"it may start, and the service's own rules then decide on each call";
}
