/* What the follower must do where the view is an overlay, which shows the host's files by itself.
 */
#include "base/path.h"
#include "base/tree.h"
#include "workspace/view/follow.h"
#include "workspace/view/layer.h"

/* The overlay may have seen for itself that it is gone, but a file watcher inside has not. */
int announce_removal(int folder, const char *name, mode_t mode)
{
	int made = S_ISDIR(mode) ? mkdirat(folder, name, S_IRWXU)
				 : mknodat(folder, name, S_IFREG | 0600, 0);
	return made < 0 ? -1 : unlinkat(folder, name, S_ISDIR(mode) ? AT_REMOVEDIR : 0);
}

/*
 * A folder that the host renames while a process is in it cannot be looked up by its new name. So
 * the layer gets a folder of its own there, into which the files are then copied.
 */
int cover_stale_folder(struct follower *follower, const char *path)
{
	auto_arena struct arena arena = { 0 };
	const struct stage *stage = follower->stage;
	const char *name;
	struct stat st;
	auto_close int shown = open_parent_beneath(follower->writer.overlay->own, path, &name);
	if (shown < 0)
		return errno == ESTALE ? cover_stale_folder(follower, path_parent(&arena, path))
				       : -1;
	if (stage_find(stage, path) || fstatat(shown, name, &st, AT_SYMLINK_NOFOLLOW) == 0 ||
	    errno != ESTALE) {
		errno = ESTALE;
		return -1;
	}
	/* This gives the layer the folders above. */
	announce_removal(shown, INWARD_DRAFT, S_IFREG);
	writer_end_step(&follower->writer);
	auto_close int folder = open_parent_beneath(stage->tree, path, &name);
	int status = folder < 0 || mkdirat(folder, name, 0755) < 0 ||
				     layer_make_opaque(stage->tree, path) < 0
			     ? -1
			     : entry_give(folder, name, stage->owner);
	writer_begin_step(&follower->writer);
	return status;
}

/* The sandbox's own folder of that name would otherwise merge with the host's. */
static int hide_behind_own(const struct follower *follower, const char *path, struct error *err)
{
	const struct stage *stage = follower->stage;
	const struct original *known = stage_find(stage, path);
	if ((known && !(known->flags & LEFT_OUT)) || !S_ISDIR(entry_mode(stage->tree, path)))
		return 0;
	writer_end_step(&follower->writer);
	int status = layer_make_opaque(stage->tree, path);
	writer_begin_step(&follower->writer);
	overlay_forget_names(follower->writer.overlay);
	return status < 0 ? fail_errno(err, "cannot hide %s", path) : 0;
}

/* Removing a name through the overlay leaves a whiteout, so a name that does not show is made
 * first. */
int hide_in_overlay(struct follower *follower, const char *path, struct error *err)
{
	const char *name;
	struct stat st;
	enum showing showing = layer_look(follower->stage->tree, path);
	if (showing != SHOWS_HOST)
		return showing == SHOWS_OWN ? hide_behind_own(follower, path, err) : 0;
	int folder = reach_parent(&follower->writer.reach, path, &name);
	if (folder < 0)
		return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ||
				       (errno == ESTALE && cover_stale_folder(follower, path) == 0)
			       ? 0
			       : fail_errno(err, "cannot hide %s", path);
	if (fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) < 0 &&
	    announce_removal(folder, name, S_IFREG) == 0)
		return 0;
	return tree_remove(folder, name, err) < 0 ? fail_within(err, "cannot hide %s", path) : 0;
}
