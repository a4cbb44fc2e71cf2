/* A scan follows links and git's config once. This keeps up with those that the host makes later.
 */
#include <string.h>

#include "base/path.h"
#include "workspace/apply/programs.h"
#include "workspace/git/folder.h"
#include "workspace/scan/scan.h"
#include "workspace/view/follow.h"
#include "workspace/view/listing.h"

static void refer(struct follower *follower, struct referral referral)
{
	struct stage *stage = follower->stage;
	const char *path =
		referrals_add(stage->lasting, &stage->referrals, stage->workspace, referral);
	vec_push(stage->arena, &follower->referrals, referral);
	if (!path)
		return;
	vec_push(stage->arena, &follower->postponed, path);
	/* It remembers what it has decided of a folder. */
	crossing_close(&follower->crossing);
}

static void learn_from_link(struct follower *follower, const char *path)
{
	struct stage *stage = follower->stage;
	struct referral referral = crossing_follow_link(&follower->crossing, stage->arena, path);
	const char *below = referral.path ? path_within(stage->workspace, referral.path) : NULL;
	const struct original *known = below ? stage_find(stage, below) : NULL;
	if (referral.path && !(known && (known->flags & (LEFT_OUT | SUSPECT)) == LEFT_OUT))
		refer(follower, referral);
}

int learn_from_hidden(struct follower *follower, const char *path, struct error *err)
{
	const struct stage *stage = follower->stage;
	struct lister lister = { stage->arena, stage->host, &(original_list){ 0 },
				 stage->pause, stage->user, .only_links = true };
	if (list_host(&lister, path, err) < 0)
		return -1;
	vec_each(link, &lister.entries)
		learn_from_link(follower, link->path);
	return 0;
}

/* A new link may be a step on the way of an old one, or of an include. */
static int learn_again(struct follower *follower, struct error *err)
{
	const struct stage *stage = follower->stage;
	vec_each(known, &stage->baseline) {
		bool is_link = S_ISLNK(known->mode);
		if (is_link)
			learn_from_link(follower, known->path);
		if ((is_link ? is_git_config(stage, stage->host, known->path)
			     : known->settings && strcasestr(known->settings, "include")) &&
		    learn_from_config(follower, known, err) < 0)
			return -1;
	}
	return 0;
}

int learn_from_links(struct follower *follower, const original_list *links, struct error *err)
{
	vec_each(link, links)
		learn_from_link(follower, link->path);
	if (learn_linked_programs(follower->stage, links, err) < 0)
		return -1;
	return vec_any(link, links, is_new_link(follower->stage, link)) ? learn_again(follower, err)
									: 0;
}

int learn_from_config(struct follower *follower, const struct original *config, struct error *err)
{
	const struct stage *stage = follower->stage;
	string_list paths;
	if (scan_git_includes(stage->arena, &follower->crossing.plan->sweep.rules,
			      path_join(stage->arena, stage->workspace, config->path),
			      S_ISLNK(config->mode), &paths, err) < 0)
		return -1;
	vec_each(path, &paths)
		refer(follower, (struct referral){ *path, .is_settings = true });
	return 0;
}
