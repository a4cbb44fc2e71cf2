#include "admission/prompt.h"

#include <termios.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/commands.h"

enum {
	LONGEST_PROMPT = 1500,
	LONGEST_HINTED = 200,
	REACTION_MS = 1000
};

const char *approval_word(struct arena *arena, const char *word)
{
	auto_buf struct buf shown = { 0 };
	text_add_escaped(&shown, word, strlen(word));
	if (text_equal(buf_text(&shown), word))
		return text_shell_word(arena, word);
	buf_truncate(&shown, 0);
	while (*word) {
		size_t len = strcspn(word, "\\'");
		text_add_escaped(&shown, word, len);
		word += len;
		if (*word)
			buf_printf(&shown, "\\%c", *word++);
	}
	return arena_printf(arena, "$'%s'", buf_text(&shown));
}

static void add_field(struct buf *out, const char *label, const char *text)
{
	if (!*text)
		return;
	buf_printf(out, "  %-8s ", label);
	text_add_escaped(out, text, strlen(text));
	buf_add_byte(out, '\n');
}

static void add_word(struct arena *arena, struct buf *out, const char *label, const char *word)
{
	if (*word)
		add_field(out, label, approval_word(arena, word));
}

static void add_fields(struct arena *arena, struct buf *out, const char *label, const json_t *texts)
{
	json_each(text, texts)
		if (json_is_string(text))
			add_word(arena, out, label, json_string_value(text));
}

void approval_add_text(struct buf *out, const json_t *approval)
{
	auto_arena struct arena arena = { 0 };
	buf_printf(out, "%s, of run %s, until %s\n", json_get_text(approval, "id"),
		   json_get_text(approval, "run"), json_get_text(approval, "expires"));
	json_each(required, json_object_get(approval, "demands")) {
		const char *amount = json_get_text(required, "amount");
		add_field(out, "needs",
			  arena_printf(&arena, "%s on %s%s%s",
				       json_get_text(required, "capability"),
				       approval_word(&arena, json_get_text(required, "target")),
				       *amount ? ", amount " : "", amount));
	}
	add_field(out, "because", json_get_text(approval, "reason"));
	add_field(out, "command", json_get_text(approval, "command"));
	add_fields(&arena, out, "ref", json_object_get(approval, "refs"));
	json_each(commit, json_object_get(approval, "commits"))
		add_field(out, "commit", json_is_string(commit) ? json_string_value(commit) : "");
	add_field(out, "body", json_get_text(approval, "body"));
	if (json_get_bool(approval, "body_is_cut"))
		add_field(out, "body",
			  arena_printf(&arena, "that is only the start of %lld bytes",
				       json_get_int(approval, "size")));
	add_word(&arena, out, "program", json_get_text(approval, "program"));
	add_word(&arena, out, "user", json_get_text(approval, "user"));
	add_word(&arena, out, "folder", json_get_text(approval, "cwd"));
	add_fields(&arena, out, "env", json_object_get(approval, "env"));
	add_fields(&arena, out, "script", json_object_get(approval, "scripts"));
	if (json_get_bool(approval, "stdin"))
		add_field(out, "stdin", "the caller may send input, which is not shown");
}

static const char *shortened(struct arena *arena, const char *text)
{
	return strlen(text) > LONGEST_HINTED ? arena_printf(arena, "%.*s...", LONGEST_HINTED, text)
					     : text;
}

const char *approval_hint(struct arena *arena, const json_t *approval)
{
	const char *id = json_get_text(approval, "id");
	const char *capability = json_get_text(approval, "capability");
	const char *command = json_get_text(approval, "command");
	const char *target =
		shortened(arena, approval_word(arena, json_get_text(approval, "target")));
	const char *what =
		*command ? arena_printf(arena, "`%s`", shortened(arena, command)) : target;
	const char *why =
		text_equal(capability, CAPABILITY_OPAQUE)
			? arena_printf(arena, "cordon cannot see what %s would do", target)
		: text_equal(capability, CAPABILITY_COMMAND)
			? arena_printf(arena, "the policy asks before %s runs", target)
			: arena_printf(arena, "it counts as %s%s%s", capability,
				       *command ? " on " : "", *command ? target : "");
	return arena_printf(arena,
			    "%s waits for approval, since %s: `cordon approvals` shows it, and "
			    "`cordon approve %s` or `cordon deny %s` answers",
			    what, why, id, id);
}

bool prompt_open(struct prompt *prompt, const json_t *approval)
{
	auto_buf struct buf text = { 0 };
	struct termios modes;
	auto_close int terminal =
		isatty(STDERR_FILENO) ? open("/dev/tty", O_RDWR | O_NONBLOCK | O_CLOEXEC) : -1;
	/* A terminal that does not read by lines is in the hands of a full-screen program. */
	if (terminal < 0 || tcgetpgrp(terminal) != getpgrp() || tcgetattr(terminal, &modes) < 0 ||
	    !(modes.c_lflag & ICANON))
		return false;
	/* Earlier output may have left the text invisible, or in another character set. */
	buf_add_text(&text, "\033[0m\033(B\017\a\ncordon: approval ");
	approval_add_text(&text, approval);
	buf_add_text(&text, "cordon: allow it? [y/N] ");
	/* Only what is typed after the question counts. */
	if (text.len > LONGEST_PROMPT || tcflush(terminal, TCIFLUSH) < 0 ||
	    write(terminal, text.data, text.len) != (ssize_t)text.len)
		return false;
	prompt->terminal = take_fd(&terminal);
	return true;
}

static void tell(const struct prompt *prompt, const char *text)
{
	if (write(prompt->terminal, text, strlen(text)) < 0)
		return;
}

enum prompt_answer prompt_read(struct prompt *prompt)
{
	char line[256] = "";
	ssize_t got = read(prompt->terminal, line, sizeof line - 1);
	if (got < 0 && errno == EAGAIN)
		return PROMPT_NONE;
	if (got > 0 && steady_clock_ms() < prompt->heeded_from) {
		tell(prompt, "cordon: that may have been meant for the question before; allow this "
			     "one? [y/N] ");
		return PROMPT_NONE;
	}
	close_fd(&prompt->terminal);
	if (got < 0)
		return PROMPT_NONE;
	return !strcasecmp(line, "y\n") || !strcasecmp(line, "yes\n") ? PROMPT_YES : PROMPT_NO;
}

void prompt_withdraw(struct prompt *prompt)
{
	if (prompt->terminal < 0)
		return;
	tcflush(prompt->terminal, TCIFLUSH);
	tell(prompt, "\ncordon: that question is settled\n");
	close_fd(&prompt->terminal);
	prompt->heeded_from = steady_clock_ms() + REACTION_MS;
}
