/* The changes that no result has listed yet, one for each path. */
#include "base/path.h"
#include "base/text.h"
#include "workspace/private/private.h"
#include "workspace/refresh.h"

enum {
	HELD = 1 << 2, /* beside an enum change_kind */
	MOST_OWN_SECRETS = 1000
};

static void put(struct refresh *refresh, const char *path, unsigned change)
{
	if (json_object_set_new_nocheck(refresh->unreported, path, json_integer(change)) < 0)
		must_have(NULL);
}

static bool is_noted_as(const struct refresh *refresh, const char *path, enum change_kind kind)
{
	const json_t *change = json_object_get(refresh->unreported, path);
	return change && (json_integer_value(change) & ~HELD) == kind;
}

void unreported_note(void *folder, const char *path, enum change_kind kind)
{
	struct refresh *refresh = ((struct refreshed_folder *)folder)->refresh;
	if (refresh->is_muted || is_draft_name(path_name(path)) ||
	    (refresh->passed_over && paths_have(refresh->passed_over, path)))
		return;
	if (kind != CHANGE_DELETED)
		views_note_written(refresh->workspace, path);
	if (!is_noted_as(refresh, path, CHANGE_ADDED))
		put(refresh, path,
		    is_noted_as(refresh, path, CHANGE_DELETED) ? CHANGE_MODIFIED : kind);
	else if (kind == CHANGE_DELETED)
		json_object_del(refresh->unreported, path);
}

/* The sweep has taken the file, so one that was there before has been noted as deleted. */
void unreported_note_held(struct refresh *refresh, const char *path)
{
	put(refresh, path,
	    HELD | (is_noted_as(refresh, path, CHANGE_DELETED) ? CHANGE_MODIFIED : CHANGE_ADDED));
}

static bool has_inode(const known_files *files, ino_t ino)
{
	return vec_any(file, files, file->ino == ino);
}

/* A hidden file is listed as new, too, when a folder above it is renamed. */
static bool was_hidden(const struct refresh *refresh, const char *path, const struct stat *st)
{
	const struct plan *plan = &refresh->workspace->plan;
	return is_hidden_in(refresh, plan->policy->workspace.at, path) || st->st_nlink > 1 ||
	       has_inode(&plan->sweep.hidden, st->st_ino) ||
	       (refresh->newest && has_inode(&refresh->newest->plan.sweep.hidden, st->st_ino));
}

static void note_own_secret(struct refresh *refresh, const char *path, const struct stat *st)
{
	struct arena *arena = refresh->workspace->context->arena;
	vec_each(own, &refresh->own_secrets)
		if (text_equal(own->path, path)) {
			*own = known_file_of(arena, path, st);
			return;
		}
	if (refresh->own_secrets.len < MOST_OWN_SECRETS)
		vec_push(arena, &refresh->own_secrets, known_file_of(arena, path, st));
}

/* Finds the files with a secret's name that the request itself wrote. */
static void note_own_secrets(struct refresh *refresh)
{
	const struct path_rules *rules = &refresh->workspace->plan.sweep.rules;
	if (!refresh->workspace->mode->is_shared)
		return;
	json_each_member(path, unused, refresh->unreported) {
		auto_arena struct arena arena = { 0 };
		const char *whole = path_join(&arena, rules->roots.at[0].path, path);
		struct place place = place_of(rules, rules->roots.at, whole, false);
		struct stat st;
		if ((decide_secrecy(rules, &place).suspect ||
		     decide_path(&arena, rules, whole, false).access == ACCESS_HIDDEN) &&
		    lstat(whole, &st) == 0 && S_ISREG(st.st_mode) &&
		    !was_hidden(refresh, path, &st))
			note_own_secret(refresh, whole, &st);
	}
}

json_t *refresh_take_changes(struct refresh *refresh)
{
	static const char *const kinds[] = { "added", "modified", "deleted" };
	struct workspace *workspace = refresh->workspace;
	const struct policy *policy = workspace->context->policy;
	note_own_secrets(refresh);
	if (refresh->has_gaps)
		return NULL;
	auto_arena struct arena arena = { 0 };
	json_auto_t *taken = refresh->unreported;
	struct changes changes = { 0 };
	refresh->unreported = must_have(json_object());
	json_each_member(path, value, taken) {
		json_int_t change = json_integer_value(value);
		if (change & HELD || !refresh->workspace->mode->is_shared ||
		    !is_hidden_in(refresh, policy->workspace.at, path))
			vec_push(&arena, &changes.found,
				 (struct change){ path, kinds[change & ~HELD],
						  change & HELD ||
							  views_hold_back(workspace, path) });
	}
	return changes_to_json(&arena, &changes);
}
