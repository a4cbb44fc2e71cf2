/*
 * Root inside could give a file any owner, mode or attribute, so it gets no folder of the host. Its
 * jail has the image and folders of its own, and the sync carries copies across, as for a microVM.
 * A sandbox for another machine's supervisor is built in the same way, with or without such a root.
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
		return fail_errno(err, "cannot make a folder for the guest");
	return 0;
}

static int add_shares(struct arena *arena, const struct launch *launch, struct inner_jail *guest,
		      struct error *err)
{
	/* Even if it stays empty, since its growth is measured. */
	if (mkdirat(launch->run->dir, OWN_ROOT_FOLDER, 0700) < 0)
		return fail_errno(err, "cannot make a folder for the guest");
	vec_each(at, &guest->setup.folders) {
		struct share share = { .at = *at, .write = true, .is_ours = true };
		bool is_blank =
			at == guest->setup.folders.at && guest->setup.fixed.has_blank_workspace;
		if (!is_blank &&
		    make_folder(arena, launch, &guest->jail.identity,
				arena_printf(arena, "%td", at - guest->setup.folders.at), &share,
				err) < 0)
			return -1;
		vec_push(arena, &guest->view.shares, share);
	}
	vec_each(at, &guest->setup.mounts) {
		struct share share = { run_path(arena, launch,
						arena_printf(arena, COPIES_FOLDER "/%td",
							     at - guest->setup.mounts.at)),
				       *at };
		if (stat(share.source, &share.st) < 0)
			return fail_errno(err, "cannot find the copy of %s", *at);
		vec_push(arena, &guest->view.shares, share);
	}
	share_list lents = launch->setup ? launch->setup->root_shares : (share_list){ 0 };
	vec_each(lent, &lents) {
		struct share share = *lent;
		if (!share.source &&
		    (make_folder(arena, launch, &guest->jail.identity,
				 arena_printf(arena, "blank-%zu", guest->view.shares.len), &share,
				 err) < 0))
			return -1;
		vec_push(arena, &guest->view.shares, share);
	}
	vec_sort(&guest->view.shares, compare_shares);
	return 0;
}

/* The store's files must be root's inside, and so belong to the jail's user. */
static int add_image(struct arena *arena, const struct launch *launch, struct inner_jail *guest,
		     struct error *err)
{
	const struct image *image = launch->image;
	struct view_image *shown = &guest->view.image;
	struct share work = { 0 }, trees = { image->trees_folder };
	if (make_folder(arena, launch, &guest->jail.identity, "changes", &work, err) < 0)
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
	    identity_map_share(&guest->jail.identity, &trees, err) < 0)
		return fail_errno(err, "as root, a writable root needs an id-mapped mount of %s",
				  trees.source);
	guest->mapped = trees.tree;
	shown->mount = &guest->mapped;
	return 0;
}

int inner_jail_plan(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		    bool has_all_ids, struct inner_jail *guest, struct error *err)
{
	*guest = (struct inner_jail){ plan_guest(arena, launch), *launch->view,
				      .jail.identity = launch->identity, .mapped = -1 };
	/* This disk is the host's, which others write to as well, so the supervisor measures it. */
	guest->setup.fixed.disk = 0;
	guest->view.shares = (share_list){ 0 };
	guest->view.files = (generated_list){ 0 };
	vec_extend(arena, &guest->view.files, &launch->view->files);
	guest->view.home_links = (generated_list){ 0 }; /* cordon-init makes them */
	guest->view.is_bare = guest->view.is_mirror = false;
	guest->view.has_copies = true;
	guest->view.memory = launch->policy->limits.memory.value;
	boundary->has_own_root = true;
	if (launch->setup && launch->setup->root)
		guest->jail.identity = launch->setup->identity;
	else if (has_all_ids && identity_add_subordinates(&guest->jail.identity, err) < 0)
		return fail_within(err, "a writable root on the container tier has several users; "
					"--tier gvisor needs none of the host's");
	guest->jail.power = guest->jail.identity.first_subuid ? POWER_ROOT : POWER_NONE;
	if (copy_mounts(arena, launch, &guest->setup, boundary, err) < 0 ||
	    add_shares(arena, launch, guest, err) < 0)
		return -1;
	return launch->policy->image.writable ? add_image(arena, launch, guest, err) : 0;
}

int inner_jail_start(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		     struct inner_jail *guest, struct error *err)
{
	AUTO(runtime_ends_close) struct runtime_ends ends = NO_ENDS;
	struct launch inner = *launch;
	int stream[2], output[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) < 0 ||
	    pipe2(output, O_CLOEXEC) < 0)
		return fail_errno(err, "cannot make the tunnel");
	ends = (struct runtime_ends){ stream[0], { output[0] } };
	inner.identity = guest->jail.identity;
	guest->jail.view = &guest->view;
	guest->jail.passed_fd = stream[1];
	/* cordon-init keeps its sockets, and has nothing to say that the channel cannot carry. */
	guest->jail.output = guest->view.carries_runtime ? &output[1] : NULL;
	int status = jail_start_within(&inner, guest->jail, boundary, &boundary->inner, err);
	close(stream[1]);
	close(output[1]);
	close_fd(&guest->mapped);
	if (status < 0)
		return -1;
	if (guest_sync_begin(arena, launch, &guest->setup, &ends, boundary, err) == 0)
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
