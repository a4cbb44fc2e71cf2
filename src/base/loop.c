#include "base/loop.h"

#include <limits.h>

#include "base/units.h"

void loop_watch(struct loop *loop, struct watcher watcher)
{
	if (watcher.fd < 0)
		return;
	vec_push(loop->arena, &loop->watchers, watcher);
	vec_push(loop->arena, &loop->events, (struct pollfd){ watcher.fd, watcher.events });
	if (watcher.is_ready)
		loop->wake_at = loop->now;
}

void loop_wake_at(struct loop *loop, int64_t at)
{
	loop->wake_at = MIN(at, loop->wake_at);
}

bool loop_is_due(struct loop *loop, int64_t at)
{
	if (at > loop->now)
		loop_wake_at(loop, at);
	return at && at <= loop->now;
}

void loop_wake_in(struct loop *loop, int64_t ms)
{
	loop_wake_at(loop, loop->now + ms);
}

static int wait_and_dispatch(struct loop *loop)
{
	loop->watchers.len = 0;
	loop->events.len = 0;
	loop->watch(loop->user, loop);
	int64_t left = loop->wake_at - steady_clock_ms();
	if (poll(loop->events.at, loop->events.len, left < 0 ? 0 : (int)left) < 0) {
		/* EINVAL is for more entries than the limit on descriptors. */
		errno = errno == EINVAL ? EMFILE : errno;
		return errno == EINTR ? 0 : -1;
	}
	vec_each(watcher, &loop->watchers) {
		short events = loop->events.at[watcher - loop->watchers.at].revents;
		if (watcher->handle && (events || watcher->is_ready))
			watcher->handle(watcher->user, events);
	}
	return 0;
}

int loop_run(struct loop *loop, bool (*is_done)(void *user), void *user, int64_t end_at)
{
	while (!is_done(user)) {
		loop->now = steady_clock_ms();
		loop->wake_at = loop->now + INT_MAX;
		loop->tick(loop->user, loop);
		if (is_done(user))
			break;
		if (loop_is_due(loop, end_at))
			return 0;
		if (wait_and_dispatch(loop) < 0)
			return -1;
	}
	return 1;
}
