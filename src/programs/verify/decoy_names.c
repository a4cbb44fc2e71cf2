/* The $names by which probes refer to decoys. */
#include "base/text.h"
#include "programs/verify/decoys.h"

void decoys_name(struct decoys *decoys, const char *name, const char *inside, const char *outside)
{
	vec_push(decoys->arena, &decoys->names,
		 (struct decoy_name){ name, inside, outside ? outside : inside });
}

const char *decoys_expand(const struct decoys *decoys, const char *text, bool is_outside)
{
	auto_buf struct buf out = { 0 };
	for (const char *mark; (mark = strchr(text, '$'));) {
		size_t len = strspn(mark + 1, LOWER_CASE DIGITS "_");
		buf_add(&out, text, (size_t)(mark - text));
		vec_each(known, &decoys->names)
			if (strlen(known->name) == len && strncmp(known->name, mark + 1, len) == 0)
				buf_add_text(&out, is_outside ? known->outside : known->inside);
		text = mark + 1 + len;
	}
	return arena_printf(decoys->arena, "%s%s", buf_text(&out), text);
}
