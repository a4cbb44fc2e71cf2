/* Decides which files are hidden, and hides them in a way that git can live with. */
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "workspace/git/config.h"
#include "workspace/scan/scan.h"
#include "workspace/scan/trail.h"

enum {
	MOST_INDEX_SEARCHES = 4 /* each reads the whole file */
};

const char *git_folder_of(struct arena *arena, const struct path_rules *rules, const char *tree,
			  const char **outside)
{
	const char *named = path_join(arena, tree, ".git");
	const char *pointer = git_pointer_read(arena, AT_FDCWD, named);
	const char *real =
		path_real(arena, !pointer ? named : git_config_path(arena, tree, pointer));
	bool granted = real && root_holding(rules, real, false);
	*outside = granted ? NULL : real;
	return granted ? real : NULL;
}

/* It has at least the entries at and below that path. */
static const struct git_index *index_of(struct scan *scan, struct repository *repository,
					const char *path)
{
	const char *outside;
	if (repository->loaded)
		return &repository->index;
	const char *folder =
		git_folder_of(scan->arena, &scan->plan->sweep.rules, repository->path, &outside);
	if (folder && repository->searches++ < MOST_INDEX_SEARCHES &&
	    !git_index_may_mention(folder, path))
		return &repository->index;
	if (folder && !scan->has_failed)
		scan->has_failed =
			git_index_read(scan->arena, folder, &repository->index, &scan->failure) < 0;
	repository->git_folder = folder;
	repository->loaded = true;
	return &repository->index;
}

void exclude_from_git(struct scan *scan, const struct repository *repository, const char *path)
{
	const char *below =
		path_within(repository ? repository->path : scan->survey.root->path, path);
	auto_buf struct buf line = { 0 };
	buf_add_byte(&line, '/');
	for (; below && *below; below++) {
		if (strchr("*?[\\ ", *below))
			buf_add_byte(&line, '\\');
		buf_add_byte(&line, *below == '\n' || *below == '\r' ? '?' : *below);
	}
	if (line.len > 1)
		vec_push(scan->arena, &scan->plan->git_excludes,
			 arena_strdup(scan->arena, line.data));
}

static int compare_repositories(const void *left, const void *right)
{
	return strcmp((*(struct repository *const *)left)->path,
		      (*(struct repository *const *)right)->path);
}

void sort_repositories(struct scan *scan)
{
	vec_sort(&scan->repositories, compare_repositories);
}

/* The innermost working tree that is at or above the path, or NULL. */
static struct repository *repository_holding(const struct scan *scan, const char *path)
{
	auto_free char *above = must_have(strdup(path));
	const struct repository *key = &(struct repository){ above };
	for (char *end = strchr(above, '\0'); end && scan->repositories.len;
	     end = strrchr(above, '/')) {
		*end = '\0';
		struct repository *const *found =
			bsearch(&key, scan->repositories.at, scan->repositories.len,
				sizeof(struct repository *), compare_repositories);
		if (found)
			return *found;
	}
	return NULL;
}

/* Excludes have no effect on tracked files, so the index need not be read. */
void exclude_protected_from_git(struct scan *scan)
{
	vec_each(file, &scan->plan->sweep.guarded) {
		const struct granted_root *root =
			root_holding(&scan->plan->sweep.rules, file->path, true);
		if (!file->ino || (root && root->is_private) || strstr(file->path, "/.git/") ||
		    text_ends(file->path, "/.git"))
			continue;
		const struct repository *nearest = repository_holding(scan, file->path);
		if (nearest)
			exclude_from_git(scan, nearest, file->path);
	}
}

void find_tracked_masks(struct scan *scan, const struct share *share)
{
	vec_each(guard, &share->guards) {
		if (guard->kind != GUARD_MASK)
			continue;
		const char *path = path_join(scan->arena, share->source, guard->path);
		for (struct repository *repository = repository_holding(scan, path); repository;
		     repository =
			     repository_holding(scan, path_parent(scan->arena, repository->path))) {
			const char *below = path_within(repository->path, path);
			const struct git_index *index = index_of(scan, repository, below);
			if (git_index_find(index, below) || git_index_has_below(index, below))
				vec_push(scan->arena, &scan->plan->tracked_masks, path);
		}
	}
}

struct secret_file {
	const char *path;
	int dir;
	const char *name; /* relative to dir */
	struct repository *repository;
	bool stated, pinned;
};

/* Keeps what it takes to find the secret's other names, and to notice its replacement. */
static void note_hidden(struct scan *scan, const struct secret_file *file)
{
	struct stat st;
	if (fstatat(file->dir, file->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return;
	struct known_file known = known_file_of(scan->arena, file->path, &st);
	vec_push(scan->arena, &scan->plan->sweep.hidden, known);
	if (S_ISREG(st.st_mode) && st.st_nlink > 1)
		vec_push(scan->arena, &scan->hard_links,
			 (struct hard_link){ known.path, file_id_of(&st), st.st_nlink,
					     .hidden = true });
	scan->plan->hidden_count++;
}

static bool is_sandboxs_own(const struct scan *scan, const struct secret_file *file)
{
	struct stat st;
	vec_each(own, &scan->plan->own_secrets)
		if (text_equal(own->path, file->path))
			return fstatat(file->dir, file->name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
			       !known_file_differs(own, &st);
	return false;
}

static bool hide_file(struct scan *scan, const struct secret_file *file)
{
	struct arena *arena = scan->arena;
	struct repository *repository = file->repository;
	const char *below = repository ? path_within(repository->path, file->path) : NULL;
	if (!file->stated &&
	    (holds_only_public_keys(file->dir, file->name) || is_sandboxs_own(scan, file)))
		return false;
	const struct git_entry *tracked =
		below ? git_index_find(index_of(scan, repository, below), below) : NULL;
	if (tracked && git_entry_matches(tracked, file->dir, file->name)) {
		vec_push(arena, &scan->plan->tracked_secrets, arena_strdup(arena, file->path));
		if (file->stated && scan->plan->notices.len < 10)
			list_printf(arena, &scan->plan->notices,
				    "%s stays readable in spite of workspace.hide, because git "
				    "holds the same content",
				    file->path);
		return false;
	}
	if (tracked)
		hide_edited_file(scan, file->path, repository, tracked);
	else
		guard_add(scan, file->path, GUARD_MASK, true);
	if (file->pinned)
		guard_pin_above(scan, file->path);
	exclude_from_git(scan, repository, file->path);
	note_hidden(scan, file);
	return true;
}

static void hide_whole_folder(struct scan *scan, const struct secret_file *folder)
{
	const char *path = arena_strdup(scan->arena, folder->path);
	guard_add(scan, path, GUARD_MASK, true);
	guard_pin_above(scan, path);
	exclude_from_git(scan, folder->repository, path);
	vec_push(scan->arena, &scan->plan->sweep.guarded, (struct known_file){ .path = path });
	vec_push(scan->arena, &scan->hidden_folders,
		 (struct hidden_folder){ path, scan->survey.root, folder->repository,
					 folder->stated });
	note_hidden(scan, folder);
}

static bool is_in_hidden_folder(const struct scan *scan, const char *path)
{
	return vec_any(folder, &scan->hidden_folders, path_within(folder->path, path));
}

/* A link hides nothing by itself: the secret is what it leads to. */
static void hide_link_target(struct scan *scan, const char *link, struct repository *repository,
			     bool stated, bool from_hidden_folder)
{
	const struct path_rules *rules = &scan->plan->sweep.rules;
	struct trail trail;
	trail_follow(scan->arena, link, &trail);
	const struct granted_root *root =
		trail.exists ? root_holding(rules, trail.end, false) : NULL;
	if (!root || text_equal(root->path, trail.end) || trail.links.len == 0)
		return;
	if (from_hidden_folder &&
	    (path_within(trail.end, link) || is_in_hidden_folder(scan, trail.end)))
		return;
	bool is_folder = S_ISDIR(trail.st.st_mode);
	struct place place = place_of(rules, root, trail.end, is_folder);
	if (decide_secrecy(rules, &place).shown ||
	    (!stated && patterns_match(&rules->builtin->samples, &place.whole)))
		return;
	if (!stated && is_folder && !from_hidden_folder) {
		struct place as_folder = place_of(rules, scan->survey.root, link, true);
		if (!decide_secrecy(rules, &as_folder).pattern)
			return;
	}
	if (!stated && !is_folder && holds_only_public_keys(AT_FDCWD, trail.end))
		return;
	/* Without the links, the next run would not know the file for a secret. */
	vec_each(step, &trail.steps)
		guard_add(scan, *step, GUARD_PIN, false);
	struct secret_file target = { trail.end, AT_FDCWD, trail.end, repository, stated, true };
	if (is_folder)
		hide_whole_folder(scan, &target);
	else
		hide_file(scan, &target);
}

void hide_target_from(struct scan *scan, const char *link, const struct hidden_folder *folder)
{
	scan->survey.root = folder->root;
	hide_link_target(scan, link, folder->repository, folder->stated, true);
}

static bool must_look_inside(struct scan *scan, const struct walk_entry *entry)
{
	const pattern_list *show = &scan->plan->policy->workspace.show;
	struct repository *repository = entry->folder->context;
	vec_each(pattern, show)
		if (pattern->by_name || text_starts(pattern->text, "**"))
			return true;
	vec_each(own, &scan->plan->own_secrets)
		if (path_within(scan->survey.host_path.data, own->path))
			return true;
	const char *below =
		repository ? path_within(repository->path, scan->survey.host_path.data) : NULL;
	return patterns_lead_through(show, scan->survey.place.relative.path) ||
	       (below && git_index_has_below(index_of(scan, repository, below), below));
}

/* A link named .docker makes a secret of the config.json in the folder that it leads to. */
static void hide_secrets_behind(struct scan *scan, const struct walk_entry *link)
{
	const struct path_rules *rules = scan->survey.rules;
	const char *folder = scan->survey.host_path.data;
	string_list names = { 0 };
	if (link->flags & IN_SHOWN || !leads_to_secret(rules, scan->survey.place.relative.path))
		return;
	list_folder(scan->arena, link->folder->fd, link->name, &names);
	vec_each(name, &names) {
		const char *path = path_join(scan->arena, folder, *name);
		struct place place = place_of(rules, scan->survey.root, path, false);
		struct secrecy secrecy = secrecy_of_file(rules, &place, AT_FDCWD, path);
		if (secrecy.pattern && !secrecy.shown)
			hide_link_target(scan, path, link->folder->context, secrecy.stated, false);
	}
}

bool hide_if_secret(struct scan *scan, struct walk_entry *entry)
{
	const struct path_rules *rules = scan->survey.rules;
	const char *path = scan->survey.host_path.data;
	struct secrecy secrecy =
		secrecy_of_file(rules, &scan->survey.place, entry->folder->fd, entry->name);
	if (entry->type == DT_LNK && !secrecy.pattern) {
		struct place as_folder = place_of(rules, scan->survey.root, path, true);
		secrecy = decide_secrecy(rules, &as_folder);
	}
	if (entry->type == DT_LNK && !secrecy.pattern)
		hide_secrets_behind(scan, entry);
	entry->flags |= (secrecy.shown ? IN_SHOWN : 0) | (secrecy.pattern ? IN_HIDDEN : 0) |
			(secrecy.stated ? IN_STATED_HIDDEN : 0);
	scan->is_suspect =
		!(entry->flags & IN_SHOWN) && (entry->flags & IN_HIDDEN || secrecy.suspect);
	if (!(entry->flags & IN_HIDDEN) || entry->flags & IN_SHOWN)
		return false;

	bool stated = entry->flags & IN_STATED_HIDDEN;
	if (entry->type == DT_LNK) {
		hide_link_target(scan, path, entry->folder->context, stated,
				 entry->folder->flags & IN_HIDDEN);
		return false;
	}
	struct secret_file file = { path, entry->folder->fd, entry->name, entry->folder->context,
				    .stated = stated };
	if (entry->type == DT_DIR) {
		if (must_look_inside(scan, entry))
			return false;
		hide_whole_folder(scan, &file);
		return true;
	}
	/* Where the folder's name decides, renaming it would uncover the file for the next run. */
	file.pinned = !secrecy.pattern || !secrecy.pattern->by_name || secrecy.needs_folders ||
		      rules->policy->workspace.show.len;
	return entry->type == DT_REG && hide_file(scan, &file);
}

/* Refuses a pattern whose wildcards start below a link, since no walk would apply them there. */
static int check_way_to_wildcards(struct scan *scan, const struct pattern *pattern,
				  struct error *err)
{
	struct arena *arena = scan->arena;
	const struct path_rules *rules = &scan->plan->sweep.rules;
	const char *wildcard = pattern->text + strcspn(pattern->text, PATTERN_WILDCARDS);
	const char *rest = memrchr(pattern->text, '/', (size_t)(wildcard - pattern->text));
	if (!rest)
		return 0;
	const char *way = arena_strndup(arena, pattern->text, (size_t)(rest - pattern->text));
	struct trail trail;
	trail_follow(arena, path_join(arena, scan->survey.root->path, way), &trail);
	const struct granted_root *root =
		trail.exists ? root_holding(rules, trail.end, false) : NULL;
	if (!root || !trail.links.len || !S_ISDIR(trail.st.st_mode))
		return 0;
	return fail(err,
		    "'%s' in workspace.hide goes through the link %s, so it would match nothing; "
		    "write '%s%s'",
		    pattern->text, trail.links.at[0], path_within(root->path, trail.end), rest);
}

/* The walk follows no link, so it would miss a stated path that goes through one. */
int hide_stated_paths(struct scan *scan, struct error *err)
{
	vec_each(pattern, &scan->plan->policy->workspace.hide) {
		if (pattern->literal)
			hide_link_target(
				scan,
				path_join(scan->arena, scan->survey.root->path, pattern->text),
				NULL, true, false);
		else if (!pattern->by_name && check_way_to_wildcards(scan, pattern, err) < 0)
			return -1;
	}
	return 0;
}
