/*
 * What a supervisor and `cordon serve` on another machine say over ssh. Once a sandbox has started
 * there, the same stream carries its tunnel.
 *
 *   supervisor                  cordon serve
 *   HOST_HELLO           ──►  ◄──  HOST_HELLO
 *   HOST_CHALLENGE       ──►  ◄──  HOST_EVIDENCE     only on the confidential tier
 *   HOST_JOB             ──►  ◄──  HOST_WANT         for each thing that it lacks
 *   entries, HOST_SENT   ──►  ◄──  HOST_ANSWER       or HOST_REFUSAL, at any time
 */
#pragma once

#include "wire/sync.h"

enum host_message {
	HOST_HELLO = 401, /* a message: HOST_VERSION, WIRE_VERSION; cordon's version */
	HOST_CHALLENGE,   /* a nonce, and the type of the host key as a string */
	HOST_JOB,         /* a struct host_job */
	HOST_SENT,        /* follows the entries of what was wanted */
	HOST_EVIDENCE,    /* a struct host_evidence */
	HOST_WANT,        /* a message: an enum host_material; a '1' for each layer that it has */
	HOST_ANSWER,      /* JSON */
	HOST_REFUSAL,     /* a message with the cause */
};

enum host_material {
	MATERIAL_IMAGE, /* as an OCI layout */
	MATERIAL_KERNEL,
	MATERIAL_MOUNTS,
	MATERIAL_COUNT
};

enum host_task {
	TASK_SANDBOX,
	TASK_DRY_RUN,
	TASK_DESCRIBE,
	TASK_COUNT
};

enum {
	HOST_VERSION = 1,
	HOST_FRAME_LIMIT = 256 << 10, /* on what comes from the host */
	HEARTBEAT_MS = 3000,
	HOST_SILENCE_MS = 30000, /* after which either end takes the link for cut */
	EXIT_LEFT_BEHIND = 3     /* of `cordon serve`, when it could not remove the sandbox */
};

/* The limits that the host enforces. */
#define HOST_LIMITS(row) row(memory) row(cpus) row(pids) row(tmp) row(disk)
#define HOST_LIMIT_FIELDS(name) uint64_t name, name##_is_stated;

/* It names no file of the host's, and holds no credential. */
struct host_job {
	struct {
		uint64_t task;
		uint64_t uid, gid; /* of the jail's user, inside */
		uint64_t workspace_bytes;
		uint64_t has_terminal, is_among_peers, has_writable_root;
		uint64_t is_in_memory; /* nothing of it may reach a disk */
		HOST_LIMITS(HOST_LIMIT_FIELDS)
	} fixed;
	const char *runtime, *image, *kernel, *hostname; /* "" for none */
	string_list layers;                              /* the digests of the image's */
	struct guest_setup setup;
};
void host_job_encode(const struct host_job *job, struct buf *out);
/* The strings are copied. */
bool host_job_decode(struct arena *arena, struct slice payload, struct host_job *job);

struct host_evidence {
	const char *provider;
	struct slice report, certificates;
};
void host_evidence_encode(const struct host_evidence *evidence, struct buf *out);
/* It points into payload. */
bool host_evidence_decode(struct slice payload, struct host_evidence *evidence);

void host_post_hello(struct channel *channel);
/* Fails unless it is the greeting of this very version. */
int host_check_hello(const struct frame *frame, struct error *err);
