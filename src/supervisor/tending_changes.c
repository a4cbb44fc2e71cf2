/* The changes that no result has listed yet, one for each path. */
#include "supervisor/tending_state.h"

enum {
	HELD = 1 << 2 /* beside an enum change_kind */
};

static void put(struct tending *tending, const char *path, unsigned change)
{
	if (json_object_set_new_nocheck(tending->unreported, path, json_integer(change)) < 0)
		must_have(NULL);
}

static bool is_noted_as(const struct tending *tending, const char *path, enum change_kind kind)
{
	const json_t *change = json_object_get(tending->unreported, path);
	return change && (json_integer_value(change) & ~HELD) == kind;
}

void unreported_note(void *folder, const char *path, enum change_kind kind)
{
	struct tending *tending = ((struct tended_folder *)folder)->tending;
	if (tending->is_muted)
		return;
	if (!is_noted_as(tending, path, CHANGE_ADDED))
		put(tending, path,
		    is_noted_as(tending, path, CHANGE_DELETED) ? CHANGE_MODIFIED : kind);
	else if (kind == CHANGE_DELETED)
		json_object_del(tending->unreported, path);
}

/* The sweep has taken the file, so one that was there before has been noted as deleted. */
void unreported_note_held(struct tending *tending, const char *path)
{
	put(tending, path,
	    HELD | (is_noted_as(tending, path, CHANGE_DELETED) ? CHANGE_MODIFIED : CHANGE_ADDED));
}

json_t *unreported_take(struct tending *tending)
{
	static const char *const kinds[] = { "added", "modified", "deleted" };
	struct sandbox *sandbox = tending->sandbox;
	const struct policy *policy = sandbox->request->policy;
	auto_arena struct arena arena = { 0 };
	json_auto_t *taken = tending->unreported;
	struct changes changes = { 0 };
	const char *path;
	json_t *value;
	tending->unreported = must_have(json_object());
	json_object_foreach(taken, path, value) {
		json_int_t change = json_integer_value(value);
		if (change & HELD || policy->workspace.mode != WORKSPACE_DIRECT ||
		    !is_hidden_in(tending, policy->workspace.at, path))
			vec_push(&arena, &changes.found,
				 (struct change){ path, kinds[change & ~HELD],
						  change & HELD || staging_holds(sandbox, path) });
	}
	return changes_to_json(&arena, &changes);
}
