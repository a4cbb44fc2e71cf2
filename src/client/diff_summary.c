/* What makes a list of changes short enough to read. Nothing that is held back is summed up. */
#include "base/path.h"
#include "base/text.h"
#include "client/diff.h"
#include "client/git_sandbox.h"
#include "workspace/apply/clashes.h"
#include "workspace/apply/undo.h"
#include "workspace/git/folder.h"
#include "workspace/git/refs.h"

#define LARGEST_REFS (256 * MIB)
#define MOST_COMMITS "50"

enum {
	MOST_BRANCHES = 20,
	MOST_PLACES = 5
};

/* Its output is NUL-separated: ignored paths, tracked ones among them, and each branch's commits.
 */
static const char script_text[] =
	"git rev-parse --git-dir >/dev/null\n"
	"git check-ignore --no-index -z --stdin || true; printf '\\0'\n"
	"git ls-files -zci --exclude-standard; printf '\\0'\n"
	"while [ $# -gt 0 ]; do\n"
	"  git log --no-show-signature -n " MOST_COMMITS " --format='%h %s' $2 --not \\\n"
	"    ${3:---exclude=$1 --branches --remotes --tags} || echo \"$2 cannot be read\"\n"
	"  printf '\\0'; shift 3\n"
	"done\n";

struct summary {
	struct arena *arena;
	struct run_diff *diff;
	const string_list *words;
	struct git_script script;
	struct buf paths;
	string_list branches; /* the lines' last words, in the order of the script's arguments */
	string_list ignored, tracked;
};

static bool is_own_repository(const struct stage *stage, const char *path)
{
	return stage->is_git_folder || text_starts(path, ".git/");
}

static const char *text_of(struct arena *arena, int root, const char *path)
{
	auto_buf struct buf text = { 0 };
	return entry_content(root, path, LARGEST_REFS, &text) < 0
		       ? NULL
		       : arena_strdup(arena, buf_text(&text));
}

struct old_refs {
	struct arena *arena;
	const struct diff_part *part;
};

static const char *read_old(void *user, const char *name)
{
	const struct old_refs *refs = user;
	const struct stage *stage = &refs->part->stage;
	const char *path = path_join(refs->arena, stage->is_git_folder ? "" : ".git", name);
	const struct staged_change *change =
		refs->part->is_applied ? comparison_find(&refs->part->comparison, path) : NULL;
	return !change          ? text_of(refs->arena, stage->host, path)
	       : change->before ? text_of(refs->arena, stage->tree, change->source)
				: NULL;
}

static void add_branch(struct summary *summary, const struct diff_part *part,
		       const struct staged_change *change)
{
	struct arena *arena = summary->arena;
	const struct stage *stage = &part->stage;
	const char *ref = git_part(stage, change->path), *name = path_within("refs/heads", ref);
	if ((!name && !text_equal(path_name(ref), "HEAD")) ||
	    (!name &&
	     (strstr(ref, "logs/") || strstr(ref, "refs/") || text_starts(ref, "modules/"))) ||
	    summary->branches.len >= MOST_BRANCHES)
		return;
	if (!change->mode) {
		if (name &&
		    !comparison_find(&part->comparison,
				     stage->is_git_folder ? "packed-refs" : ".git/packed-refs"))
			list_printf(arena, &summary->diff->commits, "%-13s %s", "branch gone",
				    name);
		return;
	}
	bool is_current = !part->is_applied || version_is_on_host(stage->host, &change->after);
	const char *commit =
		is_current
			? git_commit_in(arena,
					text_of(arena, part->is_applied ? stage->host : stage->tree,
						change->path))
			: NULL;
	const char *old = git_resolve(arena, ref, read_old, &(struct old_refs){ arena, part });
	if (!commit)
		return;
	vec_push(arena, &summary->branches, name ? name : "a detached HEAD");
	/* The shell splits this word, so only a plain name is passed. */
	vec_push(arena, &summary->script.arguments,
		 name && text_only(name, ALPHANUMERIC "/._+-") ? name : "HEAD");
	vec_push(arena, &summary->script.arguments, commit);
	vec_push(arena, &summary->script.arguments, old ? old : "");
}

static bool may_be_summed(const struct summary *summary, const struct diff_part *part,
			  const struct staged_change *change)
{
	const char *root = part->stage.workspace;
	return !change->implied && (!change->held || change->removes_history) &&
	       run_diff_covers(summary->diff, root, change->path, summary->words, false) &&
	       !run_diff_covers(summary->diff, root, change->path, summary->words, true);
}

static void ask_git(struct summary *summary, const struct store *store)
{
	struct error err;
	const char *text;
	summary->script.input = slice_of(&summary->paths);
	if (git_script_run(summary->arena, store, &summary->script, &err) < 0) {
		say("commits and ignored files cannot be told: %s", err.text);
		return;
	}
	struct slice rest = slice_of(&summary->script.output);
	while (slice_take_string(&rest, &text) && text_starts(text, "./"))
		vec_push(summary->arena, &summary->ignored, text + 2);
	while (slice_take_string(&rest, &text) && *text)
		vec_push(summary->arena, &summary->tracked, text);
	vec_each(branch, &summary->branches) {
		char *lines =
			slice_take_string(&rest, &text) ? arena_strdup(summary->arena, text) : NULL;
		if (lines && !*lines)
			list_printf(summary->arena, &summary->diff->commits, "%-13s %s",
				    "branch moved", *branch);
		for (const char *line; (line = strsep(&lines, "\n")) && *line;)
			list_printf(summary->arena, &summary->diff->commits,
				    "%-13s %.200s  (on %s)", "commit", line, *branch);
	}
	vec_sort(&summary->ignored, compare_strings);
	vec_sort(&summary->tracked, compare_strings);
}

static bool is_among(const string_list *sorted, const char *path)
{
	return sorted->len && bsearch(&path, sorted->at, sorted->len, sizeof path, compare_strings);
}

/* The outermost folder that came or went with it, or else the file. */
static const char *place_of_ignored(struct arena *arena, const struct diff_part *part,
				    const char *path)
{
	const char *place = path, *packages = strstr(path, "node_modules/");
	for (const char *above = path_parent(arena, path); *above;
	     above = path_parent(arena, above))
		place = comparison_find(&part->comparison, above) ? above : place;
	if (packages && strlen(place) > (size_t)(packages - path))
		return arena_strndup(arena, path,
				     (size_t)(packages - path) + strlen("node_modules/"));
	return place != path ? arena_printf(arena, "%s/", place) : path;
}

static void sum_up_ignored(struct summary *summary, struct diff_part *part)
{
	auto_buf struct buf places = { 0 };
	size_t count = 0, place_count = 0;
	const char *place = NULL;
	vec_each(change, &part->comparison.changes) {
		if (part->stage.is_git_folder || change->conflict ||
		    !is_among(&summary->ignored, change->path) ||
		    is_among(&summary->tracked, change->path) ||
		    !may_be_summed(summary, part, change))
			continue;
		part->is_summed[change - part->comparison.changes.at] = true;
		count++;
		if (place && path_within(place, change->path))
			continue;
		place = place_of_ignored(summary->arena, part, change->path);
		if (++place_count <= MOST_PLACES)
			buf_printf(&places, "%s%.100s", places.len ? ", " : "", place);
	}
	if (count)
		list_printf(summary->arena, &part->sums, "%-13s %zu file%s: %s%s", "ignored", count,
			    count == 1 ? "" : "s", places.data,
			    place_count > MOST_PLACES ? " and more" : "");
}

static void sum_up_repositories(struct summary *summary, struct diff_part *part)
{
	const struct stage *stage = &part->stage;
	for (struct staged_change *first = part->comparison.changes.at, *end; first && first->path;
	     first = end) {
		const char *below = git_part(stage, first->path), *why = NULL, *mark = "";
		size_t count = 0;
		end = end_of_repository(stage, first);
		for (const struct staged_change *change = first; below && change < end; change++) {
			bool *is_summed = &part->is_summed[change - part->comparison.changes.at];
			if (*is_summed || change->config || !may_be_summed(summary, part, change))
				continue;
			*is_summed = true;
			count++;
			mark = change->held ? "held" : change->conflict && !why ? "conflict" : mark;
			why = change->held ? change->held : why ? why : change_conflict(change);
		}
		if (count)
			list_printf(summary->arena, &part->sums, "%-4s %-8s %zu file%s: %.*s%s%s%s",
				    "git", mark, count, count == 1 ? "" : "s",
				    stage->is_git_folder ? (int)strlen(stage->workspace)
							 : (int)(below - first->path),
				    stage->is_git_folder ? stage->workspace : first->path,
				    why ? "  (" : "", why ? why : "", why ? ")" : "");
	}
}

void run_diff_sum_up(struct arena *arena, const struct store *store, const struct run *run,
		     const string_list *words, struct run_diff *diff)
{
	struct summary summary = {
		arena, diff, words, { run, INHERIT_FOR_LISTING, script_text, .helper = NO_RUN }
	};
	vec_each(each, &diff->parts) {
		struct diff_part *part = *each;
		part->is_summed =
			arena_alloc(arena, (part->comparison.changes.len + 1) * sizeof(bool));
		vec_each(change, &part->comparison.changes) {
			if (!may_be_summed(&summary, part, change) || change->removes_history)
				continue;
			if (is_own_repository(&part->stage, change->path))
				add_branch(&summary, part, change);
			else
				buf_printf(&summary.paths, "./%s%c", change->path, 0);
		}
	}
	if ((summary.paths.len || summary.branches.len) &&
	    access(path_join(arena, diff->workspace, ".git"), F_OK) == 0)
		ask_git(&summary, store);
	vec_each(part, &diff->parts) {
		sum_up_ignored(&summary, *part);
		sum_up_repositories(&summary, *part);
	}
	git_script_close(&summary.script);
	buf_free(&summary.paths);
}
