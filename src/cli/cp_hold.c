/* The copy is presented to the export's own rules as a staged tree, with the run's policy. */
#include "cli/cp_hold.h"

#include <limits.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/walk.h"
#include "record/audit.h"
#include "workspace/apply/holds.h"
#include "workspace/scan/secret_content.h"

enum {
	MOST_NAMED = 20
};

struct holder {
	const struct outgoing_copy *copy;
	const char *top; /* the target, below the root */
	struct stage stage;
	string_list held;
};

const char *copy_root_of(struct arena *arena, const struct run *run, const char *target)
{
	json_auto_t *start = audit_first_event(run);
	const char *named = json_get_text(json_object_get(start, "workspace"), "path");
	const char *workspace = *named ? path_real_so_far(arena, named) : NULL;
	if (workspace && path_within(workspace, target))
		return workspace;
	for (const char *above = target; strlen(above) > 1; above = path_parent(arena, above))
		if (faccessat(AT_FDCWD, path_join(arena, above, ".git"), F_OK,
			      AT_SYMLINK_NOFOLLOW) == 0)
			return above;
	struct stat st;
	while (strlen(target) > 1 && (stat(target, &st) < 0 || !S_ISDIR(st.st_mode)))
		target = path_parent(arena, target);
	return target;
}

static int read_patterns(struct arena *arena, const json_t *texts, pattern_list *patterns,
			 struct error *err)
{
	json_each(text, texts)
		if (json_is_string(text) &&
		    patterns_add(arena, patterns, arena_strdup(arena, json_string_value(text)),
				 err) < 0)
			return -1;
	return 0;
}

static void add_if_below(const struct stage *stage, string_list *list, const char *host_path)
{
	const char *below = path_within(stage->workspace, host_path);
	if (below)
		vec_push(stage->arena, list, below);
}

/* What the run's opening scan found, for a target that has some of its workspace. */
static int add_findings(struct stage *stage, const struct run *run, struct error *err)
{
	struct arena *arena = stage->arena;
	AUTO(stage_close) struct stage own = NO_STAGE;
	if (stage_open(arena, run, STAGE_FOLDER, &own, err) < 0)
		return -1;
	vec_each(path, &own.hidden)
		add_if_below(stage, &stage->hidden, path_join(arena, own.workspace, *path));
	vec_each(path, &own.pinned)
		add_if_below(stage, &stage->pinned, path_join(arena, own.workspace, *path));
	vec_each(file, &stage->sweep_plan.hidden)
		add_if_below(stage, &stage->hidden, file->path);
	vec_each(file, &stage->sweep_plan.guarded)
		add_if_below(stage, &stage->guarded, file->path);
	vec_sort(&stage->hidden, compare_folded);
	vec_sort(&stage->pinned, compare_folded);
	vec_sort(&stage->guarded, compare_folded);
	return 0;
}

static int load_rules(struct stage *stage, const json_t *notes, const struct run *run,
		      struct error *err)
{
	struct arena *arena = stage->arena;
	json_auto_t *start = audit_first_event(run);
	const json_t *settings = json_object_get(start, "workspace");
	struct policy *policy = arena_alloc(arena, sizeof *policy);
	if (sweep_plan_from_json(arena, json_object_get(notes, "watch"), &stage->sweep_plan, err) <
	    0)
		return -1;
	policy->workspace = stage->sweep_plan.rules.policy->workspace;
	policy->workspace.path = policy->workspace.at = stage->workspace;
	if (read_patterns(arena, json_object_get(settings, "hide"), &policy->workspace.hide, err) <
		    0 ||
	    read_patterns(arena, json_object_get(settings, "show"), &policy->workspace.show, err) <
		    0)
		return -1;
	path_rules_init(arena, policy, &stage->sweep_plan.rules);
	return add_findings(stage, run, err);
}

/* Whether the host has a secret there now, whichever project it is in. */
static bool is_hidden(const struct holder *holder, const char *path)
{
	auto_arena struct arena arena = { 0 };
	const struct stage *stage = &holder->stage;
	const struct path_rules *rules = &stage->sweep_plan.rules;
	const char *host_path = path_join(&arena, stage->workspace, path);
	mode_t mode = entry_mode(stage->host, path);
	if (!mode)
		return false;
	struct place place = place_of(rules, rules->roots.at, host_path, S_ISDIR(mode));
	struct secrecy secrecy = secrecy_of_file(rules, &place, AT_FDCWD, host_path);
	return paths_have(&stage->hidden, path) || (secrecy.pattern && !secrecy.shown);
}

static bool links_to_hidden(const struct holder *holder, const struct walk_entry *entry)
{
	auto_arena struct arena arena = { 0 };
	char target[PATH_MAX] = "";
	if (entry->type != DT_LNK ||
	    readlinkat(entry->folder->fd, entry->name, target, sizeof target - 1) < 0)
		return false;
	const char *folder = path_join(&arena, "/", path_parent(&arena, entry->path));
	return is_hidden(holder, path_clean(&arena, folder, target) + 1);
}

static const char *why_copy_is_held(const struct holder *holder, struct walk_entry *entry)
{
	const struct stage *stage = &holder->stage;
	bool is_named = text_equal(entry->path, holder->top);
	entry->flags = entry->folder->flags || is_hidden(holder, entry->path);
	if (entry->flags && entry->type != DT_DIR && entry_mode(stage->host, entry->path) &&
	    !(holder->copy->held_too && is_named))
		return "it would replace a hidden file";
	/* A folder that is there already changes nothing. */
	if (holder->copy->held_too ||
	    (entry->type == DT_DIR && S_ISDIR(entry_mode(stage->host, entry->path))))
		return NULL;
	if (entry->flags)
		return "it is in a hidden folder";
	if (links_to_hidden(holder, entry))
		return "the link leads to a hidden file";
	return why_held(stage, workspace_of(stage), entry->path);
}

/* An entry's flags say whether it is hidden, or in a folder that is. */
static int visit(void *user, struct walk_entry *entry, struct error *err)
{
	struct holder *holder = user;
	const char *why = why_copy_is_held(holder, entry);
	if (!why)
		return WALK_ON;
	if (holder->held.len < MOST_NAMED)
		say("held back %s/%s: %s", holder->copy->root, entry->path, why);
	vec_push(holder->stage.arena, &holder->held,
		 arena_strdup(holder->stage.arena, entry->path));
	return WALK_SKIP;
}

/* A link named .env or .aws makes a secret of what it leads to. */
static bool is_behind_secret_link(const struct holder *holder)
{
	const struct path_rules *rules = &holder->stage.sweep_plan.rules;
	vec_each(link, &holder->copy->links) {
		struct stat st;
		if (stat(*link, &st) < 0)
			continue;
		struct place place = place_of(rules, rules->roots.at, *link, S_ISDIR(st.st_mode));
		struct secrecy secrecy = secrecy_of_file(rules, &place, AT_FDCWD, *link);
		if (secrecy.pattern && !secrecy.shown)
			return true;
	}
	return false;
}

static int judge_and_remove(struct holder *holder, struct error *err)
{
	struct stage *stage = &holder->stage;
	const struct path_rules *rules = &stage->sweep_plan.rules;
	struct walker walker = {
		.user = holder,
		.root_flags = decide_root(stage->arena, rules, rules->roots.at, true).pattern ||
			      is_behind_secret_link(holder),
		.visit = visit
	};
	if (walk_tree(stage->tree, &walker, err) < 0)
		return -1;
	vec_each(path, &holder->held) {
		const char *name;
		auto_close int folder = open_parent_beneath(stage->tree, *path, &name);
		if (folder < 0)
			return fail_errno(err, "cannot hold back %s", *path);
		if (tree_remove(folder, name, err) < 0)
			return -1;
	}
	if (holder->held.len)
		say("%zu held back; `--held` copies what the host could execute, and replaces a "
		    "hidden file only if that is the copy's target",
		    holder->held.len);
	return (int)holder->held.len;
}

int copy_hold_back(struct arena *arena, const struct run *run, const struct outgoing_copy *copy,
		   struct error *err)
{
	struct holder holder = { .copy = copy,
				 .top = path_within(copy->root, copy->target),
				 .stage = NO_STAGE };
	struct stage *stage = &holder.stage;
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	stage->arena = arena;
	stage->workspace = copy->root;
	stage->host = open_beneath(slash, copy->root + 1, O_PATH | O_DIRECTORY);
	stage->tree = open_beneath(slash, copy->tree + 1, O_PATH | O_DIRECTORY);
	int status = stage->tree < 0 ? fail_errno(err, "cannot write %s", copy->target)
		     : load_rules(stage, copy->notes, run, err) < 0
			     ? -1
			     : judge_and_remove(&holder, err);
	stage_close(stage);
	return status;
}
