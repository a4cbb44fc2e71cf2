#include "programs/init/sync.h"

#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/units.h"

enum {
	CHECK_PERIOD_MS = 100,
	LEAST_FILE_COST = 4096
};

struct copy {
	const char *at;
	int top;
	struct followed *followed;
};

static struct {
	struct arena arena;
	struct channel channel;
	struct guest *guest;
	struct guest_setup setup;
	VEC(struct copy) copies, mounts;
	struct sync_writer writer;
	bool is_filled, is_taking_push;
	bool is_passing_over; /* the content of an entry that was not taken */
	struct statvfs filled;
	uint64_t state;
} syncing;

/* In a microVM, a writable root lies on the same disk as the copies. */
static int disk_in_use(void)
{
	return syncing.copies.len ? syncing.copies.at[0].top : syncing.guest->root;
}

static bool is_over_disk(void)
{
	const struct statvfs *was = &syncing.filled;
	struct statvfs now;
	int64_t limit = (int64_t)syncing.setup.fixed.disk;
	return limit && fstatvfs(disk_in_use(), &now) == 0 &&
	       ((int64_t)(was->f_bfree - now.f_bfree) > limit / (int64_t)now.f_frsize ||
		(int64_t)(was->f_ffree - now.f_ffree) > limit / LEAST_FILE_COST);
}

static bool has_init_died(void)
{
	siginfo_t info = { 0 };
	return syncing.guest->init >= 0 &&
	       waitid(P_PIDFD, (id_t)syncing.guest->init, &info, WEXITED | WNOHANG | WNOWAIT) ==
		       0 &&
	       info.si_pid && (info.si_code != CLD_EXITED || info.si_status);
}

/* Returns whether there is news. */
static bool check_state(void)
{
	const struct cgroups *cgroups = &syncing.guest->cgroups;
	uint64_t before = syncing.state;
	if (!syncing.is_filled)
		return false;
	syncing.state |= has_init_died() ? GUEST_INIT_DIED : 0;
	syncing.state |= cgroups_ran_out_of_memory(cgroups, 0) ? GUEST_OUT_OF_MEMORY : 0;
	syncing.state |= cgroups_ran_out_of_pids(cgroups) ? GUEST_OUT_OF_PIDS : 0;
	syncing.state |= is_over_disk() ? GUEST_OVER_DISK : 0;
	return syncing.state != before;
}

static void send_message(uint32_t type, const char *text)
{
	struct error ignored;
	bool is_whole =
		!vec_any(copy, &syncing.copies, copy->followed && followed_is_torn(copy->followed));
	channel_post_message(
		&syncing.channel, type, 0,
		(struct message){ { syncing.state, (uint64_t)syncing.guest->landlock, is_whole },
				  text },
		-1);
	channel_flush_fully(&syncing.channel, &ignored);
}

/* For this thread alone. gVisor has no setfsuid. */
static void write_as_user(bool is_on)
{
	syscall(SYS_setresuid, -1, getuid(), -1);
	syscall(SYS_setresgid, -1, is_on ? (gid_t)syncing.setup.fixed.gid : getgid(), -1);
	syscall(SYS_setresuid, -1, is_on ? (uid_t)syncing.setup.fixed.uid : getuid(), -1);
}

static int set_up(const struct frame *frame, struct error *err)
{
	struct guest *guest = syncing.guest;
	if (!guest_setup_decode(&syncing.arena, frame->payload, &syncing.setup))
		return fail(err, "cordon-init is of another version; install cordon again");
	if (guest->prepare(guest, &syncing.arena, &syncing.setup, err) < 0)
		return -1;
	vec_each(at, &syncing.setup.folders) {
		int top = open_beneath(guest->root, *at + 1, O_PATH | O_DIRECTORY);
		if (top < 0)
			return fail_errno(err, "cannot open %s", *at);
		vec_push(&syncing.arena, &syncing.copies, (struct copy){ *at, top });
	}
	/* One that lies behind a link or a closed folder is in the image, where nothing moves. */
	vec_each(at, &syncing.setup.mounts) {
		int top = open_beneath(guest->root, *at + 1, O_PATH);
		if (top < 0 && errno != ELOOP && errno != EACCES)
			return fail_errno(err, "cannot open %s", *at);
		if (top >= 0)
			vec_push(&syncing.arena, &syncing.mounts, (struct copy){ *at, top });
	}
	/* In a microVM or a writable root this is root, and what it makes must be the user's. */
	write_as_user(true);
	send_message(SYNC_DONE, describe_kernel(&syncing.arena));
	return 0;
}

static int begin_push(struct error *err)
{
	vec_each(copy, &syncing.copies)
		if (followed_update(copy->followed, err) < 0)
			return -1;
	syncing.is_taking_push = true;
	syncing.writer = NEW_WRITER(true);
	write_as_user(true);
	return 0;
}

static int end_push(void)
{
	sync_writer_end(&syncing.writer);
	write_as_user(false);
	syncing.is_taking_push = false;
	return 0;
}

static int take_entry(const struct frame *frame, struct error *err)
{
	struct sync_entry entry;
	if (frame->stream >= syncing.copies.len || !sync_entry_decode(frame->payload, &entry))
		return fail(err, "an entry is malformed");
	const struct copy *copy = &syncing.copies.at[frame->stream];
	if (syncing.is_filled && !syncing.is_taking_push && begin_push(err) < 0)
		return -1;
	syncing.is_passing_over =
		syncing.is_filled &&
		followed_has_changed(copy->followed, entry.path, S_ISDIR(entry.mode));
	if (syncing.is_passing_over ||
	    sync_write_entry(&syncing.writer, copy->top, &entry, err) == 0)
		return 0;
	/* The workload has just taken its folder away, which the next pull tells the host. */
	syncing.is_passing_over = syncing.is_filled && (err->code == ENOENT ||
							err->code == ENOTDIR || err->code == ELOOP);
	syncing.writer.is_open = false;
	return syncing.is_passing_over ? 0 : -1;
}

static int end_filling(struct error *err)
{
	sync_writer_end(&syncing.writer);
	write_as_user(false);
	vec_each(copy, &syncing.copies)
		if (!(copy->followed = followed_open(copy->top, copy->at, &syncing.setup, err)))
			return fail_within(err, "cannot follow the changes in %s", copy->at);
	if (fstatvfs(disk_in_use(), &syncing.filled) < 0)
		return fail_errno(err, "cannot measure the workspace");
	syncing.is_filled = true;
	return 0;
}

/* A folder above a mount can be renamed, and the host would then decide by the wrong files. */
static bool has_moved(const struct copy *copy)
{
	auto_close int place = open_beneath(syncing.guest->root, copy->at + 1, O_PATH);
	return !same_open_file(place, copy->top);
}

static int pull(const struct message *message, struct error *err)
{
	bool is_last = message->number[0], is_gentle = message->number[2];
	check_state();
	if (is_last)
		syncing.guest->end_workload(syncing.guest);
	vec_each(mount, &syncing.mounts)
		syncing.state |= !is_last && has_moved(mount) ? GUEST_FOLDER_MOVED : 0;
	vec_each(copy, &syncing.copies) {
		struct sync_sender sender = { &syncing.channel,
					      (uint32_t)(copy - syncing.copies.at), UINT64_MAX };
		syncing.state |= !is_last && has_moved(copy) ? GUEST_FOLDER_MOVED : 0;
		followed_doubt(copy->followed, message->text, message->number[1]);
		if ((is_gentle ? followed_send_gently : followed_send)(copy->followed, &sender,
								       err) < 0 ||
		    (is_last && followed_send_rest(copy->followed, &sender, err) < 0))
			return -1;
	}
	return 0;
}

static int look(const char *path, uint64_t most_content, struct error *err)
{
	struct sync_sender sender = { &syncing.channel, LOOKED_AT, most_content };
	struct stat st;
	const char *name;
	auto_close int parent = open_parent_beneath(syncing.guest->root, path + 1, &name);
	int status = parent < 0 || fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) < 0
			     ? 0
			     : sync_send(&sender, parent, name, path + 1, &st, err);
	return status ? status : sync_send(&sender, -1, "", path + 1, &(struct stat){ 0 }, err);
}

static int obey(const struct frame *frame, struct error *err)
{
	struct message message = { 0 };
	if (frame->type == SYNC_SETUP)
		return set_up(frame, err);
	if (frame->type == SYNC_ENTRY)
		return take_entry(frame, err);
	if (frame->type == SYNC_DATA || frame->type == SYNC_WHOLE)
		return syncing.is_passing_over ? 0
					       : sync_write_content(&syncing.writer, frame, err);
	if (!message_decode(frame->payload, &message))
		return fail(err, "a request is malformed");
	int status = frame->type == SYNC_FILL   ? end_filling(err)
		     : frame->type == SYNC_PUSH ? end_push()
		     : frame->type == SYNC_PULL ? pull(&message, err)
						: look(message.text, message.number[0], err);
	if (status >= 0)
		send_message(SYNC_DONE, NULL);
	return status;
}

void sync_serve(int stream, struct guest *guest)
{
	struct error err;
	struct frame frame;
	bool has_failed = false;
	syncing.channel = (struct channel){ .fd = stream, .limit = FRAME_LIMIT_INWARD };
	syncing.writer = NEW_WRITER(false);
	syncing.guest = guest;
	for (enum channel_state state;
	     (state = channel_await(&syncing.channel, &frame,
				    syncing.is_filled ? CHECK_PERIOD_MS : -1, &err)) >
	     CHANNEL_CLOSED;) {
		/* It reads on after a failure, so that the host is not blocked from learning of it.
		 */
		if (has_failed)
			continue;
		if (state == CHANNEL_IDLE && check_state())
			send_message(SYNC_STATE, NULL);
		has_failed = state == CHANNEL_FRAME && obey(&frame, &err) < 0;
		if (has_failed)
			send_message(SYNC_FAULT, err.text);
	}
}
