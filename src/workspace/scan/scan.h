/* The state that the parts of plan_make share. Paths here are the host's. */
#pragma once

#include "workspace/git/config.h"
#include "workspace/git/index.h"
#include "workspace/scan/forbidden.h"
#include "workspace/scan/plan.h"
#include "workspace/scan/secret_content.h"
#include "workspace/scan/survey.h"

/* A working tree that the walk is in. Its index is read only when a secret turns up. */
struct repository {
	const char *path;
	bool loaded;
	unsigned searches;      /* of its index, before that */
	const char *git_folder; /* once loaded; NULL if no grant covers it */
	struct git_index index;
};

/* One name of a file that has several. */
struct hard_link {
	const char *path;
	struct file_id id;
	nlink_t names;
	bool hidden, is_protected, writable;
};

struct hidden_folder {
	const char *path;
	const struct granted_root *root;
	struct repository *repository;
	bool stated;
};

struct host_program {
	const char *path; /* with its links */
	const char *name; /* for workspace.unprotect */
};

struct scan {
	struct arena *arena;
	struct plan *plan;
	struct survey survey;
	size_t visited;
	git_settings operator_settings;
	VEC(struct guard) guards; /* by host path, for every share that shows the file */
	VEC(struct hard_link) hard_links;
	VEC(struct hidden_folder) hidden_folders;
	VEC(struct repository *) repositories;
	VEC(struct host_program) host_programs;
	string_list searched_targets; /* by guard_protect_target */
	struct listing *listing;      /* of the root being walked, or NULL */
	bool is_suspect; /* the entry being visited has the name of a secret, or of what may be one
			  */
	string_list edited;      /* the first few that hide_edited_file has hidden */
	const char *last_pinned; /* a folder that is pinned, with all above it */
	size_t git_files_read, guard_bytes;
	/* Once a file that guards depend on cannot be read, no other is tried, and the plan fails.
	 */
	bool has_failed;
	struct error failure;
};

int scan_root(struct scan *scan, const struct granted_root *root, const struct share *share,
	      struct error *err);

/* git_settings.c */
/* Protects what the operator's own git settings run. Call it before the walks. */
void scan_operator_settings(struct scan *scan);
/* Adds what git in this working tree would run or read as settings, as things stand now. */
int scan_git_programs(struct arena *arena, const struct path_rules *rules, const char *tree,
		      string_list *paths, struct error *err);
/* For a config in a git folder. Protects what it names, and notes what it includes. */
void scan_git_config(struct scan *scan, const char *file, bool is_link);
/* The granted files that git would read by way of that one, as things stand now. */
int scan_git_includes(struct arena *arena, const struct path_rules *rules, const char *file,
		      bool is_link, string_list *paths, struct error *err);

/* guards.c */
void guard_add(struct scan *scan, const char *path, enum guard_kind kind, bool may_vanish);
/* Pins the folders above path, so that it keeps its name. */
void guard_pin_above(struct scan *scan, const char *path);
/* Makes a file or folder read-only where it is. For a link, also what it leads to. */
void guard_protect(struct scan *scan, const char *path, const struct stat *st);
/* The same for a path that the host will follow, whether or not it exists yet. */
void guard_protect_trail(struct scan *scan, const char *path);
/* The same, and if that is a folder, what the links in it lead to. */
void guard_protect_target(struct scan *scan, const char *path);
/* Gives its failure, if it has one. */
int scan_status(const struct scan *scan, struct error *err);
/* Adds all that is protected so far, whether or not it exists yet. */
void list_protected(const struct scan *scan, string_list *paths);
/* Outside a scan: adds what a protected link protects, as things stand now. */
int scan_protected_link(struct arena *arena, const struct path_rules *rules, const char *link,
			string_list *paths, struct error *err);
const struct granted_root *root_holding(const struct path_rules *rules, const char *path,
					bool writable);
int guard_hard_links(struct scan *scan, struct error *err);
int guards_check_size(const struct scan *scan, struct error *err);
/* Hands each guard to the shares that show its file. */
int guards_distribute(struct scan *scan, struct error *err);

/* secrets.c */
/* Returns whether the entry ends up hidden. */
bool hide_if_secret(struct scan *scan, struct walk_entry *entry);
int hide_stated_paths(struct scan *scan, struct error *err);
/* For a link within a folder that is hidden as a whole. */
void hide_target_from(struct scan *scan, const char *link, const struct hidden_folder *folder);
/* After the walks, for the next two. */
void sort_repositories(struct scan *scan);
/* Adds to plan->tracked_masks. It needs the guards in their shares. */
void find_tracked_masks(struct scan *scan, const struct share *share);
/* git fails halfway when it cannot remove an untracked file, as in `git stash -u`. */
void exclude_protected_from_git(struct scan *scan);
void exclude_from_git(struct scan *scan, const struct repository *repository, const char *path);
/* The git folder of a working tree, if a grant covers it. Otherwise *outside names it. */
const char *git_folder_of(struct arena *arena, const struct path_rules *rules, const char *tree,
			  const char **outside);

/* listings.c */
/* For each entry of a sorted walk, with what it was before its content was judged. */
int listing_add(struct scan *scan, const struct walk_entry *entry, const struct stat *st,
		struct error *err);
/* In a large tree, a plain file's st may be NULL. Several threads then examine those. */
bool listing_can_put_off(const struct scan *scan, const struct walk_entry *entry);
int listing_examine(struct scan *scan, int root, struct error *err);
/* Marks what is hidden. It needs the guards in their shares. */
void listings_finish(struct plan *plan);

/* git/tracked.c */
/* Hides a tracked file whose content git does not have, so that git takes it for unchanged. */
void hide_edited_file(struct scan *scan, const char *path, const struct repository *repository,
		      const struct git_entry *entry);
/* After the walks: tells the operator of those, with one flag that shows them. */
void name_edited_files(struct scan *scan);

/* home.c */
/* Learns the other names of secrets, from the homes and from how the grants are named. */
void find_home_aliases(struct scan *scan);
/* Lists what the host executes from the homes and the PATH. */
void find_host_programs(struct scan *scan);
/* Refuses a writable grant that is, or lies in, something that the host executes. */
int check_not_executed(struct scan *scan, const struct granted_root *root, bool is_folder,
		       struct error *err);

/* aliases.c */
/* After the walks: finds the other names of what they have hidden. */
int find_aliases(struct scan *scan, struct error *err);

/* conflicts.c */
int check_pattern_spelling(struct scan *scan, struct error *err);
/* These two need the guards in their shares. */
int check_share_keeps_guards(const struct scan *scan, const struct share *share, struct error *err);
int check_never_touched(struct scan *scan, struct error *err);
