/* Both ends are the same program, so structs travel as they are, followed by their strings. */
#include "confine/contents.h"

#include <string.h>

#include "wire/channel.h"

enum part {
	PART_SHARE = 1, /* with its tree, if it has one */
	PART_REST
};

static void encode_share(const struct share *share, struct buf *out)
{
	buf_add(out, share, sizeof *share);
	buf_add_string(out, share->source ? share->source : "");
	buf_add_string(out, share->at);
	vec_each(guard, &share->guards) {
		buf_add(out, guard, sizeof *guard);
		buf_add_string(out, guard->path);
	}
}

static bool take_struct(struct slice *in, void *out, size_t size)
{
	struct slice bytes;
	return slice_take(in, size, &bytes) && memcpy(out, bytes.ptr, size);
}

static bool decode_share(struct arena *arena, struct slice in, struct share *share)
{
	if (!take_struct(&in, share, sizeof *share) || !slice_take_string(&in, &share->source) ||
	    !slice_take_string(&in, &share->at))
		return false;
	size_t count = share->guards.len;
	share->source = *share->source ? share->source : NULL;
	share->overlay = NULL;
	share->guards = (__typeof__(share->guards)){ 0 };
	for (struct guard guard;
	     take_struct(&in, &guard, sizeof guard) && slice_take_string(&in, &guard.path);)
		vec_push(arena, &share->guards, guard);
	return share->guards.len == count && !in.len;
}

int contents_send(int socket, const struct contents *contents, struct error *err)
{
	struct channel channel = { .fd = socket };
	auto_buf struct buf bytes = { 0 };
	vec_each(share, &contents->shares) {
		int tree = take_fd(&share->tree);
		encode_share(share, &bytes);
		channel_post(
			&channel,
			&(struct frame){ PART_SHARE, 0, slice_of(&bytes), { tree }, tree >= 0 });
		buf_truncate(&bytes, 0);
	}
	generated_encode(&contents->files, &bytes);
	generated_encode(&contents->home_links, &bytes);
	list_encode(&contents->arguments, &bytes);
	buf_add_u64(&bytes, contents->process_rlimit);
	channel_post(&channel, &(struct frame){ PART_REST, 0, slice_of(&bytes) });
	return channel_flush_fully(&channel, err);
}

static int receive(struct arena *arena, struct channel *channel, struct contents *contents,
		   struct error *err)
{
	for (;;) {
		struct frame frame;
		struct share share;
		enum channel_state state = channel_await(channel, &frame, -1, err);
		if (state != CHANNEL_FRAME)
			return state == CHANNEL_BROKEN ? -1 : fail(err, "the launcher is gone");
		struct slice in = frame.payload;
		in.ptr = memcpy(arena_alloc(arena, in.len), in.ptr, in.len);
		if (frame.type == PART_REST && generated_decode(arena, &in, &contents->files) &&
		    generated_decode(arena, &in, &contents->home_links) &&
		    list_decode(arena, &in, &contents->arguments) &&
		    slice_take_u64(&in, &contents->process_rlimit))
			return 0;
		if (frame.type != PART_SHARE || !decode_share(arena, in, &share))
			return fail(err, "what the launcher sent is incomplete");
		share.tree = frame.fd_count ? frame.fds[0] : -1;
		vec_push(arena, &contents->shares, share);
	}
}

int contents_receive(struct arena *arena, int socket, struct contents *contents, struct error *err)
{
	struct channel channel = { .fd = socket, .limit = UINT32_MAX };
	int status = receive(arena, &channel, contents, err);
	buf_free(&channel.arrived);
	return status < 0 ? fail_within(err, "the sandbox did not get its mounts") : 0;
}
