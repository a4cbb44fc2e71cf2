#include "sandbox/sandbox.h"

enum {
	CHUNK = 65536
};

int observing_open(struct sandbox *sandbox, struct error *err)
{
	struct observer *observer = sandbox->spec->observer;
	const struct identity *owner = &sandbox->plan.identity;
	for (int stream = STDOUT_FILENO; observer && stream <= STDERR_FILENO; stream++) {
		int ends[2];
		if (pipe2(ends, O_CLOEXEC) < 0)
			return fail_errno(err, "cannot make the pipes for the agent");
		close_fd(&sandbox->stdio[stream]);
		observer->pipes[stream] = ends[0];
		observer->captures[stream].limit = sandbox->spec->capture_size;
		sandbox->stdio[stream] = ends[1];
		if (set_nonblocking(ends[0]) < 0 ||
		    (geteuid() == 0 && fchown(ends[0], owner->host_uid, owner->host_gid) < 0))
			return fail_errno(err, "cannot make the pipes for the agent");
	}
	return 0;
}

int observing_fd(const struct sandbox *sandbox, int stream)
{
	return sandbox->spec->observer ? sandbox->spec->observer->pipes[stream] : -1;
}

static bool read_stream(struct sandbox *sandbox, struct observer *observer, int stream)
{
	static char chunk[CHUNK];
	uint64_t left = sandbox->spec->policy->limits.output.value -
			observer->captures[STDOUT_FILENO].total -
			observer->captures[STDERR_FILENO].total;
	ssize_t got = observer->pipes[stream] < 0
			      ? -1
			      : read(observer->pipes[stream], chunk, sizeof chunk);
	if (got < 0)
		return false;
	size_t len = (uint64_t)got < left ? (size_t)got : (size_t)left;
	capture_add(&observer->captures[stream], chunk, len);
	observer->handle(sandbox, stream, (struct slice){ (const uint8_t *)chunk, len });
	if (len < (size_t)got)
		sandbox_hit_limit(sandbox, "output");
	if (!len)
		close_fd(&observer->pipes[stream]);
	return len;
}

bool observing_serve(struct sandbox *sandbox)
{
	bool has_output = read_stream(sandbox, sandbox->spec->observer, STDOUT_FILENO);
	return read_stream(sandbox, sandbox->spec->observer, STDERR_FILENO) || has_output;
}

void observing_finish(struct sandbox *sandbox)
{
	struct observer *observer = sandbox->spec->observer;
	if (!observer)
		return;
	while (observing_serve(sandbox))
		continue;
	array_each(end, observer->pipes)
		close_fd(end);
	sandbox->result.stdout_capture = &observer->captures[STDOUT_FILENO];
	sandbox->result.stderr_capture = &observer->captures[STDERR_FILENO];
	if (sandbox->launched)
		observer->end(sandbox);
}
