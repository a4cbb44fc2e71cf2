/* The command that a sandbox starts by itself, and the check that tells when it is ready. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/text.h"
#include "base/units.h"
#include "record/capture.h"
#include "sandbox/sandbox.h"
#include "stdio/pipe.h"
#include "workspace/missing.h"

#define OUTPUT_FILE "output.log"
enum {
	DEFAULT_READY_TIMEOUT_MS = 120000,
	FIRST_PROBE_PERIOD_MS = 5,
	LONGEST_PROBE_PERIOD_MS = 500,
	PROBE_TIMEOUT_MS = 30000,
	LISTEN_TIMEOUT_MS = 2000,
	LOGGED_HEAD = 1 << 20,
	LOGGED_TAIL = 64 << 10,
	QUOTED_TAIL = 600
};

static const struct peer *self_of(const struct sandbox *sandbox)
{
	return &sandbox->context.policy->self;
}

static bool is_once(const struct sandbox *sandbox)
{
	return sandbox->spec->membership && sandbox->spec->membership->once;
}

static const char *key_of(const struct sandbox *sandbox, const char *key)
{
	return arena_printf(sandbox->context.arena,
			    sandbox->spec->membership ? "its `%s`" : "self.%s", key);
}

static const json_t *image_setting(const struct sandbox *sandbox, const char *name)
{
	return json_object_get(image_settings(&sandbox->materials.image), name);
}

int background_prepare(struct sandbox *sandbox, struct error *err)
{
	struct background *background = &sandbox->background;
	struct context *context = &sandbox->context;
	background->argv = self_of(sandbox)->argv;
	if (sandbox->spec->membership && !background->argv.len) {
		string_list rest = json_strings(context->arena, image_setting(sandbox, "Cmd"));
		background->argv =
			json_strings(context->arena, image_setting(sandbox, "Entrypoint"));
		vec_extend(context->arena, &background->argv, &rest);
		if (!background->argv.len)
			return fail(
				err,
				"its image has neither ENTRYPOINT nor CMD, so it needs an argv");
	}
	background->is_counted = background->argv.len || self_of(sandbox)->ready.len;
	context->processes += background->is_counted;
	sandbox->gateway.lingering += background->is_counted && sandbox->spec->is_gateway;
	if (background->argv.len &&
	    (background->log = openat(context->run.dir, OUTPUT_FILE,
				      O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
		return fail_errno(err, "cannot make the run's " OUTPUT_FILE);
	return 0;
}

/* Returns whether there may be more. */
static bool read_output(struct background *background, struct own_command *command)
{
	char chunk[LOGGED_TAIL];
	ssize_t got = command->output < 0 ? 0 : read(command->output, chunk, sizeof chunk);
	if (got == 0 || (got < 0 && errno != EAGAIN))
		close_fd(&command->output);
	if (got <= 0)
		return false;
	buf_add(&command->tail, chunk, (size_t)got);
	if (command->tail.len > 2 * (size_t)LOGGED_TAIL)
		buf_drop_front(&command->tail, command->tail.len - LOGGED_TAIL);
	if (command != &background->command)
		return true;
	/* It is no part of the audit record, so a full disk only cuts it short. */
	if (background->output_len < LOGGED_HEAD)
		(void)write_all(background->log, chunk,
				MIN((size_t)got, LOGGED_HEAD - background->output_len));
	background->output_len += (uint64_t)got;
	return true;
}

/* What is in the pipe now, though a process that lives on may keep filling it. */
static void drain(struct background *background, struct own_command *command)
{
	for (int reads = 0; reads < 16 && read_output(background, command); reads++)
		continue;
}

static const char *quote_output(struct sandbox *sandbox, struct own_command *command,
				const char *whose)
{
	auto_buf struct buf redacted = { 0 }, plain = { 0 };
	drain(&sandbox->background, command);
	redact_bytes(sandbox->context.redactor, &redacted, buf_text(&command->tail),
		     command->tail.len);
	strip_control_sequences(slice_of(&redacted), ' ', &plain);
	while (plain.len && plain.data[plain.len - 1] == '\n')
		buf_truncate(&plain, plain.len - 1);
	buf_drop_front(&plain, plain.len - MIN(plain.len, QUOTED_TAIL));
	auto_buf struct buf line = { 0 };
	for (const char *letter = buf_text(&plain); *letter; letter++)
		if (*letter == '\n')
			buf_add_text(&line, " | ");
		else
			buf_add_byte(&line, *letter);
	return line.len ? arena_printf(sandbox->context.arena, "; %s output ended: %s", whose,
				       line.data)
			: "";
}

static void refuse(struct sandbox *sandbox, const char *why)
{
	struct background *background = &sandbox->background;
	context_conclude(&sandbox->context, OUTCOME_REFUSED,
			 arena_printf(sandbox->context.arena, "%s%s%s", why,
				      quote_output(sandbox, &background->command, "its"),
				      quote_output(sandbox, &background->probe, "the check's")));
}

static struct spawn spawn_of(const struct sandbox *sandbox, string_list argv)
{
	struct spawn spawn = sandbox->spawn;
	const char *folder = json_string_value(image_setting(sandbox, "WorkingDir"));
	spawn.argv = argv;
	spawn.terminal_fds = 0;
	if (sandbox->spec->membership && !sandbox->context.policy->cwd && folder && *folder == '/')
		spawn.cwd = folder;
	return spawn;
}

/* Its stdin is empty, and its stdout and stderr are one pipe. */
static void start(struct sandbox *sandbox, struct own_command *command, string_list argv)
{
	struct background *background = &sandbox->background;
	const struct identity *owner = &sandbox->workspace.plan.identity;
	struct spawn spawn = spawn_of(sandbox, argv);
	auto_buf struct buf payload = { 0 };
	auto_close int input = -1;
	spawn_encode(&spawn, &payload);
	struct frame frame = { MESSAGE_SPAWN,
			       FIRST_OWN_STREAM + background->last_stream++,
			       slice_of(&payload),
			       { -1, -1, -1 },
			       3 };
	close_fd(&command->output);
	buf_truncate(&command->tail, 0);
	if (open_workload_pipe(owner, STDIN_FILENO, &frame.fds[0], &input) < 0 ||
	    open_workload_pipe(owner, STDOUT_FILENO, &frame.fds[1], &command->output) < 0 ||
	    set_nonblocking(command->output) < 0 ||
	    (frame.fds[2] = fcntl(frame.fds[1], F_DUPFD_CLOEXEC, 0)) < 0) {
		context_fall_short(&sandbox->context, errno, "make the pipes for a command");
		frame_close(&frame);
		return;
	}
	command->stream = frame.stream;
	sandbox->context.may_have_run = true;
	channel_post(&sandbox->boundary.channel, &frame);
}

/* With nothing of its own left running, a long-lived sandbox can be idle again. */
static void stop_counting(struct sandbox *sandbox)
{
	struct background *background = &sandbox->background;
	struct error ignored;
	if (!background->is_counted || !sandbox->spec->is_gateway ||
	    background->state != BACKGROUND_READY || background->command.stream)
		return;
	background->is_counted = false;
	gateway_handle(&sandbox->gateway, &(struct frame){ MESSAGE_GONE }, NULL, &ignored);
}

static void become_ready(struct sandbox *sandbox)
{
	sandbox->background.state = BACKGROUND_READY;
	peering_tell_ready(&sandbox->network.peering);
	stop_counting(sandbox);
}

static uint64_t ready_timeout(const struct sandbox *sandbox)
{
	uint64_t stated = self_of(sandbox)->ready_timeout.value;
	return stated ? stated : DEFAULT_READY_TIMEOUT_MS;
}

static void begin_checking(struct sandbox *sandbox)
{
	struct background *background = &sandbox->background;
	background->state = BACKGROUND_CHECKING;
	background->probe_period = FIRST_PROBE_PERIOD_MS;
	background->probe_at = steady_clock_ms();
	/* Compose files without a check count on the time that Docker itself takes. */
	if (sandbox->spec->membership && json_object_size(image_setting(sandbox, "ExposedPorts")))
		background->listen_deadline = background->probe_at + LISTEN_TIMEOUT_MS;
}

static void begin(struct sandbox *sandbox)
{
	struct background *background = &sandbox->background;
	background->deadline = steady_clock_ms() + (int64_t)ready_timeout(sandbox);
	background->state = BACKGROUND_STARTING;
	if (!background->argv.len)
		begin_checking(sandbox);
	else if (context_record(&sandbox->context, "self.start",
				json_pack("{so}", "argv",
					  json_texts(background->argv.at, background->argv.len))))
		start(sandbox, &background->command, background->argv);
}

static void check(struct sandbox *sandbox, struct loop *loop)
{
	struct background *background = &sandbox->background;
	const struct peering *peering = &sandbox->network.peering;
	size_t ports = peering->ports[peering->membership.own].len;
	if (!self_of(sandbox)->ready.len) {
		if (!background->listen_deadline || ports || !background->command.stream ||
		    loop_is_due(loop, background->listen_deadline))
			become_ready(sandbox);
		return;
	}
	/* A new listener is the likeliest sign that it will pass now. */
	if (!background->probe.stream &&
	    (ports > background->most_ports || loop_is_due(loop, background->probe_at))) {
		background->most_ports = MAX(ports, background->most_ports);
		background->probe_at = loop->now;
		background->is_last_probe = background->has_exited && !background->command.stream;
		background->probe_deadline = loop->now + PROBE_TIMEOUT_MS;
		start(sandbox, &background->probe, self_of(sandbox)->ready);
	}
	if (background->probe.stream && loop_is_due(loop, background->probe_deadline)) {
		background->probe_deadline = 0;
		channel_post_message(&sandbox->boundary.channel, MESSAGE_KILL,
				     background->probe.stream, (struct message){ 0 }, -1);
	}
}

void background_tick(struct sandbox *sandbox, struct loop *loop)
{
	struct background *background = &sandbox->background;
	struct context *context = &sandbox->context;
	if (!sandbox->network.peering.may_begin || context->phase == PHASE_STOPPING ||
	    context_is_over(context))
		return;
	if (background->state == BACKGROUND_WAITING)
		begin(sandbox);
	if (background->state == BACKGROUND_CHECKING && !is_once(sandbox))
		check(sandbox, loop);
	if (background->state != BACKGROUND_READY && loop_is_due(loop, background->deadline))
		refuse(sandbox,
		       arena_printf(context->arena, "%s did not %s within %s (ready_timeout)",
				    key_of(sandbox, is_once(sandbox) ? "argv" : "ready"),
				    is_once(sandbox) ? "end" : "pass",
				    format_duration(ready_timeout(sandbox)).text));
}

static void read_command(void *user, short events)
{
	read_output(user, &((struct background *)user)->command);
}

static void read_probe(void *user, short events)
{
	read_output(user, &((struct background *)user)->probe);
}

void background_watch(struct sandbox *sandbox, struct loop *loop)
{
	struct background *own = &sandbox->background;
	loop_watch(loop, (struct watcher){ own->command.output, POLLIN, read_command, own });
	loop_watch(loop, (struct watcher){ own->probe.output, POLLIN, read_probe, own });
}

static const char *describe_exit(struct sandbox *sandbox, int status)
{
	return arena_printf(sandbox->context.arena, "%s %s %d",
			    sandbox->spec->membership ? "its command" : "self.argv",
			    WIFSIGNALED(status) ? "was killed by signal" : "exited with status",
			    WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
}

static void take_command_exit(struct sandbox *sandbox, int status)
{
	struct background *background = &sandbox->background;
	const char *what = describe_exit(sandbox, status);
	/* An image's usual command is a shell, which ends at once, and a daemon's parent does. */
	bool is_usual = status == 0 && (is_once(sandbox) || background->has_survivors ||
					!sandbox->spec->membership);
	bool refuses = status != 0 && background->state != BACKGROUND_READY &&
		       (is_once(sandbox) || self_of(sandbox)->ready.len);
	const char *notice =
		is_usual || refuses
			? ""
			: arena_printf(sandbox->context.arena, "%s%s", what,
				       quote_output(sandbox, &background->command, "its"));
	context_record(&sandbox->context, "self.exit", wait_status_to_json(status));
	peering_tell(&sandbox->network.peering, HUB_EXITED,
		     (struct message){ { (uint64_t)status }, notice });
	if (refuses)
		refuse(sandbox, what);
	else if (is_once(sandbox))
		become_ready(sandbox);
}

static void take_probe_exit(struct sandbox *sandbox, int status)
{
	struct background *background = &sandbox->background;
	int64_t now = steady_clock_ms(), took = now - background->probe_at;
	/* A costly check must leave the processors to the server that it waits for. */
	background->probe_at =
		now + MIN(MAX(background->probe_period, took), LONGEST_PROBE_PERIOD_MS);
	background->probe_period = MIN(background->probe_period + background->probe_period / 4,
				       LONGEST_PROBE_PERIOD_MS);
	if (status == 0)
		become_ready(sandbox);
	else if (background->is_last_probe)
		refuse(sandbox, arena_printf(sandbox->context.arena, "%s, and %s does not pass",
					     describe_exit(sandbox, 0), key_of(sandbox, "ready")));
}

static void refuse_unstarted(struct sandbox *sandbox, bool is_probe, const struct message *message)
{
	struct arena *arena = sandbox->context.arena;
	struct spawn spawn =
		spawn_of(sandbox, is_probe ? self_of(sandbox)->ready : sandbox->background.argv);
	refuse(sandbox, arena_printf(arena, "%s cannot start: %s",
				     key_of(sandbox, is_probe ? "ready" : "argv"),
				     explain_not_started(arena, &sandbox->workspace.plan, &spawn,
							 (int)(message->number[0] & 0xfff),
							 (enum spawn_step)message->number[1])));
}

static void take_end(struct sandbox *sandbox, bool is_probe, const struct frame *frame,
		     const struct message *message)
{
	struct background *background = &sandbox->background;
	int status = (int)(message->number[0] & 0xffff);
	if (sandbox->boundary.is_bridged)
		channel_post_message(&sandbox->boundary.channel, MESSAGE_INPUT_DONE, frame->stream,
				     (struct message){ 0 }, -1);
	if (is_probe) {
		background->probe.stream = 0;
	} else {
		background->has_exited = true;
		background->has_survivors = frame->type == MESSAGE_EXITED && message->number[2];
		background->command.stream = background->has_survivors ? frame->stream : 0;
	}
	if (sandbox->context.phase == PHASE_STOPPING)
		return;
	if (!is_probe && background->state == BACKGROUND_STARTING)
		begin_checking(sandbox);
	if (frame->type == MESSAGE_NOT_STARTED)
		refuse_unstarted(sandbox, is_probe, message);
	else if (is_probe)
		take_probe_exit(sandbox, status);
	else
		take_command_exit(sandbox, status);
}

int background_handle(struct sandbox *sandbox, struct frame *frame, const struct message *message,
		      struct error *err)
{
	struct background *background = &sandbox->background;
	bool is_probe = frame->stream == background->probe.stream;
	bool is_command = frame->stream == background->command.stream;
	bool is_end = frame->type == MESSAGE_EXITED || frame->type == MESSAGE_NOT_STARTED;
	if (frame->stream - FIRST_OWN_STREAM >= background->last_stream ||
	    (is_end && !is_probe && (!is_command || background->has_exited)))
		return fail(err, "a frame of type %u is about no command", frame->type);
	if (is_end)
		take_end(sandbox, is_probe, frame, message);
	else if (is_command && frame->type == MESSAGE_GONE && background->has_exited)
		background->command.stream = 0;
	else if (is_command && frame->type == MESSAGE_STARTED &&
		 background->state == BACKGROUND_STARTING)
		begin_checking(sandbox);
	stop_counting(sandbox);
	return 0;
}

void background_close(struct sandbox *sandbox)
{
	struct background *background = &sandbox->background;
	struct buf *tail = &background->command.tail;
	drain(background, &background->command);
	if (background->output_len > LOGGED_HEAD) {
		uint64_t unlogged = background->output_len - LOGGED_HEAD;
		size_t kept = MIN(unlogged, LOGGED_TAIL);
		if (unlogged > kept)
			dprintf(background->log, "\n[cordon: %" PRIu64 " bytes left out]\n",
				unlogged - kept);
		(void)write_all(background->log, tail->data + tail->len - kept, kept);
	}
	close_fd(&background->log);
	close_fd(&background->command.output);
	close_fd(&background->probe.output);
	buf_free(tail);
	buf_free(&background->probe.tail);
}
