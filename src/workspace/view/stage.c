#include "workspace/view/stage.h"

#include <inttypes.h>
#include <poll.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"

#define HEADER_FILE "stage.json"
#define INCOMPLETE_FILE "incomplete"
#define BASELINE_FILE "baseline"
#define BASELINE_DRAFT "baseline.new"
#define BASELINE_END "end"
#define LARGEST_BASELINE (3 * GIB)

enum {
	LOCK_RETRY_MS = 20
};

int compare_paths(const void *left, const void *right)
{
	return path_compare(*(const char *const *)left, *(const char *const *)right);
}

bool paths_have(const string_list *sorted, const char *path)
{
	return sorted->len && bsearch(&path, sorted->at, sorted->len, sizeof path, compare_folded);
}

struct original *stage_find(const struct stage *stage, const char *path)
{
	return stage->baseline.len ? bsearch(&path, stage->baseline.at, stage->baseline.len,
					     sizeof *stage->baseline.at, compare_paths)
				   : NULL;
}

int stage_check_size(size_t count, size_t *bytes, const char *path, struct error *err)
{
	*bytes += strlen(path);
	if (count < STAGE_MOST_ENTRIES && *bytes <= STAGE_MOST_PATH_BYTES)
		return 0;
	return fail(err, "there are more than %d files and folders, or %s of paths",
		    STAGE_MOST_ENTRIES, format_size(STAGE_MOST_PATH_BYTES).text);
}

/* Each entry is seven numbers, a digest and the path, and ends in a NUL. */
int stage_save_baseline(struct stage *stage, struct error *err)
{
	auto_buf struct buf text = { 0 };
	char hex[2 * DIGEST_LEN + 1];
	vec_sort(&stage->baseline, compare_paths);
	vec_each(file, &stage->baseline)
		buf_printf(
			&text, "%x %x %jx %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 " %s %s%c",
			file->mode, file->flags, (uintmax_t)file->size, file->in_copy.ino,
			(uint64_t)file->in_copy.changed, file->on_host.ino,
			(uint64_t)file->on_host.changed,
			sodium_bin2hex(hex, sizeof hex, file->digest, DIGEST_LEN), file->path, 0);
	buf_add_text(&text, BASELINE_END);
	/* Files are pruned on the strength of a later version, so that one must be on the disk. */
	bool is_first = faccessat(stage->dir, BASELINE_FILE, F_OK, 0) < 0;
	auto_close int fd =
		openat(stage->dir, BASELINE_DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (fd >= 0 && write_all(fd, text.data, text.len) == 0 && (is_first || fsync(fd) == 0) &&
	    renameat(stage->dir, BASELINE_DRAFT, stage->dir, BASELINE_FILE) == 0)
		return 0;
	error_format(err, errno, "cannot write the list of staged files");
	unlinkat(stage->dir, BASELINE_DRAFT, 0);
	return -1;
}

static bool is_plain_path(const char *path)
{
	for (const char *name = path;; name++) {
		size_t len = strcspn(name, "/");
		if (len <= 2 && strspn(name, ".") == len)
			return false;
		name += len;
		if (!*name)
			return true;
	}
}

static bool parse_original(struct arena *arena, const char *text, struct original *file)
{
	uint64_t numbers[7];
	const size_t hex_len = 2 * (size_t)DIGEST_LEN;
	array_each(number, numbers) {
		char *end;
		*number = strtoull(text, &end, 16);
		if (end == text || *end != ' ')
			return false;
		text = end + 1;
	}
	*file = (struct original){ .mode = (mode_t)numbers[0],
				   .flags = (unsigned)numbers[1],
				   .size = (off_t)numbers[2],
				   .in_copy = { numbers[3], (int64_t)numbers[4] },
				   .on_host = { numbers[5], (int64_t)numbers[6] } };
	if (strcspn(text, " ") != hex_len || !text[hex_len] ||
	    sodium_hex2bin(file->digest, DIGEST_LEN, text, hex_len, NULL, NULL, NULL) < 0)
		return false;
	file->path = arena_strdup(arena, text + hex_len + 1);
	return is_plain_path(file->path);
}

static int load_baseline(struct stage *stage, struct error *err)
{
	auto_buf struct buf text = { 0 };
	struct original file;
	if (read_file(stage->dir, BASELINE_FILE, LARGEST_BASELINE, &text) < 0)
		return fail_errno(err, "cannot read its baseline");
	struct slice rest = slice_of(&text);
	for (const char *line; slice_take_string(&rest, &line);) {
		if (!parse_original(stage->arena, line, &file) ||
		    (stage->baseline.len &&
		     path_compare(stage->baseline.at[stage->baseline.len - 1].path, file.path) >=
			     0))
			return fail(err, "its baseline is damaged");
		vec_push(stage->arena, &stage->baseline, file);
	}
	if (!rest.len || !text_equal((const char *)rest.ptr, BASELINE_END))
		return fail(err, "its baseline is cut short");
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

int stage_save(struct stage *stage, const struct sweep_plan *sweep_plan, struct error *err)
{
	auto_buf struct buf line = { 0 };
	json_auto_t *header = json_pack(
		"{sisIsIsososo}", "v", STAGE_VERSION, "owner", (json_int_t)stage->owner, "group",
		(json_int_t)stage->group, "watch", sweep_plan_to_json(sweep_plan), "hidden",
		paths_to_json(&stage->hidden), "pinned", paths_to_json(&stage->pinned));
	json_add_line(&line, header);
	if (stage_save_baseline(stage, err) < 0)
		return -1;
	if (replace_file(stage->dir, HEADER_FILE, line.data, line.len) < 0)
		return fail_errno(err, "cannot write " HEADER_FILE);
	return 0;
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

static int read_header(struct stage *stage, const json_t *header, struct error *err)
{
	struct arena *arena = stage->arena;
	const json_t *sweep_plan = json_object_get(header, "watch");
	if (json_get_int(header, "v") > STAGE_VERSION)
		return fail(err, "a newer version of cordon made it");
	stage->workspace = json_get_path(arena, sweep_plan, "workspace");
	stage->owner = (uid_t)json_get_int(header, "owner");
	stage->group = (gid_t)json_get_int(header, "group");
	if (!stage->workspace || stage->workspace[0] != '/' ||
	    !paths_from_json(arena, json_object_get(header, "hidden"), &stage->hidden) ||
	    !paths_from_json(arena, json_object_get(header, "pinned"), &stage->pinned))
		return fail(err, HEADER_FILE " is damaged");
	if (sweep_plan_from_json(arena, sweep_plan, &stage->sweep_plan, err) < 0)
		return -1;
	/* The rules know each file by the path that it had at the start. */
	stage->sweep_plan.rules.roots.at[0].path = stage->workspace;
	vec_each(file, &stage->sweep_plan.guarded) {
		const char *below = path_within(stage->workspace, file->path);
		if (below)
			vec_push(arena, &stage->guarded, below);
	}
	vec_sort(&stage->guarded, compare_folded);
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
	stage->dir = open_beneath(stage->run->dir, STAGE_FOLDER, O_RDONLY | O_DIRECTORY);
	if (stage->dir < 0)
		return errno == ENOENT ? 0 : fail_errno(err, "cannot open its folder");
	if (timeout_ms && flock_within(stage->dir, LOCK_EX, *timeout_ms) < 0)
		return fail_errno(err, "another cordon command is using it");
	json_auto_t *header = json_read_file(stage->dir, HEADER_FILE);
	if (!header)
		return errno == ENOENT ? 0 : fail_errno(err, "cannot read " HEADER_FILE);
	if (read_header(stage, header, err) < 0 || (timeout_ms && load_baseline(stage, err) < 0))
		return -1;
	stage->tree = open_beneath(stage->dir, STAGE_TREE, O_PATH | O_DIRECTORY);
	if (stage->tree < 0)
		return fail_errno(err, "cannot open the copy");
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	stage->host = open_beneath(slash, stage->workspace + 1, O_PATH | O_DIRECTORY);
	return 1;
}

static int open_stage(struct arena *arena, const struct run *run, const int *timeout_ms,
		      struct stage *stage, struct error *err)
{
	*stage = NO_STAGE;
	stage->arena = arena;
	stage->run = run;
	int found = open_parts(stage, timeout_ms, err);
	return found < 0 ? fail_within(err, "cannot open the staged workspace of run %s", run->id)
			 : found;
}

int stage_open(struct arena *arena, const struct run *run, struct stage *stage, struct error *err)
{
	return open_stage(arena, run, NULL, stage, err);
}

int stage_take(struct arena *arena, const struct run *run, int timeout_ms, struct stage *stage,
	       struct error *err)
{
	return open_stage(arena, run, &timeout_ms, stage, err);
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

int stage_drop(const struct run *run, struct error *err)
{
	if (unlinkat(run->dir, STAGE_FOLDER "/" HEADER_FILE, 0) < 0 && errno != ENOENT)
		return fail_errno(err, "cannot remove the staged workspace of run %s", run->id);
	if (tree_remove(run->dir, STAGE_FOLDER, err) < 0)
		return fail_within(err, "cannot remove the staged workspace of run %s", run->id);
	return 0;
}
