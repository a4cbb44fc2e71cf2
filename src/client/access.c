#include "client/access.h"

#include "base/path.h"
#include "base/text.h"
#include "record/result.h"

int access_open(struct arena *arena, const struct store *store, const char *reference,
		struct run_access *access, struct error *err)
{
	struct run *run = &access->run;
	struct order order = order_of(arena, REQUEST_EXPORT_LOCK, NULL, 0);
	access->arena = arena;
	if (run_find(store, reference, run, err) < 0)
		return -1;
	json_auto_t *start = audit_first_event(run);
	const char *workspace = json_get_text(json_object_get(start, "workspace"), "path");
	access->workspace = *workspace ? path_real_so_far(arena, workspace) : "";
	access->is_live = live_owner(store, run->id, &(pid_t){ 0 });
	if (!access->is_live || call_briefly(&access->supervisor, run, &order, err) == 0)
		return 0;
	return err->code == ECONNREFUSED
		       ? fail(err, "run %s has not ended; `cordon stop %s` ends it", run->id,
			      run->id)
		       : -1;
}

int access_record(struct run_access *access, const char *event, json_t *fields, struct error *err)
{
	auto_buf struct buf line = { 0 };
	if (!access->is_live)
		return result_amend(&access->run, event, fields, err);
	json_add_line(&line, fields);
	json_decref(fields);
	struct order order =
		order_of(access->arena, REQUEST_RECORD_EXPORT, (const char *[]){ line.data }, 1);
	return call_briefly(&access->supervisor, &access->run, &order, err);
}

void access_close(struct run_access *access)
{
	call_close(&access->supervisor);
	run_close(&access->run);
}

const char *named_path(struct arena *arena, const char *root, const char *word)
{
	const char *current = path_current(arena);
	return path_clean(arena, current && path_within(root, current) ? current : root, word);
}

const char *named_below(struct arena *arena, const char *workspace, const char *root,
			const char *word)
{
	bool is_repository =
		*workspace && !path_within(root, workspace) && !text_equal(root, workspace);
	const char *path = named_path(arena, is_repository ? workspace : root, word);
	const char *below = path_within(root, path),
		   *in_tree = is_repository ? path_within(workspace, path) : NULL;
	return below ? below : in_tree && (!*in_tree || text_equal(in_tree, ".git")) ? "" : path;
}
