#include "scratch.h"

#include <dirent.h>
#include <sched.h>

#include "base/tree.h"
#include "runtime/runtime.h"

static struct arena lasting;
static struct {
	char *path;
	int dir, top, current;
	bool is_entered;
} scratch;

void check_one_of(const struct parser *parsers, struct slice input)
{
	auto_arena struct arena arena = { 0 };
	uint8_t letter = 0;
	slice_take_u8(&input, &letter);
	for (; parsers->check; parsers++)
		if (parsers->letter == (char)letter)
			parsers->check(&arena, input);
	scratch_leave();
}

struct slice next_part(struct slice *input)
{
	struct slice part = *input;
	if (!slice_take_until(input, AND[0], &part))
		slice_skip(input, input->len);
	return part;
}

const char *next_text(struct arena *arena, struct slice *input)
{
	struct slice part = next_part(input);
	return part.len ? arena_strndup(arena, (const char *)part.ptr, part.len) : "";
}

static void remove_scratch(void)
{
	struct error err;
	scratch_leave();
	auto_close int parent = open(path_parent(&lasting, scratch.path), O_PATH | O_CLOEXEC);
	tree_remove(parent, path_name(scratch.path), &err);
}

const char *scratch_path(void)
{
	if (scratch.path)
		return scratch.path;
	const char *parent = path_from_env("TMPDIR");
	scratch.path = arena_printf(&lasting, "%s/cordon-fuzz-XXXXXX",
				    path_real(&lasting, parent ? parent : "/tmp"));
	require(mkdtemp(scratch.path) && atexit(remove_scratch) == 0);
	scratch.dir = open(scratch.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	scratch.top = open("/", O_PATH | O_CLOEXEC);
	scratch.current = open(".", O_PATH | O_CLOEXEC);
	return scratch.path;
}

int scratch_dir(void)
{
	scratch_path();
	return scratch.dir;
}

int scratch_clear(void)
{
	auto_arena struct arena arena = { 0 };
	string_list names = { 0 };
	struct error err;
	DIR *listing = opendir(scratch_path());
	require(listing);
	for (const struct dirent *entry; (entry = readdir(listing));)
		if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
			vec_push(&arena, &names, arena_strdup(&arena, entry->d_name));
	closedir(listing);
	vec_each(name, &names)
		require(tree_remove(scratch.dir, *name, &err) == 0);
	return scratch.dir;
}

struct run scratch_run(void)
{
	return (struct run){ RUN_ID, scratch_clear(), -1 };
}

void scratch_put(const char *path, struct slice bytes)
{
	auto_arena struct arena arena = { 0 };
	auto_close int dir = make_dirs_beneath(scratch_dir(), path_parent(&arena, path), 0700);
	require(create_file(dir, path_name(path), 0600, bytes.ptr, bytes.len) == 0);
}

bool scratch_may_be_root(void)
{
	auto_arena struct arena arena = { 0 };
	const char *users = arena_printf(&arena, "%u %u 1", geteuid(), geteuid()),
		   *groups = arena_printf(&arena, "%u %u 1", getegid(), getegid());
	return chroot("/") == 0 ||
	       (unshare(CLONE_NEWUSER) == 0 &&
		write_control(AT_FDCWD, "/proc/self/setgroups", "deny") == 0 &&
		write_control(AT_FDCWD, "/proc/self/uid_map", users) == 0 &&
		write_control(AT_FDCWD, "/proc/self/gid_map", groups) == 0 && chroot("/") == 0);
}

bool scratch_enter(void)
{
	scratch.is_entered = chroot(scratch_path()) == 0;
	require(!scratch.is_entered || chdir("/") == 0);
	return scratch.is_entered;
}

void scratch_leave(void)
{
	if (!scratch.is_entered)
		return;
	scratch.is_entered = false;
	require(fchdir(scratch.top) == 0 && chroot(".") == 0 && fchdir(scratch.current) == 0);
}

const struct policy *fixed_policy(struct policy *place, const char *const *settings)
{
	struct policy_source source = { 0 };
	struct error err;
	if (place->document)
		return place;
	for (; *settings; settings++)
		vec_push(&lasting, &source.overrides,
			 (struct override){ OVERRIDE_SET, "--set", "", *settings });
	if (policy_load(&lasting, all_runtimes, &source, place, &err) < 0)
		broken(__FILE__, __LINE__, err.text);
	return place;
}

void require_reason(const struct error *err)
{
	require(err->text[0] && strnlen(err->text, sizeof err->text) < sizeof err->text);
}

void require_printable(struct slice text)
{
	for (uint32_t point; text.len;) {
		size_t len = utf8_decode((const char *)text.ptr, text.len, &point);
		require(len && (point == '\n' || point >= ' ') && (point < 0x80 || point > 0x9f));
		slice_skip(&text, len);
	}
}
