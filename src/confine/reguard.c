/* The short-lived child that joins a sandbox's namespaces. It is in no PID namespace of theirs. */
#include "confine/reguard.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/path.h"
#include "policy/decide.h"
#include <sys/mount.h>

#define JOINED (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS)

enum {
	CHILD_FAILED,
	CHILD_DONE
};

/* What the child is to do: the first of these that is set, or else make the store. */
struct errand {
	const struct reguard_order *order;
	const string_list *stale;
	struct share *added;
	const char *removed;
};

/* A share is opened and guarded in a copy of the host's mounts, which the workload cannot see. */
static int join(const struct reguard *reguard, pid_t supervisor, struct share *added,
		struct error *err)
{
	bool by_root = geteuid() == 0;
	if (setns(reguard->process->pidfd, added ? CLONE_NEWUSER : JOINED) < 0 ||
	    (added &&
	     (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)))
		return fail_errno(err, "cannot join the sandbox's namespaces");
	if (added && shares_open(&(share_list){ added, 1 }, err) < 0)
		return -1;
	if (identity_assume(&reguard->identity, by_root, err) < 0)
		return -1;
	if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
	    getppid() != supervisor)
		return fail(err, "the supervisor is gone");
	umask(0);
	return 0;
}

/* Returns the descriptor that came with a success, or 0. */
static int receive_answer(struct channel *channel, struct error *err)
{
	struct frame frame;
	struct message answer;
	if (channel_await(channel, &frame, -1, err) != CHANNEL_FRAME ||
	    !message_decode(frame.payload, &answer))
		return fail(err, "the process that renews the guards gave no answer");
	if (frame.type == CHILD_DONE)
		return frame.fd_count ? frame.fds[0] : 0;
	error_format(err, 0, "%s", answer.text);
	err->code = (int)answer.number[0];
	return -1;
}

static int add_share(const struct reguard *reguard, struct share *share, struct error *err)
{
	auto_close int tree = share_guard_apart(share, err);
	if (tree < 0)
		return -1;
	if (setns(reguard->process->pidfd, CLONE_NEWNS) < 0)
		return fail_errno(err, "cannot join the sandbox's namespaces");
	return attach_live_share(reguard, share, tree, err);
}

static int do_errand(const struct reguard *reguard, const struct errand *errand, struct error *err)
{
	return errand->order     ? renew_guards(reguard, errand->order, errand->stale, err)
	       : errand->added   ? add_share(reguard, errand->added, err)
	       : errand->removed ? detach_live_share(reguard, errand->removed, err)
				 : make_guard_store(reguard, err);
}

/* Returns the store, if that was the errand. */
static int run_inside(const struct reguard *reguard, struct errand errand, struct error *err)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(err, "cannot make a socket pair");
	AUTO(channel_close)
	struct channel own_end = { .fd = ends[0], .limit = FRAME_LIMIT_OUTWARD };
	auto_close int child_end = ends[1];
	pid_t supervisor = getpid(), pid = fork();
	if (pid < 0)
		return fail_errno(err, "cannot start a process to renew the guards");
	if (pid == 0) {
		struct channel channel = { .fd = child_end };
		*err = (struct error){ 0 };
		int status = join(reguard, supervisor, errand.added, err);
		if (status == 0)
			status = do_errand(reguard, &errand, err);
		channel_post_message(&channel, status < 0 ? CHILD_FAILED : CHILD_DONE, 0,
				     (struct message){ { (uint64_t)err->code }, err->text },
				     status > 0 ? status : -1);
		channel_flush(&channel, err);
		_exit(0);
	}
	close_fd(&child_end);
	int status = receive_answer(&own_end, err);
	TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	return status;
}

/* The launch's masks come from there. If grants cover all of it, they are replaced. */
static dev_t find_scratch_device(const struct reguard *reguard)
{
	static const char *const places[] = { "/dev/shm", "/var/tmp", "/tmp", SANDBOX_HOME };
	struct stat st;
	array_each(place, places)
		if (!is_under_other_share(reguard->view, &(struct share){ .at = "/" }, *place) &&
		    fstatat(reguard->root, *place + 1, &st, AT_SYMLINK_NOFOLLOW) == 0)
			return st.st_dev;
	return reguard->store_device;
}

int reguard_open(struct reguard *reguard, struct error *err)
{
	struct stat st;
	reguard->store = run_inside(reguard, (struct errand){ 0 }, err);
	if (reguard->store < 0)
		return -1;
	if (fstat(reguard->store, &st) < 0)
		return fail_errno(err, "cannot examine the store of guards");
	reguard->store_device = st.st_dev;
	reguard->scratch_device = find_scratch_device(reguard);
	return 0;
}

int reguard_apply(const struct reguard *reguard, const struct reguard_order *order,
		  struct error *err)
{
	auto_arena struct arena arena = { 0 };
	string_list stale = { 0 };
	if (order->is_idle &&
	    find_stale_guards(&arena, reguard, &order->wanted.shares, &stale, err) < 0)
		return -1;
	return run_inside(reguard, (struct errand){ order, &stale }, err);
}

void reguard_close(struct reguard *reguard)
{
	close_fd(&reguard->store);
}

int reguard_add_share(const struct reguard *reguard, struct share *share, struct error *err)
{
	share->tree = -1;
	int status = share->id_mapped ? identity_map_share(&reguard->identity, share, err) : 0;
	if (status == 0)
		status = run_inside(reguard, (struct errand){ .added = share }, err);
	close_fd(&share->tree);
	return status;
}

int reguard_remove_share(const struct reguard *reguard, const char *at, struct error *err)
{
	return run_inside(reguard, (struct errand){ .removed = at }, err);
}
