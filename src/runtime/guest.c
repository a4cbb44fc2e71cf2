#include "runtime/guest.h"

#include <poll.h>
#include <sodium.h>
#include <sys/socket.h>

#include "base/text.h"
#include "base/units.h"

enum {
	CHECK_PERIOD_MS = 25,
	USUAL_UMASK = 022,
	START_SILENCE_MS = 120000,
	/* A guest that keeps sending cannot hold the supervisor for longer. */
	LONGEST_ANSWER_MS = 15 * 60 * 1000
};

void runtime_ends_close(struct runtime_ends *ends)
{
	close_fd(&ends->stream);
	stderr_tail_close(&ends->output);
}

struct guest_setup plan_guest(struct arena *arena, const struct launch *launch)
{
	const struct policy *policy = launch->policy;
	const struct limits *limits = &policy->limits;
	if (launch->remote)
		return launch->remote->setup;
	bool is_blank = policy_has_blank_workspace(policy), is_own = policy->image.writable;
	mode_t mask = umask(0);
	umask(mask);
	struct guest_setup setup = { { launch->account->uid, launch->account->gid,
				       is_own ? USUAL_UMASK : mask, limits->memory.value,
				       limits->pids.value, limits->tmp.value,
				       is_blank ? 0 : limits->disk.value,
				       .has_blank_workspace = is_blank, .has_own_root = is_own } };
	bool has_workspace = is_blank || policy->workspace.path;
	if (has_workspace)
		vec_push(arena, &setup.folders, policy->workspace.at);
	vec_each(share, &launch->view->shares)
		if (!has_workspace || !text_equal(share->at, policy->workspace.at))
			vec_push(arena, share->write ? &setup.folders : &setup.mounts, share->at);
	setup.files = launch->view->files;
	setup.home_links = launch->view->home_links;
	return setup;
}

uint64_t workspace_room(const struct launch *launch)
{
	uint64_t needed = launch->workspace_bytes + launch->policy->limits.disk.value;
	/* A file is copied to be given its true owner. */
	if (launch->policy->image.writable)
		needed += (uint64_t)json_get_int(launch->image->about, "bytes");
	return (needed + needed / 4) / MIB * MIB + 64 * MIB;
}

static int show_image(const void *place)
{
	const struct image *image = place;
	return show_trees_as_one(image->trees_folder, &image->tree_paths);
}

void tool_show_image(struct tool *tool, const struct image *image)
{
	tool->enter = show_image;
	tool->place = image;
}

const char *run_path(struct arena *arena, const struct launch *launch, const char *name)
{
	return arena_printf(arena, "%s/runs/%s/%s", launch->store->path, launch->run->id, name);
}

int guest_sync_handle(struct arena *arena, struct sync *sync, const struct frame *frame,
		      struct error *err)
{
	struct message message;
	if (!message_decode(frame->payload, &message) ||
	    (frame->type == SYNC_DONE && !sync->unanswered))
		return fail(err, "the file sync's answer is malformed");
	if (frame->type == SYNC_FAULT)
		return fail(err, "%s", message.text);
	/* A change of state is no progress, or a guest could repeat it for ever. */
	sync->received_at = frame->type == SYNC_STATE ? sync->received_at : steady_clock_ms();
	sync->state |= message.number[0];
	if (frame->type != SYNC_STATE)
		sync->is_whole = frame->type == SYNC_DONE && message.number[2];
	sync->unanswered -= frame->type == SYNC_DONE;
	if (frame->type == SYNC_DONE && !sync->kernel) {
		sync->kernel = arena_strdup(arena, message.text);
		sync->landlock = (int)(message.number[1] & 0xff);
	}
	return 0;
}

int64_t guest_sync_expect(struct sync *sync)
{
	sync->unanswered++;
	return sync->received_at = steady_clock_ms();
}

int guest_sync_check_time(const struct sync *sync, int64_t asked_at, int silence_ms,
			  struct error *err)
{
	int64_t now = steady_clock_ms();
	if (now - sync->received_at <= silence_ms && now - asked_at <= LONGEST_ANSWER_MS)
		return 0;
	return fail(err, "the guest had not answered after %s",
		    format_duration((uint64_t)(now - asked_at) / 1000 * 1000).text);
}

/* cordon-bridge has the runtime's stderr tail, and sends it as it ends. */
static int explain_end(struct boundary *boundary, struct error *err)
{
	struct frame frame;
	struct message message;
	for (int64_t end = steady_clock_ms() + CAUSE_TIMEOUT_MS;
	     steady_clock_ms() < end &&
	     channel_await(&boundary->channel, &frame, CAUSE_TIMEOUT_MS, err) == CHANNEL_FRAME;) {
		frame_close(&frame);
		if (frame.type == MESSAGE_FAULT && message_decode(frame.payload, &message))
			return fail(err, "%.1500s", message.text);
	}
	return fail(err, "it has ended");
}

/* For a launch, which has no loop yet. Its check is called many times a second. */
static int await_answer(struct arena *arena, const struct launch *launch, struct boundary *boundary,
			struct error *err)
{
	struct sync *sync = &boundary->sync;
	for (int64_t asked_at = guest_sync_expect(sync); sync->unanswered;) {
		struct frame frame;
		channel_flush(&sync->channel, err);
		enum channel_state state = channel_receive(&sync->channel, &frame, err);
		if (state == CHANNEL_CLOSED)
			return explain_end(boundary, err);
		if (state == CHANNEL_IDLE)
			poll(&(struct pollfd){ sync->channel.fd, channel_events(&sync->channel) },
			     1, CHECK_PERIOD_MS);
		if (state == CHANNEL_FRAME)
			frame_close(&frame);
		if (state == CHANNEL_BROKEN ||
		    (state == CHANNEL_FRAME && guest_sync_handle(arena, sync, &frame, err) < 0) ||
		    launch->check(launch->user, err) < 0 ||
		    guest_sync_check_time(sync, asked_at, START_SILENCE_MS, err) < 0)
			return -1;
	}
	return 0;
}

static int start_bridge(struct arena *arena, const struct launch *launch, struct runtime_ends *ends,
			struct boundary *boundary, struct error *err)
{
	struct program bridge;
	int requests[2];
	if (program_open(arena, "cordon-bridge", &bridge, err) < 0)
		return -1;
	auto_close int program = bridge.fd;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, requests) < 0)
		return fail_errno(err, "cannot make the file sync's channel");
	auto_close int inner_end = requests[1];
	boundary->sync = (struct sync){ { .fd = requests[0], .limit = FRAME_LIMIT_OUTWARD } };
	boundary->is_bridged = boundary->needs_sync = true;
	struct jail jail = { .landlock = landlock_version(),
			     .filter = &workload_filter,
			     .name = "cordon-bridge",
			     .program = program,
			     .extra = { ends->stream, ends->output.fd, inner_end },
			     .extra_count = 3 };
	vec_push(arena, &jail.arguments, SYNC_WORD);
	if (ends->needs_heartbeat)
		vec_push(arena, &jail.arguments, HEARTBEAT_WORD);
	int status = jail_start_with_channel(launch, jail, boundary, err);
	runtime_ends_close(ends);
	return status < 0 ? -1 : jail_await(&boundary->process, err);
}

int guest_sync_begin(struct arena *arena, const struct launch *launch, struct guest_setup *setup,
		     struct runtime_ends *ends, struct boundary *boundary, struct error *err)
{
	auto_buf struct buf payload = { 0 };
	if (launch->remote) {
		*launch->remote = (struct remote_guest){ *setup, *ends };
		*ends = NO_ENDS;
		return 0;
	}
	if (start_bridge(arena, launch, ends, boundary, err) < 0)
		return -1;
	randombytes_buf(setup->fixed.seed, sizeof setup->fixed.seed);
	setup->fixed.now_ms = (uint64_t)wall_clock_ms();
	guest_setup_encode(setup, &payload);
	channel_post(&boundary->sync.channel, &(struct frame){ SYNC_SETUP, 0, slice_of(&payload) });
	return await_answer(arena, launch, boundary, err);
}

int guest_sync_fill(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		    struct error *err)
{
	if (launch->remote)
		return 0;
	channel_post_message(&boundary->sync.channel, SYNC_FILL, 0, (struct message){ 0 }, -1);
	return await_answer(arena, launch, boundary, err) < 0
		       ? fail_within(err, "cannot copy the workspace into the sandbox")
		       : 0;
}
