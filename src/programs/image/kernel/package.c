/*
 * A Debian kernel package: an ar archive of two compressed tars. What a module needs shows only
 * once it is read, so all modules are laid aside first, and chosen afterwards. A kernel that is
 * split into linux-base, linux-binary and linux-modules is read as if it were one package.
 */
#include <archive_entry.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "programs/image/kernel/elf.h"
#include "programs/image/kernel/source.h"
#include "programs/image/oci.h"

#define DAMAGED "the package is damaged or cut short"
#define ASIDE ".aside"
#define CRC_PROVIDER "crc32c_generic"
enum {
	MOST_FILES = 100000,
	LONGEST_WORD = 100,
	LONGEST_HEADER = 4 << 20,
	CHUNK = 256 << 10
};

struct package {
	struct kernel_source *source;
	const char *name, *version;
	const char *depends;       /* the linux-image that it only stands for, or "" */
	const char *split_release; /* if it is a part of a split kernel, or stands for one */
	uint64_t next, end;        /* in the input */
	bool has_kernel, has_modules;
	size_t built_in_lines;
	string_list built_in, begun, chosen;
};

typedef int file_taker(struct package *package, struct archive *tar, const char *path,
		       struct error *err);

/* One reader's current entry, as the input of another. */
struct feed {
	struct archive *from;
	struct kernel_source *charged; /* or NULL */
	struct error *err;
	uint64_t done, header_ends_by;
};

static ssize_t read_feed(struct archive *reader, void *user, const void **block)
{
	struct feed *feed = user;
	size_t len;
	int64_t at;
	int status = archive_read_data_block(feed->from, block, &len, &at);
	if (status != ARCHIVE_OK)
		return status == ARCHIVE_EOF ? 0 : -1;
	feed->done += len;
	/* libarchive holds a sparse file's whole map in memory, at many times its size. */
	if ((feed->header_ends_by && feed->done > feed->header_ends_by) ||
	    (feed->charged && source_charge(feed->charged, len, feed->err) < 0))
		return -1;
	return (ssize_t)len;
}

static ssize_t read_input(struct archive *reader, void *user, const void **block)
{
	static char chunk[CHUNK];
	struct package *package = user;
	ssize_t got = pread(STDIN_FILENO, chunk, MIN(sizeof chunk, package->end - package->next),
			    (off_t)package->next);
	*block = chunk;
	package->next += got > 0 ? (uint64_t)got : 0;
	package->source->report->done = package->next;
	return got;
}

static int fail_reading(const struct package *package, struct error *err)
{
	return package->source->report->is_too_big ? -1 : fail(err, DAMAGED);
}

static int take_files(struct package *package, struct archive *tar, struct feed *feed,
		      file_taker *take, struct error *err)
{
	for (struct archive_entry *entry;;) {
		auto_arena struct arena arena = { 0 };
		feed->header_ends_by = feed->done + LONGEST_HEADER;
		int status = archive_read_next_header(tar, &entry);
		feed->header_ends_by = 0;
		if (status == ARCHIVE_EOF)
			return 0;
		if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
			return fail_reading(package, err);
		if (++package->source->report->entries > MOST_FILES)
			return fail(err, "a package may have at most %d files", MOST_FILES);
		const char *name = archive_entry_pathname(entry);
		const char *path = path_clean(&arena, "/", name ? name : "");
		if (archive_entry_filetype(entry) == AE_IFREG && !archive_entry_hardlink(entry) &&
		    take(package, tar, path, err) < 0)
			return fail_within(err, "%.500s", path);
		if (archive_read_data_skip(tar) != ARCHIVE_OK)
			return fail_reading(package, err);
	}
}

static int take_tar(struct package *package, struct archive *ar, const char *member,
		    file_taker *take, struct error *err)
{
	int filter = text_ends(member, ".xz")    ? ARCHIVE_FILTER_XZ
		     : text_ends(member, ".zst") ? ARCHIVE_FILTER_ZSTD
		     : text_ends(member, ".gz")  ? ARCHIVE_FILTER_GZIP
						 : ARCHIVE_FILTER_NONE;
	if (filter == ARCHIVE_FILTER_NONE && !text_ends(member, ".tar"))
		return fail(err, "the compression of its %.100s is not xz, zstd or gzip", member);
	struct feed packed = { ar }, plain = { .charged = package->source, .err = err };
	AUTO(free_reader) struct archive *inflater = plain.from = new_inflater(filter, err);
	AUTO(free_reader) struct archive *tar = must_have(archive_read_new());
	struct archive_entry *entry;
	const void *block;
	if (!inflater)
		return -1;
	archive_read_support_format_tar(tar);
	archive_read_set_format_option(tar, "tar", "mac-ext", NULL);
	if (archive_read_open(inflater, &packed, NULL, read_feed, NULL) != ARCHIVE_OK ||
	    archive_read_next_header(inflater, &entry) != ARCHIVE_OK ||
	    archive_read_open(tar, &plain, NULL, read_feed, NULL) != ARCHIVE_OK)
		return fail_reading(package, err);
	if (take_files(package, tar, &plain, take, err) < 0)
		return -1;
	/* The compression's checksum comes after the tar's end. */
	for (ssize_t got; (got = read_feed(tar, &plain, &block));)
		if (got < 0)
			return fail_reading(package, err);
	return 0;
}

static char *start_of(struct arena *arena, const char *text, size_t len)
{
	return arena_strndup(arena, text, MIN(len, LONGEST_WORD));
}

/* The first word of a field of the control file, or "". */
static const char *field_of(struct arena *arena, const char *control, const char *name)
{
	const char *start = arena_printf(arena, "\n%s: ", name), *at = strstr(control, start);
	at = at ? at + strlen(start) : "";
	return start_of(arena, at, strspn(at, RELEASE_CHARACTERS));
}

static const char *after(const char *text, const char *prefix)
{
	return text_starts(text, prefix) ? text + strlen(prefix) : NULL;
}

/* The first package in Depends whose name starts so, or "". */
static const char *dependency(struct arena *arena, const char *control, const char *prefix)
{
	const char *line = strstr(control, "\nDepends:");
	const char *at =
		line ? memmem(line, 1 + strcspn(line + 1, "\n"), prefix, strlen(prefix)) : NULL;
	return at ? start_of(arena, at, strspn(at, RELEASE_CHARACTERS)) : "";
}

static void note_split(struct package *package, const char *name)
{
	static const char *const parts[] = { "linux-base-", "linux-binary-", "linux-modules-" };
	array_each(part, parts) {
		const char *release = after(name, *part);
		if (release && strspn(release, DIGITS))
			package->split_release = release;
	}
}

static int take_control(struct package *package, struct archive *tar, const char *path,
			struct error *err)
{
	struct arena *arena = package->source->arena;
	auto_buf struct buf text = { 0 };
	if (!text_equal(path, "/control"))
		return 0;
	buf_add_byte(&text, '\n');
	if (source_read_entry(package->source, tar, &text, err) < 0)
		return -1;
	const char *machine = field_of(arena, text.data, "Architecture");
	const char *version = field_of(arena, text.data, "Version");
	/* Two builds can share a release, and the modules of one do not load in the other. */
	if (package->version && !text_equal(package->version, version))
		return fail(err, "its version is %s, and that of %s is %s", version, package->name,
			    package->version);
	package->version = version;
	package->name = field_of(arena, text.data, "Package");
	package->depends = dependency(arena, text.data, "linux-image-");
	note_split(package, package->name);
	note_split(package, dependency(arena, text.data, "linux-binary-"));
	if (*machine && !text_equal(machine, OCI_ARCHITECTURE) && !text_equal(machine, "all"))
		return fail(err,
			    "it is for the architecture %s, and this machine's "
			    "is " OCI_ARCHITECTURE,
			    machine);
	return 0;
}

/* The name that the kernel knows a module's file by, or NULL. */
static const char *module_name(struct arena *arena, const char *file)
{
	char *name = start_of(arena, file, strcspn(file, "."));
	for (char *dash = name; (dash = strchr(dash, '-'));)
		*dash = '_';
	return is_module_name(name) ? name : NULL;
}

static bool is_module_file(const char *path)
{
	return text_ends(path, ".ko") || text_ends(path, ".ko.xz") || text_ends(path, ".ko.zst") ||
	       text_ends(path, ".ko.gz");
}

static int note_release(struct kernel_source *source, const char *start, struct error *err)
{
	size_t len = strcspn(start, "/");
	if (len == 0 || len > LONGEST_RELEASE || strspn(start, RELEASE_CHARACTERS) != len)
		return fail(err, "its name holds no kernel release");
	const char *release = arena_strndup(source->arena, start, len);
	if (source->release && !text_equal(source->release, release))
		return fail(err, "the package mixes the releases %s and %s", source->release,
			    release);
	source->release = release;
	return 0;
}

static int note_built_in(struct package *package, char *lines, struct error *err)
{
	struct arena *arena = package->source->arena;
	for (const char *line, *name; (line = strsep(&lines, "\n"));) {
		if (++package->built_in_lines > MOST_FILES)
			return fail(err, "it has over %d lines", MOST_FILES);
		if ((name = module_name(arena, path_name(line))))
			vec_push(arena, &package->built_in, name);
	}
	return 0;
}

static int take_data(struct package *package, struct archive *tar, const char *path,
		     struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf bytes = { 0 };
	const char *kernel = after(path, "/boot/vmlinuz-");
	const char *below =
		after(text_starts(path, "/usr/") ? path + strlen("/usr") : path, "/lib/modules/");
	if (below && text_equal(strchrnul(below, '/'), "/vmlinuz"))
		kernel = below;
	const char *module =
		below && is_module_file(path) ? module_name(&arena, path_name(path)) : NULL;
	if (!kernel && !module && !(below && text_ends(path, "/modules.builtin")))
		return 0;
	if (note_release(package->source, kernel ? kernel : below, err) < 0 ||
	    source_read_entry(package->source, tar, &bytes, err) < 0)
		return -1;
	package->has_modules |= module != NULL;
	if (module)
		return source_keep(arena_printf(&arena, "%s" ASIDE, module), slice_of(&bytes), err);
	if (!kernel)
		return note_built_in(package, bytes.data, err);
	package->has_kernel = true;
	return source_keep_kernel(package->source, slice_of(&bytes), err);
}

static int take_members(struct package *package, struct error *err)
{
	AUTO(free_reader) struct archive *ar = must_have(archive_read_new());
	struct archive_entry *entry;
	archive_read_support_format_ar(ar);
	int status = archive_read_open(ar, package, NULL, read_input, NULL);
	/* As for dpkg, the data is the last that counts. */
	for (int place = 0; status == ARCHIVE_OK; place++) {
		if ((status = archive_read_next_header(ar, &entry)) != ARCHIVE_OK)
			break;
		const char *name = archive_entry_pathname(entry);
		if (!name || (place == 0 && !text_equal(name, "debian-binary")))
			return fail(err, "it is an ar archive, but not a Debian package");
		if (text_starts(name, "data.tar"))
			return take_tar(package, ar, name, take_data, err);
		if (text_starts(name, "control.tar") &&
		    take_tar(package, ar, name, take_control, err) < 0)
			return -1;
	}
	return fail(err, DAMAGED);
}

static bool has_part(const struct package *package, const char *name)
{
	auto_close int file =
		open_regular(AT_FDCWD, arena_printf(package->source->arena, "%s" ASIDE, name), 0);
	return file >= 0 || list_has(&package->built_in, name);
}

/* Returns what it needs. */
static char *keep_module(struct kernel_source *source, const char *name, struct error *err)
{
	auto_buf struct buf packed = { 0 }, bytes = { 0 };
	struct arena *arena = source->arena;
	if (read_file(AT_FDCWD, arena_printf(arena, "%s" ASIDE, name), LARGEST_KERNEL_FILE,
		      &packed) < 0)
		return fail_null_errno(err, "cannot read it");
	if (source_inflate(source, slice_of(&packed), &bytes, err) < 0 ||
	    source_keep(arena_printf(arena, "%s" MODULE_SUFFIX, name), slice_of(&bytes), err) < 0)
		return NULL;
	return elf_module_needs(arena, slice_of(&bytes), err);
}

static int choose(struct package *package, const char *name, const char *user, struct error *err)
{
	struct arena *arena = package->source->arena;
	if (list_has(&package->chosen, name) || list_has(&package->built_in, name))
		return 0;
	if (list_has(&package->begun, name))
		return fail(err, "the module %s depends on itself", name);
	if (!has_part(package, name))
		return fail(err,
			    "%s needs %s, which this kernel has neither built in nor as a module",
			    user, name);
	if (package->begun.len == MOST_KERNEL_MODULES)
		return fail(err, "a guest would need over %d of its modules", MOST_KERNEL_MODULES);
	vec_push(arena, &package->begun, name);
	char *needs = keep_module(package->source, name, err);
	if (!needs)
		return fail_within(err, "the module %s", name);
	for (int count = 0; needs && *needs; count++) {
		const char *needed = module_name(arena, strsep(&needs, ","));
		if (!needed || count == MOST_KERNEL_MODULES)
			return fail(err, "the module %s has a malformed depends=", name);
		if (choose(package, needed, name, err) < 0)
			return -1;
	}
	vec_push(arena, &package->chosen, name);
	return 0;
}

static int choose_modules(struct package *package, struct error *err)
{
	/* File systems ask for crc32c by name, which depends= does not show, so it comes first. */
	static const struct {
		const char *name;
		bool is_optional;
	} parts[] = { { CRC_PROVIDER, true },
		      { "virtio_mmio" },
		      { "virtio_blk" },
		      { "virtio_console" },
		      { "vmw_vsock_virtio_transport", true },
		      { "erofs" },
		      { "overlay" },
		      { "ext4" },
		      /* Only for peers. */
		      { "nf_tables", true },
		      { "nft_chain_nat", true },
		      { "nft_nat", true } };
	array_each(part, parts)
		if ((!part->is_optional || has_part(package, part->name)) &&
		    choose(package, part->name, "a guest", err) < 0)
			return -1;
	return list_has(&package->chosen, "libcrc32c")
		       ? choose(package, CRC_PROVIDER, "libcrc32c", err)
		       : 0;
}

static bool is_package_at(uint64_t offset)
{
	char start[sizeof "!<arch>\n"] = "";
	return pread(STDIN_FILENO, start, sizeof start - 1, (off_t)offset) > 0 &&
	       text_equal(start, "!<arch>\n");
}

static int take_each(struct package *package, const struct kernel_files *files, struct error *err)
{
	for (size_t i = 0; i < files->count; i++) {
		package->next = package->end;
		package->end += files->sizes[i];
		if (!files->sizes[i] || !is_package_at(package->next))
			return fail(err, "%s is not a Debian package, and only those go together",
				    files->names[i]);
		if (take_members(package, err) < 0)
			return files->count > 1 ? fail_within(err, "%s", files->names[i]) : -1;
	}
	return 0;
}

/* Adds to order as FOUND_ORDER has it. */
static int take_packages(struct kernel_source *source, const struct kernel_files *files,
			 struct buf *order, struct error *err)
{
	struct package package = { source, .name = "", .depends = "" };
	if (take_each(&package, files, err) < 0)
		return -1;
	const char *split = package.split_release;
	if (split && !(package.has_kernel && package.has_modules && package.built_in_lines))
		return fail(err,
			    "this kernel is split into three packages; import them together, after "
			    "`apt-get download linux-base-%s linux-binary-%s linux-modules-%s`",
			    split, split, split);
	if (!package.has_kernel && *package.depends)
		return fail(err,
			    "%s holds no kernel, and only depends on one; take that package, "
			    "with `apt-get download %s`",
			    package.name, package.depends);
	if (!package.has_kernel)
		return fail(err,
			    "the package holds no kernel in /boot; take the one that `apt-cache "
			    "depends linux-image-cloud-" OCI_ARCHITECTURE "` names");
	if (choose_modules(&package, err) < 0)
		return -1;
	vec_each(name, &package.chosen)
		buf_add_string(order, *name);
	return 0;
}

static int take_bare(struct kernel_source *source, struct error *err)
{
	auto_buf struct buf bytes = { 0 };
	if (read_all(STDIN_FILENO, LARGEST_KERNEL_FILE, &bytes) < 0)
		return errno == EFBIG ? fail(err, "it is over %s; `strip` makes a vmlinux smaller",
					     format_size(LARGEST_KERNEL_FILE).text)
				      : fail_errno(err, "cannot read it");
	return source_keep_kernel(source, slice_of(&bytes), err);
}

/* Real packages grow 4 to 8 times. */
#define FREE_ALLOWANCE (256 * MIB)
#define GREATEST_GROWTH 20

int unpack_kernel(const void *user, struct report *report, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf order = { 0 };
	const struct kernel_files *files = user;
	struct kernel_source source = { &arena, report, FREE_ALLOWANCE };
	for (size_t i = 0; i < files->count; i++)
		source.allowance += GREATEST_GROWTH * files->sizes[i];
	int status = files->count > 1 || is_package_at(0)
			     ? take_packages(&source, files, &order, err)
			     : take_bare(&source, err);
	if (status < 0 || source_keep(FOUND_ORDER, slice_of(&order), err) < 0)
		return -1;
	return source_keep(FOUND_RELEASE, slice_of_text(source.release ? source.release : ""), err);
}
