/* The commits in the pack of a git push, for the person who is asked about it. */
#define ZLIB_CONST
#include <sha1.h>
#include <sodium.h>
#include <zlib.h>

#include "base/text.h"
#include "base/units.h"
#include "programs/broker/parsers.h"

#define MOST_INFLATED (256 * MIB)
#define LARGEST_COMMIT MIB
#define MOST_KEPT (16 * MIB)
enum {
	MOST_SHOWN = 8,
	MOST_COMMITS = 5000,
	LONGEST_SUBJECT = 72
};

enum object_type {
	OBJECT_COMMIT = 1,
	OBJECT_OFFSET_DELTA = 6,
	OBJECT_ID_DELTA
};

struct commit {
	size_t offset;
	struct slice text;
	uint8_t id[crypto_hash_sha256_BYTES];
};

struct pack {
	struct arena arena;
	struct slice rest;
	const uint8_t *start;
	size_t id_len;
	uint64_t inflated, kept;
	VEC(struct commit) commits;
};

/* Seven bits to a byte, the lowest first. */
static bool take_size(struct slice *in, unsigned shift, uint64_t *size)
{
	for (uint8_t byte = 0x80; byte & 0x80; shift += 7) {
		if (shift > 49 || !slice_take_u8(in, &byte))
			return false;
		*size |= (uint64_t)(byte & 0x7f) << shift;
	}
	return true;
}

static bool take_distance(struct slice *in, uint64_t *distance)
{
	uint8_t byte = 0x80;
	for (int count = 0; byte & 0x80; count++) {
		if (count > 6 || !slice_take_u8(in, &byte))
			return false;
		*distance = (*distance + (count > 0)) << 7 | (byte & 0x7f);
	}
	return true;
}

/* Adds the object to out, unless that is NULL. */
static bool inflate_object(struct pack *pack, struct buf *out)
{
	uint8_t chunk[16384];
	z_stream stream = { .next_in = pack->rest.ptr, .avail_in = (uInt)MIN(pack->rest.len, GIB) };
	int status = inflateInit(&stream);
	while (status == Z_OK && pack->inflated <= MOST_INFLATED &&
	       (!out || out->len <= LARGEST_COMMIT)) {
		stream.next_out = chunk;
		stream.avail_out = sizeof chunk;
		status = inflate(&stream, Z_NO_FLUSH);
		/* Each object costs something, since setting zlib up does. */
		pack->inflated += MAX(sizeof chunk - stream.avail_out, 256);
		if (out)
			buf_add(out, chunk, sizeof chunk - stream.avail_out);
	}
	slice_skip(&pack->rest, stream.total_in);
	inflateEnd(&stream);
	return status == Z_STREAM_END;
}

static bool apply_delta(struct slice base, struct slice delta, struct buf *out)
{
	uint64_t sizes[2] = { 0 };
	if (!take_size(&delta, 0, &sizes[0]) || !take_size(&delta, 0, &sizes[1]))
		return false;
	for (uint8_t order; out->len <= LARGEST_COMMIT && slice_take_u8(&delta, &order);) {
		struct slice source = base, part;
		uint64_t fields = 0; /* four bytes of offset, and three of length */
		uint8_t byte = 0;
		for (unsigned bit = 0; order & 0x80 && bit < 7; bit++) {
			if (order >> bit & 1 && !slice_take_u8(&delta, &byte))
				return false;
			fields |= order >> bit & 1 ? (uint64_t)byte << 8 * bit : 0;
		}
		if (order & 0x80 ? !slice_skip(&source, fields & UINT32_MAX) ||
					   !slice_take(&source,
						       fields >> 32 ? fields >> 32 : 0x10000, &part)
				 : !slice_take(&delta, order, &part))
			return false;
		buf_add(out, part.ptr, part.len);
	}
	return !delta.len && out->len == sizes[1];
}

static bool add_commit(struct pack *pack, size_t offset, const struct buf *text)
{
	auto_buf struct buf whole = { 0 };
	struct commit commit = { offset,
				 { (const uint8_t *)arena_strndup(&pack->arena, buf_text(text),
								  text->len),
				   text->len } };
	buf_printf(&whole, "commit %zu%c", text->len, '\0');
	buf_add(&whole, buf_text(text), text->len);
	pack->kept += text->len;
	if (pack->kept > MOST_KEPT || pack->commits.len == MOST_COMMITS)
		return false;
	if (pack->id_len == SHA1_DIGEST_LENGTH) {
		SHA1_CTX context;
		SHA1Init(&context);
		SHA1Update(&context, slice_of(&whole).ptr, whole.len);
		SHA1Final(commit.id, &context);
	} else {
		crypto_hash_sha256(commit.id, slice_of(&whole).ptr, whole.len);
	}
	vec_push(&pack->arena, &pack->commits, commit);
	return true;
}

/* id is empty unless the delta names its base by one. */
static const struct commit *find_base(struct pack *pack, size_t offset, struct slice id)
{
	pack->inflated += pack->commits.len / 8;
	vec_each(commit, &pack->commits)
		if (id.len ? memcmp(commit->id, id.ptr, id.len) == 0 : commit->offset == offset)
			return commit;
	return NULL;
}

static bool take_object(struct pack *pack)
{
	auto_buf struct buf content = { 0 }, applied = { 0 };
	size_t offset = (size_t)(pack->rest.ptr - pack->start);
	uint64_t size = 0, distance = 0;
	struct slice id = { 0 };
	uint8_t first;
	if (!slice_take_u8(&pack->rest, &first) ||
	    (first & 0x80 && !take_size(&pack->rest, 4, &size)))
		return false;
	int type = first >> 4 & 7;
	if ((type == OBJECT_OFFSET_DELTA && !take_distance(&pack->rest, &distance)) ||
	    (type == OBJECT_ID_DELTA && !slice_take(&pack->rest, pack->id_len, &id)))
		return false;
	const struct commit *base =
		type >= OBJECT_OFFSET_DELTA ? find_base(pack, offset - distance, id) : NULL;
	if (type != OBJECT_COMMIT && !base)
		return inflate_object(pack, NULL);
	return inflate_object(pack, &content) &&
	       (!base || apply_delta(base->text, slice_of(&content), &applied)) &&
	       add_commit(pack, offset, base ? &applied : &content);
}

/* The pack follows the lines with the refs, and those with the options of the push. */
static void skip_to_pack(struct pack *pack)
{
	for (struct slice rest, head; rest = pack->rest, slice_take(&rest, 4, &head);) {
		const char *digits = arena_strndup(&pack->arena, (const char *)head.ptr, head.len);
		size_t len = strtoul(digits, NULL, 16);
		struct slice line = head;
		if (!text_only(digits, DIGITS "abcdef") ||
		    (len > 4 && !slice_take(&rest, len - 4, &line)))
			return;
		if (memmem(line.ptr, line.len, "object-format=sha256",
			   strlen("object-format=sha256")))
			pack->id_len = crypto_hash_sha256_BYTES;
		pack->rest = rest;
		arena_free(&pack->arena);
	}
}

static json_t *describe(struct arena *arena, const struct commit *commit)
{
	const uint8_t *gap = memmem(commit->text.ptr, commit->text.len, "\n\n", 2),
		      *id = commit->id;
	const char *subject = gap ? (const char *)gap + 2 : "";
	int len = (int)strcspn(subject, "\n");
	return json_text(arena_printf(arena, "%02x%02x%02x%02x %.*s%s", id[0], id[1], id[2], id[3],
				      MIN(len, LONGEST_SUBJECT), subject,
				      len > LONGEST_SUBJECT ? "..." : ""));
}

json_t *pack_commits(struct slice body)
{
	struct pack pack = { .rest = body, .id_len = SHA1_DIGEST_LENGTH };
	json_t *lines = json_array();
	struct slice signature;
	uint32_t count = 0;
	skip_to_pack(&pack);
	pack.start = pack.rest.ptr;
	/* A push that only deletes has no pack. */
	bool is_whole = !pack.rest.len || (slice_take(&pack.rest, 8, &signature) &&
					   memcmp(signature.ptr, "PACK", 4) == 0 &&
					   slice_take_u32(&pack.rest, &count));
	while (is_whole && count--)
		is_whole = take_object(&pack);
	for (size_t i = 0; i < MIN(pack.commits.len, MOST_SHOWN); i++)
		json_push(lines, describe(&pack.arena, &pack.commits.at[i]));
	if (pack.commits.len > MOST_SHOWN)
		json_push(lines, json_sprintf("and %zu more", pack.commits.len - MOST_SHOWN));
	if (!is_whole)
		json_push(lines, json_text("and perhaps more: the push is too large or too odd to "
					   "be read whole"));
	arena_free(&pack.arena);
	return lines;
}
