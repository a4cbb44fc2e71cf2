/*
 * From a draft's layers to trees. Each is unpacked into an overlay over those below it, so the
 * kernel writes its whiteouts, and its paths resolve as they will in the image.
 */
#include "base/owners.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "programs/image/draft.h"
#include "rootfs/seal.h"

/* The tree that is being made. Its name is known only once its content is. */
#define GROWING DRAFT_SCRATCH "/tree"

struct unpacker {
	struct draft *draft;
	bool is_afresh, has_no_overlay, is_too_big;
	size_t whole;      /* how many of the lowest layers share one tree */
	const char *below; /* the name of the tree up to the last layer, or NULL */
	struct buf owners;
	uint64_t packed, allowance, spent;
};

int draft_borrow_layer(struct draft *draft, const struct image *from, const struct layer *layer,
		       struct error *err)
{
	const char *hex = digest_hex(&layer->blob.digest);
	const char *path =
		path_join(draft->arena, from->path, path_join(draft->arena, IMAGE_BLOBS, hex));
	return symlinkat(path, draft->blobs, hex) < 0 && errno != EEXIST
		       ? fail_errno(err, "cannot write to the image store")
		       : 0;
}

static const char *in_draft(const struct draft *draft, const char *path)
{
	return path_join(draft->arena, draft->path, path);
}

static void push_tree(struct unpacker *unpacker, const char *path, bool is_whole)
{
	struct draft *draft = unpacker->draft;
	string_list lower = is_whole ? (string_list){ 0 } : draft->trees;
	draft->trees = (string_list){ 0 };
	vec_push(draft->arena, &draft->trees, path);
	vec_extend(draft->arena, &draft->trees, &lower);
}

/* Only a blob that has been unpacked before is known to hold what the configuration says. */
static bool is_known(const struct draft *draft, const struct layer *layer)
{
	AUTO(part_close) struct part blob = NO_PART;
	return part_open(draft->parts, blob_part_name(draft->arena, &layer->blob.digest), &blob) ==
		       0 &&
	       text_equal(json_get_text(blob.about, "content"), layer->content.text);
}

/* Returns 1 if the store has the layer's tree, 0, or -1. */
static int take_stored(struct unpacker *unpacker, const struct layer *layer, struct error *err)
{
	struct draft *draft = unpacker->draft;
	AUTO(part_close) struct part tree = NO_PART;
	if (unpacker->is_afresh || !is_known(draft, layer) ||
	    part_open(draft->parts, tree_part_name(draft->arena, unpacker->below, &layer->content),
		      &tree) < 0)
		return 0;
	buf_truncate(&unpacker->owners, 0);
	if (seal_check_part(&tree, err) < 0 ||
	    (read_file(tree.dir, PART_OWNERS, LARGEST_OWNERS, &unpacker->owners) < 0 &&
	     fail_errno(err, "cannot read its owners"))) {
		error_prefix(err, "the store has it, but not as it was stored");
		return fail_adding(err, "`cordon image verify` finds the images to remove");
	}
	push_tree(
		unpacker,
		arena_printf(draft->arena, "%s/" PARTS_FOLDER "/%s", draft->store->path, tree.name),
		part_is_whole(&tree));
	unpacker->below = tree.name;
	draft->bytes = (uint64_t)json_get_int(tree.about, "bytes");
	draft->entries = (uint64_t)json_get_int(tree.about, "files");
	return 1;
}

static int extract_layer(struct unpacker *unpacker, struct layer *layer, bool is_stacked,
			 const char *doing, struct error *err)
{
	struct draft *draft = unpacker->draft;
	struct report report = { 0 };
	struct extraction how = { .lists_owners = true,
				  .has_lower = unpacker->below != NULL,
				  .allowance = unpacker->allowance - unpacker->spent,
				  .entries_before = draft->entries };
	struct stacking stacking = { .upper = in_draft(draft, GROWING "/" PART_ROOT),
				     .work = in_draft(draft, GROWING "/work") };
	vec_each(tree, &draft->trees)
		vec_push(draft->arena, &stacking.lower, path_join(draft->arena, *tree, PART_ROOT));
	auto_close int root = make_dirs_beneath(draft->dir, GROWING "/" PART_ROOT, 0755);
	auto_close int work = make_dirs_beneath(draft->dir, GROWING "/work", 0700);
	auto_close int file = open_regular(draft->blobs, digest_hex(&layer->blob.digest), 0);
	auto_close int listed = openat(draft->dir, GROWING "/work/owners",
				       O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	/* The workload, who may be another user, must be able to enter the root. */
	if (root < 0 || work < 0 || file < 0 || listed < 0 || chmod(stacking.upper, 0755) < 0)
		return fail_errno(err, "cannot open it");
	struct job job = { .root = root,
			   .output = listed,
			   .stacking = is_stacked ? &stacking : NULL };
	if (layer_unpack(file, job, &how, doing, &layer->content, &report, err) < 0) {
		unpacker->has_no_overlay = report.has_no_overlay;
		unpacker->is_too_big = report.is_too_big;
		return report.is_too_big ? fail_too_big(unpacker->allowance, unpacker->packed, err)
					 : -1;
	}
	unpacker->spent += MIN(report.bytes, how.allowance);
	draft->bytes += MIN(report.bytes, how.allowance);
	draft->entries += report.entries;
	if (lseek(listed, 0, SEEK_SET) < 0 ||
	    read_all(listed, LARGEST_OWNERS, &unpacker->owners) < 0)
		return fail_errno(err, "cannot read the owners of its files");
	owners_settle(&unpacker->owners);
	unpacker->below = tree_part_name(draft->arena, unpacker->below, &layer->content);
	return 0;
}

static int name_tree(struct unpacker *unpacker, bool is_whole, struct error *err)
{
	struct draft *draft = unpacker->draft;
	const char *place = path_join(draft->arena, DRAFT_PARTS, unpacker->below);
	json_auto_t *about =
		json_pack("{sisbsIsI}", "v", PART_VERSION, "whole", is_whole, "bytes",
			  (json_int_t)draft->bytes, "files", (json_int_t)draft->entries);
	auto_close int dir = open_beneath(draft->dir, GROWING, O_PATH | O_DIRECTORY);
	if (tree_remove(dir, "work", err) < 0)
		return -1;
	if (create_file(dir, PART_OWNERS, 0444, unpacker->owners.data, unpacker->owners.len) < 0 ||
	    fchmodat(dir, PART_OWNERS, 0444, 0) < 0 ||
	    json_write_file(dir, PART_ABOUT, about) < 0 ||
	    renameat(draft->dir, GROWING, draft->dir, place) < 0)
		return fail_errno(err, "cannot write to the image store");
	push_tree(unpacker, in_draft(draft, place), is_whole);
	return 0;
}

static uint64_t packed_size(const layer_list *layers)
{
	uint64_t size = 0;
	vec_each(layer, layers) {
		const struct layer *first = layers->at;
		while (!text_equal(first->blob.digest.text, layer->blob.digest.text))
			first++;
		size += first == layer ? layer->blob.size : 0;
	}
	return size;
}

static int unpack_all(struct unpacker *unpacker, layer_list *layers, struct error *err)
{
	struct draft *draft = unpacker->draft;
	unpacker->packed = packed_size(layers);
	unpacker->allowance = allowance_for(unpacker->packed, draft->max_size);
	draft->trees = (string_list){ 0 };
	draft->bytes = draft->entries = 0;
	vec_each(layer, layers) {
		size_t i = (size_t)(layer - layers->at);
		bool is_stacked = i >= unpacker->whole;
		const char *doing = arena_printf(draft->arena, "unpacking layer %zu of %zu", i + 1,
						 layers->len);
		int status = take_stored(unpacker, layer, err);
		if (status == 0)
			status = extract_layer(unpacker, layer, is_stacked, doing, err);
		if (status == 0 && i + 1 >= unpacker->whole)
			status = name_tree(unpacker, !is_stacked, err);
		if (status < 0)
			return unpacker->is_too_big ? -1 : fail_within(err, "layer %zu", i + 1);
	}
	draft->layers = *layers;
	return draft->entries ? 0 : fail(err, "the image holds no files");
}

int draft_unpack_afresh(struct draft *draft, layer_list *layers, size_t whole, struct error *err)
{
	struct unpacker unpacker = { draft, .is_afresh = true, .whole = whole };
	int status = unpack_all(&unpacker, layers, err);
	buf_free(&unpacker.owners);
	return status;
}

int draft_unpack(struct draft *draft, layer_list *layers, struct error *err)
{
	struct unpacker unpacker = { draft, .whole = 1 };
	int status = unpack_all(&unpacker, layers, err);
	buf_free(&unpacker.owners);
	if (!unpacker.has_no_overlay)
		return status;
	say("the state folder cannot take an overlay's changes, so this image shares no files");
	if (tree_remove(draft->dir, GROWING, err) < 0 ||
	    tree_remove(draft->dir, DRAFT_PARTS, err) < 0)
		return -1;
	return mkdirat(draft->dir, DRAFT_PARTS, 0700) < 0
		       ? fail_errno(err, "cannot write to the image store")
		       : draft_unpack_afresh(draft, layers, layers->len, err);
}
