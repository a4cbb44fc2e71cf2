/* Other names for a secret that the walk of a grant does not see. Most runs have none to seek. */
#include "base/path.h"
#include "workspace/scan/scan.h"

struct search {
	struct scan *scan;
	const char *top;
	struct hidden_folder folder;
	VEC(struct file_id) wanted; /* sorted */
};

static int pass_over(void *user, struct walk_entry *entry, struct error *err)
{
	return WALK_ON;
}

/* What is closed to cordon is masked, or closed to the workload as well. */
static int search_below(struct search *search, const char *top, struct walker walker,
			struct error *err)
{
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	auto_close int fd = open_beneath(slash, top + 1, O_PATH | O_DIRECTORY);
	search->top = top;
	walker.user = search;
	walker.unreadable = pass_over;
	if (fd < 0)
		error_format(err, errno, "cannot open it");
	else if (walk_tree(fd, &walker, err) == 0)
		return 0;
	return err->code == EACCES || err->code == ENOENT
		       ? 0
		       : fail_within(err, "cannot search %s for links to secrets", top);
}

static bool has_other_names(const struct walk_entry *entry, struct stat *st)
{
	return entry->type == DT_REG &&
	       fstatat(entry->folder->fd, entry->name, st, AT_SYMLINK_NOFOLLOW) == 0 &&
	       st->st_nlink > 1;
}

static void add_name(struct scan *scan, const char *path, const struct stat *st, bool hidden)
{
	vec_push(scan->arena, &scan->hard_links,
		 (struct hard_link){ path, file_id_of(st), st->st_nlink, .hidden = hidden });
}

static int visit_hidden(void *user, struct walk_entry *entry, struct error *err)
{
	struct search *search = user;
	struct scan *scan = search->scan;
	struct stat st;
	if (entry->type == DT_LNK)
		hide_target_from(scan, path_join(scan->arena, search->top, entry->path),
				 &search->folder);
	else if (has_other_names(entry, &st))
		add_name(scan, path_join(scan->arena, search->top, entry->path), &st, true);
	return guards_check_size(scan, err);
}

static bool is_wanted(const struct search *search, const struct stat *st)
{
	struct file_id id = file_id_of(st);
	return bsearch(&id, search->wanted.at, search->wanted.len, sizeof id, compare_file_ids);
}

static int visit_read_only(void *user, struct walk_entry *entry, struct error *err)
{
	struct search *search = user;
	struct stat st;
	if (has_other_names(entry, &st) && is_wanted(search, &st))
		add_name(search->scan, path_join(search->scan->arena, search->top, entry->path),
			 &st, false);
	return WALK_ON;
}

int find_aliases(struct scan *scan, struct error *err)
{
	struct search search = { .scan = scan };
	/* A link to a folder makes this list longer. */
	for (size_t i = 0; i < scan->hidden_folders.len; i++) {
		search.folder = scan->hidden_folders.at[i];
		if (search_below(&search, search.folder.path,
				 (struct walker){ .visit = visit_hidden }, err) < 0)
			return -1;
	}
	vec_each(link, &scan->hard_links)
		if (link->hidden)
			vec_push(scan->arena, &search.wanted, link->id);
	if (!search.wanted.len)
		return 0;
	vec_sort(&search.wanted, compare_file_ids);
	vec_each(share, &scan->plan->shares) {
		if (S_ISREG(share->st.st_mode) && is_wanted(&search, &share->st))
			add_name(scan, share->source, &share->st, false);
		if (S_ISDIR(share->st.st_mode) && !share->write &&
		    search_below(&search, share->source,
				 (struct walker){ .visit = visit_read_only }, err) < 0)
			return -1;
	}
	return 0;
}
