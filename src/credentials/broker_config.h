/*
 * What cordon-broker needs to know of the policy. BROKER_CONFIG holds a broker_config and `routes`.
 * Each route is a route_config and its `credential`, or null for a model that the policy lacks.
 */
#pragma once

#include "credentials/description.h"

struct route_config {
	const char *host, *base;
	unsigned port;
	bool is_tls, is_git;
	bool resolves_first;  /* the supervisor must know its addresses before the launch */
	string_list pointers; /* to the amounts in a body that its rules want */
	/* The rest is for a model. */
	bool is_model;
	unsigned provider; /* an index into providers */
	bool has_version;  /* the base stands for the /v1 of a call too */
	bool limits_models;
	string_list hosted_tools;
};

struct broker_config {
	string_list fixed_names, fixed_addresses; /* network.hosts, in step */
	bool counts_tokens, takes_commands;
	unsigned agent_kind; /* whose commands those are */
	const char *roots;   /* the text of network.ca_file, or NULL */
	struct {
		const char *host, *user, *password; /* NULL where there is none */
		unsigned port;
	} parent;
};

extern const struct member route_config_members[], broker_config_members[];

/* The routes have no credentials yet. Returns NULL with an error. */
json_t *broker_config_json(const struct policy *policy, const credential_list *credentials,
			   bool takes_commands, struct error *err);
