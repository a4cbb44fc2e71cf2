#include "stdio/dialog.h"

#include <sodium.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

#define CSI "\x1b["
/* Undoes all that could hide the text or change the keys. The colours cannot be redefined. */
#define USUAL_MODES \
	CSI "?2026l" CSI "?6l" CSI "?69l" CSI "r" CSI "4l" CSI "?7h" CSI "?25h" \
	    "\x1b(B\x0f" CSI ">0u"
#define COLOURS CSI "0;97;44m"

enum {
	QUIET_MS = 700, /* since the last key, so that the question swallows none */
	LONGEST_DELAY_MS = 4000,
	RETRY_MS = 100,
	REDRAW_MS = 150,
	WRITE_MS = 200,
	LEAST_NUMBER = 100,
	NUMBERS = 900,
	CTRL_C = 3
};

/* A terminal that has stopped must not hold the supervisor. */
static void write_text(const struct dialog *dialog, const struct buf *text)
{
	for (struct slice rest = slice_of(text);
	     rest.len && poll(&(struct pollfd){ dialog->terminal, POLLOUT }, 1, WRITE_MS) > 0;) {
		ssize_t sent = write(dialog->terminal, rest.ptr, rest.len);
		if (sent < 0 && errno != EAGAIN)
			return;
		slice_skip(&rest, sent < 0 ? 0 : (size_t)sent);
	}
}

static bool is_about_host(const struct dialog *dialog)
{
	return text_equal(json_get_text(dialog->question, "capability"), CAPABILITY_UNKNOWN_HOST);
}

static void draw_numbers(struct dialog *dialog)
{
	bool has_project = is_about_host(dialog) && dialog->approvals->context->policy->client.home;
	unsigned *numbers = dialog->numbers;
	do {
		for (enum answer answer = ANSWER_ONCE; answer < ANSWER_COUNT; answer++)
			numbers[answer] = LEAST_NUMBER + randombytes_uniform(NUMBERS);
		/* So that one slip of a finger is no other answer. */
	} while (numbers[ANSWER_ONCE] / 100 == numbers[ANSWER_FOR_RUN] / 100 ||
		 numbers[ANSWER_ONCE] / 100 == numbers[ANSWER_FOR_PROJECT] / 100 ||
		 numbers[ANSWER_FOR_RUN] / 100 == numbers[ANSWER_FOR_PROJECT] / 100);
	numbers[ANSWER_FOR_PROJECT] *= has_project;
}

static void add_question(const struct dialog *dialog, struct buf *out)
{
	const char *target = json_get_text(dialog->question, "target");
	if (is_about_host(dialog)) {
		buf_add_text(out, "cordon: the sandbox wants to connect to\n\n  ");
		text_add_escaped(out, target, strlen(target));
		buf_add_text(out, "\n\nThat host could be sent whatever the sandbox can read.\n");
	} else {
		buf_add_text(out, "cordon: approval ");
		approval_add_text(out, dialog->question);
	}
}

static void add_answers(const struct dialog *dialog, struct buf *out)
{
	static const char *const words[ANSWER_COUNT] = { [ANSWER_ONCE] = "allow once",
							 [ANSWER_FOR_RUN] = "allow for this run",
							 [ANSWER_FOR_PROJECT] =
								 "allow always for this project" };
	buf_add_byte(out, '\n');
	for (enum answer answer = ANSWER_ONCE; answer < ANSWER_COUNT; answer++)
		if (dialog->numbers[answer])
			buf_printf(out, "  %3u  %s\n", dialog->numbers[answer], words[answer]);
	buf_printf(out, "    0  deny%s\n\n", is_about_host(dialog) ? " for this run" : "");
	text_add_escaped(out, dialog->remark.text, strlen(dialog->remark.text));
	buf_printf(out, "%sType a number, and Enter: %s", *dialog->remark.text ? "\n" : "",
		   dialog->typed);
}

/* No character is wider than its bytes are many. */
static bool fits(const struct dialog *dialog, const struct buf *text)
{
	size_t rows = 1;
	for (struct slice rest = slice_of(text), line; slice_take_until(&rest, '\n', &line);)
		rows += 1 + line.len / MAX(dialog->columns, 1);
	return rows <= dialog->rows;
}

static void draw(struct dialog *dialog)
{
	auto_buf struct buf text = { 0 }, screen = { 0 };
	add_question(dialog, &text);
	add_answers(dialog, &text);
	/* What cannot be seen whole cannot be allowed here. */
	if (!fits(dialog, &text)) {
		memset(dialog->numbers, 0, sizeof dialog->numbers);
		buf_truncate(&text, 0);
		buf_printf(&text,
			   "cordon: a request is too long for this window. Enlarge it, or in "
			   "another, run\n"
			   "`cordon approvals` and `cordon approve %s`.\n",
			   json_get_text(dialog->question, "id"));
		add_answers(dialog, &text);
	}
	buf_add_text(&screen, COLOURS CSI "H" CSI "2J");
	for (size_t i = 0; i < text.len; i++)
		buf_printf(&screen, "%s%c", text.data[i] == '\n' ? "\r" : "", text.data[i]);
	write_text(dialog, &screen);
}

static void open_dialog(struct dialog *dialog, struct relay *relay, const json_t *question)
{
	auto_buf struct buf start = { 0 };
	auto_close int terminal =
		open(fd_path(STDOUT_FILENO).text, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	/* After su, the terminal is another user's, and only the inherited descriptor reaches it.
	 */
	terminal = terminal < 0 ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0) : terminal;
	if (terminal < 0 || !(dialog->workload = relay_borrow(relay, &dialog->keys)))
		return;
	dialog->terminal = take_fd(&terminal);
	dialog->relay = relay;
	dialog->question = json_incref((json_t *)question);
	dialog->rows = dialog->columns = 0;
	dialog->typed[0] = dialog->remark.text[0] = '\0';
	dialog->show_by = 0;
	/* The terminal itself keeps a main screen. An alternate one the workload must draw again.
	 */
	buf_add_text(&start, terminal_is_on_alternate_screen(dialog->workload)
				     ? "\a\x1b"
				       "7" USUAL_MODES
				     : "\a" CSI "?1049h" USUAL_MODES);
	write_text(dialog, &start);
}

static void send_size(const struct dialog *dialog, uint32_t rows, uint32_t columns)
{
	channel_post_message(dialog->init, MESSAGE_RESIZE, MAIN_COMMAND,
			     (struct message){ { rows, columns } }, -1);
}

void dialog_close(struct dialog *dialog)
{
	auto_buf struct buf end = { 0 };
	if (dialog->terminal < 0)
		return;
	bool needs_redraw = terminal_is_on_alternate_screen(dialog->workload);
	buf_add_text(&end, CSI "<u" CSI "0m" CSI "2J");
	terminal_filter_resume(dialog->workload, &end);
	buf_add_text(&end, needs_redraw ? "\x1b"
					  "8"
					: CSI "?1049l");
	write_text(dialog, &end);
	/* Only a real change of size makes every such program draw all of its screen. */
	if (needs_redraw && dialog->columns > 1) {
		send_size(dialog, dialog->rows, dialog->columns - 1);
		dialog->redraw_at = steady_clock_ms() + REDRAW_MS;
	}
	close_fd(&dialog->terminal);
	json_decref(dialog->question);
	dialog->question = NULL;
	relay_give_back(dialog->relay);
}

static void give_answer(struct dialog *dialog, enum answer answer)
{
	if (approvals_answer(dialog->approvals, json_get_text(dialog->question, "id"), answer,
			     "terminal", &(struct ucred){ getpid(), getuid() },
			     &dialog->remark) == 0)
		dialog_close(dialog);
}

static void take_entry(struct dialog *dialog)
{
	unsigned long number = strtoul(dialog->typed, NULL, 10);
	bool is_denial = text_equal(dialog->typed, "0");
	dialog->typed[0] = '\0';
	if (is_denial) {
		give_answer(dialog, is_about_host(dialog) ? ANSWER_DENY_FOR_RUN : ANSWER_DENY);
		return;
	}
	if (number < LEAST_NUMBER)
		return;
	error_format(&dialog->remark, 0, "That was none of them. These are new.");
	for (enum answer answer = ANSWER_ONCE; answer < ANSWER_COUNT; answer++)
		if (dialog->terminal >= 0 && dialog->numbers[answer] == number)
			give_answer(dialog, answer);
	if (dialog->terminal >= 0)
		draw_numbers(dialog);
}

static void take_key(struct dialog *dialog, char key)
{
	size_t len = strlen(dialog->typed);
	if (key == CTRL_C || key == '\x1b')
		give_answer(dialog, ANSWER_DENY);
	else if (key == '\r' || key == '\n')
		take_entry(dialog);
	else if (key >= '0' && key <= '9' && len + 1 < sizeof dialog->typed)
		memcpy(dialog->typed + len, (char[]){ key, '\0' }, 2);
	else
		dialog->typed[len && (key == '\b' || key == '\x7f') ? len - 1 : 0] = '\0';
}

static void read_keys(void *user, short events)
{
	struct dialog *dialog = user;
	char keys[256];
	ssize_t got = dialog->terminal < 0 ? 0 : read(dialog->keys, keys, sizeof keys);
	for (ssize_t i = 0; i < got && dialog->terminal >= 0; i++)
		take_key(dialog, keys[i]);
	if (dialog->terminal >= 0)
		draw(dialog);
}

static bool is_time_to_show(struct dialog *dialog, const struct relay *relay, struct loop *loop)
{
	dialog->show_by = dialog->show_by ? dialog->show_by : loop->now + LONGEST_DELAY_MS;
	loop_wake_in(loop, RETRY_MS);
	return !dialog->redraw_at &&
	       loop->now >= MIN(dialog->show_by, relay_typed_at(relay) + QUIET_MS);
}

void dialog_tick(struct dialog *dialog, const struct console *console, struct relay *relay,
		 struct loop *loop)
{
	const json_t *question = dialog->approvals->has_dialog && console->raw
					 ? approvals_oldest(dialog->approvals)
					 : NULL;
	uint32_t rows = 0, columns = 0;
	if (dialog->question != question)
		dialog_close(dialog);
	if (!question)
		dialog->show_by = 0;
	if (!question && !dialog->redraw_at)
		return;
	console_size(console, &rows, &columns);
	if (loop_is_due(loop, dialog->redraw_at)) {
		send_size(dialog, rows, columns);
		dialog->redraw_at = 0;
	}
	if (question && dialog->terminal < 0 && is_time_to_show(dialog, relay, loop))
		open_dialog(dialog, relay, question);
	/* A serial line states no size. */
	rows = rows ? rows : 24;
	columns = columns ? columns : 80;
	if (dialog->terminal < 0 || (rows == dialog->rows && columns == dialog->columns))
		return;
	dialog->rows = rows;
	dialog->columns = columns;
	draw_numbers(dialog);
	draw(dialog);
}

void dialog_watch(struct dialog *dialog, struct loop *loop)
{
	if (dialog->terminal >= 0)
		loop_watch(loop, (struct watcher){ dialog->keys, POLLIN, read_keys, dialog });
}
