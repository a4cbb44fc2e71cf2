/* What the `image` commands do for kernels. A kernel is made in a draft, as an image is. */
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "programs/image/commands.h"
#include "programs/image/kernel/source.h"

#define CANNOT_WRITE "cannot write to the image store"
#define BAD_ANSWER "the confined process that handled it gave a malformed answer"

/* The umask must not decide whether a runtime, which may be another user, can read it. */
static int create_stored(int dir, const char *name, struct error *err)
{
	auto_close int file = openat(dir, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	return file < 0 || fchmod(file, 0444) < 0 ? fail_errno(err, CANNOT_WRITE) : take_fd(&file);
}

static int append_source(int input, int copy, uint64_t room, uint64_t *size, struct error *err)
{
	struct blob blob;
	if (isatty(input))
		return fail(err, "it is a terminal");
	if (hash_file(input, copy, room, "reading", &blob, err) < 0)
		return -1;
	*size = blob.size;
	return blob.size > room
		       ? fail(err, "it is over %s", format_size(LARGEST_KERNEL_SOURCE).text)
		       : 0;
}

/* `first` is the first of the paths, already open. */
static int unpack(struct draft *draft, const string_list *paths, int first, struct error *err)
{
	struct kernel_files files = { paths->len };
	uint64_t total = 0;
	if (files.count > MOST_KERNEL_SOURCES)
		return fail(err, "a kernel may have at most %d packages", MOST_KERNEL_SOURCES);
	/* The worker gets a copy, so that it can seek and holds no file of the host's. */
	auto_close int copy = create_stored(draft->dir, "source", err);
	if (copy < 0)
		return -1;
	for (size_t i = 0; i < files.count; i++) {
		const char *path = files.names[i] = paths->at[i];
		auto_close int input = i == 0 ? dup(first)
				       : text_equal(path, "-")
					       ? dup(STDIN_FILENO)
					       : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
		if (input < 0)
			return fail_errno(err, "cannot open %s", path);
		if (append_source(input, copy, LARGEST_KERNEL_SOURCE - total, &files.sizes[i],
				  err) < 0)
			return files.count > 1 ? fail_within(err, "with %s", path) : -1;
		total += files.sizes[i];
	}
	if (lseek(copy, 0, SEEK_SET) < 0)
		return fail_errno(err, "cannot read it");
	return worker_run(&(struct job){ unpack_kernel, &files, draft->scratch, copy, -1 },
			  &(struct progress){ "unpacking the kernel", total },
			  &(struct report){ 0 }, err);
}

/* Copies a file that the worker left, and returns its digest. */
static json_t *adopt(const struct draft *draft, const char *name, struct error *err)
{
	struct blob blob;
	auto_close int from = open_regular(draft->scratch, name, O_NOFOLLOW);
	auto_close int to =
		from < 0 ? fail(err, BAD_ANSWER) : create_stored(draft->image, name, err);
	if (to < 0 || hash_file(from, to, LARGEST_KERNEL_FILE, "storing", &blob, err) < 0)
		return NULL;
	if (blob.size > LARGEST_KERNEL_FILE)
		error_format(err, 0, BAD_ANSWER);
	else if (fsync(to) < 0)
		error_format(err, errno, CANNOT_WRITE);
	else
		return json_text(blob.digest.text);
	return NULL;
}

static int read_answer(const struct draft *draft, const char *name, size_t most, struct buf *out)
{
	auto_close int file = open_regular(draft->scratch, name, O_NOFOLLOW);
	return file < 0 ? -1 : read_all(file, most, out);
}

/* It holds no time and nothing of the packaging, so the same files give the same digest. */
static int fill_manifest(const struct draft *draft, json_t *manifest, struct error *err)
{
	auto_buf struct buf release = { 0 }, order = { 0 };
	json_t *digest, *modules;
	if (read_answer(draft, FOUND_RELEASE, LONGEST_RELEASE, &release) < 0 ||
	    read_answer(draft, FOUND_ORDER, LARGEST_DOCUMENT, &order) < 0 ||
	    (release.len && !text_only(release.data, RELEASE_CHARACTERS)))
		return fail(err, BAD_ANSWER);
	if (!(digest = adopt(draft, KERNEL_PROGRAM, err)))
		return -1;
	json_put(manifest, "release", json_text(release.len ? release.data : NULL));
	json_put(manifest, "vmlinux", digest);
	json_put(manifest, "modules", modules = json_array());
	struct slice rest = slice_of(&order);
	for (const char *name; slice_take_string(&rest, &name);) {
		if (!is_module_name(name) || json_array_size(modules) == MOST_KERNEL_MODULES)
			return fail(err, BAD_ANSWER);
		if (!(digest = adopt(draft, arena_printf(draft->arena, "%s" MODULE_SUFFIX, name),
				     err)))
			return -1;
		json_push(modules, json_pack("{ssso}", "name", name, "digest", digest));
	}
	return 0;
}

static int commit(struct draft *draft, struct error *err)
{
	AUTO(kernel_close) struct kernel kernel = NO_KERNEL;
	json_auto_t *manifest = json_pack("{si}", "v", KERNEL_STORE_VERSION);
	if (fill_manifest(draft, manifest, err) < 0)
		return -1;
	auto_free char *text = must_have(json_dumps(manifest, JSON_COMPACT));
	draft->manifest = digest_of(slice_of_text(text));
	auto_close int file = create_stored(draft->image, KERNEL_MANIFEST, err);
	if (file < 0)
		return -1;
	if (write_all(file, text, strlen(text)) < 0 || fsync(file) < 0 || fsync(draft->image) < 0)
		return fail_errno(err, CANNOT_WRITE);
	auto_close int kernels = make_dirs_beneath(draft->store->fd, KERNELS_FOLDER, 0700);
	if (kernels < 0 ||
	    (renameat(draft->dir, DRAFT_IMAGE, kernels, digest_hex(&draft->manifest)) < 0 &&
	     errno != EEXIST && errno != ENOTEMPTY))
		return fail_errno(err, CANNOT_WRITE);
	/* This checks a copy that was there already, and spares the first launch the hashing. */
	return kernel_open(draft->arena, draft->store, draft->manifest.text, &kernel, err);
}

static int make_folder(int dir, const char *name)
{
	return mkdirat(dir, name, 0700) < 0 ? -1 : open_beneath(dir, name, O_RDONLY | O_DIRECTORY);
}

int kernel_import(const struct invocation *call, const struct store *store, int source,
		  struct error *err)
{
	static const enum option_id for_images[] = { OPTION_TAG, OPTION_LABEL, OPTION_MAX_SIZE };
	AUTO(draft_close) struct draft draft = NO_DRAFT;
	array_each(option, for_images)
		if (call->values[*option])
			return fail(err, "--%s does not apply to a kernel", options[*option].name);
	if (draft_open_bare(call->arena, store, &draft, err) < 0)
		return -1;
	if ((draft.scratch = make_folder(draft.dir, DRAFT_SCRATCH)) < 0 ||
	    (draft.image = make_folder(draft.dir, DRAFT_IMAGE)) < 0)
		return fail_errno(err, CANNOT_WRITE);
	if (unpack(&draft, &call->words, source, err) < 0 || commit(&draft, err) < 0)
		return -1;
	print_stored(call, &draft);
	return 0;
}

static json_int_t size_of(int file)
{
	struct stat st;
	return fstat(file, &st) == 0 ? st.st_size : 0;
}

static json_t *describe(struct arena *arena, const struct store *store, const char *digest)
{
	AUTO(kernel_close) struct kernel kernel = NO_KERNEL;
	struct error err;
	bool is_valid = kernel_open(arena, store, digest, &kernel, &err) == 0;
	json_t *modules = json_array();
	json_int_t bytes = size_of(kernel.vmlinux);
	vec_each(module, &kernel.modules) {
		json_push(modules, json_text(module->name));
		bytes += size_of(module->fd);
	}
	return json_pack("{sssososIso}", "digest", digest, "release", json_text(kernel.release),
			 "modules", modules, "bytes", bytes, "problem",
			 json_text(is_valid ? NULL : err.text));
}

void kernels_list(const struct invocation *call, const struct store *store)
{
	json_auto_t *list = json_array();
	string_list digests = stored_digests(call->arena, store, KERNELS_FOLDER);
	vec_each(digest, &digests)
		json_push(list, describe(call->arena, store, *digest));
	if (call->values[OPTION_JSON]) {
		json_print(list);
		return;
	}
	json_each(entry, list) {
		const char *release = json_get_text(entry, "release");
		uint64_t bytes = (uint64_t)json_get_int(entry, "bytes");
		print_line("%s %6llu MiB%s%s%s", json_get_text(entry, "digest"),
			   (bytes + MIB - 1) / MIB, *release ? "  " : "", release,
			   *json_get_text(entry, "problem") ? "  (damaged)" : "");
	}
}

bool kernel_verify(struct arena *arena, const struct store *store, const char *digest,
		   struct error *err)
{
	AUTO(kernel_close) struct kernel kernel = NO_KERNEL;
	string_list names = { 0 };
	if (kernel_open_rehashing(arena, store, digest, &kernel, err) == 0)
		return true;
	/* A new change time makes launches hash the files again, and so see the damage too. */
	list_folder(arena, kernel.dir, ".", &names);
	vec_each(name, &names)
		utimensat(kernel.dir, *name, NULL, AT_SYMLINK_NOFOLLOW);
	return false;
}
