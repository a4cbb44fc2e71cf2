#include "workspace/scan/held.h"

#include <sodium.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"

#define HELD_LIST "held.jsonl"

static int open_held_folder(const struct run *run)
{
	return make_dirs_beneath(run->dir, HELD_FOLDER, 0700);
}

int held_take(const struct run *run, int dir, const char *name, const char *root, const char *path,
	      struct error *err)
{
	uint8_t random[8];
	char slot[2 * sizeof random + 1];
	randombytes_buf(random, sizeof random);
	sodium_bin2hex(slot, sizeof slot, random, sizeof random);
	json_auto_t *entry = json_pack("{siss}", "v", RECORD_VERSION, "slot", slot);
	json_put_bytes(entry, "root", root, strlen(root));
	json_put_bytes(entry, "path", path, strlen(path));
	auto_buf struct buf line = { 0 };
	json_add_line(&line, entry);

	/* The list comes first, so that a crash cannot leave a file with no way home. */
	auto_close int folder = open_held_folder(run);
	auto_close int list =
		openat(run->dir, HELD_LIST, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	if (folder < 0 || list < 0 || write_all(list, line.data, line.len) < 0)
		return fail_errno(err, "cannot write in the run's folder");
	return tree_move(dir, name, folder, slot, err);
}

/* places has each path's position in files, counted from 1. */
static void add_newest(struct arena *arena, json_t *places, held_list *files, struct held_file file)
{
	const char *whole = path_join(arena, file.root, file.path);
	size_t place = (size_t)json_get_int(places, whole);
	if (place) {
		file.earlier = files->at[place - 1].earlier + 1;
		files->at[place - 1] = file;
		return;
	}
	vec_push(arena, files, file);
	json_object_set_new_nocheck(places, whole, json_integer((json_int_t)files->len));
}

int held_read(struct arena *arena, const struct run *run, held_list *files, struct error *err)
{
	auto_buf struct buf text = { 0 };
	json_auto_t *places = json_object();
	if (read_file(run->dir, HELD_LIST, 2 * GIB, &text) < 0)
		return errno == ENOENT
			       ? 0
			       : fail_errno(err, "cannot read the held files of run %s", run->id);
	for (struct slice rest = slice_of(&text), line; slice_take_until(&rest, '\n', &line);) {
		json_auto_t *entry = json_parse(line);
		struct held_file file = { json_get_path(arena, entry, "root"),
					  json_get_path(arena, entry, "path"),
					  json_get_path(arena, entry, "slot") };
		struct stat st;
		if (file.root && file.path && file.slot && text_only(file.slot, ALPHANUMERIC) &&
		    fstatat(run->dir, path_join(arena, HELD_FOLDER, file.slot), &st,
			    AT_SYMLINK_NOFOLLOW) == 0)
			add_newest(arena, places, files, file);
	}
	return 0;
}

/* A folder that root makes belongs to whoever owns the place, or the owner could not use it. */
int open_destination(struct arena *arena, int top, const char *folder)
{
	auto_close int dir = open_beneath(top, folder, O_PATH | O_DIRECTORY);
	if (dir >= 0 || errno != ENOENT || !*folder)
		return take_fd(&dir);
	struct stat st;
	auto_close int parent = open_destination(arena, top, path_parent(arena, folder));
	if (parent < 0 || fstat(parent, &st) < 0 || mkdirat(parent, path_name(folder), 0777) < 0 ||
	    (geteuid() == 0 &&
	     fchownat(parent, path_name(folder), st.st_uid, st.st_gid, AT_SYMLINK_NOFOLLOW) < 0))
		return -1;
	return open_beneath(parent, path_name(folder), O_PATH | O_DIRECTORY);
}

int held_give_back(const struct run *run, const struct held_file *file, const char *to_folder,
		   struct error *err)
{
	auto_arena struct arena arena = { 0 };
	const char *top_path = to_folder ? to_folder : file->root, *name = path_name(file->path);
	auto_close int folder = open_held_folder(run);
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	auto_close int top = to_folder ? open_destination(&arena, slash, top_path + 1)
				       : open_beneath(slash, top_path + 1, O_PATH | O_DIRECTORY);
	auto_close int parent =
		top < 0 ? -1 : open_destination(&arena, top, path_parent(&arena, file->path));
	struct stat st;
	if (parent < 0 && (errno == ELOOP || errno == ENOTDIR))
		return fail(err,
			    "a folder on the way to it in %s is now a link or a file; use --to DIR",
			    top_path);
	if (folder < 0 || parent < 0)
		return fail_errno(err, "cannot open its folder in %s", top_path);
	if (fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) == 0)
		return fail(err,
			    "%s has a file of that name already; move it away, or use --to DIR",
			    top_path);
	return to_folder ? tree_copy(folder, file->slot, parent, name, err)
			 : tree_move(folder, file->slot, parent, name, err);
}
