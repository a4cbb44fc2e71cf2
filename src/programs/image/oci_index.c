/* Finds this machine's image in an index, which may list further indexes. */
#include "base/text.h"
#include "programs/image/oci.h"

enum {
	MOST_NAMED = 10,
	MOST_LOADS = 32, /* which also bounds the depth */
	HIGHEST_LEVEL = 4
};

static int processor_level(void)
{
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
	if (!HAS("ssse3") || !HAS("sse4.2") || !HAS("popcnt"))
		return 1;
	if (!HAS("avx2") || !HAS("bmi") || !HAS("bmi2") || !HAS("fma"))
		return 2;
	if (!HAS("avx512bw") || !HAS("avx512cd") || !HAS("avx512dq") || !HAS("avx512vl"))
		return 3;
#endif
	return HIGHEST_LEVEL;
}

int oci_level(const json_t *descriptor)
{
	const json_t *platform = json_object_get(descriptor, "platform");
	const char *variant = json_get_text(platform, "variant");
	if (!text_equal(json_get_text(platform, "os"), "linux") ||
	    !text_equal(json_get_text(platform, "architecture"), OCI_ARCHITECTURE))
		return 0;
	if (!*variant || !text_equal(OCI_ARCHITECTURE, "amd64"))
		return 1;
	int level = variant[0] == 'v' && strlen(variant) == 2 ? variant[1] - '0' : 0;
	return level > 0 && level <= processor_level() ? level : 0;
}

/* cosign marks them by kind or by tag, containerd by a subject, and BuildKit by a type. */
bool oci_is_attachment(const json_t *descriptor)
{
	const json_t *notes = json_object_get(descriptor, "annotations");
	const char *kind = json_get_text(notes, "kind");
	return (text_starts(kind, "dev.cosignproject.cosign/") && !strstr(kind, "/image")) ||
	       text_starts(json_get_text(notes, REF_NAME), "sha256-") ||
	       json_object_get(notes, SUBJECT_NOTE) ||
	       json_object_get(notes, "vnd.docker.reference.type") ||
	       text_starts(json_get_text(descriptor, "artifactType"),
			   "application/vnd.dev.sigstore");
}

struct search {
	struct draft *draft;
	document_loader *load;
	const void *from;
	int loads;
};

/* The order in which entries are tried, the most portable first. 0 is never. */
static int rank_of(const json_t *entry, bool is_only)
{
	const char *type = json_get_text(entry, "mediaType");
	if (oci_is_attachment(entry))
		return 0;
	if (json_object_get(entry, "platform"))
		return oci_level(entry);
	return is_only || text_equal(type, INDEX_TYPE) || strstr(type, "manifest.list")
		       ? HIGHEST_LEVEL + 1
		       : 0;
}

static void name_platforms(const json_t *entries, struct error *err)
{
	auto_buf struct buf others = { 0 };
	for (size_t i = 0; i < json_array_size(entries) && i < MOST_NAMED; i++) {
		const json_t *platform = json_object_get(json_array_get(entries, i), "platform");
		const char *variant = json_get_text(platform, "variant");
		buf_printf(&others, "%s%.20s/%.20s%s%.20s", i ? ", " : "",
			   json_get_text(platform, "os"), json_get_text(platform, "architecture"),
			   *variant ? "/" : "", variant);
	}
	error_format(err, 0,
		     "the index has no image for linux/" OCI_ARCHITECTURE
		     " that this processor runs; it has %s",
		     others.len ? others.data : "none at all");
	err->code = ENOENT;
}

static json_t *descend(struct search *search, const char *name, struct buf *bytes,
		       struct error *err);

/* An engine's archive keeps the whole index, but only the platforms that were pulled. */
static json_t *try_entries(struct search *search, const json_t *entries, struct buf *bytes,
			   struct error *err)
{
	size_t images = 0;
	json_each(entry, entries)
		images += !oci_is_attachment(entry);
	name_platforms(entries, err);
	for (int rank = 1; rank <= HIGHEST_LEVEL + 1; rank++) {
		json_each(entry, entries) {
			const char *digest = json_get_text(entry, "digest");
			if (rank_of(entry, images == 1) != rank)
				continue;
			if (!is_digest(digest))
				return fail_null(err, "'%.100s' is not a SHA-256 digest", digest);
			json_t *manifest = descend(search, digest, bytes, err);
			if (manifest || err->code != ENOENT)
				return manifest;
		}
	}
	return NULL;
}

static json_t *descend(struct search *search, const char *name, struct buf *bytes,
		       struct error *err)
{
	if (++search->loads > MOST_LOADS)
		return fail_null(err, "no image was found in its first %d indexes", MOST_LOADS);
	buf_truncate(bytes, 0);
	json_auto_t *document = search->load(search->from, name, bytes, err);
	const json_t *entries = json_object_get(document, "manifests");
	if (!entries)
		return json_incref(document);
	if (json_object_get(document, "layers"))
		return fail_null(err, "%s is both an index and a manifest", name);
	auto_buf struct buf index = *bytes;
	*bytes = (struct buf){ 0 };
	json_auto_t *manifest = try_entries(search, entries, bytes, err);
	return manifest && draft_add_index(search->draft, slice_of(&index), err) == 0
		       ? json_incref(manifest)
		       : NULL;
}

json_t *oci_find_manifest(struct draft *draft, document_loader *load, const void *from,
			  const char *name, struct buf *bytes, struct error *err)
{
	return descend(&(struct search){ draft, load, from }, name, bytes, err);
}
