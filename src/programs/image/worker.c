#include "programs/image/worker.h"

#include <iconv.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include "confine/restrict.h"
#include "programs/image/hash.h"

enum {
	PROGRESS_PERIOD_MS = 100
};

/* These read their settings on first use, which must not be from the image. */
static void warm_up_libraries(void)
{
	struct hash hash = hash_begin();
	hash_free(&hash);
	iconv_t converter = iconv_open("ANSI_X3.4-1968", "UTF-8");
	if ((intptr_t)converter != -1)
		iconv_close(converter);
}

/* A descriptor of a folder outside would lead out of the root. */
static int keep_only_streams(const struct job *job)
{
	int input = job->input < 0 ? -1 : fcntl(job->input, F_DUPFD, 3);
	int output = job->output < 0 ? -1 : fcntl(job->output, F_DUPFD, 3);
	if (close_range(0, 2, 0) < 0 || (job->input >= 0 && dup2(input, STDIN_FILENO) < 0) ||
	    (job->output >= 0 && dup2(output, STDOUT_FILENO) < 0))
		return -1;
	return close_range(3, ~0U, 0);
}

static int open_path(const char *path)
{
	return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/* Returns the overlay, which is mounted over its own upper folder. */
static int stack(const struct stacking *stacking)
{
	auto_arena struct arena arena = { 0 };
	tree_list lower = { 0 };
	struct statvfs disk;
	int upper = open_path(stacking->upper);
	vec_each(path, &stacking->lower)
		vec_push(&arena, &lower, open_path(*path));
	/* Without attributes, an overlay mounts, and then cannot replace a folder. */
	if (setxattr(stacking->work, "user.cordon", "", 0, 0) < 0 ||
	    mount_trees(&lower, upper, open_path(stacking->work), upper, MS_NOSUID | MS_NODEV,
			UNPRIVILEGED_OVERLAY ",volatile") < 0 ||
	    statvfs(stacking->upper, &disk) < 0 || disk.f_flag & ST_RDONLY)
		return -1;
	return open_path(stacking->upper);
}

static int confine(const struct job *job, int parent, struct report *report)
{
	struct error *err = &report->err;
	char go;
	bool by_root = geteuid() == 0;
	if ((job->stacking ? enter_own_mounts(1) : unshare(CLONE_NEWUSER)) < 0)
		return fail_errno(err,
				  "cannot create a user namespace; `cordon run -- true` says why");
	if (write(parent, "", 1) != 1 || read(parent, &go, 1) != 1)
		return fail(err, "its parent is gone");
	int root = job->stacking ? stack(job->stacking) : job->root;
	if ((report->has_no_overlay = job->stacking && root < 0))
		return fail_errno(err, "cannot mount an overlay in the image store");
	if (fchdir(root) < 0 || chroot(".") < 0 || chdir("/") < 0)
		return fail_errno(err, "cannot confine the process that unpacks");
	if (job->owners && identity_assume(job->owners, by_root, err) < 0)
		return -1;
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
	    poll(&(struct pollfd){ parent, POLLRDHUP, 0 }, 1, 0) != 0 ||
	    write(parent, "", 1) != 1 || keep_only_streams(job) < 0)
		return fail_errno(err, "cannot tie the process that unpacks to its parent");
	umask(0);
	if ((job->owners ? keep_root_capabilities(err) : drop_capabilities(err)) < 0)
		return -1;
	return load_seccomp(&unpacker_filter, err);
}

int worker_start(struct worker *worker, const struct job *job, struct error *err)
{
	int ends[2];
	char ready;
	void *shared = mmap(NULL, sizeof *worker->report, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		return fail_errno(err, "cannot share memory with a new process");
	struct report *report = worker->report = shared;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(err, "cannot make a socket pair");
	auto_close int child = ends[0];
	warm_up_libraries();
	pid_t pid = fork();
	if (pid == 0) {
		close(child);
		(void)signal(SIGPIPE, SIG_IGN);
		_exit(confine(job, ends[1], report) < 0 ||
		      job->work(job->user, report, &report->err) < 0);
	}
	close(ends[1]);
	if (pid < 0)
		return fail_errno(err, "cannot start a process");
	worker->pid = pid;
	/* If it fails early, its report says why. */
	if (read(child, &ready, 1) != 1)
		return 0;
	if (job->owners && identity_write_maps(pid, job->owners, err) < 0)
		return -1;
	if (send(child, "", 1, MSG_NOSIGNAL) == 1)
		(void)!read(child, &ready, 1);
	return 0;
}

int worker_finish(struct worker *worker, struct progress *progress, const struct worker *ahead,
		  struct report *report, struct error *err)
{
	auto_close int pidfd = progress ? pidfd_open(worker->pid, 0) : -1;
	int status = -1;
	while (progress && pidfd >= 0 &&
	       poll(&(struct pollfd){ pidfd, POLLIN, 0 }, 1, PROGRESS_PERIOD_MS) == 0)
		progress_show(progress, ahead->report->done);
	if (progress)
		progress_end(progress);
	waitpid(worker->pid, &status, 0);
	worker->pid = 0;
	*report = *worker->report;
	report->digest.text[sizeof report->digest.text - 1] = '\0';
	report->err.text[sizeof report->err.text - 1] = '\0';
	if (status == 0)
		return 0;
	if (!WIFEXITED(status) || !report->err.text[0])
		return fail(err, "the confined process that handled it crashed");
	*err = report->err;
	return -1;
}

void worker_close(struct worker *worker)
{
	if (worker->pid > 0) {
		kill(worker->pid, SIGKILL);
		waitpid(worker->pid, NULL, 0);
	}
	if (worker->report)
		munmap(worker->report, sizeof *worker->report);
	*worker = (struct worker){ 0 };
}

int worker_run(const struct job *job, struct progress *progress, struct report *report,
	       struct error *err)
{
	AUTO(worker_close) struct worker worker = { 0 };
	return worker_start(&worker, job, err) < 0
		       ? -1
		       : worker_finish(&worker, progress, &worker, report, err);
}
