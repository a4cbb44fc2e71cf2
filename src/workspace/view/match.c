/* Whether a file, on the host or in the view, is still the version that an original describes. */
#include "workspace/view/compare.h"

#include "base/text.h"
#include "workspace/git/config_edit.h"
#include "workspace/git/folder.h"
#include "workspace/git/index.h"

static bool digest_index(const char *path, int handle, uint8_t digest[DIGEST_LEN])
{
	struct error err;
	int status = git_index_digest_at(path, handle, digest, &err);
	if (status < 0)
		say("%s, so it counts as changed", err.text);
	return status > 0;
}

static bool has_digest_of(const struct original *original, int handle, const struct stat *st)
{
	uint8_t digest[DIGEST_LEN];
	if (original->flags & OF_INDEX)
		return digest_index(original->path, handle, digest) &&
		       memcmp(digest, original->digest, DIGEST_LEN) == 0;
	return st->st_size == original->size && entry_digest(handle, st, digest) == 0 &&
	       memcmp(digest, original->digest, DIGEST_LEN) == 0;
}

bool are_alike_indexes(const char *path, int left, int right)
{
	uint8_t digests[2][DIGEST_LEN];
	return digest_index(path, left, digests[0]) && digest_index(path, right, digests[1]) &&
	       memcmp(digests[0], digests[1], DIGEST_LEN) == 0;
}

bool original_matches(const struct original *original, int handle, const struct stat *st)
{
	struct original entry = original_of(original->path, st);
	if (original_is_on_host(original, &entry) &&
	    (!(original->flags & HAS_DIGEST) || original->flags & ALTERED))
		return true;
	return entry.mode == original->mode && original->flags & HAS_DIGEST &&
	       has_digest_of(original, handle, st);
}

bool original_is_in_view(const struct stage *stage, const struct original *original, int folder,
			 const char *name, const struct stat *seen)
{
	struct stat st, host_st;
	if (original->flags & (SETTLED | LEFT_OUT))
		return original->flags & SETTLED;
	if (carried_mode(seen) != original->mode)
		return false;
	if (S_ISDIR(seen->st_mode) ||
	    (stamp_matches(original->in_copy, seen) && seen->st_size == original->size &&
	     (stage->is_in_use || !(original->flags & UNSURE))))
		return true;
	auto_close int handle = entry_open(folder, name, &st);
	if (handle < 0 || carried_mode(&st) != original->mode)
		return false;
	if (original->flags & HAS_DIGEST)
		return has_digest_of(original, handle, &st);
	auto_close int host = entry_open(stage->host, original->path, &host_st);
	if (host >= 0 && original_matches(original, host, &host_st))
		return entries_equal(handle, &st, host, &host_st) ||
		       (is_git_index(stage, original->path) &&
			are_alike_indexes(original->path, handle, host));
	/* An overlay copies a file that is only opened for writing, and the host's version is gone.
	 */
	return original->flags & BY_MTIME && st.st_size == original->size &&
	       nanoseconds(st.st_mtim) == original->modified;
}

int original_describe(const struct stage *stage, struct original *original, int root,
		      const char *source, struct error *err)
{
	auto_buf struct buf text = { 0 };
	struct stat st;
	if (!original->mode || S_ISDIR(original->mode) || original->flags & HAS_DIGEST)
		return 0;
	auto_close int handle = entry_open(root, source, &st);
	int is_index = handle >= 0 && is_git_index(stage, original->path)
			       ? git_index_digest_at(original->path, handle, original->digest, err)
			       : 0;
	if (is_index < 0)
		return -1;
	if (!is_index && (handle < 0 || entry_digest(handle, &st, original->digest) < 0))
		return fail_errno(err, "cannot read %s", original->path);
	original->flags |= is_index ? HAS_DIGEST | OF_INDEX : HAS_DIGEST;
	original->size = st.st_size;
	if (!original->settings &&
	    (is_git_config(stage, stage->tree, original->path) ||
	     is_git_config(stage, stage->host, original->path)) &&
	    entry_content(root, source, GIT_LARGEST_CONFIG, &text) == 0)
		original->settings = arena_strdup(stage->arena, buf_text(&text));
	return 0;
}
