/* The live view at a terminal: the runs, the selected one's approval, and the latest events. */
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>

#include "admission/prompt.h"
#include "base/file.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "base/units.h"
#include "client/converse.h"
#include "client/stop.h"
#include "programs/watch/feed.h"

#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l"
#define LEAVE_SCREEN "\033[?7h\033[?25h\033[?1049l"
enum {
	REFRESH_MS = 200,
	READING_MS = 700, /* a key that comes sooner was meant for what stood there before */
	KEPT_BYTES = 64 << 10
};

struct view_state {
	struct watch_feed *feed;
	struct winsize size;
	char selected[RUN_ID_LEN + 1], stopping[RUN_ID_LEN + 1];
	char shown[64]; /* the approval on the screen, or "" */
	bool is_shown_whole, is_new;
	int64_t quiet_since; /* with neither a new request nor a key that was too early */
	struct error note;
	struct buf page, last_page;
	unsigned rows_used;
};

static struct watched *selected_run(struct view_state *view)
{
	struct watched *first = view->feed->runs, *waiting = NULL;
	for (struct watched *each = first; each; each = each->next) {
		if (text_equal(each->run.id, view->selected))
			return each;
		waiting = !waiting && each->waiting ? each : waiting;
	}
	snprintf(view->selected, sizeof view->selected, "%s",
		 waiting ? waiting->run.id
		 : first ? first->run.id
			 : "");
	return waiting ? waiting : first;
}

/* Counts characters as columns. Where some are wider, the terminal cuts the rest. */
static size_t part_that_fits(const char *text, size_t len, unsigned columns)
{
	size_t at = 0;
	for (; at < len && ((text[at] & 0xc0) == 0x80 || columns--); at++)
		continue;
	return at;
}

static void add_row(struct view_state *view, const char *style, const char *escaped, size_t len)
{
	bool is_styled = *style && !getenv("NO_COLOR");
	bool is_cut = part_that_fits(escaped, len, view->size.ws_col) < len;
	if (is_cut)
		len = part_that_fits(escaped, len, view->size.ws_col - 1U);
	if (view->rows_used++ < view->size.ws_row)
		buf_printf(&view->page, "%s\033[K%s%.*s%s%s", view->rows_used > 1 ? "\r\n" : "",
			   is_styled ? style : "", (int)len, escaped, is_cut ? ">" : "",
			   is_styled ? "\033[m" : "");
}

static void add_text_row(struct view_state *view, const char *style, const char *text)
{
	auto_buf struct buf escaped = { 0 };
	text_add_escaped(&escaped, text, strlen(text));
	add_row(view, style, buf_text(&escaped), escaped.len);
}

static void add_runs(struct view_state *view, struct arena *arena, const struct watched *selected)
{
	unsigned count = 0, place = 0, room = view->size.ws_row / 4 + 1, index = 0;
	int64_t now = wall_clock_ms();
	for (const struct watched *each = view->feed->runs; each; each = each->next, count++)
		place = each == selected ? count : place;
	if (view->feed->batch)
		add_text_row(view, "\033[1m", view->feed->batch->id);
	add_text_row(view, "\033[1m", feed_describe(arena, view->feed));
	for (const struct watched *each = view->feed->runs; each; each = each->next, index++)
		if (index / room == place / room)
			add_text_row(
				view, each == selected ? "\033[7m" : "",
				arena_printf(arena, "%c %-16s %-7s %6s  %s",
					     each == selected ? '>' : ' ', each->label,
					     each->waiting > 0 ? "WAITS" : watched_state(each),
					     format_elapsed(each->started_at
								    ? (now - each->started_at) /
									      1000 * 1000
								    : 0)
						     .text,
					     watched_budgets(arena, each)));
}

/* Broken into rows by bytes, of which no character has fewer than it has columns. */
static void add_wrapped(struct view_state *view, const char *text)
{
	while (*text) {
		size_t len = strcspn(text, "\n");
		len = MIN(len, view->size.ws_col);
		while (len > 1 && (text[len] & 0xc0) == 0x80)
			len--;
		add_row(view, "\033[33m", text, len);
		text += len + (text[len] == '\n');
	}
}

static void add_approval(struct view_state *view, struct arena *arena,
			 const struct watched *selected)
{
	AUTO(call_close) struct call request = NO_CALL;
	struct order order = order_of(arena, REQUEST_APPROVALS, NULL, 0);
	auto_buf struct buf text = { 0 };
	struct error ignored;
	if (selected && selected->waiting > 0)
		call_briefly(&request, &selected->run, &order, &ignored);
	const json_t *approval = json_array_get(request.reply, 0);
	view->is_new =
		!view->is_shown_whole || !text_equal(view->shown, json_get_text(approval, "id"));
	snprintf(view->shown, sizeof view->shown, "%s", json_get_text(approval, "id"));
	if (approval)
		approval_add_text(&text, approval);
	add_wrapped(view, buf_text(&text));
	view->is_shown_whole = view->rows_used <= view->size.ws_row;
}

static void add_latest(struct view_state *view)
{
	struct buf *lines = &view->feed->lines;
	const char *text = buf_text(lines), *start = text + lines->len;
	for (unsigned rows = view->rows_used; rows < view->size.ws_row && start > text; rows++)
		for (start--; start > text && start[-1] != '\n';)
			start--;
	for (const char *end; (end = strchr(start, '\n')); start = end + 1)
		add_row(view, "", start, (size_t)(end - start));
	if (lines->len > 2 * (size_t)KEPT_BYTES)
		buf_drop_front(lines,
			       (size_t)(strchr(text + lines->len - KEPT_BYTES, '\n') + 1 - text));
}

static void draw(struct view_state *view)
{
	auto_arena struct arena arena = { 0 };
	const struct watched *selected = selected_run(view);
	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &view->size) < 0 || !view->size.ws_row ||
	    !view->size.ws_col)
		view->size = (struct winsize){ 24, 80 };
	buf_truncate(&view->page, 0);
	buf_add_text(&view->page, "\033[H");
	view->rows_used = 0;
	add_runs(view, &arena, selected);
	add_text_row(
		view, "\033[1m",
		*view->note.text
			? view->note.text
			: "j/k select   n next waiting   a approve   d deny   s stop   q quit");
	add_approval(view, &arena, selected);
	add_latest(view);
	buf_add_text(&view->page, view->rows_used < view->size.ws_row ? "\r\n\033[J" : "");
	if (text_equal(view->page.data, buf_text(&view->last_page)))
		return;
	write_all(STDOUT_FILENO, view->page.data, view->page.len);
	buf_truncate(&view->last_page, 0);
	buf_add_text(&view->last_page, view->page.data);
}

static void move_selection(struct view_state *view, const struct watched *selected, char key)
{
	const struct watched *chosen = NULL;
	for (const struct watched *each = view->feed->runs; each && key == 'k'; each = each->next)
		chosen = each->next == selected ? each : chosen;
	for (const struct watched *each = selected->next; each && key != 'k' && !chosen;
	     each = each->next)
		chosen = key == 'j' || each->waiting ? each : NULL;
	for (const struct watched *each = view->feed->runs; each && key == 'n' && !chosen;
	     each = each->next)
		chosen = each->waiting ? each : NULL;
	if (chosen && chosen != selected) {
		snprintf(view->selected, sizeof view->selected, "%s", chosen->run.id);
		view->shown[0] = '\0';
	}
}

static void obey(struct view_state *view, char key)
{
	const struct watched *selected = selected_run(view);
	view->note.text[0] = '\0';
	if (*view->stopping && key == 'y')
		ask_to_stop(view->feed->store, view->stopping, &view->note);
	view->stopping[0] = '\0';
	if (!selected)
		return;
	if (key == 'j' || key == 'k' || key == 'n') {
		move_selection(view, selected, key);
	} else if (key == 's') {
		snprintf(view->stopping, sizeof view->stopping, "%s", selected->run.id);
		error_format(&view->note, 0, "stop %s? y confirms", selected->label);
	} else if ((key == 'a' || key == 'd') && !*view->shown) {
		error_format(&view->note, 0, "%s waits for no approval", selected->label);
	} else if (key == 'a' && !view->is_shown_whole) {
		error_format(&view->note, 0,
			     "it does not fit here; read it with `cordon approvals`");
	} else if ((key == 'a' || key == 'd') &&
		   steady_clock_ms() - view->quiet_since < READING_MS) {
		view->quiet_since = steady_clock_ms();
		error_format(&view->note, 0, "this request is new; read it, and press again");
	} else if (key == 'a' || key == 'd') {
		send_answer(&selected->run, view->shown, key == 'a' ? ANSWER_ONCE : ANSWER_DENY,
			    "terminal", &view->note);
	}
}

/* An arrow counts as its letter, and more than one key at once as none, since it was pasted. */
static char read_key(struct view_state *view)
{
	char keys[64] = "";
	ssize_t got = read(STDIN_FILENO, keys, sizeof keys - 1);
	if (got <= 0)
		return 'q';
	if (got == 1)
		return keys[0];
	if (text_equal(keys, "\033[A"))
		return 'k';
	if (text_equal(keys, "\033[B"))
		return 'j';
	/* The rest of it may come as a single byte. */
	view->quiet_since = steady_clock_ms();
	view->stopping[0] = view->note.text[0] = '\0';
	tcflush(STDIN_FILENO, TCIFLUSH);
	return '\0';
}

int watch_on_terminal(struct watch_feed *feed, struct error *err)
{
	struct view_state view = { .feed = feed };
	struct termios saved, raw;
	sigset_t set = SIGNAL_SET(SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP);
	auto_close int signals = signalfd(-1, &set, SFD_CLOEXEC);
	if (signals < 0 || sigprocmask(SIG_BLOCK, &set, NULL) < 0 ||
	    tcgetattr(STDIN_FILENO, &saved) < 0)
		return fail_errno(err, "cannot use the terminal");
	raw = saved;
	raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	tcsetattr(STDIN_FILENO, TCSAFLUSH, &raw);
	write_all(STDOUT_FILENO, ENTER_SCREEN, strlen(ENTER_SCREEN));
	for (feed_advance(feed); !feed->is_over; feed_advance(feed)) {
		struct pollfd events[] = { { STDIN_FILENO, POLLIN }, { signals, POLLIN } };
		draw(&view);
		if (view.is_new)
			view.quiet_since = steady_clock_ms();
		poll(events, ARRAY_LEN(events), REFRESH_MS);
		char key = '\0';
		if (events[0].revents)
			key = read_key(&view);
		if (key == 'q' || events[1].revents)
			break;
		if (key)
			obey(&view, key);
	}
	write_all(STDOUT_FILENO, LEAVE_SCREEN, strlen(LEAVE_SCREEN));
	tcsetattr(STDIN_FILENO, TCSAFLUSH, &saved);
	buf_free(&view.page);
	buf_free(&view.last_page);
	return 0;
}
