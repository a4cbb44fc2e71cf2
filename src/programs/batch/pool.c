/* Keeps a number of workers going, until no task is left or the batch is stopped. */
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/interrupt.h"
#include "base/text.h"
#include "confine/cgroup.h"
#include "programs/batch/journal.h"
#include "programs/batch/progress.h"

enum {
	TICK_MS = 500,
	READER_TIMEOUT_MS = 2000
};

struct slot {
	struct supervisor worker; /* its pid is 0 while the slot is free */
	size_t number;
	char task[LONGEST_TASK_ID + 1];
};

struct pool {
	struct batch *batch;
	struct progress progress;
	struct line_reader tasks;
	size_t jobs, taken;
	int signals;
	bool is_stopping, has_failed, has_no_reader;
	struct error *err; /* the first failure */
	struct slot slots[MOST_JOBS];
};

static sigset_t awaited_signals(void)
{
	sigset_t set = signals_not_ignored(SIGNAL_SET(SIGINT, SIGTERM, SIGHUP, SIGQUIT));
	sigaddset(&set, SIGCHLD);
	sigaddset(&set, STOP_SIGNAL);
	return set;
}

void pool_hold_signals(void)
{
	sigset_t set = awaited_signals();
	sigaddset(&set, SIGPIPE);
	sigprocmask(SIG_BLOCK, &set, NULL);
}

static void stop_all(struct pool *pool)
{
	array_each(slot, pool->slots)
		if (slot->worker.pid && !pool->is_stopping) {
			kill(slot->worker.pid, SIGCONT);
			kill(slot->worker.pid, STOP_SIGNAL);
		}
	pool->is_stopping = true;
}

static void give_up(struct pool *pool, const struct error *cause)
{
	if (!pool->has_failed)
		*pool->err = *cause;
	pool->has_failed = true;
	stop_all(pool);
}

static void handle_signals(struct pool *pool)
{
	for (struct signalfd_siginfo info;
	     read(pool->signals, &info, sizeof info) == sizeof info;) {
		interrupt_note((int)info.ssi_signo);
		if (info.ssi_signo != SIGCHLD)
			stop_all(pool);
	}
}

/* A slow reader holds up new tasks, but not a stop. */
static void print(struct pool *pool, struct slice rest)
{
	struct pollfd events[] = { { STDOUT_FILENO, POLLOUT }, { pool->signals, POLLIN } };
	struct error err;
	while (rest.len && !pool->has_no_reader) {
		struct slice part;
		pool->has_no_reader =
			poll(events, 2, pool->is_stopping ? READER_TIMEOUT_MS : -1) == 0;
		if (events[1].revents)
			handle_signals(pool);
		if (!events[0].revents)
			continue;
		slice_take(&rest, MIN(rest.len, PIPE_BUF), &part);
		if (write_all(STDOUT_FILENO, part.ptr, part.len) == 0)
			continue;
		error_format(&err, errno, "stopped, since the results cannot be written");
		pool->has_no_reader = true;
		give_up(pool, &err);
	}
}

static _Noreturn void become_worker(struct pool *pool, const struct batch_task *task,
				    const struct supervisor *self)
{
	array_each(slot, pool->slots)
		if (slot->worker.pid)
			close(slot->worker.report);
	close(pool->signals);
	close(pool->batch->tasks);
	supervisor_stand_apart(self);
	worker_main(pool->batch, task, self);
}

static int start_next(struct pool *pool, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	AUTO(task_close) struct batch_task task = { .number = ++pool->taken };
	struct slot *slot = pool->slots;
	struct slice line;
	int found = line_reader_next(&pool->tasks, &line, err);
	if (found > 0 && progress_has_started(&pool->progress, task.number))
		return 0;
	if (found <= 0 || task_parse(&arena, line, &task, err) < 0)
		return fail(err, "the batch's copy of task %zu is damaged", task.number);
	struct supervisor worker;
	pid_t pid = supervisor_fork(&worker);
	if (pid == 0)
		become_worker(pool, &task, &worker);
	if (pid < 0)
		return fail_errno(err, "cannot start task %s", task.id);
	while (slot->worker.pid)
		slot++;
	*slot = (struct slot){ .worker = worker, .number = task.number };
	snprintf(slot->task, sizeof slot->task, "%s", task.id);
	pool->progress.running++;
	return 0;
}

struct search {
	const char *task;
	char run[RUN_ID_LEN + 1]; /* of its start that has no end, or "" */
};

static int find_open_run(void *user, const struct journal_entry *entry, struct error *err)
{
	struct search *search = user;
	if (text_equal(entry->task, search->task))
		snprintf(search->run, sizeof search->run, "%s",
			 entry->event == JOURNAL_TASK_START ? entry->run : "");
	return 0;
}

static json_t *collect(struct pool *pool, struct slot *slot, int status)
{
	const struct batch *batch = pool->batch;
	json_t *result = supervisor_collect(&slot->worker);
	struct search search = { slot->task };
	struct error err;
	if (result && status == 0)
		return result;
	if (journal_read(batch->folder.dir, find_open_run, &search, &err) < 0) {
		give_up(pool, &err);
		return result ? result
			      : result_without_run(OUTCOME_LOST, CAUSE_ENVIRONMENT, err.text);
	}
	progress_hide(&pool->progress);
	if (!result)
		result = result_of_abandoned(batch, *search.run ? search.run : NULL);
	if (journal_task_end(batch->journal, slot->task, slot->number, result, &err) < 0)
		give_up(pool, &err);
	return result;
}

/* Returns whether a worker had ended. */
static bool reap_one(struct pool *pool)
{
	auto_buf struct buf line = { 0 };
	int status;
	pid_t pid = waitpid(-1, &status, WNOHANG);
	array_each(slot, pool->slots) {
		if (pid <= 0 || slot->worker.pid != pid)
			continue;
		pool->progress.running--;
		json_auto_t *result = collect(pool, slot, status);
		progress_add(&pool->progress, slot->task, slot->number, result, &line);
		if (pool->progress.shown_at && isatty(STDOUT_FILENO))
			progress_hide(&pool->progress);
		print(pool, slice_of(&line));
	}
	return pid > 0;
}

/* Other programs may have taken the memory that there was at the start. */
static bool has_room(const struct pool *pool)
{
	size_t running = pool->progress.running;
	return running < pool->jobs &&
	       (!running || pool->batch->is_remote ||
		host_available_memory() >= capacity_needed_here(pool->batch));
}

static void work(struct pool *pool)
{
	struct error err;
	for (;;) {
		handle_signals(pool);
		bool has_more = !pool->is_stopping && !progress_is_paused(&pool->progress) &&
				pool->taken < pool->batch->count;
		if (has_more && has_room(pool)) {
			if (start_next(pool, &err) < 0)
				give_up(pool, &err);
		} else if (!pool->progress.running) {
			return;
		} else if (!reap_one(pool)) {
			progress_display(&pool->progress);
			poll(&(struct pollfd){ pool->signals, POLLIN }, 1, TICK_MS);
		}
	}
}

static json_t *describe_start(const struct batch *batch, size_t jobs)
{
	json_t *fields =
		json_pack("{sIsI}", "tasks", (json_int_t)batch->count, "jobs", (json_int_t)jobs);
	if (batch->output)
		json_put_bytes(fields, "output", batch->output, strlen(batch->output));
	return fields;
}

int pool_run(struct batch *batch, size_t jobs, bool prints_json, struct error *err)
{
	sigset_t set = awaited_signals();
	auto_close int signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
	struct pool *pool = arena_alloc(batch->arena, sizeof *pool);
	pool->batch = batch;
	pool->progress.batch = batch;
	pool->progress.prints_json = prints_json;
	pool->tasks.fd = batch->tasks;
	pool->jobs = jobs;
	pool->signals = signals;
	pool->err = err;
	if (signals < 0)
		return fail_errno(err, "cannot catch signals");
	if (progress_recall(&pool->progress, err) < 0 ||
	    journal_write(batch->journal, "batch.start", describe_start(batch, jobs), err) < 0)
		return -1;
	work(pool);
	line_reader_close(&pool->tasks);
	int status = progress_finish(&pool->progress);
	return pool->has_failed ? -1 : status;
}
