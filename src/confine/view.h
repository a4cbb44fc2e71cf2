/* The file system that a jailed process sees. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/file.h"
#include "confine/mounts.h"
#include "wire/sync.h"

/* Weakest first. Each but the pin also keeps the file from being renamed or removed. */
enum guard_kind {
	GUARD_PIN,       /* it cannot be renamed or removed, and is otherwise untouched */
	GUARD_READ_ONLY, /* with all that it holds */
	GUARD_COMMITTED, /* a mask with the size and time that git's index has for it */
	GUARD_MASK,      /* an empty file or folder with mode 000 stands in for it */
};

struct guard {
	const char *path; /* below the share */
	enum guard_kind kind;
	bool may_vanish; /* harmless if the host has removed it since the scan */
	/* For GUARD_COMMITTED. */
	uint32_t size, modified;
	bool is_executable;
};

/* A host folder or file that is shown inside. */
struct share {
	const char *source; /* NULL for a blank folder in the scratch space */
	const char *at;
	struct stat st; /* of the source, when it was checked */
	bool write;
	bool id_mapped;     /* its owner, root, appears as the workload's user */
	bool is_device;     /* see identity_lend_device */
	bool is_ours;       /* mount points may be made in it */
	const int *overlay; /* a detached mount that is shown in place of the source, or NULL */
	VEC(struct guard) guards; /* sorted by path */
	int tree;                 /* the detached mount, while the jail starts */
};
typedef VEC(struct share) share_list;

/* An unpacked image, which takes the place of the host's system folders. */
struct view_image {
	const char *folder; /* NULL for none */
	string_list paths;  /* of its trees, below that; the top one first */
	const int *mount;   /* a detached mount that is shown in place of the folder, or NULL */
	bool is_writable;   /* by the runtime's own overlay, if the view carries one */
	const char *owners; /* the list of those, below the folder, or NULL */
	const char *work;   /* an empty folder for the changes */
	/* While the jail starts. */
	tree_list trees;
	int owners_fd, work_fd;
};

struct view {
	struct view_image image;
	share_list shares; /* sorted by at */
	generated_list files;
	generated_list home_links; /* below the scratch home */
	uint64_t scratch_size;
	uint64_t memory, millicpus; /* for /sys to state, where no cgroup can; or 0 */
	bool has_terminal;
	bool is_bare;    /* it has neither an image nor the system folders */
	bool is_mirror;  /* its bare root takes copies of what a guest has there */
	bool has_copies; /* its writable shares are only the guest's, and the sync fills them */
	bool carries_runtime; /* which makes namespaces of its own, and shows the view from there */
};

/* What the steps of building a view have in common. */
struct builder {
	struct arena *arena;
	struct view *view;
	const struct sysfs_plan *sysfs;
	int root, scratch;
	int upper; /* what a writable root has changed */
};

/* Whether the jail itself makes a writable root, for a workload with users of its own. */
static inline bool view_makes_own_root(const struct view *view)
{
	return view->image.is_writable && !view->carries_runtime;
}

static inline bool view_has_overlay(const struct view *view)
{
	return vec_any(share, &view->shares, share->overlay);
}

static inline void view_add_file(struct arena *arena, struct view *view, const char *path,
				 const char *content)
{
	vec_push(arena, &view->files,
		 (struct generated){ path, arena_strdup(arena, content), false });
}

int compare_shares(const void *left, const void *right);
/* Whether another share lies over this path of the share. */
bool is_under_other_share(const struct view *view, const struct share *share, const char *inside);

/* Gives each its tree. For a thread that has the launcher's mounts and permissions, and leaves
 * them.
 */
int shares_open(const share_list *shares, struct error *err);
/* Runs in a new mount namespace, while the process can still reach what its launcher can. */
int view_prepare(struct builder *builder, struct error *err);
/* Builds a root and moves into it. Only an image needs the shares and files to be known by now. */
int view_enter(struct builder *builder, struct error *err);
/* Adds the shares, files and links, and makes the root read-only. */
int view_furnish(struct builder *builder, struct error *err);
int view_open_image(struct builder *builder, struct error *err);
/* Puts the image over the root as it is so far, and makes that the builder's root. */
int view_mount_image(struct builder *builder, struct error *err);
/* Makes each link below the folder `home`. */
int link_into_home(struct arena *arena, int home, const generated_list *links, struct error *err);
int view_attach_shares(struct builder *builder, struct error *err);
/* In a mount namespace that is to be thrown away. Returns the opened share's tree, guarded. */
int share_guard_apart(struct share *share, struct error *err);
int view_prepare_masks(const struct builder *builder, struct error *err);
/* For any guard but a pin. *closed starts as NULL for each share. Fails with errno set. */
int view_apply_guard(struct builder *builder, int tree, const struct guard *guard,
		     const char **closed);
