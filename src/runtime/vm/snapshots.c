#include "runtime/vm/snapshots.h"

#include <stdio.h>
#include <sys/socket.h>

#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "policy/peers.h"

#define DRAFT GUEST_FOLDER "/snapshot"
enum {
	MOST_KEPT = 8,
	LONGEST_REPLY = 1 << 16
};

const char *snapshot_name(struct vm *vm, struct error *err)
{
	const struct launch *launch = vm->launch;
	auto_buf struct buf parts = { 0 };
	auto_close int init = open(fd_path(launch->init.fd).text, O_RDONLY | O_CLOEXEC);
	const int programs[] = { launch->runtime_program.fd, init };
	array_each(program, programs) {
		const char *digest = known_digest(vm->arena, launch->store, *program, err);
		if (!digest)
			return NULL;
		buf_add_text(&parts, digest);
	}
	/* After a reboot the host may have another processor, clock or KVM. */
	buf_add_text(&parts, cgroup_read(vm->arena, "/proc/sys/kernel/random", "boot_id"));
	buf_add_text(&parts, launch->kernel->digest.text);
	buf_add_text(&parts, policy_is_among_peers(launch->policy) ? " with NAT" : "");
	vec_each(word, &vm->jail.arguments)
		buf_printf(&parts, " %s", *word);
	struct digest name = digest_of(slice_of(&parts));
	return arena_strdup(vm->arena, digest_hex(&name));
}

/* A line at a time, since more may follow it. No workload has run yet, so QEMU is honest. */
static json_t *read_reply(struct vm *vm, int control, struct error *err)
{
	auto_buf struct buf line = { 0 };
	while (line.len < LONGEST_REPLY && !(line.len && line.data[line.len - 1] == '\n')) {
		if (vm_await(vm, control, err) < 0)
			return NULL;
		char *room = buf_reserve(&line, KIB);
		ssize_t got = recv(control, room, KIB, MSG_PEEK);
		const char *end = got > 0 ? memchr(room, '\n', (size_t)got) : NULL;
		if ((got = got > 0 ? read(control, room,
					  end ? (size_t)(end - room) + 1 : (size_t)got)
				   : 0) <= 0)
			break;
		buf_commit(&line, (size_t)got);
	}
	json_t *reply = json_parse(slice_of(&line));
	if (!reply)
		error_format(err, 0, "QEMU's reply cannot be read");
	return reply;
}

/* fd is -1, or goes along. With migration, it also waits until the one that it starts is over. */
static int command(struct vm *vm, int control, const char *text, int fd, bool migrates,
		   struct error *err)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof fd)];
	} space = { { CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ (char *)text, strlen(text) },
				  .msg_iovlen = 1,
				  .msg_control = fd < 0 ? NULL : &space,
				  .msg_controllen = fd < 0 ? 0 : sizeof space };
	memcpy(space.bytes + CMSG_LEN(0), &fd, sizeof fd);
	/* If QEMU has gone, the wait tells why. */
	sendmsg(control, &message, MSG_NOSIGNAL);
	for (bool is_answered = false; !is_answered || migrates;) {
		json_auto_t *reply = read_reply(vm, control, err);
		const char *status = json_get_text(json_object_get(reply, "data"), "status");
		if (!reply)
			return -1;
		if (json_object_get(reply, "error") || text_equal(status, "failed"))
			return fail(
				err, "QEMU refused %s: %s", text,
				*status ? "it failed"
					: json_get_text(json_object_get(reply, "error"), "desc"));
		is_answered |= json_object_get(reply, "return") != NULL;
		migrates &= !text_equal(status, "completed");
	}
	return 0;
}

#define QMP(name, arguments) "{\"execute\":\"" name "\",\"arguments\":{" arguments "}}"

static int hand_over(struct vm *vm, int control, int file, struct error *err)
{
	static const char *const steps[] = {
		QMP("qmp_capabilities", ""),
		QMP("migrate-set-capabilities",
		    "\"capabilities\":[{\"capability\":\"events\",\"state\":true}]"),
		QMP("migrate-set-parameters", "\"max-bandwidth\":100000000000"),
	};
	array_each(step, steps)
		if (command(vm, control, *step, -1, false, err) < 0)
			return -1;
	return command(vm, control, QMP("getfd", "\"fdname\":\"state\""), file, false, err);
}

/* QEMU must not keep a way to write what later guests start from, so it writes into a pipe. */
static int save_through_pipe(struct vm *vm, int control, int file, struct error *err)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(err, "cannot make a pipe");
	auto_close int state = ends[0];
	fcntl(state, F_SETPIPE_SZ, (int)MIB);
	int status = hand_over(vm, control, ends[1], err);
	close(ends[1]);
	if (status < 0 || command(vm, control, QMP("stop", ""), -1, false, err) < 0 ||
	    command(vm, control, QMP("migrate", "\"uri\":\"fd:state\""), -1, false, err) < 0)
		return -1;
	ssize_t moved;
	while ((moved = splice(state, NULL, file, NULL, MIB, 0)) > 0)
		continue;
	if (moved < 0)
		return fail_errno(err, "cannot write it; CORDON_SNAPSHOTS=off does without");
	return command(vm, control, QMP("query-migrate", ""), -1, true, err);
}

int snapshot_save(struct vm *vm, int control, const char *name, struct error *err)
{
	const struct launch *launch = vm->launch;
	auto_close int folder = make_dirs_beneath(launch->store->fd, SNAPSHOTS_FOLDER, 0700);
	auto_close int file =
		openat(launch->run->dir, DRAFT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
	if (folder < 0 || file < 0)
		return fail_errno(err, "cannot make a file for the snapshot");
	if (save_through_pipe(vm, control, file, err) < 0)
		return fail_within(err, "cannot save a snapshot");
	snapshots_prune(launch->store, MOST_KEPT - 1, 0);
	if (renameat(launch->run->dir, DRAFT, folder, name) < 0)
		return fail_errno(err, "cannot store the snapshot");
	return command(vm, control, QMP("cont", ""), -1, false, err);
}

int snapshot_restore(struct vm *vm, int control, int snapshot, struct error *err)
{
	futimens(snapshot, NULL);
	if (hand_over(vm, control, snapshot, err) < 0 ||
	    command(vm, control, QMP("migrate-incoming", "\"uri\":\"fd:state\""), -1, true, err) <
		    0)
		return -1;
	return command(vm, control, QMP("cont", ""), -1, false, err);
}

struct stored {
	const char *name;
	int64_t used_ms;
};

static int newest_first(const void *left, const void *right)
{
	const struct stored *a = left, *b = right;
	return (a->used_ms < b->used_ms) - (a->used_ms > b->used_ms);
}

void snapshots_prune(const struct store *store, size_t kept, int64_t since_ms)
{
	auto_arena struct arena arena = { 0 };
	auto_close int folder = open_beneath(store->fd, SNAPSHOTS_FOLDER, O_PATH | O_DIRECTORY);
	string_list names = { 0 };
	VEC(struct stored) all = { 0 };
	struct stat st;
	list_folder(&arena, folder, ".", &names);
	vec_each(name, &names)
		if (fstatat(folder, *name, &st, AT_SYMLINK_NOFOLLOW) == 0)
			vec_push(&arena, &all, (struct stored){ *name, st.st_mtim.tv_sec * 1000 });
	vec_sort(&all, newest_first);
	for (size_t i = 0; i < all.len; i++)
		if (i >= kept || all.at[i].used_ms < since_ms)
			unlinkat(folder, all.at[i].name, 0);
}
