/*
 * Root inside could give a file any owner, mode or attribute, so it gets no folder of the host. Its
 * jail has the image and folders of its own, and the sync carries copies across, as for a microVM.
 */
#include <sys/socket.h>

#include "base/path.h"
#include "base/text.h"
#include "runtime/guest.h"
#include <signal.h>

static int make_folder(struct arena *arena, const struct launch *launch,
		       const struct identity *owner, const char *name, struct share *share,
		       struct error *err)
{
	const char *below = path_join(arena, OWN_ROOT_FOLDER, name);
	auto_close int folder = make_dirs_beneath(launch->run->dir, below, 0700);
	share->source = run_path(arena, launch, below);
	if (folder < 0 || chmod(share->source, 0755) < 0 ||
	    chown(share->source, owner->host_uid, owner->host_gid) < 0 ||
	    fstat(folder, &share->st) < 0)
		return fail_errno(err, "cannot make a folder for the writable root");
	return 0;
}

static int add_shares(struct arena *arena, const struct launch *launch, struct own_root *root,
		      struct error *err)
{
	vec_each(at, &root->setup.folders) {
		struct share share = { .at = *at, .write = true, .is_ours = true };
		if (make_folder(arena, launch, &root->jail.identity,
				arena_printf(arena, "%td", at - root->setup.folders.at), &share,
				err) < 0)
			return -1;
		vec_push(arena, &root->view.shares, share);
	}
	vec_each(at, &root->setup.mounts) {
		struct share share = { run_path(arena, launch,
						arena_printf(arena, COPIES_FOLDER "/%td",
							     at - root->setup.mounts.at)),
				       *at };
		if (stat(share.source, &share.st) < 0)
			return fail_errno(err, "cannot find the copy of %s", *at);
		vec_push(arena, &root->view.shares, share);
	}
	share_list lents = launch->setup ? launch->setup->root_shares : (share_list){ 0 };
	vec_each(lent, &lents) {
		struct share share = *lent;
		if (!share.source &&
		    (make_folder(arena, launch, &root->jail.identity,
				 arena_printf(arena, "blank-%zu", root->view.shares.len), &share,
				 err) < 0))
			return -1;
		vec_push(arena, &root->view.shares, share);
	}
	vec_sort(&root->view.shares, compare_shares);
	return 0;
}

/* The store's files must be root's inside, and so belong to the jail's user. */
static int add_image(struct arena *arena, const struct launch *launch, struct own_root *root,
		     struct error *err)
{
	const struct image *image = launch->image;
	struct view_image *shown = &root->view.image;
	struct share work = { 0 }, trees = { image->trees_folder };
	if (make_folder(arena, launch, &root->jail.identity, "changes", &work, err) < 0)
		return -1;
	*shown = (struct view_image){ image->trees_folder, image->tree_paths, .is_writable = true,
				      .work = work.source };
	if (launch->setup && launch->setup->root) {
		shown->folder = path_join(arena, launch->store->path, IMAGES_FOLDER);
		shown->mount = launch->setup->root;
		vec_push(arena, &shown->paths, "");
		return 0;
	}
	shown->owners = path_join(arena, image->parts.at[0].name, PART_OWNERS);
	if (geteuid() != 0)
		return 0;
	if (stat(trees.source, &trees.st) < 0 ||
	    identity_map_share(&root->jail.identity, &trees, err) < 0)
		return fail_errno(err, "as root, a writable root needs an id-mapped mount of %s",
				  trees.source);
	root->mapped = trees.tree;
	shown->mount = &root->mapped;
	return 0;
}

int own_root_plan(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		  bool has_all_ids, struct own_root *root, struct error *err)
{
	*root = (struct own_root){ plan_guest(arena, launch), *launch->view,
				   .jail.identity = launch->identity, .mapped = -1 };
	/* This disk is the host's, which others write to as well, so the supervisor measures it. */
	root->setup.fixed.disk = 0;
	root->view.shares = (share_list){ 0 };
	root->view.files = (generated_list){ 0 };
	vec_extend(arena, &root->view.files, &launch->view->files);
	root->view.is_bare = root->view.is_mirror = false;
	root->view.memory = launch->policy->limits.memory.value;
	boundary->has_own_root = true;
	if (launch->setup && launch->setup->root)
		root->jail.identity = launch->setup->identity;
	else if (has_all_ids && identity_add_subordinates(&root->jail.identity, err) < 0)
		return fail_within(err, "a writable root on the container tier has several users; "
					"--tier gvisor needs none of the host's");
	root->jail.power = root->jail.identity.first_subuid ? POWER_ROOT : POWER_NONE;
	if (copy_mounts(arena, launch, &root->setup, boundary, err) < 0 ||
	    add_shares(arena, launch, root, err) < 0)
		return -1;
	return add_image(arena, launch, root, err);
}

int own_root_start(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		   struct own_root *root, struct error *err)
{
	AUTO(runtime_ends_close) struct runtime_ends ends = NO_ENDS;
	struct launch inner = *launch;
	int stream[2], output[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) < 0 ||
	    pipe2(output, O_CLOEXEC) < 0)
		return fail_errno(err, "cannot make the tunnel");
	ends = (struct runtime_ends){ stream[0], { output[0] } };
	inner.identity = root->jail.identity;
	root->jail.view = &root->view;
	root->jail.passed_fd = stream[1];
	/* cordon-init keeps its sockets, and has nothing to say that the channel cannot carry. */
	root->jail.output = root->view.carries_runtime ? &output[1] : NULL;
	int status = jail_start_within(&inner, root->jail, boundary, &boundary->inner, err);
	close(stream[1]);
	close(output[1]);
	close_fd(&root->mapped);
	if (status < 0)
		return -1;
	if (guest_sync_begin(arena, launch, &root->setup, &ends, boundary, err) == 0)
		return jail_await(&boundary->inner, err) < 0
			       ? -1
			       : guest_sync_fill(arena, launch, boundary, err);
	/* If the jail was never finished, its own reason is the true one. */
	kill(boundary->inner.pid, SIGKILL);
	struct error cause;
	if (jail_await(&boundary->inner, &cause) < 0)
		*err = cause;
	return fail_within(err, "%s did not start", launch->policy->runtime);
}
