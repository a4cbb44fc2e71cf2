/* Whom the work runs as. */
#include "base/text.h"
#include "workspace/scan/plan.h"

enum {
	ORDINARY_ID = 1000
};

static unsigned within_range(unsigned id)
{
	return id <= HIGHEST_ID ? id : ORDINARY_ID;
}

static int open_table(const struct plan *plan, const char *path)
{
	return plan->image ? trees_open(&plan->image->trees, path, O_RDONLY | O_NONBLOCK) : -1;
}

int plan_find_user(struct arena *arena, struct plan *plan, struct error *err)
{
	const struct policy *policy = plan->policy;
	struct identity *identity = &plan->identity;
	plan->login = policy->user ? policy->user : SANDBOX_USER;
	plan->account = (struct account){ identity->uid, identity->gid, .name = SANDBOX_USER,
					  .home = SANDBOX_HOME };
	if (!policy->user && policy->image.writable) {
		plan->account.uid = within_range(identity->uid);
		plan->account.gid = within_range(identity->gid);
	}
	/* A check of the grants alone opens no image. */
	if (!policy->user || (policy->image.digest && !plan->image))
		return 0;
	if (text_equal(policy->user, IMAGE_USER)) {
		if (!plan->image)
			return fail(err, "user: there is no image to take the user from");
		const char *stated = json_get_text(image_settings(plan->image), "User");
		plan->login = *stated ? stated : "root";
	}
	auto_close int passwd = open_table(plan, "etc/passwd");
	auto_close int groups = open_table(plan, "etc/group");
	if (account_find(arena, passwd, groups, plan->login, &plan->account, err) < 0)
		return fail_within(err,
				   plan->image ? "user: in the image" : "user: without an image");
	if (policy->runtime_traits->has_one_user && !plan->account.uid)
		return fail(err, "user: %s runs nothing as root; use --tier gvisor",
			    policy->runtime);
	if (policy->image.writable)
		return 0;
	identity->uid = plan->account.uid;
	identity->gid = plan->account.gid;
	return 0;
}
