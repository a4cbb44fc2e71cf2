#include "workspace/view/writer.h"

#include <fcntl.h>

#include "base/path.h"
#include "base/text.h"

struct view_writer writer_open(const struct stage *stage, const struct overlay *overlay,
			       const struct identity *identity)
{
	return (struct view_writer){
		stage, overlay,
		overlay ? (struct owner){ identity->host_uid, identity->host_gid } : stage->owner,
		NEW_REACH(overlay ? overlay->own : stage->tree, S_IRWXU)
	};
}

void writer_end(struct view_writer *writer)
{
	reach_end(&writer->reach);
	cursor_close(&writer->on_host);
}

/* Before a start, a walk of the host is being copied. Later, each path is judged as it is now. */
int writer_open_on_host(struct view_writer *writer, const char *path, int flags)
{
	int host = writer->stage->host;
	return writer->keeps_times ? cursor_open(&writer->on_host, host, path, flags)
				   : open_beneath(host, path, flags);
}

void writer_begin_step(const struct view_writer *writer)
{
	if (writer->overlay)
		identity_create_as(writer->owner.uid, writer->owner.gid);
}

void writer_end_step(const struct view_writer *writer)
{
	if (writer->overlay)
		identity_create_as(0, getegid());
}

static bool stat_on_host(struct view_writer *writer, const char *path, struct stat *st)
{
	auto_close int handle = writer_open_on_host(writer, path, O_PATH | O_DIRECTORY);
	return handle >= 0 && fstat(handle, st) == 0;
}

int writer_enter(struct view_writer *writer, const char *path, const char **name)
{
	auto_arena struct arena arena = { 0 };
	const char *parent = path_parent(&arena, path);
	bool is_entered = writer->reach.parent >= 0 &&
			  text_equal(buf_text(&writer->reach.parent_path), parent);
	int folder = reach_parent(&writer->reach, path, name);
	if (folder < 0 ? errno != ENOENT : is_entered || !writer->keeps_times || !*parent)
		return folder;
	struct stat st;
	bool is_known = stat_on_host(writer, parent, &st);
	if (folder >= 0)
		return is_known && reach_owe(&writer->reach, parent, st.st_mode, &st.st_mtim) < 0
			       ? -1
			       : folder;
	if (writer_add_folder(writer, parent, is_known ? st.st_mode : 0755,
			      is_known && writer->keeps_times ? &st.st_mtim : NULL) < 0)
		return -1;
	return reach_parent(&writer->reach, path, name);
}

int writer_add_folder(struct view_writer *writer, const char *path, mode_t mode,
		      const struct timespec *time)
{
	const char *name;
	struct stat st;
	int folder = writer_enter(writer, path, &name);
	if (folder < 0 ||
	    (mkdirat(folder, name, (mode & 0777) | S_IRWXU) == 0
		     ? entry_give(folder, name, writer->owner) < 0
		     : errno != EEXIST) ||
	    fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return -1;
	errno = EEXIST;
	return S_ISDIR(st.st_mode)
		       ? reach_owe(&writer->reach, path, mode, time ? time : &st.st_mtim)
		       : -1;
}
