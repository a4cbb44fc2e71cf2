/* A guest gets copies of the read-only mounts, made in a jail that has their guards. */
#include <poll.h>

#include "base/text.h"
#include "runtime/guest.h"

enum {
	CHECK_PERIOD_MS = 100
};

static int await_copier(const struct launch *launch, struct jailed *copier, int output,
			struct error *err)
{
	AUTO(stderr_tail_close) struct stderr_tail words = { output };
	int status = jail_await(copier, err);
	while (status == 0 &&
	       poll(&(struct pollfd){ copier->pidfd, POLLIN }, 1, CHECK_PERIOD_MS) < 1)
		status = launch->check(launch->user, err);
	if (jail_end(copier) != 0 && status == 0)
		return fail(err, "%s", stderr_tail_line(&words));
	return status;
}

static int run_copier(struct arena *arena, const struct launch *launch, struct jail jail,
		      struct share copies, struct boundary *boundary, struct error *err)
{
	struct view view = *launch->view;
	struct jailed copier;
	int output[2];
	view.shares = (share_list){ 0 };
	vec_extend(arena, &view.shares, &launch->view->shares);
	vec_push(arena, &view.shares, copies);
	vec_sort(&view.shares, compare_shares);
	view.files = (generated_list){ 0 };
	vec_push(arena, &view.files, (struct generated){ MOUNT_COPIES "/place", "" });
	if (pipe2(output, O_CLOEXEC) < 0)
		return fail_errno(err, "cannot make a pipe");
	jail.view = &view;
	jail.output = &output[1];
	int status = jail_start_within(launch, jail, boundary, &copier, err);
	close(output[1]);
	if (status < 0)
		close(output[0]);
	return status < 0 ? -1 : await_copier(launch, &copier, output[0], err);
}

int copy_mounts(struct arena *arena, const struct launch *launch, const struct guest_setup *setup,
		struct boundary *boundary, struct error *err)
{
	const struct identity *identity = &launch->identity;
	struct share copies = { run_path(arena, launch, COPIES_FOLDER), MOUNT_COPIES,
				.write = true };
	struct program bridge;
	int dir = launch->run->dir;
	/* They were made on the supervisor's machine, and have arrived. */
	if (launch->remote)
		return 0;
	if (mkdirat(dir, GUEST_FOLDER, 0700) < 0)
		return fail_errno(err, "cannot make a folder for the guest's files");
	if (!setup->mounts.len)
		return 0;
	if (mkdirat(dir, COPIES_FOLDER, 0700) < 0 || fchmodat(dir, COPIES_FOLDER, 0755, 0) < 0 ||
	    fchownat(dir, COPIES_FOLDER, identity->host_uid, identity->host_gid, 0) < 0 ||
	    fstatat(dir, COPIES_FOLDER, &copies.st, 0) < 0)
		return fail_errno(err, "cannot make a folder for copies of the mounts");
	if (program_open(arena, "cordon-bridge", &bridge, err) < 0)
		return -1;
	auto_close int program = bridge.fd;
	struct jail jail = { .landlock = landlock_version(),
			     .filter = &workload_filter,
			     .name = "cordon-bridge",
			     .program = program,
			     .passed_fd = -1 };
	vec_push(arena, &jail.arguments, COPY_WORD);
	vec_each(at, &setup->mounts)
		list_printf(arena, &jail.arguments, "r%s", *at);
	vec_each(at, &setup->folders)
		list_printf(arena, &jail.arguments, "w%s", *at);
	return run_copier(arena, launch, jail, copies, boundary, err) < 0
		       ? fail_within(err, "cannot copy the mounts for the guest")
		       : 0;
}
