/* Makes one private view: an overlay where that behaves like the folder, and otherwise a copy. */
#include <fcntl.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "workspace/git/config_edit.h"
#include "workspace/git/folder.h"
#include "workspace/private/private.h"
#include "workspace/view/layer.h"
#include "workspace/view/pool.h"

enum {
	MOST_PINNED_INDEXES = 32,
	/* A first copy of more takes long enough to need a word. */
	MANY_ENTRIES = 10000
};

struct opener {
	struct private_view *view;
	const struct plan *plan;
	const struct store *store;
	struct share *share;
	const struct workspace_options *options;
	const struct share *source;
	struct listing *listing;
	string_list notices;
};

static const char *stage_path(const struct opener *opener)
{
	const struct stage *stage = &opener->view->stage;
	return arena_printf(stage->lasting, "%s/runs/%s/%s", opener->store->path, stage->run->id,
			    stage->folder);
}

static int make_folder(const struct stage *stage, const char *name)
{
	return mkdirat(stage->dir, name, 0700) < 0 && errno != EEXIST
		       ? -1
		       : entry_give(stage->dir, name, stage->owner);
}

/* An overlay takes its top's mode from the tree as it is mounted. */
static int open_folders(const struct opener *opener, struct error *err)
{
	struct stage *stage = &opener->view->stage;
	struct stat st = opener->source->st;
	st.st_mode = S_ISDIR(st.st_mode) ? st.st_mode | S_IRWXU : S_IFDIR | S_IRWXU;
	if ((mkdirat(stage->run->dir, stage->folder, 0700) < 0 && errno != EEXIST) ||
	    (stage->dir = open_beneath(stage->run->dir, stage->folder, O_RDONLY | O_DIRECTORY)) <
		    0 ||
	    make_folder(stage, STAGE_TREE) < 0 ||
	    (stage->is_layer && make_folder(stage, OVERLAY_WORK) < 0) ||
	    (stage->tree = open_beneath(stage->dir, STAGE_TREE, O_RDONLY | O_DIRECTORY)) < 0 ||
	    entry_dress(stage->tree, &st, stage->owner) < 0 || fstat(stage->dir, &st) < 0)
		return fail_errno(err, "cannot make a folder for the view");
	stage->started = stamp_of(&st).changed;
	return 0;
}

static int fill(struct opener *opener, original_list *listing, struct error *err)
{
	struct private_view *view = opener->view;
	struct stage *stage = &view->stage;
	const struct stat *top = &opener->source->st;
	struct follower follower = { stage,
				     writer_open(stage, NULL, NULL),
				     { opener->plan, view->root, &stage->referrals },
				     view->covered,
				     opener->share,
				     opener->options->is_cancelled,
				     opener->options->user };
	opener->share->guards = (__typeof__(opener->share->guards)){ 0 };
	if (follow_start(&follower, listing, err) < 0 ||
	    plant_seeds(stage, &opener->options->seeds, err) < 0)
		return -1;
	opener->notices = follower.notices;
	futimens(stage->tree, (struct timespec[]){ top->st_atim, top->st_mtim });
	if (!view->is_kept)
		return 0;
	/* A kept copy comes with its baseline. */
	if ((!stage->saved.ino || follower.updates.len) &&
	    stage_save_baseline(stage, false, err) < 0)
		return -1;
	return stage_save_header(stage, err);
}

/* Both sides rewrite an index without changing it, and only its old content can tell. */
static void pin_indexes(struct private_view *view)
{
	struct stage *stage = &view->stage;
	vec_each(original, &stage->baseline)
		if (view->indexes.len < MOST_PINNED_INDEXES && original->flags & IN_LOWER &&
		    S_ISREG(original->mode) && is_git_index(stage, original->path))
			vec_push(stage->lasting, &view->indexes,
				 (struct pinned_index){
					 original->path,
					 open_beneath(stage->host, original->path, O_PATH) });
}

static const char *why_no_overlay(const struct opener *opener)
{
	auto_buf struct buf scope = { 0 };
	if (opener->listing->no_overlay)
		return opener->listing->no_overlay;
	if (opener->source->st.st_mode & S_ISGID ||
	    (opener->source->st.st_gid != opener->plan->identity.host_gid &&
	     !opener->source->id_mapped) ||
	    (opener->source->st.st_uid != opener->plan->identity.host_uid &&
	     !opener->source->id_mapped))
		return "it has another owner or group, or is setgid";
	if (is_remote(opener->view->stage.host))
		return "it is on a network or FUSE file system";
	/* cordon-init must read the paths of a rename. */
	read_file(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", 16, &scope);
	return buf_text(&scope)[0] > '1' ? "kernel.yama.ptrace_scope is above 1" : NULL;
}

/* The layer is filled while another process mounts it. Returns 1, or 0 with the reason, or -1. */
static int open_overlay(struct opener *opener, struct error *err)
{
	struct private_view *view = opener->view;
	struct stage *stage = &view->stage;
	original_list *listing = &opener->listing->entries;
	struct overlay_plan plan = { &opener->plan->identity, opener->source,
				     layer_masks(stage->arena, opener->store, listing,
						 stage->is_git_folder, err),
				     stage_path(opener) };
	stage->is_layer = true;
	if (open_folders(opener, err) < 0)
		return -1;
	if (!plan.masks || overlay_begin(&plan, &view->overlay, err) < 0)
		return 0;
	/* A copy would need the listing as it is now, and few entries differ from the rest. */
	original_list marked = { 0 };
	vec_each(entry, listing)
		if (entry->flags || is_git_config(stage, stage->host, entry->path) ||
		    is_git_index(stage, entry->path))
			vec_push(stage->arena, &marked, *entry);
	if (fill(opener, listing, err) < 0)
		return -1;
	if (overlay_await(&view->overlay, err) == 0) {
		pin_indexes(view);
		opener->share->overlay = &view->overlay.for_jail;
		opener->share->id_mapped = false;
		return fstat(view->overlay.for_jail, &opener->share->st) < 0
			       ? fail_errno(err, "cannot examine the overlay")
			       : 1;
	}
	*listing = stage->baseline;
	vec_each(entry, listing)
		entry->flags = 0;
	originals_update(stage->lasting, listing, &marked);
	return 0;
}

static int give_up_overlay(struct private_view *view, struct error *err)
{
	struct stage *stage = &view->stage;
	view->no_overlay = arena_strdup(stage->lasting, err->text);
	overlay_close(&view->overlay);
	close_fd(&stage->dir);
	close_fd(&stage->tree);
	stage->is_layer = false;
	stage->baseline = (original_list){ 0 };
	stage->saved = (struct stamp){ 0 };
	stage->hidden = (string_list){ 0 };
	return stage_drop(stage->run, stage->folder, err);
}

static int open_copy(struct opener *opener, struct error *err)
{
	struct private_view *view = opener->view;
	struct stage *stage = &view->stage;
	size_t count = opener->listing->entries.len;
	stage->is_whole_copy = true;
	if (!pool_take(stage) && count >= MANY_ENTRIES && view->no_overlay)
		say("copying the %zu files of %s, since an overlay will not do (%s); later runs "
		    "use the copy again",
		    count, stage->workspace, view->no_overlay);
	if (open_folders(opener, err) < 0 || fill(opener, &opener->listing->entries, err) < 0)
		return -1;
	opener->share->source = path_join(stage->lasting, stage_path(opener), STAGE_TREE);
	return fstat(stage->tree, &opener->share->st) < 0
		       ? fail_errno(err, "cannot hand the copy over")
		       : 0;
}

/* Returns 1 if it has written the file, which is then one of git's settings, or 0, or -1. */
static int copy_settings(const struct opener *opener, const struct stat *st, struct error *err)
{
	const struct stage *stage = &opener->view->stage;
	auto_buf struct buf whole = { 0 };
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	if (!list_has(&opener->plan->git_includes, stage->workspace) &&
	    !is_git_config(stage, slash, stage->workspace + 1))
		return 0;
	if (entry_content(stage->host, "", GIT_LARGEST_CONFIG, &whole) < 0)
		return fail_errno(err, "cannot take the credentials out of it");
	const char *text = git_config_without_credentials(stage->arena, buf_text(&whole), err);
	if (!text)
		return -1;
	return entry_write(slice_of_text(text), st, stage->tree, "file", stage->owner) < 0
		       ? fail_errno(err, "cannot copy it")
		       : 1;
}

static int copy_single_file(struct opener *opener, struct error *err)
{
	struct stage *stage = &opener->view->stage;
	struct stat st = opener->source->st;
	st.st_mode |= S_IWUSR;
	if (policy_works_on_copies(opener->plan->policy))
		return fail(err, "on this runtime, or with a writable root, only a folder can be "
				 "private; mount the folder "
				 "that holds it");
	int is_written = open_folders(opener, err) < 0 ? -1 : copy_settings(opener, &st, err);
	if (is_written < 0)
		return -1;
	if ((!is_written && entry_copy(stage->host, &st, stage->tree, "file", stage->owner) < 0) ||
	    fstatat(stage->tree, "file", &opener->share->st, 0) < 0)
		return fail_errno(err, "cannot copy it");
	opener->share->source =
		arena_printf(stage->lasting, "%s/" STAGE_TREE "/file", stage_path(opener));
	return 0;
}

static void read_plan(const struct opener *opener)
{
	struct private_view *view = opener->view;
	struct stage *stage = &view->stage;
	const struct plan *plan = opener->plan;
	const struct identity *identity = &plan->identity;
	stage->workspace = view->root->path;
	stage->version = STAGE_VERSION;
	stage->is_git_folder = view->root->is_repository;
	stage->is_synced = plan->policy->workspace.mode == WORKSPACE_SYNCED;
	/* A mount may be another user's, and its view must still be writable inside. */
	stage->owner =
		view->is_kept || opener->source->id_mapped
			? (struct owner){ opener->source->st.st_uid, opener->source->st.st_gid }
			: (struct owner){ identity->host_uid, identity->host_gid };
	stage_adopt_plan(stage, &plan->sweep);
	vec_each(path, &plan->git_includes)
		referrals_add(stage->lasting, &stage->referrals, stage->workspace,
			      (struct referral){ *path, .is_settings = true });
	vec_each(guard, &opener->source->guards)
		if (guard->kind == GUARD_PIN)
			vec_push(stage->lasting, &stage->pinned, guard->path);
	vec_sort(&stage->pinned, compare_folded);
	vec_each(root, &plan->sweep.rules.roots) {
		const char *below = path_within(view->root->at, root->at);
		if (below && *below)
			vec_push(stage->lasting, &view->covered, below);
		if (!root->write && !root->is_private && text_equal(root->at, root->path))
			vec_push(stage->lasting, &stage->program_folders, root->path);
	}
	vec_each(toolchain, &plan->toolchains.all) {
		vec_each(share, &toolchain->shares)
			if (text_equal(share->at, share->source))
				vec_push(stage->lasting, &stage->program_folders, share->source);
		vec_each(link, &toolchain->links)
			vec_push(stage->lasting, &stage->program_folders, link->path);
	}
}

static int open_any(struct opener *opener, bool wants_overlay, struct error *err)
{
	struct private_view *view = opener->view;
	struct stage *stage = &view->stage;
	struct stat st;
	read_plan(opener);
	stage->host = open(stage->workspace, O_PATH | O_CLOEXEC);
	if (stage->host < 0 && is_shortage(errno))
		return fail_errno(err, "cannot open it");
	if (stage->host < 0 || fstat(stage->host, &st) < 0 ||
	    !same_file(file_id_of(&st), file_id_of(&opener->source->st)))
		return fail(err, "it was replaced while the sandbox started");
	if (!S_ISDIR(st.st_mode))
		return copy_single_file(opener, err);
	view->no_overlay = wants_overlay ? why_no_overlay(opener) : NULL;
	int status = wants_overlay && !view->no_overlay ? open_overlay(opener, err) : 0;
	if (status != 0)
		return status < 0 ? -1 : 0;
	return stage->is_layer && give_up_overlay(view, err) < 0 ? -1 : open_copy(opener, err);
}

static int open_with(struct opener *opener, bool wants_overlay, struct error *err)
{
	auto_arena struct arena passing = { 0 };
	struct stage *stage = &opener->view->stage;
	size_t index = (size_t)(opener->view->root - opener->plan->sweep.rules.roots.at);
	struct error ignored;
	opener->source = &opener->plan->shares.at[index];
	opener->listing = &opener->plan->listings.at[index];
	opener->share->write = true;
	stage->arena = &passing;
	int status = open_any(opener, wants_overlay, err);
	stage->arena = stage->lasting;
	if (status == 0 && opener->options->is_cancelled(opener->options->user))
		status = fail(err, "it was interrupted");
	if (status == 0)
		return 0;
	overlay_close(&opener->view->overlay);
	stage_close(stage);
	stage_drop(stage->run, stage->folder, &ignored);
	return -1;
}

/* Code that is trusted least never has the real folder below it, where a new secret shows for a
 * moment. */
int view_open(struct private_view *view, const struct plan *plan, struct share *share,
	      const struct workspace_options *options, struct error *err)
{
	struct workspace *workspace = view->workspace;
	struct opener opener = { view, plan, workspace->context->store, share, options };
	int status = open_with(&opener,
			       view->follows && policy_is_jail_only(plan->policy) &&
				       plan->policy->trust < TRUST_GENERATED,
			       err);
	vec_each(notice, &opener.notices) {
		say("%s", *notice);
		vec_push(workspace->context->arena, &workspace->plan.notices, *notice);
	}
	return status;
}

static bool is_never_cancelled(const void *user)
{
	return false;
}

int stage_copy(struct arena *arena, const struct plan *plan, const struct store *store,
	       const struct run *run, const seed_list *seeds, struct stage *stage,
	       struct error *err)
{
	struct private_view view = { .root = plan->sweep.rules.roots.at,
				     .stage = { arena, arena, run, STAGE_FOLDER, -1, -1, -1 },
				     .overlay = NO_OVERLAY,
				     .is_kept = true };
	struct share share = plan->shares.at[0];
	struct opener opener = { &view, plan, store, &share,
				 &(struct workspace_options){
					 .seeds = *seeds, .is_cancelled = is_never_cancelled } };
	int status = open_with(&opener, false, err);
	*stage = view.stage;
	return status;
}
