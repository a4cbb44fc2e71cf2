/* Makes one path of a view what it is on the host. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/sendfile.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "workspace/git/config_edit.h"
#include "workspace/git/folder.h"
#include "workspace/view/compare.h"
#include "workspace/view/follow.h"
#include "workspace/view/growth.h"
#include "workspace/view/layer.h"

/* A larger file is known by its stamp, so that sharing its blocks does not mean reading them. */
#define LARGEST_DIGESTED ((off_t)(4 * MIB))
#define LARGEST_SUSPECT (64 * MIB)
/* An overlay that shows a larger file needs no copy, whose only use is to wake file watchers. */
#define LARGEST_WAKING ((off_t)(16 * MIB))

static bool is_starting(const struct follower *follower)
{
	return follower->share != NULL;
}

/* What a link makes a secret needs a copy in an overlay, which would show later edits by itself. */
bool is_due(const struct follower *follower, const struct original *old)
{
	const struct referral *referral = referrals_find(&follower->stage->referrals, old->path);
	if (is_starting(follower))
		return referral || old->flags & ALTERED;
	if (referral && referral->is_settings && referral->is_due)
		return true;
	if (!(old->flags & IN_LOWER))
		return false;
	const struct referral *above = referrals_find_above(&follower->stage->referrals, old->path);
	return (referral && referral->as_file) || (above && above->as_folder);
}

static bool differs(const struct follower *follower, const struct original *host,
		    const struct original *old)
{
	if (!host || !old)
		return host || !(old->flags & LEFT_OUT) || old->flags & SUSPECT;
	if (is_starting(follower) &&
	    (host->flags & LEFT_OUT || (S_ISDIR(host->mode) && host->modified != old->modified)))
		return true;
	if (old->flags & LEFT_OUT)
		return old->flags & SUSPECT;
	if (S_ISREG(host->mode) && is_due(follower, old))
		return true;
	return !original_is_on_host(old, host) ||
	       (follower->stage->is_layer && old->on_host.ino != host->on_host.ino);
}

void find_steps(const struct follower *follower, const original_list *host,
		const original_list *known, step_vec *steps)
{
	const struct stage *stage = follower->stage;
	for (size_t h = 0, k = 0; h < host->len || k < known->len;) {
		int order = h == host->len    ? 1
			    : k == known->len ? -1
					      : path_compare(host->at[h].path, known->at[k].path);
		struct step step = { order <= 0 ? host->at[h].path : known->at[k].path,
				     order <= 0 ? &host->at[h] : NULL,
				     order >= 0 ? &known->at[k] : NULL };
		h += order <= 0;
		k += order >= 0;
		if (!differs(follower, step.host, step.old) &&
		    !(is_starting(follower) && follower->covered.len))
			continue;
		bool is_covered = vec_any(folder, &follower->covered,
					  path_within(*folder, step.path) &&
						  *path_within(*folder, step.path));
		if (is_covered ||
		    (step.host && !S_ISDIR(step.host->mode) && is_git_transient(stage, step.path)))
			step.host = NULL;
		if ((step.host || step.old) && differs(follower, step.host, step.old) &&
		    (is_starting(follower) || !is_covered))
			vec_push(stage->arena, steps, step);
	}
}

bool view_has_changed(const struct stage *stage, const char *path, const struct original *old)
{
	struct stat st;
	bool is_expected = old && !(old->flags & LEFT_OUT);
	enum showing showing = stage->is_layer ? layer_look(stage->tree, path) : SHOWS_OWN;
	if (showing == SHOWS_HOST && (!is_expected || old->flags & IN_LOWER))
		return false;
	auto_close int handle = showing == SHOWS_OWN ? entry_open(stage->tree, path, &st) : -1;
	if (handle < 0)
		return is_expected;
	return is_expected ? !original_is_in_view(stage, old, stage->tree, path, &st)
			   : !S_ISDIR(st.st_mode);
}

static void note(struct follower *follower, const struct step *step, struct original version)
{
	bool was_there = step->old && !(step->old->flags & LEFT_OUT);
	vec_push(follower->stage->arena, &follower->updates, version);
	if (!is_starting(follower))
		vec_push(follower->stage->arena, &follower->changes,
			 (struct followed_change){ step->path, !version.mode ? CHANGE_DELETED
							       : was_there   ? CHANGE_MODIFIED
									     : CHANGE_ADDED });
}

int step_remove(struct follower *follower, const struct step *step)
{
	struct view_writer *writer = &follower->writer;
	const char *name;
	struct error err;
	bool is_folder = S_ISDIR(step->old->mode);
	int folder = step->old->flags & LEFT_OUT ? -1
		     : is_starting(follower)     ? writer_enter(writer, step->path, &name)
						 : reach_parent(&writer->reach, step->path, &name);
	if (folder >= 0 && is_starting(follower) && tree_remove(folder, name, &err) < 0) {
		errno = err.code;
		return -1;
	}
	if (folder >= 0 && !is_starting(follower) &&
	    unlinkat(folder, name, is_folder ? AT_REMOVEDIR : 0) < 0) {
		/* A folder stays for what the sandbox has in it, and then counts as its own. */
		if (errno != ENOTEMPTY && errno != ENOENT)
			return -1;
		if (errno == ENOENT && writer->overlay && !step->host &&
		    announce_removal(folder, name, step->old->mode) < 0 && errno == EEXIST)
			return -1;
	}
	if (!step->host && step->old->flags & LEFT_OUT)
		vec_push(follower->stage->arena, &follower->updates,
			 (struct original){ step->path });
	else if (!step->host)
		note(follower, step, (struct original){ step->path });
	return 0;
}

static int hide_at_start(struct follower *follower, const char *path, struct error *err)
{
	const char *name;
	int folder = layer_masks_cover(path) ? -1 : writer_enter(&follower->writer, path, &name);
	return !layer_masks_cover(path) && (folder < 0 || layer_add_whiteout(folder, name) < 0)
		       ? fail_errno(err, "cannot hide %s", path)
		       : 0;
}

int step_leave_out(struct follower *follower, const struct original *host, bool is_for_good,
		   struct error *err)
{
	struct stage *stage = follower->stage;
	struct original version = *host;
	version.flags = is_for_good ? LEFT_OUT : LEFT_OUT | SUSPECT;
	vec_push(stage->arena, &follower->updates, version);
	if (!stage->is_layer)
		return 0;
	return is_starting(follower) ? hide_at_start(follower, host->path, err)
				     : hide_in_overlay(follower, host->path, err);
}

/* A file on its way in. */
struct incoming {
	int handle;
	struct stat st;
	struct original version;
	struct buf content;
	bool has_content; /* which is written in place of a copy, so that it is what was judged */
};

static void incoming_close(struct incoming *incoming)
{
	close_fd(&incoming->handle);
	buf_free(&incoming->content);
}

static bool read_content(struct incoming *incoming, size_t limit)
{
	auto_close int fd = open(fd_path(incoming->handle).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	incoming->has_content = fd >= 0 && read_all(fd, limit, &incoming->content) == 0;
	return incoming->has_content;
}

static bool is_other_name_of_secret(const struct stage *stage, const struct stat *st)
{
	return st->st_nlink > 1 &&
	       vec_any(path, &stage->hidden,
		       stage_find(stage, *path) && stage_find(stage, *path)->flags & LEFT_OUT &&
			       stage_find(stage, *path)->on_host.ino == st->st_ino);
}

static enum brought judge(struct follower *follower, const struct step *step,
			  struct incoming *incoming, struct error *err)
{
	struct stat after;
	bool is_folder = S_ISDIR(incoming->st.st_mode);
	/* The scan has judged each name, and a folder that is in the view stays there. */
	enum passage passage =
		is_starting(follower) ? step->host->flags & SUSPECT ? CROSSES_BY_CONTENT : CROSSES
		: is_folder && step->old && S_ISDIR(step->old->mode) &&
				!(step->old->flags & LEFT_OUT)
			? CROSSES
			: crossing_by_name(&follower->crossing, step->path, is_folder);
	if (!incoming->version.mode || passage == STAYS_OUT)
		return BROUGHT_SECRET;
	if (is_closed_to_workload(follower->stage, incoming->handle, &incoming->st))
		return BROUGHT_UNREADABLE;
	if (!S_ISREG(incoming->st.st_mode))
		return BROUGHT_IN;
	if (passage == CROSSES)
		return !is_starting(follower) &&
				       is_other_name_of_secret(follower->stage, &incoming->st)
			       ? BROUGHT_SECRET
			       : BROUGHT_IN;
	if (!read_content(incoming, LARGEST_SUSPECT))
		return BROUGHT_SECRET;
	/* The scan has passed this version, or the overlay has shown it all along. */
	const struct original *shown = is_starting(follower)                      ? step->host
				       : step->old && step->old->flags & IN_LOWER ? step->old
										  : NULL;
	if (shown && fstat(incoming->handle, &after) == 0 &&
	    stamp_matches(shown->on_host, &after) && !stamp_is_racy(shown->on_host))
		return BROUGHT_IN;
	int crosses = crossing_by_content(&follower->crossing, step->path,
					  slice_of(&incoming->content), err);
	return crosses < 0 ? BROUGHT_FAILED : crosses ? BROUGHT_IN : BROUGHT_SECRET;
}

/* The view's file gets the host's changes, and keeps its own. Returns 0 if they conflict. */
static int merge_settings(const struct follower *follower, const struct step *step,
			  const char **text, struct error *err)
{
	const struct stage *stage = follower->stage;
	auto_buf struct buf own = { 0 };
	if (is_starting(follower) || !view_has_changed(stage, step->path, step->old))
		return 1;
	if (!step->old || !step->old->settings ||
	    entry_content(stage->tree, step->path, GIT_LARGEST_CONFIG, &own) < 0)
		return 0;
	struct config_merge merge = { step->old->settings, *text, buf_text(&own), buf_text(&own) };
	int status = git_config_merge(stage->arena, &merge, err);
	*text = merge.merged;
	return status > 0 ? !merge.conflicting_key : status;
}

static enum brought prepare_settings(struct follower *follower, const struct step *step,
				     struct incoming *incoming, struct error *err)
{
	struct arena *arena = follower->stage->arena;
	struct original *version = &incoming->version;
	if (!incoming->has_content && !read_content(incoming, GIT_LARGEST_CONFIG))
		return BROUGHT_UNREADABLE;
	const char *whole = arena_strdup(arena, buf_text(&incoming->content));
	const char *text = git_config_without_credentials(arena, whole, err);
	if (!text)
		return BROUGHT_FAILED;
	/* git has what it tracks anyway, and a commit inside must not change that. */
	int is_tracked = text_equal(text, whole) || git_part(follower->stage, step->path)
				 ? 0
				 : crossing_is_tracked(&follower->crossing, step->path,
						       slice_of(&incoming->content), err);
	if (is_tracked < 0)
		return BROUGHT_FAILED;
	text = is_tracked ? whole : text;
	if (content_digest(slice_of_text(text), version->digest) < 0)
		return fail_errno(err, "cannot read %s", step->path);
	version->settings = text;
	version->size = (off_t)strlen(text);
	version->flags |= HAS_DIGEST;
	if (strlen(text) != incoming->content.len ||
	    !text_equal(text, buf_text(&incoming->content))) {
		version->flags |= ALTERED;
		version->on_host = stamp_of(&incoming->st);
	}
	int status = merge_settings(follower, step, &text, err);
	buf_truncate(&incoming->content, 0);
	buf_add_text(&incoming->content, status > 0 ? text : "");
	return status < 0 ? BROUGHT_FAILED : status ? BROUGHT_IN : BROUGHT_NOTHING;
}

/* Without a digest, a write in the same clock tick, or a link made elsewhere, would mislead. */
static bool needs_digest(const struct follower *follower, const struct stat *st)
{
	return !is_starting(follower) || follower->stage->is_layer ||
	       st->st_size <= LARGEST_DIGESTED || st->st_nlink > 1 ||
	       age_ms(stamp_of(st).changed) < COARSEST_CLOCK_MS;
}

static int write_file(struct follower *follower, const struct step *step, struct incoming *incoming,
		      int folder, const char *name, struct error *err)
{
	struct owner owner = follower->writer.owner;
	struct original *version = &incoming->version;
	struct stat made;
	if ((incoming->has_content
		     ? entry_write(slice_of(&incoming->content), &incoming->st, folder, name, owner)
		     : entry_copy(incoming->handle, &incoming->st, folder, name, owner)) < 0 ||
	    fstatat(folder, name, &made, AT_SYMLINK_NOFOLLOW) < 0)
		return fail_errno(err, "cannot copy %s", step->path);
	if ((needs_digest(follower, &incoming->st) || is_git_index(follower->stage, step->path)) &&
	    original_describe(follower->stage, version, folder, name, err) < 0)
		return -1;
	version->cost = growth_cost(&made);
	follower->added_bytes +=
		(int64_t)version->cost - (step->old && !(step->old->flags & (IN_LOWER | LEFT_OUT))
						  ? (int64_t)step->old->cost
						  : 0);
	if (is_starting(follower) && !follower->stage->is_layer) {
		version->in_copy = stamp_of(&made);
		follower->newest_change = MAX(follower->newest_change, version->in_copy.changed);
	}
	return 0;
}

static bool shows_through(const struct follower *follower, const struct step *step,
			  const struct incoming *incoming, int folder, const char *name)
{
	const struct stage *stage = follower->stage;
	struct stat st;
	return follower->writer.overlay && !incoming->has_content &&
	       (incoming->st.st_size > LARGEST_WAKING ||
		(git_part(stage, step->path) && strstr(step->path, "objects/"))) &&
	       fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	       stamp_matches(stamp_of(&incoming->st), &st) &&
	       layer_look(stage->tree, step->path) == SHOWS_HOST;
}

/*
 * What the host has edited in place stays the same file inside too, for whoever has it open or
 * watches it. git replaces its files, often under a reused inode number. Returns 1, 0 or -1.
 */
static int edit_in_place(const struct stage *stage, const struct step *step,
			 const struct incoming *incoming, int folder, const char *name)
{
	const struct stat *host = &incoming->st;
	struct stat st, own;
	if (!stage->is_in_use || !step->old || step->old->flags & LEFT_OUT ||
	    !S_ISREG(host->st_mode) || !S_ISREG(step->old->mode) ||
	    step->old->on_host.ino != host->st_ino || git_part(stage, step->path))
		return 0;
	auto_close int draft = open_regular(folder, INWARD_DRAFT, O_NOFOLLOW),
		       file = openat(folder, name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (fstat(draft, &st) < 0 || fstat(file, &own) < 0 || !S_ISREG(own.st_mode) ||
	    own.st_nlink > 1)
		return 0;
	for (off_t at = 0; at < st.st_size;)
		if (sendfile(file, draft, &at, (size_t)(st.st_size - at)) <= 0)
			return -1;
	return ftruncate(file, st.st_size) < 0 || fchmod(file, host->st_mode & 0777) < 0 ||
			       futimens(file, (struct timespec[]){ host->st_atim, host->st_mtim }) <
				       0
		       ? -1
		       : 1;
}

static enum brought bring_file(struct follower *follower, const struct step *step,
			       struct incoming *incoming, struct error *err)
{
	const char *name;
	int folder = writer_enter(&follower->writer, step->path, &name);
	if (folder < 0)
		return errno == ENOTDIR || errno == ELOOP || errno == EEXIST
			       ? BROUGHT_NOTHING
			       : fail_errno(err, "cannot copy %s", step->path);
	if (is_starting(follower)) {
		if (step->old)
			unlinkat(folder, name, 0);
		return write_file(follower, step, incoming, folder, name, err);
	}
	if (!step->waiting && shows_through(follower, step, incoming, folder, name)) {
		incoming->version = original_of(step->path, &incoming->st);
		incoming->version.flags = IN_LOWER | BY_MTIME;
		return BROUGHT_IN;
	}
	unlinkat(folder, INWARD_DRAFT, 0);
	enum brought brought = write_file(follower, step, incoming, folder, INWARD_DRAFT, err);
	bool is_replaced = step->old && S_ISDIR(step->old->mode);
	/* The copy took time, in which the sandbox may have written there. */
	if (brought == BROUGHT_IN && !incoming->version.settings &&
	    view_has_changed(follower->stage, step->path, is_replaced ? NULL : step->old))
		brought = BROUGHT_NOTHING;
	/* In either way the view keeps its own file, and the draft only gave the version. */
	int edited =
		brought != BROUGHT_IN ? 0
		: !incoming->version.settings && host_rename_finish(follower, step, folder, name)
			? 1
			: edit_in_place(follower->stage, step, incoming, folder, name);
	if (edited < 0)
		brought = fail_errno(err, "cannot copy %s", step->path);
	if (brought == BROUGHT_IN && !edited && renameat(folder, INWARD_DRAFT, folder, name) < 0)
		brought = errno == EISDIR || errno == ENOTEMPTY || errno == ENOENT
				  ? BROUGHT_NOTHING
				  : fail_errno(err, "cannot copy %s", step->path);
	if (brought != BROUGHT_IN || edited)
		unlinkat(folder, INWARD_DRAFT, 0);
	return brought;
}

/*
 * A folder that the layer has without the host's must never show that one's files by itself: a
 * secret there could not be given a whiteout, and would appear later.
 */
static enum brought bring_folder(struct follower *follower, const struct step *step,
				 struct incoming *incoming, struct error *err)
{
	const struct stage *stage = follower->stage;
	bool is_new = !step->old || !S_ISDIR(step->old->mode) || step->old->flags & LEFT_OUT;
	const char *name;
	int folder = follower->writer.overlay && is_new
			     ? writer_enter(&follower->writer, step->path, &name)
			     : -1;
	if (folder >= 0 && mkdirat(folder, name, S_IRWXU) < 0 && errno == ESTALE)
		cover_stale_folder(follower, step->path);
	if (folder >= 0 && layer_make_opaque(stage->tree, step->path) < 0)
		return fail_errno(err, "cannot copy %s", step->path);
	if (writer_add_folder(&follower->writer, step->path, incoming->version.mode,
			      is_starting(follower) ? &incoming->st.st_mtim : NULL) < 0)
		return errno == ENOTDIR || errno == ELOOP || errno == EEXIST
			       ? BROUGHT_NOTHING
			       : fail_errno(err, "cannot copy %s", step->path);
	follower->added_bytes += is_new ? (int64_t)incoming->version.cost : 0;
	/* Its layer may get it only at the end, with its mode. */
	incoming->version.flags |=
		follower->writer.overlay && layer_look(stage->tree, step->path) == SHOWS_HOST
			? IN_LOWER
			: 0;
	return BROUGHT_IN;
}

enum brought step_bring(struct follower *follower, const struct step *step, struct error *err)
{
	const struct stage *stage = follower->stage;
	AUTO(incoming_close)
	struct incoming incoming = { writer_open_on_host(&follower->writer, step->path,
							 O_PATH | O_NOFOLLOW) };
	if (incoming.handle < 0 || fstat(incoming.handle, &incoming.st) < 0)
		return errno == EACCES ? BROUGHT_UNREADABLE
		       : errno == ENOENT || errno == ENOTDIR || errno == ELOOP
			       ? BROUGHT_NOTHING
			       : fail_errno(err, "cannot examine %s", step->path);
	incoming.version = original_of(step->path, &incoming.st);
	if ((incoming.version.mode ^ step->host->mode) & S_IFMT)
		return BROUGHT_NOTHING;
	if (!S_ISDIR(incoming.st.st_mode) && stamp_is_racy(incoming.version.on_host))
		incoming.version.on_host.changed = 0;
	enum brought brought = judge(follower, step, &incoming, err);
	if (brought == BROUGHT_IN && S_ISREG(incoming.st.st_mode) &&
	    is_git_config(stage, stage->host, step->path))
		brought = prepare_settings(follower, step, &incoming, err);
	if (brought == BROUGHT_IN)
		brought = (S_ISDIR(incoming.st.st_mode) ? bring_folder : bring_file)(
			follower, step, &incoming, err);
	if (brought == BROUGHT_IN)
		note(follower, step, incoming.version);
	struct referral *referral = referrals_find(&stage->referrals, step->path);
	if (referral && brought != BROUGHT_NOTHING && brought != BROUGHT_FAILED)
		referral->is_due = false;
	return brought;
}
