#include "workspace/git/index.h"

#include <endian.h>
#include <sha1.h>
#include <sodium.h>
#include <stdio.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "wire/parser.h"
#include "workspace/git/config.h"

#define LARGEST_COMPARED (64 * MIB)

/* An object's name in hex, or "" if that is allowed. */
static bool take_hash(struct slice *in, size_t hash_len, bool may_be_empty, const char **hex)
{
	return slice_take_string(in, hex) &&
	       (**hex ? strlen(*hex) == 2 * hash_len && text_only(*hex, DIGITS "abcdef")
		      : may_be_empty);
}

static bool take_entry(struct slice *in, size_t hash_len, struct git_entry *entry)
{
	return slice_take_string(in, &entry->path) && *entry->path &&
	       strlen(entry->path) <= GIT_LONGEST_PATH &&
	       take_hash(in, hash_len, false, &entry->object) && slice_take_u32(in, &entry->mode) &&
	       S_ISREG(entry->mode) && slice_take_u32(in, &entry->modified) &&
	       slice_take_u32(in, &entry->size) && slice_take_u32(in, &entry->offset);
}

/*
 * The question is hash_len, the length of the index, and its bytes and the shared index's. The
 * answer is is_whole, can_be_rewritten, the shared index's name and the entries.
 */
int git_index_parse(struct arena *arena, struct slice own, struct slice shared, size_t hash_len,
		    struct git_index *index, struct error *err)
{
	auto_buf struct buf question = { 0 };
	struct slice in;
	*index = (struct git_index){ .hash_len = hash_len };
	buf_add_u32(&question, (uint32_t)hash_len);
	buf_add_u32(&question, (uint32_t)own.len);
	buf_add(&question, own.ptr, own.len);
	buf_add(&question, shared.ptr, shared.len);
	if (parser_ask(arena, PARSE_GIT_INDEX, slice_of(&question), &in, err) < 0)
		return -1;
	if (!slice_take_bool(&in, &index->is_whole) ||
	    !slice_take_bool(&in, &index->can_be_rewritten) ||
	    !take_hash(&in, hash_len, true, &index->shared))
		return parser_reject(PARSE_GIT_INDEX, err);
	for (struct git_entry entry; in.len;) {
		if (index->entries.len >= question.len / GIT_STAT_LEN ||
		    !take_entry(&in, hash_len, &entry))
			return parser_reject(PARSE_GIT_INDEX, err);
		vec_push(arena, &index->entries, entry);
	}
	return 0;
}

/* The question is the index, and the answer its digest or nothing. */
int git_index_digest(struct slice bytes, uint8_t digest[DIGEST_LEN], struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct slice answer;
	if (parser_ask(&arena, PARSE_INDEX_DIGEST, bytes, &answer, err) < 0)
		return -1;
	if (answer.len != DIGEST_LEN)
		return answer.len ? parser_reject(PARSE_INDEX_DIGEST, err) : 0;
	memcpy(digest, answer.ptr, DIGEST_LEN);
	return 1;
}

int git_index_digest_at(const char *path, int handle, uint8_t digest[DIGEST_LEN], struct error *err)
{
	auto_buf struct buf bytes = { 0 };
	struct stat st;
	auto_close int fd =
		fstat(handle, &st) == 0 && S_ISREG(st.st_mode) ? entry_read(handle) : -1;
	if (fd < 0 || read_all(fd, GIT_LARGEST_INDEX, &bytes) < 0)
		return 0;
	int status = git_index_digest(slice_of(&bytes), digest, err);
	return status < 0 ? fail_within(err, "cannot read %s", path) : status;
}

bool git_index_may_mention(const char *git_folder, const char *path)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf bytes = { 0 };
	size_t len = strlen(path) + 1;
	/* Later versions compress their paths, and a split index has them in another file. */
	if (read_file(AT_FDCWD, path_join(&arena, git_folder, "index"), GIT_LARGEST_INDEX, &bytes) <
		    0 ||
	    bytes.len < 8 || bytes.data[7] > 3 || memmem(bytes.data, bytes.len, "link", 4))
		return true;
	return memmem(bytes.data, bytes.len, path, len) ||
	       memmem(bytes.data, bytes.len, arena_printf(&arena, "%s/", path), len);
}

int git_index_read(struct arena *arena, const char *git_folder, struct git_index *index,
		   struct error *err)
{
	auto_buf struct buf own = { 0 };
	auto_buf struct buf shared = { 0 };
	git_settings settings = { 0 };
	struct stat st;
	bool is_worktree = text_equal(path_name(path_parent(arena, git_folder)), "worktrees");
	const char *config = path_join(arena, git_folder, is_worktree ? "../../config" : "config");
	const char *path = path_join(arena, git_folder, "index");
	*index = (struct git_index){ 0 };
	if (read_file(AT_FDCWD, path, GIT_LARGEST_INDEX, &own) < 0)
		return is_shortage(errno) ? fail_errno(err, "cannot read %s", path) : 0;
	if (git_config_read(arena, AT_FDCWD, config, (const char *[]){ "objectformat", NULL },
			    &settings, err) < 0)
		return -1;
	const char *format = git_config_get(&settings, "extensions.objectformat");
	size_t hash_len = format && text_equal(format, "sha256") ? crypto_hash_sha256_BYTES
								 : SHA1_DIGEST_LENGTH;
	int status =
		git_index_parse(arena, slice_of(&own), slice_of(&shared), hash_len, index, err);
	if (status == 0 && *index->shared &&
	    read_file(AT_FDCWD, arena_printf(arena, "%s/sharedindex.%s", git_folder, index->shared),
		      GIT_LARGEST_INDEX, &shared) == 0)
		status = git_index_parse(arena, slice_of(&own), slice_of(&shared), hash_len, index,
					 err);
	index->modified = stat(path, &st) == 0 ? st.st_mtime : 0;
	return status < 0 ? fail_within(err, "cannot read %s", path) : 0;
}

static const struct git_entry *first_from(const struct git_index *index, const char *path)
{
	size_t low = 0, high = index->entries.len;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (strcmp(index->entries.at[middle].path, path) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low < index->entries.len ? &index->entries.at[low] : NULL;
}

const struct git_entry *git_index_find(const struct git_index *index, const char *path)
{
	const struct git_entry *entry = first_from(index, path);
	return entry && text_equal(entry->path, path) ? entry : NULL;
}

bool git_index_has_below(const struct git_index *index, const char *folder)
{
	auto_buf struct buf prefix = { 0 };
	buf_printf(&prefix, "%s/", folder);
	const struct git_entry *entry = first_from(index, prefix.data);
	return entry && text_starts(entry->path, prefix.data);
}

/* Returns the hash's length. */
static size_t hash_of(struct slice bytes, size_t hash_len, uint8_t hash[crypto_hash_sha256_BYTES])
{
	SHA1_CTX state;
	if (hash_len != SHA1_DIGEST_LENGTH) {
		crypto_hash_sha256(hash, bytes.ptr, bytes.len);
		return crypto_hash_sha256_BYTES;
	}
	SHA1Init(&state);
	SHA1Update(&state, bytes.ptr, bytes.len);
	SHA1Final(hash, &state);
	return SHA1_DIGEST_LENGTH;
}

bool git_entry_has_content(const struct git_entry *entry, struct slice content)
{
	auto_buf struct buf blob = { 0 };
	uint8_t hash[crypto_hash_sha256_BYTES];
	char hex[2 * sizeof hash + 1];
	buf_printf(&blob, "blob %zu%c", content.len, '\0');
	buf_add(&blob, content.ptr, content.len);
	size_t len = hash_of(slice_of(&blob), strlen(entry->object) / 2, hash);
	return text_equal(sodium_bin2hex(hex, sizeof hex, hash, len), entry->object);
}

bool git_entry_matches(const struct git_entry *entry, int dir, const char *name)
{
	auto_buf struct buf content = { 0 };
	auto_close int fd = open_regular(dir, name, O_NOFOLLOW);
	return fd >= 0 && read_all(fd, LARGEST_COMPARED, &content) == 0 &&
	       git_entry_has_content(entry, slice_of(&content));
}

bool git_entry_lacks_size(const struct git_entry *entry)
{
	return !entry->size && !git_entry_has_content(entry, slice_of_text(""));
}

bool git_entry_is_racy(const struct git_index *index, const struct git_entry *entry)
{
	return entry->modified >= index->modified || git_entry_lacks_size(entry);
}

static void put_u32(char *at, uint32_t value)
{
	value = htobe32(value);
	memcpy(at, &value, sizeof value);
}

/* Returns whether the bytes could be changed. cordon-parser says only where each entry is. */
static int set_stats(struct buf *bytes, const struct git_index *wanted, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct git_index index;
	uint8_t hash[crypto_hash_sha256_BYTES];
	if (git_index_parse(&arena, slice_of(bytes), (struct slice){ 0 }, wanted->hash_len, &index,
			    err) < 0)
		return fail_within(err, "cannot read git's index");
	if (!index.can_be_rewritten || bytes->len < wanted->hash_len)
		return 0;
	buf_truncate(bytes, bytes->len - wanted->hash_len);
	vec_each(one, &wanted->entries) {
		const struct git_entry *entry = git_index_find(&index, one->path);
		if (!entry || !text_equal(entry->object, one->object))
			continue;
		if (bytes->len < GIT_STAT_LEN || entry->offset > bytes->len - GIT_STAT_LEN)
			return parser_reject(PARSE_GIT_INDEX, err);
		put_u32(bytes->data + entry->offset + GIT_MODIFIED_AT, one->modified);
		put_u32(bytes->data + entry->offset + GIT_MODIFIED_AT + 4, 0);
		put_u32(bytes->data + entry->offset + GIT_SIZE_AT, one->size);
	}
	buf_add(bytes, hash, hash_of(slice_of(bytes), wanted->hash_len, hash));
	return 1;
}

/* The index keeps its own time, by which git tells which other entries are racy. */
int git_index_set_stats(int git_folder, const struct git_index *wanted, struct error *err)
{
	auto_buf struct buf bytes = { 0 };
	struct stat st;
	auto_close int lock =
		openat(git_folder, "index.lock", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (lock < 0)
		return 0;
	auto_close int old = open_regular(git_folder, "index", O_NOFOLLOW);
	bool is_read =
		old >= 0 && fstat(old, &st) == 0 && read_all(old, GIT_LARGEST_INDEX, &bytes) == 0;
	int status = is_read ? set_stats(&bytes, wanted, err) : 0;
	if (status <= 0 || write_all(lock, bytes.data, bytes.len) < 0 ||
	    fchown(lock, st.st_uid, st.st_gid) < 0 || fchmod(lock, st.st_mode & 0666) < 0 ||
	    futimens(lock, (struct timespec[]){ st.st_atim, st.st_mtim }) < 0 || fsync(lock) < 0 ||
	    renameat(git_folder, "index.lock", git_folder, "index") < 0)
		unlinkat(git_folder, "index.lock", 0);
	return status < 0 ? -1 : 0;
}
