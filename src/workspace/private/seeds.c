/* What a caller has put into a new staged copy: a task's files, or a judge's inputs. */
#include "base/path.h"
#include "base/tree.h"
#include "workspace/private/private.h"
#include "workspace/scan/held.h"

static int plant_file(struct arena *arena, const struct seed *seed, int tree, struct owner owner,
		      struct error *err)
{
	struct stat st;
	const char *parent = path_parent(arena, seed->path), *name = path_name(seed->path);
	auto_close int folder = open_destination(arena, tree, parent);
	if (folder < 0)
		return fail_errno(err,
				  "cannot put %s into the staged copy, where %s must be a folder",
				  seed->path, parent);
	unlinkat(folder, name, 0);
	auto_close int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (file < 0 || fstat(seed->file, &st) < 0 ||
	    copy_content(seed->file, file, st.st_size) < 0 ||
	    fchmod(file, 0644 | (st.st_mode & 0111)) < 0 || entry_give(file, "", owner) < 0)
		return fail_errno(err, "cannot put %s into the staged copy", seed->path);
	return 0;
}

/* Removes a file or link that is in the way. The folder is left open to its owner. */
static int force_folder(struct arena *arena, int tree, const char *path, struct owner owner)
{
	struct stat st;
	if (!*path)
		return open_beneath(tree, "", O_PATH | O_DIRECTORY);
	auto_close int parent = force_folder(arena, tree, path_parent(arena, path), owner);
	const char *name = path_name(path);
	if (parent < 0)
		return -1;
	bool exists = fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) == 0;
	if (exists && S_ISDIR(st.st_mode)) {
		if ((st.st_mode & S_IRWXU) != S_IRWXU &&
		    fchmodat(parent, name, (st.st_mode & 0777) | S_IRWXU, 0) < 0)
			return -1;
	} else if ((exists && unlinkat(parent, name, 0) < 0) || mkdirat(parent, name, 0755) < 0 ||
		   entry_give(parent, name, owner) < 0) {
		return -1;
	}
	return open_beneath(parent, name, O_PATH | O_DIRECTORY);
}

static int plant_entry(const struct seed *seed, int tree, struct owner owner, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct stat st;
	auto_close int source = entry_open(seed->file, seed->path, &st);
	if (source < 0 && errno != ENOENT)
		return fail_errno(err, "cannot read %s", seed->path);
	if (source < 0 && !entry_mode(tree, seed->path))
		return 0;
	bool is_folder = source >= 0 && S_ISDIR(st.st_mode);
	auto_close int folder = force_folder(
		&arena, tree, is_folder ? seed->path : path_parent(&arena, seed->path), owner);
	if (folder >= 0 && !is_folder && tree_remove(folder, path_name(seed->path), err) < 0)
		return -1;
	if (folder < 0 || (source >= 0 && !is_folder && carried_mode(&st) &&
			   entry_copy(source, &st, folder, path_name(seed->path), owner) < 0))
		return fail_errno(err, "cannot put %s into the staged copy", seed->path);
	return 0;
}

int plant_seeds(const struct stage *stage, const seed_list *seeds, struct error *err)
{
	vec_each(seed, seeds)
		if ((seed->is_entry
			     ? plant_entry(seed, stage->tree, stage->owner, err)
			     : plant_file(stage->arena, seed, stage->tree, stage->owner, err)) < 0)
			return -1;
	return 0;
}
