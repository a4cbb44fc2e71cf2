/* The one walk of a grant at the start of a run. */
#include "workspace/scan/scan.h"

#include <sys/xattr.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"

static int stat_entry(const struct walk_entry *entry, struct stat *st)
{
	return fstatat(entry->folder->fd, entry->name, st, AT_SYMLINK_NOFOLLOW);
}

static void protect_if_executed(struct scan *scan, struct walk_entry *entry)
{
	const char *path = scan->survey.host_path.data;
	struct stat st;
	if (entry->flags & IN_PROTECTED) {
		if (entry->type == DT_LNK)
			guard_protect_target(scan, path);
	} else if (survey_is_executed(&scan->survey, entry) && stat_entry(entry, &st) == 0) {
		guard_protect(scan, path, &st);
		entry->flags |= IN_PROTECTED;
	}
}

/* A write through a shared mapping changes such a file without clearing its privilege. */
static bool is_privileged(const struct scan *scan, const struct stat *st)
{
	return st->st_mode & (S_ISUID | S_ISGID) ||
	       (st->st_mode & 0111 &&
		lgetxattr(scan->survey.host_path.data, "security.capability", NULL, 0) > 0);
}

static void examine_file(struct scan *scan, const struct walk_entry *entry, const struct stat *st,
			 bool hidden)
{
	const struct granted_root *root = scan->survey.root;
	const char *path = scan->survey.host_path.data;
	if (scan->plan->changes && root->is_workspace)
		changes_note_before(scan->arena, scan->plan->changes, entry->path, st);
	if (!S_ISREG(st->st_mode))
		return;
	bool writable = !root->is_private;
	if (writable && is_privileged(scan, st))
		guard_add(scan, path, GUARD_READ_ONLY, true);
	if (st->st_nlink > 1)
		vec_push(scan->arena, &scan->hard_links,
			 (struct hard_link){ arena_strdup(scan->arena, path), file_id_of(st),
					     st->st_nlink, hidden, entry->flags & IN_PROTECTED,
					     writable });
}

/* A socket or FIFO leads to a host process even through a read-only mount. */
static int mask_special_file(struct scan *scan, const struct walk_entry *entry, struct error *err)
{
	const char *path = scan->survey.host_path.data;
	struct stat st;
	if (stat_entry(entry, &st) == 0 &&
	    forbidden_check_found(&scan->plan->forbidden, path, &st, err) < 0)
		return WALK_FAIL;
	guard_add(scan, path, GUARD_MASK, true);
	exclude_from_git(scan, entry->folder->context, path);
	return WALK_ON;
}

static int fail_unless_gone(const struct walk_entry *entry, struct error *err)
{
	return errno == ENOENT ? WALK_SKIP : fail_errno(err, "cannot examine %s", entry->path);
}

static int check_wanted(struct scan *scan, struct error *err)
{
	enum {
		ENTRIES_A_CHECK = 256
	};
	const struct plan *plan = scan->plan;
	return plan->is_cancelled && ++scan->visited % ENTRIES_A_CHECK == 0 &&
			       plan->is_cancelled(plan->user)
		       ? fail(err, "its scan was interrupted")
		       : 0;
}

static int visit(void *user, struct walk_entry *entry, struct error *err)
{
	struct scan *scan = user;
	struct stat st;
	bool is_file = entry->type == DT_REG || entry->type == DT_LNK;
	bool is_examined = scan->survey.root->write &&
			   (entry->type == DT_REG || (is_file && scan->plan->changes));
	if (guards_check_size(scan, err) < 0 || check_wanted(scan, err) < 0)
		return WALK_FAIL;
	bool is_put_off = !scan->plan->changes && listing_can_put_off(scan, entry);
	if ((is_examined || scan->listing) && !is_put_off && stat_entry(entry, &st) < 0)
		return fail_unless_gone(entry, err);
	survey_visit(&scan->survey, entry);
	bool hidden = hide_if_secret(scan, entry);
	if (scan->survey.root->write)
		protect_if_executed(scan, entry);
	if ((scan->survey.root->write || scan->survey.root->is_private) &&
	    entry->folder->flags & IS_GIT_FOLDER && text_starts(entry->name, "config") &&
	    is_git_control(entry->name))
		scan_git_config(scan, scan->survey.host_path.data, entry->type == DT_LNK);
	if (is_put_off && !hidden && !scan->is_suspect &&
	    !(entry->flags & (IN_HIDDEN | IN_PROTECTED)))
		return listing_add(scan, entry, NULL, err) < 0 ? WALK_FAIL : WALK_ON;
	if (is_put_off && stat_entry(entry, &st) < 0)
		return fail_unless_gone(entry, err);
	/* Its content was judged first, so this time does not vouch for it. */
	if (is_put_off && scan->is_suspect)
		st.st_ctim = (struct timespec){ 0 };
	if (scan->listing && listing_add(scan, entry, &st, err) < 0)
		return WALK_FAIL;
	if (is_examined)
		examine_file(scan, entry, &st, hidden);
	if (entry->type == DT_DIR)
		return hidden ? WALK_SKIP : WALK_ON;
	return is_file ? WALK_ON : mask_special_file(scan, entry, err);
}

static void mask_unseen_folder(struct scan *scan, const struct repository *repository,
			       const char *why)
{
	const char *path = arena_strdup(scan->arena, scan->survey.host_path.data);
	guard_add(scan, path, GUARD_MASK, true);
	guard_pin_above(scan, path);
	exclude_from_git(scan, repository, path);
	vec_push(scan->arena, &scan->plan->sweep.guarded, (struct known_file){ .path = path });
	list_printf(scan->arena, &scan->plan->notices, "%s is hidden inside, because %s", path,
		    why);
}

static int unreadable(void *user, struct walk_entry *entry, struct error *err)
{
	mask_unseen_folder(user, entry->folder->context, "it cannot be searched for secrets");
	return WALK_ON;
}

static int enter(void *user, struct walk_folder *folder, struct error *err)
{
	struct scan *scan = user;
	if (folder->parent &&
	    forbidden_check_found(&scan->plan->forbidden, scan->survey.host_path.data, &folder->st,
				  err) < 0)
		return WALK_FAIL;
	if (folder->parent && folder->st.st_dev != folder->parent->st.st_dev &&
	    is_kernel_interface(folder->fd)) {
		mask_unseen_folder(scan, folder->context, "it shows the host's kernel");
		return WALK_SKIP;
	}
	survey_enter(folder);
	if (!folder->parent && (scan->survey.root->is_repository ||
				text_equal(path_name(scan->survey.root->path), ".git")))
		folder->flags |= IS_GIT_FOLDER;
	if (walk_folder_has(folder, ".git")) {
		struct repository *repository = arena_alloc(scan->arena, sizeof *repository);
		repository->path = path_join(scan->arena, scan->survey.root->path, folder->path);
		folder->context = repository;
		vec_push(scan->arena, &scan->repositories, repository);
		vec_each(program, &scan->plan->sweep.tree_programs)
			guard_protect_target(scan,
					     path_join(scan->arena, repository->path, *program));
	}
	return WALK_ON;
}

int scan_root(struct scan *scan, const struct granted_root *root, const struct share *share,
	      struct error *err)
{
	struct walker walker = { .user = scan,
				 .sorted = root->is_private,
				 .visit = visit,
				 .enter = enter,
				 .unreadable = unreadable };
	struct stat st;
	auto_close int fd = open(share->source, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0 && is_shortage(errno))
		return fail_errno(err, "cannot open it");
	if (fd < 0 || fstat(fd, &st) < 0 || !same_file(file_id_of(&st), file_id_of(&share->st)))
		return fail(err, "it was replaced while the sandbox started");
	scan->survey.root = root;
	scan->listing = root->is_private && scan->plan->wants_listings
				? &scan->plan->listings.at[share - scan->plan->shares.at]
				: NULL;
	if (hide_stated_paths(scan, err) < 0 || walk_tree(fd, &walker, err) < 0 ||
	    (scan->listing && listing_examine(scan, fd, err) < 0))
		return -1;
	if (root->write && !root->is_private) {
		struct sweep_plan *sweep_plan = &scan->plan->sweep;
		vec_push(scan->arena, &sweep_plan->roots,
			 known_file_of(scan->arena, root->path, &st));
		vec_push(scan->arena, &sweep_plan->root_fds, take_fd(&fd));
	}
	return 0;
}
