/* Receives the image and the kernel, each once, and the copies of the mounts. */
#include <poll.h>
#include <sys/file.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "programs/serve/server.h"
#include "rootfs/admit.h"

#define ARRIVING GUEST_FOLDER "/arriving"
#define ARRIVAL_LOCK "arrival.lock"
enum {
	CHECK_PERIOD_MS = 25
};

int server_check(void *user, struct error *err)
{
	const struct server *server = user;
	struct pollfd events[] = { { server->signals, POLLIN }, { server->link.fd, POLLRDHUP } };
	poll(events, ARRAY_LEN(events), 0);
	return events[0].revents   ? fail(err, "it was stopped on the host")
	       : events[1].revents ? fail(err, "the supervisor has gone")
				   : 0;
}

int server_await(struct server *server, struct frame *frame, struct error *err)
{
	if (channel_flush_fully(&server->link, err) < 0)
		return -1;
	for (int64_t end = steady_clock_ms() + HOST_SILENCE_MS; steady_clock_ms() < end;) {
		enum channel_state state =
			channel_await(&server->link, frame, CHECK_PERIOD_MS, err);
		if (state == CHANNEL_FRAME)
			return 0;
		if (state == CHANNEL_CLOSED)
			return fail(err, "the supervisor has gone");
		if (state == CHANNEL_BROKEN || server_check(server, err) < 0)
			return -1;
	}
	return fail(err, "the supervisor was silent for %s", format_duration(HOST_SILENCE_MS).text);
}

static int take_frame(struct sync_writer *writer, int top, const struct frame *frame,
		      struct error *err)
{
	struct sync_entry entry;
	if (frame->type == SYNC_DATA || frame->type == SYNC_WHOLE)
		return sync_write_content(writer, frame, err);
	return frame->type == SYNC_ENTRY && sync_entry_decode(frame->payload, &entry)
		       ? sync_write_entry(writer, top, &entry, err)
		       : fail(err, "an entry is malformed");
}

/* Links to the layers that the store has, and returns a '1' for each of those. */
static const char *borrow_layers(const struct server *server, int layout)
{
	struct arena *arena = server->arena;
	auto_close int blobs = make_dirs_beneath(layout, "blobs/sha256", 0700);
	char *had = arena_alloc(arena, server->job.layers.len + 1);
	vec_each(layer, &server->job.layers) {
		struct digest digest;
		const char *blob =
			digest_parse(*layer, &digest)
				? arena_printf(arena, "%s/" PARTS_FOLDER "/%s/" PART_BLOB,
					       server->store.path, blob_part_name(arena, &digest))
				: NULL;
		bool is_had = blob && access(blob, R_OK) == 0 &&
			      (symlinkat(blob, blobs, digest_hex(&digest)) == 0 || errno == EEXIST);
		had[layer - server->job.layers.at] = is_had ? '1' : '0';
	}
	return had;
}

static int receive(struct server *server, enum host_material material, const char *folder,
		   struct error *err)
{
	AUTO(sync_writer_end) struct sync_writer writer = NEW_WRITER(false);
	struct frame frame;
	auto_close int top = make_dirs_beneath(server->run.dir, folder, 0700);
	/* The guest's user is not this one, if this is root. The run's folder keeps others out. */
	if (top < 0 || fchmodat(server->run.dir, folder, 0755, 0) < 0)
		return fail_errno(err, "cannot write in %s", server->store.path);
	const char *had = material == MATERIAL_IMAGE ? borrow_layers(server, top) : NULL;
	channel_post_message(&server->link, HOST_WANT, 0, (struct message){ { material }, had },
			     -1);
	int status;
	while ((status = server_await(server, &frame, err)) == 0 && frame.type != HOST_SENT &&
	       (status = take_frame(&writer, top, &frame, err)) == 0)
		continue;
	sync_writer_end(&writer);
	return status;
}

static int store_image(struct server *server, struct error *err)
{
	struct arena *arena = server->arena;
	struct tool import = { .is_apart = true, .watch = server_check, .user = server };
	auto_buf struct buf digest = { 0 };
	tool_add(arena, &import, cordon_program_path(arena), "image", "import",
		 arena_printf(arena, "%s/runs/%s/" ARRIVING, server->store.path, server->run.id));
	return tool_capture(import, MIB, &digest, err);
}

/* A launch checks each of its files against the digest. */
static int store_kernel(struct server *server, struct error *err)
{
	struct digest digest;
	auto_close int kernels = make_dirs_beneath(server->store.fd, KERNELS_FOLDER, 0700);
	if (!digest_parse(server->job.kernel, &digest))
		return fail(err, "its digest is malformed");
	if (kernels < 0 || syncfs(server->run.dir) < 0 ||
	    renameat(server->run.dir, ARRIVING, kernels, digest_hex(&digest)) < 0)
		return fail_errno(err, "cannot write to the image store");
	return 0;
}

static bool is_stored(const struct server *server, enum host_material material)
{
	struct digest digest;
	struct error absent;
	return material == MATERIAL_KERNEL
		       ? kernel_is_stored(&server->store, server->job.kernel)
		       : image_resolve(server->arena, &server->store, server->job.image, &digest,
				       &absent) == 0;
}

/* The tasks of a batch all start at once, and only the first should send it. */
static int fetch(struct server *server, enum host_material material, struct error *err)
{
	if (is_stored(server, material))
		return 0;
	auto_close int lock =
		openat(server->store.fd, ARRIVAL_LOCK, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	while (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
		if (server_check(server, err) < 0)
			return -1;
		usleep(CHECK_PERIOD_MS * 1000);
	}
	if (is_stored(server, material))
		return 0;
	if (receive(server, material, ARRIVING, err) < 0 ||
	    (material == MATERIAL_KERNEL ? store_kernel : store_image)(server, err) < 0 ||
	    tree_remove(server->run.dir, ARRIVING, err) < 0)
		return fail_within(err, "cannot store the %s there",
				   material == MATERIAL_KERNEL ? "kernel" : "image");
	return 0;
}

int server_gather(struct server *server, struct error *err)
{
	json_auto_t *facts = NULL;
	if (fetch(server, MATERIAL_IMAGE, err) < 0)
		return -1;
	if (image_admit(server->arena, &server->store, &server->policy, &server->image, &facts,
			err) < 0)
		return fail_within(err, "in its store at %s", server->store.path);
	if (*server->job.kernel && (fetch(server, MATERIAL_KERNEL, err) < 0 ||
				    kernel_open(server->arena, &server->store, server->job.kernel,
						&server->kernel, err) < 0))
		return -1;
	return server->job.setup.mounts.len &&
			       receive(server, MATERIAL_MOUNTS, COPIES_FOLDER, err) < 0
		       ? fail_within(err, "cannot store the mounts there")
		       : 0;
}
