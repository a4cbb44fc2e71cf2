/* One connection to `cordon serve` on the policy's host. All that comes from there is hostile. */
#pragma once

#include "attestation/attestation.h"
#include "runtime/guest.h"
#include "wire/host.h"

struct host_link {
	struct arena *arena;
	const struct launch *launch;
	pid_t ssh;
	struct channel channel;
	struct stderr_tail errors;
	const char *host_key; /* as "TYPE BASE64"; only on the confidential tier */
};

#define NO_LINK \
	((struct host_link){ .channel = { .fd = -1, .limit = HOST_FRAME_LIMIT }, .errors.fd = -1 })

/* ssh.c */
const char *link_find_ssh(struct arena *arena);
/* Of the launch, it needs only policy, store and check. */
int link_open(struct arena *arena, const struct launch *launch, struct host_link *link,
	      struct error *err);
/* Waits for the host's next frame. A refusal, or the end of the connection, is a failure. */
int link_await(struct host_link *link, int64_t timeout_ms, struct frame *frame, struct error *err);
/* Hangs up, and gives the host that long to end. Returns ssh's wait status, or -1. */
int link_close(struct host_link *link, int timeout_ms);

/* materials.c */
/* Leaves out the blobs with these digests. */
int link_send_material(struct host_link *link, enum host_material material,
		       const string_list *left_out, struct error *err);

/* job.c */
struct host_job job_for(struct arena *arena, const struct launch *launch, enum host_task task);
/* Sends it, and whatever the host lacks for it. Returns the answer, which is an object. */
json_t *link_ask(struct host_link *link, const struct host_job *job, struct error *err);

/* challenge.c */
/* Asks for a fresh report, which is yet to be checked against report_data. */
int link_challenge(struct host_link *link, struct stored_attestation *proof,
		   uint8_t report_data[REPORT_DATA_BYTES], struct error *err);
/* link_open, and on the confidential tier the checked proof. Only then may a job be sent. */
int link_open_trusted(struct arena *arena, const struct launch *launch, struct host_link *link,
		      struct stored_attestation *proof, struct error *err);
