/* The host's end of the sync, against a guest that lies. */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/path.h"
#include "base/tree.h"
#include "programs/bridge/bridge.h"
#include "unit.h"
#include "wire/sync.h"

static struct scene {
	struct arena arena;
	const char *top;
	int dir;
	pid_t sync;
	struct channel supervisor, guest;
} scene;

static uint32_t next_type(struct channel *channel)
{
	struct frame frame = { 0 };
	struct error err;
	channel_flush_fully(&scene.supervisor, &err);
	channel_flush_fully(&scene.guest, &err);
	while (channel_await(channel, &frame, 10000, &err) == CHANNEL_FRAME &&
	       frame.type == SYNC_PROGRESS)
		continue;
	return frame.type;
}

static uint32_t answer(void)
{
	channel_post_message(&scene.guest, SYNC_DONE, 0, (struct message){ 0 }, -1);
	return next_type(&scene.supervisor);
}

static void ask(uint32_t type, const char *path)
{
	channel_post_message(&scene.supervisor, type, 0, (struct message){ .text = path }, -1);
	assert_int_equal(next_type(&scene.guest), type);
}

static void send_entry(uint32_t stream, mode_t mode, const char *path, const char *target)
{
	auto_buf struct buf payload = { 0 };
	buf_add_u32(&payload, mode);
	buf_add(&payload, (char[20]){ 0 }, 20);
	buf_add(&payload, path, strlen(path) + 1);
	buf_add(&payload, target, strlen(target) + 1);
	channel_post(&scene.guest, &(struct frame){ SYNC_ENTRY, stream, slice_of(&payload) });
	if (S_ISREG(mode))
		channel_post(&scene.guest, &(struct frame){ SYNC_WHOLE, stream });
}

static int begin(void **state)
{
	struct guest_setup setup = { 0 };
	auto_buf struct buf payload = { 0 };
	int requests[2], stream[2];
	scene = (struct scene){ 0 };
	scene.top = path_real(&scene.arena,
			      mkdtemp(arena_strdup(&scene.arena, "/tmp/cordon-unit-XXXXXX")));
	scene.dir = open(scene.top, O_PATH | O_CLOEXEC);
	close(make_dirs_beneath(scene.dir, "work/mount", 0755));
	mkdirat(scene.dir, "outside", 0755);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, requests) |
				 socketpair(AF_UNIX, SOCK_STREAM, 0, stream),
			 0);
	if ((scene.sync = fork()) == 0)
		sync_run(requests[1], stream[1]);
	close(requests[1]);
	close(stream[1]);
	scene.supervisor = (struct channel){ .fd = requests[0], .limit = FRAME_LIMIT_INWARD };
	scene.guest = (struct channel){ .fd = stream[0], .limit = FRAME_LIMIT_INWARD };
	vec_push(&scene.arena, &setup.folders, path_join(&scene.arena, scene.top, "work"));
	vec_push(&scene.arena, &setup.mounts, path_join(&scene.arena, scene.top, "work/mount"));
	guest_setup_encode(&setup, &payload);
	channel_post(&scene.supervisor, &(struct frame){ SYNC_SETUP, 0, slice_of(&payload) });
	assert_int_equal(next_type(&scene.guest), SYNC_SETUP);
	assert_int_equal(answer(), SYNC_DONE);
	return 0;
}

static int end(void **state)
{
	struct error err;
	kill(scene.sync, SIGKILL);
	waitpid(scene.sync, NULL, 0);
	channel_close(&scene.supervisor);
	channel_close(&scene.guest);
	close(scene.dir);
	auto_close int above = open(path_parent(&scene.arena, scene.top), O_PATH | O_CLOEXEC);
	int status = tree_remove(above, path_name(scene.top), &err);
	arena_free(&scene.arena);
	return status;
}

static mode_t mode_of(const char *path)
{
	struct stat st = { 0 };
	fstatat(scene.dir, path, &st, AT_SYMLINK_NOFOLLOW);
	return st.st_mode;
}

static void entries_arrive_without_setuid_bits_or_devices(void **state)
{
	ask(SYNC_PULL, NULL);
	send_entry(0, S_IFREG | 06755, "file", "");
	send_entry(0, S_IFDIR | 02755, "folder", "");
	send_entry(0, S_IFIFO | 0644, "fifo", "");
	assert_int_equal(answer(), SYNC_DONE);
	assert_int_equal(mode_of("work/file"), S_IFREG | 0755);
	assert_int_equal(mode_of("work/folder"), S_IFDIR | 0755);
	assert_int_equal(mode_of("work/fifo"), 0);
}

static void no_entry_lands_outside_its_folder(void **state)
{
	const char *const paths[] = { "../outside/file", "link/file", "mount/file" };
	array_each(path, paths) {
		ask(SYNC_PULL, NULL);
		send_entry(0, S_IFLNK, "link", "../outside");
		send_entry(0, S_IFREG | 0644, *path, "");
		assert_int_equal(answer(), SYNC_FAULT);
		assert_int_equal(mode_of("work/link") & S_IFMT, S_IFLNK);
		assert_int_equal(mode_of("outside/file") | mode_of("work/mount/file"), 0);
		assert_int_equal(end(state) | begin(state), 0);
	}
}

static void nothing_is_taken_unasked(void **state)
{
	send_entry(0, S_IFREG | 0644, "file", "");
	assert_int_equal(next_type(&scene.supervisor), SYNC_FAULT);
	assert_int_equal(mode_of("work/file"), 0);
}

static void a_look_takes_only_the_path_that_it_named(void **state)
{
	const char *named = path_join(&scene.arena, scene.top, "outside/named");
	ask(SYNC_LOOK, named);
	send_entry(LOOKED_AT, S_IFREG | 0644, named + 1, "");
	send_entry(LOOKED_AT, S_IFREG | 0644,
		   path_join(&scene.arena, scene.top, "outside/other") + 1, "");
	assert_int_equal(answer(), SYNC_FAULT);
	assert_int_equal(mode_of("outside/named"), S_IFREG | 0644);
	assert_int_equal(mode_of("outside/other"), 0);
}

static void a_repeated_state_is_no_progress(void **state)
{
	struct frame frame;
	struct error err;
	ask(SYNC_PULL, NULL);
	channel_post_message(&scene.guest, SYNC_STATE, 0, (struct message){ 0 }, -1);
	channel_flush_fully(&scene.guest, &err);
	assert_int_equal(channel_await(&scene.supervisor, &frame, 10000, &err), CHANNEL_FRAME);
	assert_int_equal(frame.type, SYNC_STATE);
}

enum {
	NO_NAMESPACE = 77
};

static bool takes_link(int top, const char *path)
{
	struct sync_writer writer = NEW_WRITER(true);
	struct sync_entry entry = { S_IFLNK, .path = path, .target = "anywhere" };
	struct error err;
	int status = sync_write_entry(&writer, top, &entry, &err);
	sync_writer_end(&writer);
	return status == 0;
}

/* Returns the number of the step that failed. */
static int write_past_guards(void)
{
	const char *uid = arena_printf(&scene.arena, "0 %u 1", geteuid());
	const char *gid = arena_printf(&scene.arena, "0 %u 1", getegid());
	if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0 ||
	    write_control(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
	    write_control(AT_FDCWD, "/proc/self/uid_map", uid) < 0 ||
	    write_control(AT_FDCWD, "/proc/self/gid_map", gid) < 0 ||
	    mount("disk", scene.top, "tmpfs", 0, NULL) < 0)
		return NO_NAMESPACE;
	if (chdir(scene.top) < 0 || mkdir("folder", 0755) < 0 ||
	    mount("guard", "folder", "tmpfs", MS_RDONLY, NULL) < 0 ||
	    create_file(AT_FDCWD, "file", 0644, "", 0) < 0 ||
	    mount("file", "file", NULL, MS_BIND, NULL) < 0)
		return 1;
	auto_close int top = open(".", O_PATH | O_CLOEXEC);
	if (!takes_link(top, "folder/new") || !takes_link(top, "file"))
		return 2;
	if (mount(NULL, ".", NULL, MS_REMOUNT | MS_RDONLY, NULL) < 0)
		return 3;
	return takes_link(top, "new") ? 4 : 0;
}

static void a_disk_that_has_gone_read_only_is_no_guard(void **state)
{
	int status = -1;
	pid_t child = fork();
	if (child == 0)
		_exit(write_past_guards());
	waitpid(child, &status, 0);
	if (status == W_EXITCODE(NO_NAMESPACE, 0))
		skip();
	assert_int_equal(status, 0);
}

UNIT_GROUP(sync)
{
	const struct CMUnitTest sync[] = {
		cmocka_unit_test_setup_teardown(entries_arrive_without_setuid_bits_or_devices,
						begin, end),
		cmocka_unit_test_setup_teardown(no_entry_lands_outside_its_folder, begin, end),
		cmocka_unit_test_setup_teardown(a_repeated_state_is_no_progress, begin, end),
		cmocka_unit_test_setup_teardown(a_disk_that_has_gone_read_only_is_no_guard, begin,
						end),
		cmocka_unit_test_setup_teardown(nothing_is_taken_unasked, begin, end),
		cmocka_unit_test_setup_teardown(a_look_takes_only_the_path_that_it_named, begin,
						end),
	};
	return cmocka_run_group_tests(sync, NULL, NULL);
}
