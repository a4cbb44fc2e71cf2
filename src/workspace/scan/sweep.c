#include "workspace/scan/sweep.h"

#include <limits.h>
#include <stdio.h>

#include "base/path.h"
#include "base/text.h"
#include "workspace/git/config.h"
#include "workspace/scan/held.h"
#include "workspace/scan/inert.h"

struct sweeper {
	struct arena *arena;
	struct sweep_plan *sweep_plan;
	const struct run *run;
	struct changes *changes;
	struct sweep_report *report;
	struct survey survey;
	struct error *first_failure;
	bool failed;
	string_list places; /* where each root is now, or "" if it is gone */
	const char *place;  /* the same for the one being walked */
};

static const char *shown_path(struct sweeper *sweeper, const struct walk_entry *entry)
{
	return arena_strdup(sweeper->arena, sweeper->survey.root->is_workspace
						    ? entry->path
						    : sweeper->survey.host_path.data);
}

static void note_failure(struct sweeper *sweeper, const struct error *err)
{
	if (!sweeper->failed)
		*sweeper->first_failure = *err;
	sweeper->failed = true;
}

/* With the state folder full or out of reach, a new name still takes the sting out. */
static int rename_in_place(struct sweeper *sweeper, const struct walk_entry *entry,
			   const struct error *why)
{
	const char *name = arena_printf(sweeper->arena, "%.200s.held-%s.sample", entry->name,
					sweeper->run->id);
	if (renameat2(entry->folder->fd, entry->name, entry->folder->fd, name, RENAME_NOREPLACE) <
	    0)
		return -1;
	list_printf(sweeper->arena, &sweeper->report->notices,
		    "%s is new and the host could execute it; it was renamed to %s (%s)",
		    shown_path(sweeper, entry), name, why->text);
	return 0;
}

static int hold(struct sweeper *sweeper, const struct walk_entry *entry)
{
	const struct walk_folder *folder = entry->folder;
	struct error err;
	struct stat st;
	bool closed = fstat(folder->fd, &st) == 0 && !(st.st_mode & S_IWUSR);
	if (closed)
		fchmod(folder->fd, (st.st_mode & 07777) | S_IWUSR);
	if (held_take(sweeper->run, folder->fd, entry->name, sweeper->place, entry->path, &err) ==
	    0) {
		vec_push(sweeper->arena, &sweeper->report->held, shown_path(sweeper, entry));
		if (sweeper->changes && sweeper->survey.root->is_workspace)
			changes_note_held(sweeper->arena, sweeper->changes, entry->path);
	} else if (rename_in_place(sweeper, entry, &err) < 0 && errno != ENOENT) {
		error_prefix(&err,
			     "%s is new and the host could execute it, but it is still in place",
			     sweeper->survey.host_path.data);
		note_failure(sweeper, &err);
	}
	if (closed)
		fchmod(folder->fd, st.st_mode & 07777);
	return WALK_SKIP;
}

/* Whether a path that git will follow from this folder ends where the sweep also looks. */
static bool stays_in_sight(void *user, const struct walk_entry *entry, const char *target)
{
	const struct sweeper *sweeper = user;
	auto_arena struct arena arena = { 0 };
	const char *base = path_parent(&arena, path_join(&arena, sweeper->place, entry->path));
	const char *real = path_real(&arena, git_config_path(&arena, base, target));
	return vec_any(place, &sweeper->places, real && **place && path_within(*place, real));
}

static bool is_inert(struct sweeper *sweeper, const struct walk_entry *entry)
{
	return is_inert_file(&sweeper->survey, entry, (struct sight){ stays_in_sight, sweeper });
}

static bool is_awaited(const struct sweeper *sweeper, const struct walk_entry *entry)
{
	const char *path = sweeper->survey.host_path.data;
	if (entry->flags & IN_UNPROTECTED)
		return false;
	vec_each(awaited, &sweeper->sweep_plan->awaited) {
		const char *rest = path_within(path, *awaited);
		if (rest && (!*rest || entry->type == DT_LNK))
			return true;
	}
	return false;
}

static const struct known_file *find_guarded(const struct sweeper *sweeper)
{
	const struct sweep_plan *sweep_plan = sweeper->sweep_plan;
	const char *path = sweeper->survey.host_path.data;
	return sweep_plan->guarded.len
		       ? bsearch(&path, sweep_plan->guarded.at, sweep_plan->guarded.len,
				 sizeof *sweep_plan->guarded.at, compare_strings)
		       : NULL;
}

/* When the host replaces a file, the kernel lifts the guard that was on it. */
static void warn_if_replaced(struct sweeper *sweeper, const struct walk_entry *entry,
			     const struct known_file *known)
{
	struct stat st;
	if (known->ino && fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	    known_file_differs(known, &st) && !is_inert(sweeper, entry))
		list_printf(sweeper->arena, &sweeper->report->notices,
			    "%s was replaced on the host during the run, or changed "
			    "there; a replacement is writable inside, so check it",
			    shown_path(sweeper, entry));
}

static int visit(void *user, struct walk_entry *entry, struct error *err)
{
	struct sweeper *sweeper = user;
	struct stat st;
	survey_visit(&sweeper->survey, entry);
	bool in_new_hooks = entry->folder->flags & IS_NEW_HOOKS && !(entry->flags & IN_UNPROTECTED);
	bool suspect = !(entry->flags & IN_PROTECTED) &&
		       (in_new_hooks || survey_is_executed(&sweeper->survey, entry) ||
			is_awaited(sweeper, entry));
	const struct known_file *known = find_guarded(sweeper);
	if (known && !known->ino)
		return WALK_SKIP;
	if (known) {
		warn_if_replaced(sweeper, entry, known);
		entry->flags |= IN_PROTECTED;
	} else if (suspect && entry->type == DT_DIR && entry->folder->flags & IS_GIT_FOLDER &&
		   text_equal(entry->name, "hooks")) {
		entry->flags |= IS_NEW_HOOKS;
	} else if (suspect && !is_inert(sweeper, entry)) {
		return hold(sweeper, entry);
	}
	if (sweeper->changes && sweeper->survey.root->is_workspace &&
	    (entry->type == DT_REG || entry->type == DT_LNK) &&
	    fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) == 0)
		changes_note_after(sweeper->arena, sweeper->changes, entry->path, &st);
	return WALK_ON;
}

static int enter(void *user, struct walk_folder *folder, struct error *err)
{
	const struct sweeper *sweeper = user;
	struct arena *arena = sweeper->arena;
	survey_enter(folder);
	/* The operator's git settings hold in a new working tree too. */
	vec_each(program, &sweeper->sweep_plan->tree_programs)
		if (walk_folder_has(folder, ".git"))
			list_add_once(arena, &sweeper->sweep_plan->awaited,
				      path_clean(arena,
						 path_join(arena, sweeper->survey.root->path,
							   folder->path),
						 *program));
	if (!folder->parent && text_equal(path_name(sweeper->survey.root->path), ".git"))
		folder->flags |= IS_GIT_FOLDER;
	return WALK_ON;
}

/* Even with force it is closed, so it is another user's, and the workload could not enter it. */
static int unreadable(void *user, struct walk_entry *entry, struct error *err)
{
	struct sweeper *sweeper = user;
	list_printf(sweeper->arena, &sweeper->report->notices,
		    "%s cannot be searched for new files that the host could "
		    "execute",
		    shown_path(sweeper, entry));
	return WALK_ON;
}

static int open_root(const struct sweep_plan *sweep_plan, const struct known_file *known)
{
	struct stat st;
	auto_close int fd = sweep_plan->root_fds.len
				    ? fcntl(sweep_plan->root_fds.at[known - sweep_plan->roots.at],
					    F_DUPFD_CLOEXEC, 0)
				    : open(known->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &st) < 0)
		return -1;
	errno = ENOENT;
	return st.st_ino == known->ino && st.st_nlink ? take_fd(&fd) : -1;
}

static void note_unchecked(struct sweeper *sweeper, const char *path, struct error *err)
{
	error_prefix(err, "cannot check %s for new files that the host could execute", path);
	note_failure(sweeper, err);
}

static const char *locate_root(struct sweeper *sweeper, const struct known_file *known)
{
	char place[PATH_MAX + 1] = "";
	auto_close int fd = open_root(sweeper->sweep_plan, known);
	if (fd < 0)
		return is_shortage(errno) ? known->path : "";
	return readlink(fd_path(fd).text, place, PATH_MAX) > 0 ? arena_strdup(sweeper->arena, place)
							       : known->path;
}

static void sweep_root(struct sweeper *sweeper, const struct known_file *known)
{
	struct walker walker = { .user = sweeper,
				 .force = true,
				 .visit = visit,
				 .enter = enter,
				 .unreadable = unreadable };
	struct error err;
	auto_close int fd = open_root(sweeper->sweep_plan, known);
	if (fd < 0 && is_shortage(errno)) {
		error_format(&err, errno, "cannot open it");
		note_unchecked(sweeper, known->path, &err);
		return;
	}
	if (fd < 0 || !*sweeper->place) {
		list_printf(sweeper->arena, &sweeper->report->notices,
			    "%s was moved or removed, so it could not be checked "
			    "for new files that the host could execute",
			    known->path);
		return;
	}
	if (!text_equal(sweeper->place, known->path))
		list_printf(sweeper->arena, &sweeper->report->notices,
			    "%s was moved to %s during the run, and was checked there", known->path,
			    sweeper->place);
	/* The rules and the sweep plan know each file by the path that it had at the start. */
	const struct path_rules *rules = &sweeper->sweep_plan->rules;
	struct granted_root root = { known->path, known->path, true,
				     rules->roots.at[0].is_workspace &&
					     known == sweeper->sweep_plan->roots.at &&
					     text_equal(known->path, rules->roots.at[0].path) };
	sweeper->survey.root = &root;
	if (walk_tree(fd, &walker, &err) < 0)
		note_unchecked(sweeper, known->path, &err);
	sweeper->survey.root = NULL;
}

static const char *place_now(const struct sweeper *sweeper, const char *path)
{
	for (size_t i = 0; i < sweeper->places.len; i++) {
		const char *below = path_within(sweeper->sweep_plan->roots.at[i].path, path);
		if (below && *sweeper->places.at[i])
			return path_join(sweeper->arena, sweeper->places.at[i], below);
	}
	return path;
}

/* Read-only mounts hold secrets too, and no walk goes there, so each is looked up by its path. */
static void warn_of_uncovered(struct sweeper *sweeper)
{
	auto_close int slash = sweeper->sweep_plan->hidden.len ? open("/", O_PATH | O_CLOEXEC) : -1;
	vec_each(known, &sweeper->sweep_plan->hidden) {
		struct stat st;
		const char *path = place_now(sweeper, known->path);
		auto_close int fd = open_beneath(slash, path + 1, O_PATH | O_NOFOLLOW);
		if (fd >= 0 && fstat(fd, &st) == 0 && known_file_differs(known, &st))
			list_printf(sweeper->arena, &sweeper->report->notices,
				    "%s was replaced on the host during the run, or "
				    "changed there; a replacement is readable inside, so "
				    "its secrets may have been read",
				    path);
	}
}

int sweep(struct arena *arena, struct sweep_plan *sweep_plan, const struct run *run,
	  struct changes *changes, struct sweep_report *report, struct error *err)
{
	struct sweeper sweeper = { arena,
				   sweep_plan,
				   run,
				   changes,
				   report,
				   { .rules = &sweep_plan->rules },
				   .first_failure = err };
	vec_sort(&sweep_plan->guarded, compare_strings);
	vec_each(root, &sweep_plan->roots)
		vec_push(arena, &sweeper.places, locate_root(&sweeper, root));
	warn_of_uncovered(&sweeper);
	vec_each(place, &sweeper.places) {
		sweeper.place = *place;
		sweep_root(&sweeper, &sweep_plan->roots.at[place - sweeper.places.at]);
	}
	sweep_plan_close(sweep_plan);
	survey_free(&sweeper.survey);
	return sweeper.failed ? -1 : 0;
}

enum {
	MOST_NAMED = 10
};

void describe_sweep(struct arena *arena, const char *run_id, const struct sweep_report *report,
		    string_list *lines)
{
	auto_buf struct buf names = { 0 };
	for (size_t i = 0; i < report->held.len && i < MOST_NAMED; i++)
		buf_printf(&names, "%s%.300s", i ? ", " : "", report->held.at[i]);
	if (report->held.len > MOST_NAMED)
		buf_printf(&names, " and %zu more", report->held.len - MOST_NAMED);
	if (report->held.len)
		list_printf(arena, lines,
			    "held back new files that the host could execute: %s; "
			    "`cordon export %s --held` gives them back",
			    names.data, run_id);
	vec_extend(arena, lines, &report->notices);
}
