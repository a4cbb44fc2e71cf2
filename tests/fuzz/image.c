/* The documents around an image: manifests, signatures, keys and scanners' reports. */
#include "base/base64.h"
#include "programs/image/oci.h"
#include "programs/image/trust/claim.h"
#include "programs/image/trust/keys.h"
#include "programs/image/trust/scanner.h"
#include "scratch.h"

/* The linker puts these two in place of the real ones, which start processes. */
int __wrap_draft_unpack(struct draft *draft, layer_list *layers, struct error *err);
int __wrap_tool_capture(struct tool tool, size_t limit, struct buf *out, struct error *err);

int __real_tool_capture(struct tool tool, size_t limit, struct buf *out, struct error *err);

static struct slice answers;

int __wrap_draft_unpack(struct draft *draft, layer_list *layers, struct error *err)
{
	require(layers->len <= MOST_LAYERS);
	vec_each(layer, layers)
		require(is_digest(layer->blob.digest.text) && is_digest(layer->content.text));
	draft->entries++;
	return 0;
}

int __wrap_tool_capture(struct tool tool, size_t limit, struct buf *out, struct error *err)
{
	/* The unit tests share this program. */
	if (tool.argv.at[0][0] == '/')
		return __real_tool_capture(tool, limit, out, err);
	struct slice answer = next_part(&answers);
	buf_add(out, answer.ptr, answer.len);
	return 0;
}

/* No search finds a digest, so ^N stands for that of part N, and `N for the part in base64. */
static void expand(struct arena *arena, struct slice part, const string_list *earlier,
		   struct buf *out)
{
	for (uint8_t byte; slice_take_u8(&part, &byte);) {
		size_t place = part.len ? (size_t)(part.ptr[0] - '0') : SIZE_MAX;
		if ((byte != '^' && byte != '`') || !earlier->at || place >= earlier->len ||
		    out->len > 64 << 10) {
			buf_add_byte(out, byte);
			continue;
		}
		struct slice named = slice_of_text(earlier->at[place]);
		struct digest digest = digest_of(named);
		buf_add_text(out,
			     byte == '^' ? digest_hex(&digest) : base64_of(arena, named, false));
		slice_skip(&part, 1);
	}
}

static string_list expand_parts(struct arena *arena, struct slice input)
{
	string_list parts = { 0 };
	do {
		auto_buf struct buf part = { 0 };
		expand(arena, next_part(&input), &parts, &part);
		vec_push(arena, &parts, arena_strdup(arena, buf_text(&part)));
	} while (input.len && parts.len < 10);
	return parts;
}

/* Each part is a blob, and the last is also the list of images, in either format. */
static void check_layout(struct arena *arena, struct slice input)
{
	string_list parts = expand_parts(arena, input);
	const char *last = parts.at[parts.len - 1];
	struct store store = { scratch_path(), scratch_clear() };
	AUTO(draft_close) struct draft draft = NO_DRAFT;
	struct error err = { 0 };
	vec_each(part, &parts) {
		struct digest digest = digest_of(slice_of_text(*part));
		const char *path = path_join(arena, "in/blobs/sha256", digest_hex(&digest));
		if (faccessat(store.fd, path, F_OK, 0) < 0)
			scratch_put(path, slice_of_text(*part));
	}
	scratch_put(*last == '[' ? "in/manifest.json" : "in/index.json", slice_of_text(last));
	auto_close int dir = open_beneath(store.fd, "in", O_RDONLY | O_DIRECTORY);
	require(draft_open(arena, &store, &draft, &err) == 0);
	if ((*last == '[' ? docker_take_archive
			  : oci_take_layout)(&draft, &(struct oci_source){ dir }, NULL, &err) < 0) {
		require_reason(&err);
		return;
	}
	json_auto_t *manifest =
		document_load(draft.blobs, digest_hex(&draft.manifest), &draft.manifest, &err);
	require(manifest && (!draft.name || is_image_name(draft.name)));
}

static void check_signature(struct arena *arena, struct slice input)
{
	string_list parts = expand_parts(arena, input);
	json_auto_t *record = json_parse(slice_of_text(parts.at[parts.len - 1]));
	AUTO(claim_free) struct claim claim = { 0 };
	if (claim_read(record, NULL, &claim))
		require(claim.signature.len && is_digest(claim.covers.text) &&
			is_digest(claim.subject.text));
}

static void check_key(struct arena *arena, struct slice input)
{
	AUTO(key_free) struct key key = { 0 };
	struct error err;
	const char *sealed = base64_of(arena, input, false);
	/* Larger costs are allowed, and only slow. */
	json_auto_t *json = json_parse(input);
	const json_t *costs = json_object_get(json_object_get(json, "kdf"), "params");
	json_int_t cost = json_integer_value(json_object_get(costs, "N"));
	if (cost > 64 && cost < 1 << 22)
		return;
	scratch_clear();
	scratch_put("key", slice_of_text(arena_printf(arena,
						      "-----BEGIN SIGSTORE PRIVATE KEY-----\n%s\n"
						      "-----END SIGSTORE PRIVATE KEY-----\n",
						      sealed)));
	require(setenv("COSIGN_PASSWORD", "made-up", 1) == 0);
	require(key_read_private(path_join(arena, scratch_path(), "key"), &key, &err) < 0);
}

/* A report counts only if it is about this image. */
static void check_report(struct arena *arena, struct slice input,
			 int (*run)(struct scan *, struct error *))
{
	json_auto_t *findings = json_array();
	json_auto_t *manifest = json_pack("{s{ss}}", "config", "digest", "this");
	struct scan scan = { arena, &(struct image){ .manifest = manifest }, scratch_path(),
			     .findings = findings };
	struct error err = { 0 };
	size_t index;
	json_t *finding;
	answers = input;
	if (run(&scan, &err) < 0) {
		require_reason(&err);
		return;
	}
	require(scan.version && scan.database_date);
	require(memmem(input.ptr, input.len, "this", 4) || memchr(input.ptr, '\\', input.len));
	json_array_foreach(findings, index, finding)
		require(*json_get_text(finding, "severity"));
}

static void check_grype(struct arena *arena, struct slice input)
{
	check_report(arena, input, scan_with_grype);
}

static void check_trivy(struct arena *arena, struct slice input)
{
	scratch_clear();
	/* Its magic number has the byte that parts are cut at. */
	struct slice database = input;
	slice_skip(&input, 20);
	next_part(&input);
	database.len -= input.len;
	scratch_put("db/trivy.db", database);
	require(setenv("TRIVY_CACHE_DIR", scratch_path(), 1) == 0);
	check_report(arena, input, scan_with_trivy);
}

static void check_image(struct slice input)
{
	check_one_of((struct parser[]){ { 'l', check_layout },
					{ 's', check_signature },
					{ 'k', check_key },
					{ 'g', check_grype },
					{ 't', check_trivy },
					{ 0 } },
		     input);
}

#define LAYER_AND_CONFIG \
	"ltar" AND \
	"{\"os\":\"linux\",\"rootfs\":{\"type\":\"layers\",\"diff_ids\":[\"sha256:^0\"]}}" AND
#define LAYER(type, part, size, more) \
	"\"layers\":[{\"mediaType\":\"" type "\",\"digest\":\"sha256:^" part \
	"\",\"size\":" size more "}]"
#define NONE_8 "\0\0\0\0\0\0\0\0"
/* Pages of 8 bytes, so that the root is the ninth. */
#define BOLT \
	NONE_8 NONE_8 "\xed\xda\x0c\xed\2\0\0\0\x08\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0" NONE_8 NONE_8 \
		NONE_8 NONE_8

const struct target image_target = {
	"image",
	check_image,
	{ BYTES(LAYER_AND_CONFIG "{\"config\":{\"digest\":\"sha256:^1\"}," LAYER(
		  LAYER_TYPE, "0", "3",
		  "") "}" AND
		      "{\"manifests\":[{\"digest\":\"sha256:^2\",\"platform\":{\"os\":\"linux\","
		      "\"architecture\":\"" OCI_ARCHITECTURE "\"}}]}" AND
		      "{" LAYER(SIMPLE_TYPE, "0", "3",
				",\"annotations\":{\"" SIMPLE_NOTE
				"\":\"YQ==\"}") "}" AND "{\"manifests\":[{\"digest\":\"sha256:^3\","
						"\"annotations\":{\"" REF_NAME
						"\":\"a:b\"}},{\"digest\":\"sha256:^4\","
						"\"annotations\":{\"" REF_NAME
						"\":\"sha256-^2.sig\"}}]}"),
	  BYTES(LAYER_AND_CONFIG "{\"config\":{\"digest\":\"sha256:^1\"}," LAYER(
		  LAYER_TYPE, "0", "3",
		  "") "}" AND
		      "{\"manifests\":[{\"digest\":\"sha256:^2\",\"platform\":{\"os\":\"linux\","
		      "\"architecture\":\"" OCI_ARCHITECTURE "\",\"variant\":\"v2\"}}]}" AND
		      "{\"manifests\":[{\"digest\":\"sha256:^3\"}]}" AND
		      "{\"manifests\":[{\"digest\":\"sha256:^4\"},{\"digest\":\"sha256:^2\","
		      "\"annotations\":{\"" SUBJECT_NOTE "\":\"sha256:^2\"}}]}"),
	  BYTES(LAYER_AND_CONFIG "[{\"Config\":\"blobs/sha256/^1\",\"RepoTags\":[\"a:b\"],"
				 "\"Layers\":[\"blobs/sha256/^0\"]}]"),
	  BYTES("s{\"critical\":{\"image\":{\"docker-manifest-digest\":\"sha256:" ZEROS_64
		"\"}}}" AND "{\"v\":1,\"payload\":\"`0\",\"signature\":\"YQ==\"}"),
	  BYTES("s{\"subject\":[{\"digest\":{\"sha256\":\"" ZEROS_64 "\"}}]}" AND
		"{\"v\":1,\"bundle\":{\"dsseEnvelope\":{\"payloadType\":\"a\",\"payload\":\"`0\","
		"\"signatures\":[{\"sig\":\"YQ==\"}]}}}"),
	  BYTES("s" ZEROS_32 AND "{\"v\":1,\"bundle\":{\"messageSignature\":{\"messageDigest\":{"
		"\"algorithm\":\"SHA2_256\",\"digest\":\"`0\"},\"signature\":\"YQ==\"}}}"),
	  BYTES("k{\"kdf\":{\"name\":\"scrypt\",\"salt\":\"YQ==\",\"params\":{\"N\":2,\"r\":1,"
		"\"p\":1}},\"cipher\":{\"name\":\"nacl/secretbox\",\"nonce\":\"" ZEROS_32
		"\"},\"ciphertext\":\"" ZEROS_32 "\"}"),
	  BYTES("g{}" AND "{\"source\":{\"target\":{\"imageID\":\"this\"}},\"descriptor\":{\"db\":{"
		"\"providers\":{\"a\":1}}},\"matches\":[{\"vulnerability\":{\"id\":\"a\","
		"\"severity\":\"High\",\"fix\":{\"versions\":[\"1\"]}}}]}" AND "[1]"),
	  BYTES("t" BOLT NONE_8 "\2\0\1\0\0\0\0\0\0\0\0\0\x10\0\0\0\x0d\0\0\0\0\0\0\0vulnerability"
		"\1\0\0\0\0\0\0\0" NONE_8 NONE_8 NONE_8 AND
		"{\"VulnerabilityDB\":{\"UpdatedAt\":\"a\"}}" AND
		"{\"SchemaVersion\":2,\"Metadata\":{\"ImageID\":\"this\"},\"Results\":[{"
		"\"Vulnerabilities\":[{\"VulnerabilityID\":\"a\",\"Severity\":\"LOW\"}]}]}") },
	.weight = 30,
};
