/* A batch's folder: making it, opening it again, holding it and removing it. */
#include <sodium.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <time.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "programs/batch/batch.h"
#include "record/retention.h"

#define LITTER_AGE_S 3600

static const char *const pool_files[SPEND_KINDS] = { "tokens", "cost" };

static int write_header(const struct batch *batch)
{
	json_auto_t *header = json_pack(
		"{sisssssIsbsbsbsIsIsIsO}", "v", BATCH_VERSION, "cordon", CORDON_VERSION, "engine",
		batch->is_remote ? "nomad" : "local", "tasks", (json_int_t)batch->count, "prompts",
		batch->has_prompts, "workspace_stated", batch->is_workspace_stated, "discard",
		batch->discards, "jobs", (json_int_t)batch->jobs, "capture",
		(json_int_t)batch->capture_size, "total_tokens",
		(json_int_t)batch->pools.of[SPEND_TOKENS].most, "policy", batch->frozen);
	if (batch->pools.of[SPEND_COST].most)
		json_put(header, "total_cost",
			 json_text(format_amount(batch->pools.of[SPEND_COST].most).text));
	json_put_bytes(header, "current", batch->current, strlen(batch->current));
	json_put_bytes(header, "base", batch->base, strlen(batch->base));
	json_put_bytes(header, "source", batch->source, strlen(batch->source));
	return json_write_file(batch->folder.dir, BATCH_HEADER, header);
}

static int fill_folder(const struct batch *batch)
{
	static const uint64_t none;
	int dir = batch->folder.dir;
	struct stat st;
	auto_close int copy =
		openat(dir, BATCH_TASKS, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (copy < 0 || fstat(batch->tasks, &st) < 0 ||
	    copy_content(batch->tasks, copy, st.st_size) < 0 ||
	    create_file(dir, BATCH_JOURNAL, 0600, "", 0) < 0 ||
	    create_file(dir, BATCH_LOCK, 0600, "", 0) < 0 ||
	    array_any(file, pool_files, create_file(dir, *file, 0600, &none, sizeof none) < 0))
		return -1;
	return write_header(batch);
}

int batch_create(struct batch *batch, struct error *err)
{
	uint8_t random[RUN_ID_LEN / 2];
	char digits[RUN_ID_LEN + 1];
	struct error ignored;
	randombytes_buf(random, sizeof random);
	snprintf(batch->folder.id, sizeof batch->folder.id, BATCH_PREFIX "%s",
		 sodium_bin2hex(digits, sizeof digits, random, sizeof random));
	const char *id = batch->folder.id;
	auto_close int all = make_dirs_beneath(batch->store.fd, BATCHES_FOLDER, 0700);
	if (all < 0 || mkdirat(all, id, 0700) < 0)
		return fail_errno(err, "cannot write in the state folder %s", batch->store.path);
	if ((batch->folder.dir = open_beneath(all, id, O_RDONLY | O_DIRECTORY)) >= 0 &&
	    fill_folder(batch) == 0)
		return 0;
	error_format(err, errno, "cannot write in the state folder %s", batch->store.path);
	tree_remove(all, id, &ignored);
	return -1;
}

static size_t count_at(const json_t *header, const char *key)
{
	return (size_t)json_get_int(header, key);
}

static int recall_output(void *user, const struct journal_entry *entry, struct error *err)
{
	struct batch *batch = user;
	if (*entry->output)
		vec_push(batch->arena, &batch->earlier_outputs,
			 arena_strdup(batch->arena, entry->output));
	return 0;
}

int batch_open(struct batch *batch, const char *reference, struct error *err)
{
	int found = batch_find(&batch->store, reference, &batch->folder, err);
	if (found <= 0)
		return found ? -1
			     : fail(err, "there is no batch '%s' in %s/" BATCHES_FOLDER, reference,
				    batch->store.path);
	const char *id = batch->folder.id;
	json_auto_t *header = json_read_file(batch->folder.dir, BATCH_HEADER);
	if (!header || (batch->tasks = open_regular(batch->folder.dir, BATCH_TASKS, 0)) < 0)
		return fail_errno(err, "cannot read %s", id);
	if (count_at(header, "v") > BATCH_VERSION)
		return fail(err, "a newer version of cordon made %s", id);
	batch->is_resumed = true;
	batch->frozen = json_incref(json_object_get(header, "policy"));
	batch->current = json_get_path(batch->arena, header, "current");
	batch->base = json_get_path(batch->arena, header, "base");
	batch->source = json_get_path(batch->arena, header, "source");
	batch->is_remote = !text_equal(json_get_text(header, "engine"), "local");
	batch->has_prompts = json_get_bool(header, "prompts");
	batch->is_workspace_stated = json_get_bool(header, "workspace_stated");
	batch->discards = json_get_bool(header, "discard");
	batch->count = count_at(header, "tasks");
	batch->jobs = count_at(header, "jobs");
	batch->capture_size = count_at(header, "capture");
	batch->pools.of[SPEND_TOKENS].most = (uint64_t)json_get_int(header, "total_tokens");
	if ((json_object_get(header, "total_cost") &&
	     parse_amount(json_get_text(header, "total_cost"), &batch->pools.of[SPEND_COST].most,
			  err) < 0) ||
	    !batch->current || !batch->base || !batch->source || !batch->capture_size ||
	    !batch->count || batch->count > MOST_TASKS || batch->jobs > MOST_JOBS)
		return fail(err, "the " BATCH_HEADER " of %s is damaged", id);
	return journal_read(batch->folder.dir, recall_output, batch, err);
}

static int take_lock(int dir)
{
	auto_close int lock = openat(dir, BATCH_LOCK, O_RDWR | O_CLOEXEC);
	return lock < 0 || fcntl(lock, F_SETLK, &(struct flock){ .l_type = F_WRLCK }) < 0
		       ? -1
		       : take_fd(&lock);
}

#define RESERVATIONS_SIZE (POOL_HOLDERS * sizeof(struct pool_reservation))

/* What is spent lies in a file, so that a crash gives nothing back. */
static int map_pool(struct batch *batch, struct budget_pool *pool)
{
	struct stat st;
	auto_close int file =
		openat(batch->folder.dir, pool_files[pool - batch->pools.of], O_RDWR | O_CLOEXEC);
	if (file < 0 || fstat(file, &st) < 0)
		return -1;
	errno = EBADMSG;
	void *shared =
		st.st_size != sizeof(uint64_t)
			? MAP_FAILED
			: mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	pool->used = shared == MAP_FAILED ? NULL : shared;
	if (!pool->used)
		return -1;
	shared = mmap(NULL, RESERVATIONS_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		      -1, 0);
	pool->reservations = shared == MAP_FAILED ? NULL : shared;
	return pool->reservations ? 0 : -1;
}

int batch_take(struct batch *batch, struct error *err)
{
	const char *id = batch->folder.id;
	char last = '\n';
	if ((batch->lock = take_lock(batch->folder.dir)) < 0)
		return errno == EAGAIN || errno == EACCES
			       ? fail(err, "%s is still running; `cordon stop %s` ends it", id, id)
			       : fail_errno(err, "cannot lock %s", id);
	/* Each worker inherits this lock, and so keeps it if the batch's own process is killed. */
	batch->journal = openat(batch->folder.dir, BATCH_JOURNAL, O_RDWR | O_APPEND | O_CLOEXEC);
	if (batch->journal < 0 || flock(batch->journal, LOCK_EX) < 0 ||
	    array_any(pool, batch->pools.of, pool->most && map_pool(batch, pool) < 0))
		return fail_errno(err, "cannot open %s", id);
	off_t end = lseek(batch->journal, 0, SEEK_END);
	if ((end > 0 && pread(batch->journal, &last, 1, end - 1) < 0) ||
	    (last != '\n' && write_all(batch->journal, "\n", 1) < 0))
		return fail_errno(err, "cannot write the journal of %s", id);
	return 0;
}

void batch_close(struct batch *batch)
{
	array_each(pool, batch->pools.of) {
		if (pool->used)
			munmap((void *)pool->used, sizeof(uint64_t));
		if (pool->reservations)
			munmap(pool->reservations, RESERVATIONS_SIZE);
	}
	json_decref(batch->frozen);
	close_fd(&batch->tasks);
	/* In this order, since `stop` waits for the second. */
	close_fd(&batch->lock);
	close_fd(&batch->journal);
	batch_folder_close(&batch->folder);
	store_close(&batch->store);
}

struct pruner {
	const struct store *store;
	const json_t *would_go;
};

static int fail_if_run_stays(void *user, const struct journal_entry *entry, struct error *err)
{
	const struct pruner *pruner = user;
	AUTO(run_close) struct run run = NO_RUN;
	return *entry->run && !json_object_get(pruner->would_go, entry->run) &&
			       run_open(pruner->store, entry->run, &run) == 0
		       ? fail(err, "run %s is left", entry->run)
		       : 0;
}

/* A run that is kept may need its inputs. */
static bool is_spent(struct pruner *pruner, int dir, int64_t before_ms)
{
	struct stat st;
	struct error ignored;
	if (faccessat(dir, BATCH_HEADER, F_OK, 0) < 0)
		return errno == ENOENT && fstat(dir, &st) == 0 &&
		       st.st_mtim.tv_sec < time(NULL) - LITTER_AGE_S;
	return retention_of(dir) != RETENTION_KEPT && fstatat(dir, BATCH_JOURNAL, &st, 0) == 0 &&
	       st.st_mtim.tv_sec * 1000 + st.st_mtim.tv_nsec / 1000000 <= before_ms &&
	       journal_read(dir, fail_if_run_stays, pruner, &ignored) == 0;
}

size_t batches_prune(struct arena *arena, const struct store *store, int64_t before_ms,
		     const json_t *would_go, string_list *removed)
{
	string_list ids = { 0 };
	size_t failed = 0;
	struct error err;
	auto_close int all = open_beneath(store->fd, BATCHES_FOLDER, O_RDONLY | O_DIRECTORY);
	list_folder(arena, store->fd, BATCHES_FOLDER, &ids);
	vec_each(id, &ids) {
		auto_close int dir = open_beneath(all, *id, O_RDONLY | O_DIRECTORY);
		auto_close int lock = take_lock(dir);
		if (dir < 0 || (lock < 0 && errno != ENOENT) ||
		    !is_spent(&(struct pruner){ store, would_go }, dir, before_ms))
			continue;
		if (!would_go)
			unlinkat(dir, BATCH_HEADER, 0);
		if (would_go || tree_remove(all, *id, &err) == 0) {
			vec_push(arena, removed, *id);
		} else {
			say("cannot remove %s: %s", *id, err.text);
			failed++;
		}
	}
	return failed;
}
