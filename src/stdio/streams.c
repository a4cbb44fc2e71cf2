#include "stdio/streams.h"

#include <string.h>

#include "base/read_ahead.h"

enum {
	FOREGROUND_PERIOD_MS = 200
};

int streams_open(struct streams *streams, const struct identity *owner, size_t capture_size,
		 bool is_tunnelled, struct error *err)
{
	const struct limits *limits = &streams->context->policy->limits;
	struct relay_settings settings = {
		.input_limit = limits->input.value,
		.output_limit = limits->output.value,
		.capture_size = capture_size,
		.terminal_fds = streams->console.terminal_fds,
		.owner = owner,
		.is_tunnelled = is_tunnelled,
		.keys = streams->console.interactive ? &streams->console.saved : NULL,
	};
	if (!(streams->relay = relay_open(&settings, streams->inner, err)))
		return -1;
	return streams->observer
		       ? observer_open(streams->observer, streams->inner, capture_size, err)
		       : 0;
}

bool streams_check(struct streams *streams)
{
	struct context *context = streams->context;
	struct error err;
	if (!streams->relay)
		return true;
	struct relay_state state = relay_poll(streams->relay);
	if (state.input_over_limit || state.output_over_limit)
		context_hit_limit(context, state.output_over_limit ? "output" : "input");
	if (state.input_was_shared)
		context_conclude(context, OUTCOME_ERROR, INPUT_WAS_SHARED);
	if (state.read_error || state.write_error) {
		snprintf(err.text, sizeof err.text, "cannot %s: %s",
			 state.read_error ? "read the command's input"
					  : "write the command's output",
			 strerror(state.read_error ? state.read_error : state.write_error));
		context_conclude(context, OUTCOME_ERROR, err.text);
	}
	return state.drained;
}

static void check(void *streams, short events)
{
	streams_check(streams);
}

void streams_watch(struct streams *streams, struct loop *loop)
{
	const struct context *context = streams->context;
	if (!streams->relay)
		return;
	loop_watch(loop,
		   (struct watcher){ relay_event_fd(streams->relay), POLLIN, check, streams });
	dialog_watch(&streams->dialog, loop);
	if (context->phase != PHASE_RUNNING && context->phase != PHASE_STOPPING)
		return;
	if (streams->observer)
		observer_watch(streams->observer, loop);
	/* A shell's fg sends no signal to a job that is already running. */
	if (streams->console.interactive && !streams->console.raw) {
		console_take(&streams->console);
		loop_wake_in(loop, FOREGROUND_PERIOD_MS);
	}
}

void streams_finish(struct streams *streams)
{
	struct result *result = &streams->context->result;
	streams_check(streams);
	if (streams->relay) {
		result->stdout_capture = relay_capture(streams->relay, STDOUT_FILENO);
		result->stderr_capture = relay_capture(streams->relay, STDERR_FILENO);
	}
	if (streams->observer)
		observer_finish(streams->observer);
	console_restore(&streams->console);
}
