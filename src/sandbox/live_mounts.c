/* The folders that `cordon grant` has mounted. As others are, each is guarded anew for a request.
 */
#include "base/path.h"
#include "base/text.h"
#include "base/tracker.h"
#include "policy/live.h"
#include "sandbox/sandbox.h"
#include "workspace/refresh.h"

static int open_reguard(struct sandbox *sandbox, struct reguard *reguard, struct error *err)
{
	struct workspace *workspace = &sandbox->workspace;
	if (policy_works_on_copies(&sandbox->policy))
		return fail(
			err,
			"this sandbox shares no folder with the host; `cordon cp` copies one in");
	if (workspace_look_inside(workspace) < 0)
		return fail_errno(err, "cannot see the sandbox's files");
	*reguard = (struct reguard){ &sandbox->boundary.process, &workspace->view,
				     workspace->plan.identity, workspace->inside.root };
	return 0;
}

/* The other grants are scanned again too, since their patterns and links can hide its files. */
int live_mount_plan(struct sandbox *sandbox, struct arena *arena, const char *path,
		    struct share *share, struct error *err)
{
	const struct plan *first = &sandbox->workspace.plan;
	struct reguard reguard;
	struct policy widened;
	struct plan plan = { .policy = &widened,
			     .state_path = first->state_path,
			     .own_files = first->own_files,
			     .image = first->image };
	if (open_reguard(sandbox, &reguard, err) < 0 ||
	    read_live_mount(arena, &sandbox->policy, path, &widened, err) < 0 ||
	    plan_make(arena, &plan, err) < 0)
		return -1;
	sweep_plan_close(&plan.sweep);
	*share = plan.shares.at[widened.mounts.len - !widened.workspace.path];
	return 0;
}

static bool is_never_opened(void *user, const char *path)
{
	return false;
}

/* gVisor would take a second mount of a folder at one place for the first, with its old guards. */
static const char *unused_place(struct sandbox *sandbox, const char *at)
{
	struct arena *arena = sandbox->context.arena;
	const char *place = arena_strdup(arena, at);
	for (unsigned number = 2; list_has(&sandbox->live_places, place); number++)
		place = arena_printf(arena, "%s.%u", at, number);
	vec_push(arena, &sandbox->live_places, place);
	return place;
}

int live_mount_add(struct sandbox *sandbox, struct share *share, struct error *err)
{
	struct arena *arena = sandbox->context.arena;
	struct reguard reguard;
	if (open_reguard(sandbox, &reguard, err) < 0)
		return -1;
	share->at = unused_place(sandbox, share->at);
	/* No tracker saw what has changed since the scan. */
	struct live_mount mount = { arena_strdup(arena, share->source), share->at,
				    file_id_of(&share->st),
				    .is_dirty = S_ISDIR(share->st.st_mode) &&
						sandbox->workspace.refresh };
	if (mount.is_dirty &&
	    !(mount.tracker =
		      tracker_open(open(mount.path, O_PATH | O_DIRECTORY | O_CLOEXEC),
				   &(struct tracker_settings){ .may_open = is_never_opened }, err)))
		return fail_within(err, "cannot follow the changes in %s", mount.path);
	if (reguard_add_share(&reguard, share, err) < 0) {
		reguard_remove_share(&reguard, share->at, &(struct error){ 0 });
		tracker_close(mount.tracker);
		return -1;
	}
	vec_push(arena, &sandbox->live_mounts, mount);
	return 0;
}

int live_mount_remove(struct sandbox *sandbox, struct live_mount *mount, struct error *err)
{
	struct reguard reguard;
	if (open_reguard(sandbox, &reguard, err) < 0 ||
	    reguard_remove_share(&reguard, mount->at, err) < 0)
		return -1;
	tracker_close(mount->tracker);
	*mount = sandbox->live_mounts.at[--sandbox->live_mounts.len];
	return 0;
}

static int renew(struct sandbox *sandbox, struct live_mount *mount, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct share share;
	if (mount->tracker && tracker_update(mount->tracker, &mount->is_dirty, err) < 0)
		mount->is_dirty = true;
	if (!mount->is_dirty)
		return 0;
	struct reguard *own = &sandbox->workspace.refresh->reguard;
	/* Where there is no store of guards yet, it will hold nothing but masks. */
	if (live_mount_plan(sandbox, &arena, mount->path, &share, err) < 0 ||
	    (own->store < 0 && reguard_open(own, err) < 0))
		return -1;
	if (!same_file(file_id_of(&share.st), mount->id))
		return fail(err, "it was moved or replaced on the host; put it back, or revoke it");
	share.at = mount->at;
	struct reguard_order order = { .wanted.shares = { &share, 1 } };
	struct reguard reguard = *own;
	reguard.view = &order.wanted;
	if (reguard_apply(&reguard, &order, err) < 0)
		return -1;
	mount->is_dirty = false;
	return 0;
}

int live_mounts_renew(void *user, struct error *err)
{
	struct sandbox *sandbox = user;
	vec_each(mount, &sandbox->live_mounts)
		if (renew(sandbox, mount, err) < 0)
			return fail_within(err, "cannot guard %s, which `cordon grant` mounted",
					   mount->path);
	return 0;
}

void live_mounts_close(struct sandbox *sandbox)
{
	vec_each(mount, &sandbox->live_mounts)
		tracker_close(mount->tracker);
}
