/* Keeps a number of workers going, until no task is left or the batch is stopped. */
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/interrupt.h"
#include "base/text.h"
#include "confine/cgroup.h"
#include "programs/batch/journal.h"
#include "programs/batch/progress.h"
#include "sandbox/recover.h"

enum {
	TICK_MS = 500,
	READER_TIMEOUT_MS = 2000,
	MOST_MISSES = 3
};

struct slot {
	enum {
		SLOT_FREE,
		SLOT_WAITING, /* for its turn, with a warm sandbox unless that has ended */
		SLOT_RUNNING
	} state;
	struct supervisor worker; /* its pid is 0 if it has none */
	int link;                 /* to a worker that was started warm, or -1 */
	struct buf line;          /* for as long as the task may need another worker */
	size_t number;
	char task[LONGEST_TASK_ID + 1];
};

struct pool {
	struct batch *batch;
	struct progress progress;
	struct line_reader tasks;
	size_t jobs, taken, waiting;
	size_t misses; /* warm sandboxes in a row that were of no use when their turn came */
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
				    const struct supervisor *self, int link)
{
	array_each(slot, pool->slots) {
		if (slot->worker.pid)
			close(slot->worker.report);
		close_fd(&slot->link);
	}
	close(pool->signals);
	close(pool->batch->tasks);
	supervisor_stand_apart(self);
	worker_main(pool->batch, task, self, link);
}

static void free_slot(struct pool *pool, struct slot *slot)
{
	pool->waiting -= slot->state == SLOT_WAITING;
	pool->progress.running -= slot->state == SLOT_RUNNING;
	slot->state = SLOT_FREE;
	close_fd(&slot->link);
	buf_free(&slot->line);
}

/* The sandbox is warm if the slot is waiting. */
static int fork_worker(struct pool *pool, struct slot *slot, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	AUTO(task_close) struct batch_task task = { .number = slot->number };
	struct supervisor worker;
	int ends[2] = { -1, -1 };
	if (task_parse(&arena, slice_of(&slot->line), &task, err) < 0)
		return fail(err, "the batch's copy of task %zu is damaged", task.number);
	snprintf(slot->task, sizeof slot->task, "%s", task.id);
	if (slot->state == SLOT_RUNNING)
		buf_free(&slot->line);
	else if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return fail_errno(err, "cannot start task %s", task.id);
	auto_close int workers_end = ends[1];
	slot->link = ends[0];
	pid_t pid = supervisor_fork(&worker);
	if (pid == 0)
		become_worker(pool, &task, &worker, workers_end);
	if (pid < 0)
		return fail_errno(err, "cannot start task %s", task.id);
	slot->worker = worker;
	return 0;
}

static void start_worker(struct pool *pool, struct slot *slot)
{
	struct error err;
	if (fork_worker(pool, slot, &err) == 0)
		return;
	free_slot(pool, slot);
	give_up(pool, &err);
}

/* Gives the next task a slot, in which it waits. NULL if it is not to run. */
static struct slot *take_task(struct pool *pool)
{
	struct slot *slot = pool->slots;
	struct slice line;
	struct error err;
	size_t number = ++pool->taken;
	if (line_reader_next(&pool->tasks, &line, &err) <= 0) {
		error_format(&err, 0, "the batch's copy of task %zu is damaged", number);
		give_up(pool, &err);
		return NULL;
	}
	if (progress_has_started(&pool->progress, number))
		return NULL;
	while (slot->state != SLOT_FREE)
		slot++;
	*slot = (struct slot){ .state = SLOT_WAITING, .link = -1, .number = number };
	buf_add(&slot->line, line.ptr, line.len);
	pool->waiting++;
	return slot;
}

static struct slot *first_waiting(struct pool *pool)
{
	struct slot *first = NULL;
	array_each(slot, pool->slots)
		if (slot->state == SLOT_WAITING && (!first || slot->number < first->number))
			first = slot;
	return first;
}

static void start_next(struct pool *pool)
{
	struct slot *slot = pool->waiting ? first_waiting(pool) : take_task(pool);
	if (!slot)
		return;
	slot->state = SLOT_RUNNING;
	pool->waiting--;
	pool->progress.running++;
	/* If that worker has just ended, it is replaced when it is reaped. */
	if (slot->worker.pid)
		send(slot->link, "", 1, MSG_NOSIGNAL);
	else
		start_worker(pool, slot);
}

static void warm_next(struct pool *pool)
{
	struct slot *slot = take_task(pool);
	if (slot)
		start_worker(pool, slot);
}

static void dismiss_worker(struct pool *pool, struct slot *slot, int status)
{
	auto_arena struct arena arena = { 0 };
	json_decref(supervisor_collect(&slot->worker));
	close_fd(&slot->link);
	if (status != 0)
		recover_runs(&arena, &pool->batch->store, false);
}

/* Whatever kept the warm sandbox from being used, a cold start has the right result. */
static void replace_worker(struct pool *pool, struct slot *slot, int status)
{
	dismiss_worker(pool, slot, status);
	if (slot->state != SLOT_RUNNING)
		return;
	pool->misses++;
	if (pool->is_stopping)
		free_slot(pool, slot);
	else
		start_worker(pool, slot);
}

static void dismiss_waiting(struct pool *pool)
{
	array_each(slot, pool->slots)
		close_fd(&slot->link);
	for (struct slot *slot; (slot = first_waiting(pool)); free_slot(pool, slot)) {
		int status = -1;
		if (!slot->worker.pid)
			continue;
		waitpid(slot->worker.pid, &status, 0);
		dismiss_worker(pool, slot, status);
	}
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
		if (slot->link >= 0 && recv(slot->link, &(char){ 0 }, 1, 0) != 1) {
			replace_worker(pool, slot, status);
			break;
		}
		pool->misses = slot->link >= 0 ? 0 : pool->misses;
		free_slot(pool, slot);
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

/* It must leave the memory for the task before it. */
static bool has_room_to_warm(const struct pool *pool)
{
	const struct batch *batch = pool->batch;
	return pool->waiting < batch->most_warm && pool->taken < batch->count &&
	       pool->misses < MOST_MISSES &&
	       host_available_memory() / capacity_needed_here(batch) > pool->waiting + 1;
}

static void work(struct pool *pool)
{
	for (;;) {
		handle_signals(pool);
		bool has_more = !pool->is_stopping && !progress_is_paused(&pool->progress) &&
				(pool->waiting || pool->taken < pool->batch->count);
		if (has_more && has_room(pool)) {
			start_next(pool);
		} else if (!pool->progress.running) {
			dismiss_waiting(pool);
			return;
		} else if (reap_one(pool)) {
			continue;
		} else if (has_more && has_room_to_warm(pool)) {
			warm_next(pool);
		} else {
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
	array_each(slot, pool->slots)
		slot->link = -1;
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
