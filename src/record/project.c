#include "record/project.h"

#include <sys/file.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"

#define PROJECT_FILE "project.json"

static const char *folder_of(struct arena *arena, const char *project)
{
	return path_join(arena, PROJECTS_FOLDER, short_digest(project).text);
}

/* A project that has none yet gets an empty one. */
static json_t *read_record(struct arena *arena, const struct store *store, const char *project,
			   struct error *err)
{
	const char *path = path_join(arena, folder_of(arena, project), PROJECT_FILE);
	json_auto_t *record = json_read_file(store->fd, path);
	if (!record && errno == ENOENT) {
		record = json_pack("{sis[]}", "v", PROJECT_VERSION, "allow");
		json_put_bytes(record, "path", project, strlen(project));
	}
	if (!record)
		return fail_null_errno(err, "cannot read %s/%s", store->path, path);
	if (json_get_int(record, "v") != PROJECT_VERSION ||
	    !json_is_array(json_object_get(record, "allow")))
		return fail_null(err, "%s/%s is damaged, or of a later version of cordon",
				 store->path, path);
	return json_incref(record);
}

static int open_locked(struct arena *arena, const struct store *store, const char *project,
		       struct error *err)
{
	auto_close int made = make_dirs_beneath(store->fd, folder_of(arena, project), 0700);
	auto_close int dir = made < 0 ? -1 : open_beneath(made, "", O_RDONLY | O_DIRECTORY);
	if (dir < 0 || TEMP_FAILURE_RETRY(flock(dir, LOCK_EX)) < 0)
		return fail_errno(err, "cannot open the state of the project in %s", store->path);
	return take_fd(&dir);
}

static int write_record(int dir, const json_t *record, struct error *err)
{
	return json_write_file(dir, PROJECT_FILE, record) < 0
		       ? fail_errno(err, "cannot write the state of the project")
		       : 0;
}

int project_claim(struct arena *arena, const struct store *store, const char *project,
		  const char *name, struct project_slot *slot, struct error *err)
{
	auto_close int dir = open_locked(arena, store, project, err);
	json_auto_t *record = dir < 0 ? NULL : read_record(arena, store, project, err);
	if (!record ||
	    (faccessat(dir, PROJECT_FILE, F_OK, 0) < 0 && write_record(dir, record, err) < 0))
		return -1;
	for (unsigned number = 1; number <= MOST_PROJECT_SLOTS; number++) {
		const char *folder = arena_printf(arena, "%s.%u", name, number);
		const char *path = arena_printf(arena, "%s/%s/%s", store->path,
						folder_of(arena, project), folder);
		/* An earlier sandbox may have closed it. */
		bool is_there = mkdirat(dir, folder, 0700) == 0 ||
				(errno == EEXIST && fchmodat(dir, folder, 0700, 0) == 0);
		auto_close int fd =
			is_there ? open_beneath(dir, folder, O_RDONLY | O_DIRECTORY) : -1;
		if (fd < 0)
			return fail_errno(err, "cannot open %s", path);
		if (flock(fd, LOCK_EX | LOCK_NB) < 0)
			continue;
		futimens(fd, NULL);
		*slot = (struct project_slot){ path, take_fd(&fd), number };
		return 0;
	}
	return fail(err, "%d runs of this project have a cache or an agent's home already",
		    MOST_PROJECT_SLOTS);
}

int project_hosts(struct arena *arena, const struct store *store, const char *project,
		  string_list *hosts, struct error *err)
{
	json_auto_t *record = read_record(arena, store, project, err);
	string_list stored = json_strings(arena, json_object_get(record, "allow"));
	vec_each(host, &stored)
		vec_push(arena, hosts, arena_strdup(arena, *host));
	return record ? 0 : -1;
}

int project_set_host(const struct store *store, const char *project, const char *host,
		     bool is_allowed, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_close int dir = open_locked(&arena, store, project, err);
	json_auto_t *record = dir < 0 ? NULL : read_record(&arena, store, project, err);
	string_list stored = json_strings(&arena, json_object_get(record, "allow")), kept = { 0 };
	if (!record)
		return -1;
	if (list_has(&stored, host) == is_allowed)
		return 0;
	vec_each(other, &stored)
		if (!text_equal(*other, host))
			vec_push(&arena, &kept, *other);
	if (is_allowed)
		vec_push(&arena, &kept, host);
	if (kept.len > MOST_PROJECT_HOSTS)
		return fail(err, "a project may have at most %d hosts", MOST_PROJECT_HOSTS);
	json_put(record, "allow", json_texts(kept.at, kept.len));
	return write_record(dir, record, err) < 0 ? -1 : 1;
}

static int prune_caches(struct arena *arena, int dir, int64_t before_ms, string_list *planned,
			struct error *err)
{
	json_auto_t *record = json_read_file(dir, PROJECT_FILE);
	const char *project = json_get_path(arena, record, "path");
	bool is_gone = project && access(project, F_OK) < 0 && errno == ENOENT;
	string_list names = { 0 };
	list_folder(arena, dir, ".", &names);
	vec_each(name, &names) {
		struct stat st;
		auto_close int cache = text_starts(*name, CACHE_PREFIX)
					       ? open_beneath(dir, *name, O_RDONLY | O_DIRECTORY)
					       : -1;
		if (cache < 0 || flock(cache, LOCK_EX | LOCK_NB) < 0 || fstat(cache, &st) < 0 ||
		    (!is_gone && nanoseconds(st.st_mtim) / 1000000 >= before_ms))
			continue;
		if (planned)
			vec_push(arena, planned, path_real(arena, fd_path(cache).text));
		else if (tree_remove(dir, *name, err) < 0)
			return fail_within(err, "cannot remove a project's cache");
	}
	return 0;
}

int projects_prune(struct arena *arena, const struct store *store, int64_t before_ms,
		   string_list *planned, struct error *err)
{
	string_list names = { 0 };
	list_folder(arena, store->fd, PROJECTS_FOLDER, &names);
	vec_each(name, &names) {
		auto_close int dir =
			open_beneath(store->fd, path_join(arena, PROJECTS_FOLDER, *name),
				     O_RDONLY | O_DIRECTORY);
		if (dir >= 0 && flock(dir, LOCK_EX) == 0 &&
		    prune_caches(arena, dir, before_ms, planned, err) < 0)
			return -1;
	}
	return 0;
}
