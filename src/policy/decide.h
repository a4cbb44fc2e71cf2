/* What a policy says about a path. These decisions read no file's content and change nothing. */
#pragma once

#include "policy/policy.h"

#define SANDBOX_HOME "/home/sandbox"
#define CORDON_FOLDER "/etc/cordon"
#define GIT_SETTINGS CORDON_FOLDER "/gitconfig"
/* What a running sandbox is granted. Only below that folder does gVisor look for new mounts. */
#define LIVE_MOUNTS CORDON_FOLDER "/mounts"
extern const char *const scratch_folders[4];

/* The host's folders that every sandbox sees, read-only. Ends in NULL. */
extern const char *const system_folders[];
/* What is shown of the host's /etc: settings that programs need and that hold no secret. */
extern const char *const system_settings[];
/* More of them, which are shown only to a run at a terminal, since each slows the start. */
extern const char *const terminal_settings[];

/* A granted host path, with its links resolved. */
struct granted_root {
	const char *path, *at;
	bool write; /* changes inside can reach it, at once or by an export */
	bool is_workspace;
	bool is_private;    /* the sandbox gets a private view of it */
	bool is_repository; /* the git folder that a linked worktree shares with others */
};

struct builtin_patterns {
	pattern_list secrets, project_secrets, suspects, samples, templates, executed;
};

/* A real path that is also known by another name, as where ~/.cargo is a link. */
struct alias {
	const char *real, *name;
	const struct pattern *secret_folder; /* if the name lies in one */
};

struct path_rules {
	const struct policy *policy;
	VEC(struct granted_root) roots; /* the workspace is first, unless it is empty */
	const struct builtin_patterns *builtin;
	VEC(struct alias) aliases; /* a plan finds them */
};

void path_rules_init(struct arena *arena, const struct policy *policy, struct path_rules *rules);

/*
 * One file as the rules see it. The policy's patterns start at the workspace, or at the mount for
 * a file outside the workspace. The built-in ones see the whole host path.
 */
struct place {
	struct subject whole, relative;
};
struct place place_of(const struct path_rules *rules, const struct granted_root *root,
		      const char *host_path, bool is_folder);

struct secrecy {
	const struct pattern *pattern; /* NULL when no pattern marks the file */
	bool stated;                   /* the pattern is the operator's */
	bool shown;                    /* workspace.show makes an exception */
	bool needs_folders;            /* under other folders, it might be no secret */
	const struct pattern *suspect; /* it is a secret if a credential is written in it */
};
struct secrecy decide_secrecy(const struct path_rules *rules, const struct place *place);
struct secrecy builtin_secrecy(const struct path_rules *rules, const struct subject *whole);
/* Whether a built-in pattern names something below this folder by way of it. */
bool leads_to_secret(const struct path_rules *rules, const char *folder);

/* A secret folder that a grant is, or lies in. No walk of the grant would meet it. */
struct secret_folder {
	const struct pattern *pattern; /* NULL when there is none, or workspace.show names it */
	const char *path, *relative;
};
struct secret_folder decide_root(struct arena *arena, const struct path_rules *rules,
				 const struct granted_root *root, bool is_folder);

/* The pattern that marks the file as one that the host may execute, or NULL. */
const struct pattern *decide_executed(const struct path_rules *rules, const struct place *place,
				      bool among_packages);
bool is_unprotected(const struct path_rules *rules, const struct place *place);
/* Whether this name, in a git folder, can make git run a program. */
bool is_git_control(const char *name);
/* Whether every sandbox sees this path of the host. */
bool is_system_path(struct arena *arena, const char *path);

/* The host paths for an entry of task.never_touch: as it is spelt, and all that it matches. */
int never_touch_paths(struct arena *arena, const char *base, const char *text, string_list *paths,
		      struct error *err);
/* For work that is signed off or unattended. Looks at the top of the workspace. */
int check_words_name_no_file(struct arena *arena, const struct policy *policy, struct error *err);

enum access {
	ACCESS_ABSENT,
	ACCESS_HIDDEN,
	ACCESS_READ,
	ACCESS_PROTECTED,
	ACCESS_WRITE
};
extern const char *const access_names[];

struct path_decision {
	enum access access;
	const char *inside; /* NULL when absent */
	const char *why;
	const struct granted_root *root;
};
struct path_decision decide_path(struct arena *arena, const struct path_rules *rules,
				 const char *host_path, bool is_folder);
