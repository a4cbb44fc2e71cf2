#include "workspace/view/stage.h"

#include <inttypes.h>
#include <poll.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/path.h"
#include "base/text.h"
#include "workspace/view/listing.h"
#include "workspace/view/trash.h"

#define HEADER_FILE "stage.json"
#define INCOMPLETE_FILE "incomplete"
#define BASELINE_DRAFT "baseline.new"
#define LARGEST_BASELINE (3 * GIB)

enum {
	LOCK_RETRY_MS = 20,
	WRITTEN_AT_ONCE = 256 << 10
};

const char *const stage_folders[] = { STAGE_FOLDER, GIT_STAGE_FOLDER };

bool paths_have(const string_list *sorted, const char *path)
{
	return sorted->len && bsearch(&path, sorted->at, sorted->len, sizeof path, compare_folded);
}

/* A file that the host has had since before the run can be listed again, and is not stored. */
static bool is_implied(const struct stage *stage, const struct original *original)
{
	return stage->is_layer && !S_ISDIR(original->mode) &&
	       (original->flags & (IN_LOWER | HAS_DIGEST | SETTLED)) == IN_LOWER &&
	       original->on_host.changed < stage->started;
}

static void note_saved(struct stage *stage)
{
	struct stat st = { 0 };
	fstatat(stage->dir, BASELINE_FILE, &st, 0);
	stage->saved = stamp_of(&st);
}

int baseline_write(int fd, const void *user)
{
	const struct stage *stage = user;
	auto_buf struct buf text = { 0 };
	vec_each(original, &stage->baseline) {
		if (!is_implied(stage, original))
			original_encode(original, stage->version, &text);
		if (text.len < WRITTEN_AT_ONCE)
			continue;
		if (write_all(fd, text.data, text.len) < 0)
			return -1;
		buf_truncate(&text, 0);
	}
	buf_add_text(&text, ORIGINALS_END);
	return write_all(fd, text.data, text.len);
}

int stage_save_baseline(struct stage *stage, bool is_durable, struct error *err)
{
	auto_close int fd =
		openat(stage->dir, BASELINE_DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (fd >= 0 && baseline_write(fd, stage) == 0 && (!is_durable || fsync(fd) == 0) &&
	    renameat(stage->dir, BASELINE_DRAFT, stage->dir, BASELINE_FILE) == 0) {
		note_saved(stage);
		return 0;
	}
	error_format(err, errno, "cannot write the list of staged files");
	unlinkat(stage->dir, BASELINE_DRAFT, 0);
	return -1;
}

int baseline_read(struct arena *arena, int dir, int version, original_list *list, struct error *err)
{
	auto_buf struct buf text = { 0 };
	if (read_file(dir, BASELINE_FILE, LARGEST_BASELINE, &text) < 0)
		return fail_errno(err, "cannot read its baseline");
	return originals_decode(arena, slice_of(&text), version, list, err);
}

/* A folder that is moved in keeps the times of its files, which the sandbox has never seen. */
static bool is_in_known_folder(const struct stage *stage, const original_list *host,
			       const char *path)
{
	auto_arena struct arena arena = { 0 };
	const char *folder = path_parent(&arena, path);
	const struct original *known = stage_find(stage, folder),
			      *now = originals_find(host, folder);
	return !*folder || (known && now && known->on_host.ino == now->on_host.ino);
}

static int add_implied(struct stage *stage, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct lister lister = { &arena, stage->host, &stage->baseline };
	original_list implied = { 0 };
	if (stage->host >= 0 && list_host(&lister, "", err) < 0)
		return -1;
	vec_sort(&lister.entries, compare_paths);
	vec_each(entry, &lister.entries) {
		entry->flags = IN_LOWER | BY_MTIME;
		if (entry->mode && is_implied(stage, entry) && !stage_find(stage, entry->path) &&
		    is_in_known_folder(stage, &lister.entries, entry->path))
			vec_push(&arena, &implied, *entry);
	}
	originals_update(stage->lasting, &stage->baseline, &implied);
	return 0;
}

static int load_baseline(struct stage *stage, struct error *err)
{
	note_saved(stage);
	if (baseline_read(stage->lasting, stage->dir, stage->version, &stage->baseline, err) < 0)
		return -1;
	return stage->is_layer ? add_implied(stage, err) : 0;
}

int stage_relock(struct stage *stage, int timeout_ms, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	original_list stored = { 0 }, updates = { 0 };
	struct stat st;
	if (flock_within(stage->dir, LOCK_EX, timeout_ms) < 0)
		return fail_errno(err, "another cordon command is using the changes of run %s",
				  stage->run->id);
	if (fstatat(stage->dir, BASELINE_FILE, &st, 0) == 0 && stamp_matches(stage->saved, &st))
		return 0;
	if (baseline_read(&arena, stage->dir, stage->version, &stored, err) < 0) {
		stage_unlock(stage);
		return fail_within(err, "cannot open the staged workspace of run %s",
				   stage->run->id);
	}
	vec_each(original, &stage->baseline)
		if (!is_implied(stage, original) && !originals_find(&stored, original->path))
			vec_push(&arena, &updates, (struct original){ original->path });
	vec_extend(&arena, &updates, &stored);
	originals_update(stage->lasting, &stage->baseline, &updates);
	note_saved(stage);
	return 0;
}

static json_t *paths_to_json(const string_list *paths)
{
	json_t *list = json_array();
	vec_each(path, paths) {
		json_t *item = json_object();
		json_put_bytes(item, "path", *path, strlen(*path));
		json_push(list, item);
	}
	return list;
}

int stage_save_header(struct stage *stage, struct error *err)
{
	json_auto_t *header =
		json_pack("{sisIsIsIsbsbsbsosososo}", "v", stage->version, "owner",
			  (json_int_t)stage->owner.uid, "group", (json_int_t)stage->owner.gid,
			  "started", (json_int_t)stage->started, "layer", stage->is_layer,
			  "git_folder", stage->is_git_folder, "synced", stage->is_synced, "watch",
			  sweep_plan_to_json(&stage->sweep_plan), "hidden",
			  paths_to_json(&stage->hidden), "pinned", paths_to_json(&stage->pinned),
			  "programs", paths_to_json(&stage->program_folders));
	json_put_bytes(header, "root", stage->workspace, strlen(stage->workspace));
	return json_write_file(stage->dir, HEADER_FILE, header) < 0
		       ? fail_errno(err, "cannot write " HEADER_FILE)
		       : 0;
}

static bool paths_from_json(struct arena *arena, const json_t *list, string_list *paths)
{
	json_each(item, list) {
		const char *path = json_get_path(arena, item, "path");
		if (!path)
			return false;
		vec_push(arena, paths, path);
	}
	vec_sort(paths, compare_folded);
	return json_is_array(list);
}

/* The rules know each file by the path that it had at the start. */
void stage_adopt_plan(struct stage *stage, const struct sweep_plan *sweep_plan)
{
	struct path_rules *rules = &stage->sweep_plan.rules;
	stage->sweep_plan = *sweep_plan;
	stage->sweep_plan.root_fds.len = 0;
	stage->sweep_plan.awaited = (string_list){ 0 };
	vec_extend(stage->lasting, &stage->sweep_plan.awaited, &sweep_plan->awaited);
	memset(&rules->roots, 0, sizeof rules->roots);
	vec_push(stage->lasting, &rules->roots,
		 (struct granted_root){ stage->workspace, stage->workspace, .write = true,
					.is_workspace = true });
	vec_each(file, &sweep_plan->guarded) {
		const char *below = path_within(stage->workspace, file->path);
		if (below)
			vec_push(stage->lasting, &stage->guarded, below);
	}
	vec_sort(&stage->guarded, compare_folded);
}

static int read_header(struct stage *stage, const json_t *header, struct error *err)
{
	struct arena *arena = stage->arena;
	const json_t *sweep_plan = json_object_get(header, "watch");
	struct sweep_plan saved;
	if (json_get_int(header, "v") > STAGE_VERSION)
		return fail(err, "a newer version of cordon made it");
	stage->version = (int)json_get_int(header, "v");
	stage->workspace = stage->version > 1 ? json_get_path(arena, header, "root")
					      : json_get_path(arena, sweep_plan, "workspace");
	stage->owner = (struct owner){ (uid_t)json_get_int(header, "owner"),
				       (gid_t)json_get_int(header, "group") };
	stage->started = json_get_int(header, "started");
	stage->is_layer = json_get_bool(header, "layer");
	stage->is_git_folder = json_get_bool(header, "git_folder");
	stage->is_synced = json_get_bool(header, "synced");
	paths_from_json(arena, json_object_get(header, "programs"), &stage->program_folders);
	if (!stage->workspace || stage->workspace[0] != '/' ||
	    !paths_from_json(arena, json_object_get(header, "hidden"), &stage->hidden) ||
	    !paths_from_json(arena, json_object_get(header, "pinned"), &stage->pinned))
		return fail(err, HEADER_FILE " is damaged");
	if (sweep_plan_from_json(arena, sweep_plan, &saved, err) < 0)
		return -1;
	if (!saved.rules.policy->workspace.path)
		return fail(err, HEADER_FILE " is damaged");
	stage_adopt_plan(stage, &saved);
	return 0;
}

int flock_within(int fd, int operation, int timeout_ms)
{
	int64_t end = steady_clock_ms() + timeout_ms;
	while (flock(fd, operation | (timeout_ms == WAIT_FOR_LOCK ? 0 : LOCK_NB)) < 0) {
		if (errno != EINTR && (errno != EWOULDBLOCK || steady_clock_ms() >= end))
			return -1;
		poll(NULL, 0, LOCK_RETRY_MS);
	}
	return 0;
}

/* timeout_ms is NULL for no lock and no baseline. */
static int open_parts(struct stage *stage, const int *timeout_ms, struct error *err)
{
	stage->dir = open_beneath(stage->run->dir, stage->folder, O_RDONLY | O_DIRECTORY);
	if (stage->dir < 0)
		return errno == ENOENT ? 0 : fail_errno(err, "cannot open its folder");
	if (timeout_ms && flock_within(stage->dir, LOCK_EX, *timeout_ms) < 0)
		return fail_errno(err, "another cordon command is using it");
	json_auto_t *header = json_read_file(stage->dir, HEADER_FILE);
	if (!header)
		return errno == ENOENT ? 0 : fail_errno(err, "cannot read " HEADER_FILE);
	if (read_header(stage, header, err) < 0)
		return -1;
	stage->tree = open_beneath(stage->dir, STAGE_TREE, O_PATH | O_DIRECTORY);
	if (stage->tree < 0)
		return fail_errno(err, "cannot open the copy");
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	stage->host = open_beneath(slash, stage->workspace + 1, O_PATH | O_DIRECTORY);
	return timeout_ms && load_baseline(stage, err) < 0 ? -1 : 1;
}

static int open_stage(struct arena *arena, const struct run *run, const char *folder,
		      const int *timeout_ms, struct stage *stage, struct error *err)
{
	*stage = NO_STAGE;
	stage->arena = stage->lasting = arena;
	stage->folder = folder;
	stage->run = run;
	int found = open_parts(stage, timeout_ms, err);
	return found < 0 ? fail_within(err, "cannot open the staged workspace of run %s", run->id)
			 : found;
}

int stage_open(struct arena *arena, const struct run *run, const char *folder, struct stage *stage,
	       struct error *err)
{
	return open_stage(arena, run, folder, NULL, stage, err);
}

int stage_take(struct arena *arena, const struct run *run, const char *folder, int timeout_ms,
	       struct stage *stage, struct error *err)
{
	return open_stage(arena, run, folder, &timeout_ms, stage, err);
}

void stage_unlock(const struct stage *stage)
{
	flock(stage->dir, LOCK_UN);
}

void stage_close(struct stage *stage)
{
	close_fd(&stage->dir);
	close_fd(&stage->tree);
	close_fd(&stage->host);
}

int stage_mark_incomplete(const struct stage *stage, bool is_incomplete, struct error *err)
{
	int status = is_incomplete ? create_file(stage->dir, INCOMPLETE_FILE, 0600, "", 0)
				   : unlinkat(stage->dir, INCOMPLETE_FILE, 0);
	return status == 0 || errno == (is_incomplete ? EEXIST : ENOENT)
		       ? 0
		       : fail_errno(err, "cannot write in the run's folder");
}

bool stage_is_incomplete(const struct stage *stage)
{
	return faccessat(stage->dir, INCOMPLETE_FILE, F_OK, 0) == 0 || errno != ENOENT;
}

bool run_has_stage(const struct run *run)
{
	return array_any(folder, stage_folders,
			 faccessat(run->dir, entry_path(*folder, HEADER_FILE).text, F_OK, 0) == 0);
}

int stage_disown(const struct run *run, const char *folder, struct error *err)
{
	if (unlinkat(run->dir, entry_path(folder, HEADER_FILE).text, 0) < 0 && errno != ENOENT)
		return fail_errno(err, "cannot remove the staged workspace of run %s", run->id);
	return 0;
}

int stage_drop(const struct run *run, const char *folder, struct error *err)
{
	if (stage_disown(run, folder, err) < 0)
		return -1;
	if (trash_put(run, run->dir, folder, err) < 0)
		return fail_within(err, "cannot remove the staged workspace of run %s", run->id);
	return 0;
}
