#include "programs/image/kernel/source.h"

#include "base/file.h"
#include "base/text.h"
#include "programs/image/kernel/elf.h"

#define DAMAGED "it is damaged or cut short"
enum {
	CHUNK = 256 << 10,
	/* From the x86 boot protocol. */
	SECTOR = 512,
	SETUP_SECTORS_AT = 0x1f1,
	BOOT_MAGIC_AT = 0x202,
	PAYLOAD_AT = 0x248
};

int source_charge(struct kernel_source *source, uint64_t bytes, struct error *err)
{
	source->report->is_too_big = bytes > source->allowance - source->spent;
	if (source->report->is_too_big)
		return fail(err,
			    "it unpacks to more than the %llu MiB allowed, as a decompression bomb "
			    "would",
			    source->allowance / MIB);
	source->spent += bytes;
	return 0;
}

struct archive *new_inflater(int filter, struct error *err)
{
	struct archive *reader = must_have(archive_read_new());
	archive_read_support_format_raw(reader);
	/* Left to guess, it would undo one compression within another, which can go on for ever. */
	if (filter == ARCHIVE_FILTER_NONE ||
	    archive_read_append_filter(reader, filter) == ARCHIVE_OK)
		return reader;
	error_format(err, 0, "this libarchive lacks its kind of compression");
	archive_read_free(reader);
	return NULL;
}

void free_reader(struct archive **reader)
{
	archive_read_free(*reader);
}

int source_read_entry(struct kernel_source *source, struct archive *reader, struct buf *out,
		      struct error *err)
{
	for (ssize_t got; (got = archive_read_data(reader, buf_reserve(out, CHUNK), CHUNK));) {
		if (got < 0)
			return source->report->is_too_big ? -1 : fail(err, DAMAGED);
		buf_commit(out, (size_t)got);
		if (source_charge(source, (uint64_t)got, err) < 0)
			return -1;
		if (out->len > LARGEST_KERNEL_FILE)
			return fail(err, "it unpacks to over %s",
				    format_size(LARGEST_KERNEL_FILE).text);
	}
	buf_commit(out, 0);
	return 0;
}

static bool has_at(struct slice bytes, size_t offset, const char *magic)
{
	struct slice found;
	return slice_skip(&bytes, offset) && slice_take(&bytes, strlen(magic), &found) &&
	       memcmp(found.ptr, magic, found.len) == 0;
}

static int filter_of(struct slice bytes)
{
	static const struct {
		const char *magic;
		int filter;
	} kinds[] = { { "\x1f\x8b", ARCHIVE_FILTER_GZIP },
		      { "\3757zXZ", ARCHIVE_FILTER_XZ },
		      { "\x28\xb5\x2f\xfd", ARCHIVE_FILTER_ZSTD },
		      { "\x02\x21\x4c\x18", ARCHIVE_FILTER_LZ4 } };
	array_each(kind, kinds)
		if (has_at(bytes, 0, kind->magic))
			return kind->filter;
	return ARCHIVE_FILTER_NONE;
}

int source_inflate(struct kernel_source *source, struct slice packed, struct buf *out,
		   struct error *err)
{
	AUTO(free_reader) struct archive *reader = new_inflater(filter_of(packed), err);
	struct archive_entry *entry;
	if (!reader)
		return -1;
	if (archive_read_open_memory(reader, packed.ptr, packed.len) != ARCHIVE_OK ||
	    archive_read_next_header(reader, &entry) != ARCHIVE_OK)
		return fail(err, DAMAGED);
	return source_read_entry(source, reader, out, err);
}

int source_keep(const char *name, struct slice bytes, struct error *err)
{
	auto_close int file = openat(AT_FDCWD, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	if (file < 0 && errno == EEXIST)
		return fail(err, "the package has it twice");
	return file < 0 || write_all(file, bytes.ptr, bytes.len) < 0
		       ? fail_errno(err, "cannot write to the image store")
		       : 0;
}

static bool take_little_u32(struct slice *in, uint32_t *out)
{
	if (!slice_take_u32(in, out))
		return false;
	*out = __builtin_bswap32(*out);
	return true;
}

static bool find_payload(struct slice image, struct slice *payload)
{
	struct slice sectors_field = image, fields = image;
	uint8_t sectors;
	uint32_t offset, len;
	return slice_skip(&sectors_field, SETUP_SECTORS_AT) &&
	       slice_take_u8(&sectors_field, &sectors) && slice_skip(&fields, PAYLOAD_AT) &&
	       take_little_u32(&fields, &offset) && take_little_u32(&fields, &len) &&
	       slice_skip(&image, ((size_t)sectors + 1) * SECTOR) && slice_skip(&image, offset) &&
	       slice_take(&image, len, payload);
}

static int inflate_payload(struct kernel_source *source, struct slice image, struct buf *out,
			   struct error *err)
{
	struct slice payload, stream;
	uint32_t size;
	if (!find_payload(image, &payload) || payload.len < sizeof size)
		return fail(err, DAMAGED);
	int filter = filter_of(payload);
	if (filter == ARCHIVE_FILTER_NONE)
		return fail(err, "its compression is not lz4, xz, zstd or gzip");
	/* The payload ends in its unpacked size, which only for gzip is a part of the stream. */
	struct slice rest = payload;
	if (!slice_take(&rest, payload.len - sizeof size, &stream) ||
	    !take_little_u32(&rest, &size))
		return fail(err, DAMAGED);
	if (source_inflate(source, filter == ARCHIVE_FILTER_GZIP ? payload : stream, out, err) < 0)
		return -1;
	/* lz4's legacy format has no end mark, so only this shows that it is whole. */
	return out->len == size ? 0 : fail(err, DAMAGED);
}

int source_keep_kernel(struct kernel_source *source, struct slice bytes, struct error *err)
{
	auto_buf struct buf inflated = { 0 };
	if (!is_elf(bytes)) {
		if (!has_at(bytes, BOOT_MAGIC_AT, "HdrS"))
			return fail(err, "it is not a Debian package, an ELF vmlinux or a bzImage");
		if (inflate_payload(source, bytes, &inflated, err) < 0)
			return -1;
		bytes = slice_of(&inflated);
	}
	return elf_check_kernel(bytes, err) < 0 ? -1 : source_keep(KERNEL_PROGRAM, bytes, err);
}
