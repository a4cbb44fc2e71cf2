#include "programs/init/files.h"

#include <limits.h>

#include "base/text.h"
#include "base/walk.h"
#include "programs/init/layer.h"
#include "programs/init/subreaper.h"
#include "wire/bundle.h"

enum {
	MOST_LISTED = 10000
};

struct lister {
	struct arena *arena;
	unsigned long depth;
	string_list lines;
};

static int list_entry(void *user, struct walk_entry *entry, struct error *err)
{
	struct lister *lister = user;
	auto_buf struct buf line = { 0 };
	char target[PATH_MAX + 1] = "";
	struct stat st;
	if (lister->lines.len > MOST_LISTED)
		return WALK_SKIP;
	text_add_escaped(&line, entry->path, strlen(entry->path));
	if (entry->type == DT_DIR) {
		buf_add_byte(&line, '/');
	} else if (readlinkat(entry->folder->fd, entry->name, target, PATH_MAX) > 0) {
		buf_add_text(&line, " -> ");
		text_add_escaped(&line, target, strlen(target));
	} else if (fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) == 0) {
		buf_printf(&line, st.st_mode & 0777 ? "\t%lld" : "\thidden", (long long)st.st_size);
	}
	vec_push(lister->arena, &lister->lines, arena_strdup(lister->arena, line.data));
	entry->flags = entry->folder->flags + 1;
	return entry->flags < lister->depth && !text_equal(entry->name, ".git") ? WALK_ON
										: WALK_SKIP;
}

static int pass_over(void *user, struct walk_entry *entry, struct error *err)
{
	return WALK_ON;
}

static int list(const char *path, const char *depth, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf text = { 0 };
	struct lister lister = { &arena, strtoul(depth, NULL, 10) };
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	auto_close int folder = open_beneath(slash, path + 1, O_PATH | O_DIRECTORY);
	if (folder < 0)
		return fail_errno(err, "cannot list %s", path);
	if (walk_tree(folder,
		      &(struct walker){ &lister, .visit = list_entry, .unreadable = pass_over },
		      err) < 0)
		return fail_within(err, "%s", path);
	vec_sort(&lister.lines, compare_strings);
	vec_each(line, &lister.lines)
		buf_printf(&text, "%s\n", *line);
	if (lister.lines.len > MOST_LISTED)
		buf_printf(&text, "[... the listing stops at %d entries ...]\n", MOST_LISTED);
	return write_all(STDOUT_FILENO, text.data, text.len) < 0
		       ? fail_errno(err, "cannot send the listing")
		       : 0;
}

/* The input also ends when the supervisor dies, so it says when that end is the true one. */
static void await_assent(void)
{
	sigset_t awaited;
	sigemptyset(&awaited);
	sigaddset(&awaited, SUBREAPER_SIGNAL);
	while (sigwaitinfo(&awaited, NULL) < 0)
		continue;
}

static int do_task(const struct spawn *spawn, int changes, struct error *err)
{
	const char *path = spawn->argv.at[0], *second = spawn->argv.at[1] ? spawn->argv.at[1] : "";
	switch (spawn->operation) {
	case OPERATION_READ:
		return stream_from_file(path, STDOUT_FILENO, err);
	case OPERATION_WRITE:
		return stream_to_file(STDIN_FILENO, path, await_assent, err);
	case OPERATION_LIST:
		return list(path, second, err);
	case OPERATION_PACK:
		return bundle_pack(path, STDOUT_FILENO, err);
	case OPERATION_COMMIT:
		return layer_write(changes, &spawn->argv, &spawn->env, STDOUT_FILENO, err);
	default:
		return bundle_unpack(STDIN_FILENO, path, second, true, err);
	}
}

int files_do(const struct spawn *spawn, int changes)
{
	struct error err;
	if (do_task(spawn, changes, &err) == 0)
		return 0;
	say("%s", err.text);
	return EXIT_REFUSED;
}
