#include "agent/judge_inputs.h"

#include <fts.h>

#include "base/path.h"
#include "base/text.h"

enum {
	MOST_LINK_HOPS = 40,
	MOST_OWN_FILES = 1000000
};

const char *judge_script(const struct policy *policy)
{
	static const char *const interpreters[] = { "sh",   "bash", "dash", "zsh",    "node",
						    "perl", "ruby", "php",  "python", "python3" };
	const string_list *argv = &policy->agent.judge.argv;
	return argv->len > 1 && *argv->at[1] != '-' &&
			       array_any(name, interpreters,
					 text_equal(path_name(argv->at[0]), *name))
		       ? argv->at[1]
		       : argv->at[0];
}

int judge_check_files(const struct policy *policy, struct error *err)
{
	const char *folder = policy->agent.judge.files;
	auto_close int fd = folder ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
	return folder && fd < 0
		       ? fail_errno(err, "agent.judge.files: cannot open the folder %s", folder)
		       : 0;
}

static mode_t mode_in(int tree, const char *path)
{
	return tree < 0 ? 0 : entry_mode(tree, path);
}

/* The tree that has the path as the agent left it, or -1 if it is gone. */
static int tree_with(const struct judge_inputs *inputs, const char *path)
{
	const struct staged_change *change = comparison_find(&inputs->changes, path);
	return !change ? inputs->original : change->mode ? inputs->work.tree : -1;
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

static int take_change(struct judge_inputs *inputs, const struct staged_change *change,
		       struct error *err)
{
	const struct policy *policy = inputs->policy;
	const char *top = policy->workspace.at, *word = judge_script(policy);
	const char *script =
		path_within(top, path_clean(inputs->arena, policy->cwd ? policy->cwd : top, word));
	if (mode_in(inputs->own, change->path))
		return 0;
	if (script && change->before && text_equal(script, change->path) &&
	    (word != policy->agent.judge.argv.at[0] || strchr(word, '/')) &&
	    !list_has(&policy->agent.judge.artifacts, script))
		return fail(
			err,
			"the agent changed %s, which is the judge's check; if that is its work, "
			"name it in agent.judge.artifacts",
			script);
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
