#include "rootfs/kernel.h"

#include <sys/file.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "rootfs/catalog.h"
#include "rootfs/known_digest.h"

#define IMPORT_COMMAND "`cordon image import --kernel FILE`"

typedef const char *file_hasher(struct arena *arena, const struct store *store, int file,
				struct error *err);

struct opening {
	struct arena *arena;
	const struct store *store;
	file_hasher *hasher;
	struct kernel *kernel;
};

static bool is_stored_in(const struct store *store, const char *folder, const char *text)
{
	auto_arena struct arena arena = { 0 };
	struct digest digest;
	return digest_parse(text, &digest) &&
	       faccessat(store->fd, path_join(&arena, folder, digest_hex(&digest)), F_OK, 0) == 0;
}

bool kernel_is_stored(const struct store *store, const char *digest)
{
	return is_stored_in(store, KERNELS_FOLDER, digest);
}

bool is_module_name(const char *text)
{
	return text_only(text, ALPHANUMERIC "_") && strlen(text) <= LONGEST_MODULE_NAME;
}

static int open_checked(const struct opening *opening, const char *name, const char *digest,
			struct error *err)
{
	auto_close int file = open_regular(opening->kernel->dir, name, O_NOFOLLOW);
	struct stat st;
	if (file < 0 || fstat(file, &st) < 0)
		return fail_errno(err, "cannot read its %s", name);
	if (st.st_size == 0)
		return fail(err, "its %s is empty", name);
	const char *found = opening->hasher(opening->arena, opening->store, file, err);
	if (!found)
		return fail_within(err, "its %s", name);
	if (!text_equal(found, digest))
		return fail(err, "its %s does not match the digest in " KERNEL_MANIFEST, name);
	return take_fd(&file);
}

static int open_files(const struct opening *opening, const json_t *manifest, struct error *err)
{
	struct kernel *kernel = opening->kernel;
	struct arena *arena = opening->arena;
	const char *release = json_get_text(manifest, "release");
	size_t index;
	json_t *entry;
	kernel->release = *release ? arena_strdup(arena, release) : NULL;
	kernel->vmlinux =
		open_checked(opening, KERNEL_PROGRAM, json_get_text(manifest, "vmlinux"), err);
	if (kernel->vmlinux < 0)
		return -1;
	json_array_foreach(json_object_get(manifest, "modules"), index, entry) {
		const char *name = json_get_text(entry, "name");
		if (!is_module_name(name) || index >= MOST_KERNEL_MODULES)
			return fail(err, "its list of modules is malformed");
		int file = open_checked(opening, arena_printf(arena, "%s" MODULE_SUFFIX, name),
					json_get_text(entry, "digest"), err);
		if (file < 0)
			return -1;
		vec_push(arena, &kernel->modules,
			 (struct kernel_module){ arena_strdup(arena, name), file });
	}
	return 0;
}

static int refuse_missing(const struct store *store, const char *digest, struct error *err)
{
	if (is_stored_in(store, IMAGES_FOLDER, digest))
		return fail(err,
			    "%s is an image, not a kernel; `cordon image list --kernel` shows the "
			    "kernels",
			    digest);
	return fail(err, "the kernel %s is not in the store; " IMPORT_COMMAND " stores one",
		    digest);
}

static int open_with(struct arena *arena, const struct store *store, const char *digest,
		     file_hasher *hasher, struct kernel *kernel, struct error *err)
{
	*kernel = NO_KERNEL;
	if (!digest_parse(digest, &kernel->digest))
		return fail(err,
			    "a kernel is named by its whole digest, which '%s' is "
			    "not; " IMPORT_COMMAND " prints it",
			    digest);
	const char *below = path_join(arena, KERNELS_FOLDER, digest_hex(&kernel->digest));
	kernel->dir = open_beneath(store->fd, below, O_RDONLY | O_DIRECTORY);
	if (kernel->dir < 0 && errno == ENOENT)
		return refuse_missing(store, digest, err);
	if (kernel->dir < 0 || flock(kernel->dir, LOCK_SH) < 0)
		return fail_errno(err, "cannot open the kernel %s", digest);
	json_auto_t *manifest = document_load(kernel->dir, KERNEL_MANIFEST, &kernel->digest, err);
	if (json_get_int(manifest, "v") > KERNEL_STORE_VERSION)
		return fail(err, "a newer version of cordon stored the kernel %s", digest);
	if (manifest &&
	    open_files(&(struct opening){ arena, store, hasher, kernel }, manifest, err) == 0)
		return 0;
	error_prefix(err, "the stored kernel %s is damaged", digest);
	return fail_adding(err, "remove it with `cordon image remove`, and import it again");
}

int kernel_open(struct arena *arena, const struct store *store, const char *digest,
		struct kernel *kernel, struct error *err)
{
	return open_with(arena, store, digest, known_digest, kernel, err);
}

static const char *hash_afresh(struct arena *arena, const struct store *store, int file,
			       struct error *err)
{
	struct stat st;
	void *bytes = fstat(file, &st) < 0
			      ? MAP_FAILED
			      : mmap(NULL, (size_t)st.st_size, PROT_READ, MAP_PRIVATE, file, 0);
	if (bytes == MAP_FAILED)
		return fail_null_errno(err, "cannot read it");
	struct digest digest = digest_of((struct slice){ bytes, (size_t)st.st_size });
	munmap(bytes, (size_t)st.st_size);
	return arena_strdup(arena, digest.text);
}

int kernel_open_rehashing(struct arena *arena, const struct store *store, const char *digest,
			  struct kernel *kernel, struct error *err)
{
	return open_with(arena, store, digest, hash_afresh, kernel, err);
}

void kernel_close(struct kernel *kernel)
{
	vec_each(module, &kernel->modules)
		close_fd(&module->fd);
	close_fd(&kernel->vmlinux);
	close_fd(&kernel->dir);
	*kernel = NO_KERNEL;
}
