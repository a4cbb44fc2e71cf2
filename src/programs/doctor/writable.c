/* Whoever can replace a part of the boundary decides what it lets through. */
#include <grp.h>
#include <pwd.h>
#include <sys/xattr.h>

#include "base/text.h"
#include "base/tool.h"
#include "base/units.h"
#include "programs/doctor/host.h"
#include "runtime/runtime.h"
#include "workspace/scan/trail.h"

enum {
	ANSWER_TIMEOUT_MS = 20000
};

/* Many systems give each user a group of their own, and a umask that lets it write. */
static bool is_private_group(const char *path, const struct stat *st)
{
	const struct passwd *owner = getpwuid(st->st_uid);
	const struct group *group = getgrgid(st->st_gid);
	return owner && group && owner->pw_gid == st->st_gid && !group->gr_mem[0] &&
	       text_equal(owner->pw_name, group->gr_name) &&
	       getxattr(path, "system.posix_acl_access", NULL, 0) < 0;
}

/* The sticky bit protects only the names that exist. */
static bool lets_others_write(const char *path, const struct stat *st, bool lacks_next)
{
	if (S_ISLNK(st->st_mode) || (S_ISDIR(st->st_mode) && st->st_mode & S_ISVTX && !lacks_next))
		return false;
	return st->st_mode & S_IWOTH || (st->st_mode & S_IWGRP && !is_private_group(path, st));
}

void examine_writers(struct findings *findings, const char *check, const char *path)
{
	struct arena *arena = findings->arena;
	struct trail trail;
	struct stat st;
	trail_follow(arena, path, &trail);
	vec_each(step, &trail.steps) {
		const char *word = text_shell_word(arena, *step);
		if (lstat(*step, &st) < 0)
			continue;
		if (st.st_uid != 0 && st.st_uid != geteuid())
			finding_add(findings, check,
				    arena_printf(arena,
						 "run `chown -h %u %s`, or use a place that only "
						 "you and root own",
						 geteuid(), word),
				    "%s belongs to user %u, who could change what sandboxes run on",
				    *step, st.st_uid);
		bool is_last = step == &trail.steps.at[trail.steps.len - 1];
		if (lets_others_write(*step, &st, is_last && !trail.exists))
			finding_add(findings, check,
				    arena_printf(arena, "run `chmod go-w %s`", word),
				    "other users can write %s, and so change what sandboxes run on",
				    *step);
	}
}

char *ask_program(struct findings *findings, const char *path, const char *word)
{
	struct arena *arena = findings->arena;
	struct findings writers = { arena };
	struct tool tool = { .timeout_ms = ANSWER_TIMEOUT_MS };
	auto_buf struct buf answer = { 0 };
	struct error ignored;
	examine_writers(&writers, "", path);
	tool_add(arena, &tool, path, word);
	bool has_answered = !writers.list.len && tool_capture(tool, MIB, &answer, &ignored) == 0;
	return arena_strdup(arena, has_answered ? buf_text(&answer) : "");
}

void examine_programs(struct findings *findings)
{
	struct arena *arena = findings->arena;
	const char *path = cordon_program_path(arena);
	if (path)
		examine_writers(findings, "program-writable", path);
	array_each(helper, helper_names) {
		struct program program;
		struct error err;
		if (program_open(arena, *helper, &program, &err) < 0) {
			finding_add(findings, "program-missing", "build or install cordon again",
				    "%s is missing", *helper);
			continue;
		}
		close_fd(&program.fd);
		examine_writers(findings, "program-writable", program.path);
	}
	string_list paths = { 0 };
	for (size_t i = 0; runtime_at(i); i++) {
		string_list programs = runtime_list_programs(arena, runtime_at(i));
		vec_each(program, &programs)
			list_add_once(arena, &paths, *program);
	}
	vec_each(found, &paths)
		examine_writers(findings, "program-writable", *found);
}
