#include "programs/image/setup_root.h"

#include <sys/statvfs.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/walk.h"
#include "workspace/view/growth.h"

#define SETUP_ROOT "setup-root"

static int run_as_owner(int dir, const struct identity *owners, struct job job,
			struct progress *progress, struct report *report, struct error *err)
{
	auto_close int root = open_beneath(dir, "", O_PATH | O_DIRECTORY);
	job.root = root;
	job.input = -1;
	job.owners = owners;
	return root < 0 ? fail_errno(err, "cannot open the image's root")
			: worker_run(&job, progress, report, err);
}

static int count_entry(void *user, struct walk_entry *entry, struct error *err)
{
	struct stat st;
	if (fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return WALK_ON;
	/* The image stores a sparse file's holes in full. */
	if (st.st_size / 512 > st.st_blocks)
		st.st_blocks = (uint64_t)st.st_size < LARGEST_IMAGE
				       ? st.st_size / 512
				       : (blkcnt_t)(LARGEST_IMAGE / 512);
	*(uint64_t *)user += growth_cost(&st);
	return WALK_ON;
}

static int count_bytes(const void *user, struct report *report, struct error *err)
{
	auto_close int root = open("/", O_PATH | O_CLOEXEC);
	return walk_tree(root,
			 &(struct walker){ &report->bytes, .restless = true, .visit = count_entry },
			 err);
}

static int measure(struct setup_root *root, struct error *err)
{
	struct report report;
	auto_close int dir = open(root->setup.root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (run_as_owner(dir, &root->setup.identity, (struct job){ count_bytes, .output = -1 },
			 NULL, &report, err) < 0)
		return fail_within(err, "cannot hold the image to limits.disk");
	root->at_most = report.bytes;
	return 0;
}

/* As with a staged workspace: it asks the file system, and walks only if that leaves doubt. */
static int check_growth(struct setup *setup, struct error *err)
{
	struct setup_root *root = (struct setup_root *)setup;
	struct statvfs disk;
	if (statvfs(setup->root, &disk) < 0)
		return fail_errno(err, "cannot hold the image to limits.disk");
	uint64_t free_bytes = (uint64_t)disk.f_bfree * disk.f_frsize;
	root->at_most += free_bytes < root->free_bytes ? root->free_bytes - free_bytes : 0;
	root->free_bytes = free_bytes;
	if (root->at_most > root->allowed && measure(root, err) < 0)
		return -1;
	return root->at_most > root->allowed;
}

int setup_root_make(struct draft *draft, const struct image *base, const struct policy *policy,
		    struct setup_root *root, struct error *err)
{
	const struct identity *owners = &root->setup.identity;
	layer_list layers = { 0 };
	root->setup.root = path_join(draft->arena, draft->path, SETUP_ROOT);
	root->setup.check_growth = check_growth;
	if (mkdirat(draft->dir, SETUP_ROOT, 0700) < 0 ||
	    fchmodat(draft->dir, SETUP_ROOT, 0755, 0) < 0 ||
	    fchownat(draft->dir, SETUP_ROOT, owners->host_uid, owners->host_gid, 0) < 0)
		return fail_errno(err, "cannot write to the image store");
	auto_close int dir = open_beneath(draft->dir, SETUP_ROOT, O_PATH | O_DIRECTORY);
	auto_close int blobs = open_beneath(base->dir, IMAGE_BLOBS, O_PATH | O_DIRECTORY);
	if (layers_read(draft->arena, base->manifest, base->config, &layers, err) < 0 ||
	    layers_unpack(&layers, &(struct unpacking){ blobs, dir, owners, LARGEST_IMAGE }, err) <
		    0 ||
	    measure(root, err) < 0)
		return -1;
	root->allowed = root->at_most + policy->limits.disk.value;
	return check_growth(&root->setup, err) < 0 ? -1 : 0;
}

int setup_root_is_over(struct setup_root *root, struct error *err)
{
	return measure(root, err) < 0 ? -1 : root->at_most > root->allowed;
}

struct finishing {
	string_list mount_points; /* each before the folder that holds it */
	struct packing packing;
};

static void add_if_new(struct arena *arena, const struct image *base, const char *at,
		       string_list *list)
{
	for (const char *path = at + 1; *path; path = path_parent(arena, path)) {
		auto_close int found = open_beneath(base->root, path, O_PATH | O_NOFOLLOW);
		if (found >= 0 || errno != ENOENT)
			return;
		vec_push(arena, list, path);
	}
}

static int tidy_and_pack(const void *user, struct report *report, struct error *err)
{
	const struct finishing *finishing = user;
	auto_close int root = open("/", O_PATH | O_CLOEXEC);
	vec_each(path, &finishing->mount_points) {
		const char *name;
		struct stat st;
		auto_close int folder = open_parent_beneath(root, *path, &name);
		if (fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
		    (S_ISDIR(st.st_mode) || (S_ISREG(st.st_mode) && !st.st_size)))
			unlinkat(folder, name, S_ISDIR(st.st_mode) ? AT_REMOVEDIR : 0);
	}
	return pack(root, STDOUT_FILENO, &finishing->packing, report, err);
}

int setup_root_pack(struct setup_root *root, const struct image *base, const struct policy *policy,
		    int tar, struct error *err)
{
	static const char *const files[] = { "/etc/hosts", "/etc/hostname", "/etc/resolv.conf" };
	auto_arena struct arena arena = { 0 };
	struct finishing finishing = { .packing.secrets = secrets_of(&arena, policy) };
	struct progress progress = { "packing the image" };
	struct report report;
	vec_each(mount, &policy->mounts)
		add_if_new(&arena, base, mount->at, &finishing.mount_points);
	add_if_new(&arena, base, policy->workspace.at, &finishing.mount_points);
	array_each(file, files)
		add_if_new(&arena, base, *file, &finishing.mount_points);
	for (const char *const *folder = view_own_folders; *folder; folder++)
		add_if_new(&arena, base, *folder, &finishing.mount_points);
	auto_close int dir = open(root->setup.root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return run_as_owner(dir, &root->setup.identity,
			    (struct job){ tidy_and_pack, &finishing, .output = tar }, &progress,
			    &report, err);
}

static int remove_entry(void *user, struct walk_entry *entry, struct error *err)
{
	return tree_remove(entry->folder->fd, entry->name, err) < 0 ? WALK_FAIL : WALK_SKIP;
}

static int empty_root(const void *user, struct report *report, struct error *err)
{
	auto_close int root = open("/", O_PATH | O_CLOEXEC);
	/* Its owner outside must be able to remove it. */
	if (fchownat(root, ".", 0, 0, 0) < 0 || fchmodat(root, ".", 0755, 0) < 0)
		return fail_errno(err, "cannot take back the image's root");
	return walk_tree(root, &(struct walker){ .visit = remove_entry }, err);
}

int setup_root_remove(int draft, struct error *err)
{
	struct identity owners = identity_choose(NULL);
	struct report report;
	auto_close int dir = open_beneath(draft, SETUP_ROOT, O_PATH | O_DIRECTORY);
	if (dir < 0 || geteuid() == 0 || unlinkat(draft, SETUP_ROOT, AT_REMOVEDIR) == 0)
		return 0;
	if (identity_for_setup(&owners, err) < 0)
		return -1;
	return worker_run(&(struct job){ empty_root, NULL, dir, -1, -1, &owners }, NULL, &report,
			  err);
}
