/* What several of the commands share. */
#include "programs/image/commands.h"

#include "base/text.h"
#include "base/tree.h"
#include "rootfs/admit.h"

enum {
	LONGEST_LABEL = 255
};

const char *find_digest(struct arena *arena, const struct store *store, const char *word,
			struct error *err)
{
	const char *start = text_starts(word, DIGEST_PREFIX) ? word + strlen(DIGEST_PREFIX) : word;
	const char *found = NULL;
	string_list stored = { 0 };
	if (is_digest(word) || strlen(start) < SHORTEST_DIGEST_START ||
	    !text_only(start, DIGITS "abcdef"))
		return word;
	list_folder(arena, store->fd, IMAGES_FOLDER, &stored);
	list_folder(arena, store->fd, KERNELS_FOLDER, &stored);
	vec_each(hex, &stored) {
		if (!text_starts(*hex, start))
			continue;
		if (found)
			return fail_null(err, "several digests start with %s; give more of it",
					 start);
		found = arena_printf(arena, DIGEST_PREFIX "%s", *hex);
	}
	if (!found)
		error_format(err, 0, "no stored digest starts with %s; see `cordon image list`",
			     start);
	return found;
}

int open_named_image(struct arena *arena, const struct store *store, const char *word,
		     struct image *image, struct error *err)
{
	const char *digest = find_digest(arena, store, word, err);
	return digest ? image_open(arena, store, digest, image, err) : -1;
}

int open_draft_for(const struct invocation *call, const struct store *store, struct draft *draft,
		   struct error *err)
{
	const char *most = call->values[OPTION_MAX_SIZE], *label = call->values[OPTION_LABEL];
	uint64_t max_size = 0;
	if (most && parse_size(most, &max_size, err) < 0)
		return fail_within(err, "--max-size");
	if (label && (!is_image_name(label) || strlen(label) > LONGEST_LABEL))
		return fail(err, "--label: a name is 1 to %d letters, digits and any of ._-/:",
			    LONGEST_LABEL);
	if (draft_open(call->arena, store, draft, err) < 0)
		return -1;
	draft->max_size = max_size;
	draft->name = label;
	return 0;
}

void print_stored(const struct invocation *call, const struct draft *draft)
{
	const char *digest = draft->indexes.len ? draft->indexes.at[0] : draft->manifest.text;
	json_auto_t *answer =
		json_pack("{sissssso}", "v", IMAGE_STORE_VERSION, "digest", digest, "manifest",
			  draft->manifest.text, "name", json_text(draft->name));
	if (call->values[OPTION_JSON])
		json_print(answer);
	else
		puts(digest);
}
