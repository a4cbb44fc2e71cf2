#include "workspace/scan/plan.h"

#include "base/path.h"
#include "base/text.h"
#include "policy/pattern_spelling.h"
#include "workspace/git/refs.h"
#include "workspace/scan/scan.h"
#include "workspace/scan/trail.h"

/* The path as the operator wrote it, links and all. */
static const char *named_path(const struct plan *plan, const struct granted_root *root)
{
	size_t index = (size_t)(root - plan->sweep.rules.roots.at);
	const struct policy *policy = plan->policy;
	if (root->is_repository)
		return root->path;
	return root->is_workspace
		       ? policy->workspace.path
		       : policy->mounts.at[index - (policy->workspace.path != NULL)].path;
}

static int blame_root(const struct plan *plan, const struct granted_root *root, struct error *err)
{
	return fail_within(
		err, root->is_workspace ? "cannot use %s as the workspace" : "cannot mount %s",
		named_path(plan, root));
}

static int open_root(const struct granted_root *root, struct share *share, struct error *err)
{
	*share = (struct share){ .source = root->path, .at = root->at, .write = root->write };
	auto_close int fd = open(root->path, O_PATH | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &share->st) < 0)
		return fail(err, "%s", strerror(errno));
	if (root->is_workspace && !S_ISDIR(share->st.st_mode))
		return fail(err, "it is not a folder");
	const char *in_dev = path_within("/dev", root->path);
	if (is_kernel_interface(fd) || (in_dev && !text_starts(in_dev, "shm/")))
		return fail(err, "it shows the host's kernel or devices");
	return 0;
}

static int check_single_file(struct scan *scan, const struct granted_root *root,
			     const struct share *share, struct error *err)
{
	const struct plan *plan = scan->plan;
	if (!S_ISREG(share->st.st_mode))
		return fail(err, "it is a socket, FIFO or device, which would lead to the host");
	struct place place = place_of(&plan->sweep.rules, root, root->path, false);
	struct secrecy secrecy = secrecy_of_file(&plan->sweep.rules, &place, AT_FDCWD, root->path);
	if (secrecy.pattern && !secrecy.shown &&
	    (secrecy.stated || !holds_only_public_keys(AT_FDCWD, root->path)))
		return fail(err,
			    "it matches the secret pattern '%s'; if the work may read it, add %s",
			    secrecy.pattern->text,
			    pattern_flag(scan->arena, "show", &plan->policy->workspace.show,
					 &place.whole.name, 1));
	if (root->write && share->st.st_mode & (S_ISUID | S_ISGID))
		return fail(err, "it is setuid or setgid, so it cannot be writable");
	if (root->write && share->st.st_nlink > 1)
		return fail(err, "it is hard-linked to another file, which a write would change "
				 "too; mount a copy, or mount it read-only");
	return 0;
}

static int check_root(struct scan *scan, const struct granted_root *root, const struct share *share,
		      struct error *err)
{
	const struct plan *plan = scan->plan;
	if (!(root->is_workspace && plan->policy->workspace.is_ours) &&
	    forbidden_check_root(scan->arena, &scan->plan->forbidden, root->path, &share->st, err) <
		    0)
		return fail_adding(err, root->is_workspace ? "work in a project's folder (-w DIR)"
							   : "mount only what the work needs");
	struct secret_folder secret =
		decide_root(scan->arena, &plan->sweep.rules, root, S_ISDIR(share->st.st_mode));
	if (secret.pattern)
		return fail(err,
			    "%s matches the secret pattern '%s'; if the work may read it, add %s",
			    secret.path, secret.pattern->text,
			    pattern_flag(scan->arena, "show", &plan->policy->workspace.show,
					 &secret.relative, 1));
	if (check_not_executed(scan, root, S_ISDIR(share->st.st_mode), err) < 0)
		return -1;
	/* An earlier run could have planted such a link, to point this grant anywhere. */
	struct trail trail;
	trail_follow(scan->arena, named_path(plan, root), &trail);
	vec_each(link, &trail.links)
		if (root_holding(&plan->sweep.rules, *link, true))
			return fail(
				err,
				"%s is a link that the sandbox can change; name the real place, %s",
				*link, root->path);
	vec_each(step, &trail.steps)
		guard_add(scan, *step, GUARD_PIN, false);
	return S_ISDIR(share->st.st_mode) ? 0 : check_single_file(scan, root, share, err);
}

/* It lies inside where the worktree's .git file leads. A mount of the operator's own comes first.
 */
static void add_repository(struct scan *scan)
{
	struct arena *arena = scan->arena;
	struct path_rules *rules = &scan->plan->sweep.rules;
	const struct granted_root *tree = rules->roots.at;
	const char *own, *common = policy_has_view(rules->policy)
					   ? git_common_folder(arena, tree->path, &own)
					   : NULL;
	const char *pointer =
		common ? git_pointer_read(arena, AT_FDCWD, path_join(arena, tree->path, ".git"))
		       : NULL;
	if (!pointer || root_holding(rules, common, false))
		return;
	const char *at = path_clean(arena, path_clean(arena, tree->at, pointer), "../..");
	if (!policy_occupies(rules->policy, at) && strlen(path_parent(arena, at)) > 1 &&
	    !path_within(at, tree->at))
		vec_push(arena, &rules->roots,
			 (struct granted_root){ common, at, .write = true, .is_private = true,
						.is_repository = true });
}

static int check_roots(struct scan *scan, struct error *err)
{
	struct plan *plan = scan->plan;
	path_rules_init(scan->arena, plan->policy, &plan->sweep.rules);
	add_repository(scan);
	const struct granted_root *roots = plan->sweep.rules.roots.at;
	vec_each(root, &plan->sweep.rules.roots) {
		struct share share;
		if (open_root(root, &share, err) < 0)
			return blame_root(plan, root, err);
		/* Root's private files stay private, unless the grant would be useless without
		 * them. */
		share.id_mapped = geteuid() == 0 && share.st.st_uid == 0 &&
				  (share.write || root->is_workspace || root->is_private ||
				   !(share.st.st_mode & S_IROTH));
		vec_push(scan->arena, &plan->shares, share);
		vec_push(scan->arena, &plan->listings, (struct listing){ 0 });
	}
	const struct stat *workspace = plan->policy->workspace.path ? &plan->shares.at[0].st : NULL;
	uid_t owner = plan->policy->workspace.path ? plan->shares.at[0].st.st_uid : 0;
	plan->identity = identity_choose(workspace);
	if (plan_find_user(scan->arena, plan, err) < 0 ||
	    forbidden_collect(scan->arena, plan->state_path, owner, &scan->plan->forbidden, err) <
		    0)
		return -1;
	find_home_aliases(scan);
	find_host_programs(scan);
	for (size_t i = 0; i < plan->shares.len; i++)
		if (check_root(scan, &roots[i], &plan->shares.at[i], err) < 0)
			return blame_root(plan, &roots[i], err);
	return check_pattern_spelling(scan, err);
}

int plan_check(struct arena *arena, struct plan *plan, struct error *err)
{
	return check_roots(&(struct scan){ .arena = arena, .plan = plan }, err);
}

static void hint_at_git_folder(struct arena *arena, struct plan *plan)
{
	const char *outside = NULL;
	if (plan->policy->workspace.path)
		git_folder_of(arena, &plan->sweep.rules, plan->sweep.rules.roots.at[0].path,
			      &outside);
	if (!outside)
		return;
	const char *modules = strstr(outside, "/.git/modules/");
	const char *parent =
		modules ? arena_strndup(arena, outside, (size_t)(modules - outside)) : NULL;
	if (parent && path_within(parent, plan->sweep.rules.roots.at[0].path)) {
		list_printf(arena, &plan->hints,
			    "the workspace is a submodule, whose git folder is outside it; if git "
			    "needs that, add -w %s",
			    text_shell_word(arena, parent));
		return;
	}
	const char *above = path_parent(arena, outside);
	const char *needed =
		text_equal(path_name(above), "worktrees") ? path_parent(arena, above) : outside;
	list_printf(arena, &plan->hints,
		    "this working tree's git folder is outside the workspace; if it is "
		    "yours and git needs it, add --mount %s",
		    text_shell_word(arena, arena_printf(arena, "%s:rw", needed)));
}

/* The system-call filter refuses the bit, and cannot tell a folder from a file. */
static void hint_at_setgid(struct arena *arena, struct plan *plan)
{
	if (plan->policy->workspace.mode != WORKSPACE_DIRECT)
		return;
	struct stat st = plan->shares.at[0].st;
	const char *path = plan->shares.at[0].source;
	if (!(st.st_mode & S_ISGID) && stat(path = path_join(arena, path, ".git"), &st) < 0)
		return;
	if (st.st_mode & S_ISGID)
		list_printf(arena, &plan->hints,
			    "%s is setgid, and no mode with that bit can be set inside, "
			    "so chmod, `cp -a` and git in a shared repository can fail; "
			    "if that is the cause, work in a copy without the bit",
			    path);
}

static int scan_roots(struct scan *scan, struct error *err)
{
	struct plan *plan = scan->plan;
	scan_operator_settings(scan);
	for (size_t i = 0; i < plan->shares.len; i++) {
		const struct granted_root *root = &plan->sweep.rules.roots.at[i];
		const struct share *share = &plan->shares.at[i];
		if (!S_ISDIR(share->st.st_mode))
			continue;
		if (scan_root(scan, root, share, err) < 0)
			return blame_root(plan, root, err);
	}
	return find_aliases(scan, err);
}

static int settle_guards(struct scan *scan, struct error *err)
{
	struct plan *plan = scan->plan;
	vec_each(path, &plan->own_files)
		guard_protect_trail(scan, *path);
	vec_each(program, &scan->host_programs)
		guard_protect_trail(scan, program->path);
	sort_repositories(scan);
	exclude_protected_from_git(scan);
	if (guard_hard_links(scan, err) < 0 || guards_distribute(scan, err) < 0)
		return -1;
	for (size_t i = 0; i < plan->shares.len; i++)
		if (check_share_keeps_guards(scan, &plan->shares.at[i], err) < 0)
			return blame_root(plan, &plan->sweep.rules.roots.at[i], err);
	return check_never_touched(scan, err);
}

/* No replacement on the host uncovers a secret that only a private view would have shown. */
static void watch_only_mounted_secrets(struct sweep_plan *sweep_plan)
{
	size_t kept = 0;
	vec_each(file, &sweep_plan->hidden) {
		bool is_mounted = false;
		vec_each(root, &sweep_plan->rules.roots)
			is_mounted |= !root->is_private && path_within(root->path, file->path);
		if (is_mounted)
			sweep_plan->hidden.at[kept++] = *file;
	}
	sweep_plan->hidden.len = kept;
}

int plan_make(struct arena *arena, struct plan *plan, struct error *err)
{
	struct scan scan = { .arena = arena, .plan = plan, .survey.rules = &plan->sweep.rules };
	if (git_config_read_operator(arena, &scan.operator_settings, err) < 0)
		return -1;
	int status = check_roots(&scan, err);
	if (status == 0 && plan->checked)
		plan->checked(plan->user);
	if (status == 0)
		status = scan_roots(&scan, err);
	survey_free(&scan.survey);
	if (status == 0)
		status = settle_guards(&scan, err);
	vec_each(root, &plan->sweep.rules.roots)
		if (status == 0 && root->is_private)
			find_tracked_masks(&scan,
					   &plan->shares.at[root - plan->sweep.rules.roots.at]);
	if (status == 0) {
		watch_only_mounted_secrets(&plan->sweep);
		listings_finish(plan);
	}
	if (scan_status(&scan, err) < 0 || status < 0) {
		sweep_plan_close(&plan->sweep);
		return -1;
	}
	name_edited_files(&scan);
	hint_at_git_folder(arena, plan);
	hint_at_setgid(arena, plan);
	return 0;
}

const char *path_inside(struct arena *arena, const struct plan *plan, const char *host_path)
{
	const char *real = path_real(arena, host_path);
	vec_each(root, &plan->sweep.rules.roots) {
		const char *below = real ? path_within(root->path, real) : NULL;
		if (below)
			return path_join(arena, root->at, below);
	}
	return NULL;
}
