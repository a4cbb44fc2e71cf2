/* `cordon image list` and `cordon image remove`. */
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "programs/image/commands.h"

static json_t *describe(struct arena *arena, const struct store *store, const char *digest,
			const json_t *names)
{
	AUTO(image_close) struct image image = NO_IMAGE;
	string_list indexes = { 0 }, signatures = { 0 };
	struct error err;
	bool is_valid = image_open(arena, store, digest, &image, &err) == 0;
	json_t *entry = json_pack("{sss[]s[]}", "digest", digest, "indexes", "names");
	json_auto_t *scan = json_read_file(image.dir, IMAGE_SCAN);
	list_folder(arena, image.dir, IMAGE_INDEXES, &indexes);
	list_folder(arena, image.dir, IMAGE_SIGNATURES, &signatures);
	vec_each(hex, &indexes)
		json_push(json_object_get(entry, "indexes"),
			  json_text(arena_printf(arena, DIGEST_PREFIX "%s", *hex)));
	json_each_member(name, named, names) {
		struct digest target;
		if (json_is_string(named) && digest_parse(json_string_value(named), &target) &&
		    (text_equal(target.text, digest) || list_has(&indexes, digest_hex(&target))))
			json_push(json_object_get(entry, "names"), json_text(name));
	}
	json_put(entry, "stored", json_text(json_get_text(image.about, "stored")));
	json_put(entry, "bytes", json_integer(json_get_int(image.about, "bytes")));
	json_put(entry, "immutable",
		 json_boolean(json_get_bool(json_object_get(image.about, "seal"), "immutable")));
	json_put(entry, "signatures", json_integer((json_int_t)signatures.len));
	json_put(entry, "scanned", json_text(scan ? json_get_text(scan, "scanned") : NULL));
	json_put(entry, "problem", json_text(is_valid ? NULL : err.text));
	return entry;
}

static void print_entry(const json_t *entry)
{
	auto_buf struct buf line = { 0 };
	buf_printf(&line, "%s %6llu MiB  %.10s", json_get_text(entry, "digest"),
		   ((uint64_t)json_get_int(entry, "bytes") + MIB - 1) / MIB,
		   json_get_text(entry, "stored"));
	json_each(item, json_object_get(entry, "names"))
		buf_printf(&line, "  %s", json_string_value(item));
	print_line("%s%s%s%s", line.data,
		   json_get_int(entry, "signatures") ? "  (has signatures)" : "",
		   *json_get_text(entry, "scanned") ? "  (scanned)" : "",
		   *json_get_text(entry, "problem") ? "  (damaged)" : "");
	json_each(item, json_object_get(entry, "indexes"))
		print_line("  also as the index %s", json_string_value(item));
}

int image_list(const struct invocation *call, const struct store *store, struct error *err)
{
	/* Apart, since programs take each digest of the usual list for an image's. */
	if (call->values[OPTION_OF_KERNEL]) {
		kernels_list(call, store);
		return 0;
	}
	json_auto_t *names = image_names(store);
	json_auto_t *list = json_array();
	string_list digests = stored_digests(call->arena, store, IMAGES_FOLDER);
	vec_each(digest, &digests)
		json_push(list, describe(call->arena, store, *digest, names));
	if (call->values[OPTION_JSON]) {
		json_print(list);
		return 0;
	}
	json_each(entry, list)
		print_entry(entry);
	if (!digests.len && isatty(STDOUT_FILENO))
		say("no image is stored; see `cordon image --help`");
	return 0;
}

/* It does not open the image, so that a damaged one can be removed. */
int image_remove(const struct invocation *call, const struct store *store, struct error *err)
{
	vec_each(word, &call->words) {
		AUTO(draft_close) struct draft draft = NO_DRAFT;
		struct digest digest;
		const char *named = find_digest(call->arena, store, *word, err);
		if (!named)
			return -1;
		bool is_kernel = kernel_is_stored(store, named) && digest_parse(named, &digest);
		/* First in case this is killed, and again in case another has swept meanwhile. */
		parts_doubt(store);
		if ((!is_kernel && image_resolve(call->arena, store, named, &digest, err) < 0) ||
		    draft_open_bare(call->arena, store, &draft, err) < 0 ||
		    draft_swallow(&draft, is_kernel, &digest, err) < 0)
			return -1;
		parts_doubt(store);
		parts_sweep(&draft);
		draft_close(&draft);
		if (store_name(store, NULL, NULL, err) < 0)
			return -1;
	}
	return 0;
}
