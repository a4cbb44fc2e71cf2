/* Requests may name the workspace and the scratch space, or all of a writable root. */
#include "base/path.h"
#include "base/text.h"
#include "workspace/workspace.h"

/*
 * A share below /tmp has its way there made in the scratch space. That way, and what lies beside
 * it, stand for the host's folders of the same names, and are not offered as scratch.
 */
static bool leads_to_share(struct arena *arena, const struct workspace *workspace,
			   const char *scratch, const char *path)
{
	vec_each(share, &workspace->view.shares) {
		const char *below = path_within(scratch, share->at);
		if (below && *below &&
		    path_within(path_join(arena, scratch,
					  arena_strndup(arena, below, strcspn(below, "/"))),
				path))
			return true;
	}
	return false;
}

bool workspace_has_in_scope(const struct workspace *workspace, struct arena *arena,
			    const char *path)
{
	const struct policy *policy = workspace->context->policy;
	if (policy->image.writable || path_within(policy->workspace.at, path))
		return true;
	array_each(folder, scratch_folders)
		if (path_within(*folder, path))
			return !leads_to_share(arena, workspace, *folder, path);
	return false;
}
