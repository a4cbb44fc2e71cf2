#include "workspace/view/extract.h"

#include <fcntl.h>

#include "base/path.h"
#include "base/tree.h"
#include "wire/sync.h"

struct extractor {
	const struct stage *stage;
	struct reach reach;
	bool is_snapshot;
};

static int add_folder(struct extractor *extractor, const char *path, mode_t mode);

static int enter_parent(struct extractor *extractor, const char *path, const char **name)
{
	auto_arena struct arena arena = { 0 };
	int folder = reach_parent(&extractor->reach, path, name);
	if (folder >= 0 || errno != ENOENT)
		return folder;
	const char *parent = path_parent(&arena, path);
	return add_folder(extractor, parent, entry_mode(extractor->stage->tree, parent)) < 0
		       ? -1
		       : reach_parent(&extractor->reach, path, name);
}

static int add_folder(struct extractor *extractor, const char *path, mode_t mode)
{
	const char *name;
	struct stat st;
	int folder = enter_parent(extractor, path, &name);
	if (folder < 0 || mkdirat(folder, name, S_IRWXU) < 0 ||
	    entry_give(folder, name, extractor->stage->owner) < 0)
		return -1;
	auto_close int handle = entry_open(extractor->stage->tree, path, &st);
	return reach_owe(&extractor->reach, path, S_ISDIR(mode) ? mode : S_IRWXU,
			 handle < 0 ? NULL : &st.st_mtim);
}

static bool is_as_compared(const struct staged_change *change, const struct stat *st)
{
	return carried_mode(st) == change->mode && stamp_matches(change->after.in_copy, st) &&
	       st->st_size == change->after.size;
}

static int add_file(struct extractor *extractor, struct staged_change *change)
{
	const char *name;
	struct stat st;
	auto_close int handle = entry_open(extractor->stage->tree, change->path, &st);
	change->is_busy = extractor->is_snapshot && (handle < 0 || !is_as_compared(change, &st));
	int folder =
		change->is_busy || handle < 0 ? -1 : enter_parent(extractor, change->path, &name);
	if (folder < 0)
		return change->is_busy ? 0 : -1;
	if (!extractor->is_snapshot)
		return linkat(AT_FDCWD, fd_path(handle).text, folder, name, AT_SYMLINK_FOLLOW);
	if (entry_copy(handle, &st, folder, name, extractor->stage->owner) < 0)
		return -1;
	change->is_busy = fstat(handle, &st) < 0 || !is_as_compared(change, &st);
	return 0;
}

int extract_changes(const struct stage *stage, struct comparison *comparison, const char *name,
		    bool is_snapshot, struct error *err)
{
	if (tree_remove(stage->dir, name, err) < 0)
		return -1;
	auto_close int top = make_dirs_beneath(stage->dir, name, 0700);
	struct extractor extractor = { stage, NEW_REACH(top, S_IRWXU), is_snapshot };
	int status = top < 0 ? fail_errno(err, "cannot write in the run's folder") : 0;
	vec_each(change, &comparison->changes) {
		if (status < 0 || !change->mode || (is_snapshot ? !change->chosen : change->done))
			continue;
		stage_pause(stage);
		if ((S_ISDIR(change->mode) ? add_folder(&extractor, change->path, change->mode)
					   : add_file(&extractor, change)) < 0)
			status = fail_errno(err, "cannot copy %s within the run's folder",
					    change->path);
	}
	reach_end(&extractor.reach);
	if (status == 0)
		return take_fd(&top);
	struct error ignored;
	tree_remove(stage->dir, name, &ignored);
	return -1;
}
