/* The one table of policy keys. The parser, --set, the schema and the reference all read it. */
#pragma once

#include "policy/policy.h"

struct key;

struct key_type {
	const char *name; /* for the reference */
	/* Stores the node's value in field. The caller adds the key's name and place to an error.
	 */
	int (*read)(struct arena *arena, const struct key *key, const struct node *node,
		    void *field, struct error *err);
	json_t *(*show)(const struct key *key, const void *field); /* NULL leaves the key out */
	const char *schema;                                        /* JSON */
	void (*complete_schema)(json_t *schema);                   /* or NULL */
	/* For a list: read gets each item in turn, and schema describes one. */
	bool is_list;
	bool is_of_words;   /* so a lone value with a space or a comma may be meant as several */
	bool blames_itself; /* read names the place, which lies deeper than the node */
};

struct key {
	const char *name; /* dotted */
	const struct key_type *type;
	size_t offset;
	const char *fallback; /* the default, as it would be written */
	const char *help;
	const char *const *choices;
	uint64_t least, most; /* 0 leaves it to the type */
	bool lists_runtimes;  /* after its help */
	bool is_quiet;        /* a list that is not shown while it is empty */
};

extern const struct key policy_keys[];
extern const size_t policy_key_count;

extern const struct key_type type_text, type_name, type_texts, type_choice, type_host_path,
	type_inside_path, type_patterns, type_count, type_size, type_duration, type_cpus,
	type_mounts, type_env, type_allow, type_deny, type_published, type_hosts, type_parent,
	type_command, type_flag, type_rules, type_capabilities, type_key_files,
	type_optional_choice, type_steps, type_url, type_services, type_words, type_argv, type_user,
	type_folders, type_quiet_flag, type_peers, type_member_name, type_names, type_aliases,
	type_secret, type_models, type_toolchains, type_prices, type_cost, type_ssh_host,
	type_measurements, type_tcb;

/* Whether a key holds a struct limit. */
static inline bool key_is_limit(const struct key *key)
{
	return key->type == &type_count || key->type == &type_size || key->type == &type_cpus ||
	       key->type == &type_duration;
}

/* Shared by the types. */
#define READER(name) \
	static int name(struct arena *arena, const struct key *key, const struct node *node, \
			void *field, struct error *err)
/* Puts the key's name and the node's place in front of the error. Returns -1. */
int blame_field(const struct node *node, const char *name, struct error *err);
int expect_text(const struct node *node, struct error *err);
/* The number with no exponent and no zeros after its point. Other text stays as it is. */
const char *plain_number(struct arena *arena, const char *text);
/* Refuses a lone value that may have been meant as a list. */
int expect_one_word(const struct node *node, struct error *err);
int read_flag(const struct node *node, bool *flag, struct error *err);
int read_inside_path(struct arena *arena, const char *text, const char **path, struct error *err);
/* Checks a mapping's keys against fields, which ends in NULL, and reads reason and until. */
int read_grant(const struct node *node, const char *const *fields, struct grant *grant,
	       struct error *err);
/* The same, where the fields need not be single values. */
int read_nested_grant(const struct node *node, const char *const *fields, struct grant *grant,
		      struct error *err);
/* Reads the mapping's `decision`, if it has one. */
int read_decision(const struct node *map, struct stated_verdict *decision, struct error *err);
#define DECISION_SCHEMA "\"decision\":{\"enum\":[\"allow\",\"ask\",\"deny\"]}"
void show_grant(json_t *object, const struct grant *grant);
#define GRANT_SCHEMA "\"reason\":{\"type\":\"string\"},\"until\":{\"type\":\"string\"}"

/* The checks that span several keys, and the defaults that follow from other keys. */
int policy_complete(struct arena *arena, const struct node *root, struct policy *policy,
		    struct error *err);
/* Settles tier and runtime from each other and the trust, and the workspace's mode from them. */
int complete_tier(runtime_table runtimes, const struct node *root, struct policy *policy,
		  struct error *err);
int complete_agent(struct arena *arena, const struct node *root, struct policy *policy,
		   struct error *err);
int complete_peers(struct arena *arena, const struct node *root, struct policy *policy,
		   struct error *err);
/* Fails if one of the grants, or a service, covers the host that the node names. */
int check_never_reached(struct arena *arena, const char *key, const struct node *node,
			const struct policy *policy, const net_entry_list *allowed,
			struct error *err);
/* Fails if the sandbox could reach a path that the node names. */
int check_never_touch(struct arena *arena, const struct node *node, const struct policy *policy,
		      struct error *err);
/* Every capability must be both known and used, so that a misspelt one cannot go unnoticed. */
int check_capability_names(const struct policy *policy, struct error *err);
