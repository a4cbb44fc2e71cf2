#include "workspace/apply/journal.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "workspace/apply/configs.h"
#include "workspace/git/folder.h"
#include "workspace/view/growth.h"
#include "workspace/view/trash.h"

#define LIST_SUFFIX ".list"
#define INDEX_FOLDER "undo-v1"
#define PRUNED ".pruned"
#define EXPIRED_FILE "undo-expired"
#define LARGEST_LIST (3 * GIB)
#define MOST_BYTES (10 * GIB)
#define MOST_SUPERSEDED_BYTES (256 * MIB)
#define LARGEST_DIGESTED (16 * MIB)

enum {
	JOURNAL_VERSION = 1,
	ENTRIES_VERSION = 2,
	LONGEST_KEPT_MS = 7 * 24 * 3600 * 1000,
	PRUNE_PERIOD_MS = 10 * 60 * 1000,
	LEAST_COST = 4096,
	MOST_DIGESTED = 2000 /* of new files; the others are known by their size and time */
};

static bool is_due(const struct staged_change *change)
{
	return change->chosen && !change->problem && change->stance != STANDS_AS_AFTER;
}

static bool replaces_file(const struct staged_change *change)
{
	return S_ISREG(change->found.mode) || S_ISLNK(change->found.mode);
}

static bool is_superseding(const struct staged_change *change)
{
	return change->before && change->before->flags & APPLIED && !change->config;
}

/* The folder's lock keeps two exports from taking one number, and O_EXCL does where that failed. */
static int open_journal(struct journal *journal, struct arena *arena)
{
	string_list names = { 0 };
	if (mkdirat(journal->run->dir, UNDO_FOLDER, 0700) < 0 && errno != EEXIST)
		return -1;
	journal->dir = open_beneath(journal->run->dir, UNDO_FOLDER, O_RDONLY | O_DIRECTORY);
	if (journal->dir < 0 || list_folder(arena, journal->dir, ".", &names) < 0)
		return -1;
	vec_each(name, &names)
		journal->number = MAX(journal->number, (unsigned)strtoul(*name, NULL, 10));
	int status;
	do
		status = create_file(journal->dir,
				     arena_printf(arena, "%u" LIST_SUFFIX, ++journal->number), 0600,
				     "", 0);
	while (status < 0 && errno == EEXIST);
	return status;
}

/* Returns whether it had to be copied, or -1. A link costs no room, and keeps all that the file
 * has. */
static int keep_old(struct journal *journal, const struct stage *stage, const char *path)
{
	auto_arena struct arena arena = { 0 };
	struct stat st;
	if (journal->kept < 0)
		journal->kept = make_dirs_beneath(
			journal->dir, arena_printf(&arena, "%u", journal->number), 0700);
	auto_close int folder =
		journal->kept < 0
			? -1
			: make_dirs_beneath(journal->kept, path_parent(&arena, path), 0700);
	auto_close int old = folder < 0 ? -1 : entry_open(stage->host, path, &st);
	if (old < 0)
		return errno == ENOENT ? 0 : -1;
	journal->bytes += MAX((uint64_t)st.st_blocks * 512, LEAST_COST);
	if (linkat(AT_FDCWD, fd_path(old).text, folder, path_name(path), AT_SYMLINK_FOLLOW) == 0)
		return 0;
	if (entry_copy(old, &st, folder, path_name(path), (struct owner){ st.st_uid, st.st_gid }) ==
	    0)
		return 1;
	int cause = errno;
	unlinkat(folder, path_name(path), 0);
	errno = cause;
	return -1;
}

/* Without a bound, a run that rewrites one file could fill the disk with its versions. */
static bool is_worth_keeping(struct stage *stage, const struct staged_change *change)
{
	uint64_t cost = MAX((uint64_t)change->found.size, LEAST_COST);
	if (!is_superseding(change))
		return true;
	if (stage->superseded_bytes + cost > MOST_SUPERSEDED_BYTES)
		return false;
	stage->superseded_bytes += cost;
	return true;
}

static struct original describe_new(const struct export_job *job, struct staged_change *change)
{
	const struct stage *stage = job->stage;
	struct error ignored;
	if (!change->config && (uint64_t)change->after.size <= LARGEST_DIGESTED &&
	    (job->chosen <= MOST_DIGESTED || change->found.mode ||
	     is_git_index(stage, change->path)))
		original_describe(stage, &change->after, stage->tree, change_source(change),
				  &ignored);
	struct original version = { change->path,
				    change->mode,
				    change->after.flags & (HAS_DIGEST | OF_INDEX),
				    change->after.size,
				    change->after.modified,
				    .old_mode = carried_mode(
					    &(struct stat){ .st_mode = change->found.mode }) };
	memcpy(version.digest, change->after.digest, DIGEST_LEN);
	if (S_ISDIR(change->found.mode)) {
		version.old_mode |= change->found.mode & S_ISGID;
		version.old_owner.uid = change->found.user;
		version.old_owner.gid = change->found.group;
		version.flags |= HAS_OWNER;
	}
	version.flags |= is_superseding(change) ? APPLIED : 0;
	if (change->config) {
		struct slice text = slice_of_text(change->config->merge.merged);
		version.mode = change->found.mode ? (mode_t)version.old_mode : change->mode;
		version.size = (off_t)text.len;
		version.flags = content_digest(text, version.digest) == 0 ? HAS_DIGEST : 0;
	}
	version.flags |= change->replaces_hidden || change->config ? LEFT_OUT : 0;
	return version;
}

static int write_list(const struct journal *journal, const struct export_job *job, bool is_durable)
{
	const struct stage *stage = job->stage;
	const char *name = arena_printf(stage->arena, "%u" LIST_SUFFIX, journal->number);
	auto_buf struct buf text = { 0 };
	struct stat st = { 0 };
	fstatat(journal->dir, name, &st, 0);
	json_auto_t *header = json_pack(
		"{sisbsbsIsIsI}", "v", JOURNAL_VERSION, "undo", job->kind == EXPORT_UNDO,
		"git_folder", stage->is_git_folder, "owner", (json_int_t)stage->owner.uid, "group",
		(json_int_t)stage->owner.gid, "time", (json_int_t)nanoseconds(st.st_mtim));
	json_put_bytes(header, "root", stage->workspace, strlen(stage->workspace));
	json_add_line(&text, header);
	vec_each(entry, &journal->entries)
		original_encode(entry, ENTRIES_VERSION, &text);
	buf_add_text(&text, ORIGINALS_END);
	if (replace_file(journal->dir, name, text.data, text.len) < 0)
		return -1;
	auto_close int list = is_durable ? open_regular(journal->dir, name, 0) : -1;
	return is_durable && list >= 0 ? fsync(list) : 0;
}

static void refuse(const struct stage *stage, struct staged_change *change, int code)
{
	change->problem = arena_printf(
		stage->arena, "the state folder cannot keep the host's version for undo: %s",
		strerror(code));
}

int journal_begin(struct journal *journal, struct export_job *job, struct error *err)
{
	struct stage *stage = job->stage;
	bool has_copied = false;
	journal->run = job->journal ? job->journal : stage->run;
	if (!vec_any(change, &job->comparison->changes, is_due(change)))
		return 0;
	unlinkat(stage->dir, UNDO_RESERVE_FILE, 0);
	/* A link gives a file a new time of change, so an overlay's baseline no longer implies it.
	 */
	if (stage->is_layer &&
	    vec_any(change, &job->comparison->changes, is_due(change) && replaces_file(change)))
		stage_save_baseline(stage, false, &(struct error){ 0 });
	int code = open_journal(journal, stage->arena) < 0 ? errno : 0;
	vec_each(change, &job->comparison->changes) {
		if (code || !is_due(change))
			continue;
		stage_pause(stage);
		int copied = replaces_file(change) && is_worth_keeping(stage, change)
				     ? keep_old(journal, stage, change->path)
				     : 0;
		if (copied < 0)
			refuse(stage, change, errno);
		else
			vec_push(stage->arena, &journal->entries, describe_new(job, change));
		has_copied |= copied > 0;
	}
	/* A power cut must not take a copy whose original is gone. */
	if (!code && (write_list(journal, job, journal->bytes) < 0 ||
		      (has_copied && syncfs(journal->dir) < 0)))
		code = errno;
	if (code && code != ENOSPC && code != EDQUOT) {
		errno = code;
		return fail_errno(err, "cannot write the journal for undo in the run's folder");
	}
	/* New files destroy nothing, and exporting them is how a full disk gets room again. */
	vec_each(change, &job->comparison->changes)
		if (code && is_due(change) && replaces_file(change))
			refuse(stage, change, code);
	if (code)
		say("the state folder is full, so undo will not know of the files that are now "
		    "added");
	return 0;
}

static uint64_t bytes_of(int index, const char *id)
{
	char text[32] = "";
	return readlinkat(index, id, text, sizeof text - 1) > 0 ? strtoull(text, NULL, 10) : 0;
}

static void note_in_index(const struct journal *journal)
{
	auto_arena struct arena arena = { 0 };
	auto_close int store = run_open_store(journal->run);
	auto_close int index = make_dirs_beneath(store, INDEX_FOLDER, 0700);
	uint64_t bytes = bytes_of(index, journal->run->id) + journal->bytes + LEAST_COST;
	unlinkat(index, journal->run->id, 0);
	if (symlinkat(arena_printf(&arena, "%ju", (uintmax_t)bytes), index, journal->run->id) ==
		    0 &&
	    journal->bytes > MOST_BYTES / 100)
		unlinkat(index, PRUNED, 0);
}

/* The link gave the host's file a new time of change, which must not pass for the host's work. */
static void take_back(const struct journal *journal, const struct stage *stage,
		      const struct staged_change *change)
{
	const char *name;
	struct stat st;
	struct original *original = stage_find(stage, change->path);
	auto_close int folder = replaces_file(change)
					? open_parent_beneath(journal->kept, change->path, &name)
					: -1;
	if (folder < 0 || unlinkat(folder, name, 0) < 0)
		return;
	auto_close int host = entry_open(stage->host, change->path, &st);
	if (original && host >= 0 && st.st_ino == change->found.ino &&
	    nanoseconds(st.st_mtim) == change->found.modified && !change->config)
		original->on_host = stamp_of(&st);
}

void journal_end(struct journal *journal, struct export_job *job)
{
	size_t kept = 0;
	if (journal->dir < 0)
		return;
	vec_each(entry, &journal->entries) {
		const struct staged_change *change = comparison_find(job->comparison, entry->path);
		if (change->done && change->stance != STANDS_AS_AFTER)
			journal->entries.at[kept++] = *entry;
		else
			take_back(journal, job->stage, change);
	}
	bool has_failures = kept < journal->entries.len;
	journal->entries.len = kept;
	if (has_failures)
		write_list(journal, job, false);
	note_in_index(journal);
}

void journal_close(struct journal *journal)
{
	close_fd(&journal->dir);
	close_fd(&journal->kept);
}

static struct history *history_of(struct arena *arena, history_list *histories,
				  const json_t *header, const char *root)
{
	vec_each(history, histories)
		if (text_equal(history->root, root))
			return history;
	vec_push(arena, histories,
		 (struct history){ root,
				   { (uid_t)json_get_int(header, "owner"),
				     (gid_t)json_get_int(header, "group") },
				   json_get_bool(header, "git_folder"),
				   INT64_MAX });
	return &histories->at[histories->len - 1];
}

/* An empty list belongs to an export that was cut off before it changed anything. */
static int read_list(struct arena *arena, int dir, const char *name, history_list *histories,
		     struct error *err)
{
	auto_buf struct buf text = { 0 };
	original_list entries = { 0 };
	struct slice line = { 0 };
	if (read_file(dir, name, LARGEST_LIST, &text) < 0)
		return fail_errno(err, "cannot read it");
	if (!text.len)
		return 0;
	struct slice rest = slice_of(&text);
	json_auto_t *header = slice_take_until(&rest, '\n', &line) ? json_parse(line) : NULL;
	const char *root = json_get_path(arena, header, "root");
	if (json_get_int(header, "v") > JOURNAL_VERSION)
		return fail(err, "a newer version of cordon made it");
	if (!root || root[0] != '/')
		return fail(err, "it is damaged");
	if (originals_decode(arena, rest, ENTRIES_VERSION, &entries, err) < 0)
		return -1;
	struct history *history = history_of(arena, histories, header, root);
	history->began = MIN(history->began, json_get_int(header, "time"));
	vec_each(entry, &entries)
		vec_push(arena, &history->records,
			 (struct journal_record){ *entry, (unsigned)strtoul(name, NULL, 10),
						  json_get_bool(header, "undo") });
	return 0;
}

static int compare_records(const void *left, const void *right)
{
	const struct journal_record *a = left, *b = right;
	int order = path_compare(a->version.path, b->version.path);
	return order ? order : (a->number > b->number) - (a->number < b->number);
}

/* A config is merged into whatever the host has, so only its old text shows whose that was. */
static void link_merges(int dir, struct history *history)
{
	vec_each(record, &history->records) {
		auto_arena struct arena arena = { 0 };
		struct stat st;
		auto_close int old =
			record->version.flags & LEFT_OUT && record > history->records.at &&
					text_equal(record[-1].version.path, record->version.path) &&
					record[-1].version.flags & HAS_DIGEST
				? entry_open(dir, journal_old_path(&arena, record), &st)
				: -1;
		if (old >= 0 && original_matches(&record[-1].version, old, &st))
			record->version.flags |= APPLIED;
	}
}

int journal_read_all(struct arena *arena, const struct run *run, history_list *histories,
		     struct error *err)
{
	string_list names = { 0 };
	auto_close int dir = open_beneath(run->dir, UNDO_FOLDER, O_PATH | O_DIRECTORY);
	if (dir < 0 || list_folder(arena, dir, ".", &names) < 0)
		return errno == ENOENT
			       ? 0
			       : fail_errno(err, "cannot list what run %s has applied", run->id);
	vec_each(name, &names)
		if (text_ends(*name, LIST_SUFFIX) &&
		    read_list(arena, dir, *name, histories, err) < 0)
			return fail_within(err, "runs/%s/" UNDO_FOLDER "/%s of the state folder",
					   run->id, *name);
	vec_each(history, histories) {
		vec_sort(&history->records, compare_records);
		link_merges(dir, history);
	}
	return 0;
}

const char *journal_old_path(struct arena *arena, const struct journal_record *record)
{
	return arena_printf(arena, "%u/%s", record->number, record->version.path);
}

/* A folder or a deletion has no content, so its mode tells whether the host has changed it. */
static bool replaces_own(const struct original *version, const struct original *previous)
{
	return version->flags & APPLIED ||
	       ((!previous->mode || S_ISDIR(previous->mode)) &&
		(version->old_mode & ~(uint64_t)S_ISGID) == previous->mode);
}

const struct journal_record *journal_chain_start(const struct history *history,
						 const struct journal_record *record)
{
	while (!record->is_undo && record > history->records.at && !record[-1].is_undo &&
	       text_equal(record[-1].version.path, record->version.path) &&
	       replaces_own(&record->version, &record[-1].version))
		record--;
	return record;
}

bool journal_has_expired(const struct run *run)
{
	return faccessat(run->dir, EXPIRED_FILE, F_OK, 0) == 0;
}

struct indexed {
	int64_t time;
	const char *id;
};

static int compare_newest_first(const void *left, const void *right)
{
	const struct indexed *a = left, *b = right;
	return (a->time < b->time) - (a->time > b->time);
}

static void expire(const struct store *store, int index, const char *id)
{
	AUTO(run_close) struct run run = NO_RUN;
	struct error ignored;
	if (live_owner(store, id, &(pid_t){ 0 }))
		return;
	if (run_open(store, id, &run) == 0) {
		create_file(run.dir, EXPIRED_FILE, 0600, "", 0);
		if (trash_put(&run, run.dir, UNDO_FOLDER, &ignored) < 0)
			return;
	}
	unlinkat(index, id, 0);
}

void journals_prune(const struct store *store, const struct run *own, bool is_forced)
{
	auto_arena struct arena arena = { 0 };
	VEC(struct indexed) all = { 0 };
	string_list ids = { 0 };
	struct stat st;
	uint64_t total = 0;
	auto_close int index = open_beneath(store->fd, INDEX_FOLDER, O_PATH | O_DIRECTORY);
	if (index < 0 || (!is_forced && fstatat(index, PRUNED, &st, 0) == 0 &&
			  age_ms(nanoseconds(st.st_mtim)) < PRUNE_PERIOD_MS))
		return;
	replace_file(index, PRUNED, "", 0);
	list_folder(&arena, index, ".", &ids);
	vec_each(id, &ids)
		if (strlen(*id) == RUN_ID_LEN && fstatat(index, *id, &st, AT_SYMLINK_NOFOLLOW) == 0)
			vec_push(&arena, &all, (struct indexed){ nanoseconds(st.st_mtim), *id });
	vec_sort(&all, compare_newest_first);
	vec_each(entry, &all) {
		bool is_gone =
			faccessat(store->fd, entry_path("runs", entry->id).text, F_OK, 0) < 0 &&
			errno == ENOENT;
		int64_t age = age_ms(entry->time);
		total += is_gone ? 0 : bytes_of(index, entry->id);
		/* However large, what a run has just destroyed stays for a day. */
		if (!(own && text_equal(own->id, entry->id)) &&
		    (is_gone || age > LONGEST_KEPT_MS ||
		     (total > MOST_BYTES && age > LONGEST_KEPT_MS / 7)))
			expire(store, index, entry->id);
	}
}
