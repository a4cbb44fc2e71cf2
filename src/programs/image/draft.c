#include "programs/image/draft.h"

#include <sodium.h>
#include <sys/file.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "programs/image/oci.h"
#include "rootfs/kernel.h"
#include "rootfs/seal.h"

#define DRAFTS IMAGES_FOLDER "/" IMAGE_DRAFTS
#define ARRIVING "arriving"

static int open_folder(int dir, const char *path, mode_t mode)
{
	auto_close int made = make_dirs_beneath(dir, path, mode);
	return made < 0 ? -1 : openat(made, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int draft_open_bare(struct arena *arena, const struct store *store, struct draft *draft,
		    struct error *err)
{
	*draft = NO_DRAFT;
	draft->arena = arena;
	draft->store = store;
	draft->id = arena_printf(arena, "%08x%08x", randombytes_random(), randombytes_random());
	draft->path = arena_printf(arena, "%s/" DRAFTS "/%s", store->path, draft->id);
	/* A sweep waits for this lock, so it never meets a draft that is not locked yet. */
	auto_close int drafts = open_folder(store->fd, DRAFTS, 0700);
	if (drafts < 0 || flock(drafts, LOCK_SH) < 0 ||
	    (draft->dir = open_folder(drafts, draft->id, 0700)) < 0 ||
	    flock(draft->dir, LOCK_EX) < 0)
		return fail_errno(err, "cannot write in the image store in %s", store->path);
	return 0;
}

int draft_open(struct arena *arena, const struct store *store, struct draft *draft,
	       struct error *err)
{
	if (draft_open_bare(arena, store, draft, err) < 0)
		return -1;
	mode_t mask = umask(022);
	bool is_made = (draft->scratch = open_folder(draft->dir, DRAFT_SCRATCH, 0755)) >= 0 &&
		       (draft->image = open_folder(draft->dir, DRAFT_IMAGE, 0700)) >= 0 &&
		       (draft->blobs = open_folder(draft->image, IMAGE_BLOBS, 0755)) >= 0 &&
		       mkdirat(draft->dir, DRAFT_PARTS, 0700) == 0 &&
		       (draft->parts = open_folder(store->fd, PARTS_FOLDER, 0700)) >= 0 &&
		       flock(draft->parts, LOCK_SH) == 0;
	umask(mask);
	return is_made ? 0 : fail_errno(err, "cannot write in the image store in %s", store->path);
}

static int remove_draft(const struct store *store, int dir, const char *id, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	return seal_lift(dir, err) < 0 ? -1
				       : tree_remove(store->fd, path_join(&arena, DRAFTS, id), err);
}

void draft_close(struct draft *draft)
{
	struct error err;
	if (draft->dir >= 0 && remove_draft(draft->store, draft->dir, draft->id, &err) < 0)
		say("cannot remove %s: %s", draft->path, err.text);
	close_fd(&draft->parts);
	close_fd(&draft->blobs);
	close_fd(&draft->image);
	close_fd(&draft->scratch);
	close_fd(&draft->dir);
}

bool drafts_sweep(const struct store *store)
{
	auto_arena struct arena arena = { 0 };
	auto_close int drafts = open_beneath(store->fd, DRAFTS, O_RDONLY | O_DIRECTORY);
	string_list ids = { 0 };
	bool is_clean = true;
	if (drafts < 0 || flock(drafts, LOCK_EX) < 0)
		return errno == ENOENT;
	list_folder(&arena, drafts, ".", &ids);
	flock(drafts, LOCK_UN);
	vec_each(id, &ids) {
		struct error err;
		auto_close int dir = open_beneath(drafts, *id, O_RDONLY | O_DIRECTORY);
		if (dir < 0 || flock(dir, LOCK_EX | LOCK_NB) < 0 ||
		    remove_draft(store, dir, *id, &err) == 0)
			continue;
		say("cannot remove what an import left in %s/" DRAFTS "/%s: %s", store->path, *id,
		    err.text);
		is_clean = false;
	}
	return is_clean;
}

int draft_swallow(struct draft *draft, bool is_kernel, const struct digest *digest,
		  struct error *err)
{
	const char *kind = is_kernel ? "kernel" : "image";
	const char *below = path_join(draft->arena, is_kernel ? KERNELS_FOLDER : IMAGES_FOLDER,
				      digest_hex(digest));
	auto_close int dir = open_beneath(draft->store->fd, below, O_RDONLY | O_DIRECTORY);
	if (dir >= 0 && flock(dir, LOCK_EX | LOCK_NB) < 0)
		return fail(err, "the %s %s is in use; `cordon ps` lists the sandboxes", kind,
			    digest->text);
	if (dir < 0 || renameat2(draft->store->fd, below, draft->dir, DRAFT_IMAGE, 0) < 0)
		return fail_errno(err, "cannot remove the %s %s", kind, digest->text);
	return 0;
}

static int name_blob(const struct draft *draft, const struct blob *blob, struct error *err)
{
	if (renameat(draft->blobs, ARRIVING, draft->blobs, digest_hex(&blob->digest)) < 0)
		return fail_errno(err, "cannot write to the image store");
	/* A rename of one link onto another of the same file leaves both. */
	unlinkat(draft->blobs, ARRIVING, 0);
	return 0;
}

int draft_add_file(struct draft *draft, int file, bool is_scratch, const struct blob *expected,
		   struct blob *blob, struct error *err)
{
	uint64_t most = expected ? expected->size : LARGEST_IMAGE;
	bool is_linked = is_scratch && linkat(AT_FDCWD, fd_path(file).text, draft->blobs, ARRIVING,
					      AT_SYMLINK_FOLLOW) == 0;
	auto_close int copy = is_linked ? -1
					: openat(draft->blobs, ARRIVING,
						 O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	if (!is_linked && copy < 0)
		return fail_errno(err, "cannot write to the image store");
	lseek(file, 0, SEEK_SET);
	if (hash_file(file, copy, most, "verifying", blob, err) < 0)
		return -1;
	if (expected &&
	    (blob->size != expected->size || !text_equal(blob->digest.text, expected->digest.text)))
		return fail(err, "the content of %s does not match that digest and its size",
			    expected->digest.text);
	return blob->size > most ? fail(err, "it is over %s", format_size(most).text)
				 : name_blob(draft, blob, err);
}

int draft_add_bytes(struct draft *draft, struct slice bytes, struct blob *blob, struct error *err)
{
	*blob = (struct blob){ digest_of(bytes), bytes.len };
	if (create_file(draft->blobs, ARRIVING, 0444, bytes.ptr, bytes.len) < 0)
		return fail_errno(err, "cannot write to the image store");
	return name_blob(draft, blob, err);
}

int draft_add_index(struct draft *draft, struct slice bytes, struct error *err)
{
	struct digest digest = digest_of(bytes);
	string_list inner = draft->indexes;
	draft->indexes = (string_list){ 0 };
	vec_push(draft->arena, &draft->indexes, arena_strdup(draft->arena, digest.text));
	vec_extend(draft->arena, &draft->indexes, &inner);
	auto_close int indexes = make_dirs_beneath(draft->image, IMAGE_INDEXES, 0700);
	if (indexes < 0 || replace_file(indexes, digest_hex(&digest), bytes.ptr, bytes.len) < 0)
		return fail_errno(err, "cannot write to the image store");
	return 0;
}

bool draft_is_stored(const struct draft *draft, const struct digest *manifest)
{
	return faccessat(draft->store->fd,
			 path_join(draft->arena, IMAGES_FOLDER, digest_hex(manifest)), F_OK,
			 0) == 0;
}

json_t *descriptor_of(const char *type, const struct blob *blob)
{
	return json_pack("{sssssI}", "mediaType", type, "digest", blob->digest.text, "size",
			 (json_int_t)blob->size);
}

int write_layout(int dir, json_t *descriptors, struct error *err)
{
	static const char marker[] = "{\"imageLayoutVersion\":\"1.0.0\"}";
	auto_buf struct buf text = { 0 };
	json_auto_t *index = json_pack("{sissso}", "schemaVersion", 2, "mediaType", INDEX_TYPE,
				       "manifests", descriptors);
	json_add_line(&text, index);
	if (create_file(dir, "oci-layout", 0644, marker, strlen(marker)) < 0 ||
	    create_file(dir, "index.json", 0644, text.data, text.len) < 0)
		return fail_errno(err, "cannot write the image's layout");
	return 0;
}

int draft_finish(struct draft *draft, const struct blob *manifest, const char *type,
		 struct error *err)
{
	auto_close int layout = open_beneath(draft->image, IMAGE_LAYOUT, O_PATH | O_DIRECTORY);
	draft->manifest = manifest->digest;
	return write_layout(layout, json_pack("[o]", descriptor_of(type, manifest)), err);
}

static int add_document(struct draft *draft, const json_t *document, struct blob *blob,
			struct error *err)
{
	auto_free char *text = must_have(json_dumps(document, JSON_COMPACT));
	return draft_add_bytes(draft, slice_of_text(text), blob, err);
}

int draft_finish_with(struct draft *draft, const struct blob *config, const layer_list *layers,
		      struct error *err)
{
	struct blob blob;
	json_auto_t *manifest =
		json_pack("{sisssos[]}", "schemaVersion", 2, "mediaType", MANIFEST_TYPE, "config",
			  descriptor_of(CONFIG_TYPE, config), "layers");
	vec_each(layer, layers) {
		auto_close int file =
			open_regular(draft->blobs, digest_hex(&layer->blob.digest), 0);
		const char *type = layer_type_of(file, err);
		if (!type)
			return -1;
		json_push(json_object_get(manifest, "layers"), descriptor_of(type, &layer->blob));
	}
	return add_document(draft, manifest, &blob, err) < 0
		       ? -1
		       : draft_finish(draft, &blob, MANIFEST_TYPE, err);
}

/* It holds no time, so the same tar always gives the same digest. */
static json_t *extend_config(const struct image *base, const struct digest *content)
{
	json_t *config = base ? json_deep_copy(base->config)
			      : json_pack("{sssss{}s{sss[]}s[]}", "architecture", OCI_ARCHITECTURE,
					  "os", "linux", "config", "rootfs", "type", "layers",
					  "diff_ids", "history");
	json_push(json_object_get(json_object_get(config, "rootfs"), "diff_ids"),
		  json_text(content->text));
	if (json_is_array(json_object_get(config, "history")))
		json_push(json_object_get(config, "history"),
			  json_pack("{ss}", "created_by", "cordon"));
	return config;
}

int draft_finish_with_layer(struct draft *draft, const struct image *base, int tar, bool is_scratch,
			    struct error *err)
{
	layer_list layers = { 0 };
	struct layer top = { 0 };
	struct blob blob;
	if (base && layers_read(draft->arena, base->manifest, base->config, &layers, err) < 0)
		return -1;
	if (layers.len == MOST_LAYERS)
		return fail(err, "an image may have at most %d layers", MOST_LAYERS);
	vec_each(layer, &layers)
		if (draft_borrow_layer(draft, base, layer, err) < 0)
			return -1;
	if (draft_add_file(draft, tar, is_scratch, NULL, &top.blob, err) < 0)
		return -1;
	vec_push(draft->arena, &layers, top);
	if (draft_unpack(draft, &layers, err) < 0)
		return -1;
	json_auto_t *config = extend_config(base, &layers.at[layers.len - 1].content);
	return add_document(draft, config, &blob, err) < 0
		       ? -1
		       : draft_finish_with(draft, &blob, &layers, err);
}
