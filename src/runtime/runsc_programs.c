#include "runtime/runsc_programs.h"

#include <link.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "runtime/runsc.h"

enum {
	MOST_SIDECARS = 32,
	MOST_SEGMENTS = 64
};

bool is_static_program(int fd)
{
	ElfW(Ehdr) header;
	ElfW(Phdr) segments[MOST_SEGMENTS];
	if (pread(fd, &header, sizeof header, 0) != sizeof header ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
	    header.e_phentsize != sizeof *segments || header.e_phnum > MOST_SEGMENTS)
		return false;
	size_t size = header.e_phnum * sizeof *segments;
	if (pread(fd, segments, size, (off_t)header.e_phoff) != (ssize_t)size)
		return false;
	for (size_t i = 0; i < header.e_phnum; i++)
		if (segments[i].p_type == PT_INTERP)
			return false;
	return true;
}

/* A loader or a shell would be looked for in the view, and so could be the image's. */
static int require_static(int fd, const char *path, struct error *err)
{
	return is_static_program(fd)
		       ? 0
		       : fail(err,
			      "%s is not a static program, so it would run the sandbox's own files "
			      "outside gVisor; install a static build of gVisor",
			      path);
}

/* Each file is bound by itself, since a link in a bound folder would resolve in the view. */
static int add_sidecar(struct arena *arena, const struct launch *launch, const char *path,
		       json_t *digests, struct error *err)
{
	struct share share = { path, path_join(arena, RUNSC_SIDECARS, path_name(path)) };
	auto_close int fd = open_regular(AT_FDCWD, path, 0);
	if (fd < 0 || fstat(fd, &share.st) < 0)
		return fail_errno(err, "cannot open %s", path);
	/* runsc would not start it either. */
	if (!(share.st.st_mode & 0111))
		return 0;
	const char *digest;
	if (launch->check_program(launch->user, path, err) < 0 ||
	    require_static(fd, path, err) < 0 ||
	    !(digest = known_digest(arena, launch->store, fd, err)))
		return -1;
	json_put(digests, path_name(path), json_text(digest));
	vec_push(arena, &launch->view->files, (struct generated){ share.at, "" });
	vec_push(arena, &launch->view->shares, share);
	return 0;
}

int runsc_list_sidecars(struct arena *arena, const char *runsc, string_list *paths,
			struct error *err)
{
	const char *folder =
		path_join(arena, path_parent(arena, path_real_so_far(arena, runsc)), "gvisor-bin");
	string_list names = { 0 };
	if (list_folder(arena, AT_FDCWD, folder, &names) < 0 && errno != ENOENT)
		return fail_errno(err, "cannot list %s", folder);
	if (names.len > MOST_SIDECARS)
		return fail(err, "%s has more than %d files", folder, MOST_SIDECARS);
	vec_each(name, &names)
		vec_push(arena, paths, path_join(arena, folder, *name));
	return 0;
}

json_t *runsc_admit_programs(struct arena *arena, const struct launch *launch, struct error *err)
{
	const struct program *runsc = &launch->runtime_program;
	json_auto_t *digests = json_object();
	string_list paths = { 0 };
	if (require_static(runsc->fd, runsc->path, err) < 0 ||
	    runsc_list_sidecars(arena, runsc->path, &paths, err) < 0)
		return NULL;
	vec_each(path, &paths)
		if (add_sidecar(arena, launch, *path, digests, err) < 0)
			return NULL;
	return json_incref(digests);
}
