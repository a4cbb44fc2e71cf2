#include "workspace/apply/holds.h"

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "workspace/git/folder.h"
#include "workspace/scan/inert.h"

#define EXECUTED "the host could execute it"
#define ENABLES "it would make git run files that are already there"
#define HIDDEN "a hidden file is there"
#define PINNED "it is on the way to a protected or hidden file"
#define OUTWARD "the link could lead outside, or to a hidden file"

enum {
	MOST_LINKS = 40,
	LARGEST_TODO = 16 << 20
};

/* One path, followed from the top as a walk would meet it. */
struct inquiry {
	struct arena arena;
	const struct stage *stage;
	struct export_site to;
	struct survey survey;
	string_list awaited; /* on the host, as in the sweep plan */
	int links_left;
};

static const char *link_at(struct inquiry *inquiry, int root, const char *path)
{
	auto_buf struct buf target = { 0 };
	struct stat st;
	auto_close int handle = entry_open(root, path, &st);
	if (handle < 0)
		return errno == ENOENT || errno == ENAMETOOLONG ? NULL : "/";
	if (!S_ISLNK(st.st_mode))
		return NULL;
	return entry_link_target(handle, &target) < 0
		       ? "/"
		       : arena_strdup(&inquiry->arena, buf_text(&target));
}

static bool is_read_only_inside(struct inquiry *inquiry, const char *path)
{
	return is_system_path(&inquiry->arena, path) ||
	       vec_any(folder, &inquiry->stage->program_folders, path_within(*folder, path));
}

/* As a virtual environment's python is. The sandbox could already run it, and cannot change it. */
static bool is_readable_program(struct inquiry *inquiry, const char *target)
{
	struct arena *arena = &inquiry->arena;
	const char *real = text_equal(path_clean(arena, "/", target), target)
				   ? path_real(arena, target)
				   : NULL;
	struct stat st;
	return real && stat(real, &st) == 0 && S_ISREG(st.st_mode) && st.st_mode & S_IXUSR &&
	       is_read_only_inside(inquiry, target) && is_read_only_inside(inquiry, real);
}

/* ".." after a name counts as leaving, since a later change could make that name a link. */
static bool leads_inside(struct inquiry *inquiry, const char *folder, const char *target)
{
	struct arena *arena = &inquiry->arena;
	bool may_climb = target[0] != '/';
	if (!may_climb && !path_within(inquiry->to.path, target))
		return is_readable_program(inquiry, target);
	if (!may_climb) {
		folder = "";
		target = path_within(inquiry->to.path, target);
	}
	if (inquiry->links_left-- <= 0)
		return false;
	char *rest = arena_strdup(arena, target);
	for (const char *name; (name = strsep(&rest, "/"));) {
		if (!*name || text_equal(name, "."))
			continue;
		if (text_equal(name, "..")) {
			if (!may_climb || !*folder)
				return false;
			folder = path_parent(arena, folder);
			continue;
		}
		const char *next = path_join(arena, folder, name), *tail = rest ? rest : "";
		const char *staged = link_at(inquiry, inquiry->stage->tree, next);
		const char *present = link_at(inquiry, inquiry->to.fd, next);
		if (paths_have(&inquiry->stage->hidden, next) ||
		    (staged && !leads_inside(inquiry, folder, path_join(arena, staged, tail))) ||
		    (present && !(staged && text_equal(staged, present)) &&
		     !leads_inside(inquiry, folder, path_join(arena, present, tail))))
			return false;
		folder = next;
		may_climb = false;
	}
	return true;
}

static bool stays_in_sight(void *user, const struct walk_entry *entry, const char *target)
{
	struct inquiry *inquiry = user;
	inquiry->links_left = MOST_LINKS;
	return leads_inside(inquiry, path_parent(&inquiry->arena, entry->path), target);
}

/* Returns false if the folder may be there but cannot be listed. */
static bool add_listing(struct walk_folder *folder, int root)
{
	struct stat st;
	auto_close int handle = entry_open(root, folder->path, &st);
	if (handle < 0 || !S_ISDIR(st.st_mode))
		return handle >= 0 || errno == ENOENT;
	auto_close int fd = entry_read(handle);
	return fd >= 0 && walk_folder_list(folder, fd) == 0;
}

static bool is_git_folder(const struct inquiry *inquiry, const char *path, bool with_copy)
{
	struct walk_folder folder = { .path = *path ? path : inquiry->to.path };
	survey_enter(&folder);
	if (folder.flags & IS_GIT_FOLDER || (!*path && inquiry->stage->is_git_folder))
		return true;
	folder.path = path;
	bool listed = add_listing(&folder, inquiry->to.fd) &&
		      (!with_copy || add_listing(&folder, inquiry->stage->tree));
	survey_enter(&folder);
	buf_free(&folder.listing);
	return listed ? folder.flags & IS_GIT_FOLDER : with_copy;
}

static bool is_inert_in(struct inquiry *inquiry, int root, const struct walk_entry *entry)
{
	struct arena *arena = &inquiry->arena;
	struct stat st;
	const char *path = path_parent(arena, entry->path);
	const char *common = path_parent(arena, path_parent(arena, path));
	auto_close int fd = entry_open(root, path, &st);
	struct walk_folder top = { 0 }, above = { .parent = &top };
	struct walk_folder folder = { .parent = &above, .fd = fd, .flags = entry->folder->flags };
	if (text_equal(entry->name, "commondir") && strchr(path, '/') &&
	    is_git_folder(inquiry, common, true))
		top.flags = IS_GIT_FOLDER;
	struct walk_entry there = *entry;
	there.folder = &folder;
	return is_inert_file(&inquiry->survey, &there, (struct sight){ stays_in_sight, inquiry });
}

static bool has_only_samples(struct inquiry *inquiry, const char *hooks)
{
	string_list names = { 0 };
	auto_close int fd = open_beneath(inquiry->to.fd, hooks, O_PATH | O_DIRECTORY);
	if (fd < 0 || list_folder(&inquiry->arena, fd, ".", &names) < 0)
		return false;
	return !vec_any(name, &names, !text_ends(*name, ".sample"));
}

/* Files that were harmless in a plain folder are not once it has become a git folder. */
static bool would_arm_git_folder(struct inquiry *inquiry, const char *path)
{
	static const char *const controls[] = { "config", "config.worktree", "commondir", "hooks" };
	if (is_git_folder(inquiry, path, false) || !is_git_folder(inquiry, path, true))
		return false;
	array_each(name, controls) {
		struct walk_folder folder = { .flags = IS_GIT_FOLDER };
		struct walk_entry entry = { &folder, *name,
					    path_join(&inquiry->arena, path, *name) };
		mode_t mode = entry_mode(inquiry->to.fd, entry.path);
		entry.type = (unsigned char)IFTODT(mode);
		survey_visit(&inquiry->survey, &entry);
		if (mode && !(entry.flags & IN_UNPROTECTED) &&
		    !(S_ISDIR(mode) ? has_only_samples(inquiry, entry.path)
				    : is_inert_in(inquiry, inquiry->to.fd, &entry)))
			return true;
	}
	return false;
}

static bool marks_git_folder(const char *name)
{
	static const char *const marks[] = { "HEAD", "commondir", "objects", "refs", "worktrees" };
	return array_any(mark, marks, strcasecmp(name, *mark) == 0);
}

/* The operator's git settings hold in any working tree. Returns whether a new one has programs. */
static bool await_tree_programs(struct inquiry *inquiry, const char *folder)
{
	struct arena *arena = &inquiry->arena;
	const struct stage *stage = inquiry->stage;
	const char *git = path_join(arena, folder, ".git");
	bool is_old = entry_mode(inquiry->to.fd, git), has_programs = false;
	if (!is_old && !entry_mode(stage->tree, git))
		return false;
	vec_each(program, &stage->sweep_plan.tree_programs) {
		const char *path =
			path_clean(arena, path_join(arena, stage->workspace, folder), *program);
		const char *below = path_within(stage->workspace, path);
		vec_push(arena, &inquiry->awaited, path);
		has_programs |= below && entry_mode(inquiry->to.fd, below);
	}
	return !is_old && has_programs;
}

static bool is_awaited(const struct inquiry *inquiry, const struct walk_entry *entry)
{
	const struct buf *path = &inquiry->survey.host_path;
	return vec_any(awaited, &inquiry->awaited,
		       strncasecmp(*awaited, path->data, path->len) == 0 &&
			       (!(*awaited)[path->len] ||
				((*awaited)[path->len] == '/' && entry->type == DT_LNK)));
}

/* As the sweep judges an entry. root is the side that has it. */
static const char *judge_step(struct inquiry *inquiry, int root, struct walk_entry *entry)
{
	const struct stage *stage = inquiry->stage;
	auto_free char *folder = must_have(
		strndup(entry->path,
			entry->name == entry->path ? 0 : (size_t)(entry->name - entry->path) - 1));
	bool is_writing = root == stage->tree;
	if (paths_have(&stage->hidden, entry->path))
		return HIDDEN;
	if (paths_have(&stage->guarded, entry->path))
		return EXECUTED;
	bool arms_tree = stage->sweep_plan.tree_programs.len &&
			 await_tree_programs(inquiry, folder) &&
			 strcasecmp(entry->name, ".git") == 0;
	bool arms = is_writing && (arms_tree || (marks_git_folder(entry->name) &&
						 would_arm_git_folder(inquiry, folder)));
	if (is_git_control(entry->name) && is_git_folder(inquiry, folder, true))
		entry->folder->flags |= IS_GIT_FOLDER;
	survey_visit(&inquiry->survey, entry);
	if (entry->flags & IN_UNPROTECTED)
		return NULL;
	if (arms)
		return ENABLES;
	if (!(entry->folder->flags & IS_NEW_HOOKS) &&
	    !survey_is_executed(&inquiry->survey, entry) && !is_awaited(inquiry, entry))
		return NULL;
	if (entry->type == DT_DIR && entry->folder->flags & IS_GIT_FOLDER &&
	    text_equal(entry->name, "hooks")) {
		entry->flags |= IS_NEW_HOOKS;
		return NULL;
	}
	return is_inert_in(inquiry, root, entry) ? NULL : EXECUTED;
}

static const char *judge_path(struct inquiry *inquiry, int root, const char *path, mode_t mode)
{
	char *step = arena_strdup(&inquiry->arena, path);
	struct walk_folder folder = { 0 };
	for (char *name = step;;) {
		char *slash = strchr(name, '/');
		if (slash)
			*slash = '\0';
		struct walk_entry entry = { &folder, name, step,
					    (unsigned char)(slash ? DT_DIR : IFTODT(mode)) };
		const char *why = judge_step(inquiry, root, &entry);
		if (why || !slash)
			return why;
		folder.flags = entry.flags;
		*slash = '/';
		name = slash + 1;
	}
}

/* `git rebase --continue` runs the `exec` lines of its list, and the program of its strategy. */
static bool steers_rebase(const struct stage *stage, const char *path, mode_t mode)
{
	auto_buf struct buf text = { 0 };
	const char *name = path_name(path);
	bool is_list = text_equal(name, "git-rebase-todo");
	if (!mode || !(strstr(path, "rebase-merge") || strstr(path, "sequencer")) ||
	    !git_part(stage, path))
		return false;
	if (!S_ISREG(mode) ||
	    (!is_list && !text_equal(name, "strategy") && !text_equal(name, "opts")))
		return S_ISLNK(mode);
	if (entry_content(stage->tree, path, LARGEST_TODO, &text) < 0 ||
	    strlen(buf_text(&text)) != text.len)
		return true;
	for (const char *line = buf_text(&text); is_list && *line; line = strchrnul(line, '\n')) {
		line += strspn(line, " \t\r\n");
		if (*line == 'x' || text_starts(line, "exec"))
			return true;
	}
	return !is_list && strchr(buf_text(&text), '/');
}

static const char *find_reason(struct inquiry *inquiry, const char *path)
{
	const struct stage *stage = inquiry->stage;
	mode_t staged = entry_mode(stage->tree, path), present = entry_mode(inquiry->to.fd, path);
	const char *why = staged ? judge_path(inquiry, stage->tree, path, staged) : NULL;
	/* Replacing a file also removes what it was. */
	if (!why && (present || !staged))
		why = judge_path(inquiry, inquiry->to.fd, path, present ? present : S_IFREG);
	if (why)
		return why;
	if (steers_rebase(stage, path, staged))
		return EXECUTED;
	if (paths_have(&stage->pinned, path) && (S_ISLNK(present) || (staged && !S_ISDIR(staged))))
		return PINNED;
	const char *target = S_ISLNK(staged) ? link_at(inquiry, stage->tree, path) : NULL;
	return target && !stays_in_sight(inquiry, &(struct walk_entry){ .path = path }, target)
		       ? OUTWARD
		       : NULL;
}

static const char *inquire(const struct stage *stage, struct export_site to, const char *path,
			   const char *(*find)(struct inquiry *inquiry, const char *path))
{
	const struct path_rules *rules = &stage->sweep_plan.rules;
	struct inquiry inquiry = { .stage = stage, .to = to, .survey = { rules, rules->roots.at } };
	vec_extend(&inquiry.arena, &inquiry.awaited, &stage->sweep_plan.awaited);
	const char *why = find(&inquiry, path);
	survey_free(&inquiry.survey);
	arena_free(&inquiry.arena);
	return why;
}

const char *why_held(const struct stage *stage, struct export_site to, const char *path)
{
	return inquire(stage, to, path, find_reason);
}

static const char *judge_hosts_link(struct inquiry *inquiry, const char *path)
{
	const char *why = judge_path(inquiry, inquiry->to.fd, path, S_IFLNK);
	/* A link in a hidden file's place may be both, as .envrc is. */
	bool is_in_hidden =
		why && text_equal(why, HIDDEN) && !paths_have(&inquiry->stage->hidden, path);
	return is_in_hidden ? NULL : why;
}

bool is_protected_link(const struct stage *stage, const char *path)
{
	return paths_have(&stage->pinned, path) ||
	       inquire(stage, workspace_of(stage), path, judge_hosts_link);
}

bool is_held_as_executed(const char *why)
{
	return text_equal(why, EXECUTED);
}
