/* Serves a channel from an event loop, a bounded number of frames a turn, so no flood starves it.
 */
#pragma once

#include "base/loop.h"
#include "wire/channel.h"

struct reader {
	struct channel *channel;
	/* Descriptors that it leaves in the frame are closed. A failure breaks the channel. */
	int (*handle)(void *user, struct frame *frame, struct error *err);
	/* Once. err is NULL if the other end has closed the channel. */
	void (*end)(void *user, const struct error *err);
	void *user;
	bool has_more, has_ended;
};

/* Also sends what is queued. While may_read is false, the other end is left to wait. */
void reader_watch(struct reader *reader, struct loop *loop, bool may_read);
/* Handles what has come, as the loop would. Returns whether more may be waiting. */
bool reader_serve(struct reader *reader);
