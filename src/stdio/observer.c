#include "stdio/observer.h"

#include "stdio/pipe.h"

enum {
	CHUNK = 65536
};

int observer_open(struct observer *observer, int inner[3], size_t capture_size, struct error *err)
{
	for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
		close_fd(&inner[stream]);
		observer->captures[stream].limit = capture_size;
		if (open_workload_pipe(&observer->workspace->plan.identity, stream, &inner[stream],
				       &observer->pipes[stream]) < 0 ||
		    set_nonblocking(observer->pipes[stream]) < 0)
			return fail_errno(err, "cannot make the pipes for the agent");
	}
	return 0;
}

static bool read_stream(struct observer *observer, int stream)
{
	static char chunk[CHUNK];
	uint64_t left = observer->context->policy->limits.output.value -
			observer->captures[STDOUT_FILENO].total -
			observer->captures[STDERR_FILENO].total;
	ssize_t got = observer->pipes[stream] < 0
			      ? -1
			      : read(observer->pipes[stream], chunk, sizeof chunk);
	if (got < 0)
		return false;
	size_t len = (uint64_t)got < left ? (size_t)got : (size_t)left;
	capture_add(&observer->captures[stream], chunk, len);
	observer->handle(observer, stream, (struct slice){ (const uint8_t *)chunk, len });
	if (len < (size_t)got)
		context_hit_limit(observer->context, "output");
	if (!len)
		close_fd(&observer->pipes[stream]);
	return len;
}

static void read_stdout(void *observer, short events)
{
	read_stream(observer, STDOUT_FILENO);
}

static void read_stderr(void *user, short events)
{
	struct observer *observer = user;
	if (!observer->is_busy)
		read_stream(observer, STDERR_FILENO);
}

void observer_watch(struct observer *observer, struct loop *loop)
{
	if (observer->is_busy) {
		observer->watch(observer, loop);
		return;
	}
	loop_watch(loop, (struct watcher){ observer->pipes[STDOUT_FILENO], POLLIN, read_stdout,
					   observer });
	loop_watch(loop, (struct watcher){ observer->pipes[STDERR_FILENO], POLLIN, read_stderr,
					   observer });
}

void observer_finish(struct observer *observer)
{
	struct context *context = observer->context;
	for (bool has_more = true; has_more;) {
		has_more = read_stream(observer, STDOUT_FILENO);
		has_more |= read_stream(observer, STDERR_FILENO);
	}
	array_each(end, observer->pipes)
		close_fd(end);
	context->result.stdout_capture = &observer->captures[STDOUT_FILENO];
	context->result.stderr_capture = &observer->captures[STDERR_FILENO];
	if (context->phase == PHASE_ENDING)
		observer->end(observer);
}
