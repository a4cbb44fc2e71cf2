/* What a host needs before it can start a sandbox: the image, the kernel and the mounts' copies. */
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/path.h"
#include "base/text.h"
#include "base/walk.h"
#include "runtime/host/link.h"

enum {
	CHECK_PERIOD_MS = 25,
	STALL_SECONDS = 60
};

struct sending {
	struct sync_sender sender;
	const char *top;
	bool follows_links; /* by which an image shares its layers with others */
	const string_list *left_out;
};

static void note_progress(void)
{
	alarm(STALL_SECONDS);
}

static int send_visited(void *user, struct walk_entry *entry, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	const struct sending *sending = user;
	const char *name = sending->follows_links && entry->type == DT_LNK
				   ? path_real(&arena, path_join(&arena, sending->top, entry->path))
				   : entry->name;
	struct stat st;
	if (list_has(sending->left_out, arena_printf(&arena, DIGEST_PREFIX "%s", entry->name)))
		return WALK_ON;
	if (!name || fstatat(entry->folder->fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return fail_errno(err, "cannot examine %s", entry->path);
	int status = sync_send(&sending->sender, entry->folder->fd, name, entry->path, &st, err);
	return status > 0 ? WALK_ON : status ? WALK_FAIL : fail(err, "%s has gone", entry->path);
}

static int send_tree(struct host_link *link, enum host_material material,
		     const string_list *left_out, struct error *err)
{
	const struct launch *launch = link->launch;
	struct arena *arena = link->arena;
	struct sending sending = { { &link->channel, material, UINT64_MAX, note_progress },
				   material == MATERIAL_IMAGE
					   ? path_join(arena, launch->image->path, IMAGE_LAYOUT)
				   : material == MATERIAL_KERNEL
					   ? arena_printf(arena, "%s/" KERNELS_FOLDER "/%s",
							  launch->store->path,
							  digest_hex(&launch->kernel->digest))
					   : run_path(arena, launch, COPIES_FOLDER),
				   material == MATERIAL_IMAGE,
				   left_out };
	auto_close int top = open(sending.top, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (top < 0)
		return fail_errno(err, "cannot open %s", sending.top);
	if (walk_tree(top, &(struct walker){ &sending, .visit = send_visited }, err) < 0)
		return -1;
	channel_post(&link->channel, &(struct frame){ HOST_SENT });
	return channel_flush_fully(&link->channel, err);
}

/* In a child, since a host that stops reading must not keep the supervisor from a stop. */
int link_send_material(struct host_link *link, enum host_material material,
		       const string_list *left_out, struct error *err)
{
	int ends[2], status = 0;
	pid_t pid = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
	if (pid < 0)
		return fail_errno(err, "cannot start a process");
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		(void)signal(SIGALRM, SIG_DFL);
		sigprocmask(SIG_SETMASK, &(sigset_t){ 0 }, NULL);
		note_progress();
		if (send_tree(link, material, left_out, err) < 0)
			(void)write_all(ends[1], err, sizeof *err);
		_exit(0);
	}
	close(ends[1]);
	auto_close int report = ends[0];
	struct pollfd events[] = { { report, POLLIN }, { -1, POLLIN } };
	while (status == 0 && !events[0].revents) {
		events[1].fd = link->errors.fd;
		poll(events, ARRAY_LEN(events), CHECK_PERIOD_MS);
		if (events[1].revents)
			stderr_tail_read(&link->errors);
		status = link->launch->check(link->launch->user, err);
	}
	bool has_failed = status == 0 && read(report, err, sizeof *err) > 0;
	int ending = 0;
	if (status < 0)
		kill(pid, SIGKILL);
	waitpid(pid, &ending, 0);
	if (status == 0 && WIFSIGNALED(ending) && WTERMSIG(ending) == SIGALRM)
		return fail(err, "the host took nothing for %d seconds", STALL_SECONDS);
	if (status == 0 && ending)
		return fail(err, "the sender was killed");
	/* A host that has hung up has its own reason, which the next frame gives. */
	return has_failed && err->code != EPIPE && err->code != ECONNRESET ? -1 : status;
}
