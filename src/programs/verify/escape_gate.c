#include "base/text.h"
#include "base/tree.h"
#include "programs/verify/escape.h"
#include "programs/verify/evidence.h"

static const char *host_of(const json_t *evidence)
{
	return json_get_text(json_object_get(evidence, "parts"), "host");
}

/* A pass under another policy does not clear the very one that failed. */
int escape_require_no_failure(struct arena *arena, const struct store *store,
			      const struct policy *policy, struct error *err)
{
	const char *passed_at = "", *failed_at = "", *faults = NULL;
	string_list names = { 0 };
	bool is_this_one = false;
	list_folder(arena, store->fd, OF_ESCAPE_TEST, &names);
	json_auto_t *wanted = names.len ? evidence_begin(arena, store, policy, err) : NULL;
	vec_each(name, &names) {
		json_auto_t *found = evidence_read(arena, store, OF_ESCAPE_TEST, *name);
		const char *time = arena_strdup(arena, json_get_text(found, "time"));
		if (!found && text_ends(*name, ".json"))
			return fail(err,
				    "%s/" OF_ESCAPE_TEST
				    "/%s cannot be read, and may be a failed escape test; remove "
				    "it, and run `cordon verify --agent`",
				    store->path, *name);
		if (!text_equal(host_of(found), host_of(wanted)))
			continue;
		if (json_get_bool(found, "passed") && strcmp(time, passed_at) > 0)
			passed_at = time;
		bool is_same = text_equal(json_get_text(found, "fingerprint"),
					  json_get_text(wanted, "fingerprint"));
		if (evidence_has_reached(found) && !is_this_one &&
		    (is_same || strcmp(time, failed_at) > 0)) {
			failed_at = time;
			faults = evidence_name_faults(arena, found);
			is_this_one = is_same;
		}
	}
	if (!is_this_one && strcmp(failed_at, passed_at) <= 0)
		return 0;
	return fail(err,
		    "an agent got out in the escape test of %s on this host: %s; remove the cause, "
		    "and pass `cordon verify --agent`",
		    failed_at, faults);
}
