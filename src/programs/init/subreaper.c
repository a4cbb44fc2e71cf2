#include "programs/init/subreaper.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/file.h"
#include "programs/init/files.h"
#include "programs/init/own_root.h"
#include "programs/init/terminal.h"
#include "programs/init/user.h"
#include "wire/peers.h"
#include <sys/signalfd.h>

enum {
	REPORT_FD = 3,
	ORDERS_FD,
	CHANGES_FD
};

/* changes is -1 for none. The sources may be any descriptors above the first four. */
static int keep_only(const int stdio[3], int reports, int orders, int changes)
{
	int moved = changes < 0 ? -1 : fcntl(changes, F_DUPFD, CHANGES_FD + 1);
	for (int fd = 0; fd < 3; fd++)
		if (dup2(stdio[fd], fd) < 0)
			return -1;
	if (dup3(reports, REPORT_FD, O_CLOEXEC) < 0 || dup3(orders, ORDERS_FD, O_CLOEXEC) < 0 ||
	    (changes >= 0 && dup2(moved, CHANGES_FD) < 0))
		return -1;
	return close_range(changes < 0 ? CHANGES_FD : CHANGES_FD + 1, HIGHEST_FD, 0);
}

static void do_files(struct spawn *spawn, struct subreaper_report *report)
{
	auto_arena struct arena arena = { 0 };
	struct account account;
	struct error err;
	if (user_prepare(&arena, spawn, (int[]){ 0, 1, 2 }, &account, &err) < 0) {
		report->failure = (struct spawn_failure){ ENOENT, SPAWN_FIND_USER };
	} else if (user_become(spawn, &account) < 0) {
		report->failure = (struct spawn_failure){ errno, SPAWN_PREPARE };
	} else {
		report->has_started = true;
		report->wait_status = W_EXITCODE(files_do(spawn, CHANGES_FD), 0);
	}
}

/* The supervisor checked a path without links, so one that is there now was swapped in. */
static int enter_folder(const char *path)
{
	auto_close int slash = open("/", O_PATH | O_CLOEXEC);
	auto_close int folder = open_beneath(slash, path + 1, O_PATH | O_DIRECTORY);
	return folder < 0 ? -1 : fchdir(folder);
}

/* Relays the terminal, if there is one, until a signal has come. */
static void relay_terminal(struct terminal *terminal, int signals)
{
	for (bool has_signal = terminal->master < 0; !has_signal;) {
		struct pollfd events[] = { { signals, POLLIN },
					   flow_interest(&terminal->input),
					   flow_interest(&terminal->output) };
		has_signal = poll(events, ARRAY_LEN(events), -1) < 0 || events[0].revents;
		if (events[1].revents)
			flow_advance(&terminal->input);
		if (events[2].revents)
			flow_advance(&terminal->output);
	}
}

static void await_command(pid_t command, struct terminal *terminal, struct subreaper_report *report)
{
	bool has_terminal = terminal->master >= 0;
	sigset_t awaited;
	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	sigaddset(&awaited, SUBREAPER_SIGNAL);
	sigaddset(&awaited, RESIZE_SIGNAL);
	auto_close int signals = has_terminal ? signalfd(-1, &awaited, SFD_CLOEXEC) : -1;
	if (has_terminal && signals < 0)
		_exit(EXIT_REFUSED);
	while (command) {
		siginfo_t info;
		int status;
		pid_t ended;
		relay_terminal(terminal, signals);
		int number = sigwaitinfo(&awaited, &info),
		    value = number > 0 ? info.si_value.sival_int : 0;
		if (number == SUBREAPER_SIGNAL && kill(-command, value) < 0)
			kill(command, value);
		if (number == RESIZE_SIGNAL)
			terminal_resize(terminal, (uint32_t)value >> 16,
					(uint32_t)value & UINT16_MAX);
		while ((ended = waitpid(-1, &status,
					WNOHANG | __WALL | (has_terminal ? WUNTRACED : 0))) > 0) {
			/* No shell stands above it that could undo a Ctrl-Z. */
			if (is_stop_of(command, ended, status) && WSTOPSIG(status) == SIGTSTP)
				kill(-command, SIGCONT);
			if (ended == command && !WIFSTOPPED(status)) {
				report->wait_status = status;
				command = 0;
			}
		}
		report->has_survivors = ended == 0;
	}
}

/* cordon-init asks all processes to end at once, which misses a command that is not yet there. */
static void pass_on_early_end(pid_t command)
{
	sigset_t end;
	siginfo_t info;
	sigemptyset(&end);
	sigaddset(&end, SIGTERM);
	if (sigtimedwait(&end, &info, &(struct timespec){ 0 }) == SIGTERM && info.si_pid == 1)
		kill(command, SIGTERM);
}

static void run_command(struct spawn *spawn, struct subreaper_report *report)
{
	/* No rule has looked at the folder of the supervisor's own commands, so it may be a link.
	 */
	if ((report->stream >= FIRST_OWN_STREAM ? chdir(spawn->cwd) : enter_folder(spawn->cwd)) <
	    0) {
		report->failure = (struct spawn_failure){ errno, SPAWN_ENTER_FOLDER };
		return;
	}
	spawn->cwd = ".";
	int stdio[3] = { 0, 1, 2 };
	struct terminal terminal;
	terminal_init(&terminal);
	if (spawn->terminal_fds && (setsid() < 0 || terminal_open(&terminal, spawn, stdio) < 0)) {
		report->failure = (struct spawn_failure){ errno, SPAWN_PREPARE };
		return;
	}
	pid_t command = command_start(spawn, stdio, &report->failure);
	array_each(fd, stdio)
		close(*fd);
	report->has_started = command > 0;
	if (!report->has_started)
		return;
	struct subreaper_report early = { report->stream, .is_early = true };
	if (early.stream >= FIRST_OWN_STREAM && write_all(REPORT_FD, &early, sizeof early) < 0)
		_exit(EXIT_REFUSED);
	pass_on_early_end(command);
	bool is_unchanged = chdir("/") == 0 && !spawn->terminal_fds;
	await_command(command, &terminal, report);
	report->stays = is_unchanged && !report->has_survivors;
	terminal_drain(&terminal);
	close_fd(&terminal.master);
	if (spawn->terminal_fds)
		close_range(STDIN_FILENO, STDOUT_FILENO, 0);
}

static bool serve(struct spawn *spawn, uint32_t stream)
{
	struct subreaper_report report = { stream };
	if (spawn->operation == OPERATION_COMMAND)
		run_command(spawn, &report);
	else
		do_files(spawn, &report);
	if (write_all(REPORT_FD, &report, sizeof report) < 0)
		_exit(EXIT_REFUSED);
	return report.stays;
}

/* The first three descriptors are free, so the request's own arrive as those. */
static bool serve_next(void)
{
	auto_arena struct arena arena = { 0 };
	struct channel orders = { .fd = ORDERS_FD, .limit = FRAME_LIMIT_INWARD };
	struct frame frame;
	struct spawn spawn;
	struct error ignored;
	if (channel_await(&orders, &frame, -1, &ignored) != CHANNEL_FRAME)
		return false;
	for (int fd = 0; fd < 3; fd++)
		if (frame.fd_count != 3 || frame.fds[fd] != fd || fcntl(fd, F_SETFD, 0) < 0)
			_exit(EXIT_REFUSED);
	if (!spawn_decode(&arena, frame.payload, &spawn))
		_exit(EXIT_REFUSED);
	bool stays = serve(&spawn, frame.stream);
	buf_free(&orders.arrived);
	return stays;
}

/* gVisor keeps the address space of a process that has ended, and makes a new one slowly. */
static bool warm_up(void)
{
	pid_t child = fork();
	if (child == 0)
		_exit(0);
	if (child > 0)
		waitpid(child, NULL, 0);
	return close_range(STDIN_FILENO, STDERR_FILENO, 0) == 0;
}

_Noreturn void subreaper_run(struct spawn *spawn, const int stdio[3], uint32_t stream, int reports,
			     int orders)
{
	if (keep_only(stdio, reports, orders,
		      spawn && spawn->operation == OPERATION_COMMIT ? own_root_changes() : -1) <
		    0 ||
	    prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
		_exit(EXIT_REFUSED);
	for (bool stays = spawn ? serve(spawn, stream) : warm_up(); stays;)
		stays = serve_next();
	while (waitpid(-1, NULL, __WALL) > 0)
		continue;
	_exit(0);
}
