#include "runtime/guest.h"

#include <poll.h>
#include <sodium.h>
#include <sys/socket.h>

#include "base/text.h"
#include "base/units.h"

enum {
	CHECK_PERIOD_MS = 25,
	START_SILENCE_MS = 120000,
	FRAMES_AT_ONCE = 64,
	/* A guest that keeps sending cannot hold the supervisor for longer. */
	LONGEST_ANSWER_MS = 15 * 60 * 1000
};

void runtime_ends_close(struct runtime_ends *ends)
{
	close_fd(&ends->stream);
	last_words_close(&ends->output);
}

static void add_pair(struct arena *arena, string_list *pairs, const struct generated *file)
{
	vec_push(arena, pairs, file->path);
	vec_push(arena, pairs, file->content);
}

struct guest_setup plan_guest(struct arena *arena, const struct launch *launch)
{
	const struct policy *policy = launch->policy;
	const struct limits *limits = &policy->limits;
	bool is_blank = policy->workspace.mode == WORKSPACE_EMPTY;
	mode_t mask = umask(0);
	umask(mask);
	struct guest_setup setup = { { launch->identity.uid, launch->identity.gid, mask,
				       limits->memory.value, limits->pids.value, limits->tmp.value,
				       is_blank ? 0 : limits->disk.value,
				       .has_blank_workspace = is_blank } };
	vec_push(arena, &setup.folders, policy->workspace.at);
	vec_each(share, &launch->view->shares)
		if (!text_equal(share->at, policy->workspace.at))
			vec_push(arena, share->write ? &setup.folders : &setup.mounts, share->at);
	vec_each(file, &launch->view->files)
		add_pair(arena, file->is_link ? &setup.links : &setup.files, file);
	vec_each(link, &launch->view->home_links)
		add_pair(arena, &setup.home_links, link);
	return setup;
}

uint64_t workspace_room(const struct launch *launch)
{
	uint64_t needed = launch->workspace_bytes + launch->policy->limits.disk.value;
	return (needed + needed / 4) / MIB * MIB + 64 * MIB;
}

const char *run_path(struct arena *arena, const struct launch *launch, const char *name)
{
	return arena_printf(arena, "%s/runs/%s/%s", launch->store->path, launch->run->id, name);
}

static int hear_frame(struct arena *arena, struct mirror *mirror, const struct frame *frame,
		      struct error *err)
{
	struct note note;
	if (!note_decode(frame->payload, &note) ||
	    (frame->type == MIRROR_DONE && !mirror->unanswered))
		return fail(err, "the mirror's answer is malformed");
	if (frame->type == MIRROR_FAULT)
		return fail(err, "%s", note.text);
	/* A change of state is no progress, or a guest could repeat it for ever. */
	mirror->heard_at = frame->type == MIRROR_STATE ? mirror->heard_at : steady_clock_ms();
	mirror->state |= note.number[0];
	mirror->unanswered -= frame->type == MIRROR_DONE;
	if (frame->type == MIRROR_DONE && !mirror->kernel) {
		mirror->kernel = arena_strdup(arena, note.text);
		mirror->landlock = (int)(note.number[1] & 0xff);
	}
	return 0;
}

/* cordon-bridge has the runtime's last words, and sends them as it ends. */
static int explain_end(struct boundary *boundary, struct error *err)
{
	struct frame frame;
	struct note note;
	for (int count = 0; count < 1000 * FRAMES_AT_ONCE &&
			    channel_await(&boundary->channel, &frame, 2000, err) == CHANNEL_FRAME;
	     count++) {
		frame_close(&frame);
		if (frame.type == MESSAGE_FAULT && note_decode(frame.payload, &note))
			return fail(err, "%.1500s", note.text);
	}
	return fail(err, "it has ended");
}

int mirror_hear(struct arena *arena, struct boundary *boundary, struct error *err)
{
	struct mirror *mirror = &boundary->mirror;
	struct frame frame;
	enum channel_state state;
	int count = 0;
	while ((state = channel_receive(&mirror->channel, &frame, err)) == CHANNEL_FRAME) {
		frame_close(&frame);
		if (hear_frame(arena, mirror, &frame, err) < 0 ||
		    (++count > 1000 * FRAMES_AT_ONCE &&
		     fail(err, "the guest floods the mirror") < 0)) {
			state = CHANNEL_BROKEN;
			break;
		}
	}
	if (state == CHANNEL_IDLE)
		return 0;
	channel_close(&mirror->channel);
	return state == CHANNEL_CLOSED ? explain_end(boundary, err) : -1;
}

static int await_answers(struct arena *arena, struct boundary *boundary,
			 const struct patience *patience, struct error *err)
{
	struct mirror *mirror = &boundary->mirror;
	int64_t begun = mirror->heard_at = steady_clock_ms();
	for (mirror->unanswered++; mirror->unanswered;) {
		channel_flush(&mirror->channel, err);
		poll(&(struct pollfd){ mirror->channel.fd, channel_events(&mirror->channel) }, 1,
		     CHECK_PERIOD_MS);
		if (mirror_hear(arena, boundary, err) < 0 ||
		    (mirror->unanswered && patience->check(patience->user, err) < 0))
			return -1;
		int64_t now = steady_clock_ms();
		if (now - mirror->heard_at > patience->silence_ms ||
		    now - begun > LONGEST_ANSWER_MS) {
			channel_close(&mirror->channel);
			return fail(err, "the guest had not answered after %s",
				    format_duration((uint64_t)(now - begun) / 1000 * 1000).text);
		}
	}
	return 0;
}

int mirror_ask(struct arena *arena, struct boundary *boundary, uint32_t type, struct note note,
	       const struct patience *patience, struct error *err)
{
	if (boundary->mirror.channel.fd < 0)
		return fail(err, "the guest can no longer be reached");
	channel_post_note(&boundary->mirror.channel, type, 0, note, -1);
	return await_answers(arena, boundary, patience, err);
}

static struct patience at_start(const struct launch *launch)
{
	return (struct patience){ START_SILENCE_MS, launch->check, launch->user };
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
		return fail_errno(err, "cannot make the mirror's channel");
	auto_close int inner_end = requests[1];
	boundary->mirror = (struct mirror){ { .fd = requests[0], .limit = FRAME_LIMIT_OUTWARD } };
	boundary->is_bridged = boundary->is_mirrored = true;
	struct jail jail = { .landlock = landlock_version(),
			     .filter = &workload_filter,
			     .name = "cordon-bridge",
			     .program = program,
			     .extra = { ends->stream, ends->output.fd, inner_end },
			     .extra_count = 3 };
	vec_push(arena, &jail.arguments, MIRROR_WORD);
	int status = jail_start_with_channel(launch, jail, boundary, err);
	runtime_ends_close(ends);
	return status < 0 ? -1 : jail_await(&boundary->process, err);
}

int mirror_begin(struct arena *arena, const struct launch *launch, struct guest_setup *setup,
		 struct runtime_ends *ends, struct boundary *boundary, struct error *err)
{
	auto_buf struct buf payload = { 0 };
	struct patience patience = at_start(launch);
	if (start_bridge(arena, launch, ends, boundary, err) < 0)
		return -1;
	randombytes_buf(setup->fixed.seed, sizeof setup->fixed.seed);
	setup->fixed.now_ms = (uint64_t)wall_clock_ms();
	guest_setup_encode(setup, &payload);
	channel_post(&boundary->mirror.channel,
		     &(struct frame){ MIRROR_SETUP, 0, slice_of(&payload) });
	return await_answers(arena, boundary, &patience, err);
}

int mirror_fill(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		struct error *err)
{
	struct patience patience = at_start(launch);
	return mirror_ask(arena, boundary, MIRROR_FILL, (struct note){ 0 }, &patience, err) < 0
		       ? fail_within(err, "cannot copy the workspace into the sandbox")
		       : 0;
}
