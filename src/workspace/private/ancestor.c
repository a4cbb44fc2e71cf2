#include "workspace/private/ancestor.h"

#include "base/path.h"
#include "base/text.h"
#include "workspace/git/refs.h"
#include "workspace/view/layer.h"

#define RESUMED_FILE "resumed.json"
#define HEAD_FILE "head.json"
#define LARGEST_REFS (256 * MIB)

int note_resumed(const struct run *run, const char *heir, struct error *err)
{
	json_auto_t *note = json_pack("{siss}", "v", RECORD_VERSION, "by", heir);
	return json_write_file(run->dir, RESUMED_FILE, note) < 0
		       ? fail_errno(err, "cannot write in the folder of run %s", run->id)
		       : 0;
}

int check_not_resumed(const struct run *run, struct error *err)
{
	json_auto_t *note = json_read_file(run->dir, RESUMED_FILE);
	return note ? fail(err, "run %s was resumed as %.12s, which has the changes that waited",
			   run->id, json_get_text(note, "by"))
		    : 0;
}

struct git_files {
	struct arena *arena;
	const struct stage *stage;
	const char *common, *own; /* below the stage's top */
};

static const char *read_in_view(void *user, const char *name)
{
	const struct git_files *files = user;
	const struct stage *stage = files->stage;
	const char *path = path_join(files->arena,
				     text_equal(name, "HEAD") ? files->own : files->common, name);
	const struct original *original = stage_find(stage, path);
	auto_buf struct buf text = { 0 };
	bool is_on_host = stage->is_layer ? layer_look(stage->tree, path) == SHOWS_HOST
					  : original && original->flags & SETTLED;
	if (paths_have(&stage->hidden, path) || strstr(name, "..") ||
	    entry_content(is_on_host ? stage->host : stage->tree, path, LARGEST_REFS, &text) < 0)
		return NULL;
	return arena_strdup(files->arena, buf_text(&text));
}

const char *view_head(struct arena *arena, const struct stage *work, const struct stage *git)
{
	struct git_files files = { arena, git ? git : work, git ? "" : ".git", ".git" };
	const char *own;
	if (git && (!git_common_folder(arena, work->workspace, &own) ||
		    !(files.own = path_within(git->workspace, own))))
		return NULL;
	return git_resolve(arena, "HEAD", read_in_view, &files);
}

void note_head(const struct run *run, const char *commit)
{
	json_auto_t *note =
		json_pack("{siss}", "v", RECORD_VERSION, "commit", commit ? commit : "");
	json_write_file(run->dir, HEAD_FILE, note);
}

const char *noted_head(struct arena *arena, const struct run *run)
{
	json_auto_t *note = json_read_file(run->dir, HEAD_FILE);
	const char *commit = git_commit_in(arena, json_get_text(note, "commit"));
	return !note ? NULL : commit ? commit : "";
}
