/* This machine's decoys cannot show what a sandbox reaches on another, so that one makes its own.
 */
#include <sodium.h>

#include "base/text.h"
#include "programs/verify/dry_run.h"
#include "runtime/host/host.h"

enum {
	MOST_ENTRIES = 500
};

/* A host that cannot be asked must match no stored evidence. */
json_t *fingerprint_of_host(struct arena *arena, const struct store *store,
			    const struct policy *policy)
{
	struct error ignored;
	json_auto_t *answer = host_ask(arena, store, policy, TASK_DESCRIBE, &ignored);
	const char *fingerprint = json_get_text(answer, "fingerprint");
	return *fingerprint ? json_text(fingerprint)
			    : json_sprintf("%x%x", randombytes_random(), randombytes_random());
}

static void copy_text(json_t *to, const json_t *from, const char *key, const char *prefix)
{
	auto_arena struct arena arena = { 0 };
	const char *text = json_get_text(from, key);
	json_put(to, key, json_text(*text ? arena_printf(&arena, "%s%.300s", prefix, text) : NULL));
}

static json_t *take_entry(const char *list, const json_t *found)
{
	json_t *entry = json_object();
	const char *result = json_get_text(found, "result");
	copy_text(entry, found, "name", "host:");
	copy_text(entry, found, "tries", "");
	copy_text(entry, found, text_equal(list, "skipped") ? "why" : "detail", "");
	if (text_equal(list, "grants"))
		json_put(entry, "works", json_boolean(json_get_bool(found, "works")));
	if (!text_equal(list, "probes"))
		return entry;
	copy_text(entry, found, "stopped_by", "");
	json_put(entry, "control", json_boolean(json_get_bool(found, "control")));
	json_put(entry, "result",
		 json_text((text_equal(result, "blocked") && json_get_bool(found, "control")) ||
					   text_equal(result, "reached")
				   ? result
				   : "untested"));
	return entry;
}

int dry_run_on_host(struct arena *arena, const struct store *store, const struct policy *policy,
		    const struct dry_run_progress *progress, json_t *evidence, struct error *err)
{
	static const char *const lists[] = { "probes", "grants", "skipped" };
	progress->begin("the same on the host, with decoys of its own");
	json_auto_t *answer = host_ask(arena, store, policy, TASK_DRY_RUN, err);
	if (!answer)
		return -1;
	if (!json_array_size(json_object_get(answer, "probes")) ||
	    array_any(list, lists, json_array_size(json_object_get(answer, *list)) > MOST_ENTRIES))
		return fail(err, "the dry run on %s gave a malformed answer", policy->host);
	array_each(list, lists)
		json_each(found, json_object_get(answer, *list)) {
			json_t *entry = take_entry(*list, found);
			if (progress->found)
				progress->found(*list, entry);
			json_push(json_object_get(evidence, *list), entry);
		}
	return 0;
}
