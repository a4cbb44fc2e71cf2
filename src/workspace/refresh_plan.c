/* Plans a running sandbox again, so that a request sees what a fresh run would. */
#include "base/path.h"
#include "base/text.h"
#include "workspace/environment.h"
#include "workspace/refresh.h"

bool is_refreshed(const struct workspace *workspace, const struct granted_root *root)
{
	if (root->is_private)
		return false;
	vec_each(share, &workspace->view.shares)
		if (text_equal(share->at, root->at))
			return S_ISDIR(share->st.st_mode);
	return false;
}

/* No guard lies below a mask, so only the last one that sorts before the path can cover it. */
static bool share_hides(const struct share *share, const char *path)
{
	size_t low = 0, high = share->guards.len;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (path_compare(share->guards.at[middle].path, path) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	const struct guard *guard = low ? &share->guards.at[low - 1] : NULL;
	return guard && guard->kind >= GUARD_COMMITTED && path_within(guard->path, path);
}

static bool shares_hide(const share_list *shares, const char *at, const char *path)
{
	vec_each(share, shares)
		if (text_equal(share->at, at))
			return share_hides(share, path);
	return false;
}

bool is_hidden_in(const struct refresh *refresh, const char *at, const char *path)
{
	return shares_hide(refresh->adopted ? &refresh->adopted->plan.shares
					    : &refresh->workspace->view.shares,
			   at, path) ||
	       (refresh->newest && shares_hide(&refresh->newest->plan.shares, at, path));
}

void later_plan_free(struct later_plan *later)
{
	if (later)
		arena_free(&later->arena);
	free(later);
}

/* The sandbox keeps the folder that it started with, whatever now has its name. */
static int check_same_folder(const struct workspace *workspace, const struct share *share,
			     struct error *err)
{
	vec_each(first, &workspace->view.shares)
		if (text_equal(first->at, share->at) && text_equal(first->source, share->source) &&
		    same_file(file_id_of(&first->st), file_id_of(&share->st)))
			return 0;
	return fail(err,
		    "%s was moved or replaced on the host; put it back, or start another sandbox",
		    share->source);
}

static int keep_refreshed_shares(const struct workspace *workspace, struct later_plan *later,
				 struct error *err)
{
	struct plan *plan = &later->plan;
	share_list shares = { 0 };
	known_files hidden = { 0 };
	for (size_t i = 0; i < plan->shares.len; i++) {
		if (!is_refreshed(workspace, &workspace->plan.sweep.rules.roots.at[i]))
			continue;
		if (check_same_folder(workspace, &plan->shares.at[i], err) < 0)
			return -1;
		vec_push(&later->arena, &shares, plan->shares.at[i]);
	}
	/* A secret beside a staged copy is never uncovered, whatever the host does to it. */
	vec_each(file, &plan->sweep.hidden)
		vec_each(share, &shares)
			if (path_within(share->source, file->path)) {
				vec_push(&later->arena, &hidden, *file);
				break;
			}
	plan->shares = shares;
	plan->sweep.hidden = hidden;
	return 0;
}

/* The launch refuses this too. */
static int keep_password_hidden(struct later_plan *later, struct error *err)
{
	const struct policy *policy = later->plan.policy;
	const struct parent_proxy *parent = &policy->network.parent_proxy;
	if (parent->password && parent->is_from_file && policy->file &&
	    list_has(&later->plan.tracked_secrets, path_real_so_far(&later->arena, policy->file)))
		return fail(err,
			    "%s holds the password of network.parent_proxy, and git now tracks it; "
			    "take it out of git",
			    policy->file);
	return 0;
}

static bool is_guarded(const struct sweep_plan *sweep_plan, const char *path)
{
	return sweep_plan->guarded.len &&
	       bsearch(&path, sweep_plan->guarded.at, sweep_plan->guarded.len,
		       sizeof *sweep_plan->guarded.at, compare_strings);
}

/*
 * A new file that the host could execute is the sweep's business while a process runs. To guard it
 * and pin its folders would only break a clone that is under way.
 */
static void leave_new_files_to_sweep(struct refresh *refresh, struct later_plan *later,
				     struct share *share)
{
	const struct guard *first = share->guards.at;
	const char *kept = NULL, *left = NULL; /* the nearest of each among the later guards */
	size_t start = share->guards.len;
	for (size_t i = start; i-- > 0;) {
		const char *below = first[i].path;
		const char *path = path_join(&later->arena, share->source, below);
		bool is_left = first[i].kind == GUARD_PIN
				       ? left && path_within(below, left) &&
						 !(kept && path_within(below, kept))
				       : first[i].kind == GUARD_READ_ONLY &&
						 is_guarded(&later->plan.sweep, path) &&
						 !is_guarded(&refresh->workspace->plan.sweep, path);
		*(is_left ? &left : &kept) = below;
		if (!is_left)
			share->guards.at[--start] = first[i];
	}
	if (start) {
		share->guards.at += start;
		share->guards.len -= start;
	}
}

static int apply_plan(struct refresh *refresh, struct later_plan *later, bool is_idle,
		      struct error *err)
{
	struct arena *arena = &later->arena;
	struct reguard_order order = { .wanted.shares = later->plan.shares, .is_idle = is_idle };
	string_list *excludes = &later->plan.git_excludes;
	/* A private view keeps the guards that it started with, and while a process runs no guard
	 * is lifted. */
	if (refresh->workspace->views)
		vec_extend(arena, excludes, &refresh->launch_excludes);
	vec_sort(&later->plan.sweep.guarded, compare_strings);
	if (!is_idle) {
		vec_extend(arena, excludes, &refresh->workspace->plan.git_excludes);
		vec_each(share, &later->plan.shares)
			leave_new_files_to_sweep(refresh, later, share);
	}
	/* With a line in it, the file is always there and commands are always told of it. */
	vec_push(arena, excludes, "");
	if (!is_idle || refresh->workspace->views)
		later->plan.edited_count += refresh->workspace->plan.edited_count;
	if (environment_add_git(arena, &later->plan, &order.wanted, err) < 0)
		return -1;
	return reguard_apply(&refresh->reguard, &order, err);
}

/* The roots and their descriptors stay the launch's. */
static int adopt(struct refresh *refresh, struct later_plan *later, struct error *err)
{
	struct workspace *workspace = refresh->workspace;
	struct sweep_plan sweep_plan = workspace->plan.sweep;
	sweep_plan.guarded = later->plan.sweep.guarded;
	sweep_plan.hidden = later->plan.sweep.hidden;
	sweep_plan.awaited = later->plan.sweep.awaited;
	sweep_plan.tree_programs = later->plan.sweep.tree_programs;
	json_auto_t *saved = sweep_plan_to_json(&sweep_plan);
	if (!json_equal(saved, refresh->saved_sweep_plan)) {
		if (live_note(&workspace->context->run, json_pack("{sO}", "watch", saved), err) < 0)
			return -1;
		json_decref(refresh->saved_sweep_plan);
		refresh->saved_sweep_plan = json_incref(saved);
		json_object_clear(refresh->told);
	}
	workspace->plan.sweep = sweep_plan;
	workspace->plan.edited_count = later->plan.edited_count;
	workspace->plan.git_excludes = later->plan.git_excludes;
	later_plan_free(refresh->adopted);
	refresh->adopted = later;
	return 0;
}

int renew_plan(struct refresh *refresh, bool is_idle, struct error *err)
{
	const struct plan *first = &refresh->workspace->plan;
	struct later_plan *later = must_have(calloc(1, sizeof *later));
	later->plan = (struct plan){ .policy = first->policy,
				     .state_path = first->state_path,
				     .own_files = first->own_files,
				     .image = first->image,
				     .own_secrets = refresh->own_secrets };
	int status = plan_make(&later->arena, &later->plan, err);
	sweep_plan_close(&later->plan.sweep);
	if (status < 0 || keep_refreshed_shares(refresh->workspace, later, err) < 0 ||
	    keep_password_hidden(later, err) < 0 || apply_plan(refresh, later, is_idle, err) < 0 ||
	    (is_idle && adopt(refresh, later, err) < 0)) {
		later_plan_free(later);
		return -1;
	}
	later_plan_free(refresh->newest);
	refresh->newest = is_idle ? NULL : later;
	return 0;
}
