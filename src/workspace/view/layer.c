#include "workspace/view/layer.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"

/* A change to the lists below needs another name here. */
#define MASKS_FOLDER "masks-v1"

static const char *const usual_secrets[] = { ".env",
					     ".env.local",
					     ".env.development",
					     ".env.development.local",
					     ".env.production",
					     ".env.production.local",
					     ".env.staging",
					     ".env.test",
					     ".env.test.local",
					     ".env.bak",
					     ".env~",
					     ".env.swp",
					     ".envrc",
					     ".dev.vars",
					     ".secrets",
					     ".npmrc",
					     ".yarnrc.yml",
					     ".pypirc",
					     ".netrc",
					     ".git-credentials",
					     ".mcp.json",
					     ".aws",
					     ".ssh",
					     ".kube",
					     "kubeconfig",
					     "credentials.json",
					     "secrets.yaml",
					     "secrets.json",
					     "terraform.tfstate",
					     "terraform.tfvars",
					     "id_rsa",
					     "id_ed25519" };
/* config.lock holds the credentials that config does. */
static const char *const git_locks[] = { "index.lock", "HEAD.lock", "config.lock",
					 "packed-refs.lock" };

/* An attribute can be read or set only with the permission for the folder itself. */
static ssize_t use_attribute(int handle, bool sets, char *value)
{
	struct fd_path path = fd_path(handle);
	struct stat st;
	ssize_t got = sets ? setxattr(path.text, OPAQUE_ATTRIBUTE, value, 1, 0)
			   : getxattr(path.text, OPAQUE_ATTRIBUTE, value, 1);
	if (got >= 0 || errno != EACCES || fstat(handle, &st) < 0 ||
	    chmod(path.text, st.st_mode | S_IRWXU) < 0)
		return got;
	got = sets ? setxattr(path.text, OPAQUE_ATTRIBUTE, value, 1, 0)
		   : getxattr(path.text, OPAQUE_ATTRIBUTE, value, 1);
	chmod(path.text, st.st_mode & 07777);
	return got;
}

bool layer_is_opaque(int handle)
{
	char value = 0;
	return use_attribute(handle, false, &value) == 1 && value == 'y';
}

int layer_make_opaque(int tree, const char *path)
{
	struct stat st;
	auto_close int handle = entry_open(tree, path, &st);
	if (handle < 0 || !S_ISDIR(st.st_mode) || layer_is_opaque(handle))
		return 0;
	return use_attribute(handle, true, (char[]){ 'y' }) < 0 ? -1 : 0;
}

enum showing layer_look(int tree, const char *path)
{
	auto_free char *copy = must_have(strdup(path));
	auto_close int reached = -1;
	bool is_cut_off = false;
	char *rest = copy;
	for (const char *name; (name = strsep(&rest, "/"));) {
		struct stat st;
		int next = entry_open(reached < 0 ? tree : reached, name, &st);
		close_fd(&reached);
		reached = next;
		if (next < 0)
			return is_cut_off        ? SHOWS_NOTHING
			       : errno == ENOENT ? SHOWS_HOST
						 : SHOWS_OWN;
		if (is_whiteout(&st) || (rest && !S_ISDIR(st.st_mode)))
			return SHOWS_NOTHING;
		is_cut_off |= rest && layer_is_opaque(next);
	}
	return SHOWS_OWN;
}

bool layer_masks_cover(const char *path)
{
	return array_any(name, usual_secrets, text_equal(path, *name));
}

int layer_add_whiteout(int folder, const char *name)
{
	return mknodat(folder, name, S_IFCHR, 0);
}

static int fill_masks(int top, uint64_t shown, const char *git_folder)
{
	array_each(name, usual_secrets)
		if (!(shown >> (name - usual_secrets) & 1) && layer_add_whiteout(top, *name) < 0)
			return -1;
	auto_close int git = git_folder ? make_dirs_beneath(top, git_folder, 0755) : -1;
	array_each(name, git_locks)
		if (git_folder && layer_add_whiteout(git, *name) < 0)
			return -1;
	/* When root starts cordon, the overlay reads them as another user. */
	if ((git_folder && chmod(fd_path(git).text, 0755) < 0) ||
	    chmod(fd_path(top).text, 0755) < 0)
		return -1;
	return 0;
}

/* Runs share these folders, and no run changes one. */
const char *layer_masks(struct arena *arena, const struct store *store,
			const original_list *listing, bool is_git_folder, struct error *err)
{
	const struct original *git = originals_find(listing, ".git");
	const char *git_folder = is_git_folder                                           ? ""
				 : git && S_ISDIR(git->mode) && !(git->flags & LEFT_OUT) ? ".git"
											 : NULL;
	uint64_t shown = 0;
	array_each(name, usual_secrets) {
		const struct original *entry = originals_find(listing, *name);
		shown |= (uint64_t)(entry && !(entry->flags & (LEFT_OUT | SUSPECT)))
			 << (name - usual_secrets);
	}
	const char *path = arena_printf(arena, "%s/" MASKS_FOLDER "/%jx-%s", store->path,
					(uintmax_t)shown, git_folder ? git_folder : "none");
	if (access(path, F_OK) == 0)
		return path;
	mkdirat(store->fd, MASKS_FOLDER, 0700);
	const char *draft = mkdtemp(arena_printf(arena, "%s.XXXXXX", path));
	auto_close int top = draft ? open(draft, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
	if (top >= 0 && fill_masks(top, shown, git_folder) == 0 &&
	    renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE) == 0)
		return path;
	int cause = errno;
	if (draft)
		tree_remove(AT_FDCWD, draft, err);
	errno = cause;
	return cause == EEXIST ? path
			       : fail_null_errno(err, "the state folder cannot hold whiteouts");
}
