#include "client/converse.h"

#include <poll.h>
#include <signal.h>
#include <sys/sysmacros.h>

#include "admission/prompt.h"
#include "base/file.h"
#include "base/interrupt.h"
#include "base/read_ahead.h"
#include "base/text.h"
#include "stdio/console.h"
#include "stdio/terminal_filter.h"

enum {
	TIMEOUT_SECONDS = 5,
	BACKGROUND_RETRY_MS = 200
};

struct outlet {
	int fd;
	bool is_known, is_terminal;
	struct terminal_filter filter;
};

struct conversation {
	struct call *call;
	const struct run *run;
	struct read_ahead input;
	bool is_in_background, has_started;
	struct outlet outlets[2];
	struct console console; /* zeroed unless the command has a terminal */
	struct prompt prompt;
	json_t *question;
};

static const int passed_on[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT };
static volatile sig_atomic_t caught, caught_before, is_resized;
static struct call *suspensible;

/* The alarm ends a caller that is stuck on its own output, and that hangs up. */
static void on_signal(int number)
{
	if (caught_before++ || number == SIGTERM || number == SIGHUP)
		alarm(TIMEOUT_SECONDS);
	caught = number;
	/* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): it only sets a flag */
	interrupt_note(number);
}

static void on_resize(int number)
{
	is_resized = true;
}

static void allow_suspension(bool allowed)
{
	sigset_t set = SIGNAL_SET(SIGTSTP);
	sigprocmask(allowed ? SIG_UNBLOCK : SIG_BLOCK, &set, NULL);
}

static void signal_now(int number)
{
	struct error ignored;
	call_signal(suspensible, number);
	channel_flush_fully(&suspensible->channel, &ignored);
}

/*
 * It acts in the handler, since a pager that has stopped can hold a write for ever. So the signal
 * is allowed only in ppoll and in that write, where neither the channel nor the heap is in use.
 */
static void on_suspend(int number)
{
	int cause = errno;
	struct sigaction own;
	signal_now(SIGSTOP);
	sigaction(number, &(struct sigaction){ .sa_handler = SIG_DFL }, &own);
	(void)raise(number);
	allow_suspension(true);
	allow_suspension(false);
	sigaction(number, &own, NULL);
	signal_now(SIGCONT);
	errno = cause;
}

int send_answer(const struct run *run, const char *id, enum answer answer, const char *by,
		struct error *err)
{
	auto_arena struct arena arena = { 0 };
	AUTO(call_close) struct call call = NO_CALL;
	struct order order = order_of(&arena, REQUEST_ANSWER,
				      (const char *[]){ id, answer_names[answer], by }, 3);
	return call_briefly(&call, run, &order, err);
}

static int show(struct outlet *outlet, struct slice bytes, struct error *err)
{
	auto_buf struct buf filtered = { 0 };
	if (!outlet->is_known)
		outlet->is_terminal = isatty(outlet->fd);
	outlet->is_known = true;
	if (outlet->is_terminal) {
		terminal_filter_add(&outlet->filter, (const char *)bytes.ptr, bytes.len, &filtered);
		bytes = slice_of(&filtered);
	}
	allow_suspension(true);
	int status = write_all(outlet->fd, bytes.ptr, bytes.len);
	allow_suspension(false);
	return status < 0 ? fail_errno(err, "cannot write the command's output") : 0;
}

/* Once a step has run, the terminal has been the workload's to draw on and to read. */
static void handle_question(struct conversation *talk, struct slice bytes, bool is_own)
{
	auto_arena struct arena arena = { 0 };
	json_auto_t *question = json_parse(bytes);
	if (talk->call->is_announced_elsewhere)
		return;
	if (is_own && !talk->has_started && !json_get_bool(question, "delegated") &&
	    isatty(STDIN_FILENO) && prompt_open(&talk->prompt, question)) {
		json_decref(talk->question);
		talk->question = json_incref(question);
		return;
	}
	if (isatty(STDERR_FILENO))
		(void)write_all(STDERR_FILENO, "\a", 1);
	if (talk->console.raw)
		console_say(&talk->console, approval_hint(&arena, question), false);
	else
		say("%s", approval_hint(&arena, question));
}

static void handle_terminal(struct conversation *talk)
{
	struct error err;
	enum prompt_answer answer = prompt_read(&talk->prompt);
	if (answer != PROMPT_NONE &&
	    send_answer(talk->run, json_get_text(talk->question, "id"),
			answer == PROMPT_YES ? ANSWER_ONCE : ANSWER_DENY, "terminal", &err) < 0)
		say("%s", err.text);
}

static int pass_input(struct conversation *talk, struct error *err)
{
	static char chunk[CONTROL_CHUNK];
	ssize_t got = read_ahead_next(&talk->input, chunk, sizeof chunk);
	/* A terminal gives EIO to a job in the background. */
	talk->is_in_background = got < 0 && errno == EIO && isatty(talk->input.fd);
	if (got < 0)
		return errno == EAGAIN || errno == EINTR || talk->is_in_background
			       ? 0
			       : fail_errno(err, "cannot read the command's input");
	call_send_input(talk->call, chunk, (size_t)got);
	return 0;
}

static int await_more(struct conversation *talk, struct error *err)
{
	struct call *call = talk->call;
	if (!read_ahead_note(&talk->input, call->input_read))
		return fail(err, INPUT_WAS_SHARED);
	struct pollfd events[] = {
		{ call->channel.fd, channel_events(&call->channel) },
		call->wants_input && !talk->is_in_background ? read_ahead_interest(&talk->input)
							     : (struct pollfd){ -1 },
		{ talk->prompt.terminal, POLLIN },
	};
	struct timespec retry = { 0, BACKGROUND_RETRY_MS * 1000000L };
	sigset_t all, before, waiting;
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	waiting = before;
	sigdelset(&waiting, SIGTSTP);
	if (!caught && !is_resized)
		ppoll(events, ARRAY_LEN(events), talk->is_in_background ? &retry : NULL, &waiting);
	if (caught)
		call_signal(call, caught);
	uint32_t rows, columns;
	if (is_resized && console_size(&talk->console, &rows, &columns))
		channel_post(&call->channel,
			     &(struct frame){ CONTROL_RESIZE, rows << 16 | columns });
	caught = is_resized = talk->is_in_background = false;
	sigprocmask(SIG_SETMASK, &before, NULL);
	if (events[2].revents)
		handle_terminal(talk);
	return events[1].revents ? pass_input(talk, err) : 0;
}

static int follow(struct conversation *talk, struct error *err)
{
	for (int status = 0; status == 0;) {
		struct slice bytes;
		enum call_event event = call_next(talk->call, &bytes, err);
		talk->has_started |=
			talk->call->wants_input || event == CALL_STDOUT || event == CALL_STDERR;
		if (talk->has_started && !talk->console.raw)
			console_take(&talk->console);
		if (event == CALL_DONE || event == CALL_FAILED)
			return event == CALL_DONE ? 0 : -1;
		if (event == CALL_STDOUT || event == CALL_STDERR)
			status = show(&talk->outlets[event == CALL_STDERR], bytes, err);
		else if (event == CALL_ASKS || event == CALL_CONGESTED)
			handle_question(talk, bytes, event == CALL_ASKS);
		else if (event == CALL_ANSWERED)
			prompt_withdraw(&talk->prompt);
		else
			status = await_more(talk, err);
	}
	return -1;
}

static void describe_streams(struct order *order, int input, int output)
{
	struct stat in;
	order->has_input = input >= 0 && fstat(input, &in) == 0 &&
			   !(S_ISCHR(in.st_mode) && in.st_rdev == makedev(1, 3));
	order->joins_output = order->kind == OPERATION_COMMAND && !order->capture_size &&
			      same_open_file(output, STDERR_FILENO);
}

static int describe_terminal(struct conversation *talk, struct order *order, struct error *err)
{
	array_each(outlet, talk->outlets)
		outlet->filter.one_way = !order->has_terminal;
	if (!order->has_terminal)
		return 0;
	console_inspect(&talk->console, false);
	if (!talk->console.interactive)
		return fail(err,
			    "a terminal inside needs one on stdin and stdout, in the foreground");
	console_size(&talk->console, &order->rows, &order->columns);
	order->modes = talk->console.saved;
	order->joins_output = true;
	sigaction(SIGWINCH, &(struct sigaction){ .sa_handler = on_resize, .sa_flags = SA_RESTART },
		  NULL);
	return 0;
}

int converse(struct call *call, const struct run *run, struct order *order, int input, int output,
	     struct error *err)
{
	struct conversation talk = { call,
				     run,
				     { input, .peeks = order->kind == OPERATION_COMMAND },
				     .outlets = { { output }, { STDERR_FILENO } },
				     .prompt = NO_PROMPT };
	describe_streams(order, input, output);
	if (describe_terminal(&talk, order, err) < 0 || call_open(call, run, order, err) < 0)
		return -1;
	channel_flush(&call->channel, err);
	array_each(number, passed_on)
		if (signal(*number, on_signal) == SIG_IGN)
			(void)signal(*number, SIG_IGN);
	(void)signal(SIGTTIN, SIG_IGN);
	struct sigaction before;
	suspensible = call;
	allow_suspension(false);
	if (sigaction(SIGTSTP, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
		sigaction(SIGTSTP,
			  &(struct sigaction){ .sa_handler = on_suspend, .sa_flags = SA_RESTART },
			  NULL);
	int status = follow(&talk, err);
	sigaction(SIGTSTP, &before, NULL);
	allow_suspension(true);
	suspensible = NULL;
	prompt_withdraw(&talk.prompt);
	json_decref(talk.question);
	array_each(outlet, talk.outlets) {
		auto_buf struct buf resets = { 0 };
		terminal_filter_restore(&outlet->filter, &resets);
		(void)write_all(outlet->fd, resets.data, resets.len);
	}
	console_restore(&talk.console);
	if (status == 0 && !read_ahead_give_back(&talk.input, call->input_read))
		return fail(err, INPUT_WAS_SHARED);
	return status;
}
