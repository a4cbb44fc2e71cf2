/* The entries of layers and of kernel packages. libarchive packs them, since its formats are not
 * ours. */
#include <archive.h>
#include <archive_entry.h>
#include <ftw.h>
#include <sys/mman.h>

#include "programs/image/extract.h"
#include "programs/image/kernel/elf.h"
#include "programs/image/kernel/source.h"
#include "programs/image/oci.h"
#include "rootfs/kernel.h"
#include "scratch.h"

struct writer {
	struct archive *archive;
	int file;
};

static struct writer new_writer(const char *format)
{
	struct writer writer = { must_have(archive_write_new()),
				 memfd_create("packed", MFD_CLOEXEC) };
	require(archive_write_set_format_by_name(writer.archive, format) == ARCHIVE_OK);
	require(archive_write_open_fd(writer.archive, writer.file) == ARCHIVE_OK);
	return writer;
}

static void finish(struct writer writer, struct buf *out)
{
	require(archive_write_close(writer.archive) == ARCHIVE_OK);
	archive_write_free(writer.archive);
	require(lseek(writer.file, 0, SEEK_SET) == 0 && read_all(writer.file, 1 << 30, out) == 0);
	close(writer.file);
}

/* content is a link's target, too. */
static void add_entry(struct archive *writer, int kind, const char *path, struct slice content)
{
	auto_arena struct arena arena = { 0 };
	struct archive_entry *entry = must_have(archive_entry_new());
	mode_t type = kind == 'd'   ? AE_IFDIR
		      : kind == 'l' ? AE_IFLNK
		      : kind == 'p' ? AE_IFIFO
				    : AE_IFREG;
	archive_entry_set_mode(entry, type | 06777);
	archive_entry_set_pathname(entry, path);
	if (kind == 'l')
		archive_entry_set_symlink(entry, next_text(&arena, &content));
	else if (kind == 'h')
		archive_entry_set_hardlink(entry, next_text(&arena, &content));
	archive_entry_set_size(entry, (int64_t)content.len);
	if (*path && archive_write_header(writer, entry) >= ARCHIVE_WARN && content.len)
		archive_write_data(writer, content.ptr, content.len);
	archive_entry_free(entry);
}

/* A part is a letter for its kind, a path, a colon and the content. An empty one ends the tar. */
static void pack_tar(struct arena *arena, struct slice *input, struct buf *out)
{
	struct writer writer = new_writer("gnutar");
	uint8_t kind;
	for (struct slice part, path; part = next_part(input), slice_take_u8(&part, &kind);)
		if (slice_take_until(&part, ':', &path))
			add_entry(writer.archive, kind, next_text(arena, &path), part);
	finish(writer, out);
}

static int check_unpacked(const char *path, const struct stat *st, int kind, struct FTW *place)
{
	require(kind == FTW_NS || S_ISDIR(st->st_mode) || S_ISLNK(st->st_mode) ||
		(S_ISREG(st->st_mode) && !(st->st_mode & 07000)));
	return 0;
}

/* Only folders, links and files that run as nobody else are left, within the allowance. */
static void check_layers(struct arena *arena, struct slice input)
{
	scratch_clear();
	for (int count = 0; input.len && count < 4; count++) {
		auto_buf struct buf tar = { 0 };
		struct extraction how = { .has_lower = count > 0, .allowance = 256 << 10 };
		struct report report = { 0 };
		struct error err = { 0 };
		AUTO(free_reader) struct archive *reader = must_have(archive_read_new());
		pack_tar(arena, &input, &tar);
		archive_read_support_format_tar(reader);
		if (archive_read_open_memory(reader, tar.data, tar.len) != ARCHIVE_OK ||
		    !scratch_enter())
			return;
		if (extract(reader, &how, &report, &err) < 0)
			require_reason(&err);
		require(report.bytes <= how.allowance);
		nftw("/", check_unpacked, 16, FTW_PHYS);
		scratch_leave();
	}
}

static void check_kernel(struct arena *arena, struct slice input)
{
	auto_close int file = memfd_create("kernel", MFD_CLOEXEC);
	auto_close int own = dup(STDIN_FILENO);
	auto_buf struct buf kept = { 0 };
	struct error err = { 0 };
	/* A second package starts where its magic is. */
	const uint8_t *second =
		input.len ? memmem(input.ptr + 1, input.len - 1, "!<arch>\n", 8) : NULL;
	size_t first = second ? (size_t)(second - input.ptr) : input.len;
	struct kernel_files files = { second ? 2 : 1, { first, input.len - first }, { "a", "b" } };
	elf_module_needs(arena, input, &err);
	require(write_all(file, input.ptr, input.len) == 0 && lseek(file, 0, SEEK_SET) == 0);
	scratch_clear();
	if (!scratch_enter())
		return;
	require(dup2(file, STDIN_FILENO) == 0);
	int status = unpack_kernel(&files, &(struct report){ 0 }, &err);
	dup2(own, STDIN_FILENO);
	if (status < 0) {
		require_reason(&err);
		return;
	}
	require(read_file(AT_FDCWD, KERNEL_PROGRAM, LARGEST_KERNEL_FILE, &kept) == 0);
	require(elf_check_kernel(slice_of(&kept), &err) == 0);
	buf_truncate(&kept, 0);
	require(read_file(AT_FDCWD, FOUND_ORDER, MIB, &kept) == 0);
	struct slice names = slice_of(&kept);
	for (const char *name; slice_take_string(&names, &name);)
		require(is_module_name(name));
}

static void check_package(struct arena *arena, struct slice input)
{
	auto_buf struct buf control = { 0 }, data = { 0 }, package = { 0 };
	struct writer writer = new_writer("arbsd");
	pack_tar(arena, &input, &control);
	pack_tar(arena, &input, &data);
	add_entry(writer.archive, 'f', "debian-binary", slice_of_text("2.0\n"));
	add_entry(writer.archive, 'f', "control.tar", slice_of(&control));
	add_entry(writer.archive, 'f', "data.tar", slice_of(&data));
	finish(writer, &package);
	check_kernel(arena, slice_of(&package));
}

/* The input is a bzImage's fields for its payload, and what follows them. */
static void check_boot_image(struct arena *arena, struct slice input)
{
	auto_buf struct buf image = { 0 };
	char start[0x248] = { [0x202] = 'H', 'd', 'r', 'S' };
	buf_add(&image, start, sizeof start);
	buf_add(&image, input.ptr, input.len);
	check_kernel(arena, slice_of(&image));
}

static void check_unpack(struct slice input)
{
	check_one_of((struct parser[]){ { 'l', check_layers },
					{ 'k', check_kernel },
					{ 'p', check_package },
					{ 'b', check_boot_image },
					{ 0 } },
		     input);
}

#ifdef __aarch64__
#define MACHINE "\xb7\0"
#else
#define MACHINE "\x3e\0"
#endif
#define U64(low) low "\0\0\0\0\0\0\0"
#define NONE_8 U64("\0")
/* Its one table, of segments or of sections, comes right after it. */
#define ELF(segments, sections) \
	"\177ELF\2\1\1\0" NONE_8 "\2\0" MACHINE "\1\0\0\0" NONE_8 U64("\x40") U64("\x40") \
		NONE_8 segments "\0\0\0" sections "\0\0\0"
#define KERNEL ELF("\1", "\0") U64("\1") NONE_8 NONE_8 NONE_8 NONE_8 NONE_8 NONE_8
#define MODULE \
	ELF("\0", "\1") \
	NONE_8 NONE_8 NONE_8 U64("\x80") U64("\x16") NONE_8 NONE_8 NONE_8 ".modinfo\0depends=" \
									  "ext4\0"

const struct target unpack_target = {
	"unpack",
	check_unpack,
	{ BYTES("lda:" AND "fa/b:c" AND "ll:/a" AND "hl/h:a/b" AND "pf:" AND "lup:../.." AND AND
		"fl/.wh.b:" AND "fup/a/n:x" AND "fa/.wh..wh..opq:" AND "fl:y"),
	  BYTES("k" KERNEL), BYTES("k" MODULE),
	  BYTES("pf./control:Package: p\nDepends: linux-image-1\nArchitecture: all\n" AND AND
		"fboot/vmlinuz-1:" KERNEL AND "flib/modules/1/k/erofs.ko:" MODULE AND
		"fusr/lib/modules/1/modules.builtin:a/virtio_mmio.ko\nvirtio-blk.ko\n"
		"virtio_console.ko\noverlay.ko\next4.ko\n"),
	  BYTES("b\x50\0\0\0\x18\0\0\0\x1f\x8b\x08\0\0\0\0\0\0\3\1\1\0\xfe\xff"
		"a\x43\xbe\xb7\xe8\1\0\0\0") },
	.weight = 30,
};
