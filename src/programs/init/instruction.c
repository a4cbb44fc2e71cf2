#include "programs/init/instruction.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "confine/mounts.h"
#include "wire/channel.h"
#include "wire/instruction.h"
#include <sys/file.h>

/* Its lock is held for as long as the instruction runs. */
#define RUNNING_FILE BUILD_WORK "/running"

/* The device and the folder on it that are mounted at the path, as DEVICE/FOLDER, or NULL. */
static const char *origin_of(struct arena *arena, const char *path)
{
	auto_buf struct buf text = { 0 };
	struct statx place;
	if (statx(AT_FDCWD, path, 0, STATX_MNT_ID, &place) < 0 ||
	    read_file(AT_FDCWD, "/proc/self/mountinfo", 16 * MIB, &text) < 0)
		return NULL;
	const char *id = arena_printf(arena, "%llu ", (unsigned long long)place.stx_mnt_id);
	for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
		if (!text_starts(line, id))
			continue;
		const char *fields[4];
		array_each(field, fields)
			*field = strsep(&line, " ");
		return line ? path_clean(arena, "/", path_join(arena, fields[2], fields[3])) : NULL;
	}
	return NULL;
}

/* buildah has mounted it already, and followed any link, perhaps to the other bases. */
static bool is_of_build(struct arena *arena, const char *path)
{
	const char *origin = origin_of(arena, path), *context = origin_of(arena, BUILD_CONTEXT);
	struct statfs kind;
	return (origin && context && path_within(context, origin)) ||
	       (statfs(path, &kind) == 0 && kind.f_type == OVERLAYFS_SUPER_MAGIC);
}

static int relay(const char *bundle, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf config = { 0 };
	struct sockaddr_un address = { AF_UNIX, BUILD_WORK "/" INSTRUCTION_SOCKET };
	struct channel channel = { socket(AF_UNIX, SOCK_STREAM, 0), FRAME_LIMIT_OUTWARD };
	struct frame frame;
	struct message message;
	if (read_file(AT_FDCWD, path_join(&arena, bundle, "config.json"), LARGEST_BUNDLE, &config) <
		    0 ||
	    connect(channel.fd, (struct sockaddr *)&address, sizeof address) < 0)
		return fail_errno(err, "cannot hand the instruction to the build");
	channel_post(&channel, &(struct frame){ INSTRUCTION_BUNDLE, 0, slice_of(&config) });
	while (channel_flush_fully(&channel, err) == 0 &&
	       channel_await(&channel, &frame, -1, err) == CHANNEL_FRAME &&
	       message_decode(frame.payload, &message)) {
		if (frame.type == INSTRUCTION_DONE)
			return (int)message.number[0];
		int tree = is_of_build(&arena, message.text)
				   ? clone_mounts(AT_FDCWD, message.text,
						  message.number[0] ? MOUNT_ATTR_RDONLY : 0)
				   : -1;
		channel_post_message(&channel, INSTRUCTION_MOUNT, 0,
				     (struct message){ { (uint64_t)errno } }, tree);
	}
	return fail(err, "the build has ended");
}

static const char *value_of(char **words, const char *option)
{
	for (; *words; words++)
		if (text_equal(*words, option) && words[1])
			return words[1];
	return "";
}

/* buildah waits for the process that the file names, and takes its status for the command's. */
static int create(char **words, struct error *err)
{
	char text[32];
	auto_close int running = open(RUNNING_FILE, O_RDWR | O_CREAT, 0600);
	pid_t pid = flock(running, LOCK_EX) < 0 ? -1 : fork();
	if (pid == 0) {
		int status = relay(value_of(words, "--bundle"), err);
		if (status < 0)
			say("%s", err->text);
		_exit(status < 0 ? EXIT_REFUSED : status);
	}
	snprintf(text, sizeof text, "%d", pid);
	return pid < 0 || create_file(AT_FDCWD, value_of(words, "--pid-file"), 0600, text,
				      strlen(text)) < 0
		       ? fail_errno(err, "cannot start the instruction")
		       : 0;
}

int instruction_relay(char **words)
{
	struct error err;
	if (*words && text_equal(*words, "state")) {
		auto_close int running = open(RUNNING_FILE, O_RDONLY);
		printf("{\"status\":\"%s\"}\n",
		       flock(running, LOCK_SH | LOCK_NB) < 0 ? "running" : "stopped");
	}
	if (!*words || !text_equal(*words, "create") || create(words, &err) == 0)
		return 0;
	say("%s", err.text);
	return EXIT_REFUSED;
}
