/* What a caller asks of a sandbox. */
#pragma once

#include "admission/budget_pool.h"
#include "confine/identity.h"
#include "credentials/description.h"
#include "policy/policy.h"
#include "record/redact.h"
#include "workspace/options.h"

struct membership;
struct observer;
struct setup;

/* In a set-up's run folder. The build holds its lock until the image is stored, or has failed. */
#define SETUP_LOCK "building"

struct run_spec {
	const struct policy *policy;
	struct redactor *redactor;
	credential_list credentials;
	string_list argv;
	const char *name;
	const char *id;            /* that another host has given it, or NULL */
	const char *batch, *task;  /* for the record; NULL outside a batch */
	const char *judge_of;      /* the run whose judge this is, or NULL */
	json_t *metadata;          /* of its task, or NULL */
	struct observer *observer; /* of an agent, or NULL */
	struct budget_pools pools; /* of its batch */
	seed_list seeds;
	size_t capture_size; /* 0 passes the output through */
	enum disposal disposal;
	struct ancestor ancestor;
	/* NULL unless it is a peer. */
	const struct membership *membership;
	const struct setup *setup; /* NULL for any other sandbox */
	bool is_gateway;           /* it has no argv, and serves requests */
	bool is_trial;             /* of `cordon verify`, so not the operator's last run */
	bool has_judge;            /* which runs afterwards */
	bool is_attached;          /* it ends when stdin closes */
	/* Called once a gateway takes requests. Returning false ends it. */
	bool (*announce)(const char *id, void *listener);
	/* If it is set, it is called once the run has its folder. Returning false refuses the
	 * launch. */
	bool (*created)(const char *id, void *listener);
	void *listener;
};

/* The fields of run.start that do not depend on a boundary. */
json_t *describe_spec(const struct run_spec *spec);
