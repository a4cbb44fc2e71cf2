/* For the commands that need a pass, and the line that shows how far a dry run is. */
#include <stdio.h>

#include "base/text.h"
#include "programs/verify/dry_run.h"
#include "programs/verify/evidence.h"

void clear_status(void)
{
	if (isatty(STDERR_FILENO))
		dprintf(STDERR_FILENO, "\r\033[K");
}

void show_status(const char *what)
{
	fflush(stdout);
	clear_status();
	if (isatty(STDERR_FILENO))
		dprintf(STDERR_FILENO, "cordon: trying %s", what);
}

int require_verified(struct arena *arena, const struct store *store, const struct policy *policy,
		     struct error *err)
{
	struct found_evidence found;
	if (evidence_find(arena, store, OF_DRY_RUN, policy, &found, err) < 0)
		return -1;
	json_auto_t *stored = found.evidence;
	if (!found.changed.len && json_get_bool(stored, "passed"))
		return 0;
	json_auto_t *evidence =
		dry_run(arena, store, policy, &(struct dry_run_progress){ show_status }, err);
	clear_status();
	string_list faults = evidence_faults(arena, evidence);
	if (faults.len)
		return fail(err,
			    "the boundary failed its dry run, so nothing runs: %s; `cordon verify "
			    "--trust %s` with the same options shows all",
			    evidence_name_faults(arena, evidence), trust_names[policy->trust]);
	return evidence ? 0 : -1;
}
