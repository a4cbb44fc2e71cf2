/* `host`: the policy's runtime on another machine, as a guest whose tunnel goes over ssh. */
#include <sys/wait.h>

#include "base/text.h"
#include "base/units.h"
#include "runtime/host/link.h"

enum {
	REMOVAL_TIMEOUT_MS = 20000,
	REFUSAL_TIMEOUT_MS = 2000,
	LONGEST_CLAIM = 300
};

struct remote_host {
	struct host_link link;
	const char *name;
	json_t *claims; /* the answer to the job */
	struct stored_attestation proof;
};

static int begin_tunnel(struct remote_host *host, struct guest_setup *setup,
			struct boundary *boundary, struct error *err)
{
	struct host_link *link = &host->link;
	const struct launch *launch = link->launch;
	if (link->channel.first || link->channel.consumed != link->channel.arrived.len)
		return fail(err, "it sent more than its answer");
	AUTO(runtime_ends_close)
	struct runtime_ends ends = { take_fd(&link->channel.fd),
				     { take_fd(&link->errors.fd) },
				     .needs_heartbeat = true };
	/* Its runtime knows which of these the guest has to enforce. */
	setup->fixed.pids =
		json_get_bool(host->claims, "guest_limits_pids") ? setup->fixed.pids : 0;
	setup->fixed.disk =
		json_get_bool(host->claims, "guest_limits_disk") ? setup->fixed.disk : 0;
	if (guest_sync_begin(link->arena, launch, setup, &ends, boundary, err) < 0 ||
	    guest_sync_fill(link->arena, launch, boundary, err) < 0)
		return -1;
	channel_post_message(&boundary->channel, MESSAGE_FILLED, 0, (struct message){ 0 }, -1);
	return 0;
}

static int start_there(struct arena *arena, const struct launch *launch, struct remote_host *host,
		       struct boundary *boundary, struct error *err)
{
	struct host_job job = job_for(arena, launch, TASK_SANDBOX);
	job.setup = plan_guest(arena, launch);
	job.fixed.uid = launch->identity.uid;
	job.fixed.gid = launch->identity.gid;
	job.fixed.workspace_bytes = launch->workspace_bytes;
	job.fixed.has_terminal = launch->view->has_terminal;
	if (jail_limit_for_bridge(arena, launch, boundary, err) < 0 ||
	    copy_mounts(arena, launch, &job.setup, boundary, err) < 0 ||
	    link_open_trusted(arena, launch, &host->link, &host->proof, err) < 0 ||
	    (host->proof.facts &&
	     attestation_write(launch->run->dir, ATTESTATION_FILE, &host->proof, err) < 0) ||
	    !(host->claims = link_ask(&host->link, &job, err)))
		return -1;
	return begin_tunnel(host, &job.setup, boundary, err);
}

static int start(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		 struct error *err)
{
	struct remote_host *host = boundary->state = arena_alloc(arena, sizeof *host);
	*host = (struct remote_host){ NO_LINK, launch->policy->host };
	if (!launch->policy->image.digest)
		return fail(err, "a sandbox on %s needs an image", host->name);
	if (start_there(arena, launch, host, boundary, err) == 0)
		return 0;
	/* A stop is no fault of the host's. */
	return launch->check(launch->user, err) < 0
		       ? -1
		       : fail_within(err, "cannot use the host %s", host->name);
}

/* The host removes the sandbox when the stream ends, whether or not anyone waits for that. */
static int stop(struct boundary *boundary, bool has_command_failed, struct error *err)
{
	struct remote_host *host = boundary->state;
	int status =
		link_close(&host->link, host->claims ? REMOVAL_TIMEOUT_MS : REFUSAL_TIMEOUT_MS);
	int code = status >= 0 && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
	if (code == EXIT_LEFT_BEHIND)
		boundary->notice = arena_printf(
			host->link.arena,
			"%s could not remove all of the sandbox; `cordon gc` there tries again",
			host->name);
	else if (host->claims && code != 0 && code != EXIT_REFUSED)
		boundary->notice =
			arena_printf(host->link.arena,
				     "%s did not confirm that it removed the sandbox; it "
				     "does so once it misses the connection",
				     host->name);
	return 0;
}

static json_t *plain_claim(const json_t *value)
{
	if (json_is_string(value) && json_string_length(value) <= LONGEST_CLAIM)
		return json_text(json_string_value(value));
	return json_is_integer(value) || json_is_boolean(value) ? json_deep_copy(value)
								: json_null();
}

/* Only known members, with short plain values, so that the host cannot write the record. */
static json_t *pick(const json_t *claims, const char *section, const char *const *keys)
{
	const json_t *from = section ? json_object_get(claims, section) : claims;
	json_t *picked = json_object();
	for (; *keys; keys++)
		if (json_object_get(from, *keys))
			json_put(picked, *keys, plain_claim(json_object_get(from, *keys)));
	return picked;
}
#define PICK(claims, section, ...) pick(claims, section, (const char *[]){ __VA_ARGS__, NULL })

static json_t *describe(const struct boundary *boundary)
{
	const struct remote_host *host = boundary->state;
	const json_t *claims = host->claims;
	json_t *protections = PICK(claims, NULL, "seccomp", "landlock");
	json_t *about = PICK(claims, "host", "run", "uid", "kernel", "runtime");
	json_put(protections, "limits_by", PICK(claims, "limits_by", "memory", "pids", "cpus"));
	json_put(protections, "no_cgroup", PICK(claims, "no_cgroup", "memory", "pids", "cpus"));
	if (json_object_get(claims, "vm"))
		json_put(protections, "vm",
			 PICK(claims, "vm", "cpus", "memory_mib", "restored", "kernel"));
	json_put(about, "name", json_text(host->name));
	json_put(about, "boundary", json_text("the host's word"));
	json_put(protections, "host", about);
	if (host->proof.facts)
		json_put(protections, "attestation", json_incref(host->proof.facts));
	return protections;
}

static void release(void *state)
{
	struct remote_host *host = state;
	link_close(&host->link, 0);
	json_decref(host->claims);
	stored_attestation_free(&host->proof);
}

const struct runtime runtime_host = {
	.traits = { .name = "the other host", .works_on_copies = true },
	.find_program = link_find_ssh,
	.start = start,
	.describe = describe,
	.stop = stop,
	.release = release,
};
