/* git's index, versions 2 to 4. */
#include <sha1.h>
#include <sodium.h>
#include <string.h>

#include "programs/parser/parser.h"
#include "workspace/git/index.h"

enum {
	FLAG_EXTENDED = 0x4000,
	FLAGS_VALID_AND_STAGE = 0xb000,
	EXTENDED_INTENT_TO_ADD = 0x2000,
};

struct entry {
	struct git_entry git; /* first, so that entries sort by their paths */
	uint32_t flags;       /* the stage, and marks such as skip-worktree */
};
typedef VEC(struct entry) entry_list;

static const char *hex_of(struct arena *arena, struct slice hash)
{
	size_t size = 2 * hash.len + 1;
	return sodium_bin2hex(arena_alloc(arena, size), size, hash.ptr, hash.len);
}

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

static bool take_entry(struct arena *arena, struct slice *in, uint32_t version, size_t hash_len,
		       struct buf *path, struct entry *entry)
{
	size_t before = in->len;
	uint32_t mode;
	uint16_t flags, extended = 0;
	struct slice hash, name;
	if (!slice_skip(in, GIT_MODIFIED_AT) || !slice_take_u32(in, &entry->git.modified) ||
	    !slice_skip(in, GIT_MODE_AT - GIT_MODIFIED_AT - 4) || !slice_take_u32(in, &mode) ||
	    !slice_skip(in, GIT_SIZE_AT - GIT_MODE_AT - 4) ||
	    !slice_take_u32(in, &entry->git.size) || !slice_take(in, hash_len, &hash) ||
	    !slice_take_u16(in, &flags) ||
	    (flags & FLAG_EXTENDED && !slice_take_u16(in, &extended)))
		return false;
	if (version < 4)
		buf_truncate(path, 0);
	if ((version == 4 && !take_path_prefix(in, path)) || !slice_take_until(in, '\0', &name))
		return false;
	buf_add(path, name.ptr, name.len);
	entry->git.path = arena_strdup(arena, path->len <= GIT_LONGEST_PATH ? buf_text(path) : "");
	entry->git.object = hex_of(arena, hash);
	entry->git.mode = extended & EXTENDED_INTENT_TO_ADD ? 0 : mode;
	entry->flags = (uint32_t)extended << 16 | (flags & FLAGS_VALID_AND_STAGE);
	return version == 4 || slice_skip(in, (8 - (before - in->len) % 8) % 8);
}

/* Takes every entry, whatever its kind, or else none. It leaves the extensions in *bytes. */
static bool take_entries(struct arena *arena, struct slice *bytes, size_t hash_len, entry_list *out)
{
	auto_buf struct buf path = { 0 };
	entry_list entries = { 0 };
	struct slice signature;
	uint32_t version, count;
	size_t whole_len = bytes->len, path_bytes = 0;
	if (!slice_take(bytes, 4, &signature) || memcmp(signature.ptr, "DIRC", 4) != 0 ||
	    !slice_take_u32(bytes, &version) || version < 2 || version > 4 ||
	    !slice_take_u32(bytes, &count))
		return false;
	while (entries.len < count) {
		struct entry entry = { .git.offset = (uint32_t)(whole_len - bytes->len) };
		if (!take_entry(arena, bytes, version, hash_len, &path, &entry) ||
		    (path_bytes += path.len) > GIT_LARGEST_INDEX)
			return false;
		vec_push(arena, &entries, entry);
	}
	*out = entries;
	return true;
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
	return array_any(name, caches, memcmp(signature.ptr, *name, 4) == 0);
}

static bool add_digest(struct arena *arena, struct slice rest, size_t hash_len, struct buf *out)
{
	entry_list entries;
	crypto_generichash_state state;
	uint8_t digest[DIGEST_LEN];
	if (!take_entries(arena, &rest, hash_len, &entries))
		return false;
	crypto_generichash_init(&state, NULL, 0, DIGEST_LEN);
	vec_each(entry, &entries) {
		auto_buf struct buf line = { 0 };
		/* The entries of a split index, and overlong ones, have no path to go by. */
		if (!*entry->git.path)
			return false;
		buf_printf(&line, "%o %x %s %s%c", entry->git.mode, entry->flags, entry->git.object,
			   entry->git.path, 0);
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
	if (rest.len != hash_len || crypto_generichash_final(&state, digest, DIGEST_LEN) != 0)
		return false;
	buf_add(out, digest, DIGEST_LEN);
	return true;
}

/* The file does not name its hash, but only one length leads exactly to its end. */
bool answer_index_digest(struct arena *arena, struct slice question, struct buf *out)
{
	if (!add_digest(arena, question, SHA1_DIGEST_LENGTH, out))
		add_digest(arena, question, crypto_hash_sha256_BYTES, out);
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
	for (uint64_t marker, word; slice_take_u64(&words, &marker);) {
		for (uint64_t run = 64 * (marker >> 1 & UINT32_MAX); run > 0 && at < len; run--)
			bits[at++] = marker & 1;
		for (uint64_t plain = marker >> 33; plain > 0 && slice_take_u64(&words, &word);
		     plain--)
			for (int bit = 0; bit < 64 && at < len; bit++)
				bits[at++] = word >> bit & 1;
	}
	return bits;
}

/* A split index holds what differs from a shared one: first replacements, then additions. */
static void merge_shared(struct arena *arena, struct slice bytes, struct slice bitmaps,
			 size_t hash_len, entry_list *entries)
{
	entry_list shared = { 0 };
	take_entries(arena, &bytes, hash_len, &shared);
	const bool *deleted = take_bitmap(arena, &bitmaps, shared.len);
	const bool *replaced = take_bitmap(arena, &bitmaps, shared.len);
	for (size_t i = 0, next = 0, own = entries->len; i < shared.len; i++) {
		if (replaced[i] && next < own)
			entries->at[next++].git.path = deleted[i] ? "" : shared.at[i].git.path;
		else if (!deleted[i])
			vec_push(arena, entries, shared.at[i]);
	}
	vec_sort(entries, compare_strings);
}

bool answer_git_index(struct arena *arena, struct slice question, struct buf *out)
{
	entry_list entries = { 0 };
	struct slice own, link, shared_hash = { 0 };
	uint32_t hash_len, own_len;
	if (!slice_take_u32(&question, &hash_len) || !slice_take_u32(&question, &own_len) ||
	    !slice_take(&question, own_len, &own))
		return false;
	bool is_whole = take_entries(arena, &own, hash_len, &entries);
	bool is_split = is_whole && find_extension(own, "link", &link);
	if (is_split && slice_take(&link, hash_len, &shared_hash) && question.len)
		merge_shared(arena, question, link, hash_len, &entries);
	buf_add_byte(out, is_whole);
	buf_add_byte(out, is_whole && !is_split && own.len >= hash_len);
	buf_add_string(out, shared_hash.len ? hex_of(arena, shared_hash) : "");
	vec_each(entry, &entries) {
		if (!S_ISREG(entry->git.mode) || !*entry->git.path)
			continue;
		buf_add_string(out, entry->git.path);
		buf_add_string(out, entry->git.object);
		buf_add_u32(out, entry->git.mode);
		buf_add_u32(out, entry->git.modified);
		buf_add_u32(out, entry->git.size);
		buf_add_u32(out, entry->git.offset);
	}
	return true;
}
