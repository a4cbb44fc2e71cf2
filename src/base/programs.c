#include "base/programs.h"

#include <limits.h>
#include <link.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"

enum {
	MOST_SEGMENTS = 64
};

const char *const helper_names[] = { "cordon-init",   "cordon-egress", "cordon-bridge",
				     "cordon-image",  "cordon-broker", "cordon-nomad",
				     "cordon-parser", "cordon-tools",  "cordon-otlp",
				     "cordon-attest" };
/* In a build, and once installed. */
static const char *const folders[] = { ".", "../libexec/cordon" };
static const char *handed_over_by;

const char *cordon_program_path(struct arena *arena)
{
	char path[PATH_MAX];
	if (handed_over_by)
		return handed_over_by;
	ssize_t len = readlink("/proc/self/exe", path, sizeof path);
	return len > 0 ? arena_strndup(arena, path, (size_t)len) : NULL;
}

static const char *place_in(struct arena *arena, const char *own, const char *folder,
			    const char *name)
{
	return path_clean(arena, path_parent(arena, own), path_join(arena, folder, name));
}

void programs_add_places(struct arena *arena, string_list *paths)
{
	const char *own = cordon_program_path(arena);
	if (!own)
		return;
	vec_push(arena, paths, own);
	array_each(name, helper_names)
		array_each(folder, folders) {
			const char *place = place_in(arena, own, *folder, *name);
			vec_push(arena, paths, place);
			if (access(place, F_OK) == 0)
				break;
		}
}

int program_open(struct arena *arena, const char *name, struct program *program, struct error *err)
{
	const char *own = cordon_program_path(arena);
	if (!own)
		return fail_errno(err, "cannot find cordon's own programs through /proc/self/exe");
	array_each(folder, folders) {
		program->path = place_in(arena, own, *folder, name);
		program->fd = open(program->path, O_PATH | O_CLOEXEC);
		if (program->fd >= 0)
			return 0;
		if (is_shortage(errno))
			return fail_errno(err, "cannot open %s", program->path);
	}
	return fail(
		err,
		"%s is neither beside %s nor in ../libexec/cordon; build or install cordon again",
		name, own);
}

int program_hand_over(struct arena *arena, const char *name, char **argv, struct error *err)
{
	struct program program;
	if (program_open(arena, name, &program, err) < 0)
		return -1;
	close(program.fd);
	argv[0] = (char *)cordon_program_path(arena);
	execv(program.path, argv);
	return fail_errno(err, "cannot start %s", program.path);
}

/* Without the path of `cordon`, a sandbox could not be kept from writing that file. */
int program_take_over(char **argv, struct error *err)
{
	struct stat named, own;
	if (!argv[0] || argv[0][0] != '/' || stat(argv[0], &named) < 0 ||
	    stat("/proc/self/exe", &own) < 0 ||
	    (named.st_dev == own.st_dev && named.st_ino == own.st_ino))
		return fail(err, "this program is started by cordon; run `cordon` itself");
	handed_over_by = argv[0];
	return 0;
}

const char *program_loader(struct arena *arena, int fd)
{
	ElfW(Ehdr) header;
	ElfW(Phdr) segments[MOST_SEGMENTS];
	char path[256] = "";
	if (pread(fd, &header, sizeof header, 0) != sizeof header ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
	    header.e_phentsize != sizeof *segments || header.e_phnum > MOST_SEGMENTS)
		return NULL;
	size_t size = header.e_phnum * sizeof *segments;
	if (pread(fd, segments, size, (off_t)header.e_phoff) != (ssize_t)size)
		return NULL;
	for (size_t i = 0; i < header.e_phnum; i++) {
		if (segments[i].p_type != PT_INTERP)
			continue;
		ssize_t got = pread(fd, path, sizeof path - 1, (off_t)segments[i].p_offset);
		return got > 0 && *path ? arena_strdup(arena, path) : NULL;
	}
	return "";
}
