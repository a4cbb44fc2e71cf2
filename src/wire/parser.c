#include "wire/parser.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

#include "base/units.h"
#include "wire/helper.h"

struct parser {
	pid_t pid; /* 0 while none runs */
	struct channel channel;
	int64_t deadline; /* for its answer; 0 while it owes none */
};

static struct arena lasting;
static struct program program = { .fd = -1 };
static struct parser for_sandbox, for_events;

/* Events are read in the background, and must not hold up other questions. */
static struct parser *parser_for(enum parser_frame type)
{
	return type == PARSE_EVENTS ? &for_events : &for_sandbox;
}

static void parser_stop(struct parser *parser)
{
	if (!parser->pid)
		return;
	/* In a forked child, or after a wait for any child, the pid is not ours to signal. */
	if (waitpid(parser->pid, NULL, WNOHANG) == 0) {
		kill(parser->pid, SIGKILL);
		waitpid(parser->pid, NULL, 0);
	}
	channel_close(&parser->channel);
	*parser = (struct parser){ 0 };
}

void parser_stop_all(void)
{
	parser_stop(&for_sandbox);
	parser_stop(&for_events);
}

/* A forked supervisor starts its own parser: on a shared channel it could get another's answer. */
static void forget_in_child(void)
{
	parser_stop_all();
	close_fd(&program.fd);
}

int parser_open(struct error *err)
{
	static bool has_handlers;
	if (!has_handlers &&
	    (pthread_atfork(NULL, NULL, forget_in_child) != 0 || atexit(parser_stop_all) != 0))
		return fail(err, "out of memory");
	has_handlers = true;
	return program.fd >= 0 ? 0 : program_open(&lasting, "cordon-parser", &program, err);
}

static int parser_start(struct parser *parser, struct error *err)
{
	if (parser->pid)
		return 0;
	parser->channel = NO_CHANNEL;
	pid_t pid = parser_open(err) < 0 ? -1 : helper_start(&program, &parser->channel, err);
	if (pid < 0) {
		channel_close(&parser->channel);
		return -1;
	}
	parser->pid = pid;
	return 0;
}

int parser_send(enum parser_frame type, struct slice question, struct error *err)
{
	struct parser *parser = parser_for(type);
	if (parser->deadline)
		parser_stop(parser);
	if (parser_start(parser, err) < 0)
		return -1;
	parser->channel.limit = parser_answer_limit(question.len);
	/* A second more for each 4 MiB. */
	parser->deadline = steady_clock_ms() + PARSER_TIMEOUT_MS + (int64_t)(question.len >> 12);
	channel_post(&parser->channel, &(struct frame){ .type = type, .payload = question });
	channel_flush(&parser->channel, err); /* parser_receive notices a failure */
	return 0;
}

struct parser_wait parser_wait_for(enum parser_frame type)
{
	const struct parser *parser = parser_for(type);
	return (struct parser_wait){ .fd = parser->channel.fd,
				     .events = channel_events(&parser->channel),
				     .deadline = parser->deadline };
}

static int receive(struct parser *parser, enum parser_frame type, struct slice *answer,
		   struct error *err)
{
	struct frame frame;
	/* If the parser is gone, reading tells more than writing. */
	channel_flush(&parser->channel, err);
	enum channel_state state = channel_receive(&parser->channel, &frame, err);
	if (state == CHANNEL_IDLE && steady_clock_ms() < parser->deadline)
		return 0;
	if (state == CHANNEL_IDLE)
		return fail(err, "cordon-parser did not answer in time");
	if (state == CHANNEL_CLOSED)
		return fail(err, "cordon-parser ended without an answer");
	if (state == CHANNEL_BROKEN)
		return fail_within(err, "cordon-parser failed");
	frame_close(&frame);
	*answer = frame.payload;
	parser->deadline = 0;
	if (frame.type == PARSER_FAILED)
		return fail(err, "cordon-parser failed: %.*s", (int)answer->len, answer->ptr);
	return frame.type == type ? 1 : parser_reject(type, err);
}

int parser_receive(enum parser_frame type, struct slice *answer, struct error *err)
{
	struct parser *parser = parser_for(type);
	int status = parser->pid ? receive(parser, type, answer, err)
				 : fail(err, "cordon-parser was stopped");
	if (status < 0)
		parser_stop(parser);
	return status;
}

int parser_ask(struct arena *arena, enum parser_frame type, struct slice question,
	       struct slice *answer, struct error *err)
{
	int status = parser_send(type, question, err);
	while (status == 0 && (status = parser_receive(type, answer, err)) == 0) {
		struct parser_wait wait = parser_wait_for(type);
		int64_t left = wait.deadline - steady_clock_ms();
		poll(&(struct pollfd){ wait.fd, wait.events }, 1, left < 0 ? 0 : (int)left);
	}
	if (status < 0)
		return -1;
	answer->ptr = (uint8_t *)arena_strndup(arena, (const char *)answer->ptr, answer->len);
	return 0;
}

int parser_reject(enum parser_frame type, struct error *err)
{
	parser_stop(parser_for(type));
	return fail(err, "cordon-parser gave a malformed answer");
}
