/* Collects the guards that a scan calls for, and sorts them into shares. */
#include "base/path.h"
#include "base/text.h"
#include "workspace/scan/scan.h"
#include "workspace/scan/trail.h"
#include "workspace/view/listing.h"

/* Each guard is a mount, and the kernel allows a namespace 100,000 by default. */
enum {
	MAX_GUARDS = 50000,
	MAX_GUARD_BYTES = 128 << 20,
	MAX_LOOSE_HARD_LINKS = 4096
};

const struct granted_root *root_holding(const struct path_rules *rules, const char *path,
					bool writable)
{
	vec_each(root, &rules->roots)
		if (path_within(root->path, path) && (root->write || !writable))
			return root;
	return NULL;
}

static bool is_writable(const struct scan *scan, const char *path)
{
	return root_holding(&scan->plan->sweep.rules, path, true) != NULL;
}

static bool has_overflowed(const struct scan *scan)
{
	return scan->guards.len > 20 * (size_t)MAX_GUARDS || scan->guard_bytes > MAX_GUARD_BYTES;
}

void guard_add(struct scan *scan, const char *path, enum guard_kind kind, bool may_vanish)
{
	if (has_overflowed(scan))
		return;
	scan->guard_bytes += strlen(path);
	vec_push(scan->arena, &scan->guards,
		 (struct guard){ .path = arena_strdup(scan->arena, path),
				 .kind = kind,
				 .may_vanish = may_vanish });
}

/* A walk finishes one folder before the next, so the last pin tells which are there already. */
void guard_pin_above(struct scan *scan, const char *path)
{
	auto_free char *above = must_have(strdup(path));
	const char *pinned = scan->last_pinned;
	size_t first = scan->guards.len;
	for (char *slash;
	     !has_overflowed(scan) && (slash = strrchr(above, '/')) && slash > above;) {
		*slash = '\0';
		if (!is_writable(scan, above) || (pinned && path_within(above, pinned)))
			break;
		guard_add(scan, above, GUARD_PIN, false);
	}
	if (scan->guards.len > first)
		scan->last_pinned = scan->guards.at[first].path;
}

static void protect_in_place(struct scan *scan, const char *path, const struct stat *st)
{
	guard_add(scan, path, S_ISLNK(st->st_mode) ? GUARD_PIN : GUARD_READ_ONLY, false);
	guard_pin_above(scan, path);
	vec_push(scan->arena, &scan->plan->sweep.guarded, known_file_of(scan->arena, path, st));
	scan->plan->protected_count++;
}

void guard_protect(struct scan *scan, const char *path, const struct stat *st)
{
	protect_in_place(scan, path, st);
	if (S_ISLNK(st->st_mode))
		guard_protect_target(scan, path);
}

void guard_protect_target(struct scan *scan, const char *path)
{
	struct trail trail;
	guard_protect_trail(scan, path);
	trail_follow(scan->arena, path, &trail);
	const struct granted_root *root =
		trail.exists && S_ISDIR(trail.st.st_mode)
			? root_holding(&scan->plan->sweep.rules, trail.end, true)
			: NULL;
	if (!root || scan->has_failed || text_equal(root->path, trail.end) ||
	    vec_any(searched, &scan->searched_targets, path_within(*searched, trail.end)))
		return;
	vec_push(scan->arena, &scan->searched_targets, trail.end);
	auto_close int folder = open(trail.end, O_PATH | O_CLOEXEC);
	struct lister lister = { scan->arena, folder, &(original_list){ 0 }, .only_links = true };
	if (folder < 0 ? fail_errno(&scan->failure, "cannot open %s", trail.end)
		       : list_host(&lister, "", &scan->failure))
		scan->has_failed = true;
	vec_each(link, &lister.entries)
		if (!strstr(link->path, "node_modules/"))
			guard_protect_target(scan, path_join(scan->arena, trail.end, link->path));
}

void guard_protect_trail(struct scan *scan, const char *path)
{
	const struct path_rules *rules = &scan->plan->sweep.rules;
	struct trail trail;
	trail_follow(scan->arena, path, &trail);
	vec_each(step, &trail.steps)
		if (is_writable(scan, *step))
			guard_add(scan, *step, GUARD_PIN, false);
	/* The sweep must not take these for the run's work. */
	struct stat st;
	vec_each(link, &trail.links)
		if (is_writable(scan, *link) && lstat(*link, &st) == 0)
			vec_push(scan->arena, &scan->plan->sweep.guarded,
				 known_file_of(scan->arena, *link, &st));
	const struct granted_root *root = trail.end ? root_holding(rules, trail.end, true) : NULL;
	if (!root || (text_equal(root->path, trail.end) && S_ISDIR(trail.st.st_mode)))
		return;
	struct place place = place_of(rules, root, trail.end, S_ISDIR(trail.st.st_mode));
	if (is_unprotected(rules, &place))
		return;
	if (trail.exists)
		protect_in_place(scan, trail.end, &trail.st);
	else
		list_add_once(scan->arena, &scan->plan->sweep.awaited, trail.end);
}

static int compare_hard_links(const void *left, const void *right)
{
	const struct hard_link *a = left, *b = right;
	if (a->id.dev != b->id.dev)
		return a->id.dev < b->id.dev ? -1 : 1;
	if (a->id.ino != b->id.ino)
		return a->id.ino < b->id.ino ? -1 : 1;
	return strcmp(a->path, b->path);
}

static int compare_guards(const void *left, const void *right)
{
	const struct guard *a = left, *b = right;
	int order = path_compare(a->path, b->path);
	return order ? order : (int)b->kind - (int)a->kind;
}

/* The package's folder, for a file that a package manager linked in from its store. */
static const char *package_holding(struct scan *scan, const char *path)
{
	static const char *const stores[] = { "/node_modules/", "/site-packages/" };
	const char *below = path + strlen(root_holding(&scan->plan->sweep.rules, path, true)->path);
	array_each(store, stores) {
		const char *at = strstr(below, *store);
		if (at)
			return arena_strndup(scan->arena, path,
					     (size_t)(strchrnul(at + strlen(*store), '/') - path));
	}
	return NULL;
}

/* Whether a guard so far makes this path read-only. Only the first `sorted` guards are in order. */
static bool is_read_only(struct scan *scan, size_t sorted, const char *path)
{
	for (; sorted && strlen(path) > 1; path = path_parent(scan->arena, path))
		if (bsearch(&(struct guard){ .path = path, .kind = GUARD_READ_ONLY },
			    scan->guards.at, sorted, sizeof *scan->guards.at, compare_guards))
			return true;
	return false;
}

/* A write through any name reaches them all, so each name gets the strongest guard of its file. */
int guard_hard_links(struct scan *scan, struct error *err)
{
	struct hard_link *links = scan->hard_links.at;
	size_t count = scan->hard_links.len, loose = 0, sorted = scan->guards.len;
	vec_sort(&scan->hard_links, compare_hard_links);
	vec_sort(&scan->guards, compare_guards);
	for (size_t first = 0, end; first < count; first = end) {
		bool hidden = false, is_protected = false;
		nlink_t writable_names = 0;
		for (end = first; end < count && same_file(links[end].id, links[first].id); end++) {
			hidden |= links[end].hidden;
			is_protected |= links[end].is_protected ||
					is_read_only(scan, sorted, links[end].path);
			writable_names +=
				links[end].writable &&
				(end == first || !text_equal(links[end].path, links[end - 1].path));
		}
		bool leads_outside = writable_names < links[first].names;
		for (const struct hard_link *link = links + first; link < links + end; link++) {
			if (hidden && !link->hidden)
				guard_add(scan, link->path, GUARD_MASK, true);
			if (hidden || !link->writable || !(is_protected || leads_outside))
				continue;
			const char *package =
				leads_outside ? package_holding(scan, link->path) : NULL;
			if (!package && ++loose > MAX_LOOSE_HARD_LINKS)
				return fail(err,
					    "more than %d files, such as %s, are hard-linked to "
					    "files elsewhere, which a write would change too; work "
					    "on a "
					    "copy, as --staged does for the workspace",
					    MAX_LOOSE_HARD_LINKS, link->path);
			guard_add(scan, package ? package : link->path, GUARD_READ_ONLY, true);
		}
	}
	return 0;
}

/* covering is the last guard that was not a pin. Only a stronger one is of use below it. */
static bool is_redundant(const struct guard *guard, const struct guard *previous,
			 const struct guard *covering, const struct guard *masking)
{
	if ((previous && text_equal(previous->path, guard->path)) ||
	    (masking && path_within(masking->path, guard->path)))
		return true;
	return covering && guard->kind <= GUARD_READ_ONLY &&
	       path_within(covering->path, guard->path);
}

static void distribute_to(struct scan *scan, struct share *share)
{
	const struct guard *previous = NULL, *covering = NULL, *masking = NULL;
	vec_each(guard, &scan->guards) {
		const char *below = path_within(share->source, guard->path);
		if (!below || !*below || (!share->write && guard->kind <= GUARD_READ_ONLY) ||
		    is_redundant(guard, previous, covering, masking))
			continue;
		previous = guard;
		covering = guard->kind == GUARD_READ_ONLY ? guard : covering;
		masking = guard->kind == GUARD_MASK ? guard : masking;
		struct guard own = *guard;
		own.path = below;
		vec_push(scan->arena, &share->guards, own);
	}
}

static int fail_too_many(struct error *err)
{
	return fail(err,
		    "more than %d files and folders, or %d MiB of paths, need hiding or "
		    "protecting; hide whole "
		    "folders with workspace.hide, or make exceptions with workspace.show",
		    MAX_GUARDS, MAX_GUARD_BYTES >> 20);
}

int guards_check_size(const struct scan *scan, struct error *err)
{
	return has_overflowed(scan) ? fail_too_many(err) : 0;
}

int guards_distribute(struct scan *scan, struct error *err)
{
	size_t total = 0;
	if (guards_check_size(scan, err) < 0)
		return -1;
	vec_sort(&scan->guards, compare_guards);
	vec_each(share, &scan->plan->shares) {
		distribute_to(scan, share);
		total += share->guards.len;
	}
	return total > MAX_GUARDS ? fail_too_many(err) : 0;
}

int scan_status(const struct scan *scan, struct error *err)
{
	if (scan->has_failed)
		*err = scan->failure;
	return scan->has_failed ? -1 : 0;
}

void list_protected(const struct scan *scan, string_list *paths)
{
	vec_extend(scan->arena, paths, &scan->plan->sweep.awaited);
	vec_each(known, &scan->plan->sweep.guarded)
		vec_push(scan->arena, paths, known->path);
}

int scan_protected_link(struct arena *arena, const struct path_rules *rules, const char *link,
			string_list *paths, struct error *err)
{
	struct plan plan = { .policy = rules->policy, .sweep.rules = *rules };
	struct scan scan = { .arena = arena, .plan = &plan };
	guard_protect_target(&scan, link);
	list_protected(&scan, paths);
	return scan_status(&scan, err);
}
