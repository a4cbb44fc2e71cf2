#include "workspace/view/copy.h"

#include <poll.h>
#include <time.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "workspace/git/index.h"
#include "workspace/scan/scan.h"
#include "workspace/view/growth.h"
#include "workspace/view/stage.h"

/* A larger file is known by its stamp, so that sharing its blocks does not mean reading them. */
#define LARGEST_DIGESTED ((off_t)(4 * MIB))
enum {
	COARSEST_CLOCK_S = 3,
	ENTRIES_BETWEEN_CHECKS = 64,
	MOST_NOTICES = 5,
	MOST_UNREADABLE = 10000
};

struct copier {
	struct arena *lasting; /* the caller's */
	struct copy_job *job;
	struct stage stage;
	const struct share *source;
	struct survey survey;
	string_list tracked_secrets, tracked_masks; /* sorted */
	string_list covered;                        /* by other mounts */
	int to;                                     /* the copy of the folder being walked */
	VEC(struct stat) folders;                   /* the host's, from the top down to that one */
	size_t path_bytes, unreadable;
	int64_t newest_change;
};

static bool is_listed(const string_list *sorted, const char *path)
{
	return sorted->len && bsearch(&path, sorted->at, sorted->len, sizeof path, compare_strings);
}

static int give_to_owner(const struct copier *copier, int dir, const char *name)
{
	return geteuid() ? 0
			 : fchownat(dir, name, copier->stage.owner, copier->stage.group,
				    AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
}

static int dress(const struct copier *copier, int fd, const struct stat *st)
{
	if (give_to_owner(copier, fd, "") < 0 || fchmod(fd, carried_mode(st) & ~(mode_t)S_IFMT) < 0)
		return -1;
	return futimens(fd, (struct timespec[]){ st->st_atim, st->st_mtim });
}

/* Root can read more than the workload could, and the copy must not hand that over. */
static bool is_closed_to_workload(const struct copier *copier, const struct stat *st)
{
	mode_t needed = S_ISDIR(st->st_mode) ? S_IROTH | S_IXOTH : S_IROTH;
	bool in_group = st->st_gid == copier->stage.group && (st->st_gid || !copier->stage.owner);
	return geteuid() == 0 && st->st_uid != copier->stage.owner &&
	       (st->st_mode >> (in_group ? 3 : 0) & needed) != needed;
}

static struct original *note(struct copier *copier, const char *path, const struct stat *host,
			     const struct stat *copy)
{
	struct stage *stage = &copier->stage;
	struct original file = { arena_strdup(stage->arena, path), carried_mode(host),
				 .size = copy ? copy->st_size : host->st_size,
				 .on_host = stamp_of(host) };
	if (copy) {
		file.in_copy = stamp_of(copy);
		copier->job->bytes += growth_cost(copy);
		if (file.in_copy.changed > copier->newest_change)
			copier->newest_change = file.in_copy.changed;
	}
	vec_push(stage->arena, &stage->baseline, file);
	return &stage->baseline.at[stage->baseline.len - 1];
}

/* Keeps a guard in the view. Its mount point must not travel to where it would be exported. */
static void keep_guard(struct copier *copier, struct guard guard)
{
	struct arena *arena = copier->lasting;
	guard.path = arena_strdup(arena, guard.path);
	vec_push(arena, &copier->job->share->guards, guard);
	for (const char *above = guard.path; *(above = path_parent(arena, above));)
		vec_push(arena, &copier->job->share->guards,
			 (struct guard){ .path = above, .kind = GUARD_PIN });
}

/* With a guard, an empty mount point takes the file's place, or git would commit its deletion. */
static int leave_out(struct copier *copier, const char *path, const struct stat *st,
		     const struct guard *guard, struct error *err)
{
	const char *name = path_name(path);
	struct original *file = note(copier, path, st, NULL);
	file->flags = LEFT_OUT | (guard ? SETTLED : 0);
	vec_push(copier->stage.arena, &copier->stage.hidden, file->path);
	if (!guard)
		return WALK_SKIP;
	if ((S_ISDIR(st->st_mode) ? mkdirat(copier->to, name, 0700)
				  : mknodat(copier->to, name, S_IFREG | 0600, 0)) < 0 ||
	    give_to_owner(copier, copier->to, name) < 0)
		return fail_errno(err, "cannot make room for %s", path);
	keep_guard(copier, *guard);
	return WALK_SKIP;
}

static int mask_unreadable(struct copier *copier, const char *path, const struct stat *st,
			   struct error *err)
{
	if (++copier->unreadable > MOST_UNREADABLE)
		return fail(err,
			    "more than %d files, such as %s, cannot be read; name their folder in "
			    "workspace.hide",
			    MOST_UNREADABLE, path);
	if (copier->unreadable <= MOST_NOTICES)
		list_printf(copier->lasting, &copier->job->notices,
			    "%s is hidden inside, because the sandbox's user cannot read it", path);
	return leave_out(copier, path, st, &(struct guard){ .path = path, .kind = GUARD_MASK },
			 err);
}

/* Without a digest, a write in the same clock tick, or a link made elsewhere, would mislead. */
static bool needs_digest(const struct stat *st)
{
	return st->st_size <= LARGEST_DIGESTED || st->st_nlink > 1 ||
	       st->st_ctim.tv_sec >= time(NULL) - COARSEST_CLOCK_S;
}

static int copy_file(struct copier *copier, const struct walk_entry *entry, int handle,
		     const struct stat *st, struct error *err)
{
	struct stat now, made;
	auto_close int in = openat(entry->folder->fd, entry->name,
				   O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (is_closed_to_workload(copier, st) || (in < 0 && errno == EACCES))
		return mask_unreadable(copier, entry->path, st, err);
	/* If the host has replaced it since, the handle still has the file that was examined. */
	if (in < 0 || fstat(in, &now) < 0 || !same_file(file_id_of(&now), file_id_of(st))) {
		close_fd(&in);
		in = open(fd_path(handle).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	}
	auto_close int out = in < 0 ? -1
				    : openat(copier->to, entry->name,
					     O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (out < 0 || copy_content(in, out, st->st_size) < 0 || dress(copier, out, st) < 0 ||
	    fstat(out, &made) < 0)
		return fail_errno(err, "cannot copy %s", entry->path);
	struct original *file = note(copier, entry->path, st, &made);
	int is_index = git_index_digest_at(entry->path, out, file->digest, err);
	if (is_index) {
		file->flags = HAS_DIGEST | OF_INDEX;
		return is_index < 0 ? WALK_FAIL : WALK_ON;
	}
	file->flags = needs_digest(st) ? HAS_DIGEST : 0;
	if (file->flags && file_digest(out, made.st_size, file->digest) < 0)
		return fail_errno(err, "cannot read the copy of %s", entry->path);
	return WALK_ON;
}

static int copy_link(struct copier *copier, const struct walk_entry *entry, int handle,
		     const struct stat *st, struct error *err)
{
	auto_buf struct buf target = { 0 };
	struct stat made;
	if (entry_link_target(handle, &target) < 0 ||
	    symlinkat(buf_text(&target), copier->to, entry->name) < 0 ||
	    give_to_owner(copier, copier->to, entry->name) < 0 ||
	    utimensat(copier->to, entry->name, (struct timespec[]){ st->st_atim, st->st_mtim },
		      AT_SYMLINK_NOFOLLOW) < 0 ||
	    fstatat(copier->to, entry->name, &made, AT_SYMLINK_NOFOLLOW) < 0)
		return fail_errno(err, "cannot copy %s", entry->path);
	struct original *file = note(copier, entry->path, st, &made);
	file->flags = HAS_DIGEST;
	return entry_digest(handle, st, file->digest) < 0
		       ? fail_errno(err, "cannot read %s", entry->path)
		       : WALK_ON;
}

/* A copy takes time, in which the host may write a secret that the scan did not see. */
static bool is_late_secret(struct copier *copier, struct walk_entry *entry)
{
	survey_visit(&copier->survey, entry);
	struct secrecy secrecy = secrecy_of_file(copier->survey.rules, &copier->survey.place,
						 entry->folder->fd, entry->name);
	entry->flags |= (secrecy.shown ? IN_SHOWN : 0) | (secrecy.pattern ? IN_HIDDEN : 0);
	return entry->type == DT_REG && (entry->flags & (IN_HIDDEN | IN_SHOWN)) == IN_HIDDEN &&
	       !is_listed(&copier->tracked_secrets, copier->survey.host_path.data) &&
	       !holds_only_public_keys(entry->folder->fd, entry->name);
}

static const struct guard *hiding_guard(const struct share *share, const char *path)
{
	const struct guard *guard = share->guards.len
					    ? bsearch(&path, share->guards.at, share->guards.len,
						      sizeof *guard, compare_paths)
					    : NULL;
	return guard && guard->kind >= GUARD_COMMITTED ? guard : NULL;
}

static int visit(void *user, struct walk_entry *entry, struct error *err)
{
	struct copier *copier = user;
	struct stat st;
	size_t count = copier->stage.baseline.len;
	if (stage_check_size(count, &copier->path_bytes, entry->path, err) < 0)
		return WALK_FAIL;
	auto_close int handle =
		openat(entry->folder->fd, entry->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (handle < 0 || fstat(handle, &st) < 0)
		return errno == ENOENT ? WALK_SKIP
				       : fail_errno(err, "cannot examine %s", entry->path);
	if ((count % ENTRIES_BETWEEN_CHECKS == 0 || st.st_size > LARGEST_DIGESTED) &&
	    copier->job->is_cancelled(copier->job->user))
		return fail(err, "it was interrupted");
	entry->type = (unsigned char)IFTODT(st.st_mode);
	const struct guard *guard = hiding_guard(copier->source, entry->path);
	bool git_needs_it = guard && (guard->kind == GUARD_COMMITTED ||
				      is_listed(&copier->tracked_masks, entry->path));
	if (guard || !carried_mode(&st) || is_late_secret(copier, entry))
		return leave_out(copier, entry->path, &st, git_needs_it ? guard : NULL, err);
	if (entry->type == DT_DIR)
		return WALK_ON;
	return entry->type == DT_LNK ? copy_link(copier, entry, handle, &st, err)
				     : copy_file(copier, entry, handle, &st, err);
}

/* A folder gets its mode and times last, since filling it needs the one and changes the other. */
static int leave(void *user, struct walk_entry *entry, struct error *err)
{
	struct copier *copier = user;
	const struct stat *st = &copier->folders.at[--copier->folders.len];
	struct stat made;
	auto_close int folder = take_fd(&copier->to);
	copier->to = openat(folder, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (copier->to < 0 || dress(copier, folder, st) < 0 || fstat(folder, &made) < 0)
		return fail_errno(err, "cannot copy %s", entry->path);
	note(copier, entry->path, st, &made);
	return WALK_ON;
}

static int enter(void *user, struct walk_folder *folder, struct error *err)
{
	struct copier *copier = user;
	const char *name = path_name(folder->path);
	if (!folder->parent)
		return WALK_ON;
	if (is_closed_to_workload(copier, &folder->st))
		return mask_unreadable(copier, folder->path, &folder->st, err);
	auto_close int parent = take_fd(&copier->to);
	if (mkdirat(parent, name, 0700) < 0 ||
	    (copier->to = open_beneath(parent, name, O_RDONLY | O_DIRECTORY)) < 0)
		return fail_errno(err, "cannot copy %s", folder->path);
	vec_push(copier->stage.arena, &copier->folders, folder->st);
	if (!list_has(&copier->covered, folder->path))
		return WALK_ON;
	return leave(copier, &(struct walk_entry){ .path = folder->path }, err) < 0 ? WALK_FAIL
										    : WALK_SKIP;
}

/* The scan has masked those that were closed then, so this one has changed. */
static int unreadable(void *user, struct walk_entry *entry, struct error *err)
{
	return mask_unreadable(user, entry->path, &(struct stat){ .st_mode = S_IFDIR }, err);
}

/* A write in the clock tick that made a file would leave its stamp as it is. */
static int outwait_clock(const struct copier *copier, struct error *err)
{
	int64_t end = steady_clock_ms() + 1000 * (int64_t)COARSEST_CLOCK_S;
	for (struct stat st; steady_clock_ms() < end; poll(NULL, 0, 1)) {
		if (futimens(copier->stage.dir, NULL) < 0 || fstat(copier->stage.dir, &st) < 0)
			return fail_errno(err, "cannot read the file system's clock");
		if (stamp_of(&st).changed > copier->newest_change)
			return 0;
	}
	return fail(err, "the clock was set back meanwhile; try again");
}

static void sort_copy_of(struct arena *arena, const string_list *list, string_list *sorted)
{
	vec_extend(arena, sorted, list);
	vec_sort(sorted, compare_strings);
}

/* What another mount covers need not be copied. */
static void read_plan(struct copier *copier)
{
	struct arena *arena = copier->stage.arena;
	const struct plan *plan = copier->job->plan;
	sort_copy_of(arena, &plan->tracked_secrets, &copier->tracked_secrets);
	sort_copy_of(arena, &plan->tracked_masks, &copier->tracked_masks);
	vec_each(guard, &copier->source->guards)
		if (guard->kind == GUARD_PIN)
			vec_push(arena, &copier->stage.pinned, guard->path);
	vec_each(share, &plan->shares) {
		const char *below = path_within(copier->source->at, share->at);
		if (below && *below)
			vec_push(arena, &copier->covered, below);
	}
}

static void sort_guards(struct share *share)
{
	size_t kept = 0;
	vec_sort(&share->guards, compare_paths);
	vec_each(guard, &share->guards)
		if (!kept || !text_equal(share->guards.at[kept - 1].path, guard->path))
			share->guards.at[kept++] = *guard;
	share->guards.len = kept;
}

static int fill(struct copier *copier, struct error *err)
{
	struct stage *stage = &copier->stage;
	struct copy_job *job = copier->job;
	struct walker walker = { .user = copier,
				 .visit = visit,
				 .enter = enter,
				 .leave = leave,
				 .unreadable = unreadable };
	struct stat st;
	stage->host = open(copier->source->source, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (stage->host < 0 && is_shortage(errno))
		return fail_errno(err, "cannot open it");
	if (stage->host < 0 || fstat(stage->host, &st) < 0 ||
	    !same_file(file_id_of(&st), file_id_of(&copier->source->st)))
		return fail(err, "it was replaced while the sandbox started");
	if (mkdirat(job->run->dir, STAGE_FOLDER, 0700) < 0 ||
	    (stage->dir = open_beneath(job->run->dir, STAGE_FOLDER, O_RDONLY | O_DIRECTORY)) < 0 ||
	    mkdirat(stage->dir, STAGE_TREE, 0700) < 0 ||
	    (copier->to = open_beneath(stage->dir, STAGE_TREE, O_RDONLY | O_DIRECTORY)) < 0)
		return fail_errno(err, "cannot make a folder for the copy");
	read_plan(copier);
	if (walk_tree(stage->host, &walker, err) < 0 ||
	    plan_update_indexes(job->plan, copier->to, err) < 0)
		return -1;
	st.st_mode |= S_IRWXU;
	if (dress(copier, copier->to, &st) < 0 || fstat(copier->to, &job->share->st) < 0)
		return fail_errno(err, "cannot hand the copy over");
	if (job->is_cancelled(job->user))
		return fail(err, "it was interrupted");
	sort_guards(job->share);
	job->entries = stage->baseline.len;
	return stage_save(stage, &job->plan->sweep, err) < 0 ? -1 : outwait_clock(copier, err);
}

int copy_workspace(struct arena *arena, struct copy_job *job, struct error *err)
{
	auto_arena struct arena passing = { 0 };
	const struct path_rules *rules = &job->plan->sweep.rules;
	struct copier copier = { .lasting = arena,
				 .job = job,
				 .stage = NO_STAGE,
				 .source = &job->plan->shares.at[0],
				 .survey = { rules, &rules->roots.at[0] },
				 .to = -1 };
	copier.stage.arena = &passing;
	copier.stage.owner = copier.source->st.st_uid;
	copier.stage.group = copier.source->st.st_gid;
	job->share->guards = (__typeof__(job->share->guards)){ 0 };
	int status = fill(&copier, err);
	close_fd(&copier.to);
	stage_close(&copier.stage);
	survey_free(&copier.survey);
	struct error ignored;
	if (status < 0)
		stage_drop(job->run, &ignored);
	return status;
}
