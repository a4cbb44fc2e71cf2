/* The command line: the tables of commands and options, and what parsing them gives. */
#pragma once

#include <stdio.h>

#include "policy/policy.h"
#include "record/result.h"

enum option_id {
	OPTION_POLICY,
	OPTION_SET,
	OPTION_WORKSPACE,
	OPTION_TRUST,
	OPTION_TIER,
	OPTION_RUNTIME,
	OPTION_HOST,
	OPTION_IMAGE,
	OPTION_WRITABLE_ROOT,
	OPTION_USER,
	OPTION_FIRST_CWD,
	OPTION_COMPOSE,
	OPTION_SERVICE,
	OPTION_SYNCED,
	OPTION_STAGED,
	OPTION_DIRECT,
	OPTION_ALLOW,
	OPTION_PUBLISH,
	OPTION_MOUNT,
	OPTION_CACHE,
	OPTION_ENV,
	OPTION_TIMEOUT,
	OPTION_MEMORY,
	OPTION_CPUS,
	OPTION_PIDS,
	OPTION_NAME,
	OPTION_EXPORT,
	OPTION_DISCARD,
	OPTION_RESUME_RUN,
	OPTION_FORK,
	OPTION_ATTACHED,
	OPTION_WARM,
	OPTION_JOBS,
	OPTION_TOTAL_TOKENS,
	OPTION_TOTAL_COST,
	OPTION_ENGINE,
	OPTION_DETACH,
	OPTION_RESUME,
	OPTION_RETRY,
	OPTION_CWD,
	OPTION_COMMAND_USER,
	OPTION_PEER,
	OPTION_COMMAND_TIMEOUT,
	OPTION_COMMAND_ENV,
	OPTION_TTY,
	OPTION_CONTINUE,
	OPTION_FOR,
	OPTION_LIVE_MOUNT,
	OPTION_STEPS,
	OPTION_CAPTURE,
	OPTION_UNSAFE_HOST,
	OPTION_SCHEMA,
	OPTION_KEYS,
	OPTION_OUTPUT,
	OPTION_FROM,
	OPTION_FROM_SRT,
	OPTION_ALL,
	OPTION_FOLLOW,
	OPTION_VERIFY,
	OPTION_HEAD,
	OPTION_OLDER_THAN,
	OPTION_PATCH,
	OPTION_STAT,
	OPTION_EVERY_FILE,
	OPTION_HELD,
	OPTION_TO,
	OPTION_DROP,
	OPTION_BRANCH,
	OPTION_VERSIONS_TO,
	OPTION_TAG,
	OPTION_LABEL,
	OPTION_MAX_SIZE,
	OPTION_OF_KERNEL,
	OPTION_TRIED_RUNTIME,
	OPTION_NO_TLS_VERIFY,
	OPTION_PULL_TIMEOUT,
	OPTION_DEBIAN,
	OPTION_MIRROR,
	OPTION_DOCKERFILE,
	OPTION_BUILD_ARG,
	OPTION_TARGET,
	OPTION_NO_CACHE,
	OPTION_DRY_RUN,
	OPTION_YES,
	OPTION_INTERACTIVE,
	OPTION_KEY,
	OPTION_ATTACH,
	OPTION_SCANNER,
	OPTION_CONTAINER,
	OPTION_FORMAT,
	OPTION_AGENT,
	OPTION_REVIEW_FORMAT,
	OPTION_MONITOR,
	OPTION_RELEASE,
	OPTION_GC_DRY_RUN,
	OPTION_OTLP,
	OPTION_PROMPT,
	OPTION_SETUP_AGENT,
	OPTION_REPORT,
	OPTION_CERTS,
	OPTION_JSON,
	OPTION_HELP,
	OPTION_COUNT,
};
typedef unsigned __int128 option_set;
_Static_assert(OPTION_COUNT <= 128, "a command's options are the bits of one number");
#define WITH(option) ((option_set)1 << OPTION_##option)
#define POLICY_OPTIONS (WITH(NAME) - 1)

struct option {
	const char *name;
	const char *value; /* its name in the help; NULL for a switch */
	const char *help;  /* NULL keeps it out of the help */
	int letter;
	/* For the short form of a policy key. */
	enum override_kind effect;
	const char *key, *fixed;
	const char *choices; /* for a shell to offer, where no policy key has them */
};
extern const struct option options[OPTION_COUNT];

struct invocation {
	struct arena *arena;
	const char *command;              /* its name */
	const char *values[OPTION_COUNT]; /* "" for a switch that was given */
	struct policy_source policy;
	string_list words;
	string_list build_arguments;
	bool dashes_come_first; /* `--` stood before every word */
};

/* Returns the exit status, or -1 with *err filled in. */
typedef int command_runner(const struct invocation *call, struct error *err);

/* NOLINTNEXTLINE(*.Padding): the order is the one in which the table reads best. */
struct command {
	const char *name, *words, *help;
	option_set options;
	size_t least_words, most_words;
	size_t options_end_at; /* the word that starts another program's command line, or 0 */
	command_runner *run;   /* NULL if another program has the command */
	const char *notes;     /* what a first use needs to know, in lines of at most 100 columns */
	const char *program;   /* the one in libexec that has the command, or NULL */
	bool has_result;       /* so with --json, a refusal is printed as one too */
};
extern const struct command commands[];
extern const size_t command_count;
#define each_command(command) \
	for (const struct command *(command) = commands; (command) < commands + command_count; \
	     (command)++)

/* The body of main. A program in libexec gives what runs its commands, and cordon gives NULL. */
int cli_main(char **argv, command_runner *run_handed_over);
/* word has a dash and at least one more character, and may go on with a value. */
const struct option *option_in(const struct command *command, const char *word, struct error *err);
int parse_arguments(const struct command *command, char **argv, struct invocation *call,
		    struct error *err);
void print_overview(FILE *out);
void print_group(FILE *out, const char *group);
void print_command_help(const struct command *command);
void print_reference(void);
/* words are those after `cordon`, up to the one that is being typed. */
void print_completions(char **words);

/* Opens the state folder, and first clears what dead supervisors left there. */
int open_state(const struct invocation *call, struct store *store, struct error *err);
/* Whoever wrote a cordon.yaml in this folder may believe that it holds. */
void warn_of_unused_policy(const struct invocation *call);
/* Loads the policy, with that warning. */
int load_policy_to_report(const struct invocation *call, struct policy *policy, struct error *err);
/* The policy as JSON, with no secret of `env`. */
json_t *policy_to_report(struct arena *arena, const struct policy *policy);
/* The argv of a run.start event, as a shell would need it typed. */
const char *shown_command(struct arena *arena, const json_t *event);
/* From that option and --json: plain, "html" or "json". NULL with err set. */
const char *read_format(const struct invocation *call, enum option_id option, const char *plain,
			struct error *err);
/* Leaves *size as it is without --capture. */
int parse_capture_size(const struct invocation *call, uint64_t largest, size_t *size,
		       struct error *err);
/* The size to capture for --json, or 0 without it. */
int read_capture_size(const struct invocation *call, uint64_t largest, size_t *size,
		      struct error *err);
/* Finds a run without looking at the others, since every request starts here. */
int open_live_run(const struct invocation *call, const char *reference, struct run *run,
		  struct error *err);
/* A file that the user names, or stdin for "-". NULL with err set. */
json_t *read_json_argument(const char *path, size_t limit, const char *what, struct error *err);

command_runner command_run, command_start_sandbox, command_exec, command_cp, command_approvals,
	command_approve, command_deny, command_ps, command_stop, command_logs, command_diff,
	command_export, command_undo, command_shell, command_grant, command_revoke, command_grants;
