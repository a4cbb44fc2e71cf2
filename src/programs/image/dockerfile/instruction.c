/* One RUN: a set-up sandbox with a writable root over buildah's, whose changes then go into that.
 */
#include "wire/instruction.h"
#include "base/path.h"
#include "base/text.h"
#include "client/converse.h"
#include "programs/image/dockerfile/dockerfile.h"

enum {
	MOST_MOUNTS = 32,
	ANSWER_TIMEOUT_MS = 60000
};

struct instruction {
	struct building *building;
	struct arena arena;
	struct channel channel;
	json_t *bundle;
	int trees[2 +
		  MOST_MOUNTS]; /* the root, for the sandbox and for its changes; then the mounts */
	size_t tree_count;
	struct setup setup;
	struct started sandbox;
};

static const int *open_tree_of(struct instruction *self, const char *path, bool is_read_only,
			       struct error *err)
{
	struct frame frame = { 0 };
	if (self->tree_count == ARRAY_LEN(self->trees))
		return fail_null(err, "it may have at most %d mounts", MOST_MOUNTS);
	channel_post_message(&self->channel, INSTRUCTION_OPEN, 0,
			     (struct message){ { is_read_only }, path }, -1);
	if (channel_flush_fully(&self->channel, err) < 0 ||
	    channel_await(&self->channel, &frame, ANSWER_TIMEOUT_MS, err) != CHANNEL_FRAME ||
	    frame.fd_count != 1) {
		frame_close(&frame);
		return fail_null(err, "a mount's source must lie in the context or an image; does "
				      "a link lead out?");
	}
	self->trees[self->tree_count] = frame.fds[0];
	return &self->trees[self->tree_count++];
}

static bool is_sandboxes_own(const char *at)
{
	static const char *const own[] = { "/proc",
					   "/sys",
					   "/dev",
					   "/etc/hosts",
					   "/etc/hostname",
					   "/etc/resolv.conf",
					   "/run/.containerenv" };
	return array_any(path, own, path_within(*path, at));
}

/* A cache starts empty, as it may. A VOLUME is a folder of the root like any other. */
static int add_mount(struct instruction *self, const json_t *mount, struct error *err)
{
	string_list flags = json_strings(&self->arena, json_object_get(mount, "options"));
	const char *type = json_get_text(mount, "type");
	struct share share = { .at = path_clean(&self->arena, "/",
						json_get_text(mount, "destination")) };
	bool is_volume =
		!text_equal(type, "tmpfs") && !list_has(&flags, "ro") && !list_has(&flags, "rw");
	if (is_sandboxes_own(share.at) || is_volume)
		return 0;
	if (text_equal(type, "tmpfs") || list_has(&flags, "shared") || list_has(&flags, "locked")) {
		share.write = share.is_ours = true;
	} else if (list_has(&flags, "ro")) {
		share.source = json_get_text(mount, "source");
		if (cache_note(self->building, "has_mounted", json_true(), err) < 0 ||
		    !(share.overlay = open_tree_of(self, share.source, true, err)) ||
		    fstat(*share.overlay, &share.st) < 0)
			return -1;
	} else {
		return fail(err,
			    "its mount at %.200s is writable, and only a cache or a tmpfs can be",
			    share.at);
	}
	if (self->setup.root_shares.len == MOST_MOUNTS)
		return fail(err, "it may have at most %d mounts", MOST_MOUNTS);
	vec_push(&self->arena, &self->setup.root_shares, share);
	return 0;
}

static string_list argv_of(struct instruction *self)
{
	return json_strings(&self->arena,
			    json_object_get(json_object_get(self->bundle, "process"), "args"));
}

static int start(struct instruction *self, struct error *err)
{
	struct building *building = self->building;
	struct run_spec spec = building->launching.request;
	const char *root = json_get_text(json_object_get(self->bundle, "root"), "path");
	self->setup.identity = building->identity;
	if (!(self->setup.root = open_tree_of(self, root, true, err)) ||
	    !open_tree_of(self, root, false, err))
		return -1;
	json_each(mount, json_object_get(self->bundle, "mounts"))
		if (add_mount(self, mount, err) < 0)
			return -1;
	spec.setup = &self->setup;
	spec.name = NULL;
	spec.argv = argv_of(self);
	return start_sandbox(&self->arena, building->draft.store, spec, &self->sandbox, err);
}

/* A user who is given no group has all those that the image lists. */
static const char *user_of(struct arena *arena, const json_t *user)
{
	json_int_t uid = json_get_int(user, "uid"), gid = json_get_int(user, "gid");
	json_each(other, json_object_get(user, "additionalGids"))
		if (json_integer_value(other) != gid)
			return arena_printf(arena, "%lld", uid);
	return arena_printf(arena, "%lld:%lld", uid, gid);
}

static int run(struct instruction *self, struct error *err)
{
	AUTO(call_close) struct call request = NO_CALL;
	const json_t *process = json_object_get(self->bundle, "process");
	string_list argv = argv_of(self);
	struct order order = order_of(&self->arena, OPERATION_COMMAND, argv.at, argv.len);
	order.cwd = json_get_text(process, "cwd");
	order.user = user_of(&self->arena, json_object_get(process, "user"));
	order.env = json_strings(&self->arena, json_object_get(process, "env"));
	request.is_announced_elsewhere = true;
	if (converse(&request, &self->sandbox.run, &order, -1, STDERR_FILENO, err) < 0)
		return explain_failed_call(&self->arena, &self->sandbox.run, err);
	if (request.status)
		error_format(err, 0, "it ended with status %d; `cordon logs %s` has its record",
			     request.status, self->sandbox.run.id);
	return request.status;
}

static int keep_changes(struct instruction *self, struct error *err)
{
	struct building *building = self->building;
	struct extraction how = { .keeps_owners = true,
				  .has_lower = true,
				  .allowance = LARGEST_IMAGE };
	struct job job = { .root = self->trees[1], .output = -1, .owners = &building->identity };
	auto_close int tar =
		setup_fetch_layer(&building->draft, &self->sandbox.run, (string_list){ 0 }, err);
	if (tar < 0)
		return err->code == EDQUOT ? EXIT_LIMIT : -1;
	/* Nothing may write below an overlay that is mounted. */
	started_close(&self->sandbox);
	return layer_unpack(tar, job, &how, "keeping the changes", &(struct digest){ 0 },
			    &(struct report){ 0 }, err);
}

static int serve(struct instruction *self, struct error *err)
{
	struct frame frame = { 0 };
	enum channel_state state = channel_await(&self->channel, &frame, ANSWER_TIMEOUT_MS, err);
	frame_close(&frame);
	if (state != CHANNEL_FRAME || !(self->bundle = json_parse(frame.payload)))
		return fail(err, "buildah's runtime sent no instruction");
	int status = start(self, err) < 0 ? -1 : run(self, err);
	if (status && self->sandbox.run.dir >= 0)
		return setup_record_failure(&self->sandbox, status, err->text);
	return status ? status : keep_changes(self, err);
}

void instruction_serve(struct building *building, int connection)
{
	struct instruction self = { building, .channel = { connection, LARGEST_BUNDLE },
				    .sandbox = NO_STARTED };
	struct error ignored;
	building->status = building->status ? building->status : serve(&self, &building->failure);
	started_close(&self.sandbox);
	while (self.tree_count)
		close(self.trees[--self.tree_count]);
	channel_post_message(&self.channel, INSTRUCTION_DONE, 0,
			     (struct message){ { building->status != 0 } }, -1);
	channel_flush_fully(&self.channel, &ignored);
	channel_close(&self.channel);
	json_decref(self.bundle);
	arena_free(&self.arena);
}
