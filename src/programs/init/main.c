/* cordon-init: PID 1 of every sandbox. It starts commands, reaps, and relays a terminal. */
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "base/text.h"
#include "programs/init/command.h"
#include "programs/init/guest.h"
#include "programs/init/instruction.h"
#include "programs/init/jobs.h"
#include "programs/init/network.h"
#include "programs/init/own_root.h"
#include "programs/init/probe/attempts.h"
#include "programs/init/renames.h"
#include "programs/init/terminal.h"
#include "programs/init/vm.h"
#include "programs/init/wake.h"

static struct {
	struct channel channel;
	struct terminal terminal;
	pid_t command;
	bool paused, finishing, is_guest;
} init;

/* When PID 1 exits, the kernel kills everything else in the sandbox. */
static _Noreturn void give_up(void)
{
	_exit(EXIT_REFUSED);
}

static _Noreturn void leave(void)
{
	if (init.is_guest)
		guest_linger();
	_exit(0);
}

static void flush_channel(void)
{
	struct error err;
	if (channel_flush_fully(&init.channel, &err) < 0)
		give_up();
}

static void send_message(enum message_type message, uint32_t first, uint32_t second)
{
	channel_post_message(&init.channel, message, MAIN_COMMAND,
			     (struct message){ { first, second } }, -1);
	flush_channel();
}

static _Noreturn void finish(int wait_status)
{
	bool full = scratch_is_full();
	kill(-1, SIGKILL);
	while (waitpid(-1, NULL, __WALL) > 0)
		continue;
	terminal_drain(&init.terminal);
	/* A last attempt must be reported, and a last connection delivered. */
	while (network_serve())
		flush_channel();

	send_message(MESSAGE_EXITED, (uint32_t)wait_status, full);
	leave();
}

static void reap(int signals)
{
	struct signalfd_siginfo info;
	while (read(signals, &info, sizeof info) > 0)
		continue;
	int status;
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
		if (!jobs_note_child(pid, status, init.command != 0))
			give_up();
		if (pid == init.command && !WIFSTOPPED(status))
			finish(status);
		if (is_stop_of(init.command, pid, status) && !init.paused)
			send_message(MESSAGE_SUSPENDED, 0, 0);
	}
}

static void spawn_main_command(struct frame *frame)
{
	auto_arena struct arena arena = { 0 };
	struct spawn spawn;
	struct spawn_failure failure;
	if (init.command || frame->fd_count != 3 || !spawn_decode(&arena, frame->payload, &spawn))
		give_up();
	if (spawn.terminal_fds && terminal_open(&init.terminal, &spawn, frame->fds) < 0)
		failure = (struct spawn_failure){ errno, SPAWN_PREPARE };
	else if ((init.command = command_start(&spawn, frame->fds, &failure)) > 0)
		return;
	send_message(MESSAGE_NOT_STARTED, (uint32_t)failure.code, failure.step);
	leave();
}

static void signal_command(int number)
{
	/* A shell moves to a process group of its own choosing. */
	if (init.command > 0 && kill(-init.command, number) < 0)
		kill(init.command, number);
}

static void obey(struct frame *frame)
{
	struct message message;
	if (frame->type == MESSAGE_SPAWN) {
		if (frame->stream == MAIN_COMMAND)
			spawn_main_command(frame);
		else if (!jobs_start(&init.channel, frame))
			give_up();
		return;
	}
	if (!message_decode(frame->payload, &message))
		give_up();
	switch (frame->type) {
	case MESSAGE_SIGNAL:
		if (frame->stream == MAIN_COMMAND)
			signal_command((int)message.number[0]);
		else
			jobs_signal(frame->stream, (int)message.number[0]);
		break;
	case MESSAGE_KILL:
		jobs_kill(frame->stream);
		break;
	case MESSAGE_FINISH:
		init.finishing = true;
		kill(-1, SIGTERM);
		break;
	case MESSAGE_RESIZE:
		if (frame->stream == MAIN_COMMAND)
			terminal_resize(&init.terminal, (uint32_t)message.number[0],
					(uint32_t)message.number[1]);
		else
			jobs_resize(frame->stream, (uint16_t)message.number[0],
				    (uint16_t)message.number[1]);
		break;
	case MESSAGE_PREPARE:
		jobs_prepare();
		break;
	case MESSAGE_WAKE:
		wake_watchers(message.text, (enum change_kind)message.number[0]);
		break;
	case MESSAGE_PAUSE:
	case MESSAGE_RESUME:
		init.paused = frame->type == MESSAGE_PAUSE;
		kill(-1, init.paused ? SIGSTOP : SIGCONT);
		break;
	default:
		if (!network_obey(frame, &message))
			give_up();
	}
}

static void read_channel(void)
{
	struct error err;
	struct frame frame;
	enum channel_state state;
	while ((state = channel_receive(&init.channel, &frame, &err)) == CHANNEL_FRAME) {
		obey(&frame);
		frame_close(&frame);
	}
	if (state != CHANNEL_IDLE)
		give_up();
}

static _Noreturn void serve(int signals, int network)
{
	for (;;) {
		struct pollfd events[] = {
			{ CHANNEL_FD, POLLIN, 0 },
			{ signals, POLLIN, 0 },
			flow_interest(&init.terminal.input),
			flow_interest(&init.terminal.output),
			{ network, POLLIN, 0 },
			{ jobs_event_fd(), POLLIN, 0 },
		};
		if (poll(events, ARRAY_LEN(events), -1) < 0 && errno != EINTR)
			give_up();
		if (events[0].revents)
			read_channel();
		if (events[5].revents) {
			jobs_read_reports();
			flush_channel();
		}
		if (events[1].revents)
			reap(signals);
		if (events[2].revents)
			flow_advance(&init.terminal.input);
		if (events[3].revents)
			flow_advance(&init.terminal.output);
		if (events[4].revents)
			network_serve();
		if (init.finishing && jobs_are_done())
			finish(0);
		flush_channel();
	}
}

static int begin(int argc, char **argv, struct error *err)
{
	init.is_guest = true;
	if (text_equal(argv[1], CONTAINER_WORD))
		return container_begin(err);
	if (text_equal(argv[1], JAILED_ROOT_WORD))
		return own_root_adopt(err) < 0 ? -1 : jailed_begin(err);
	if (text_equal(argv[1], JAILED_WORD))
		return jailed_begin(err);
	if (text_equal(argv[1], GUEST_COPIES_WORD) && argc >= 6)
		return guest_copies_begin(argv + 2, err);
	if (text_equal(argv[1], GUEST_ROOT_WORD))
		return guest_root_begin(argv + 2, err);
	if (text_equal(argv[1], GUEST_WORD) && argc >= 6)
		return guest_begin(argv + 2, err);
	init.is_guest = false;
	return text_equal(argv[1], ROOT_WORD) ? own_root_adopt(err) : 0;
}

int main(int argc, char **argv)
{
	struct utsname kernel;
	if (argc == 2 && text_equal(argv[1], KERNEL_WORD) && uname(&kernel) == 0) {
		print_line("%s %s", kernel.release, kernel.version);
		return 0;
	}
	if (argc >= 2 && text_equal(argv[1], PROBE_WORD))
		return attempts_run(argv + 2);
	if (argc == 2 && text_equal(argv[1], ASK_WORD))
		return network_ask_model();
	if (argc >= 2 && text_equal(argv[1], RUN_WORD))
		return instruction_relay(argv + 2);
	/* Anywhere else, kill(-1) would reach the user's own processes. */
	if (getpid() != 1) {
		say("cordon-init runs only as the first process of a sandbox; use `cordon run`");
		return EXIT_REFUSED;
	}
	struct error err;
	if (argc >= 3 && text_equal(argv[argc - 2], VM_WORD))
		vm_run(argv[argc - 1]);
	if (argc >= 2 && begin(argc, argv, &err) < 0) {
		say("%s", err.text);
		return EXIT_REFUSED;
	}
	sigset_t blocked, children;
	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	blocked = children;
	sigaddset(&blocked, SIGTTOU);
	sigaddset(&blocked, SIGPIPE);
	int signals = signalfd(-1, &children, SFD_NONBLOCK | SFD_CLOEXEC);
	/* Not dumpable, so that the workload, with the same user, cannot trace this process. */
	if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NAME, "cordon-init") < 0 || signals < 0 ||
	    sigprocmask(SIG_SETMASK, &blocked, NULL) < 0 ||
	    fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC) < 0)
		give_up();
	init.channel = (struct channel){ .fd = CHANNEL_FD, .limit = FRAME_LIMIT_INWARD };
	terminal_init(&init.terminal);
	int network = command_widen_file_limit() < 0 ? -1 : network_start(&init.channel);
	if (network < 0 ||
	    (argc == 2 && text_equal(argv[1], OVERLAY_WORD) && renames_start(&err) < 0))
		give_up();
	send_message(MESSAGE_HELLO, WIRE_VERSION, 0);
	serve(signals, network);
}
