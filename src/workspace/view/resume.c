#include "workspace/view/resume.h"

#include <fcntl.h>

#include "base/path.h"
#include "base/text.h"
#include "workspace/apply/objects.h"
#include "workspace/git/folder.h"

static bool is_wanted(const struct stage *stage, const struct stage *source,
		      const struct staged_change *change, enum inheritance kind)
{
	const struct original *own = stage_find(stage, change->path);
	/* A mask's mount point stays what it is. */
	if (own && (own->flags & (LEFT_OUT | SETTLED)) == (LEFT_OUT | SETTLED))
		return false;
	if (kind == INHERIT_RESUME || kind == INHERIT_FORK)
		return true;
	if (git_part(source, change->path) || text_equal(path_name(change->path), ".git"))
		return change->mode && !change->held && is_in_object_store(source, change->path);
	if (kind == INHERIT_FOR_LISTING)
		return text_equal(path_name(change->path), ".gitignore") && !S_ISDIR(change->mode);
	return !change->replaces_hidden && (!change->held || kind == INHERIT_FOR_BRANCH_WITH_HELD);
}

/* A folder in which the host has new files stays, for their sake. */
static int remove_old(struct view_writer *writer, const struct staged_change *change)
{
	const char *name;
	struct stat st;
	int folder = reach_parent(&writer->reach, change->path, &name);
	if (folder < 0 || fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ? 0 : -1;
	bool was_folder = change->before && S_ISDIR(change->before->mode);
	if (S_ISDIR(st.st_mode) && (S_ISDIR(change->mode) || (!change->mode && !was_folder)))
		return 0;
	return unlinkat(folder, name, S_ISDIR(st.st_mode) ? AT_REMOVEDIR : 0) < 0 &&
			       (change->mode || errno != ENOTEMPTY)
		       ? -1
		       : 0;
}

static int write_new(struct view_writer *writer, const struct stage *source,
		     const struct staged_change *change)
{
	const char *name;
	struct stat st;
	if (S_ISDIR(change->mode))
		return writer_add_folder(writer, change->path, change->mode, NULL);
	auto_close int handle = entry_open(source->tree, change->path, &st);
	int folder = handle < 0 ? -1 : writer_enter(writer, change->path, &name);
	return folder < 0 ? -1 : entry_copy(handle, &st, folder, name, writer->owner);
}

static void inherit_original(struct stage *stage, const struct staged_change *change,
			     original_list *updates)
{
	const struct original *own = stage_find(stage, change->path);
	struct original original =
		change->before ? *change->before : (struct original){ change->path };
	if (own && (own->flags & LEFT_OUT ||
		    (S_ISDIR(own->mode) && (S_ISDIR(change->mode) || S_ISDIR(original.mode)))))
		return;
	original.flags &= ~(unsigned)(APPLIED | IN_LOWER | SETTLED);
	original.in_copy = (struct stamp){ 0 };
	vec_push(stage->arena, updates,
		 !own && !change->mode ? (struct original){ change->path } : original);
}

/* Its changes would be lost, or would bring along what the file held before. */
static bool is_now_hidden(const struct stage *stage, const struct staged_change *change)
{
	const struct original *own = stage_find(stage, change->path);
	return own && own->flags & LEFT_OUT && change->mode && !S_ISDIR(change->mode) &&
	       (own->flags & SETTLED || (change->before && !(change->before->flags & LEFT_OUT)));
}

int lay_changes(struct stage *stage, struct view_writer *writer, const struct stage *source,
		const struct comparison *changes, enum inheritance kind, struct error *err)
{
	original_list updates = { 0 };
	size_t count = changes->changes.len;
	int status = 0;
	vec_each(change, &changes->changes)
		if (kind <= INHERIT_FORK && is_now_hidden(stage, change))
			return fail(err,
				    "run %s has changed %s, which is now hidden; name it in "
				    "workspace.show, or save "
				    "that change with `cordon export %s PATH --held --to DIR` and "
				    "forget it with `--drop`",
				    source->run->id, change->path, source->run->id);
	/* First what is in the way goes, the deepest first, and then all that is new comes. */
	writer_begin_step(writer);
	for (size_t i = 0; status == 0 && i < 2 * count; i++) {
		const struct staged_change *change =
			&changes->changes.at[i < count ? count - 1 - i : i - count];
		if (!is_wanted(stage, source, change, kind))
			continue;
		if (i < count)
			inherit_original(stage, change, &updates);
		if ((i < count      ? remove_old(writer, change)
		     : change->mode ? write_new(writer, source, change)
				    : 0) < 0)
			status = fail_errno(err, "cannot bring %s of run %s into the view",
					    change->path, source->run->id);
	}
	writer_end_step(writer);
	writer_end(writer);
	originals_update(stage->lasting, &stage->baseline, &updates);
	if (status < 0 && (err->code == ENOTEMPTY || err->code == ENOTDIR || err->code == EEXIST ||
			   err->code == ELOOP))
		error_append(err,
			     "a file and a folder now have that place; `cordon export %s PATH --to "
			     "DIR` copies the run's, and `--drop` forgets it",
			     source->run->id);
	return status;
}
