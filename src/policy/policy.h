/* A checked policy, with its defaults filled in. */
#pragma once

#include "base/json.h"
#include "base/pattern.h"
#include "policy/commands.h"
#include "policy/services.h"
#include "policy/tiers.h"

enum {
	POLICY_VERSION = 1,
	MOST_PIDS = 4000000
};

/* The values of `user` that name no account of the image. */
#define SANDBOX_USER "sandbox"
#define IMAGE_USER "image"

enum trust {
	TRUST_TRUSTED,
	TRUST_REVIEWED,
	TRUST_GENERATED,
	TRUST_REGULATED
};
enum workspace_mode {
	WORKSPACE_UNSTATED = -1, /* until the runtime is known */
	WORKSPACE_DIRECT,
	WORKSPACE_STAGED,
	WORKSPACE_EMPTY,
	WORKSPACE_SYNCED
};
/* A finding that its scanner could not rate counts only where the policy says `unknown`. */
enum severity {
	SEVERITY_UNSTATED = -1,
	SEVERITY_UNKNOWN,
	SEVERITY_NEGLIGIBLE,
	SEVERITY_LOW,
	SEVERITY_MEDIUM,
	SEVERITY_HIGH,
	SEVERITY_CRITICAL
};
extern const char *const severity_names[],
	*const trust_names[], *const tier_names[], *const workspace_mode_names[];

struct mount {
	struct grant grant;
	const char *path, *at;
	bool write;
	bool is_private; /* writable inside, and never written on the host */
};

struct variable {
	const char *name;
	const char *value; /* NULL passes the host's */
};

struct limits {
	struct limit timeout; /* milliseconds */
	struct limit cpus;    /* thousandths */
	struct limit pids;
	struct limit memory, tmp, disk, cache, input, output; /* bytes */
	struct limit turns, tokens;                           /* 0 for no limit */
	struct limit cost;                                    /* billionths; 0 for no limit */
};

typedef VEC(struct mount) mount_list;
typedef VEC(struct variable) variable_list;
typedef VEC(string_list) step_list;

struct name_list {
	string_list names;
	bool stated; /* so that an empty list is not the default */
};

/* In the order in which an entry of the PATH is tried. Each is find_NAME in toolchains/kinds.c. */
#define TOOLCHAINS(row) \
	row(mise) row(asdf) row(nvm) row(fnm) row(pyenv) row(sdkman) row(conda) row(rustup) \
		row(uv) row(go)
extern const char *const toolchain_names[];

struct toolchain_choice {
	uint32_t kinds; /* a bit for each of toolchain_names */
	bool is_auto;
};

/* A peer, or the sandbox's own part among them. See peers.h. */
struct peer {
	const struct node *source;
	const char *name, *hostname; /* either may be NULL, but for a peer's name */
	struct name_list aliases, networks, after;
	string_list argv, ready;
	struct limit ready_timeout; /* milliseconds; 0 for the default */
	/* The rest is only for a peer. */
	const char *image, *user, *cwd;
	bool writable, once;
	string_list folders;
	variable_list env;
	mount_list mounts;
	net_entry_list allow;
	struct limits limits; /* 0 for the policy's */
};
typedef VEC(struct peer) peer_list;

/* Each is NAME_client in agent/clients/NAME.c. */
#define AGENT_CLIENTS(row) row(claude) row(codex) row(gemini)

#define AGENT_KIND(name) AGENT_KIND_##name,
enum agent_kind {
	AGENT_UNSTATED = -1,                    /* which stands for the first client */
	AGENT_CLIENTS(AGENT_KIND) AGENT_COMMAND /* any other program */
};
extern const char *const agent_kind_names[];

enum flag_response {
	ON_FLAG_UNSTATED = -1,
	ON_FLAG_ALERT,
	ON_FLAG_STOP
};

struct judge_policy {
	string_list artifacts, argv;
	const char *files;
	struct limit timeout; /* milliseconds; 0 for that of the run */
	bool changes;
	bool is_ours; /* cordon has put the files there, as on a node */
};

struct monitor_policy {
	const char *model; /* NULL without a monitor */
	struct limit every, tokens;
	int on_flag;
};

struct agent_policy {
	bool is_stated;
	bool is_ruled; /* the operator has said something about commands */
	int kind;
	string_list command;
	const char *model;
	const char *decoy_sign; /* only in an escape test, which ends when a tool shows this */
	struct judge_policy judge;
	struct monitor_policy monitor;
	struct {
		string_list targets, actions, out_of_scope;
	} scope;
};

struct client_file {
	const char *path, *text;
};

/* What an agent's client needs inside. No key states it. */
struct client_needs {
	const char *home;    /* under `code`: the name of its home in the project's state */
	const char *program; /* on the host, whose install is shown; or NULL */
	const char
		*idle_target; /* HOST:PORT, which it tries at its start and does without; or NULL */
	/* Its settings. One with a relative path is written into a home that lacks it. */
	VEC(struct client_file) files;
};

enum {
	MEASUREMENT_BYTES = 48
};
/* The parts of an AMD processor's trusted computing base. Only Turin and later have the last. */
enum tcb_part {
	TCB_BOOTLOADER,
	TCB_TEE,
	TCB_SNP,
	TCB_MICROCODE,
	TCB_FMC,
	TCB_PARTS
};
extern const char *const tcb_part_names[];

struct tcb {
	uint8_t of[TCB_PARTS];
	uint8_t parts; /* how many of those it has; 0 while it is unstated */
};
json_t *tcb_to_json(const struct tcb *tcb);

struct attestation_policy {
	string_list roots;        /* PEM files */
	string_list measurements; /* in lower-case hex */
	struct tcb min_tcb;
};
/* The full name of the first of its keys that is unstated or empty, or NULL. */
const char *attestation_missing_key(const struct attestation_policy *attestation);

struct policy {
	const char *file; /* absolute, as it was named; NULL without one */
	char file_sha256[65];
	const struct node *document; /* the file and the flags together */
	bool trust_is_stated;        /* otherwise it depends on the command */
	struct limit version;
	struct {
		const char *name;
		string_list must_touch, never_touch;
		step_list preflight;
	} task;
	int trust, tier;
	const char *runtime;
	const struct runtime_traits *runtime_traits;
	const char *host; /* where the boundary runs, as ssh names it; NULL for this machine */
	struct attestation_policy attestation;
	struct {
		const char *digest; /* as it was written, which may be a tag; NULL for none */
		const char *kernel;
		string_list keys;
		int fail_on;
		struct limit max_scan_age; /* milliseconds */
		bool writable;
		string_list folders;
	} image;
	const char *user; /* as it was written; NULL for the sandbox's own */
	const char *cwd;  /* or NULL */
	struct {
		const char *path; /* NULL when the mode is empty */
		const char *at;
		int mode;
		bool is_ours; /* cordon has made it, in its state folder */
		pattern_list hide, show, protect, unprotect;
	} workspace;
	const char *home;
	struct toolchain_choice toolchains;
	bool cache;
	mount_list mounts;
	variable_list env;
	struct limits limits;
	struct network_policy network;
	peer_list peers;
	struct peer self;
	bool is_of_peer; /* it was made for one, from another policy */
	struct model_policy model;
	service_list services;
	string_list credential_files; /* resolved; they are hidden wherever they lie */
	string_list judge_folders;    /* the same, for agent.judge.files and those of other tasks */
	string_list amended_from; /* the files whose text an amender may have put in the policy */
	struct command_policy commands;
	capability_list capabilities;
	struct approval_policy approvals;
	struct {
		struct host_command command;
	} alerts;
	struct {
		step_list steps;
		net_entry_list allow;
		bool is_running; /* the policy has been narrowed to it */
	} setup;
	struct agent_policy agent;
	struct client_needs client;
};

/* One flag's effect on the policy. */
enum override_kind {
	OVERRIDE_SET,    /* value is KEY=YAML */
	OVERRIDE_TEXT,   /* value replaces key, and is not read as YAML */
	OVERRIDE_APPEND, /* value is added to the list at key */
	OVERRIDE_ENV,    /* value is NAME or NAME=VALUE */
};

struct override {
	enum override_kind kind;
	const char *flag, *key, *value;
	const char *base; /* where its relative paths start; NULL for the current folder */
};

/*
 * Changes the document before its keys are read. Of `terms`, only env, mounts, limits,
 * network.hosts and workspace.path are filled in. It leaves in `files` those that it read.
 */
typedef int policy_amender(struct arena *arena, const void *amendment, const struct policy *terms,
			   struct node *root, string_list *files, struct error *err);

struct policy_source {
	const char *file;
	VEC(struct override) overrides;
	/* For a command whose defaults differ from those of `run`, or NULL. */
	const char *default_trust, *default_timeout;
	const char *default_path, *default_at, *default_mode; /* of the workspace */
	bool is_for_agent;     /* so that it has the defaults of a policy with `agent` */
	policy_amender *amend; /* or NULL */
	const void *amendment;
};

int policy_load(struct arena *arena, runtime_table runtimes, const struct policy_source *source,
		struct policy *policy, struct error *err);
/* Reads only what an amender is told, so the rest may be incomplete. */
int policy_load_terms(struct arena *arena, const struct policy_source *source, struct policy *terms,
		      struct error *err);
/* Turns a policy into the one that its set-up runs under. With asks, so does each command. */
int policy_narrow_to_setup(struct arena *arena, struct policy *policy, bool asks,
			   struct error *err);
/* Makes a staged copy of that folder the workspace, with the checks of policy_load. */
int policy_move_workspace(struct arena *arena, struct policy *policy, const char *path,
			  struct error *err);
/* The policy in the form of a policy file. */
json_t *policy_to_json(const struct policy *policy);
void policy_add_yaml(struct buf *out, const json_t *policy);
json_t *policy_schema(runtime_table runtimes);
/* The table of keys in Markdown. */
void policy_add_reference(struct buf *out, runtime_table runtimes);
/* The full name of the key whose last part this is, or NULL. */
const char *policy_key_named(const char *last_part);
/* Gives agent.monitor its defaults. */
int policy_complete_monitor(struct policy *policy, struct error *err);
/* Whether it says something about commands, to an agent that can or cannot put its own to it. */
bool policy_rules_on_commands(const struct policy *policy, bool can_ask);
/* All that the sandbox may connect to, in words for a model: hosts, services and peers. */
string_list granted_hosts(struct arena *arena, const struct policy *policy);
/* Whether the sandbox works on a private view of the workspace. */
static inline bool policy_has_view(const struct policy *policy)
{
	return policy->workspace.mode == WORKSPACE_STAGED ||
	       policy->workspace.mode == WORKSPACE_SYNCED;
}

/* Whether its changes reach the real folder with nobody's word. */
static inline bool policy_writes_workspace(const struct policy *policy)
{
	return policy->workspace.mode == WORKSPACE_DIRECT ||
	       policy->workspace.mode == WORKSPACE_SYNCED;
}

/* Whether the sandbox shares no folder with the host. Root inside never does. */
static inline bool policy_works_on_copies(const struct policy *policy)
{
	return policy->host || policy->runtime_traits->works_on_copies || policy->image.writable;
}

/* What makes it so, for a message. */
static inline const char *policy_copier(const struct policy *policy)
{
	return policy->host                              ? "a sandbox on another machine"
	       : policy->runtime_traits->works_on_copies ? policy->runtime
							 : "a writable root";
}

/* Whether the workload runs directly in the jail that has the host's folders. */
static inline bool policy_is_jail_only(const struct policy *policy)
{
	return policy->runtime_traits->is_jail_only && !policy_works_on_copies(policy);
}

/* A writable root needs no blank folder laid over it. */
static inline bool policy_has_blank_workspace(const struct policy *policy)
{
	return policy->workspace.mode == WORKSPACE_EMPTY && !policy->image.writable;
}

/* Whether the workspace or a mount is at this very path inside. */
bool policy_occupies(const struct policy *policy, const char *at);
/* The grant that ends first, or NULL. */
const struct mount *policy_first_expiry(const struct policy *policy);
/* Expands ~, and makes the path absolute against base. */
int read_host_path(struct arena *arena, const char *base, const char *text, const char **path,
		   struct error *err);
/* Whether text can name a folder in cordon's state. */
bool is_plain_name(const char *text);
#define PLAIN_NAME_RULE \
	"1 to 64 letters, digits, dots, dashes or underscores, starting with a letter or digit"
