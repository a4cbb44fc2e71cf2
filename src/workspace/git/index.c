#include "workspace/git/index.h"

#include <endian.h>
#include <sha1.h>
#include <sodium.h>
#include <stdio.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "workspace/git/config.h"

enum {
	FLAG_EXTENDED = 0x4000,
	FLAGS_VALID_AND_STAGE = 0xb000,
	EXTENDED_INTENT_TO_ADD = 0x2000,
	/* Where each field of an entry starts. */
	MODIFIED_AT = 8,
	MODE_AT = 24,
	SIZE_AT = 36,
	LONGEST_PATH = 4096,
};
#define LARGEST_INDEX (256 * MIB)
#define LARGEST_COMPARED (64 * MIB)

/* Version 4 stores how much of the previous path to drop. */
static bool take_path_prefix(struct slice *in, struct buf *path)
{
	uint8_t byte;
	size_t dropped = 0;
	for (;; dropped = (dropped + 1) << 7) {
		if (dropped > path->len || !slice_take_u8(in, &byte))
			return false;
		dropped += byte & 0x7f;
		if (!(byte & 0x80))
			break;
	}
	if (dropped > path->len)
		return false;
	buf_truncate(path, path->len - dropped);
	return true;
}

static bool take_entry(struct slice *in, uint32_t version, size_t hash_len, struct buf *path,
		       struct git_entry *entry)
{
	size_t before = in->len;
	uint32_t mode;
	uint16_t flags, extended = 0;
	struct slice hash, name;
	entry->stat_data = in->ptr;
	if (!slice_skip(in, MODIFIED_AT) || !slice_take_u32(in, &entry->modified) ||
	    !slice_skip(in, MODE_AT - MODIFIED_AT - 4) || !slice_take_u32(in, &mode) ||
	    !slice_skip(in, SIZE_AT - MODE_AT - 4) || !slice_take_u32(in, &entry->size) ||
	    !slice_take(in, hash_len, &hash) || !slice_take_u16(in, &flags) ||
	    (flags & FLAG_EXTENDED && !slice_take_u16(in, &extended)))
		return false;
	if (version < 4)
		buf_truncate(path, 0);
	if ((version == 4 && !take_path_prefix(in, path)) || !slice_take_until(in, '\0', &name))
		return false;
	buf_add(path, name.ptr, name.len);
	entry->mode = extended & EXTENDED_INTENT_TO_ADD ? 0 : mode;
	entry->flags = (uint32_t)extended << 16 | (flags & FLAGS_VALID_AND_STAGE);
	sodium_bin2hex(entry->object, sizeof entry->object, hash.ptr, hash.len);
	return version == 4 || slice_skip(in, (8 - (before - in->len) % 8) % 8);
}

/* Takes every entry, whatever its kind, and leaves the extensions in *bytes. */
static bool take_entries(struct arena *arena, struct slice *bytes, size_t hash_len,
			 struct git_index *index)
{
	auto_buf struct buf path = { 0 };
	struct slice signature;
	uint32_t version, count;
	size_t path_bytes = 0;
	*index = (struct git_index){ 0 };
	if (!slice_take(bytes, 4, &signature) || memcmp(signature.ptr, "DIRC", 4) != 0 ||
	    !slice_take_u32(bytes, &version) || version < 2 || version > 4 ||
	    !slice_take_u32(bytes, &count))
		return false;
	for (struct git_entry entry; count > 0; count--) {
		if (!take_entry(bytes, version, hash_len, &path, &entry) ||
		    (path_bytes += path.len) > LARGEST_INDEX) {
			*index = (struct git_index){ 0 };
			return false;
		}
		entry.path = arena_strdup(arena, path.len <= LONGEST_PATH ? buf_text(&path) : "");
		vec_push(arena, &index->entries, entry);
	}
	return true;
}

static void keep_regular_files(struct git_index *index)
{
	size_t kept = 0;
	vec_each(entry, &index->entries)
		if (S_ISREG(entry->mode) && *entry->path)
			index->entries.at[kept++] = *entry;
	index->entries.len = kept;
}

bool git_index_parse(struct arena *arena, struct slice bytes, size_t hash_len,
		     struct git_index *index)
{
	bool whole = take_entries(arena, &bytes, hash_len, index);
	keep_regular_files(index);
	return whole;
}

static bool find_extension(struct slice rest, const char *name, struct slice *content)
{
	uint32_t len;
	for (struct slice signature; slice_take(&rest, 4, &signature) &&
				     slice_take_u32(&rest, &len) &&
				     slice_take(&rest, len, content);)
		if (memcmp(signature.ptr, name, 4) == 0)
			return true;
	return false;
}

static bool is_cache(struct slice signature)
{
	static const char *const caches[] = { "TREE", "UNTR", "FSMN", "EOIE", "IEOT" };
	array_each(name, caches)
		if (memcmp(signature.ptr, *name, 4) == 0)
			return true;
	return false;
}

static bool digest_with(struct slice rest, size_t hash_len, uint8_t digest[DIGEST_LEN])
{
	auto_arena struct arena arena = { 0 };
	struct git_index index;
	crypto_generichash_state state;
	if (!take_entries(&arena, &rest, hash_len, &index))
		return false;
	crypto_generichash_init(&state, NULL, 0, DIGEST_LEN);
	vec_each(entry, &index.entries) {
		auto_buf struct buf line = { 0 };
		/* The entries of a split index, and overlong ones, have no path to go by. */
		if (!*entry->path)
			return false;
		buf_printf(&line, "%o %x %s %s%c", entry->mode, entry->flags, entry->object,
			   entry->path, 0);
		crypto_generichash_update(&state, slice_of(&line).ptr, line.len);
	}
	while (rest.len > hash_len) {
		struct slice signature;
		uint32_t len;
		if (!slice_take(&rest, 4, &signature) || !slice_take_u32(&rest, &len) ||
		    !slice_skip(&rest, len))
			return false;
		if (!is_cache(signature))
			crypto_generichash_update(&state, signature.ptr,
						  (size_t)(rest.ptr - signature.ptr));
	}
	return rest.len == hash_len && crypto_generichash_final(&state, digest, DIGEST_LEN) == 0;
}

/* The file does not name its hash, but only one length leads exactly to its end. */
bool git_index_digest(struct slice bytes, uint8_t digest[DIGEST_LEN])
{
	return digest_with(bytes, SHA1_DIGEST_LENGTH, digest) ||
	       digest_with(bytes, crypto_hash_sha256_BYTES, digest);
}

bool git_index_digest_at(const char *path, int handle, uint8_t digest[DIGEST_LEN])
{
	auto_buf struct buf bytes = { 0 };
	struct stat st;
	if (!text_ends(path, "/index") || !(text_starts(path, ".git/") || strstr(path, "/.git/")) ||
	    fstat(handle, &st) < 0 || !S_ISREG(st.st_mode))
		return false;
	auto_close int fd = entry_read(handle);
	return fd >= 0 && read_all(fd, LARGEST_INDEX, &bytes) == 0 &&
	       git_index_digest(slice_of(&bytes), digest);
}

static bool take_u64(struct slice *in, uint64_t *out)
{
	uint32_t high, low;
	if (!slice_take_u32(in, &high) || !slice_take_u32(in, &low))
		return false;
	*out = (uint64_t)high << 32 | low;
	return true;
}

/* An EWAH bitmap: each marker word gives a run of equal words, and how many plain ones follow. */
static const bool *take_bitmap(struct arena *arena, struct slice *in, size_t len)
{
	bool *bits = arena_alloc(arena, len + 1);
	struct slice words;
	uint32_t count;
	size_t at = 0;
	if (!slice_skip(in, 4) || !slice_take_u32(in, &count) ||
	    !slice_take(in, 8 * (size_t)count, &words) || !slice_skip(in, 4))
		return bits;
	for (uint64_t marker, word; take_u64(&words, &marker);) {
		for (uint64_t run = 64 * (marker >> 1 & UINT32_MAX); run > 0 && at < len; run--)
			bits[at++] = marker & 1;
		for (uint64_t plain = marker >> 33; plain > 0 && take_u64(&words, &word); plain--)
			for (int bit = 0; bit < 64 && at < len; bit++)
				bits[at++] = word >> bit & 1;
	}
	return bits;
}

/* A split index holds what differs from a shared one: first replacements, then additions. */
static void merge_shared(struct arena *arena, const char *git_folder, struct slice link,
			 size_t hash_len, struct git_index *index)
{
	auto_buf struct buf bytes = { 0 };
	struct git_index shared;
	struct slice hash;
	char hex[sizeof index->entries.at->object];
	if (!slice_take(&link, hash_len, &hash))
		return;
	sodium_bin2hex(hex, sizeof hex, hash.ptr, hash.len);
	if (read_file(AT_FDCWD, arena_printf(arena, "%s/sharedindex.%s", git_folder, hex),
		      LARGEST_INDEX, &bytes) < 0)
		return;
	struct slice rest = slice_of(&bytes);
	take_entries(arena, &rest, hash_len, &shared);
	const bool *deleted = take_bitmap(arena, &link, shared.entries.len);
	const bool *replaced = take_bitmap(arena, &link, shared.entries.len);
	for (size_t i = 0, next = 0, own = index->entries.len; i < shared.entries.len; i++) {
		if (replaced[i] && next < own)
			index->entries.at[next++].path =
				deleted[i] ? "" : shared.entries.at[i].path;
		else if (!deleted[i])
			vec_push(arena, &index->entries, shared.entries.at[i]);
	}
	vec_sort(&index->entries, compare_strings);
}

void git_index_read(struct arena *arena, const char *git_folder, struct git_index *index)
{
	auto_buf struct buf bytes = { 0 };
	git_settings settings = { 0 };
	bool is_worktree = text_equal(path_name(path_parent(arena, git_folder)), "worktrees");
	git_config_read(arena, AT_FDCWD,
			path_join(arena, git_folder, is_worktree ? "../../config" : "config"),
			&settings);
	const char *format = git_config_get(&settings, "extensions.objectformat");
	*index = (struct git_index){ 0 };
	size_t hash_len = format && text_equal(format, "sha256") ? crypto_hash_sha256_BYTES
								 : SHA1_DIGEST_LENGTH;
	const char *path = path_join(arena, git_folder, "index");
	struct stat st;
	if (read_file(AT_FDCWD, path, LARGEST_INDEX, &bytes) < 0)
		return;
	struct slice rest = slice_of(&bytes), link;
	if (take_entries(arena, &rest, hash_len, index) && find_extension(rest, "link", &link))
		merge_shared(arena, git_folder, link, hash_len, index);
	keep_regular_files(index);
	index->hash_len = hash_len;
	index->modified = stat(path, &st) == 0 ? st.st_mtime : 0;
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

static bool has_content(const struct git_entry *entry, struct slice content)
{
	auto_buf struct buf blob = { 0 };
	uint8_t hash[crypto_hash_sha256_BYTES];
	char hex[sizeof entry->object];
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
	       has_content(entry, slice_of(&content));
}

bool git_entry_lacks_size(const struct git_entry *entry)
{
	return !entry->size && !has_content(entry, slice_of_text(""));
}

bool git_entry_is_racy(const struct git_index *index, const struct git_entry *entry)
{
	return entry->modified >= index->modified || git_entry_lacks_size(entry);
}

static void put_u32(struct buf *bytes, const uint8_t *at, uint32_t value)
{
	value = htobe32(value);
	memcpy(bytes->data + (at - slice_of(bytes).ptr), &value, sizeof value);
}

static bool set_stats(struct buf *bytes, const struct git_index *wanted)
{
	auto_arena struct arena arena = { 0 };
	struct git_index index;
	struct slice rest = slice_of(bytes), link;
	uint8_t hash[crypto_hash_sha256_BYTES];
	if (!take_entries(&arena, &rest, wanted->hash_len, &index) || rest.len < wanted->hash_len ||
	    find_extension(rest, "link", &link))
		return false;
	vec_each(one, &wanted->entries) {
		const struct git_entry *entry = git_index_find(&index, one->path);
		if (!entry || !text_equal(entry->object, one->object))
			continue;
		put_u32(bytes, entry->stat_data + MODIFIED_AT, one->modified);
		put_u32(bytes, entry->stat_data + MODIFIED_AT + 4, 0);
		put_u32(bytes, entry->stat_data + SIZE_AT, one->size);
	}
	buf_truncate(bytes, bytes->len - wanted->hash_len);
	buf_add(bytes, hash, hash_of(slice_of(bytes), wanted->hash_len, hash));
	return true;
}

/* The index keeps its own time, by which git knows which other entries to doubt. */
void git_index_set_stats(int git_folder, const struct git_index *wanted)
{
	auto_buf struct buf bytes = { 0 };
	struct stat st;
	auto_close int lock =
		openat(git_folder, "index.lock", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (lock < 0)
		return;
	auto_close int old = open_regular(git_folder, "index", O_NOFOLLOW);
	if (old < 0 || fstat(old, &st) < 0 || read_all(old, LARGEST_INDEX, &bytes) < 0 ||
	    !set_stats(&bytes, wanted) || write_all(lock, bytes.data, bytes.len) < 0 ||
	    fchown(lock, st.st_uid, st.st_gid) < 0 || fchmod(lock, st.st_mode & 0666) < 0 ||
	    futimens(lock, (struct timespec[]){ st.st_atim, st.st_mtim }) < 0 || fsync(lock) < 0 ||
	    renameat(git_folder, "index.lock", git_folder, "index") < 0)
		unlinkat(git_folder, "index.lock", 0);
}
