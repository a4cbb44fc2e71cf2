#include "rootfs/known_digest.h"

#include <sodium.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/text.h"

#define DIGESTS_FOLDER "runtimes"
enum {
	HEX_LEN = 2 * crypto_hash_sha256_BYTES
};

const char *known_digest(struct arena *arena, const struct store *store, int file,
			 struct error *err)
{
	auto_buf struct buf kept = { 0 };
	uint8_t hash[crypto_hash_sha256_BYTES];
	char hex[HEX_LEN + 1];
	struct stat st;
	void *bytes = fstat(file, &st) < 0
			      ? MAP_FAILED
			      : mmap(NULL, (size_t)st.st_size, PROT_READ, MAP_PRIVATE, file, 0);
	if (bytes == MAP_FAILED)
		return fail_null_errno(err, "cannot read a file for its digest");
	const char *stamp =
		arena_printf(arena, "%jx-%jx-%jx.%lx", (uintmax_t)st.st_dev, (uintmax_t)st.st_ino,
			     (uintmax_t)st.st_ctim.tv_sec, st.st_ctim.tv_nsec);
	auto_close int folder = make_dirs_beneath(store->fd, DIGESTS_FOLDER, 0700);
	if (read_file(folder, stamp, HEX_LEN, &kept) < 0 || kept.len != HEX_LEN) {
		crypto_hash_sha256(hash, bytes, (size_t)st.st_size);
		buf_truncate(&kept, 0);
		buf_add_text(&kept, sodium_bin2hex(hex, sizeof hex, hash, sizeof hash));
		replace_file(folder, stamp, kept.data, kept.len);
	}
	munmap(bytes, (size_t)st.st_size);
	return arena_printf(arena, "sha256:%s", kept.data);
}
