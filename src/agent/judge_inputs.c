#include "agent/judge_inputs.h"

#include <fts.h>

#include "agent/script.h"
#include "base/path.h"
#include "base/text.h"

enum {
	MOST_LINK_HOPS = 40,
	MOST_OWN_FILES = 1000000
};

static mode_t mode_in(int tree, const char *path)
{
	return tree < 0 ? 0 : entry_mode(tree, path);
}

static bool is_passed_on(const struct judge_inputs *inputs, const struct staged_change *change)
{
	const struct judge_policy *judge = &inputs->policy->agent.judge;
	return vec_any(path, &judge->artifacts, path_within(change->path, *path)) ||
	       (!change->held && (judge->changes || vec_any(path, &judge->artifacts,
							    path_within(*path, change->path))));
}

/* The tree that has the path as the judge will see it, or -1 if it is gone. */
static int tree_with(const struct judge_inputs *inputs, const char *path)
{
	const struct staged_change *change = comparison_find(&inputs->changes, path);
	return !change || !is_passed_on(inputs, change) ? inputs->original
	       : change->mode                           ? inputs->work.tree
							: -1;
}

/* A link to expected.txt would be the right answer, though the agent never saw that file. */
static bool leads_to_own(const struct judge_inputs *inputs, const char *link)
{
	struct arena *arena = inputs->arena;
	const char *top = inputs->policy->workspace.at, *reached = top, *below = "";
	char *rest = arena_strdup(arena, link);
	for (int hops = 0; rest;) {
		auto_buf struct buf target = { 0 };
		struct stat st;
		const char *step = path_clean(arena, reached, strsep(&rest, "/"));
		below = path_within(top, step);
		if (below && *below && S_ISLNK(mode_in(inputs->own, below)))
			return true;
		bool is_own = !below || !*below || mode_in(inputs->own, below);
		auto_close int handle =
			is_own ? -1 : entry_open(tree_with(inputs, below), below, &st);
		if (handle < 0 || !S_ISLNK(st.st_mode) || entry_link_target(handle, &target) < 0) {
			reached = step;
			continue;
		}
		if (++hops > MOST_LINK_HOPS)
			return true;
		reached = *buf_text(&target) == '/' ? "/" : reached;
		rest = arena_printf(arena, "%s%s%s", buf_text(&target), rest ? "/" : "",
				    rest ? rest : "");
	}
	return below ? !*below || mode_in(inputs->own, below) : path_within(reached, top) != NULL;
}

static const char *below_top(const struct judge_inputs *inputs, const char *word)
{
	const struct policy *policy = inputs->policy;
	const char *top = policy->workspace.at;
	return path_within(top, path_clean(inputs->arena, policy->cwd ? policy->cwd : top, word));
}

/* The check as it is named, and the file that this leads to among the originals. */
static void find_check(struct judge_inputs *inputs)
{
	struct arena *arena = inputs->arena;
	const struct judge_policy *judge = &inputs->policy->agent.judge;
	struct script check = script_of(arena, &judge->argv);
	const char *script = below_top(inputs, check.path);
	if (check.module)
		inputs->module = below_top(
			inputs, arena_strndup(arena, check.module, strcspn(check.module, ".")));
	if (!script || (!check.is_interpreted && !strchr(check.path, '/')) ||
	    list_has(&judge->artifacts, script))
		return;
	const char *top = path_real_so_far(arena, inputs->policy->workspace.path);
	const char *real = path_within(top, path_real_so_far(arena, path_join(arena, top, script)));
	vec_push(arena, &inputs->scripts, script);
	if (real && !mode_in(inputs->own, script))
		vec_push(arena, &inputs->scripts, real);
}

/* Python looks in the current folder first. */
static bool hides_module(const struct judge_inputs *inputs, const char *path)
{
	const char *module = inputs->module;
	if (!module || !text_starts(path, module) || !strchr("./", path[strlen(module)]) ||
	    mode_in(inputs->original, module) || mode_in(inputs->own, module))
		return false;
	return (text_ends(path, ".py") || text_ends(path, ".pyc") || text_ends(path, ".so") ||
		text_equal(path, module)) &&
	       !vec_any(artifact, &inputs->policy->agent.judge.artifacts,
			path_within(*artifact, path));
}

static int take_change(struct judge_inputs *inputs, const struct staged_change *change,
		       struct error *err)
{
	if (mode_in(inputs->own, change->path))
		return 0;
	bool is_script = list_has(&inputs->scripts, change->path);
	/* A task's own files count as changes, so the check is taken as the task gave it. */
	vec_each(given, inputs->given)
		if (is_script && text_equal(given->path, change->path)) {
			vec_push(inputs->arena, &inputs->seeds, *given);
			return 0;
		}
	if ((is_script && change->before) || hides_module(inputs, change->path))
		return fail(
			err,
			"the agent changed %s, which is the judge's check; if that is its work, "
			"name it in agent.judge.artifacts",
			change->path);
	if (S_ISLNK(change->mode) && inputs->own >= 0 && leads_to_own(inputs, change->path))
		return fail(err, "the agent's %s is a link to the judge's own files", change->path);
	vec_push(inputs->arena, &inputs->seeds,
		 (struct seed){ change->path, inputs->work.tree, true });
	return 0;
}

static int take_changes_below(struct judge_inputs *inputs, const char *folder, struct error *err)
{
	vec_each(change, &inputs->changes.changes)
		if (*change->path && path_within(folder, change->path) && !change->held &&
		    take_change(inputs, change, err) < 0)
			return -1;
	return 0;
}

/* What the agent has left as it was is no longer in its copy, and the judge has the original. */
static int take_artifact(struct judge_inputs *inputs, const char *path, struct error *err)
{
	int tree = tree_with(inputs, path);
	mode_t mode = mode_in(tree, path);
	if (!mode)
		return fail(err, "the agent left no %s", path);
	if (S_ISDIR(mode))
		return take_changes_below(inputs, path, err);
	if (tree == inputs->original)
		return 0;
	if (!S_ISREG(mode))
		return fail(err, "the agent's %s is not a plain file or a folder", path);
	vec_push(inputs->arena, &inputs->seeds, (struct seed){ path, tree, true });
	return 0;
}

static int take_own(struct judge_inputs *inputs, struct error *err)
{
	char *top = (char *)path_real_so_far(inputs->arena, inputs->policy->agent.judge.files);
	FTS *walk = fts_open((char *[]){ top, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
	size_t most = inputs->seeds.len + MOST_OWN_FILES;
	int status = walk ? 0 : fail_errno(err, "cannot read %s", top);
	for (const FTSENT *entry; status == 0 && (entry = fts_read(walk));) {
		errno = entry->fts_errno;
		if (errno)
			status = fail_errno(err, "cannot read %s", entry->fts_path);
		else if (inputs->seeds.len == most)
			status = fail(err, "%s has over %d files", top, MOST_OWN_FILES);
		else if (entry->fts_level > 0 && entry->fts_info != FTS_DP)
			vec_push(inputs->arena, &inputs->seeds,
				 (struct seed){ arena_strdup(inputs->arena,
							     path_within(top, entry->fts_path)),
						inputs->own, true });
	}
	if (walk)
		fts_close(walk);
	return status;
}

int judge_inputs_gather(struct judge_inputs *inputs, const struct sandbox *sandbox,
			struct error *err)
{
	const struct policy *policy = inputs->policy;
	const char *files = policy->agent.judge.files;
	inputs->fault = CAUSE_ENVIRONMENT;
	if (sandbox_lost_changes(sandbox))
		return fail(err, "%s", sandbox_lost_changes(sandbox));
	if ((inputs->original = open(policy->workspace.path, O_PATH | O_CLOEXEC)) < 0)
		return fail_errno(err, "cannot open %s", policy->workspace.path);
	int found = stage_take(inputs->arena, sandbox_folder(sandbox), STAGE_FOLDER, WAIT_FOR_LOCK,
			       &inputs->work, err);
	if (found < 0 || (found && stage_compare(&inputs->work, &inputs->changes, err) < 0))
		return -1;
	inputs->fault = CAUSE_JUDGE;
	if (files && (inputs->own = open(files, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
		return fail_errno(err, "cannot open agent.judge.files, %s", files);
	inputs->fault = CAUSE_WORK;
	find_check(inputs);
	if (policy->agent.judge.changes && take_changes_below(inputs, "", err) < 0)
		return -1;
	vec_each(path, &policy->agent.judge.artifacts)
		if (take_artifact(inputs, *path, err) < 0)
			return -1;
	inputs->fault = CAUSE_JUDGE;
	return files ? take_own(inputs, err) : 0;
}

void judge_inputs_close(struct judge_inputs *inputs)
{
	stage_close(&inputs->work);
	close_fd(&inputs->original);
	close_fd(&inputs->own);
}
