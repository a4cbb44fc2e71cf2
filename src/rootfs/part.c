#include "rootfs/part.h"

#include "base/file.h"
#include <string.h>

#define TREE_PREFIX "tree-"

const char *blob_part_name(struct arena *arena, const struct digest *blob)
{
	return arena_printf(arena, "blob-%s", digest_hex(blob));
}

/* In the manner of OCI's chain id. */
const char *tree_part_name(struct arena *arena, const char *below, const struct digest *content)
{
	struct digest chain = below ? digest_of(slice_of_text(arena_printf(
					      arena, DIGEST_PREFIX "%s %s",
					      below + strlen(TREE_PREFIX), content->text)))
				    : *content;
	/* A first layer whose tar is such a text would otherwise pass for a whole chain. */
	return arena_printf(arena, TREE_PREFIX "%s%s", digest_hex(&chain), below ? "" : "-0");
}

string_list tree_part_names(struct arena *arena, const json_t *config)
{
	string_list names = { 0 };
	json_each(item, json_object_get(json_object_get(config, "rootfs"), "diff_ids")) {
		struct digest content;
		if (names.len == MOST_LAYERS || !json_is_string(item) ||
		    !digest_parse(json_string_value(item), &content))
			return (string_list){ 0 };
		const char *name =
			tree_part_name(arena, names.len ? names.at[names.len - 1] : NULL, &content);
		vec_push(arena, &names, name);
	}
	return names;
}

int part_open(int parts, const char *name, struct part *part)
{
	*part = (struct part){ name, open_beneath(parts, name, O_RDONLY | O_DIRECTORY) };
	if (part->dir >= 0 && (part->about = json_read_file(part->dir, PART_ABOUT)) &&
	    json_get_int(part->about, "v") == PART_VERSION)
		return 0;
	int cause = part->dir < 0 ? errno : EBADMSG;
	part_close(part);
	errno = cause;
	return -1;
}

void part_close(struct part *part)
{
	json_decref(part->about);
	close_fd(&part->dir);
	*part = NO_PART;
}

void parts_close(part_list *parts)
{
	while (parts->len)
		part_close(&parts->at[--parts->len]);
}
