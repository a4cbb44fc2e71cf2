/*
 * The host's end of the sync. It runs in the jail as the workload's user, so it can write only
 * what a workload on the container tier could. All that the guest sends is hostile.
 */
#include "wire/sync.h"
#include "base/file.h"
#include "base/path.h"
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
	struct sync_writer writer;
	uint32_t asked;          /* the request that the guest is answering, or 0 */
	struct buf looked_at;    /* by that request */
	struct buf with_content; /* the one such file that takes up room */
	int64_t progress_at;
} syncing;

static void send_message(uint32_t type, struct message message)
{
	struct error ignored;
	channel_post_message(&syncing.supervisor, type, 0, message, -1);
	channel_flush_fully(&syncing.supervisor, &ignored);
}

static void note_progress(void)
{
	int64_t now = steady_clock_ms();
	if (now - syncing.progress_at < PROGRESS_PERIOD_MS)
		return;
	syncing.progress_at = now;
	send_message(SYNC_PROGRESS, (struct message){ 0 });
}

static int send_visited(void *user, struct walk_entry *entry, struct error *err)
{
	const struct sync_sender *sender = user;
	struct stat st;
	if (is_covered(&syncing.setup, syncing.setup.folders.at[sender->stream], entry->path))
		return WALK_SKIP;
	if (fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? WALK_SKIP
				       : fail_errno(err, "cannot examine %s", entry->path);
	return sync_send(sender, entry->folder->fd, entry->name, entry->path, &st, err) < 0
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
	for (uint32_t i = 0; i < syncing.tops.len; i++) {
		struct sync_sender sender = { &syncing.guest, i, UINT64_MAX, note_progress };
		struct walker walker = { &sender, true, .visit = send_visited,
					 .unreadable = pass_over };
		struct stat st;
		if (fstat(syncing.tops.at[i], &st) < 0 ||
		    sync_send(&sender, -1, "", "", &st, err) < 0 ||
		    walk_tree(syncing.tops.at[i], &walker, err) < 0)
			return fail_within(err, "cannot send %s", syncing.setup.folders.at[i]);
	}
	return 0;
}

static int set_up(struct slice payload, struct error *err)
{
	if (!guest_setup_decode(&syncing.arena, payload, &syncing.setup))
		return fail(err, "cordon-bridge is of another version; install cordon again");
	vec_each(at, &syncing.setup.folders) {
		int top = open_beneath(syncing.root, *at + 1, O_PATH | O_DIRECTORY);
		if (top < 0)
			return fail_errno(err, "cannot open %s", *at);
		vec_push(&syncing.arena, &syncing.tops, top);
		vec_push(&syncing.arena, &syncing.is_guarded, sync_is_read_only(top));
	}
	return 0;
}

static void prepare_look(const struct message *message)
{
	const char *name;
	buf_truncate(&syncing.looked_at, 0);
	buf_add_text(&syncing.looked_at, message->text + 1);
	if (!message->number[0])
		return;
	auto_close int parent =
		open_parent_beneath(syncing.root, buf_text(&syncing.with_content), &name);
	unlinkat(parent, name, 0);
	buf_truncate(&syncing.with_content, 0);
	buf_add_text(&syncing.with_content, message->text + 1);
}

/* The nearest of the folders that hold the path is the one that shows it. */
static int offer(const char *path, struct error *err)
{
	const char *below = NULL, *name = "";
	struct sync_sender sender = { &syncing.guest, 0, UINT64_MAX, note_progress };
	struct stat st = { 0 };
	vec_each(at, &syncing.setup.folders)
		if (path_within(*at, path) &&
		    (!below || strlen(path_within(*at, path)) < strlen(below))) {
			below = path_within(*at, path);
			sender.stream = (uint32_t)(at - syncing.setup.folders.at);
		}
	if (!below)
		return 0;
	auto_close int parent = open_parent_beneath(syncing.tops.at[sender.stream], below, &name);
	if ((parent < 0 || fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) < 0) &&
	    errno != ENOENT && errno != ENOTDIR)
		return fail_errno(err, "cannot examine %s", path);
	return sync_send(&sender, parent, name, below, &st, err) < 0 ? -1 : 0;
}

static int handle_supervisor(struct frame *frame, struct error *err)
{
	struct message message;
	if (frame->type == SYNC_OFFER)
		return message_decode(frame->payload, &message) ? offer(message.text, err) : 0;
	syncing.asked = frame->type;
	/* The supervisor must learn of the first entry before it is written. */
	syncing.progress_at = 0;
	if ((frame->type == SYNC_SETUP && set_up(frame->payload, err) < 0) ||
	    (frame->type == SYNC_FILL && fill(err) < 0))
		return -1;
	if (frame->type == SYNC_LOOK && message_decode(frame->payload, &message))
		prepare_look(&message);
	channel_post(&syncing.guest, frame);
	return channel_flush_fully(&syncing.guest, err);
}

static int take_entry(const struct frame *frame, struct error *err)
{
	struct sync_entry entry;
	bool is_look = syncing.asked == SYNC_LOOK;
	if (!sync_entry_decode(frame->payload, &entry) ||
	    (is_look ? !text_equal(entry.path, syncing.looked_at.data)
		     : frame->stream >= syncing.tops.len ||
			       is_covered(&syncing.setup, syncing.setup.folders.at[frame->stream],
					  entry.path)))
		return fail(err, "the guest sent an entry that is malformed, or was not asked for");
	syncing.writer.is_top_guarded = is_look || syncing.is_guarded.at[frame->stream];
	return sync_write_entry(&syncing.writer,
				is_look ? syncing.root : syncing.tops.at[frame->stream], &entry,
				err);
}

static int handle_guest(struct frame *frame, struct error *err)
{
	struct message message;
	bool takes_entries = syncing.asked == SYNC_PULL || syncing.asked == SYNC_LOOK;
	if (takes_entries && frame->type != SYNC_STATE)
		note_progress();
	if (takes_entries && frame->type == SYNC_ENTRY)
		return take_entry(frame, err);
	if (takes_entries && (frame->type == SYNC_DATA || frame->type == SYNC_WHOLE))
		return sync_write_content(&syncing.writer, frame, err);
	bool is_done = frame->type == SYNC_DONE && syncing.asked && !syncing.writer.is_open;
	if ((!is_done && frame->type != SYNC_STATE && frame->type != SYNC_FAULT) ||
	    !message_decode(frame->payload, &message) || strlen(message.text) >= sizeof err->text)
		return fail(err,
			    "the guest sent a frame of type %u that is malformed or out of order",
			    frame->type);
	if (is_done) {
		sync_writer_end(&syncing.writer);
		syncing.asked = 0;
	}
	send_message(frame->type, message);
	return 0;
}

/* Returns CHANNEL_FRAME if there may be more. */
static enum channel_state handle(struct channel *side, struct error *err)
{
	struct frame frame;
	enum channel_state state = channel_receive(side, &frame, err);
	if (state == CHANNEL_FRAME && (side == &syncing.guest ? handle_guest(&frame, err)
							      : handle_supervisor(&frame, err)) < 0)
		return CHANNEL_BROKEN;
	return state;
}

_Noreturn void sync_run(int requests, int stream)
{
	struct error err;
	enum channel_state state = CHANNEL_IDLE;
	syncing.supervisor = (struct channel){ .fd = requests, .limit = FRAME_LIMIT_INWARD };
	syncing.guest = (struct channel){ .fd = stream, .limit = SYNC_FRAME_LIMIT };
	syncing.writer = NEW_WRITER(true);
	syncing.root = open("/", O_PATH | O_CLOEXEC);
	while (state > CHANNEL_CLOSED) {
		struct pollfd events[] = { { stream, POLLIN },
					   { syncing.asked ? -1 : requests, POLLIN } };
		if (state == CHANNEL_IDLE)
			poll(events, ARRAY_LEN(events), -1);
		state = syncing.asked ? CHANNEL_IDLE : handle(&syncing.supervisor, &err);
		if (state == CHANNEL_IDLE)
			state = handle(&syncing.guest, &err);
	}
	sync_writer_end(&syncing.writer);
	if (state == CHANNEL_BROKEN)
		send_message(SYNC_FAULT, (struct message){ .text = err.text });
	_exit(EXIT_REFUSED);
}
