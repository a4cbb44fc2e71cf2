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
};

static struct arena lasting;
static struct program program = { .fd = -1 };
/* The operator's git settings may hold tokens, so no process that reads hostile text sees them. */
static struct parser for_operator, for_sandbox;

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
	parser->pid = 0;
}

void parser_stop_all(void)
{
	parser_stop(&for_operator);
	parser_stop(&for_sandbox);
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

/* Never blocks. Returns 1 with the answer to a question of that type and size, or 0 for not yet. */
static int parser_receive(struct parser *parser, enum parser_frame type, size_t question_len,
			  struct slice *answer, struct error *err)
{
	struct frame frame;
	parser->channel.limit = parser_answer_limit(question_len);
	/* If the parser is gone, reading tells more than writing. */
	channel_flush(&parser->channel, err);
	enum channel_state state = channel_receive(&parser->channel, &frame, err);
	if (state == CHANNEL_IDLE)
		return 0;
	if (state == CHANNEL_CLOSED)
		return fail(err, "cordon-parser ended without an answer");
	if (state == CHANNEL_BROKEN)
		return fail_within(err, "cordon-parser failed");
	frame_close(&frame);
	*answer = frame.payload;
	if (frame.type == PARSER_FAILED)
		return fail(err, "cordon-parser failed: %.*s", (int)answer->len, answer->ptr);
	return frame.type == type ? 1 : parser_reject(err);
}

static int await_answer(struct parser *parser, enum parser_frame type, size_t question_len,
			struct slice *answer, struct error *err)
{
	/* A second more for each 4 MiB. */
	int64_t deadline = steady_clock_ms() + PARSER_TIMEOUT_MS + (int64_t)(question_len >> 12);
	int status;
	while ((status = parser_receive(parser, type, question_len, answer, err)) == 0) {
		int64_t left = deadline - steady_clock_ms();
		if (left <= 0)
			return fail(err, "cordon-parser did not answer in time");
		poll(&(struct pollfd){ parser->channel.fd, channel_events(&parser->channel) }, 1,
		     (int)left);
	}
	return status;
}

static struct parser *parser_for(enum parser_frame type)
{
	return type == PARSE_OPERATOR_CONFIG ? &for_operator : &for_sandbox;
}

/* If this fails, parser_ask tries again and says why. */
void parser_prepare(enum parser_frame type)
{
	parser_start(parser_for(type), &(struct error){ 0 });
}

int parser_ask(struct arena *arena, enum parser_frame type, struct slice question,
	       struct slice *answer, struct error *err)
{
	struct parser *parser = parser_for(type);
	if (parser_start(parser, err) < 0)
		return -1;
	channel_post(&parser->channel, &(struct frame){ .type = type, .payload = question });
	if (await_answer(parser, type, question.len, answer, err) < 0) {
		parser_stop(parser);
		return -1;
	}
	answer->ptr = (uint8_t *)arena_strndup(arena, (const char *)answer->ptr, answer->len);
	return 0;
}

int parser_reject(struct error *err)
{
	parser_stop_all();
	return fail(err, "cordon-parser gave a malformed answer");
}
