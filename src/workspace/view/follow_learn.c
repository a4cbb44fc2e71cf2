/* A scan follows links and git's config once. This keeps up with those that the host makes later.
 */
#include "base/path.h"
#include "workspace/apply/programs.h"
#include "workspace/scan/scan.h"
#include "workspace/view/follow.h"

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

void learn_from_link(struct follower *follower, const struct original *link)
{
	struct referral referral =
		crossing_follow_link(&follower->crossing, follower->stage->arena, link->path);
	if (referral.path)
		refer(follower, referral);
	learn_linked_programs(follower->stage, link);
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
