/* Creates and finds runs: by id, by name, or as `last`. */
#include <stdio.h>
#include <sys/file.h>

#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"
#include "policy/policy.h"
#include "record/batches.h"
#include "record/last.h"

#define PEERS_FOLDER "peers"
#define HEX_DIGITS DIGITS "abcdef"
enum {
	SHORTEST_ID_LIKE_NAME = 6
};

int check_run_name(const char *name, struct error *err)
{
	if (!is_plain_name(name))
		return fail(err, "--name: a name is " PLAIN_NAME_RULE);
	if (text_equal(name, "last") ||
	    (text_only(name, HEX_DIGITS) && strlen(name) >= SHORTEST_ID_LIKE_NAME))
		return fail(err, "--name: '%s' would be mistaken for %s; choose another", name,
			    name[0] == 'l' ? "the latest run" : "a run's id");
	return 0;
}

static bool read_name(const struct store *store, const char *name, char id[RUN_ID_LEN + 1])
{
	id[RUN_ID_LEN] = '\0';
	return readlinkat(store->fd, entry_path("names", name).text, id, RUN_ID_LEN) ==
		       RUN_ID_LEN &&
	       text_only(id, HEX_DIGITS);
}

static int point_name(const struct store *store, const char *name, const char *id)
{
	struct entry_path draft = entry_path("names", id);
	if (symlinkat(id, store->fd, draft.text) < 0)
		return -1;
	return renameat(store->fd, draft.text, store->fd, entry_path("names", name).text);
}

static int take_name(const struct store *store, const char *name, const char *id, struct error *err)
{
	char holder[RUN_ID_LEN + 1];
	pid_t pid;
	auto_close int names = openat(store->fd, "names", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (names < 0 || flock(names, LOCK_EX) < 0)
		return fail_errno(err, "cannot record the name");
	if (read_name(store, name, holder) && live_owner(store, holder, &pid))
		return fail(err,
			    "the name '%s' belongs to the running sandbox %s; stop it or choose "
			    "another name",
			    name, holder);
	return point_name(store, name, id) < 0 ? fail_errno(err, "cannot record the name") : 0;
}

static int fail_to_record(const struct store *store, struct error *err)
{
	return fail_errno(err, "cannot write the record in %s, so nothing was run", store->path);
}

int run_reserve(const struct store *store, const char *id, struct run *run, struct error *err)
{
	*run = NO_RUN;
	if (live_create(store, id, run) == 0)
		return 0;
	fail_to_record(store, err);
	live_release(store, run);
	return -1;
}

int run_establish(const struct store *store, const char *name, bool is_last, const char *workspace,
		  struct run *run, struct error *err)
{
	if (name && take_name(store, name, run->id, err) < 0)
		return -1;
	if (mkdirat(store->fd, entry_path("runs", run->id).text, 0700) == 0 &&
	    run_open(store, run->id, run) == 0 &&
	    (!is_last || last_note(store, run->id, workspace) == 0))
		return 0;
	fail_to_record(store, err);
	unlinkat(store->fd, entry_path("runs", run->id).text, AT_REMOVEDIR);
	close_fd(&run->dir);
	return -1;
}

int run_create(const struct store *store, const char *name, const char *workspace, struct run *run,
	       struct error *err)
{
	if (run_reserve(store, NULL, run, err) == 0 &&
	    run_establish(store, name, true, workspace, run, err) == 0)
		return 0;
	live_release(store, run);
	*run = NO_RUN;
	return -1;
}

int run_note_peer(const struct run *run, const char *name, const char *id, struct error *err)
{
	if ((mkdirat(run->dir, PEERS_FOLDER, 0700) < 0 && errno != EEXIST) ||
	    symlinkat(id, run->dir, entry_path(PEERS_FOLDER, name).text) < 0)
		return fail_errno(err, "cannot record it in the run's folder");
	return 0;
}

static int find_plain(const struct store *store, const char *reference, struct run *run,
		      struct error *err)
{
	char id[RUN_ID_LEN + 1];
	if (text_equal(reference, "last"))
		return last_find(store, run, err);
	if (is_plain_name(reference) && read_name(store, reference, id)) {
		if (run_open(store, id, run) == 0)
			return 0;
		if (is_shortage(errno))
			return fail_errno(err, "cannot open run %s", id);
	}
	if (text_only(reference, HEX_DIGITS)) {
		if (strlen(reference) == RUN_ID_LEN && run_open(store, reference, run) == 0)
			return 0;
		auto_arena struct arena arena = { 0 };
		string_list ids = { 0 };
		const char *match = NULL;
		if (list_folder(&arena, store->fd, "runs", &ids) < 0)
			return fail_errno(err, "cannot list the runs in %s", store->path);
		vec_each(candidate, &ids) {
			if (!text_starts(*candidate, reference))
				continue;
			if (match)
				return fail(err, "'%s' starts both %s and %s; give more of the id",
					    reference, match, *candidate);
			match = *candidate;
		}
		if (match && run_open(store, match, run) == 0)
			return 0;
	}
	if (text_starts(reference, BATCH_PREFIX))
		return fail(err,
			    "there is no run '%s' in %s; this command takes no batch, and "
			    "BATCH/TASK names one of its runs",
			    reference, store->path);
	return fail(err, "there is no run '%s' in %s; `cordon ps --all` lists the runs", reference,
		    store->path);
}

static json_t *start_of(const struct store *store, const char *id)
{
	AUTO(run_close) struct run run = NO_RUN;
	return run_open(store, id, &run) == 0 ? audit_first_event(&run) : NULL;
}

const char *run_live_judge(struct arena *arena, const struct store *store, const char *id)
{
	string_list ids = { 0 };
	list_folder(arena, store->fd, "live", &ids);
	vec_each(live, &ids) {
		json_auto_t *start = start_of(store, *live);
		if (text_equal(json_get_text(start, "judge_of"), id))
			return *live;
	}
	return NULL;
}

bool run_awaits_verdict(const struct run *run)
{
	if (flock(run->dir, LOCK_SH | LOCK_NB) == 0) {
		flock(run->dir, LOCK_UN);
		return false;
	}
	json_auto_t *start = audit_first_event(run),
		    *result = json_read_file(run->dir, RESULT_FILE);
	return json_get_bool(start, "has_judge") && !json_object_get(result, "judge");
}

/* As `watch` names it. Returns 1, 0 if no live run is of that task, or -1. */
static int find_live_task(const struct store *store, const char *task, struct run *run,
			  struct error *err)
{
	auto_arena struct arena arena = { 0 };
	string_list ids = { 0 };
	char id[RUN_ID_LEN + 1];
	const char *found = NULL;
	pid_t pid;
	if (text_equal(task, "last") || faccessat(store->fd, BATCHES_FOLDER, F_OK, 0) < 0 ||
	    (is_plain_name(task) && (live_owner(store, task, &pid) ||
				     (read_name(store, task, id) && live_owner(store, id, &pid)))))
		return 0;
	list_folder(&arena, store->fd, "live", &ids);
	vec_each(live, &ids) {
		json_auto_t *own = start_of(store, *live);
		const char *judged = arena_strdup(&arena, json_get_text(own, "judge_of"));
		json_auto_t *start = *judged ? start_of(store, judged) : json_incref(own);
		const json_t *batch = json_object_get(start, "batch");
		if (!batch || !text_equal(json_get_text(batch, "task"), task))
			continue;
		if (found)
			return fail(err, "several batches run a task '%s'; name one, as in %s/%s",
				    task, json_get_text(batch, "id"), task);
		found = *judged ? judged : *live;
	}
	return found && run_open(store, found, run) == 0;
}

/* BATCH/TASK. Returns 1, 0 if it names no batch, or -1. */
static int find_task(const struct store *store, const char *reference, struct run *run,
		     struct error *err)
{
	auto_arena struct arena arena = { 0 };
	AUTO(batch_folder_close) struct batch_folder batch = NO_BATCH_FOLDER;
	const char *slash = strchr(reference, '/');
	int found =
		slash ? batch_find(store,
				   arena_strndup(&arena, reference, (size_t)(slash - reference)),
				   &batch, err)
		      : 0;
	json_auto_t *runs = found > 0 ? journal_last_runs(batch.dir, err) : NULL;
	if (!runs)
		return found ? -1 : 0;
	const char *id = json_get_text(runs, slash + 1);
	return *id && run_open(store, id, run) == 0
		       ? 1
		       : fail(err, "%s has no run of a task '%s'", batch.id, slash + 1);
}

int run_find(const struct store *store, const char *reference, struct run *run, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	AUTO(run_close) struct run owner = NO_RUN;
	const char *slash = strchr(reference, '/');
	char id[RUN_ID_LEN + 1] = "";
	string_list names = { 0 };
	*run = NO_RUN;
	int found = find_task(store, reference, run, err);
	if (found || (found = find_live_task(store, reference, run, err)))
		return MIN(found, 0);
	if (!slash)
		return find_plain(store, reference, run, err);
	if (find_plain(store, arena_strndup(&arena, reference, (size_t)(slash - reference)), &owner,
		       err) < 0)
		return -1;
	list_folder(&arena, owner.dir, PEERS_FOLDER, &names);
	vec_sort(&names, compare_strings);
	if (!list_has(&names, slash + 1))
		return fail(err, "run %s has no peer '%s'; it has %s", owner.id, slash + 1,
			    text_list(&arena, &names, "none"));
	if (readlinkat(owner.dir, entry_path(PEERS_FOLDER, slash + 1).text, id, RUN_ID_LEN) < 0 ||
	    run_open(store, id, run) < 0)
		return fail_errno(err, "cannot open the record of the peer %s of run %s", slash + 1,
				  owner.id);
	return 0;
}

int batch_or_run_find(const struct store *store, const char *reference, struct batch_folder *batch,
		      struct run *run, struct error *err)
{
	int is_batch = batch_find(store, reference, batch, err);
	return !is_batch && run_find(store, reference, run, err) < 0 ? -1 : is_batch;
}

void store_prune_names(const struct store *store)
{
	auto_arena struct arena arena = { 0 };
	string_list names = { 0 };
	char id[RUN_ID_LEN + 1];
	pid_t pid;
	list_folder(&arena, store->fd, "names", &names);
	vec_each(name, &names)
		if (read_name(store, *name, id) && !live_owner(store, id, &pid) &&
		    faccessat(store->fd, entry_path("runs", id).text, F_OK, 0) < 0)
			unlinkat(store->fd, entry_path("names", *name).text, 0);
	last_prune(store);
}
