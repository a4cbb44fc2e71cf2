/* Finds and reads the blobs of an OCI layout. */
#include "base/path.h"
#include "programs/image/oci.h"

const char *oci_blob_path(struct arena *arena, const struct oci_source *source,
			  const struct digest *digest)
{
	const char *hex = digest_hex(digest), *in_layout = path_join(arena, "blobs/sha256", hex);
	const char *const elsewhere[] = { hex, arena_printf(arena, "%s.manifest.json", hex) };
	array_each(path, elsewhere)
		if (faccessat(source->dir, *path, F_OK, 0) == 0)
			return *path;
	return in_layout;
}

json_t *oci_load(const struct oci_source *source, const char *named, struct buf *bytes,
		 struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct digest digest;
	if (!digest_parse(named, &digest))
		return fail_null(err, "'%.100s' is not a SHA-256 digest", named);
	const char *path = oci_blob_path(&arena, source, &digest);
	return bytes && document_read(source->dir, path, &digest, bytes, err) < 0
		       ? NULL
		       : document_load(source->dir, path, &digest, err);
}
