#include "workspace/apply/patch.h"

#include "base/text.h"
#include "workspace/apply/hunks.h"

#define LARGEST_TEXT (16 * MIB)
#define EMPTY_BLOB "e69de29"

/* A file or link on one side. */
struct side {
	unsigned git_mode; /* 0 when there is none */
	struct buf text;
	bool is_binary;
};

static void side_free(struct side *side)
{
	buf_free(&side->text);
}

static int side_read(int root, const char *path, struct side *side)
{
	struct stat st;
	auto_close int handle = entry_open(root, path, &st);
	if (handle < 0)
		return errno == ENOENT ? 0 : -1;
	if (S_ISLNK(st.st_mode)) {
		side->git_mode = S_IFLNK;
		return entry_link_target(handle, &side->text);
	}
	if (!S_ISREG(st.st_mode))
		return 0;
	side->git_mode = S_IFREG | (st.st_mode & S_IXUSR ? 0755 : 0644);
	side->is_binary = (uint64_t)st.st_size > LARGEST_TEXT;
	if (side->is_binary)
		return 0;
	auto_close int fd = entry_read(handle);
	if (fd < 0 || read_all(fd, LARGEST_TEXT, &side->text) < 0)
		return -1;
	side->is_binary = strlen(buf_text(&side->text)) != side->text.len;
	return 0;
}

static const char *quoted(struct arena *arena, const char *prefix, const char *path)
{
	auto_buf struct buf text = { 0 };
	if (text_only(path, ALPHANUMERIC "_-+=%@:,./~#[](){}!$&'^"))
		return arena_printf(arena, "%s%s", prefix, path);
	for (const uint8_t *at = (const uint8_t *)path; *at; at++) {
		if (*at < ' ' || *at > '~')
			buf_printf(&text, "\\%03o", *at);
		else
			buf_printf(&text, *at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
	}
	return arena_printf(arena, "\"%s%s\"", prefix, text.data);
}

static void add_lines(struct buf *out, const char *mark, const char *text)
{
	while (*text) {
		size_t len = strcspn(text, "\n");
		buf_add_text(out, mark);
		buf_add(out, text, len);
		buf_add_text(out, text[len] ? "\n" : "\n\\ No newline at end of file\n");
		text += len + (text[len] != '\0');
	}
}

static void add_whole(struct buf *out, const char *old_name, const char *new_name,
		      const struct side *side, bool is_new)
{
	size_t lines = 0;
	buf_printf(out, "diff --git %s %s\n%s file mode %o\n", old_name, new_name,
		   is_new ? "new" : "deleted", side->git_mode);
	for (size_t i = 0; i < side->text.len; i++)
		lines += side->text.data[i] == '\n' || i + 1 == side->text.len;
	if (!lines)
		buf_add_text(out, is_new ? "index 0000000.." EMPTY_BLOB "\n"
					 : "index " EMPTY_BLOB "..0000000\n");
	else if (is_new)
		buf_printf(out, "--- /dev/null\n+++ %s\n@@ -0,0 +1,%zu @@\n", new_name, lines);
	else
		buf_printf(out, "--- %s\n+++ /dev/null\n@@ -1,%zu +0,0 @@\n", old_name, lines);
	add_lines(out, is_new ? "+" : "-", buf_text(&side->text));
}

static void add_sides(struct buf *out, const char *old_name, const char *new_name,
		      const struct side *old, const struct side *new)
{
	bool same_text = text_equal(buf_text(&old->text), buf_text(&new->text));
	if (same_text && old->git_mode == new->git_mode)
		return;
	if (!S_ISREG(old->git_mode) || !S_ISREG(new->git_mode)) {
		if (old->git_mode)
			add_whole(out, old_name, new_name, old, false);
		if (new->git_mode)
			add_whole(out, old_name, new_name, new, true);
		return;
	}
	buf_printf(out, "diff --git %s %s\n", old_name, new_name);
	if (old->git_mode != new->git_mode)
		buf_printf(out, "old mode %o\nnew mode %o\n", old->git_mode, new->git_mode);
	if (same_text)
		return;
	buf_printf(out, "--- %s\n+++ %s\n", old_name, new_name);
	hunks_add(out, slice_of(&old->text), slice_of(&new->text));
}

/* A patch gets passed around, so neither a hidden file nor a credential is ever its old side. */
static int read_sides(const struct stage *stage, const struct staged_change *change,
		      struct side *old, struct side *new)
{
	const struct original *before = change->before;
	bool has_old =
		before && !(before->flags & LEFT_OUT) && !paths_have(&stage->hidden, change->path);
	if (has_old && before->settings) {
		old->git_mode = S_IFREG | 0644;
		buf_add_text(&old->text, before->settings);
	} else if (has_old && side_read(change->done ? stage->tree : stage->host,
					change_source(change), old) < 0) {
		return -1;
	}
	return change->mode ? side_read(change->done ? stage->host : stage->tree, change->path, new)
			    : 0;
}

static void count_lines(const char *patch, struct patch_size *size)
{
	bool is_in_hunk = false;
	for (const char *line = patch; *line; line = strchrnul(line, '\n'), line += *line != '\0') {
		is_in_hunk = text_starts(line, "@@") || (is_in_hunk && !text_starts(line, "diff "));
		size->added += is_in_hunk && *line == '+';
		size->removed += is_in_hunk && *line == '-';
	}
}

static bool has_private_key(const struct side *side)
{
	return strstr(buf_text(&side->text), "PRIVATE KEY-----");
}

int patch_add_change(struct buf *out, const struct stage *stage, const struct staged_change *change,
		     struct patch_size *size, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf patch = { 0 };
	AUTO(side_free) struct side old = { 0 };
	AUTO(side_free) struct side new = { 0 };
	const char *name = quoted(&arena, "", change->path), *kind = change_kind(change);
	const char *old_name = quoted(&arena, "a/", change->path);
	const char *new_name = quoted(&arena, "b/", change->path);
	if (read_sides(stage, change, &old, &new) < 0)
		return fail_errno(err, "cannot read %s", change->path);
	bool is_binary = old.is_binary || new.is_binary;
	if (!is_binary)
		add_sides(&patch, old_name, new_name, &old, &new);

	*size = (struct patch_size){ .is_binary = is_binary,
				     .has_private_key =
					     has_private_key(&old) || has_private_key(&new) };
	count_lines(buf_text(&patch), size);
	if (change->held)
		buf_printf(out, "# %s is held back: %s\n", name, change->held);
	if (change->replaces_hidden)
		buf_printf(out,
			   "# %s is not new: it would replace the host's, which is not shown\n",
			   name);
	if (change->conflict)
		buf_printf(out, "# %s is a conflict: %s, and this would undo that\n", name,
			   change_conflict(change));
	if (is_binary)
		buf_printf(out, "# Binary files %s and %s differ\n",
			   old.git_mode ? old_name : "/dev/null",
			   new.git_mode ? new_name : "/dev/null");
	else if (!patch.len && change->mode)
		buf_printf(out, "# %s %s%s, mode %o\n", kind, name,
			   S_ISDIR(change->mode) ? "/" : "", change->mode & 07777);
	else if (!patch.len)
		buf_printf(out, "# %s %s\n", kind, name);
	/* git refuses a whole patch that has a path in a .git folder. */
	bool is_aside = change->held || change->conflict || stage->is_git_folder ||
			strcasestr(arena_printf(&arena, "/%s/", change->path), "/.git/");
	add_lines(out, is_aside ? "# " : "", buf_text(&patch));
	return 0;
}
