/* `cordon export RUN --branch NAME`: the run's commits, and one more for what it left uncommitted.
 */
#include "base/path.h"
#include "base/text.h"
#include "client/access.h"
#include "client/export.h"
#include "client/git_sandbox.h"
#include "workspace/apply/objects.h"
#include "workspace/apply/undo.h"
#include "workspace/git/folder.h"
#include "workspace/git/refs.h"
#include "workspace/private/ancestor.h"

/*
 * The commit starts from the run's own HEAD, and takes only the paths on stdin. So it has neither
 * the operator's other edits, nor a reversal of what the host has committed since. After the
 * commit's line come the repositories within this one, whose files no commit of it can have.
 */
static const char script_text[] =
	"ref=refs/heads/$1 base=$2\n"
	"git rev-parse --git-dir >/dev/null 2>&1 ||\n"
	"  { echo 'the workspace is not the top of a git repository' >&2; exit 1; }\n"
	"case $1 in -*|HEAD) false;; *) git check-ref-format \"$ref\";; esac ||\n"
	"  { echo 'that is not a valid name for a branch' >&2; exit 1; }\n"
	"! git show-ref -q --verify \"$ref\" || { echo 'it exists already' >&2; exit 1; }\n"
	"[ \"$base\" != HEAD ] || base=$(git rev-parse -q --verify HEAD) || base=\n"
	"export GIT_INDEX_FILE=$(mktemp -u) && git read-tree ${base:---empty}\n"
	"sort -zu >\"$GIT_INDEX_FILE.changed\"\n"
	"git ls-files -zco --exclude-standard >\"$GIT_INDEX_FILE.known\"\n"
	"sort -zu \"$GIT_INDEX_FILE.known\" | comm -z12 - \"$GIT_INDEX_FILE.changed\" |\n"
	"  git update-index --add --remove --replace -z --stdin\n"
	"tree=$(git write-tree) commit=$base\n"
	"git var GIT_COMMITTER_IDENT >/dev/null 2>&1 ||\n"
	"  export GIT_AUTHOR_NAME=cordon GIT_COMMITTER_NAME=cordon EMAIL=cordon@localhost\n"
	"[ -n \"$base\" ] && [ $tree = $(git rev-parse \"$base^{tree}\") ] ||\n"
	"  commit=$(git commit-tree --no-gpg-sign ${base:+-p $base} -m \"$3\" $tree)\n"
	"git rev-list --quiet --objects $commit --not --all\n"
	"git update-ref -m \"$3\" \"$ref\" $commit ''\n"
	"echo $commit\n"
	"git ls-files -zs | sed -zn 's,^160000 [^\\t]*\\t,,p'\n"
	"sed -zn 's,/$,,p' \"$GIT_INDEX_FILE.known\"\n";

enum {
	MOST_NAMED = 10
};

struct brancher {
	struct arena *arena;
	const struct export_order *order;
	struct run_access access;
	struct export_job filter; /* only its paths */
	struct buf paths;
	const char *base;
	string_list held;
	string_list touched; /* all paths, with a submodule's git folder under its name */
};

static void brancher_close(struct brancher *brancher)
{
	access_close(&brancher->access);
	buf_free(&brancher->paths);
}

static void add_paths(struct brancher *brancher, const struct stage *stage,
		      const struct comparison *comparison)
{
	vec_each(change, &comparison->changes) {
		const char *in_modules = path_within(".git/modules", change->path);
		vec_push(brancher->arena, &brancher->touched,
			 in_modules ? in_modules : change->path);
		if (change->implied || git_part(stage, change->path) ||
		    !export_covers(&brancher->filter, change->path))
			continue;
		if (change->replaces_hidden || (change->held && !brancher->order->held_too))
			vec_push(brancher->arena, &brancher->held, change->path);
		else
			buf_add_string(&brancher->paths, change->path);
	}
}

static int find_work(struct brancher *brancher, struct error *err)
{
	struct arena *arena = brancher->arena;
	const struct run *run = &brancher->access.run;
	AUTO(stage_close) struct stage work = NO_STAGE, git = NO_STAGE;
	struct comparison comparison = { 0 };
	history_list histories = { 0 };
	int has_work = stage_take(arena, run, STAGE_FOLDER, WAIT_FOR_LOCK, &work, err);
	int has_git = has_work < 0
			      ? -1
			      : stage_take(arena, run, GIT_STAGE_FOLDER, WAIT_FOR_LOCK, &git, err);
	if (has_git < 0 || (has_work && stage_compare(&work, &comparison, err) < 0) ||
	    journal_read_all(arena, run, &histories, err) < 0)
		return -1;
	if (!has_work && !has_git && !histories.len)
		return check_not_resumed(run, err) < 0
			       ? -1
			       : fail(err, "run %s has no changes that wait or were applied",
				      run->id);
	add_paths(brancher, &work, &comparison);
	vec_each(history, &histories) {
		struct comparison applied = { 0 };
		if (!history->is_git_folder)
			history_to_changes(arena, history, &applied);
		add_paths(brancher, &work, &applied);
	}
	brancher->base = noted_head(arena, run);
	if (!brancher->base && has_work)
		brancher->base = view_head(arena, &work, has_git ? &git : NULL);
	brancher->base = brancher->base ? brancher->base : "HEAD";
	return 0;
}

/* Of all that the sandbox has written, only new objects and the one ref come out. */
static int bring_out(struct brancher *brancher, const struct run *helper, const char *name,
		     struct error *err)
{
	struct arena *arena = brancher->arena;
	AUTO(stage_close) struct stage stage = NO_STAGE;
	struct comparison comparison;
	struct export_job job = { &stage, &comparison, .journal = &brancher->access.run };
	int found = stage_take(arena, helper, GIT_STAGE_FOLDER, WAIT_FOR_LOCK, &stage, err);
	if (found == 0)
		found = stage_take(arena, helper, STAGE_FOLDER, WAIT_FOR_LOCK, &stage, err);
	if (found <= 0 || stage_compare(&stage, &comparison, err) < 0)
		return found ? -1 : fail(err, "git wrote nothing");
	const char *folder = stage.is_git_folder ? "" : ".git",
		   *ref = path_join(arena, folder, arena_printf(arena, "refs/heads/%s", name));
	const char *const wanted[] = { "objects", "lfs/objects",
				       arena_printf(arena, "logs/refs/heads/%s", name) };
	array_each(path, wanted)
		vec_push(arena, &job.paths, path_join(arena, folder, *path));
	vec_push(arena, &job.paths, ref);
	/* The branch may record a commit that the run made in a submodule. */
	vec_each(change, &comparison.changes) {
		const char *mark = strstr(change->path, "/objects/");
		if (mark && git_part(&stage, change->path) &&
		    is_in_object_store(&stage, change->path) && !export_covers(&job, change->path))
			list_printf(arena, &job.paths, "%.*s/objects", (int)(mark - change->path),
				    change->path);
	}
	if (export_choose(&job, err) < 0)
		return -1;
	vec_each(change, &comparison.changes)
		change->chosen &=
			!change->before || (change->mode && strstr(change->path, "logs/refs/"));
	json_t *paths = json_pack("[o]", json_text(path_join(arena, stage.workspace, ref))),
	       *fields = export_describe(&job, paths);
	json_put(fields, "branch", json_text(name));
	if (access_record(&brancher->access, "export", fields, err) < 0 ||
	    export_apply(&job, err) < 0)
		return -1;
	const struct staged_change *made = comparison_find(&comparison, ref);
	if (made && made->done)
		return 0;
	return fail(err, "%s",
		    !made           ? "the repository does not keep its refs in files"
		    : made->problem ? made->problem
				    : "its name is that of a hidden or protected file");
}

/* Returns whether the run has worked in any. git knows the old ones, and the changes the new. */
static bool name_nested_repositories(const struct brancher *brancher, struct slice output)
{
	struct arena *arena = brancher->arena;
	string_list named = { 0 };
	struct slice commit;
	slice_take_until(&output, '\n', &commit);
	for (const char *folder; named.len < MOST_NAMED && slice_take_string(&output, &folder);)
		if (vec_any(path, &brancher->touched, path_within(folder, *path)))
			list_add_once(arena, &named, folder);
	vec_each(path, &brancher->touched)
		if (named.len < MOST_NAMED && text_ends(*path, "/.git/HEAD"))
			list_add_once(arena, &named, path_parent(arena, path_parent(arena, *path)));
	vec_each(folder, &named)
		say("%s is a repository of its own, so the branch may lack the run's work in it",
		    *folder);
	return named.len;
}

int export_branch(struct arena *arena, const struct store *store, const struct export_order *order,
		  const char *name, struct error *err)
{
	AUTO(brancher_close) struct brancher brancher = { arena, order, NO_ACCESS };
	AUTO(git_script_close) struct git_script script = NO_GIT_SCRIPT;
	const struct run *run = &brancher.access.run;
	if (access_open(arena, store, order->reference, &brancher.access, err) < 0)
		return -1;
	const char *workspace = brancher.access.workspace;
	vec_each(word, &order->paths)
		vec_push(arena, &brancher.filter.paths,
			 named_below(arena, workspace, workspace, *word));
	if (find_work(&brancher, err) < 0)
		return -1;
	script = (struct git_script){
		run, order->held_too ? INHERIT_FOR_BRANCH_WITH_HELD : INHERIT_FOR_BRANCH,
		script_text, .input = slice_of(&brancher.paths), .helper = NO_RUN
	};
	vec_push(arena, &script.arguments, name);
	vec_push(arena, &script.arguments, brancher.base);
	list_printf(arena, &script.arguments, "Uncommitted work of cordon run %s", run->id);
	if (git_script_run(arena, store, &script, err) < 0 ||
	    bring_out(&brancher, &script.helper, name, err) < 0)
		return fail_within(err, "cannot make the branch %s", name);
	const char *commit = git_commit_in(arena, buf_text(&script.output));
	if (order->list)
		json_push(order->list, json_pack("{sososo}", "branch", json_text(name), "commit",
						 json_text(commit), "root", json_text(workspace)));
	else
		print_line("branch %s at %.12s", name, commit ? commit : "");
	for (size_t i = 0; i < MIN(brancher.held.len, MOST_NAMED); i++)
		say("%s is held back", brancher.held.at[i]);
	if (brancher.held.len)
		say("the branch has the %zu held back only as far as the run committed them "
		    "itself, so read them before you merge; `--held` adds those that the host "
		    "could execute",
		    brancher.held.len);
	bool lacks_work = name_nested_repositories(&brancher, slice_of(&script.output));
	if (run_has_stage(run) && lacks_work)
		say("that work stays staged, and `cordon export %s` applies it with the rest",
		    run->id);
	else if (run_has_stage(run) && !order->list)
		say("the changes also stay staged; `cordon export %s %s --drop` forgets them",
		    run->id, text_shell_word(arena, workspace));
	return 0;
}
