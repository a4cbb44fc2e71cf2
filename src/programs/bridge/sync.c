/*
 * The host's end of the mirror. It runs in the jail as the workload's user, so it can write only
 * what a workload on the container tier could. All that the guest sends is hostile.
 */
#include "wire/sync.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "base/walk.h"
#include "programs/bridge/bridge.h"

#include <poll.h>

enum {
	PROGRESS_PERIOD_MS = 500
};

static struct {
	struct arena arena;
	struct channel supervisor, guest;
	struct guest_setup setup;
	int root;
	VEC(int) tops;
	VEC(bool) is_guarded; /* each top, as a whole and from the start */
	struct mirror_writer writer;
	uint32_t asked;          /* the request that the guest is answering, or 0 */
	struct buf looked_at;    /* by that request */
	struct buf with_content; /* the one such file that takes up room */
	int64_t progress_at;
} mirror;

static void tell(uint32_t type, struct note note)
{
	struct error ignored;
	channel_post_note(&mirror.supervisor, type, 0, note, -1);
	channel_flush_fully(&mirror.supervisor, &ignored);
}

static void note_progress(void)
{
	int64_t now = steady_clock_ms();
	if (now - mirror.progress_at < PROGRESS_PERIOD_MS)
		return;
	mirror.progress_at = now;
	tell(MIRROR_PROGRESS, (struct note){ 0 });
}

static int send_visited(void *user, struct walk_entry *entry, struct error *err)
{
	const struct mirror_sender *sender = user;
	struct stat st;
	if (is_covered(&mirror.setup, mirror.setup.folders.at[sender->stream], entry->path))
		return WALK_SKIP;
	if (fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? WALK_SKIP
				       : fail_errno(err, "cannot examine %s", entry->path);
	return mirror_send(sender, entry->folder->fd, entry->name, entry->path, &st, err) < 0
		       ? WALK_FAIL
		       : WALK_ON;
}

/* It is hidden, and arrives as closed and empty as it shows here. */
static int pass_over(void *user, struct walk_entry *entry, struct error *err)
{
	return WALK_ON;
}

static int fill(struct error *err)
{
	for (uint32_t i = 0; i < mirror.tops.len; i++) {
		struct mirror_sender sender = { &mirror.guest, i, UINT64_MAX, note_progress };
		struct walker walker = { &sender, true, .visit = send_visited,
					 .unreadable = pass_over };
		struct stat st;
		if (fstat(mirror.tops.at[i], &st) < 0 ||
		    mirror_send(&sender, -1, "", "", &st, err) < 0 ||
		    walk_tree(mirror.tops.at[i], &walker, err) < 0)
			return fail_within(err, "cannot send %s", mirror.setup.folders.at[i]);
	}
	return 0;
}

static int set_up(struct slice payload, struct error *err)
{
	if (!guest_setup_decode(&mirror.arena, payload, &mirror.setup))
		return fail(err, "cordon-bridge is of another version; install cordon again");
	vec_each(at, &mirror.setup.folders) {
		int top = open_beneath(mirror.root, *at + 1, O_PATH | O_DIRECTORY);
		if (top < 0)
			return fail_errno(err, "cannot open %s", *at);
		vec_push(&mirror.arena, &mirror.tops, top);
		vec_push(&mirror.arena, &mirror.is_guarded, mirror_is_read_only(top));
	}
	return 0;
}

static void prepare_look(const struct note *note)
{
	const char *name;
	buf_truncate(&mirror.looked_at, 0);
	buf_add_text(&mirror.looked_at, note->text + 1);
	if (!note->number[0])
		return;
	auto_close int parent =
		open_parent_beneath(mirror.root, buf_text(&mirror.with_content), &name);
	unlinkat(parent, name, 0);
	buf_truncate(&mirror.with_content, 0);
	buf_add_text(&mirror.with_content, note->text + 1);
}

static int hear_supervisor(struct frame *frame, struct error *err)
{
	struct note note;
	mirror.asked = frame->type;
	if ((frame->type == MIRROR_SETUP && set_up(frame->payload, err) < 0) ||
	    (frame->type == MIRROR_FILL && fill(err) < 0))
		return -1;
	if (frame->type == MIRROR_LOOK && note_decode(frame->payload, &note))
		prepare_look(&note);
	channel_post(&mirror.guest, frame);
	return channel_flush_fully(&mirror.guest, err);
}

static int take_entry(const struct frame *frame, struct error *err)
{
	struct mirror_entry entry;
	bool is_look = mirror.asked == MIRROR_LOOK;
	if (!mirror_entry_decode(frame->payload, &entry) ||
	    (is_look ? !text_equal(entry.path, mirror.looked_at.data)
		     : frame->stream >= mirror.tops.len ||
			       is_covered(&mirror.setup, mirror.setup.folders.at[frame->stream],
					  entry.path)))
		return fail(err, "the guest sent an entry that is malformed, or was not asked for");
	mirror.writer.is_top_guarded = is_look || mirror.is_guarded.at[frame->stream];
	return mirror_write_entry(
		&mirror.writer, is_look ? mirror.root : mirror.tops.at[frame->stream], &entry, err);
}

static int hear_guest(struct frame *frame, struct error *err)
{
	struct note note;
	bool takes_entries = mirror.asked == MIRROR_PULL || mirror.asked == MIRROR_LOOK;
	if (takes_entries && frame->type != MIRROR_STATE)
		note_progress();
	if (takes_entries && frame->type == MIRROR_ENTRY)
		return take_entry(frame, err);
	if (takes_entries && (frame->type == MIRROR_DATA || frame->type == MIRROR_WHOLE))
		return mirror_write_content(&mirror.writer, frame, err);
	bool is_done = frame->type == MIRROR_DONE && mirror.asked && !mirror.writer.is_open;
	if ((!is_done && frame->type != MIRROR_STATE && frame->type != MIRROR_FAULT) ||
	    !note_decode(frame->payload, &note) || strlen(note.text) >= sizeof err->text)
		return fail(err,
			    "the guest sent a frame of type %u that is malformed or out of order",
			    frame->type);
	if (is_done) {
		mirror_writer_end(&mirror.writer);
		mirror.asked = 0;
	}
	tell(frame->type, note);
	return 0;
}

/* Returns CHANNEL_FRAME if there may be more. */
static enum channel_state hear(struct channel *side, struct error *err)
{
	struct frame frame;
	enum channel_state state = channel_receive(side, &frame, err);
	if (state == CHANNEL_FRAME &&
	    (side == &mirror.guest ? hear_guest(&frame, err) : hear_supervisor(&frame, err)) < 0)
		return CHANNEL_BROKEN;
	return state;
}

_Noreturn void mirror_run(int requests, int lane)
{
	struct error err;
	enum channel_state state = CHANNEL_IDLE;
	mirror.supervisor = (struct channel){ .fd = requests, .limit = FRAME_LIMIT_INWARD };
	mirror.guest = (struct channel){ .fd = lane, .limit = MIRROR_FRAME_LIMIT };
	mirror.writer = NEW_WRITER(true);
	mirror.root = open("/", O_PATH | O_CLOEXEC);
	while (state > CHANNEL_CLOSED) {
		struct pollfd events[] = { { lane, POLLIN },
					   { mirror.asked ? -1 : requests, POLLIN } };
		if (state == CHANNEL_IDLE)
			poll(events, ARRAY_LEN(events), -1);
		state = mirror.asked ? CHANNEL_IDLE : hear(&mirror.supervisor, &err);
		if (state == CHANNEL_IDLE)
			state = hear(&mirror.guest, &err);
	}
	mirror_writer_end(&mirror.writer);
	if (state == CHANNEL_BROKEN)
		tell(MIRROR_FAULT, (struct note){ .text = err.text });
	_exit(EXIT_REFUSED);
}
