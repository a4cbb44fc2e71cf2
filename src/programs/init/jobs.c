#include "programs/init/jobs.h"

#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include "base/file.h"
#include "programs/init/orphans.h"
#include "programs/init/spare.h"
#include "programs/init/subreaper.h"
#include "wire/peers.h"

struct job {
	uint32_t stream;
	struct subreaper subreaper;
	bool is_reported, has_survivors, holds_others;
	bool is_signalled; /* a signal that is still pending would reach the next command */
};

static struct {
	struct channel *channel;
	struct arena arena;
	VEC(struct job) all;
	int reports[2];
} jobs = { .reports = { -1, -1 } };

bool scratch_is_full(void)
{
	struct statvfs scratch;
	/* gVisor's tmpfs counts no inodes. */
	return statvfs("/dev/shm", &scratch) == 0 &&
	       (scratch.f_bavail == 0 || (scratch.f_files && scratch.f_favail == 0));
}

static struct job *job_of_stream(uint32_t stream)
{
	vec_each(job, &jobs.all)
		if (job->stream == stream)
			return job;
	return NULL;
}

static struct job *job_of_subreaper(pid_t pid)
{
	vec_each(job, &jobs.all)
		if (job->subreaper.pid == pid)
			return job;
	return NULL;
}

static bool is_subreaper(pid_t pid)
{
	return job_of_subreaper(pid) || is_spare(pid);
}

static void pass_on(const struct subreaper_report *report)
{
	struct message ended = { { (uint32_t)report->wait_status,
				   report->wait_status && scratch_is_full(),
				   report->has_survivors } };
	struct message failed = { { (uint32_t)report->failure.code, report->failure.step } };
	channel_post_message(jobs.channel,
			     report->has_started ? MESSAGE_EXITED : MESSAGE_NOT_STARTED,
			     report->stream, report->has_started ? ended : failed, -1);
}

static int fork_subreaper(struct spawn *spawn, const int stdio[3], struct job *job)
{
	sigset_t all, before;
	int ends[2];
	if ((jobs.reports[0] < 0 &&
	     (pipe2(jobs.reports, O_CLOEXEC) < 0 || set_nonblocking(jobs.reports[0]) < 0)) ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	auto_close int own = ends[0], theirs = ends[1];
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	/* A file that changed while it was read would be stored as it never was. */
	job->holds_others = spawn && spawn->operation == OPERATION_COMMIT && kill(-1, SIGSTOP) == 0;
	pid_t pid = fork();
	if (pid == 0)
		subreaper_run(spawn, stdio, job->stream, jobs.reports[1], theirs);
	int cause = errno;
	if (pid < 0 && job->holds_others)
		kill(-1, SIGCONT);
	sigprocmask(SIG_SETMASK, &before, NULL);
	job->subreaper = (struct subreaper){ pid, pid < 0 ? -1 : take_fd(&own) };
	errno = cause;
	return pid < 0 ? -1 : 0;
}

void jobs_prepare(void)
{
	struct job job = { 0 };
	if (fork_subreaper(NULL, (int[]){ 0, 1, 2 }, &job) == 0)
		spare_keep(&job.subreaper);
}

bool jobs_start(struct channel *channel, const struct frame *frame)
{
	auto_arena struct arena arena = { 0 };
	struct spawn spawn;
	struct job job = { frame->stream };
	jobs.channel = channel;
	if (frame->fd_count != 3 || !spawn_decode(&arena, frame->payload, &spawn))
		return false;
	if ((spawn.operation != OPERATION_COMMIT && spare_take(frame, &job.subreaper)) ||
	    fork_subreaper(&spawn, frame->fds, &job) == 0)
		vec_push(&jobs.arena, &jobs.all, job);
	else
		pass_on(&(struct subreaper_report){ frame->stream,
						    .failure = { errno, SPAWN_PREPARE } });
	return true;
}

static void signal_subreaper(uint32_t stream, int number, int value)
{
	struct job *job = job_of_stream(stream);
	if (!job)
		return;
	job->is_signalled = true;
	if (number == SIGKILL)
		kill(job->subreaper.pid, number);
	else
		sigqueue(job->subreaper.pid, number, (union sigval){ value });
}

void jobs_signal(uint32_t stream, int number)
{
	signal_subreaper(stream, SUBREAPER_SIGNAL, number);
}

void jobs_resize(uint32_t stream, uint16_t rows, uint16_t columns)
{
	signal_subreaper(stream, RESIZE_SIGNAL, (int)((uint32_t)rows << 16 | columns));
}

/* Its tree then falls to cordon-init, and is killed when the subreaper is reaped. */
void jobs_kill(uint32_t stream)
{
	signal_subreaper(stream, SIGKILL, 0);
}

int jobs_event_fd(void)
{
	return jobs.reports[0];
}

void jobs_read_reports(void)
{
	struct subreaper_report report;
	while (read(jobs.reports[0], &report, sizeof report) == sizeof report) {
		struct job *job = job_of_stream(report.stream);
		if (job && report.is_early)
			channel_post_message(jobs.channel, MESSAGE_STARTED, report.stream,
					     (struct message){ 0 }, -1);
		if (!job || report.is_early)
			continue;
		job->is_reported = true;
		job->has_survivors = report.has_survivors;
		pass_on(&report);
		if (report.stays && !job->is_signalled) {
			spare_keep(&job->subreaper);
			*job = jobs.all.at[--jobs.all.len];
		} else {
			close_fd(&job->subreaper.orders);
		}
	}
}

bool jobs_note_child(pid_t pid, int wait_status, bool has_main_command)
{
	struct job *job = job_of_subreaper(pid);
	if (job && !job->is_reported) {
		/* It must not become the spare, and reading may move the others. */
		job->is_signalled = true;
		jobs_read_reports();
		job = job_of_subreaper(pid);
	}
	spare_note_child(pid, wait_status);
	if (!job || WIFSTOPPED(wait_status))
		return true;
	struct job ended = *job;
	close_fd(&ended.subreaper.orders);
	*job = jobs.all.at[--jobs.all.len];
	if (ended.holds_others)
		kill(-1, SIGCONT);
	/* What a main command has left behind cannot be told from what this one has. */
	if (wait_status != 0 && !has_main_command && !orphans_kill(is_subreaper))
		return false;
	if (!ended.is_reported)
		pass_on(&(struct subreaper_report){ ended.stream, true, .wait_status = SIGKILL });
	else if (ended.has_survivors)
		channel_post_message(jobs.channel, MESSAGE_GONE, ended.stream,
				     (struct message){ 0 }, -1);
	return true;
}

bool jobs_are_done(void)
{
	return jobs.all.len == 0;
}
