/* Refuses a policy whose grants would, in silence, undo what it says elsewhere. */
#include "base/path.h"
#include "base/text.h"
#include "workspace/scan/scan.h"

static int check_start(const char *key, const pattern_list *patterns, const char *grant,
		       struct error *err)
{
	vec_each(pattern, patterns) {
		const char *rest = path_within(grant, pattern->text);
		if (rest)
			return fail(
				err,
				"'%s' in workspace.%s starts with the grant's own path %s, but a "
				"leading / stands for the top of the workspace or mount; write "
				"'/%s'",
				pattern->text, key, grant, *rest ? rest : "*");
	}
	return 0;
}

static int check_starts(const struct policy *policy, const char *grant, struct error *err)
{
	if (check_start("hide", &policy->workspace.hide, grant, err) < 0 ||
	    check_start("show", &policy->workspace.show, grant, err) < 0 ||
	    check_start("protect", &policy->workspace.protect, grant, err) < 0)
		return -1;
	return check_start("unprotect", &policy->workspace.unprotect, grant, err);
}

/* With the workspace at /src, '/src/a' is also the right spelling of its own src/a. */
static int check_place_inside(struct scan *scan, const struct granted_root *root, struct error *err)
{
	if (text_equal(root->at, root->path))
		return 0;
	vec_each(any, &scan->plan->sweep.rules.roots)
		if (access(path_join(scan->arena, any->path, root->at + 1), F_OK) == 0)
			return 0;
	return check_starts(scan->plan->policy, root->at, err);
}

int check_pattern_spelling(struct scan *scan, struct error *err)
{
	const struct policy *policy = scan->plan->policy;
	if (policy->workspace.path && check_starts(policy, policy->workspace.path, err) < 0)
		return -1;
	vec_each(root, &scan->plan->sweep.rules.roots)
		if (check_starts(policy, root->path, err) < 0 ||
		    check_place_inside(scan, root, err) < 0)
			return -1;
	vec_each(mount, &policy->mounts)
		if (check_starts(policy, mount->path, err) < 0)
			return -1;
	return 0;
}

/* Only a share at its own path covers what the system folders show of it. */
static bool shows_through_system(const struct scan *scan, const struct share *share)
{
	vec_each(other, &scan->plan->shares)
		if (text_equal(other->source, other->at) &&
		    path_within(other->source, share->source))
			return false;
	return is_system_path(scan->arena, share->source);
}

int check_share_keeps_guards(const struct scan *scan, const struct share *share, struct error *err)
{
	vec_each(guard, &scan->guards) {
		if (guard->kind == GUARD_PIN || !path_within(guard->path, share->source))
			continue;
		if (guard->kind != GUARD_READ_ONLY)
			return fail(err,
				    "%s is hidden, and this would show it; `cordon explain path` "
				    "without this grant says why, and workspace.show makes an "
				    "exception",
				    guard->path);
		if (share->write)
			return fail(err,
				    "%s is protected, and this would make it writable; mount it "
				    "read-only, or make an exception with workspace.unprotect",
				    guard->path);
	}
	if (!shows_through_system(scan, share))
		return 0;
	vec_each(guard, &share->guards)
		if (guard->kind >= GUARD_COMMITTED)
			return fail(err,
				    "it lies in a system folder, which every sandbox can read, so "
				    "%s would be hidden at %s but not at %s; leave it at its own "
				    "path, or move it",
				    guard->path, share->at, share->source);
	return 0;
}

static bool is_masked(const struct share *share, const char *below)
{
	return vec_any(guard, &share->guards,
		       guard->kind == GUARD_MASK && path_within(guard->path, below));
}

/* The policy was checked against the patterns. What they hide in fact depends on the files. */
static int check_masked(struct scan *scan, const char *text, const char *path, struct error *err)
{
	struct stat st;
	if (!(path = path_real(scan->arena, path)) || stat(path, &st) < 0 ||
	    decide_path(scan->arena, &scan->plan->sweep.rules, path, S_ISDIR(st.st_mode)).access !=
		    ACCESS_HIDDEN)
		return 0;
	vec_each(share, &scan->plan->shares) {
		const char *below = path_within(share->source, path);
		if (below && !is_masked(share, below))
			return fail(err,
				    "task.never_touch names %s, but the sandbox can reach it: %s",
				    text,
				    S_ISDIR(st.st_mode)
					    ? "git tracks files in it, or workspace.show may apply "
					      "within it, so the folder stays open"
					    : "git tracks it, or it holds only public keys, so it "
					      "stays readable");
	}
	return 0;
}

static int check_untouched(struct scan *scan, const char *base, const char *text, struct error *err)
{
	string_list paths = { 0 };
	if (never_touch_paths(scan->arena, base, text, &paths, err) < 0)
		return 0;
	vec_each(path, &paths)
		if (check_masked(scan, text, *path, err) < 0)
			return -1;
	return 0;
}

int check_never_touched(struct scan *scan, struct error *err)
{
	const struct policy *policy = scan->plan->policy;
	vec_each(item, &policy->task.never_touch) {
		const char *text = *item, *current = path_current(scan->arena);
		if (!strchr("/~.", text[0]) && (!strchr(text, '/') || strchr(text, ' ')))
			continue;
		/* A relative path starts at the policy's folder, or here if a flag gave it. */
		if ((current && check_untouched(scan, current, text, err) < 0) ||
		    (policy->file &&
		     check_untouched(
			     scan,
			     path_real_so_far(scan->arena, path_parent(scan->arena, policy->file)),
			     text, err) < 0))
			return -1;
	}
	return 0;
}
