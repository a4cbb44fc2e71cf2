/*
 * A renamed file may have been edited too, so files are compared as git does it: by their lines.
 * Each file at risk is known by a sample of them, which keeps the work linear.
 */
#include "workspace/apply/renames.h"

#include <sodium.h>

#include "base/path.h"
#include "base/text.h"
#include "workspace/git/folder.h"

enum {
	SAMPLE_LINES = 16,
	LONGEST_LINE = 64, /* a longer one counts as several */
	COMPARED_BYTES = 256 << 10,
};

/* A file that the export would destroy, with the lowest hashes of its lines. */
struct at_risk {
	struct staged_change *change;
	uint64_t sample[SAMPLE_LINES];
	size_t len, found;
};

struct line {
	uint64_t hash;
	struct at_risk *file; /* NULL once the line has been found */
};

struct search {
	struct arena arena;
	const struct stage *stage;
	enum export_step step;
	VEC(struct at_risk) files;
	VEC(struct line) lines;                    /* sorted */
	VEC(const struct staged_change *) missing; /* staged files that do not arrive */
};

static void read_start(int root, const char *path, struct buf *content)
{
	struct stat st;
	auto_close int handle = entry_open(root, path, &st);
	if (handle >= 0 && S_ISLNK(st.st_mode))
		entry_link_target(handle, content);
	auto_close int fd = handle >= 0 && S_ISREG(st.st_mode) ? entry_read(handle) : -1;
	if (fd < 0)
		return;
	size_t most = st.st_size < COMPARED_BYTES ? (size_t)st.st_size : COMPARED_BYTES;
	ssize_t got = read(fd, buf_reserve(content, most), most);
	buf_commit(content, got > 0 ? (size_t)got : 0);
}

/* Blank lines are passed over, and indentation and line ends do not count. */
static bool take_line(struct slice *rest, uint64_t *hash)
{
	static const uint8_t key[crypto_shorthash_KEYBYTES];
	struct slice line;
	size_t len = 0;
	while (rest->len && rest->ptr[0] && strchr(" \t\r\n", rest->ptr[0]))
		slice_skip(rest, 1);
	while (len < rest->len && len < LONGEST_LINE && rest->ptr[len] != '\n' &&
	       rest->ptr[len] != '\r')
		len++;
	return len && slice_take(rest, len, &line) &&
	       crypto_shorthash((uint8_t *)hash, line.ptr, line.len, key) == 0;
}

static size_t place_in_sample(const struct at_risk *file, uint64_t hash)
{
	size_t at = 0;
	while (at < file->len && file->sample[at] < hash)
		at++;
	return at;
}

static void take_sample(int to, struct at_risk *file)
{
	auto_buf struct buf content = { 0 };
	uint64_t hash;
	read_start(to, file->change->path, &content);
	for (struct slice rest = slice_of(&content); take_line(&rest, &hash);) {
		size_t at = place_in_sample(file, hash);
		if (at == SAMPLE_LINES || (at < file->len && file->sample[at] == hash))
			continue;
		file->len += file->len < SAMPLE_LINES;
		memmove(file->sample + at + 1, file->sample + at,
			(file->len - at - 1) * sizeof hash);
		file->sample[at] = hash;
	}
}

static bool is_most_of(const struct at_risk *file, size_t found)
{
	return 2 * found >= file->len;
}

/* An edit leaves most of the content under its old name. */
static bool stays_in_place(const struct stage *stage, const struct at_risk *file)
{
	auto_buf struct buf content = { 0 };
	unsigned found = 0;
	uint64_t hash;
	read_start(stage->tree, file->change->path, &content);
	for (struct slice rest = slice_of(&content); take_line(&rest, &hash);) {
		size_t at = place_in_sample(file, hash);
		found |= at < file->len && file->sample[at] == hash ? 1U << at : 0;
	}
	return is_most_of(file, (size_t)__builtin_popcount(found));
}

static bool is_due(const struct staged_change *change)
{
	return change->chosen && !change->done && !change->conflict && !change->problem &&
	       !change->waits_for;
}

static int compare_lines(const void *left, const void *right)
{
	const struct line *a = left, *b = right;
	return (a->hash > b->hash) - (a->hash < b->hash);
}

static void index_files_at_risk(struct search *search, int to, struct comparison *comparison)
{
	vec_each(change, &comparison->changes) {
		struct at_risk file = { .change = change };
		if (!is_due(change) || change->step != search->step || !change->before ||
		    git_part(search->stage, change->path))
			continue;
		take_sample(to, &file);
		if (file.len && !stays_in_place(search->stage, &file))
			vec_push(&search->arena, &search->files, file);
	}
	vec_each(file, &search->files)
		for (size_t i = 0; i < file->len; i++)
			vec_push(&search->arena, &search->lines,
				 (struct line){ file->sample[i], file });
	vec_sort(&search->lines, compare_lines);
}

static void look_in(struct search *search, const struct staged_change *missing)
{
	auto_buf struct buf content = { 0 };
	struct line wanted;
	stage_pause(search->stage);
	read_start(search->stage->tree, missing->path, &content);
	for (struct slice rest = slice_of(&content); take_line(&rest, &wanted.hash);) {
		struct line *line = bsearch(&wanted, search->lines.at, search->lines.len,
					    sizeof wanted, compare_lines);
		if (!line || !line->file)
			continue;
		while (line > search->lines.at && line[-1].hash == wanted.hash)
			line--;
		for (; line->file && line->hash == wanted.hash; line++) {
			struct at_risk *file = line->file;
			line->file = NULL;
			if (!is_most_of(file, ++file->found) || file->change->waits_for)
				continue;
			file->change->waits_for = missing;
			/* What was renamed to this one now does not arrive either. */
			vec_push(&search->arena, &search->missing, file->change);
		}
	}
}

/* `git pack-refs` moves refs from files of their own into that one. */
static void keep_loose_refs(const struct staged_change *packed, struct comparison *comparison)
{
	size_t folder_len = strlen(packed->path) - strlen("packed-refs");
	vec_each(change, &comparison->changes)
		if (is_due(change) && !change->mode &&
		    strncmp(change->path, packed->path, folder_len) == 0 &&
		    text_starts(change->path + folder_len, "refs/"))
			change->waits_for = packed;
}

/* `gzip x` leaves no line to compare, so x and x.gz are paired by name. */
static void keep_compressed_twin(const struct staged_change *missing, struct comparison *comparison)
{
	static const char *const suffixes[] = { ".gz",  ".bz2", ".xz",  ".zst",
						".lz4", ".zip", ".gpg", ".age" };
	auto_arena struct arena arena = { 0 };
	const char *path = missing->path;
	array_each(suffix, suffixes) {
		const char *twin =
			text_ends(path, *suffix)
				? arena_strndup(&arena, path, strlen(path) - strlen(*suffix))
				: arena_printf(&arena, "%s%s", path, *suffix);
		struct staged_change *source = comparison_find(comparison, twin);
		if (source && is_due(source) && !source->mode)
			source->waits_for = missing;
	}
}

void find_half_renames(const struct stage *stage, int to, struct comparison *comparison,
		       enum export_step step)
{
	struct search search = { .stage = stage, .step = step };
	if (!vec_any(change, &comparison->changes,
		     change->step == step && change->before && is_due(change)))
		return;
	vec_each(change, &comparison->changes) {
		if (!change->mode || S_ISDIR(change->mode) || change->done || is_due(change))
			continue;
		keep_compressed_twin(change, comparison);
		if (text_equal(path_name(change->path), "packed-refs"))
			keep_loose_refs(change, comparison);
		else
			vec_push(&search.arena, &search.missing, change);
	}
	if (search.missing.len)
		index_files_at_risk(&search, to, comparison);
	for (size_t i = 0; search.lines.len && i < search.missing.len; i++)
		look_in(&search, search.missing.at[i]);
	arena_free(&search.arena);
}
