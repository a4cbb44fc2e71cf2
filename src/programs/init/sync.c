#include "programs/init/sync.h"

#include <sys/fsuid.h>
#include <sys/statvfs.h>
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
	struct mirror_writer writer;
	bool is_filled;
	struct statvfs filled;
	uint64_t state;
} mirror;

static bool is_over_disk(void)
{
	const struct statvfs *was = &mirror.filled;
	struct statvfs now;
	int64_t limit = (int64_t)mirror.setup.fixed.disk;
	return limit && fstatvfs(mirror.copies.at[0].top, &now) == 0 &&
	       ((int64_t)(was->f_bfree - now.f_bfree) > limit / (int64_t)now.f_frsize ||
		(int64_t)(was->f_ffree - now.f_ffree) > limit / LEAST_FILE_COST);
}

static bool has_init_died(void)
{
	siginfo_t info = { 0 };
	return mirror.guest->init >= 0 &&
	       waitid(P_PIDFD, (id_t)mirror.guest->init, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
	       info.si_pid && (info.si_code != CLD_EXITED || info.si_status);
}

/* Returns whether there is news. */
static bool check_state(void)
{
	const struct cgroups *cgroups = &mirror.guest->cgroups;
	uint64_t before = mirror.state;
	if (!mirror.is_filled)
		return false;
	mirror.state |= has_init_died() ? GUEST_INIT_DIED : 0;
	mirror.state |= cgroups_ran_out_of_memory(cgroups, 0) ? GUEST_OUT_OF_MEMORY : 0;
	mirror.state |= cgroups_ran_out_of_pids(cgroups) ? GUEST_OUT_OF_PIDS : 0;
	mirror.state |= is_over_disk() ? GUEST_OVER_DISK : 0;
	return mirror.state != before;
}

static void tell(uint32_t type, const char *text)
{
	struct error ignored;
	channel_post_note(&mirror.channel, type, 0,
			  (struct note){ { mirror.state, (uint64_t)mirror.guest->landlock }, text },
			  -1);
	channel_flush_fully(&mirror.channel, &ignored);
}

static int set_up(const struct frame *frame, struct error *err)
{
	struct guest *guest = mirror.guest;
	if (!guest_setup_decode(&mirror.arena, frame->payload, &mirror.setup))
		return fail(err, "cordon-init is of another version; install cordon again");
	if (guest->prepare(guest, &mirror.arena, &mirror.setup, err) < 0)
		return -1;
	vec_each(at, &mirror.setup.folders) {
		int top = open_beneath(guest->root, *at + 1, O_PATH | O_DIRECTORY);
		if (top < 0)
			return fail_errno(err, "cannot open %s", *at);
		vec_push(&mirror.arena, &mirror.copies, (struct copy){ *at, top });
	}
	/* One that lies behind a link or a closed folder is in the image, where nothing moves. */
	vec_each(at, &mirror.setup.mounts) {
		int top = open_beneath(guest->root, *at + 1, O_PATH);
		if (top < 0 && errno != ELOOP && errno != EACCES)
			return fail_errno(err, "cannot open %s", *at);
		if (top >= 0)
			vec_push(&mirror.arena, &mirror.mounts, (struct copy){ *at, top });
	}
	/* In a microVM this is root, and what it makes must be the user's. */
	setfsgid((gid_t)mirror.setup.fixed.gid);
	setfsuid((uid_t)mirror.setup.fixed.uid);
	tell(MIRROR_DONE, describe_kernel(&mirror.arena));
	return 0;
}

static int take_entry(const struct frame *frame, struct error *err)
{
	struct mirror_entry entry;
	if (frame->stream >= mirror.copies.len || !mirror_entry_decode(frame->payload, &entry))
		return fail(err, "an entry is malformed");
	return mirror_write_entry(&mirror.writer, mirror.copies.at[frame->stream].top, &entry, err);
}

static int end_filling(struct error *err)
{
	mirror_writer_end(&mirror.writer);
	setfsuid(geteuid());
	setfsgid(getegid());
	vec_each(copy, &mirror.copies)
		if (!(copy->followed = followed_open(copy->top, copy->at, &mirror.setup, err)))
			return fail_within(err, "cannot follow the changes in %s", copy->at);
	if (fstatvfs(mirror.copies.at[0].top, &mirror.filled) < 0)
		return fail_errno(err, "cannot measure the workspace");
	mirror.is_filled = true;
	return 0;
}

/* A folder above a mount can be renamed, and the host would then judge by the wrong files. */
static bool has_moved(const struct copy *copy)
{
	struct stat held, named;
	auto_close int place = open_beneath(mirror.guest->root, copy->at + 1, O_PATH);
	return place < 0 || fstat(place, &named) < 0 || fstat(copy->top, &held) < 0 ||
	       !same_file(file_id_of(&held), file_id_of(&named));
}

static int pull(const struct note *note, struct error *err)
{
	bool is_last = note->number[0];
	check_state();
	if (is_last)
		mirror.guest->end_workload(mirror.guest);
	vec_each(mount, &mirror.mounts)
		mirror.state |= !is_last && has_moved(mount) ? GUEST_FOLDER_MOVED : 0;
	vec_each(copy, &mirror.copies) {
		struct mirror_sender sender = { &mirror.channel,
						(uint32_t)(copy - mirror.copies.at), UINT64_MAX };
		mirror.state |= !is_last && has_moved(copy) ? GUEST_FOLDER_MOVED : 0;
		followed_doubt(copy->followed, note->text, note->number[1]);
		if (followed_send(copy->followed, &sender, err) < 0 ||
		    (is_last && followed_send_rest(copy->followed, &sender, err) < 0))
			return -1;
	}
	return 0;
}

static int look(const char *path, uint64_t most_content, struct error *err)
{
	struct mirror_sender sender = { &mirror.channel, LOOKED_AT, most_content };
	struct stat st;
	const char *name;
	auto_close int parent = open_parent_beneath(mirror.guest->root, path + 1, &name);
	int status = parent < 0 || fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) < 0
			     ? 0
			     : mirror_send(&sender, parent, name, path + 1, &st, err);
	return status ? status : mirror_send(&sender, -1, "", path + 1, &(struct stat){ 0 }, err);
}

static int obey(const struct frame *frame, struct error *err)
{
	struct note note = { 0 };
	if (frame->type == MIRROR_SETUP)
		return set_up(frame, err);
	if (frame->type == MIRROR_ENTRY)
		return take_entry(frame, err);
	if (frame->type == MIRROR_DATA || frame->type == MIRROR_WHOLE)
		return mirror_write_content(&mirror.writer, frame, err);
	if (!note_decode(frame->payload, &note))
		return fail(err, "a request is malformed");
	int status = frame->type == MIRROR_FILL   ? end_filling(err)
		     : frame->type == MIRROR_PULL ? pull(&note, err)
						  : look(note.text, note.number[0], err);
	if (status >= 0)
		tell(MIRROR_DONE, NULL);
	return status;
}

void mirror_serve(int lane, struct guest *guest)
{
	struct error err;
	struct frame frame;
	bool has_failed = false;
	mirror.channel = (struct channel){ .fd = lane, .limit = FRAME_LIMIT_INWARD };
	mirror.writer = NEW_WRITER(false);
	mirror.guest = guest;
	for (enum channel_state state;
	     (state = channel_await(&mirror.channel, &frame,
				    mirror.is_filled ? CHECK_PERIOD_MS : -1, &err)) >
	     CHANNEL_CLOSED;) {
		/* After a failure it reads on, so that the host is free to hear of it. */
		if (has_failed)
			continue;
		if (state == CHANNEL_IDLE && check_state())
			tell(MIRROR_STATE, NULL);
		has_failed = state == CHANNEL_FRAME && obey(&frame, &err) < 0;
		if (has_failed)
			tell(MIRROR_FAULT, err.text);
	}
}
