/*
 * Each link in the index is named for a folder, and reads "TIME ID". The logs are the truth: runs
 * that the index has not seen, such as an older cordon's, are read when a look-up needs them.
 */
#include "record/last.h"

#include <sys/file.h>
#include <time.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "record/audit.h"

#define INDEX_FOLDER "last-v1"
/* Its mtime is when the logs were last read. */
#define SCANNED ".scanned"
#define DRAFT ".new"
/* A cordon without this index writes it for each run. */
#define UNINDEXED_LAST "names/last"

enum relation {
	STARTED_IN = 's',
	WORKS_ON = 'w'
};

static struct short_text link_name(enum relation relation, const char *folder)
{
	struct short_text name;
	snprintf(name.text, sizeof name.text, "%c%.32s", relation, short_digest(folder).text);
	return name;
}

/* Empty if there is none. Entries sort by their time. */
static struct short_text read_entry(int index, const char *name)
{
	struct short_text entry = { 0 };
	return readlinkat(index, name, entry.text, sizeof entry.text - 1) > RUN_ID_LEN
		       ? entry
		       : (struct short_text){ 0 };
}

static const char *id_of(const struct short_text *entry)
{
	return entry->text + strlen(entry->text) - RUN_ID_LEN;
}

static int open_index(const struct store *store)
{
	if (mkdirat(store->fd, INDEX_FOLDER, 0700) < 0 && errno != EEXIST)
		return -1;
	return openat(store->fd, INDEX_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* The index is locked. */
static int write_entry(int index, const char *name, const char *entry)
{
	unlinkat(index, DRAFT, 0);
	return symlinkat(entry, index, DRAFT) < 0 ? -1 : renameat(index, DRAFT, index, name);
}

int last_note(const struct store *store, const char *id, const char *workspace)
{
	auto_arena struct arena arena = { 0 };
	const char *current = path_real(&arena, ".");
	auto_close int index = open_index(store);
	if (index < 0 || flock(index, LOCK_EX) < 0)
		return -1;
	const char *entry = arena_printf(&arena, "%s %s", format_moment(wall_clock_ms()).text, id);
	if (current && write_entry(index, link_name(STARTED_IN, current).text, entry) < 0)
		return -1;
	if (!workspace)
		return 0;
	return write_entry(index, link_name(WORKS_ON, path_real_so_far(&arena, workspace)).text,
			   entry);
}

/* -1 if it does not exist. */
static int64_t modified_ms(int dir, const char *path)
{
	struct stat st;
	return fstatat(dir, path, &st, AT_SYMLINK_NOFOLLOW) < 0
		       ? -1
		       : st.st_mtim.tv_sec * 1000 + st.st_mtim.tv_nsec / 1000000;
}

static bool has_run(const struct store *store, const struct short_text *entry)
{
	auto_arena struct arena arena = { 0 };
	return entry->text[0] &&
	       modified_ms(store->fd, arena_printf(&arena, "runs/%s", id_of(entry))) >= 0;
}

static void keep_newest(json_t *newest, const char *key, const char *entry)
{
	if (strcmp(entry, json_get_text(newest, key)) > 0)
		json_put(newest, key, json_text(entry));
}

/*
 * The string after `lead` in a line of cordon's own JSON, or "". Within a string a quote is
 * escaped, so only keys match. Parsing the whole line would take ten times as long.
 */
static const char *text_after(struct arena *arena, const char *line, const char *lead)
{
	const char *at = strstr(line, lead);
	json_auto_t *value =
		at ? json_loads(at + strlen(lead), JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, NULL)
		   : NULL;
	return json_is_string(value) ? arena_strdup(arena, json_string_value(value)) : "";
}

/* `found` has an entry for each relation's letter and folder. */
static void read_run(const struct store *store, const char *id, int64_t since_ms, json_t *found)
{
	auto_arena struct arena arena = { 0 };
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(audit_reader_close) struct audit_reader log = { 0 };
	struct error ignored;
	struct stat st;
	/* A copy keeps its mtime, but not its ctime. */
	if (strlen(id) != RUN_ID_LEN ||
	    (since_ms >= 0 &&
	     fstatat(store->fd, arena_printf(&arena, "runs/%s", id), &st, 0) == 0 &&
	     st.st_ctim.tv_sec < since_ms / 1000) ||
	    run_open(store, id, &run) < 0 || audit_reader_open(&log, &run, &ignored) < 0 ||
	    !audit_reader_next(&log))
		return;
	const char *entry =
		arena_printf(&arena, "%.24s %s", text_after(&arena, log.line, "\"time\":"), id);
	const char *workspace = text_after(&arena, log.line, "\"workspace\":{\"path\":");
	const char *started_in = text_after(&arena, log.line, "\"started_in\":");
	if (!*workspace && !strstr(log.line, "\"mode\":\"empty\"")) {
		json_auto_t *start = json_parse(slice_of_text(log.line));
		workspace = arena_strdup(
			&arena, json_get_text(json_object_get(start, "workspace"), "path"));
	}
	if (*workspace == '/')
		keep_newest(found, arena_printf(&arena, "%c%s", WORKS_ON, workspace), entry);
	if (*started_in == '/')
		keep_newest(found, arena_printf(&arena, "%c%s", STARTED_IN, started_in), entry);
}

/* Returns the entries by link name, so that a look-up works even where they cannot be stored. */
static json_t *scan_logs(const struct store *store, int index, int64_t since_ms)
{
	auto_arena struct arena arena = { 0 };
	json_auto_t *found = must_have(json_object());
	json_t *links = must_have(json_object());
	struct timespec began[2] = { { .tv_nsec = UTIME_OMIT } };
	string_list ids = { 0 };
	clock_gettime(CLOCK_REALTIME_COARSE, &began[1]);
	bool is_whole = list_folder(&arena, store->fd, "runs", &ids) == 0;
	vec_each(id, &ids)
		read_run(store, *id, since_ms, found);
	json_each_member(key, entry, found)
		keep_newest(links, link_name(key[0], path_real_so_far(&arena, key + 1)).text,
			    json_string_value(entry));
	if (flock(index, LOCK_EX) < 0)
		return links;
	json_each_member(key, entry, links) {
		struct short_text old = read_entry(index, key);
		if (!has_run(store, &old) || strcmp(json_string_value(entry), old.text) > 0)
			is_whole &= write_entry(index, key, json_string_value(entry)) == 0;
	}
	if (is_whole && replace_file(index, SCANNED, "", 0) == 0)
		utimensat(index, SCANNED, began, 0);
	flock(index, LOCK_UN);
	return links;
}

static void consider(int index, const json_t *scanned, struct short_text name,
		     struct short_text *newest)
{
	struct short_text entry = read_entry(index, name.text);
	if (strcmp(json_get_text(scanned, name.text), entry.text) > 0)
		snprintf(entry.text, sizeof entry.text, "%s", json_get_text(scanned, name.text));
	if (strcmp(entry.text, newest->text) > 0)
		*newest = entry;
}

static struct short_text look_up(int index, const json_t *scanned, const char *folder)
{
	auto_arena struct arena arena = { 0 };
	struct short_text newest = { 0 };
	consider(index, scanned, link_name(STARTED_IN, folder), &newest);
	for (; *folder && !text_equal(folder, "/"); folder = path_parent(&arena, folder))
		consider(index, scanned, link_name(WORKS_ON, folder), &newest);
	return newest;
}

/* Returns whether there were any. */
static bool remove_dead_entries(const struct store *store, int index)
{
	auto_arena struct arena arena = { 0 };
	string_list names = { 0 };
	bool has_removed = false;
	if (flock(index, LOCK_EX) < 0)
		return false;
	list_folder(&arena, index, ".", &names);
	vec_each(name, &names) {
		struct short_text entry = read_entry(index, *name);
		if (has_run(store, &entry))
			continue;
		unlinkat(index, SCANNED, 0);
		has_removed |= unlinkat(index, *name, 0) == 0;
	}
	flock(index, LOCK_UN);
	return has_removed;
}

void last_prune(const struct store *store)
{
	auto_close int index = open_index(store);
	if (remove_dead_entries(store, index))
		json_decref(scan_logs(store, index, -1));
}

/* Whether a run that is not in the index could be newer than the entry. */
static bool may_be_outdated(const struct store *store, const struct short_text *entry,
			    int64_t scanned_ms)
{
	if (!entry->text[0])
		return modified_ms(store->fd, "runs") >= scanned_ms;
	int64_t unindexed_ms = modified_ms(store->fd, UNINDEXED_LAST);
	return unindexed_ms >= 0 && unindexed_ms >= scanned_ms &&
	       strcmp(format_moment(unindexed_ms).text, entry->text) > 0;
}

int last_find(const struct store *store, struct run *run, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_close int index = open_index(store);
	const char *current = path_real(&arena, ".");
	if (!current)
		return fail_errno(err, "cannot find the current folder, on which `last` depends");
	struct short_text entry = look_up(index, NULL, current);
	bool was_removed = entry.text[0] && !has_run(store, &entry);
	if (was_removed)
		remove_dead_entries(store, index);
	int64_t scanned_ms = modified_ms(index, SCANNED);
	if (was_removed || may_be_outdated(store, &entry, scanned_ms)) {
		json_auto_t *scanned = scan_logs(store, index, scanned_ms);
		entry = look_up(index, scanned, current);
	}
	if (strlen(entry.text) <= RUN_ID_LEN)
		return fail(
			err,
			"there is no run 'last' for %s: none was started there, or has it in its "
			"workspace; `cordon ps --all` lists the runs of every folder",
			current);
	return run_open(store, id_of(&entry), run) < 0
		       ? fail_errno(err, "cannot open run %s", id_of(&entry))
		       : 0;
}
