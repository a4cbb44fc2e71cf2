/*
 * Files of the host's that are judged by another file's word: git's config includes them, or a link
 * with a secret's name leads to them.
 */
#pragma once

#include "base/arena.h"

struct referral {
	const char *path;
	bool is_settings;
	unsigned as_file, as_folder; /* what the links' names say, as crossing.c flags it */
	const char *other_name; /* of a folder: a link such as .docker, below which are secrets */
	bool is_due;            /* the view's version has not been judged so */
};
typedef VEC(struct referral) referral_list;

/* In a list in the order of path_compare. */
struct referral *referrals_find(const referral_list *list, const char *path);
/* The nearest folder above the path of which a link says something. */
const struct referral *referrals_find_above(const referral_list *list, const char *path);
/* Takes one with a path on the host, if that is below top. Returns that part if it is news. */
const char *referrals_add(struct arena *arena, referral_list *list, const char *top,
			  struct referral referral);
