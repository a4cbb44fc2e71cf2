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

/*
 * How the owner of a warm sandbox calls for it. One that ends first, or is no longer what a launch
 * would make, is refused with a result that has no id. The owner then starts another.
 */
struct warmth {
	int link;                  /* a byte calls for it, and the end dismisses it */
	const char *ignored;       /* a hidden file whose content may change, or NULL */
	bool (*ready)(void *user); /* or NULL. Returning false dismisses it */
	/* Whether the owner would still ask for the same. It is called in a child process. */
	bool (*is_current)(void *user);
	bool (*taken)(const char *id, void *user); /* or NULL; it takes the place of `created` */
	void *user;
};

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
	const struct warmth *warmth; /* NULL unless it is launched ahead */
	const struct setup *setup;   /* NULL for any other sandbox */
	bool is_gateway;             /* it has no argv, and serves requests */
	bool is_trial;               /* of `cordon verify`, so not the operator's last run */
	bool has_judge;              /* which runs afterwards */
	bool is_attached;            /* it ends when stdin closes */
	/* Called once a gateway takes requests. Returning false ends it. */
	bool (*announce)(const char *id, void *listener);
	/* If it is set, it is called once the run has its folder. Returning false refuses the
	 * launch. */
	bool (*created)(const char *id, void *listener);
	void *listener;
};

/* The fields of run.start that do not depend on a boundary. */
json_t *describe_spec(const struct run_spec *spec);
