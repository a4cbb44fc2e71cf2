#include "workspace/sync.h"

#include "base/path.h"
#include "base/text.h"
#include "rules/evaluation.h"
#include "runtime/guest.h"
#include "sandbox/sandbox.h"

enum {
	SILENCE_MS = 120000,
	LAST_SILENCE_MS = 30000,
	FRAMES_AT_ONCE = 4096
};

static void act_on_state(struct sandbox *sandbox)
{
	uint64_t state = sandbox->boundary.sync.state;
	if (state & (GUEST_OUT_OF_MEMORY | GUEST_OVER_DISK))
		sandbox_hit_limit(sandbox, state & GUEST_OUT_OF_MEMORY ? "memory" : "disk");
	if (state & GUEST_INIT_DIED)
		sandbox_conclude(sandbox, OUTCOME_ERROR, "cordon-init crashed in the guest");
	if (state & GUEST_FOLDER_MOVED)
		sandbox_conclude(
			sandbox, OUTCOME_ERROR,
			"a folder above the workspace or a mount was renamed inside, so requests "
			"can no longer be judged");
}

/* Clean-up finds out whether a limit was the cause. */
static void lose_guest(struct sandbox *sandbox, const struct error *err)
{
	if (!sandbox->runtime_error)
		sandbox->runtime_error = arena_printf(sandbox->arena, "%s failed: %s",
						      sandbox->spec->policy->runtime, err->text);
}

static int check_going_on(void *user, struct error *err)
{
	struct sandbox *sandbox = user;
	int64_t now = steady_clock_ms();
	staging_keep_limit(sandbox, now);
	if (now >= sandbox->deadline)
		sandbox_hit_limit(sandbox, sandbox->deadline_limit);
	return sandbox->concluded ? fail(err, "the sandbox is ending") : 0;
}

/*
 * The mark is stored first, since the supervisor too may die half-way. It stays while a process
 * runs, which can rename a file again before it is sent.
 */
static int pull(struct sandbox *sandbox, struct message message, const struct sync_wait *timeout,
		struct error *err)
{
	bool is_settled = message.number[0] || gateway_is_idle(&sandbox->gateway);
	if (staging_mark_incomplete(sandbox, true, err) < 0 ||
	    guest_sync_ask(sandbox->arena, &sandbox->boundary, SYNC_PULL, message, timeout, err) <
		    0)
		return -1;
	return is_settled ? staging_mark_incomplete(sandbox, false, err) : 0;
}

static void ask(struct sandbox *sandbox, uint32_t type, struct message message)
{
	struct sync_wait timeout = { SILENCE_MS, check_going_on, sandbox };
	struct error err;
	if (!sandbox->boundary.needs_sync || !sandbox->command_sent || sandbox->concluded)
		return;
	int status = type == SYNC_PULL ? pull(sandbox, message, &timeout, &err)
				       : guest_sync_ask(sandbox->arena, &sandbox->boundary, type,
							message, &timeout, &err);
	if (status < 0 && !sandbox->concluded)
		lose_guest(sandbox, &err);
	act_on_state(sandbox);
}

void workspace_sync_pull(struct sandbox *sandbox)
{
	ask(sandbox, SYNC_PULL, (struct message){ 0 });
	sandbox->is_sync_fresh = true;
}

/* Without a process there is no mapping, so a large program need not come back at each use. */
static void pull_with_file(struct sandbox *sandbox, const char *path)
{
	uint64_t most = gateway_is_idle(&sandbox->gateway) ? MIB : MAX_SCRIPT_BYTES;
	ask(sandbox, SYNC_PULL, (struct message){ { false, most }, path });
	sandbox->is_sync_fresh = true;
}

void workspace_sync_path(void *user, const char *path, bool with_content)
{
	struct sandbox *sandbox = user;
	bool is_copied = false, leads_to_share = false;
	vec_each(share, &sandbox->view.shares) {
		is_copied |= path_within(share->at, path) != NULL;
		leads_to_share |= path_within(path, share->at) != NULL;
	}
	if (is_copied && with_content)
		pull_with_file(sandbox, path);
	else if (!sandbox->is_sync_fresh && (is_copied || leads_to_share))
		workspace_sync_pull(sandbox);
	bool is_top = false;
	array_each(folder, scratch_folders)
		is_top |= text_equal(path, *folder);
	if (!is_copied && !leads_to_share && !is_top && strlen(path) < SYNC_LONGEST_PATH)
		ask(sandbox, SYNC_LOOK,
		    (struct message){ { with_content ? MAX_SCRIPT_BYTES : 0 }, path });
}

void workspace_sync_read(struct sandbox *sandbox)
{
	struct error err;
	if (sandbox->boundary.sync.channel.fd >= 0 &&
	    guest_sync_read(sandbox->arena, &sandbox->boundary, &err) < 0)
		lose_guest(sandbox, &err);
	act_on_state(sandbox);
}

/* Nothing more is acted on, but the tunnel must not stall on what nobody reads. */
static int check_at_the_end(void *user, struct error *err)
{
	struct sandbox *sandbox = user;
	struct frame frame;
	for (int count = 0; count < FRAMES_AT_ONCE && channel_receive(&sandbox->boundary.channel,
								      &frame, err) == CHANNEL_FRAME;
	     count++)
		frame_close(&frame);
	staging_keep_limit(sandbox, steady_clock_ms());
	return staging_is_over(sandbox) ? fail(err, "they are over limits.disk") : 0;
}

const char *workspace_sync_finish(struct sandbox *sandbox)
{
	struct sync_wait timeout = { LAST_SILENCE_MS, check_at_the_end, sandbox };
	struct error err;
	if (!sandbox->boundary.needs_sync || !sandbox->launched || !sandbox->command_sent)
		return NULL;
	int status = pull(sandbox, (struct message){ { true } }, &timeout, &err);
	sandbox->boundary.sync.state &= ~(uint64_t)(GUEST_INIT_DIED | GUEST_FOLDER_MOVED);
	act_on_state(sandbox);
	if (status == 0)
		return NULL;
	lose_guest(sandbox, &err);
	return arena_printf(sandbox->arena,
			    "the last changes did not all come back from the guest: %s", err.text);
}
