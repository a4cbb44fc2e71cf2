#include "workspace/view/referrals.h"

#include <string.h>

#include "base/buf.h"
#include "base/path.h"
#include "workspace/view/original.h"

struct referral *referrals_find(const referral_list *list, const char *path)
{
	return list->len ? bsearch(&path, list->at, list->len, sizeof *list->at, compare_paths)
			 : NULL;
}

const struct referral *referrals_find_above(const referral_list *list, const char *path)
{
	auto_free char *above = list->len ? must_have(strdup(path)) : NULL;
	for (char *slash; above && (slash = strrchr(above, '/'));) {
		*slash = '\0';
		const struct referral *referral = referrals_find(list, above);
		if (referral && (referral->as_folder || referral->other_name))
			return referral;
	}
	return NULL;
}

static struct referral *insert(struct arena *arena, referral_list *list, const char *path)
{
	vec_push(arena, list, (struct referral){ 0 });
	struct referral *place = list->at + list->len - 1;
	for (; place > list->at && path_compare(place[-1].path, path) > 0; place--)
		*place = place[-1];
	*place = (struct referral){ arena_strdup(arena, path) };
	return place;
}

const char *referrals_add(struct arena *arena, referral_list *list, const char *top,
			  struct referral referral)
{
	const char *below = path_within(top, referral.path);
	if (!below || !*below)
		return NULL;
	struct referral *known = referrals_find(list, below);
	known = known ? known : insert(arena, list, below);
	bool is_renamed = referral.other_name && !known->other_name;
	if (is_renamed)
		known->other_name = arena_strdup(arena, referral.other_name);
	if (!is_renamed && known->is_settings >= referral.is_settings &&
	    !(referral.as_file & ~known->as_file) && !(referral.as_folder & ~known->as_folder))
		return NULL;
	known->is_settings |= referral.is_settings;
	known->as_file |= referral.as_file;
	known->as_folder |= referral.as_folder;
	known->is_due = true;
	return known->path;
}
