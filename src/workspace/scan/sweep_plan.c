#include "workspace/scan/sweep_plan.h"

#include <string.h>

static int64_t change_time(const struct stat *st)
{
	return S_ISDIR(st->st_mode) ? 0 : nanoseconds(st->st_ctim);
}

struct known_file known_file_of(struct arena *arena, const char *path, const struct stat *st)
{
	return (struct known_file){ arena_strdup(arena, path), st->st_ino, change_time(st) };
}

bool known_file_differs(const struct known_file *known, const struct stat *st)
{
	return st->st_ino != known->ino || (known->changed && change_time(st) != known->changed);
}

void sweep_plan_close(struct sweep_plan *sweep_plan)
{
	vec_each(fd, &sweep_plan->root_fds)
		close_fd(fd);
	sweep_plan->root_fds.len = 0;
}

static json_t *path_to_json(const char *path, ino_t ino)
{
	json_t *item = json_object();
	json_put_bytes(item, "path", path, strlen(path));
	json_put(item, "ino", json_integer((json_int_t)ino));
	return item;
}

static json_t *files_to_json(const known_files *files)
{
	json_t *list = json_array();
	vec_each(file, files) {
		json_t *item = path_to_json(file->path, file->ino);
		if (file->changed)
			json_put(item, "changed", json_integer(file->changed));
		json_push(list, item);
	}
	return list;
}

static json_t *paths_to_json(const string_list *paths)
{
	json_t *list = json_array();
	vec_each(path, paths)
		json_push(list, path_to_json(*path, 0));
	return list;
}

static json_t *patterns_to_json(const pattern_list *patterns)
{
	json_t *list = json_array();
	vec_each(pattern, patterns)
		json_push(list, path_to_json(pattern->text, 0));
	return list;
}

json_t *sweep_plan_to_json(const struct sweep_plan *sweep_plan)
{
	const struct policy *policy = sweep_plan->rules.policy;
	json_t *saved = json_object();
	json_put(saved, "roots", files_to_json(&sweep_plan->roots));
	json_put(saved, "guarded", files_to_json(&sweep_plan->guarded));
	json_put(saved, "hidden", files_to_json(&sweep_plan->hidden));
	json_put(saved, "awaited", paths_to_json(&sweep_plan->awaited));
	json_put(saved, "tree_programs", paths_to_json(&sweep_plan->tree_programs));
	json_put(saved, "protect", patterns_to_json(&policy->workspace.protect));
	json_put(saved, "unprotect", patterns_to_json(&policy->workspace.unprotect));
	if (policy->workspace.path) {
		const char *workspace = sweep_plan->rules.roots.at[0].path;
		json_put_bytes(saved, "workspace", workspace, strlen(workspace));
	}
	return saved;
}

static int files_from_json(struct arena *arena, const json_t *saved, const char *key,
			   known_files *files, struct error *err)
{
	const json_t *list = json_object_get(saved, key);
	*files = (known_files){ 0 };
	json_each(item, list) {
		const char *path = json_get_path(arena, item, "path");
		if (path)
			vec_push(arena, files,
				 (struct known_file){ path, (ino_t)json_get_int(item, "ino"),
						      json_get_int(item, "changed") });
	}
	if (!json_is_array(list) || files->len != json_array_size(list))
		return fail(err, "the saved list '%s' is damaged", key);
	return 0;
}

static int patterns_from_json(struct arena *arena, const json_t *saved, const char *key,
			      pattern_list *patterns, struct error *err)
{
	known_files texts;
	if (files_from_json(arena, saved, key, &texts, err) < 0)
		return -1;
	vec_each(text, &texts) {
		struct pattern pattern;
		if (pattern_compile(arena, text->path, &pattern, err) < 0)
			return -1;
		vec_push(arena, patterns, pattern);
	}
	return 0;
}

int sweep_plan_from_json(struct arena *arena, const json_t *saved, struct sweep_plan *sweep_plan,
			 struct error *err)
{
	struct policy *policy = arena_alloc(arena, sizeof *policy);
	known_files awaited, programs = { 0 };
	*sweep_plan = (struct sweep_plan){ 0 };
	/* Not every saved watch has these two. */
	if ((json_object_get(saved, "hidden") &&
	     files_from_json(arena, saved, "hidden", &sweep_plan->hidden, err) < 0) ||
	    (json_object_get(saved, "tree_programs") &&
	     files_from_json(arena, saved, "tree_programs", &programs, err) < 0))
		return -1;
	if (files_from_json(arena, saved, "roots", &sweep_plan->roots, err) < 0 ||
	    files_from_json(arena, saved, "guarded", &sweep_plan->guarded, err) < 0 ||
	    files_from_json(arena, saved, "awaited", &awaited, err) < 0 ||
	    patterns_from_json(arena, saved, "protect", &policy->workspace.protect, err) < 0 ||
	    patterns_from_json(arena, saved, "unprotect", &policy->workspace.unprotect, err) < 0)
		return -1;
	policy->workspace.path = json_get_path(arena, saved, "workspace");
	vec_each(root, &sweep_plan->roots)
		vec_push(arena, &policy->mounts,
			 (struct mount){ .path = root->path, .write = true });
	vec_each(file, &programs)
		vec_push(arena, &sweep_plan->tree_programs, file->path);
	vec_each(file, &awaited)
		vec_push(arena, &sweep_plan->awaited, file->path);
	path_rules_init(arena, policy, &sweep_plan->rules);
	return 0;
}
