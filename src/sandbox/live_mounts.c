/* The folders that `cordon grant` has mounted. As others are, each is guarded anew for a request.
 */
#include <sodium.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tracker.h"
#include "confine/reguard.h"
#include "policy/live.h"
#include "sandbox/sandbox.h"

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

/* A guard follows the file and not its name, so the files' numbers count too. */
static void hash_guards(const struct share *share, uint8_t hash[static crypto_generichash_BYTES])
{
	auto_buf struct buf text = { 0 };
	auto_close int top = open(share->source, O_PATH | O_CLOEXEC);
	vec_each(guard, &share->guards) {
		struct statx st = { 0 };
		statx(top, guard->path, AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME, &st);
		buf_printf(&text, "%d %llu %u %s%c", guard->kind, st.stx_ino, st.stx_btime.tv_nsec,
			   guard->path, '\0');
	}
	crypto_generichash(hash, crypto_generichash_BYTES, slice_of(&text).ptr, text.len, NULL, 0);
}

static int attach(struct sandbox *sandbox, struct live_mount *mount, struct share *share,
		  struct error *err)
{
	struct reguard reguard;
	if (open_reguard(sandbox, &reguard, err) < 0)
		return -1;
	hash_guards(share, mount->guards);
	if (reguard_add_share(&reguard, share, err) == 0)
		return 0;
	reguard_remove_share(&reguard, share->at, &(struct error){ 0 });
	return -1;
}

static int detach(struct sandbox *sandbox, const struct live_mount *mount, struct error *err)
{
	struct reguard reguard;
	return open_reguard(sandbox, &reguard, err) < 0
		       ? -1
		       : reguard_remove_share(&reguard, mount->at, err);
}

static void forget(struct sandbox *sandbox, struct live_mount *mount)
{
	tracker_close(mount->tracker);
	*mount = sandbox->live_mounts.at[--sandbox->live_mounts.len];
}

static bool is_never_opened(void *user, const char *path)
{
	return false;
}

int live_mount_add(struct sandbox *sandbox, struct share *share, struct error *err)
{
	struct arena *arena = sandbox->context.arena;
	/* No tracker saw what has changed since the scan. */
	struct live_mount mount = { arena_strdup(arena, share->source),
				    arena_strdup(arena, share->at),
				    .is_dirty = S_ISDIR(share->st.st_mode) };
	if (mount.is_dirty &&
	    !(mount.tracker =
		      tracker_open(open(mount.path, O_PATH | O_DIRECTORY | O_CLOEXEC),
				   &(struct tracker_settings){ .may_open = is_never_opened }, err)))
		return fail_within(err, "cannot follow the changes in %s", mount.path);
	if (attach(sandbox, &mount, share, err) < 0) {
		tracker_close(mount.tracker);
		return -1;
	}
	vec_push(arena, &sandbox->live_mounts, mount);
	return 0;
}

int live_mount_remove(struct sandbox *sandbox, struct live_mount *mount, struct error *err)
{
	if (detach(sandbox, mount, err) < 0)
		return -1;
	forget(sandbox, mount);
	return 0;
}

static int renew(struct sandbox *sandbox, struct live_mount *mount, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	uint8_t guards[sizeof mount->guards];
	struct share share;
	if (mount->tracker && tracker_update(mount->tracker, &mount->is_dirty, err) < 0)
		mount->is_dirty = true;
	if (!mount->is_dirty)
		return 0;
	if (live_mount_plan(sandbox, &arena, mount->path, &share, err) < 0)
		return -1;
	if (!text_equal(share.source, mount->path))
		return fail(err, "it is now a link");
	hash_guards(&share, guards);
	mount->is_dirty = false;
	if (memcmp(guards, mount->guards, sizeof guards) == 0)
		return 0;
	if (detach(sandbox, mount, err) < 0) {
		mount->is_dirty = true;
		return -1;
	}
	if (attach(sandbox, mount, &share, err) == 0)
		return 0;
	context_record(&sandbox->context, "revoke",
		       json_pack("{so}", "mount", json_text(mount->path)));
	forget(sandbox, mount);
	return fail_adding(err, "so it is unmounted");
}

int live_mounts_renew(void *user, struct error *err)
{
	struct sandbox *sandbox = user;
	vec_each(mount, &sandbox->live_mounts) {
		const char *path = mount->path;
		if (renew(sandbox, mount, err) < 0)
			return fail_within(err, "cannot guard %s, which `cordon grant` mounted",
					   path);
	}
	return 0;
}

void live_mounts_close(struct sandbox *sandbox)
{
	vec_each(mount, &sandbox->live_mounts)
		tracker_close(mount->tracker);
}
