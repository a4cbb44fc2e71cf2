/* What the commands that work on runs share. */
#include "base/text.h"
#include "base/units.h"
#include "cli/cli.h"
#include "sandbox/recover.h"

int open_state(const struct invocation *call, struct store *store, struct error *err)
{
	if (store_open(call->arena, store, err) < 0)
		return -1;
	recover_runs(call->arena, store, false);
	return 0;
}

const char *shown_command(struct arena *arena, const json_t *event)
{
	auto_buf struct buf line = { 0 };
	size_t index;
	json_t *word;
	json_array_foreach(json_object_get(event, "argv"), index, word)
		buf_printf(&line, "%s%s", index ? " " : "",
			   text_shell_word(arena,
					   json_is_string(word) ? json_string_value(word) : ""));
	return arena_strdup(arena, buf_text(&line));
}

json_t *read_json_argument(const char *path, size_t limit, const char *what, struct error *err)
{
	auto_buf struct buf text = { 0 };
	auto_close int fd = text_equal(path, "-") ? dup(STDIN_FILENO)
						  : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	json_error_t problem;
	if (fd < 0 || read_all(fd, limit, &text) < 0) {
		if (errno == EFBIG)
			error_format(err, 0, "%s: %s may be at most %s", path, what,
				     format_size(limit).text);
		else
			error_format(err, errno, "cannot read %s in %s", what, path);
		return NULL;
	}
	size_t mark = text_starts(buf_text(&text), "\xef\xbb\xbf") ? 3 : 0;
	json_t *value = json_loadb(buf_text(&text) + mark, text.len - mark, JSON_REJECT_DUPLICATES,
				   &problem);
	if (!value)
		error_format(err, 0, "%s:%d:%d: %s must be JSON in UTF-8: %s", path, problem.line,
			     problem.column, what, problem.text);
	return value;
}
