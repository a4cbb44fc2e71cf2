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

#define JOINED (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS)

struct answer {
	int status;
	struct error err;
};

union one_descriptor {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

static int join(const struct reguard *reguard, pid_t supervisor, struct error *err)
{
	bool by_root = geteuid() == 0;
	if (setns(reguard->process->pidfd, JOINED) < 0)
		return fail_errno(err, "cannot join the sandbox's namespaces");
	if (identity_assume(&reguard->identity, by_root, err) < 0)
		return -1;
	if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
	    getppid() != supervisor)
		return fail(err, "the supervisor is gone");
	umask(0);
	return 0;
}

static void send_answer(int socket, struct answer *answer, int fd)
{
	union one_descriptor control = { .header = { .cmsg_len = CMSG_LEN(sizeof fd),
						     .cmsg_level = SOL_SOCKET,
						     .cmsg_type = SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ answer, sizeof *answer },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = fd < 0 ? 0 : sizeof control };
	memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
	sendmsg(socket, &message, MSG_NOSIGNAL);
}

/* Returns the descriptor that came with a success, or 0. */
static int receive_answer(int socket, struct error *err)
{
	struct answer answer;
	union one_descriptor control;
	struct msghdr message = { .msg_iov = &(struct iovec){ &answer, sizeof answer },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof control };
	ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
	int fd = 0;
	if (got != sizeof answer || message.msg_flags & MSG_CTRUNC)
		return fail(err, "the process that renews the guards gave no answer");
	if (CMSG_FIRSTHDR(&message))
		memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
	if (answer.status < 0)
		*err = answer.err;
	return answer.status < 0 ? -1 : fd;
}

/* Without an order, it makes the store and returns that. */
static int run_inside(const struct reguard *reguard, const struct reguard_order *order,
		      const string_list *stale, struct error *err)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(err, "cannot make a socket pair");
	auto_close int own_end = ends[0];
	auto_close int child_end = ends[1];
	pid_t supervisor = getpid(), pid = fork();
	if (pid < 0)
		return fail_errno(err, "cannot start a process to renew the guards");
	if (pid == 0) {
		struct answer answer = { 0 };
		answer.status = join(reguard, supervisor, &answer.err);
		if (answer.status == 0)
			answer.status = order ? renew_guards(reguard, order, stale, &answer.err)
					      : make_guard_store(reguard, &answer.err);
		send_answer(child_end, &answer, order ? -1 : answer.status);
		_exit(0);
	}
	close_fd(&child_end);
	int status = receive_answer(own_end, err);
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
	reguard->store = run_inside(reguard, NULL, NULL, err);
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
	return run_inside(reguard, order, &stale, err);
}

void reguard_close(struct reguard *reguard)
{
	close_fd(&reguard->store);
}
