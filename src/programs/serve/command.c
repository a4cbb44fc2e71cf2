/* `cordon serve`: one job for a supervisor on another machine, over stdin and stdout. */
#include "programs/serve/command.h"

#include <linux/magic.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/vfs.h>

#include "attestation/attestation.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "programs/serve/server.h"
#include "programs/verify/dry_run.h"
#include "programs/verify/evidence.h"
#include "record/audit.h"
#include "sandbox/recover.h"
#include "sandbox/run.h"

/* Nothing else that this process starts or prints can then reach the link. */
static int take_link(struct server *server, struct error *err)
{
	sigset_t endings = SIGNAL_SET(SIGINT, SIGTERM, SIGHUP, STOP_SIGNAL), blocked = endings;
	struct channel *link = &server->link;
	if (isatty(STDIN_FILENO))
		return fail(err, "another machine's cordon starts `serve` over ssh; to use one, "
				 "give --host");
	sigaddset(&blocked, SIGPIPE);
	link->fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
	link->output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	if (set_nonblocking(link->fd) < 0 || set_nonblocking(link->output) < 0 ||
	    redirect_to_null(STDIN_FILENO) < 0 || redirect_to_null(STDOUT_FILENO) < 0 ||
	    chdir("/") < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
	    sigprocmask(SIG_BLOCK, &blocked, NULL) < 0 ||
	    (server->signals = signalfd(-1, &endings, SFD_CLOEXEC)) < 0)
		return fail_errno(err, "cannot take over stdin and stdout");
	return 0;
}

static int answer_challenge(struct server *server, struct slice challenge, struct error *err)
{
	auto_evidence struct evidence evidence = { 0 };
	auto_buf struct buf payload = { 0 };
	struct slice nonce;
	const char *key_type;
	if (!slice_take(&challenge, ATTESTATION_NONCE_BYTES, &nonce) ||
	    !slice_take_string(&challenge, &key_type))
		return fail(err, "the challenge is malformed");
	if (attestation_gather(server->arena, nonce.ptr, key_type, &evidence, err) < 0)
		return -1;
	host_evidence_encode(&(struct host_evidence){ evidence.provider ? evidence.provider : "",
						      slice_of(&evidence.report),
						      slice_of(&evidence.certificates) },
			     &payload);
	channel_post(&server->link, &(struct frame){ HOST_EVIDENCE, 0, slice_of(&payload) });
	return 0;
}

static int receive_job(struct server *server, struct error *err)
{
	struct frame frame;
	host_post_hello(&server->link);
	if (server_await(server, &frame, err) < 0 || host_check_hello(&frame, err) < 0 ||
	    server_await(server, &frame, err) < 0)
		return -1;
	if (frame.type == HOST_CHALLENGE && (answer_challenge(server, frame.payload, err) < 0 ||
					     server_await(server, &frame, err) < 0))
		return -1;
	return frame.type == HOST_JOB && host_job_decode(server->arena, frame.payload, &server->job)
		       ? 0
		       : fail(err, "the job is malformed");
}

#define TAKE_LIMIT(name) \
	policy->limits.name = (struct limit){ job->fixed.name, job->fixed.name##_is_stated };

static int load_policy(struct server *server, struct error *err)
{
	const struct host_job *job = &server->job;
	struct policy *policy = &server->policy;
	struct policy_source source = { 0 };
	const char *const keys[][2] = {
		{ "runtime", job->runtime },
		{ "image.digest", job->image },
		{ "image.kernel", job->kernel },
		{ "image.writable", job->fixed.has_writable_root ? "true" : "" },
		{ "workspace.mode", workspace_mode_names[WORKSPACE_EMPTY] },
	};
	array_each(key, keys)
		if (*(*key)[1])
			vec_push(server->arena, &source.overrides,
				 (struct override){ OVERRIDE_TEXT, "the job", (*key)[0],
						    (*key)[1] });
	if (policy_load(server->arena, all_runtimes, &source, policy, err) < 0)
		return -1;
	if (policy->runtime_traits->has_variants)
		return fail(err, "%s cannot serve another machine", policy->runtime);
	HOST_LIMITS(TAKE_LIMIT)
	if (job->fixed.task != TASK_SANDBOX)
		return 0;
	policy->self.hostname = job->hostname;
	policy->is_of_peer = job->fixed.is_among_peers;
	/* The copies are then a part of the sandbox's memory. */
	policy->limits.memory.value += job->fixed.is_in_memory ? job->fixed.workspace_bytes : 0;
	return 0;
}

static bool is_in_memory(int folder)
{
	struct statfs disk;
	return fstatfs(folder, &disk) == 0 && disk.f_type == TMPFS_MAGIC;
}

/* The processor keeps a guest's memory from its host, and none of its disks. */
static int open_store_in_memory(struct server *server, struct error *err)
{
	struct store *store = &server->store;
	struct error unusable;
	if (host_has_swap())
		return fail(err, "it has swap, through which the work could reach a disk that the "
				 "hypervisor can read; run `swapoff -a` there");
	if (store_open(server->arena, store, &unusable) == 0 && is_in_memory(store->fd))
		return 0;
	store_close(store);
	/* The helpers that this process starts must find it too. */
	setenv("CORDON_STATE", store_path_in_memory(server->arena), 1);
	if (store_open(server->arena, store, err) < 0)
		return -1;
	return is_in_memory(store->fd)
		       ? 0
		       : fail(err,
			      "%s is not in memory, and the hypervisor can read a "
			      "disk; there, set CORDON_STATE to a folder on a tmpfs",
			      store->path);
}

static int open_store(struct server *server, struct error *err)
{
	if ((server->job.fixed.is_in_memory ? open_store_in_memory(server, err)
					    : store_open(server->arena, &server->store, err)) < 0)
		return -1;
	recover_runs(server->arena, &server->store, false);
	return 0;
}

/* So that `cordon ps` on this machine can say what it is. */
static int announce(const struct server *server, struct error *err)
{
	static const struct redactor shapes_only;
	AUTO(audit_close) struct audit audit = NO_AUDIT;
	if (audit_open(&audit, &server->run, &shapes_only, err) < 0)
		return -1;
	return audit_write(&audit, "run.start",
			   json_pack("{sbssss}", SERVED_NOTE, true, "tier",
				     tier_names[server->policy.tier], "runtime",
				     server->policy.runtime),
			   err);
}

static int prepare(struct server *server, struct error *err)
{
	struct run *run = &server->run;
	if (run_reserve(&server->store, NULL, run, err) < 0 ||
	    live_note(run, json_pack("{sb}", SERVED_NOTE, true), err) < 0 ||
	    run_establish(&server->store, NULL, false, NULL, run, err) < 0 ||
	    announce(server, err) < 0)
		return -1;
	if (mkdirat(run->dir, GUEST_FOLDER, 0700) < 0)
		return fail_errno(err, "cannot make a folder for the guest's files");
	return server_gather(server, err);
}

static json_t *describe_host(struct server *server, struct error *err)
{
	json_auto_t *evidence = evidence_begin(server->arena, &server->store, &server->policy, err);
	uint64_t memory = MIN(cgroups_memory_ceiling(), host_available_memory());
	return evidence ? json_pack("{sssIsI}", "fingerprint",
				    json_get_text(evidence, "fingerprint"), "memory",
				    (json_int_t)memory, "processors",
				    (json_int_t)sysconf(_SC_NPROCESSORS_ONLN))
			: NULL;
}

static void keep_quiet(const char *what)
{
}

static json_t *do_task(struct server *server, struct error *err)
{
	enum host_task task = (enum host_task)server->job.fixed.task;
	if (task == TASK_DESCRIBE)
		return describe_host(server, err);
	if (server_check_runtime(server, err) < 0 || prepare(server, err) < 0)
		return NULL;
	return task == TASK_SANDBOX ? server_start_guest(server, err)
				    : dry_run(server->arena, &server->store, &server->policy,
					      &(struct dry_run_progress){ keep_quiet }, err);
}

static int serve(struct server *server, struct error *err)
{
	auto_buf struct buf text = { 0 };
	if (receive_job(server, err) < 0 || load_policy(server, err) < 0 ||
	    open_store(server, err) < 0)
		return -1;
	json_auto_t *answer = do_task(server, err);
	if (!answer)
		return -1;
	json_add_line(&text, answer);
	channel_post(&server->link, &(struct frame){ HOST_ANSWER, 0, slice_of(&text) });
	if (channel_flush_fully(&server->link, err) < 0)
		return -1;
	return server->job.fixed.task == TASK_SANDBOX ? server_relay(server, err) : 0;
}

int command_serve(const struct invocation *call, struct error *err)
{
	struct server server = { .arena = call->arena,
				 .link = { .limit = 2 * (size_t)FRAME_LIMIT_INWARD,
					   .is_plain = true },
				 .store.fd = -1,
				 .run = NO_RUN,
				 .image = NO_IMAGE,
				 .kernel = NO_KERNEL,
				 .boundary = NO_BOUNDARY,
				 .guest.ends = NO_ENDS };
	struct error left;
	if (take_link(&server, err) < 0)
		return -1;
	int status = serve(&server, err) < 0 ? EXIT_REFUSED : 0;
	/* The supervisor names this machine, so "cordon: " before the cause would only repeat. */
	if (status && server.is_relaying)
		dprintf(STDERR_FILENO, "%s\n", err->text);
	bool is_removed = server_remove_guest(&server, &left) == 0;
	if (status && !server.is_relaying) {
		channel_post_message(&server.link, HOST_REFUSAL, 0,
				     (struct message){ .text = err->text }, -1);
		channel_flush_fully(&server.link, &left);
	}
	channel_close(&server.link);
	run_close(&server.run);
	image_close(&server.image);
	kernel_close(&server.kernel);
	store_close(&server.store);
	return is_removed ? status : EXIT_LEFT_BEHIND;
}
