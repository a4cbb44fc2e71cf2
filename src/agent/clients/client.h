/*
 * An agent client is one file in this folder, and a row in ALL_CLIENTS. One that can work
 * unattended is also in AGENT_CLIENTS (policy/policy.h). The file is linked into cordon-broker too,
 * so its functions do no I/O. Every list ends with NULL, or a zeroed item.
 */
#pragma once

#include "providers/provider.h"

enum act_kind {
	ACT_START, /* name: the model; text: the permission mode; each if it is told */
	ACT_SAY,
	ACT_TOOL, /* text: its command or path */
	ACT_RESULT,
	ACT_REFUSAL, /* by the client; name: who refused, such as "classifier" or "hook" */
	ACT_END,     /* text: the answer, or what went wrong */
	ACT_OUTPUT,
};

enum tool_kind {
	TOOL_OTHER,
	TOOL_SHELL,
	TOOL_READ,
	TOOL_WRITE,
	TOOL_DELEGATE /* to another agent */
};

/* A step in a transcript. The strings belong to the event or the arena, and are never NULL. */
struct act {
	enum act_kind kind;
	const char *id; /* of the tool call */
	const char *name, *text;
	bool is_error, is_delegated;
	bool is_part;        /* for ACT_SAY: it goes on from one directly before it */
	enum tool_kind tool; /* for ACT_TOOL */
	bool has_run;        /* for ACT_RESULT: the tool was started, even if it then failed */
	const json_t *input; /* for ACT_TOOL: all its arguments, or NULL */
	bool has_exit_code;  /* for the ACT_RESULT of a shell command */
	int exit_code;
};
typedef VEC(struct act) act_list;

/* What a client's hook posts to AGENT_COMMAND_PATH before a shell command. */
struct hook_question {
	json_t *command;
	const char *cwd, *id;
};

/* A credential that the client could use outside. */
struct login {
	struct stored_key key; /* its variable, and where the client saves it, if it does */
	int provider;
	const char *url_variables; /* with which the client sends it elsewhere; spaces part them */
	const char *endpoint;      /* for openai-compatible, without any of those */
};

/* What a client is started with, besides the operator's own arguments. */
struct client_start {
	string_list variables; /* each NAME=VALUE */
	struct client_needs *needs;
};

struct agent_client {
	const char *name;  /* as in its row, and its program's by default */
	const char *title; /* for messages */
	enum api api;

	/* Points it at the broker, and switches off first-run screens, telemetry and its sandbox.
	 */
	void (*settle)(struct arena *arena, const struct policy *policy, bool is_attended,
		       struct client_start *start);
	const struct login *logins;  /* the first that the operator has comes first */
	bool takes_several;          /* providers */
	const char *login_advice;    /* for an operator who has none, or NULL */
	const char *instructions;    /* the operator's own file of them, below the home */
	const char *continue_words;  /* that go on with the last conversation */
	const char *model_variables; /* a pattern for those of the host's that choose a model */

	/* The rest is for unattended work. */

	/* All that follows the program. If agent.is_ruled, they must install the hook. */
	void (*add_arguments)(struct arena *arena, const struct policy *policy, const char *prompt,
			      string_list *argv);
	const char *const *variables; /* each NAME=VALUE, whatever the policy says */
	const char *const
		*reserved_variables; /* patterns for those that a batch's task cannot set */
	const char *mode;            /* in which it must start, or the run is stopped; or NULL */

	/* Both are NULL for a client that cannot be held to rules on commands. */
	struct hook_question (*read_hook)(const json_t *body);
	json_t *(*answer_hook)(const char *refusal); /* which is NULL if the command may run */

	/* For each line of its stdout that is a JSON object. */
	void (*read_event)(struct arena *arena, const json_t *event, act_list *acts);
	/* The keys and values that read_event looks for. Redacting one would hide acts. */
	const char *const *event_words;

	/* How it could change its own settings: two regular expressions, and parts of paths. */
	const char *settings_files, *settings_commands;
	const char *const *settings_names;
	const char *project_settings; /* its main file of them, below a workspace */
};

#define DECLARE_CLIENT(name) extern const struct agent_client name##_client;
#define ALL_CLIENTS(row) AGENT_CLIENTS(row) row(opencode) row(aider)
ALL_CLIENTS(DECLARE_CLIENT)
/* What `cordon code` starts. */
extern const struct agent_client *const attended_clients[];
/* By enum agent_kind, and so NULL for AGENT_COMMAND. The first is the default. */
extern const struct agent_client *const agent_clients[];

const struct agent_client *agent_client_of(const struct policy *policy);
const struct agent_client *agent_client_named(const char *name); /* or NULL */

/* common.c */
void list_add_all(struct arena *arena, string_list *list, const char *const *texts);
const char *json_as_text(struct arena *arena, const json_t *value);
#define OPENROUTER_URL "https://openrouter.ai/api/v1"
bool is_openrouter(const struct model_policy *model);
/* That of the model with this index, inside. */
const char *model_url(struct arena *arena, size_t index, const char *path);
/* A tool call's command, path, URL or prompt, or else all its arguments as JSON. */
const char *target_of_tool(struct arena *arena, const json_t *input);

/* scope.c */
/* The agent's scope, as instructions. */
const char *agent_instructions(struct arena *arena, const struct policy *policy);
